"""The message that tries a receiver out."""

import secrets
from contextlib import closing

from askew.data.time import stamp
from askew.errors import NotReady
from askew.v1.alerter_pb2 import IncidentRecord
from askew.v1.finding_pb2 import FINDING_KIND_MATCH, Finding
from askew.v1.receiver_pb2 import Receiver
from askew.v1.spec_pb2 import SEVERITY_WARNING
from askew_alerter import failures
from askew_alerter.incidents import Incident
from askew_alerter.message import Composer
from askew_alerter.notifiers import DeliveryError, Notice, notifier_for, try_once
from askew_alerter.parcels import Owed, Tally
from askew_alerter.store import Store


def send_test(store: Store, receiver: Receiver) -> None:
    """It goes past routes, silences and the queue. Its arrival shows that a failing receiver works again."""
    now, id = store.clock(), secrets.token_hex(12)
    finding = Finding(
        id=id,
        incident=id,
        kind=FINDING_KIND_MATCH,
        name="askew-test",
        labels={"receiver": receiver.name},
        start=stamp(now),
        time=stamp(now),
        severity=SEVERITY_WARNING,
        summary=f"This is a test of the receiver {receiver.name}. Nothing is wrong.",
    )
    tally = Tally.of([Owed(Incident(0, id, IncidentRecord(findings=[finding], taken_unix_nano=[now])))])
    composer = Composer(receiver, console_url="")
    with closing(notifier_for(receiver)) as notifier:
        message, everyone = composer.compose(tally, flag="test"), notifier.recipients
        notice = Notice(message, now, tally, composer, key=id, recipients=everyone, findings=[finding], is_test=True)
        outcome = try_once(notifier, notice)
    if errors := [outcome] if isinstance(outcome, DeliveryError) else outcome.missed.values():
        raise NotReady(f"The test of {receiver.name} failed. {' '.join(map(str, errors))}")
    with store.change() as (connection, _):
        failures.note_success(connection, receiver.name)
