"""What the services have in common: settings, gRPC, stores and the life of a process."""
