"""alerts.db, with the routing in force and the place in the stream of findings."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from askew.errors import Unavailable
from askew.runtime.database import Database, Place
from askew.runtime.migrations import DamagedStore
from askew.specs import complete_routing
from askew.v1.config_pb2 import Config
from askew_alerter.router import Router
from askew_alerter.schema import MIGRATIONS, STATE

log = logging.getLogger(__name__)

Item = TypeVar("Item")

REVISION = sa.select(STATE.c.revision)
_SET_STATE = STATE.update()
_VALUES_AT_ONCE = 5000
_RETRY_SECONDS = 0.2


class Store(Database):
    def __init__(self, place: Place, clock: Callable[[], int], stopping: threading.Event | None = None) -> None:
        super().__init__(place, MIGRATIONS)
        self.clock, self._stopping = clock, stopping or threading.Event()
        with self.read() as connection:
            state = connection.execute(STATE.select()).one()
        self.router = Router(complete_routing(Config.FromString(state.routing)))
        # While it is set, the store may already hold a routing that `router` does not.
        self.is_rerouting = False
        self.place: tuple[str, int] = (state.findings_store, state.sequence)
        self._revision: int = state.revision
        # Called after each change.
        self.listeners: list[Callable[[], object]] = []
        # What SQLite has found broken, if anything.
        self.damage = ""
        self.read, self.write = partial(self._held_by_damage, self.read), partial(self._held_by_damage, self.write)

    @contextmanager
    def _held_by_damage(self, begin: Callable[[], AbstractContextManager[sa.Connection]]) -> Iterator[sa.Connection]:
        """Work waits as on a full disk. Each start of the service would send again what it could not record."""
        try:
            with begin() as connection:
                yield connection
        except DamagedStore as error:
            if not self.damage:
                log.error("%s", error)
            self.damage = str(error)
            raise Unavailable(self.damage) from None

    @contextmanager
    def change(self) -> Iterator[tuple[sa.Connection, int]]:
        """Write something that gives receivers news, under a new revision."""
        with self.write() as connection:
            self._revision = max(self.clock(), self._revision + 1)
            connection.execute(_SET_STATE, {"revision": self._revision})
            yield connection, self._revision
        for listener in self.listeners:
            listener()

    def insist(self, record: Callable[[sa.Connection], object]) -> None:
        """Record what has happened outside, waiting for the disk if need be. Otherwise it would be done again."""
        while True:
            try:
                with self.write() as connection:
                    record(connection)
                return
            except Unavailable:
                if self._stopping.wait(_RETRY_SECONDS):
                    raise

    @contextmanager
    def reroute(self, router: Router) -> Iterator[tuple[sa.Connection, int]]:
        """Make a change that puts another routing in force."""
        try:
            with self.change() as (connection, revision):
                connection.execute(_SET_STATE, {"routing": router.config.SerializeToString()})
                yield connection, revision
                self.is_rerouting = True
            self.router = router
        finally:
            self.is_rerouting = False


def in_parts(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Cut a list to what one SQL statement can hold."""
    return (items[first : first + _VALUES_AT_ONCE] for first in range(0, len(items), _VALUES_AT_ONCE))
