"""Which streams are stored, and what their fields hold."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from askew.data.time import LATEST
from askew.errors import NotFound
from askew.v1 import ingest_pb2 as pb
from askew_ingest.event_history import EventHistory
from askew_ingest.inventory import EXAMPLES, LONGEST_EXAMPLE

if TYPE_CHECKING:
    import polars as pl

    from askew.data.events import Events

_EXAMINED = 10_000


def list_streams(history: EventHistory, request: pb.ListStreamsRequest) -> Iterator[pb.StreamInfo]:
    for name in [request.stream] if request.stream else sorted(history.counts()):
        with suppress(NotFound):
            info = pb.StreamInfo(name=name, stored=history.describe(name))
            if request.detailed:
                events = _newest(history, info)
                columns, info.examined = {column.name: column for column in events.fields}, len(events)
                info.fields.extend(
                    _field_info(columns[field]) if field in columns else pb.FieldInfo(name=field)
                    for field in info.stored.fields
                )
            yield info


def _newest(history: EventHistory, info: pb.StreamInfo) -> "Events":
    from askew.data.events import Events

    oldest, newest = info.stored.oldest.ToNanoseconds(), info.stored.newest.ToNanoseconds()
    span = (newest - oldest) * _EXAMINED // info.stored.event_count + 1
    while True:
        events = Events.join([])
        for reply in history.read(info.name, max(newest - span, oldest), LATEST, LATEST):
            events = Events.join([events, Events.decode(reply.events)])[-_EXAMINED:]
        # The stream may have been quieter of late than on average.
        if 2 * len(events) >= _EXAMINED or newest - span <= oldest:
            return events
        span *= 8


def _field_info(column: "pl.Series") -> pb.FieldInfo:
    import polars as pl

    from askew.data.cells import to_text

    texts = to_text(column).drop_nulls().alias("text")
    if texts.is_empty():
        return pb.FieldInfo(name=column.name)
    counts = texts.value_counts().sort(["count", "text"], descending=[True, False])["text"]
    if counts.is_in(["true", "false"]).all():
        kind = pb.FIELD_TYPE_BOOLEAN
    else:
        kind = pb.FIELD_TYPE_TEXT if counts.cast(pl.Float64, strict=False).has_nulls() else pb.FIELD_TYPE_NUMBER
    examples = counts.head(EXAMPLES).str.head(LONGEST_EXAMPLE).to_list()
    return pb.FieldInfo(name=column.name, type=kind, count=len(texts), distinct=len(counts), examples=examples)
