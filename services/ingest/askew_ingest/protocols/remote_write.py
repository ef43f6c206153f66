"""Prometheus remote-write 1.0."""

from http import HTTPStatus
from itertools import pairwise

import cramjam
import numpy as np

from askew.data.arrays import Array, Ints
from askew.data.kernel import kernel
from askew.data.samples import Samples
from askew.data.spellings import labels_in, metric_in, spelling_of
from askew.data.time import EARLIEST, LATEST, MILLISECOND
from askew.errors import InvalidInput
from askew.runtime.rpc import LARGEST_MESSAGE
from askew.v1.ingest_pb2 import REFUSAL_REASON_NOT_FINITE
from askew_ingest.protocols.exchange import PROTOBUF, Refused, Reply, Request, Store, require_at_most
from askew_ingest.protocols.known_series import KnownSeries, free_spelling
from askew_ingest.protocols.spans import BROKEN, FIXED64, MALFORMED, VARINT, Spans, field_at, tag
from askew_ingest.series_rules import SOUND, verdicts_on
from askew_ingest.validation import MOST_ROWS

_MESSAGE = "prometheus.WriteRequest"
_TIMESERIES = tag(1)
_LABELS, _SAMPLES, _NATIVE_HISTOGRAMS = tag(1), tag(2), tag(4)
_NAME, _TEXT = tag(1), tag(2)
_VALUE, _TIMESTAMP = tag(1, FIXED64), tag(2, VARINT)
_METRIC_LABEL = "__name__"
_USUAL_START = spelling_of("", {_METRIC_LABEL: "metric"}).removesuffix(b"metric")
# The bits of the NaN that says a series has ended.
_STALE = 0x7FF0000000000002


class RemoteWrite:
    def __init__(self, store: Store) -> None:
        self._known = KnownSeries(store)

    def __call__(self, request: Request) -> Reply:
        known = self._known = self._known.with_room()
        series, _ = Spans.whole(_body(request)).fields(_TIMESERIES)[0].each("series")
        names, points, has_native_histograms = _decode(series)
        owners = points.series
        rows = Samples(known.keys(names)[owners], points.times, points.values)

        def spell(rows: Ints) -> list[bytes]:
            return _spell(names[owners[rows]])

        def metric_at(row: int) -> str:
            return metric_in(spell(np.array([row]))[0])

        faults = [
            f"Refused {len(refusal.rows):,} of the samples, such as one of "
            f"{metric_at(refusal.rows[0])[:100]!r}: {refusal.message}"
            for refusal in known.write(rows, spell).refusals
            # An idle summary reports NaN, and Prometheus would count the whole request as failed.
            if refusal.reason != REFUSAL_REASON_NOT_FINITE
        ]
        if has_native_histograms:
            faults.append("Native histograms are not supported. Turn `send_native_histograms` off.")
        if faults:
            raise InvalidInput(" ".join([*faults, "The rest is stored."]))
        return Reply(HTTPStatus.NO_CONTENT)


def _body(request: Request) -> memoryview:
    request.require_type(PROTOBUF)
    if request.content_type.get_param("proto", _MESSAGE) != _MESSAGE:
        raise Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Only remote-write 1.0 is supported. Send {_MESSAGE}.")
    if request.encoding != "snappy":
        raise Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Remote-write needs Content-Encoding: snappy.")
    packed = request.raw_body(LARGEST_MESSAGE)
    try:
        require_at_most(LARGEST_MESSAGE, cramjam.snappy.decompress_raw_len(packed), "bytes after decompression")
        return memoryview(cramjam.snappy.decompress_raw(packed)).toreadonly()
    except cramjam.DecompressionError:
        raise InvalidInput("The body is not in Snappy's block format.") from None


def _decode(series: Spans) -> tuple[Spans, Samples, bool]:
    """Give each series' labels, the samples with the position of their series, and whether a histogram is native."""
    # Prometheus sends one sample for each series. Any other sender costs a second pass.
    labels, room = np.zeros((2, len(series)), np.int64), len(series)
    while True:
        points = np.empty((3, room), np.int64)
        count, has_native_histograms = _read(series.data, series.starts, series.ends, labels, points)
        if count == BROKEN:
            raise InvalidInput(MALFORMED)
        if count <= room:
            owners, times, bits = points[:, :count]
            return Spans(series.data, *labels), Samples(owners, times, bits.view(np.float64)), has_native_histograms
        require_at_most(MOST_ROWS, room := count, "samples")


@kernel
def _read(data: Array, starts: Ints, ends: Ints, out_labels: Ints, out_points: Ints) -> tuple[int, bool]:
    """Count the samples that are not stale markers, and write those that there is room for."""
    count, has_native_histograms = 0, False
    for row in range(len(starts)):
        at, end, first_label, labels_end = starts[row], ends[row], 0, 0
        while at < end:
            found, content, after = field_at(data, at, end)
            if after == BROKEN:
                return BROKEN, False
            if found == _LABELS:
                first_label, labels_end = first_label or at, after
            elif found == _SAMPLES:
                time, bits, whole = _sample(data, content, after)
                if not whole:
                    return BROKEN, False
                if count < out_points.shape[1]:
                    out_points[0, count], out_points[1, count], out_points[2, count] = row, time, bits
                count += bits != _STALE
            has_native_histograms |= found == _NATIVE_HISTOGRAMS
            at = after
        out_labels[0, row], out_labels[1, row] = first_label, labels_end
    return count, has_native_histograms


@kernel
def _sample(data: Array, at: int, end: int) -> tuple[int, int, bool]:
    milliseconds = bits = 0
    while BROKEN < at < end:
        found, value, at = field_at(data, at, end)
        milliseconds, bits = value if found == _TIMESTAMP else milliseconds, value if found == _VALUE else bits
    # Clipped first, since multiplying would wrap a far time round to a near one.
    return min(max(milliseconds, EARLIEST // MILLISECOND - 1), LATEST // MILLISECOND) * MILLISECOND, bits, at == end


def _spell(series: Spans) -> list[bytes]:
    listed = _listed(series)
    # As Prometheus sends them, the labels are already a spelling but for their first name.
    spellings = [one[len(_USUAL_START) :] if one.rfind(_USUAL_START) == 0 else b"" for one in listed]
    for position in np.flatnonzero(verdicts_on(spellings) != SOUND).tolist():
        labels = labels_in(listed[position])
        spellings[position] = free_spelling(labels.pop(_METRIC_LABEL, ""), labels)
    return spellings


def _listed(series: Spans) -> list[bytes]:
    """Write each series' labels as they come, like a spelling that has no metric."""
    pairs, owners = series.fields(_LABELS)[0].each("labels")
    name, text = (field.content for field in pairs.fields(_NAME, _TEXT))
    starts, ends = np.ravel([name.starts, text.starts], "F"), np.ravel([name.ends, text.ends], "F")
    joined, edges = Spans(series.data, starts, ends).joined()
    try:
        str(joined.data, "utf-8")
    except UnicodeDecodeError:
        raise InvalidInput("A label is not UTF-8.") from None
    joined[edges[:-1]] = _USUAL_START[0]
    whole, cuts = joined.tobytes(), edges[2 * np.searchsorted(owners, np.arange(len(series) + 1))]
    return [whole[start:end] for start, end in pairwise(cuts.tolist())]
