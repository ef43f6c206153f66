"""The few incidents that a person should see first."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import sqlalchemy as sa

from askew.runtime.paging import page_bounds
from askew.v1 import alerter_pb2 as pb
from askew_alerter import incidents
from askew_alerter.answers import alerts_of
from askew_alerter.schema import INCIDENTS, OPEN, unindexed
from askew_alerter.store import Store

_ROW = INCIDENTS.c
_MOST_LOOKED_AT = 50_000
_KIND = (_ROW.name, _ROW.state, _ROW.severity)
_OPEN_COUNTS = sa.select(*_KIND, sa.func.count()).where(_ROW.state.in_(OPEN)).group_by(*_KIND)


def rank_alerts(store: Store, request: pb.RankAlertsRequest) -> pb.RankAlertsResponse:
    size, query = page_bounds(request.page_size, "")[1], sa.select(_ROW.number)
    if request.by_urgency:
        query = query.order_by(_ROW.state.desc(), _ROW.severity.desc())
    # Few are open, so those are found by their state. Of the others, the newest are found by going backwards.
    only_open = bool(request.states) and set(request.states) <= set(OPEN)
    if request.states:
        query = query.where((_ROW.state if only_open else unindexed(_ROW.state)).in_(request.states))
    if request.name:
        query = query.where((unindexed(_ROW.name) if only_open else _ROW.name) == request.name)
    query = query.order_by(_ROW.number.desc())
    with store.read() as connection:
        if request.labels:
            with connection.execute(query.add_columns(_ROW.id, _ROW.record).limit(_MOST_LOOKED_AT)) as rows:
                numbers = list(islice(_with_labels(rows, request.labels), request.skip, request.skip + size + 1))
        else:
            numbers = list(connection.scalars(query.offset(request.skip).limit(size + 1)))
        page = alerts_of(store, connection, incidents.by_number(connection, numbers[:size]))
        reply = pb.RankAlertsResponse(alerts=page, more=len(numbers) > size)
        for name, state, severity, count in connection.execute(_OPEN_COUNTS):
            reply.open.add(name=name, state=state, severity=severity, count=count)
    return reply


def _with_labels(rows: Any, labels: Mapping[str, str]) -> Iterator[int]:
    longest = max(labels.values(), key=len).encode()
    # Looking for the bytes is far quicker than decoding each record.
    for incident in (incidents.decode(*row) for row in rows if longest in row.record):
        if all(incident.latest.labels.get(name, "") == value for name, value in labels.items()):
            yield incident.number
