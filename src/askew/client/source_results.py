"""What has arrived, as plain Python values."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from askew.data.enums import word
from askew.data.time import SECOND, to_datetime
from askew.v1 import ingest_pb2 as pb


@dataclass(frozen=True)
class Field:
    """A label of a metric's series, or a field of a stream's events."""

    name: str
    type: str | None  # text, number or boolean; None if no event that was examined has it
    count: int  # the series, or the examined events, that have it
    distinct: int
    examples: list[str]  # the commonest values

    @classmethod
    def decode(cls, message: pb.FieldInfo) -> Self:
        kind = word(pb.FieldType, message.type) if message.type else None
        return cls(message.name, kind, message.count, message.distinct, list(message.examples))


@dataclass(frozen=True)
class Metric:
    """From `labels` on, the attributes are None unless details were asked for."""

    kind: str = field(default="metric", init=False)
    name: str
    series: int
    samples: int
    oldest: datetime
    newest: datetime
    per_second: float | None  # the mean between those times
    labels: list[Field] | None = None
    type: str | None = None  # gauge, counter or histogram, as its name and newest samples suggest
    interval: timedelta | None = None  # between two samples of one series
    # Of some series' newest samples.
    lowest: float | None = None
    highest: float | None = None
    varies: bool | None = None

    @classmethod
    def decode(cls, message: pb.MetricInfo) -> Self:
        stored = message.stored
        pace = _pace(stored, stored.sample_count - stored.series_count)
        summary = message.name, stored.series_count, stored.sample_count, *pace
        if not message.type:
            return cls(*summary)
        return cls(
            *summary,
            labels=list(map(Field.decode, message.labels)),
            type=word(pb.MetricType, message.type),
            interval=message.interval.ToTimedelta() if message.HasField("interval") else None,
            lowest=message.lowest,
            highest=message.highest,
            varies=message.varies,
        )


@dataclass(frozen=True)
class Stream:
    """`examined` and `fields` are None unless details were asked for."""

    kind: str = field(default="stream", init=False)
    name: str
    events: int
    oldest: datetime
    newest: datetime
    per_second: float | None  # the mean between those times
    examined: int | None = None  # how many of the newest events the fields were counted over
    fields: list[Field] | None = None

    @classmethod
    def decode(cls, message: pb.StreamInfo) -> Self:
        stored = message.stored
        summary = message.name, stored.event_count, *_pace(stored, stored.event_count - 1)
        if not message.examined:
            return cls(*summary)
        return cls(*summary, message.examined, list(map(Field.decode, message.fields)))


def _pace(
    stored: pb.DescribeMetricResponse | pb.DescribeStreamResponse, gaps: int
) -> tuple[datetime, datetime, float | None]:
    oldest, newest = stored.oldest.ToNanoseconds(), stored.newest.ToNanoseconds()
    per_second = gaps * SECOND / (newest - oldest) if newest > oldest and gaps > 0 else None
    return to_datetime(oldest), to_datetime(newest), per_second
