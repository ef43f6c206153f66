import os
import threading
import time
from contextlib import closing

import numpy as np
import pytest

import askew
from askew.data.tables import time_column
from askew.data.time import SECOND
from askew.errors import AskewError, InvalidInput, NotFound, NotReady
from askew.runtime.database import Database
from askew.training.executor import LocalExecutor
from askew.v1 import modeler_pb2 as pb
from askew_modeler import trainer
from askew_modeler.jobs import MOST_TRIES, Interrupted, Jobs
from askew_modeler.schema import MIGRATIONS
from tests.support.stack import Story, eventually


def test_work_runs_in_other_processes_and_one_that_dies_fails_only_its_job():
    executor = LocalExecutor()
    with pytest.raises(AskewError, match="worker died"):
        list(executor.map(os._exit, [1]))
    assert list(executor.map(os.getpgid, [0])) == [os.getpgid(0)]
    executor.rest()


def test_jobs_are_listed_followed_and_cancelled_and_a_running_one_survives_a_restart(stack, monkeypatch):
    Story().train(stack.start())
    client, real_map = stack.client, LocalExecutor.map
    with monkeypatch.context() as slow:
        slow.setattr(LocalExecutor, "map", lambda executor, *_: real_map(executor, time.sleep, [600]))
        first = client.start_training("cpu")
        eventually(lambda: client.job(first.id).groups_total == 2)
        second, third = client.start_training("cpu"), client.start_training("cpu", options={"direction": "up"})
        assert client.start_training("cpu").id == second.id
        assert [job.state for job in client.jobs("cpu")] == ["queued", "queued", "running", "succeeded"]
        assert client.cancel_job(second.id).state == "cancelled"
        client.cancel_job(first.id)
        with pytest.raises(NotReady, match=f"Job {first.id} was cancelled by"):
            client.follow_job(first.id)
        eventually(lambda: client.job(third.id).groups_total == 2)
        stack.stop("modeler")
    stack.start("modeler")
    heard = []
    version = client.follow_job(third.id, progress=lambda *counts: heard.append(counts))
    assert (version.version, version.state, version.spec["direction"], heard[-1]) == (2, "candidate", "up", (2, 2))
    assert [job.id for job in client.jobs(most=1)] == [third.id]
    with pytest.raises(InvalidInput, match="ended already"):
        client.cancel_job(third.id)
    with pytest.raises(NotFound, match="no training job 99"):
        client.cancel_job(99)

    # A cancellation that comes when the work is done still keeps the version out.
    join, cancelled = trainer.join_shares, threading.Event()

    def join_and_cancel(*parts):
        joined = join(*parts)
        client.cancel_job(client.jobs()[0].id)
        cancelled.set()
        return joined

    monkeypatch.setattr(trainer, "join_shares", join_and_cancel)
    with pytest.raises(NotReady, match="cancelled"):
        client.train("cpu")
    assert (cancelled.is_set(), len(client.versions("cpu"))) == (True, 2)


def test_a_backtest_that_is_given_up_does_not_hold_up_the_next(stack, monkeypatch):
    Story().train(stack.start())
    real_map, begun = LocalExecutor.map, threading.Event()

    def endless(executor, *_):
        results = real_map(executor, time.sleep, [0, 600])
        next(results)
        begun.set()
        return results

    with monkeypatch.context() as slow:
        slow.setattr(LocalExecutor, "map", endless)
        call = stack.link.modeler.Backtest(pb.BacktestRequest(monitor="cpu"))
        assert begun.wait(90)
        call.cancel()
    with askew.deadline(90):
        assert stack.client.backtest("cpu").gained == []


def test_a_training_that_was_asked_for_and_failed_pages_nobody(stack, monkeypatch):
    Story().train(stack.start())
    monkeypatch.setattr(LocalExecutor, "map", lambda _, work, tasks: [b"" for _ in tasks])
    with pytest.raises(NotReady):
        stack.client.train("cpu")
    assert (stack.monitor().note.startswith("The last training failed"), stack.monitor().trouble) == (True, "")


def test_options_that_cannot_be_used_are_named(stack):
    stack.start("ingest", "modeler", "alerter").apply(f"monitors: [{Story.MONITOR}]")
    for cause, options in {
        "no option 'histroy', 'zeal'. Did you mean 'history'": {"histroy": "7d", "zeal": 1, "model": "auto"},
        "no option 'window'. Change window in askew.yml": {"window": "1m"},
        "history: 'soon' is not a duration": {"history": "soon"},
        "model: takes no drivers": {"model": "online"},
    }.items():
        with pytest.raises(InvalidInput, match=cause):
            stack.client.train("cpu", options=options)
    assert stack.client.jobs() == []


def test_a_worker_that_runs_out_of_memory_fails_its_job_alone(stack, monkeypatch):
    monkeypatch.setenv("ASKEW_WORKER_MEMORY", "450MiB")
    story = Story()
    vast = "{name: vast, metric: hits, aggregate: count, window: 1s, history: 23d, min_history: 23d, forget_after: 11d}"
    stack.start().apply(f"monitors: [{story.MONITOR}, {vast}]")
    stack.client.write_samples(story.rows(0, 400), backfill=True)
    times = time.time_ns() - np.arange(22 * 24, 0, -1) * 3600 * SECOND
    stack.client.write_samples({"timestamp": time_column(times), "metric": "hits", "value": 1.0}, backfill=True)
    doomed, other = stack.client.start_training("vast"), stack.client.start_training("cpu")
    with pytest.raises(NotReady, match=r"memory\. Shorten `history`"):
        stack.client.follow_job(doomed.id)
    assert stack.client.follow_job(other.id).state == "live"


def test_a_limit_that_is_no_size_is_refused(monkeypatch):
    monkeypatch.setenv("ASKEW_WORKER_MEMORY", "plenty")
    with pytest.raises(AskewError, match="ASKEW_WORKER_MEMORY: 'plenty' is not a size"):
        LocalExecutor()


def test_a_job_is_taken_over_from_a_modeler_that_died_but_not_for_ever(stack):
    stack.start("ingest", "modeler", "alerter").apply(f"monitors: [{Story.MONITOR}]")
    stack.stop("modeler")
    with closing(Database(stack.folder / "modeler/registry.db", MIGRATIONS)) as database:
        jobs = Jobs(database, stack.clock)
        jobs.submit("cpu", pb.JOB_CAUSE_SCHEDULE)
        first, *_, last = (jobs.claim() for _ in range(MOST_TRIES))
        assert jobs.submit("cpu", pb.JOB_CAUSE_SCHEDULE).id == first.id == last.id
        with pytest.raises(Interrupted), database.write() as connection:
            jobs.succeed(connection, first, 7)
        jobs.fail(first, "too late")
        assert jobs.is_wanted(last)
    stack.start("modeler")
    with pytest.raises(NotReady, match="died 3 times during this job"):
        stack.client.follow_job(first.id)
