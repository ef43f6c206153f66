"""Prometheus remote-write 1.0."""

from http import HTTPStatus

import cramjam

from askew.data.samples import Labels, Samples
from askew.data.time import EARLIEST, LATEST, MILLISECOND
from askew.errors import InvalidInput
from askew.runtime.rpc import LARGEST_MESSAGE
from askew.v1.ingest_pb2 import REFUSAL_REASON_NOT_FINITE
from askew_ingest.protocols.exchange import PROTOBUF, Refused, Reply, Request, Store, require_at_most
from askew_ingest.protocols.known_series import KnownSeries
from askew_ingest.protocols.spans import FIXED64, VARINT, Spans, tag

_MESSAGE = "prometheus.WriteRequest"
_TIMESERIES = tag(1)
_LABELS, _SAMPLES, _NATIVE_HISTOGRAMS = tag(1), tag(2), tag(4)
_NAME, _TEXT = tag(1), tag(2)
_VALUE, _TIMESTAMP = tag(1, FIXED64), tag(2, VARINT)
# The bits of the NaN that says a series has ended.
_STALE = 0x7FF0000000000002


class RemoteWrite:
    def __init__(self, store: Store) -> None:
        self._known = KnownSeries(store)

    def __call__(self, request: Request) -> Reply:
        known = self._known = self._known.with_room()
        series, _ = Spans.whole(_body(request)).fields(_TIMESERIES)[0].each("series")
        labels, samples, native_histograms = series.fields(_LABELS, _SAMPLES, _NATIVE_HISTOGRAMS)
        names, (points, owners) = labels.stretch, samples.each("samples")
        values, timestamps = points.fields(_VALUE, _TIMESTAMP)
        # Clipped first, since multiplying would wrap a far time round to a near one.
        times = timestamps.integers.clip(EARLIEST // MILLISECOND - 1, LATEST // MILLISECOND) * MILLISECOND
        rows = Samples(known.keys(names)[owners], times, values.doubles)
        if (stale := values.integers == _STALE).any():
            rows, owners = rows[~stale], owners[~stale]

        def spell(row: int) -> tuple[str, Labels]:
            return _spell(names[owners[row : row + 1]])

        faults = [
            f"Refused {len(refusal.rows):,} of the samples, such as one of {spell(refusal.rows[0])[0][:100]!r}: "
            f"{refusal.message}"
            for refusal in known.write(rows, spell).refusals
            # An idle summary reports NaN, and Prometheus would count the whole request as failed.
            if refusal.reason != REFUSAL_REASON_NOT_FINITE
        ]
        if native_histograms.present.any():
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


def _spell(series: Spans) -> tuple[str, Labels]:
    pairs, _ = series.fields(_LABELS)[0].each("labels")
    try:
        labels = dict(zip(*(field.content.texts() for field in pairs.fields(_NAME, _TEXT)), strict=True))
    except UnicodeDecodeError:
        raise InvalidInput("A label is not UTF-8.") from None
    return labels.pop("__name__", ""), labels
