"""Percentiles from the bucket series of histograms.

A series with `le` is a counter of the measurements up to that bound. One with `gt` as well gives the number between
the two since its last report. A histogram's series may arrive apart and in any order, so each keeps its readings until
the window closes.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.samples import Labels, Samples
from askew.data.state import Table, load_tables, record_type, save_tables
from askew.specs.inputs import BUCKET_LABELS
from askew.windows.aggregates import counter_increase
from askew.windows.grid import window_start
from askew.windows.lanes import LANE_FIELDS, NONE, Pool, drop_first, insert, seek
from askew.windows.records import LOWEST

_END = -1
# By slot. A group's buckets are linked histogram by histogram, from the highest bound down.
_BUCKET = record_type(
    **LANE_FIELDS,
    histogram=np.int64,
    low=np.float64,  # NaN for a counter
    high=np.float64,  # NaN for a series that is no bucket
    next=np.int32,
    counter_time=np.int64,
    counter_value=np.float64,
)
_GROUP = record_type(first=np.int32, settled=np.int64)
# Some measurements of one window, evenly spread between two bounds.
_SHARE = record_type(low=np.float64, high=np.float64, weight=np.float64)


class Histograms:
    def __init__(self, share: float) -> None:
        self._share = share
        self._buckets = Table(_BUCKET, high=np.nan, counter_time=LOWEST)
        self._groups, self._readings = Table(_GROUP, first=_END, settled=LOWEST), Pool()
        self._tables = {"buckets": self._buckets, "groups": self._groups, "readings": self._readings}
        self._shares = Table(_SHARE)

    def place(self, slots: Ints, labels: Sequence[Labels], group_by_slot: Array) -> None:
        """Take in new series."""
        changed = np.unique(group_by_slot[slots]).astype(np.int64)
        self._buckets.grow(len(group_by_slot))
        self._groups.grow(int(changed[-1]) + 1)
        buckets, linked = self._buckets.rows, np.empty(len(self._buckets), np.int64)
        buckets[["histogram", "low", "high"]][slots] = list(map(_describe, labels))
        count = _list_buckets(self._groups.rows, buckets, changed, linked)
        self._link(np.sort(np.concatenate([linked[:count], slots])), group_by_slot)

    def silent_since(self, time: int) -> Flags:
        buckets = self._buckets.rows
        return np.asarray((buckets["head"] == NONE) & (buckets["counter_time"] < time))

    def keep(self, groups: Ints, slots: Ints, group_by_slot: Array) -> None:
        """Keep these groups and series. `group_by_slot` has the new numbers of both."""
        self._buckets.keep(slots)
        self._groups.keep(groups)
        self._groups.rows["first"] = _END
        self._link(np.arange(len(self._buckets)), group_by_slot)

    def _link(self, members: Ints, group_by_slot: Array) -> None:
        """The members are all the series of their groups."""
        buckets = self._buckets.rows
        members = members[~np.isnan(buckets["high"][members])]
        groups, own = group_by_slot[members], buckets[members]
        order = np.lexsort((own["low"], -own["high"], own["histogram"], groups))
        members, groups = members[order], groups[order]
        leads = np.diff(groups, prepend=_END) != 0
        buckets["next"][members] = np.where(np.roll(leads, -1), _END, np.roll(members, -1))
        self._groups.rows["first"][groups[leads]] = members[leads]

    def add(self, samples: Samples) -> None:
        _add(self._buckets.rows, self._readings.reserve(len(samples)), samples.series, samples.times, samples.values)

    def settle(self, edges: Ints, groups: Records, queue: Records, series: Records, cells: Records) -> None:
        """Give the queued groups' closed windows their values, and their numbers of measurements."""
        self._shares.grow(len(self._buckets))
        own = self._groups.rows, self._buckets.rows, self._readings.rows, self._shares.rows
        _settle(*own, self._share, edges, groups, queue, series, cells)

    def save(self, prefix: str) -> dict[str, Array]:
        return save_tables(f"{prefix}.histograms", self._tables)

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        load_tables(f"{prefix}.histograms", self._tables, saved)


def _describe(labels: Labels) -> tuple[int, float, float]:
    others = sorted((name, value) for name, value in labels.items() if name not in BUCKET_LABELS)
    histogram = int.from_bytes(hashlib.sha256(json.dumps(others).encode()).digest()[:8], signed=True)
    try:
        low, high = float(labels.get("gt", "nan")), float(labels.get("le", "nan"))
    except ValueError:
        return histogram, math.nan, math.nan
    return histogram, low, math.nan if low > high else high


@kernel
def _list_buckets(own_groups: Records, buckets: Records, groups: Ints, out: Ints) -> int:
    count = 0
    for group in groups:
        at = own_groups[group].first
        while at != _END:
            out[count], count, at = at, count + 1, buckets[at].next
    return count


@kernel
def _add(buckets: Records, readings: Records, slots: Ints, times: Ints, values: Floats) -> None:
    for row in range(len(slots)):
        bucket = buckets[slots[row]]
        if not np.isnan(bucket.high) and values[row] >= 0:
            insert(readings, bucket, seek(readings, bucket, times[row]), times[row], values[row], 0)


@kernel
def _settle(
    own_groups: Records,
    buckets: Records,
    readings: Records,
    shares: Records,
    share: float,
    edges: Ints,
    groups: Records,
    queue: Records,
    series: Records,
    cells: Records,
) -> None:
    for place in range(len(queue)):
        group, own = groups[queue[place].group], own_groups[queue[place].group]
        at = series[group.first_series].head
        while at != NONE and cells[at].key < group.closed:
            cell = cells[at]
            if cell.key >= own.settled:
                count = _take_window(buckets, readings, own.first, window_start(edges, cell.key + 1), shares)
                cell.value, cell.extra = _percentile(shares[:count], share)
            at = cell.next
        own.settled = group.closed


@kernel
def _take_window(buckets: Records, readings: Records, at: int, end: int, out: Records) -> int:
    """Write a share for each bucket that has one, and return how many there are."""
    count, histogram, whole_span, whole = 0, 0, (LOWEST, LOWEST), False
    while at != _END:
        bucket = buckets[at]
        at = bucket.next
        amount, span = _take_readings(bucket, readings, end)
        if np.isnan(bucket.low):
            if bucket.high == np.inf:
                histogram, whole_span, whole = bucket.histogram, span, True
            elif whole and bucket.histogram == histogram and span == whole_span:
                above = out[count - 1]
                amount = min(amount, above.weight)
                above.low, above.weight = bucket.high, above.weight - amount
            else:
                # It was not read when +Inf was, so its measurements stay with the bucket above.
                continue
        else:
            whole = False
        low = -np.inf if np.isnan(bucket.low) else bucket.low
        out[count].low, out[count].high, out[count].weight = low, bucket.high, amount
        count += 1
    return count


@kernel
def _take_readings(bucket: Record, readings: Records, end: int) -> tuple[float, tuple[int, int]]:
    """Return the number of measurements, and the times of the readings that it lies between."""
    amount, since = 0.0, bucket.counter_time
    while bucket.head != NONE and readings[bucket.head].key < end:
        reading = readings[bucket.head]
        if not np.isnan(bucket.low):
            amount += reading.value
        elif bucket.counter_time == LOWEST:
            since = reading.key
        else:
            amount += counter_increase(bucket.counter_value, reading.value)
        bucket.counter_time, bucket.counter_value = reading.key, reading.value
        drop_first(readings, bucket)
    return amount, (since, bucket.counter_time)


@kernel
def _percentile(shares: Records, share: float) -> tuple[float, int]:
    """Also return the number of measurements. The open ends are closed as Prometheus closes them."""
    total, low, high = 0.0, np.inf, -np.inf
    for place in range(len(shares)):
        one = shares[place]
        if np.isinf(one.low) and np.isinf(one.high):
            one.weight = 0
        elif np.isinf(one.high):
            one.high = one.low
        elif np.isinf(one.low):
            one.low = min(one.high, 0.0)
        if one.weight > 0:
            total, low, high = total + one.weight, min(low, one.low), max(high, one.high)
    if total == 0:
        return np.nan, 0
    if _weight_up_to(shares, low) >= share * total:
        high = low
    while True:
        middle = low / 2 + high / 2
        if not low < middle < high:
            return high, int(min(total, 1e18))
        if _weight_up_to(shares, middle) < share * total:
            low = middle
        else:
            high = middle


@kernel
def _weight_up_to(shares: Records, bound: float) -> float:
    weight = 0.0
    for place in range(len(shares)):
        one = shares[place]
        if bound >= one.high:
            weight += one.weight
        elif bound > one.low and one.weight > 0:
            weight += one.weight * (bound - one.low) / (one.high - one.low)
    return weight
