"""Narrow samples to wide rows: one per group and closed window, with its drivers beside it."""

from askew.windows.batch import Batch
from askew.windows.closed import Notice, Windows
from askew.windows.grid import Grid
from askew.windows.windower import Windower, lag_count

__all__ = ["Batch", "Grid", "Notice", "Windower", "Windows", "lag_count"]
