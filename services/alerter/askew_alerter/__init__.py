"""The alerter: keeps findings as incidents, routes them, and tells each receiver at least once."""
