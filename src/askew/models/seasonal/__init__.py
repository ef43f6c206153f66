"""A baseline by local time of day and day of the week."""
