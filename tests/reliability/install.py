"""Copies of one trained install, which is sent a workload whose findings do not depend on the wall clock."""

import json
import shutil
import sqlite3
import threading
from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

from askew.demo.receivers import WebInbox
from askew_ingest.upkeep import Upkeep
from tests.cluster.workload import CONFIG, Workload, assert_alike, judged, stored, told
from tests.support.stack import Stack, Story, eventually

START, END = Story.HISTORY, Story.HISTORY + 70


class LongWorkload(Workload):
    """It began over a day ago, so that there are windows for a long test, and room to set the clock back."""

    def __init__(self):
        super().__init__()
        Story.__init__(self, windows=10_000)


class Hook(WebInbox):
    def __init__(self):
        super().__init__()
        self.ids, self.on_message = [], lambda: None

    def answer(self, request):
        # A killed sender leaves half a message.
        if len(request.body) == int(request.headers["Content-Length"]):
            self.ids.append(json.loads(request.body)["data"]["id"])
            self.on_message()
        return 200, {}, b""

    def await_all(self, client):
        """Each incident's last finding must reach the receiver, and so must one of its alarms."""
        last, alarms = {}, defaultdict(set)
        for finding in client.findings():
            last[finding.incident] = finding.id
            if finding.kind != "resolved":
                alarms[finding.incident].add(finding.id)
        # A long run may leave a backlog, so the patience is for each message.
        while not (heard := set(self.ids)).issuperset(last.values()):
            eventually(lambda: not heard.issuperset(self.ids))
        assert not [incident for incident, ids in alarms.items() if ids.isdisjoint(heard)]

    @property
    def routing(self):
        settings = f"url: '{self.url}', secret: sixteen-bytes-or-more, limit: 10000, per: 1s, send_resolved: true"
        route = "{to: hook, group_wait: 0s, severity: warning}"
        return f"receivers: [{{name: hook, webhook: {{{settings}, max_age: 36500d}}}}]\nroutes: [{route}]\n"


class Outcome(NamedTuple):
    findings: list
    rows: list
    scores: list


class Install(Stack):
    def __init__(self, folder, story):
        super().__init__(folder)
        self.story, self.hook, self.window = story, Hook(), START
        self.enter_context(self.hook.running())
        self.callback(lambda: self.stop(*self._services))

    def train(self):
        """Leave two versions of cpu, and no training to come."""
        self.apply(CONFIG)
        for first, end in ((0, START - 100), (START - 100, START)):
            self.client.write_samples(self.story.rows(first, end), backfill=True)
            version = self.client.train("cpu").version
        self.promote(version)
        self.settle()

    def start_from(self, folder):
        shutil.copytree(folder, self.folder, dirs_exist_ok=True)
        self.start().apply(CONFIG + self.hook.routing)
        return self

    def promote(self, version):
        self.client.promote("cpu", version, hold="3650d", guard=False)
        eventually(lambda: not self.client.rollout("cpu").pending)

    def send(self, count):
        for _ in range(count):
            self.story.send(self.client, self.window)
            self.window += 1

    def settle(self):
        eventually(lambda: not any(rule.warming for rule in self.detector_status().rules))
        self.catch_up()

    def checkpoint(self):
        self.catch_up()
        self.servicers["detector"].pipeline.checkpoint()

    def compact(self):
        ingest, has_run = self.servicers["ingest"], threading.Event()
        offset = self.ingest_status().last_offset

        def run_as_overdue(now):
            """In upkeep's own thread, where no compaction that is under way can undo this."""
            ingest.upkeep._compacted_at = 0
            Upkeep.run(ingest.upkeep, now)
            if min(ingest.history.compacted_offset, ingest.events.compacted_offset) >= offset:
                del ingest.upkeep.run
                has_run.set()

        ingest.upkeep.run = run_as_overdue
        assert has_run.wait(90)

    def outcome(self):
        self.settle()
        return Outcome(told(self.client), stored(self.client), judged(self.client))

    def await_messages(self):
        self.hook.await_all(self.client)

    def finish_as(self, expected, end=END):
        self.send(end - self.window)
        outcome = self.outcome()
        assert outcome.rows == expected.rows
        assert outcome.findings == expected.findings
        assert_alike(outcome.scores, expected.scores)
        self.await_messages()

    def spoil(self, file, table, which, column="data"):
        """Flip a bit in the middle of the stored bytes of the rows that a clause picks."""
        with closing(sqlite3.connect(self.folder / file, timeout=30)) as database, database:
            rows = database.execute(f"SELECT rowid, {column} FROM {table} {which}").fetchall()
            assert rows
            for row, data in rows:
                (spoilt := bytearray(data))[len(data) // 2] ^= 4
                database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [spoilt, row])
