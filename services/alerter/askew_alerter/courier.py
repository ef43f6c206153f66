"""Tells one receiver what it is owed, at least once. Each has a thread of its own, so none delays another."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import sqlalchemy as sa

from askew.data.time import LATEST, MILLISECOND, SECOND
from askew.v1.receiver_pb2 import Receiver
from askew.v1.spec_pb2 import SEVERITY_CRITICAL
from askew_alerter import failures, letters
from askew_alerter.actions import Actions
from askew_alerter.holds import Holds
from askew_alerter.letters import Letter
from askew_alerter.message import MISSED, Composer, digest_of
from askew_alerter.notifiers import ITEMISED, DeliveryError, Notice, Receipt, notifier_for, try_once
from askew_alerter.outbox import Head, Outbox
from askew_alerter.pace import Pace
from askew_alerter.painter import Painter
from askew_alerter.parcels import BACKLOG, BATCH, LISTED, THREAD, Owed, Parcel, Tally
from askew_alerter.schema import FIRING, MATCH
from askew_alerter.store import REVISION, Store
from askew_alerter.telemetry import notifying

log = logging.getLogger(__name__)

_LONGEST_SLEEP = SECOND
_GROUP_BURST = 10
_ITEMS_AT_ONCE = 500
# Charts are begun for this many waiting rows, this often, and this long before they are due.
_LOOK_AHEAD_ROWS, _LOOK_AHEAD_EVERY, _LOOK_AHEAD_BY = 20, 250 * MILLISECOND, 10 * SECOND

# What to do next, or else when to look again.
Plan = Callable[[], None] | int


class Courier:
    """Follows the settings under one name, as they change."""

    def __init__(self, name: str, store: Store, holds: Holds, painter: Painter) -> None:
        self._name, self._store = name, store
        self._start_round = partial(_Round, store, holds, painter)
        self._round: _Round | None = None
        self.wake = threading.Event()

    def work(self) -> None:
        self.wake.clear()
        if (wait := self.deliver() - self._store.clock()) > 0:
            self.wake.wait(min(wait, _LONGEST_SLEEP) / SECOND)

    def deliver(self) -> int:
        """Take one step if one is due, and say when the next may be."""
        receiver = self._store.router.receivers.get(self._name)
        if self._round and self._round.receiver != receiver:
            self.close()
        if receiver is None:
            return LATEST
        self._round = self._round or self._start_round(receiver)
        return self._round.step()

    def close(self) -> None:
        if self._round:
            self._round.notifier.close()
        self._round = None


class _Round:
    """The work for a receiver with fixed settings. Nothing is written between choosing a message and sending it."""

    def __init__(self, store: Store, holds: Holds, painter: Painter, receiver: Receiver) -> None:
        self._store, self._holds, self._painter = store, holds, painter
        self.receiver, self._name, self._kind = receiver, receiver.name, receiver.WhichOneof("kind")
        self.notifier = notifier_for(receiver)
        self._outbox = Outbox(store, receiver.name, keeps_posting=self._kind == "alertmanager")
        self._actions = Actions(receiver) if self._kind == "webhook" else None
        self._pace = Pace(self.notifier.burst)
        # By batch: the pace of all its messages, and that of the critical ones, which need not wait for the others.
        self._group_paces: dict[str, tuple[Pace, Pace]] = {}
        self._next_look_ahead = self._quiet_until = 0
        if receiver.chart:
            painter.warm_up()

    def step(self) -> int:
        now = self._store.clock()
        with self._store.read() as connection:
            plan = self._plan(connection, now)
        if isinstance(plan, int):
            return plan
        plan()
        return now

    def _plan(self, connection: sa.Connection, now: int) -> Plan:
        parcel = Parcel(BATCH, self._name, connection.execute(REVISION).scalar_one(), now)
        # After the first query, which fixes what is seen: rows made for other settings must not be sent with these.
        if self._store.is_rerouting or not self._is_in_force():
            return now + MILLISECOND
        if (waking := self._outbox.next_waking(connection)) <= now:
            return partial(self._outbox.wake, now)
        fault = failures.fault_of(connection, self._name)
        free_at = max(self._pace.ready_at, self._quiet_until, fault.quiet_until if fault else 0)
        head = next(iter(self._outbox.upcoming(connection, 1)), None)
        due = max(head.due, free_at) if head else LATEST
        if head and due <= now:
            if self._actions:
                plan = self._plan_actions(connection, parcel, head, self._actions)
            else:
                plan = (self._plan_alerts if self._kind in ITEMISED else self._plan_message)(connection, parcel, head)
            return min(plan, waking) if isinstance(plan, int) else plan
        if head and self.receiver.chart:
            due = min(due, self._look_ahead(connection, parcel))
        if letter := letters.next_letter(connection, self._name):
            if max(letter.due, free_at) <= now:
                return partial(self._send_letter, letter, letters.recipients_behind(connection, self._name))
            due = min(due, max(letter.due, free_at))
        return min(due, waking)

    def _is_in_force(self) -> bool:
        return self._store.router.receivers.get(self._name) == self.receiver

    def _look_ahead(self, connection: sa.Connection, parcel: Parcel) -> int:
        """Have charts drawn during the group wait."""
        if parcel.now >= self._next_look_ahead:
            self._next_look_ahead = parcel.now + _LOOK_AHEAD_EVERY
            heads = self._outbox.upcoming(connection, _LOOK_AHEAD_ROWS)
            for batch in dict.fromkeys(head.batch for head in heads if head.due <= parcel.now + _LOOK_AHEAD_BY):
                self._painter.begin(replace(parcel, batch=batch).worst(connection), self.receiver.timezone)
        return self._next_look_ahead

    def _plan_message(self, connection: sa.Connection, parcel: Parcel, head: Head) -> Plan:
        parcel = replace(parcel, batch=head.batch)
        if (free_at := self._group_free_at(connection, parcel)) > parcel.now:
            return partial(self._outbox.postpone, head.batch, free_at)
        tally = parcel.tally(connection)
        if tally.missed:
            backlog = replace(parcel, selection=BACKLOG)
            if (everything := backlog.tally(connection)).states.total() > 1:
                parcel, tally = backlog, everything
        if setting_aside := self._screen(connection, parcel, parcel.singles(connection)):
            return setting_aside
        notice = self._notice(tally, parcel.now, flag=MISSED if parcel.selection is BACKLOG else "")
        if head.thread and parcel.selection is BATCH:
            whole = replace(parcel, selection=THREAD).tally(connection)
            notice = replace(notice, thread=head.thread, whole=self._notice(whole, parcel.now, overview=True))
        if self.receiver.chart:
            self._painter.begin(tally.worst, self.receiver.timezone)
            notice = replace(notice, chart=partial(self._painter.collect, tally.worst, self.receiver.timezone))
        return partial(self._send_parcel, parcel, head, notice, letters.recipients_behind(connection, self._name))

    def _group_free_at(self, connection: sa.Connection, parcel: Parcel) -> int:
        if parcel.batch not in self._group_paces:
            return 0
        usual, critical = (pace.ready_at for pace in self._group_paces[parcel.batch])
        may_pass = usual > max(critical, parcel.now) and _is_critical(parcel.worst(connection))
        return critical if may_pass else usual

    def _count_in_group(self, head: Head, tally: Tally, now: int) -> None:
        self._group_paces = {batch: paces for batch, paces in self._group_paces.items() if paces[0].rested_at > now}
        usual, critical = self._group_paces.setdefault(head.batch, (Pace(_GROUP_BURST), Pace(1)))
        usual.spend(now, head.spacing)
        if _is_critical(tally.worst):
            critical.spend(now, head.spacing)

    def _plan_alerts(self, connection: sa.Connection, parcel: Parcel, head: Head) -> Plan:
        parcel = self._all_due(connection, parcel)
        owed = list(parcel.singles(connection))
        notice = self._notice(Tally.of(owed), parcel.now)
        return self._screen(connection, parcel, owed) or partial(self._send_parcel, parcel, head, notice, set())

    def _plan_actions(self, connection: sa.Connection, parcel: Parcel, head: Head, actions: Actions) -> Plan:
        """What the limit does not count may pass those that wait for it."""
        if not isinstance(free_at := self._plan_action(connection, parcel, head, actions), int):
            return free_at
        for other in actions.may_be_free(connection, parcel.now):
            if other.due > parcel.now:
                return min(other.due, free_at)
            if not isinstance(plan := self._plan_action(connection, parcel, other, actions), int):
                return plan
        return free_at

    def _plan_action(self, connection: sa.Connection, parcel: Parcel, head: Head, actions: Actions) -> Plan:
        now, parcel = parcel.now, replace(parcel, selection=LISTED, numbers=[head.incident])
        (owed,) = parcel.singles(connection)
        findings = actions.to_send(owed, now)
        if not findings or self._screen(connection, parcel, [owed]):
            # Where one is stale or silenced many are, and they are set aside together.
            parcel = self._all_due(connection, parcel)
            due, reasons = list(parcel.singles(connection)), defaultdict(list)
            for one in due:
                if not actions.to_send(one, now):
                    reasons[actions.why_not(one), None].append(one.incident.number)
            dropping = partial(self._set_aside, parcel, list(reasons.items()), self._holds.releases)
            return self._screen(connection, parcel, due) or dropping
        if (free_at := actions.free_at(connection, findings[0], now)) <= now:
            notice = replace(self._notice(Tally.of([owed]), now), findings=findings)
            return partial(self._send_parcel, parcel, head, notice, set())
        return free_at

    def _all_due(self, connection: sa.Connection, parcel: Parcel) -> Parcel:
        due = [head.incident for head in self._outbox.upcoming(connection, _ITEMS_AT_ONCE) if head.due <= parcel.now]
        return replace(parcel, selection=LISTED, numbers=list({*parcel.numbers, *due}))

    def _screen(self, connection: sa.Connection, parcel: Parcel, singles: Iterable[Owed]) -> Callable[[], None] | None:
        """If silences or inhibitions keep some of a parcel back, plan to set those aside first."""
        if not (screen := self._holds.screen(parcel.now)):
            return None
        held = self._outbox.holds_for(chain(singles, parcel.bundled(connection, screen.since)), screen)
        kept = [((hold.reason, hold.until if is_open else None), numbers) for (hold, is_open), numbers in held.items()]
        return partial(self._set_aside, parcel, kept, screen.releases) if kept else None

    def _set_aside(
        self, parcel: Parcel, kept: Sequence[tuple[tuple[str, int | None], list[int]]], releases: int
    ) -> None:
        with self._store.write() as connection:
            if releases == self._holds.releases:
                for (reason, until), numbers in kept:
                    self._outbox.set_aside(connection, replace(parcel, numbers=numbers), reason, until)

    def _notice(self, tally: Tally, now: int, *, flag: str = "", overview: bool = False) -> Notice:
        composer = Composer(self.receiver, self._store.router.config.console_url)
        return Notice(
            message=composer.compose(tally, flag=flag, overview=overview),
            now=now,
            tally=tally,
            key=digest_of(self._store.id, self._name, tally.first_number),
            composer=composer,
        )

    def _send_parcel(self, parcel: Parcel, head: Head, notice: Notice, behind: set[str]) -> None:
        outcome = self._send(notice, behind)
        now = self._store.clock()

        def record(connection: sa.Connection) -> None:
            if self._actions:
                self._actions.count(connection, head.incident, notice.findings[0], now)
            if isinstance(outcome, Receipt):
                remark = self._follow_up(connection, notice, outcome, now)
                self._outbox.record_sent(connection, parcel, now, outcome.thread, remark)
            elif self._note_failure(connection, outcome, now):
                self._outbox.record_failure(connection, parcel, now, outcome, head.attempts)

        self._store.insist(record)
        if isinstance(outcome, Receipt):
            if self._kind not in ITEMISED and parcel.selection is BATCH:
                self._count_in_group(head, notice.tally, now)
            self._finish(outcome)

    def _send_letter(self, letter: Letter, behind: set[str]) -> None:
        notice = Notice(letter.message, self._store.clock(), thread=letter.thread)
        if letter.recipient and letter.recipient not in self.notifier.recipients:
            outcome: Receipt | DeliveryError = Receipt()
        else:
            only = [letter.recipient] if letter.recipient else None
            outcome = self._send(notice, set() if only else behind, only)
        now = self._store.clock()

        def record(connection: sa.Connection) -> None:
            if isinstance(outcome, Receipt):
                self._follow_up(connection, notice, outcome, now)
                letters.record(connection, letter, now, None)
            # One recipient's trouble is not the receiver's.
            elif letter.recipient or self._note_failure(connection, outcome, now):
                letters.record(connection, letter, now, outcome)

        self._store.insist(record)

    def _send(self, notice: Notice, behind: set[str], only: Sequence[str] | None = None) -> Receipt | DeliveryError:
        """Those who still lack an earlier message must not get this one first."""
        everyone = only or self.notifier.recipients
        late = [one for one in everyone if one in behind]
        notice = replace(notice, recipients=[one for one in everyone if one not in behind])
        self._pace.spend(notice.now, self.notifier.pause)
        with notifying(self.receiver, notice) as note:
            outcome = try_once(self.notifier, notice)
            if isinstance(outcome, DeliveryError):
                note({"error.type": "retryable" if outcome.retryable else "permanent"})
                return outcome
        return replace(outcome, missed={**dict.fromkeys(late), **outcome.missed})

    def _follow_up(self, connection: sa.Connection, notice: Notice, receipt: Receipt, now: int) -> str:
        """Leave a letter for each recipient who was missed, and return a remark on them."""
        failures.note_success(connection, self._name)
        for recipient, error in receipt.missed.items():
            letters.post(
                connection, self._name, notice.message, now, recipient=recipient, thread=notice.thread, error=error
            )
            if error:
                log.warning("%s: %s", self._name, error)
        return " ".join(
            f"{error or f'{recipient} lacked an earlier message.'} Its copy was "
            + ("queued." if error is None or error.retryable else "given up on.")
            for recipient, error in receipt.missed.items()
        )

    def _note_failure(self, connection: sa.Connection, error: DeliveryError, now: int) -> bool:
        """Say whether it counts, which it does not if the settings were changed during the attempt."""
        if not self._is_in_force():
            return False
        if failures.note_failure(connection, self._name, error, now).failures == 1 or not error.retryable:
            log.warning(
                "%s: %s %s", self._name, error, "Trying again." if error.retryable else "Giving up on this one."
            )
        return True

    def _finish(self, receipt: Receipt) -> None:
        """What comes after the message, such as its chart, is tried once and cannot make it fail."""
        try:
            receipt.afterwards()
        except Exception as cause:
            error = DeliveryError.of(cause)
            log.warning("%s: The chart was not sent. %s", self._name, error)
            self._quiet_until = self._store.clock() + int(error.retry_after * SECOND)


def _is_critical(owed: Iterable[Owed]) -> bool:
    return any(
        one.incident.state in (FIRING, MATCH) and one.incident.latest.severity == SEVERITY_CRITICAL for one in owed
    )
