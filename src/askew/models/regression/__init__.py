"""Robust linear regression on drivers, with their lags found from the data."""
