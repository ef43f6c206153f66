"""Was anyone told, and if not, why not?"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import sqlalchemy as sa

from askew.data.enums import word
from askew.data.time import SECOND, format_time, stamp
from askew.runtime.paging import next_token, page_bounds
from askew.specs.selectors import Matcher, check_selector
from askew.v1 import alerter_pb2 as pb
from askew_alerter import failures, incidents
from askew_alerter.incidents import Incident
from askew_alerter.schema import DELIVERIES, FAILED, FAULTS, INCIDENTS, LARGEST_BUNDLE, LETTERS, OPEN, WAITING
from askew_alerter.store import Store

_ROW = DELIVERIES.c


def get_alert(store: Store, id: str) -> pb.Alert:
    with store.read() as connection:
        return alerts_of(store, connection, [incidents.find(connection, id)])[0]


def list_alerts(store: Store, request: pb.ListAlertsRequest) -> pb.ListAlertsResponse:
    after, size = page_bounds(request.page_size, request.page_token)
    check_selector(request.match)
    picks = Matcher(request.match)
    with store.read() as connection:
        numbers = _numbers(connection, request.view, after, size)
        page = [incident for incident in incidents.by_number(connection, numbers) if picks(incident.latest)]
        token = next_token(numbers, size, max(numbers, default=0))
        return pb.ListAlertsResponse(alerts=alerts_of(store, connection, page), next_page_token=token)


def _numbers(connection: sa.Connection, view: int, after: int, size: int) -> Sequence[int]:
    if view == pb.ALERT_VIEW_FAILED:
        failed = _ROW.state == FAILED, _ROW.incident > after - LARGEST_BUNDLE, _ROW.incident + _ROW.size > after + 1
        spans = sa.select(_ROW.incident, _ROW.size).where(*failed).distinct().order_by(_ROW.incident).limit(size)
        ranges = (range(max(first, after + 1), first + count) for first, count in connection.execute(spans))
        return sorted({number for span in ranges for number in islice(span, size)})[:size]
    later = sa.select(INCIDENTS.c.number).where(INCIDENTS.c.number > after).order_by(INCIDENTS.c.number).limit(size)
    return connection.scalars(later if view == pb.ALERT_VIEW_ALL else later.where(INCIDENTS.c.state.in_(OPEN))).all()


def alerts_of(store: Store, connection: sa.Connection, page: Sequence[Incident]) -> list[pb.Alert]:
    now, router = store.clock(), store.router
    faults = {row.receiver: row.reason for row in connection.execute(FAULTS.select()) if row.quiet_until > now}
    by_number = {incident.number: incident for incident in page}
    alerts = {one.number: pb.Alert(incident=one.id, state=one.state, record=one.record) for one in page}
    wanted: sa.ColumnElement[bool] = _ROW.incident.in_(by_number)
    if matches := [incident.number for incident in page if incident.state == pb.ALERT_STATE_MATCH]:
        wanted |= _ROW.incident.between(min(matches) - LARGEST_BUNDLE, max(matches)) & (_ROW.size > 1)
    for row in connection.execute(DELIVERIES.select().where(wanted).order_by(_ROW.receiver)):
        reason = _why_waiting(row, faults, router.kinds.get(row.receiver), now) if row.state == WAITING else row.reason
        times = {"first_sent": stamp(row.first_sent), "last_sent": stamp(row.last_sent)} if row.told else {}
        for number in by_number.keys() & range(row.incident, row.incident + row.size):
            told = sum(taken <= row.told for taken in by_number[number].record.taken_unix_nano)
            alerts[number].deliveries.add(
                receiver=row.receiver, state=row.state, findings_told=told, reason=reason, **times
            )
    for number, alert in alerts.items():
        if not alert.deliveries:
            alert.unrouted = router.explain_no_targets(by_number[number].latest_alarm)
    return list(alerts.values())


def _why_waiting(row: Any, faults: dict[str, str], kind: str | None, now: int) -> str:
    if trouble := faults.get(row.receiver) or (row.reason if row.attempts else ""):
        return f"{trouble} It will be tried again."
    if row.due > now:
        return f"It waits for others of its group until {format_time(-(-row.due // SECOND) * SECOND)}."
    return "It waits its turn" + (" under the webhook's `limit`." if kind == "webhook" else ".")


def list_failed_messages(store: Store, request: pb.ListFailedMessagesRequest) -> pb.ListFailedMessagesResponse:
    after, size = page_bounds(request.page_size, request.page_token)
    failed = LETTERS.select().where(LETTERS.c.state == FAILED, LETTERS.c.number > after)
    with store.read() as connection:
        rows = connection.execute(failed.order_by(LETTERS.c.number).limit(size)).all()
    reply = pb.ListFailedMessagesResponse(next_page_token=next_token(rows, size, rows[-1].number if rows else 0))
    for row in rows:
        about = {"title": row.message["title"], "create_time": stamp(row.queued), "reason": row.reason}
        reply.messages.add(receiver=row.receiver, recipient=row.recipient, **about)
    return reply


def receiver_status(store: Store, name: str) -> pb.ReceiverStatus:
    by_state = sa.select(_ROW.state, sa.func.sum(_ROW.size)).where(_ROW.receiver == name).group_by(_ROW.state)
    failed = sa.select(sa.func.count()).where(LETTERS.c.receiver == name, LETTERS.c.state == FAILED)
    with store.read() as connection:
        counts: dict[str, Any] = {word(pb.DeliveryState, state): int(n) for state, n in connection.execute(by_state)}
        fault = failures.fault_of(connection, name)
        error = fault.reason if fault else ""
        return pb.ReceiverStatus(name=name, last_error=error, failed_messages=connection.scalar(failed) or 0, **counts)
