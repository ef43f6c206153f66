"""The web console: a client of the four services."""
