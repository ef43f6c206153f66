"""Services are killed under load. KILLS=200 makes it the long form, and KILL_SEED another one."""

import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import cycle, islice
from typing import NamedTuple

import pytest

from askew.client import Client
from askew.runtime.settings import SERVICES, address_of
from tests.reliability.install import Install

KILLS, SEED = int(os.environ.get("KILLS", "9")), int(os.environ.get("KILL_SEED", "1"))
WINDOWS_PER_KILL = 8
_MORTAL = "tests.reliability.mortal"
# With a few kills, these are the ones to have.
_FIRST = (
    "SqliteLog._store",
    "History.compact",
    "SqliteCheckpoints.save",
    "SqliteCheckpoints.activate",
    "FindingStore.add",
    "Intake.take",
    "Webhook.send",
)


class Kill(NamedTuple):
    service: str
    # With none, it dies whatever it is doing, which may be starting up.
    step: str | None
    moment: str
    promotes: bool


def plan(mortal):
    """Go through all steps, and one blind kill for each service, in a random order again and again."""
    chance = random.Random(SEED)
    targets = [(name, *step) for name, steps in mortal.STEPS.items() for step in (*steps.items(), (None, False))]
    rounds = [chance.sample(targets, len(targets)) for _ in range(KILLS // len(targets) + 1)]
    rounds[0].sort(key=lambda one: not (str(one[1]).endswith(_FIRST) or one[:2] == ("modeler", None)))
    for name, step, needs_promotion in islice((one for some in rounds for one in some), KILLS):
        moment = chance.choice([mortal.BEFORE, mortal.AFTER, str(chance.uniform(0, 0.003))])
        yield Kill(
            name, step, moment if step else str(chance.uniform(0, 0.3)), needs_promotion or chance.random() < 0.1
        )


class Processes(Install):
    def __init__(self, folder, story, mortal):
        super().__init__(folder, story)
        self._mortal, self._processes, self._context = mortal, {}, multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([_MORTAL])
        self.client = self.enter_context(Client(self.address, retry_seconds=120))
        self.link = self.client.connection
        self.callback(lambda: [(process.kill(), process.join()) for process in self._processes.values()])

    def start(self, *names):
        for name in names or SERVICES:
            arguments = name, self.folder, address_of(name, self.address), self.address
            self._processes[name] = self._context.Process(target=self._mortal.live, args=arguments)
            self._processes[name].start()
        return self

    def arm(self, kill):
        if kill.step:
            (draft := self.folder / "draft").write_text(kill.moment)
            draft.rename(self._mortal.trap_of(self.folder, kill.step))

    def see_out(self, kill):
        process = self._processes[kill.service]
        if not kill.step:
            time.sleep(float(kill.moment))
            process.kill()
        process.join(90)
        assert process.exitcode == -signal.SIGKILL, f"{kill}\n{self.logs()}"
        self.start(kill.service)

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))


def play(install, version):
    """Versions change between two windows that have been judged, so that every run has the same ones in force."""
    if version:
        install.promote(version)
    install.send(WINDOWS_PER_KILL)


@pytest.mark.timeout(300 + 30 * KILLS)
def test_kills_lose_no_row_change_no_finding_and_leave_none_untold(tmp_path, story, trained):
    mortal, versions = import_module(_MORTAL), cycle([1, 2])
    script = [(kill, next(versions) if kill.promotes else None) for kill in plan(mortal)]
    assert {kill.service for kill, _ in script} == set(SERVICES)
    with Install(tmp_path / "calm", story) as calm:
        calm.start_from(trained)
        for _, version in script:
            if version:
                calm.settle()
            play(calm, version)
        expected = calm.outcome()

    with Processes(tmp_path / "killed", story, mortal) as install, ThreadPoolExecutor(1) as load:
        install.start_from(trained)
        for kill, version in script:
            if version:
                install.settle()
            install.arm(kill)
            playing = load.submit(play, install, version)
            install.see_out(kill)
            playing.result()
        install.finish_as(expected, calm.window)
        assert "Traceback" not in install.logs()
        assert "damage" not in install.logs()
    # A message is sent again only if the alerter died between sending it and noting that.
    repeats = len(install.hook.ids) - len(set(install.hook.ids))
    deaths = Counter(kill.service for kill, _ in script)
    assert repeats <= 2 * deaths["alerter"]
    print(f"{dict(deaths)}: {len(expected.findings)} findings, {len(install.hook.ids)} messages, {repeats} repeated")
