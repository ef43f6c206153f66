"""Robust regression on drivers: a line with lags found from the data, then bends, trees and a season where needed."""
