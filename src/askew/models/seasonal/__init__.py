"""A baseline from local time alone: days and weeks, other cycles, holidays, the edges of months, and a trend."""
