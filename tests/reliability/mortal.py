"""A service's process that can be told at which step to die. It is forked from one that has the imports behind it."""

import os
import pkgutil
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module

import askew.engine.rules  # noqa: F401
import askew_detector.upkeep
import askew_ingest.upkeep
from askew.data.time import MILLISECOND
from askew.engine.warm import warm_up
from askew.runtime.service import run
from askew.runtime.settings import SERVICES

# Where a death is most likely to do harm. The steps that need a change of versions are marked.
STEPS = {
    "ingest": {
        "askew_ingest.log:SqliteLog._store": False,
        "askew_ingest.log:SqliteLog._trim": False,
        "askew_ingest.history:History.compact": False,
        "askew_ingest.event_history:EventHistory.compact": False,
    },
    "modeler": {
        "askew_modeler.records:Records.save_rollout": True,
        "askew_modeler.records:Records.set_state": True,
    },
    "detector": {
        "askew_detector.checkpoints:SqliteCheckpoints.save": False,
        "askew_detector.checkpoints:SqliteCheckpoints.activate": True,
        "askew_detector.scores:ScoreStore.flush": False,
        "askew_detector.findings:FindingStore.add": False,
    },
    "alerter": {
        "askew_alerter.intake:Intake.take": False,
        "askew_alerter.notifiers.webhook:Webhook.send": False,
    },
}
BEFORE, AFTER = "before", "after"
STARTS = {name: import_module(f"askew_{name}.server").start for name in SERVICES}
warm_up()


def trap_of(folder, step):
    return folder / f"{step}.trap"


def live(name, folder, listen, peers):
    with (folder / f"{name}.log").open("a") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    askew_detector.upkeep.CHECKPOINT_SECONDS = 0.2
    askew_ingest.upkeep._COMPACT_EVERY = 300 * MILLISECOND
    for step in STEPS[name]:
        _watch(step, trap_of(folder, step))
    sys.argv = [name, "--folder", str(folder / name), "--listen", listen, "--peers", peers]
    run(name, STARTS[name])


def _watch(step, trap):
    """A trap says BEFORE, AFTER, or how many seconds into the step."""
    owner, _, method = step.rpartition(".")
    original = getattr(owner := pkgutil.resolve_name(owner), method)

    def watched(*arguments, **options):
        moment = None
        with suppress(FileNotFoundError):
            moment = trap.read_text()
            trap.unlink()
        if moment == BEFORE:
            _die()
        elif moment not in (None, AFTER):
            threading.Timer(float(moment), _die).start()
        try:
            return original(*arguments, **options)
        finally:
            if moment == AFTER:
                _die()

    setattr(owner, method, watched)


def _die():
    os.kill(os.getpid(), signal.SIGKILL)
