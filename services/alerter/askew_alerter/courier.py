"""Delivers one receiver's messages, in order and at least once. Each has its own, so none delays another."""

import logging
import threading
from collections.abc import Callable

from askew.data.time import DAY, MINUTE, SECOND
from askew_alerter.message import compose
from askew_alerter.notifiers import DeliveryError, notifier_for
from askew_alerter.outbox import FAILED, SENT, WAITING, Outbox, Parcel

log = logging.getLogger(__name__)

_LONGEST_BACK_OFF = MINUTE
_GIVE_UP_AFTER = 3 * DAY
_LONGEST_SLEEP = SECOND


class Courier:
    def __init__(self, receiver: str, outbox: Outbox, clock: Callable[[], int]) -> None:
        self._name, self._outbox, self._clock = receiver, outbox, clock
        self._quiet_until = 0
        self.wake = threading.Event()

    def work(self) -> None:
        self.wake.clear()
        if (wait := self.deliver()) > 0:
            self.wake.wait(min(wait, _LONGEST_SLEEP) / SECOND)

    def deliver(self) -> int:
        """Send one message if one is due, and return how long it is until the next may be."""
        now = self._clock()
        if now < self._quiet_until:
            return self._quiet_until - now
        receiver = next((one for one in self._outbox.routing.receivers if one.name == self._name), None)
        parcel = self._outbox.next_due(self._name, now)
        if receiver is None or not isinstance(parcel, Parcel):
            return parcel - now if isinstance(parcel, int) and receiver else _LONGEST_SLEEP
        notifier = notifier_for(receiver)
        everyone = parcel.recipients or notifier.recipients
        held = [one for one in everyone if one in parcel.behind]
        try:
            if len(held) < len(everyone) or not held:
                notifier.send(compose(parcel.findings), [one for one in everyone if one not in held])
        except DeliveryError as error:
            self._record_failure(parcel, error, held)
        except Exception as error:
            # Its text might hold a secret, and it must not stop the other receivers.
            unexpected = DeliveryError(f"Sending failed with {type(error).__name__}.", retryable=True)
            self._record_failure(parcel, unexpected, held)
        else:
            self._outbox.record(parcel, WAITING if held else SENT, self._clock(), due=now + SECOND, recipients=held)
        self._quiet_until = max(self._quiet_until, self._clock() + int(notifier.pause_seconds * SECOND))
        return 0

    def _record_failure(self, parcel: Parcel, error: DeliveryError, held: list[str]) -> None:
        now = self._clock()
        again = error.retryable and now - parcel.newest_written < _GIVE_UP_AFTER
        due = now + max(min(SECOND << min(parcel.attempts, 16), _LONGEST_BACK_OFF), int(error.retry_after * SECOND))
        if again and not error.missed:
            self._quiet_until = due
        if not again or parcel.attempts == 0:
            log.warning("%s: %s %s", self._name, error, "Trying again." if again else "Giving up on this message.")
        self._outbox.record(
            parcel, WAITING if again else FAILED, now, str(error), due, [*error.missed, *held] if error.missed else ()
        )
