"""Batches, times, state arrays and files: what every other layer is made of."""
