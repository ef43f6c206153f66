"""A counter with a new start time began again from zero, even if it has since passed its last reading."""

import numpy as np

from askew.data.arrays import Ints, Records
from askew.data.kernel import kernel
from askew.data.samples import Samples
from askew.data.time import MINUTE
from askew_ingest.protocols.known_series import KnownSeries

# When first seen, a counter older than this may have been counting for months, so its value is no increase.
_YOUNG = 5 * MINUTE


class Restarts:
    """The zeros to store beside some readings of counters."""

    def __init__(self, known: KnownSeries, readings: Samples, starts: Ints) -> None:
        self._known, order = known, readings.time_order()
        self._keys, places = np.unique(readings.series, return_inverse=True)
        self._last, times = known.notes(self._keys), np.zeros(len(readings), np.int64)
        _find(self._last, places[order], starts[order], readings.times[order], times)
        found = np.flatnonzero(times)
        # The position of the reading that each zero comes before.
        self.causes = np.arange(len(readings))[order][found]
        self.zeros = Samples(readings.series[self.causes], times[found], np.zeros(len(found)))

    def remember(self) -> None:
        """Call this only once they are stored, so that a retry finds them again."""
        self._known.note(self._keys, start=self._last["start"], time=self._last["time"])


@kernel
def _find(counters: Records, places: Ints, starts: Ints, times: Ints, out_zero_times: Ints) -> None:
    for row in range(len(places)):
        last, start, time = counters[places[row]], starts[row], times[row]
        if time <= last.time:
            continue
        restarted = (start != last.start and start >= last.time) if last.time else start >= time - _YOUNG
        # A run may start at the very time of the last reading, and a series has one value for each time.
        zero_time = max(start, last.time + 1)
        if restarted and start > 0 and zero_time < time:
            out_zero_times[row] = zero_time
        last.start, last.time = start, time
