"""A rule's memory: it gives the kernels room, collects what they find, and clears out what nothing points to."""

import secrets
from collections.abc import Mapping

import numpy as np

from askew.data.arrays import Array, Flags, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import Table, load_tables, record_type, save_tables
from askew.rules import records
from askew.rules.actors import hash_keys, room_needed, run
from askew.rules.journal import Journal
from askew.rules.plan import Plan
from askew.rules.pools import buckets_for, make_room, rows_in_use
from askew.rules.records import COUNTS, QUARTERS_A_DAY, Machine, Stores

_SPARE_ROWS = 1024
# Clearing out costs in proportion to what is kept, so it waits until the garbage may be as large, and at least this.
_LEAST_GARBAGE = 4 << 20


class Matcher:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.journal = plan, Journal(plan.width)
        self._pools = {
            "actors": Table(records.ACTOR, 1),
            "partials": Table(records.PARTIAL, 1),
            "slices": Table(records.SLICE, 1),
            "sightings": Table(records.SIGHTING, 1),
            "visits": Table(records.VISIT, 1),
        }
        self._tables = self._pools | {
            "head": Table(records.HEAD, 1),
            "trails": Table(records.TRAIL, 1),
            "alarms": Table(records.ALARM),
            "windows": Table(records.WINDOW),
            "days": Table(record_type(count=np.int32)),
        }
        self.head: Record = self._tables["head"].rows[0]
        # It changes no result, and keeps anyone from choosing keys that share a hash.
        self.head["seed"] = secrets.randbits(62)
        self._found, self._alike = Table(records.MATCH), Table(record_type(outlook=np.int64, partial=np.int32))
        self._tally = np.zeros(2 * len(plan.program.states), np.int64)
        self._scratch = np.zeros(1, records.SLICE), np.zeros(QUARTERS_A_DAY, np.int64)
        self._buckets: dict[str, Array] = {}
        self._kept_size = 0
        self._make_room()

    @property
    def partial_count(self) -> int:
        return rows_in_use(self._pools["partials"])

    def advance(self, until: int) -> dict[str, Array] | None:
        """Judge the waiting events up to this time, and the deadlines before it. Return the matches, as columns."""
        due, parts = self.journal.take_due(until), []
        hash_keys(self._state()[0], due)
        while (taken := run(self.plan.program, *self._state(), due, until)) <= len(due):
            due = due[taken:]
            if self._size() > 2 * self._kept_size + _LEAST_GARBAGE:
                parts += self._collect()
                due = self.clear_out(due)
            self._make_room()
        parts += self._collect()
        if self._size() > 2 * self._kept_size + _LEAST_GARBAGE:
            self.clear_out(due[:0])
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else None

    def take_counts(self) -> dict[str, int]:
        counts = {name: int(self.head[name]) for name in COUNTS}
        for name in COUNTS:
            self.head[name] = 0
        return counts

    def save(self) -> dict[str, Array]:
        return self.journal.save() | save_tables("matcher", self._tables)

    def load(self, saved: Mapping[str, Array]) -> None:
        """Only a new matcher can load. Its own free rows are forgotten first."""
        for pool in self._pools.values():
            pool.replace(pool.rows[:1].copy())
        self.journal.load(saved)
        load_tables("matcher", self._tables, saved)
        self._buckets.clear()
        self._make_room()

    def _state(self) -> tuple[Machine, Stores]:
        rows, journal = {name: table.rows for name, table in self._tables.items()}, self.journal
        machine = Machine(
            rows["head"],
            journal.events,
            journal.values,
            journal.text,
            rows["trails"],
            rows["actors"],
            self._buckets["actors"],
            rows["partials"],
            rows["alarms"],
            self._found.rows,
            self._alike.rows,
            self._tally,
        )
        sightings = rows["sightings"], self._buckets["sightings"]
        days = rows["days"]["count"]
        return machine, Stores(rows["windows"], rows["slices"], *sightings, rows["visits"], days, *self._scratch)

    def _make_room(self) -> None:
        program, tables = self.plan.program, self._tables
        needed = room_needed(program.settings[0], self.head)
        for name, pool in self._pools.items():
            make_room(pool, _SPARE_ROWS + needed * (name == "partials"))
            if "hash" in pool.rows.dtype.names and len(self._buckets.get(name, ())) < 2 * len(pool):
                self._buckets[name] = buckets_for(pool)
        actors, trails = len(tables["actors"]), int(self.head["trails"])
        tables["trails"].grow(trails + trails // 4 + 8 * needed + 8 * _SPARE_ROWS)
        tables["alarms"].grow(actors if self.plan.waits else 0)
        tables["windows"].grow(actors * len(program.stats))
        tables["days"].grow(actors * int(program.settings[0]["day_stats"]) * QUARTERS_A_DAY)
        self._found.grow(2 * int(self.head["found"]) + needed + _SPARE_ROWS)
        self._alike.grow(16 * needed)

    def _collect(self) -> list[dict[str, Array]]:
        found, trails = self._found.rows[: self.head["found"]], self._tables["trails"].rows
        if not len(found):
            return []
        self.head["found"] = 0
        lengths = np.empty(len(found), np.int32)
        _measure_trails(trails, found, lengths)
        nodes = np.empty(lengths.sum(dtype=np.int64), np.int64)
        _list_trails(trails, found, lengths, nodes)
        events, values, text = self.journal.copy(trails["event"][nodes].astype(np.int64))
        measures = values.reshape(len(nodes), self.plan.width)[:, list(self.plan.measures.values())]
        columns = {f"event_{name}": events[name] for name in ("time", "source", "key_size", "size")}
        columns |= {"event_test": trails["test"][nodes], "measures": measures.reshape(-1), "text": text}
        return [columns | {"time": found["time"].copy(), "ties": found["ties"].copy(), "length": lengths}]

    def _size(self) -> int:
        pools = self._pools["actors"].rows.nbytes + self._pools["partials"].rows.nbytes
        return int(self.journal.size + self.head["trails"] * records.TRAIL.itemsize + pools)

    def clear_out(self, due: Ints) -> Ints:
        """Keep the trails and events that something points to. `due` is among them, and comes back renumbered."""
        actors, partials, table = self._pools["actors"].rows, self._pools["partials"].rows, self._tables["trails"]
        trails = table.rows[: self.head["trails"] + 1]
        live = np.zeros(len(trails), np.bool_)
        live[partials["trail"]] = True
        _mark_earlier(trails, live)
        places, trails = np.cumsum(live, dtype=np.int32) - 1, trails[live]
        partials["trail"], trails["before"] = places[partials["trail"]], places[trails["before"]]
        needed = np.zeros(len(self.journal.events), np.bool_)
        needed[trails["event"]] = needed[actors["example"]] = needed[due] = True
        numbers = self.journal.keep_only(needed)
        for links in (trails["event"], actors["example"], partials["first"]):
            links[:] = numbers[links]
        table.replace(trails)
        self.head["trails"] = len(trails) - 1
        self._kept_size = self._size()
        return numbers[due].astype(np.int64)


@kernel
def _mark_earlier(trails: Records, live: Flags) -> None:
    live[0] = True
    for node in range(len(trails) - 1, 0, -1):
        live[trails[node].before] |= live[node]


@kernel
def _measure_trails(trails: Records, found: Records, lengths: Array) -> None:
    for row in range(len(found)):
        node, lengths[row] = found[row].trail, 0
        while node:
            node = trails[node].before
            lengths[row] += 1


@kernel
def _list_trails(trails: Records, found: Records, lengths: Array, nodes: Ints) -> None:
    end = 0
    for row in range(len(found)):
        node, end = found[row].trail, end + lengths[row]
        for back in range(lengths[row]):
            nodes[end - 1 - back], node = node, trails[node].before
