"""A token bucket."""


class Pace:
    """Allows a few events at once, and then one for each interval."""

    def __init__(self, burst: int) -> None:
        self._burst, self._every = burst, 0
        # When the bucket will be full again.
        self.rested_at = 0

    @property
    def ready_at(self) -> int:
        return self.rested_at - (self._burst - 1) * self._every

    def spend(self, now: int, every: int) -> None:
        """An event that did not wait its turn leaves the bucket empty, and not in debt."""
        self.rested_at, self._every = min(max(self.rested_at, now) + every, now + self._burst * every), every
