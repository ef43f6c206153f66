"""What the services need in order to run as replicas on NATS JetStream and PostgreSQL."""
