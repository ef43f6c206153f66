"""An expected value that the user's own model writes as a metric."""
