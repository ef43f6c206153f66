"""Findings in a store that all replicas add to."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from askew.cluster.postgres import notify
from askew.engine.leads import Leads
from askew.runtime.checksums import is_intact
from askew.runtime.database import Database
from askew.v1.finding_pb2 import Finding
from askew.v1.spec_pb2 import MonitorSpec
from askew_detector.findings import FINDINGS, ById, FindingStore, insert, last_in, unknown_in

if TYPE_CHECKING:
    from askew.rules.matches import Matches

_LEADS_BACK = 2000


class SharedFindings(FindingStore):
    """For reading. Those that wait are woken by `newest`."""

    def newest(self) -> int:
        last = self._last_stored()[0]
        with self._grown:
            self.last_sequence = max(self.last_sequence, last)
            self._grown.notify_all()
        return last


class SharedLeads:
    """An engine knows only its own monitor, so related incidents are looked for among those that are stored."""

    def __init__(self) -> None:
        self._leads, self._seen = Leads(), 0

    def add_to(
        self, findings: Sequence[Finding], specs: Mapping[str, MonitorSpec], connection: sa.Connection, last: int
    ) -> None:
        """Call it while it is this writer's turn. `last` is the last sequence number before these."""
        stored = FINDINGS.select().where(FINDINGS.c.sequence > max(self._seen, last - _LEADS_BACK))
        missed = connection.execute(stored.filter_by(matches=0).order_by(FINDINGS.c.sequence))
        self._leads.add_to([Finding.FromString(row.data) for row in missed if is_intact(row._mapping)], {})
        self._leads.add_to(findings, specs)
        self._seen = last + len(findings)


class UnitFindings(FindingStore):
    """For one shard to add to. What its engine finds for any other monitor or rule is that one's own to store."""

    def __init__(self, database: Database, name: str, shard: int, until: int, leads: SharedLeads | None) -> None:
        """`until` is an offset that no former owner has passed."""
        self._name, self._shard, self._until, self._leads = name, shard, until, leads
        self.specs: Callable[[], Mapping[str, MonitorSpec]] = dict
        super().__init__(database)

    def add(self, findings: Sequence["Finding | Matches"], log_offset: int, now: int) -> None:
        if own := [one for one in findings if _name_of(one) == self._name]:
            super().add(own, log_offset, now)

    def last_of_open_incidents(self) -> list[Finding]:
        return [one for one in super().last_of_open_incidents() if one.name == self._name]

    def _id_of(self, matches: "Matches", log_offset: int, now: int) -> str:
        return f"{super()._id_of(matches, log_offset, now)} {self._shard}"

    def _last_stored(self) -> tuple[int, int]:
        return 0, self._until

    def _add(self, findings: ById, shared: dict[str, Any]) -> None:
        with self._database.write() as connection:
            new, last = unknown_in(connection, findings), last_in(connection)[0]
            if self._leads and (specs := self.specs()):
                # Copies, as a commit that fails is tried again.
                copies = {id: Finding.FromString(one.SerializeToString()) for id, one in _singles(new).items()}
                self._leads.add_to(list(copies.values()), specs, connection, last)
                new |= copies
            insert(connection, new, last, shared)
            notify(connection)


def _singles(findings: ById) -> dict[str, Finding]:
    return {id: one for id, one in findings.items() if isinstance(one, Finding)}


def _name_of(one: "Finding | Matches") -> str:
    return one.name if isinstance(one, Finding) else one.deployment.spec.name
