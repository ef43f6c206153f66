"""Stored samples and scores as frames, a part at a time. There is always at least one."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from askew.client.connection import Connection
from askew.data.arrays import Array
from askew.data.samples import Samples
from askew.data.spellings import labels_in, metric_in, separated
from askew.data.tables import BAND, beside, forecast_table, label_table, score_table, time_column
from askew.data.text import no_text
from askew.v1.detector_pb2 import ReadScoresRequest, ReadScoresResponse
from askew.v1.ingest_pb2 import DescribeMetricRequest, ListSeriesRequest, ReadSamplesRequest
from askew.v1.modeler_pb2 import ForecastRequest, ForecastResponse

_SCORE_COLUMNS = [
    field.name for field in ReadScoresResponse.DESCRIPTOR.fields if field.name not in ("by", "group_labels")
]


def sample_frames(connection: Connection, request: ReadSamplesRequest) -> Iterator[pl.DataFrame]:
    connection.call("ingest", connection.ingest.DescribeMetric, DescribeMetricRequest(metric=request.metric))
    listing = ListSeriesRequest(metric=request.metric, as_spellings=True)
    tables = [reply.table for reply in connection.stream("ingest", connection.ingest.ListSeries, listing)]
    spellings = [spelling for table in tables for spelling in separated(table.spellings)]
    handles = np.concatenate([np.asarray(table.handles) for table in tables])
    labels = list(map(labels_in, spellings))
    names = label_table(sorted({name for one in labels for name in one}), labels)
    metrics = pl.Series("metric", list(map(metric_in, spellings)), pl.String)

    def frame(samples: Samples) -> pl.DataFrame:
        # A series that began after the listing is not part of this reading.
        samples = samples[samples.series <= handles[-1]]
        places = np.searchsorted(handles, samples.series)
        metric, *own_labels = (column.gather(places) for column in (metrics, *names))
        return pl.DataFrame([time_column(samples.times), metric, pl.Series("value", samples.values), *own_labels])

    yield frame(Samples.join([]))
    for reply in connection.stream("ingest", connection.ingest.ReadSamples, request):
        yield frame(Samples.decode(reply.samples))


def forecast_frame(connection: Connection, request: ForecastRequest) -> pl.DataFrame:
    replies = list(connection.stream("modeler", connection.modeler.Forecast, request))
    labels = [reply.labels for reply in replies]
    ids = label_table(sorted({name for one in labels for name in one}), labels)
    each = np.repeat(np.arange(len(replies)), request.horizon)

    def joined(name: str) -> Array:
        return np.concatenate([np.asarray(getattr(one, name)) for one in (ForecastResponse(), *replies)])

    zone = next((reply.timezone for reply in replies), "UTC")
    band = np.array([joined(name) for name in BAND])
    table = forecast_table(joined("start_unix_nano"), band, [reply.reason for reply in replies], each, zone)
    return beside(ids[each] if ids.width else ids, table)


def score_frames(connection: Connection, request: ReadScoresRequest) -> Iterator[pl.DataFrame]:
    replies = connection.stream("detector", connection.detector.ReadScores, request)
    first: ReadScoresResponse = next(replies)
    zone = connection.zone_of(request.monitor)
    yield _score_frame(first, list(first.by), zone)
    for reply in replies:
        yield _score_frame(reply, list(first.by), zone)


def _score_frame(reply: ReadScoresResponse, all_names: list[str], timezone: str) -> pl.DataFrame:
    columns = {name: np.asarray(getattr(reply, name)) for name in _SCORE_COLUMNS}
    own, texts = list(reply.by), pl.Series(list(reply.group_labels), dtype=pl.String).replace("", None)
    ids = [
        texts.gather(columns["group"] * len(own) + own.index(name)).alias(name)
        if name in own
        else no_text(len(columns["group"]), name)
        for name in all_names
    ]
    return beside(pl.DataFrame(ids), score_table(columns, timezone))
