"""The pages. Each asks the services, and shows what it can of one that is down."""
