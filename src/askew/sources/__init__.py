"""Getting started from data that exists: proposing an askew.yml, and loading the past from Prometheus."""
