"""Deadlines, errors and the asyncio client."""

import asyncio
import inspect
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import get_origin

import numpy as np
import polars as pl
import pytest

import askew
from askew import AskewError, AsyncClient, Client, DeadlineExceeded, InvalidInput, NotFound, Unavailable
from askew.client import writing
from tests.support.stack import Stack, eventually

METHODS = {name: method for name, method in inspect.getmembers(Client, inspect.isfunction) if name[0] != "_"}
CONFIG = """
monitors: [{name: cpu, metric: cpu, window: 10s}]
rules: [{name: door, events: doors, by: [user], when: "true"}]
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("calls")) as stack:
        stack.start().apply(CONFIG)
        yield stack


def open_watches(stack):
    return stack.open_streams("detector", "WatchFindings")


def test_the_asyncio_client_has_every_call():
    assert [name for name in METHODS if not hasattr(AsyncClient, name)] == []
    for name in {*METHODS, "__init__"} - {"close"}:
        twin, signature = getattr(AsyncClient, name), inspect.signature(getattr(Client, name))
        assert inspect.signature(twin).parameters == signature.parameters
        at_once = get_origin(signature.return_annotation) is Iterator or name in ("buffer", "__init__")
        assert inspect.iscoroutinefunction(twin) != at_once, name


def test_asyncio_writes_reads_and_watches(running):
    async def story():
        async with AsyncClient(running.address) as client:
            now = time.time()
            until = datetime.fromtimestamp(now + 1, UTC)
            writes = [client.write_samples({"timestamp": now, "metric": "a", "value": 1, "n": n}) for n in range(20)]
            assert [result.stored for result in await asyncio.gather(*writes)] == [1] * 20
            assert len(pl.concat([frame async for frame in client.read_samples("a")])) == 20
            with pytest.raises(NotFound):
                await client.versions("nothing")

            async with client.watch_findings("door") as findings:
                async with client.buffer(max_bytes=1000) as buffer:
                    for number in range(10):
                        await buffer.event("doors", {"user": f"u{number}"}, time=now)
                        await buffer.sample("b", number)
                await client.write_events("doors", {"timestamp": now + 0.5, "user": "later"}, complete_until=until)
                assert [(await anext(findings)).labels["user"] for _ in range(10)] == [f"u{n}" for n in range(10)]
            assert buffer.counts.stored == 20

    asyncio.run(story())
    eventually(lambda: open_watches(running) == 0)


def test_cancelling_a_task_ends_its_watch_and_the_loop_runs_meanwhile(running):
    async def story():
        async def watch():
            async for _ in client.watch_findings("cpu"):
                pass

        async with AsyncClient(running.address) as client:
            tasks = [asyncio.create_task(watch()) for _ in range(40)]
            await asyncio.to_thread(eventually, lambda: open_watches(running) == 40)
            assert await client.silences() == []
            for task in tasks:
                task.cancel()
            await asyncio.to_thread(eventually, lambda: open_watches(running) == 0)
            assert all(task.cancelled() for task in tasks)

    asyncio.run(story())


def test_a_cancelled_call_is_not_tried_again(stack):
    async def story():
        async with AsyncClient(stack.address, retry_seconds=3600) as client:
            attempts, write = [], client.blocking.connection.ingest.WriteSamples
            client.blocking.connection.ingest.WriteSamples = lambda *given, **options: (
                attempts.append(threading.current_thread()) or write(*given, **options)
            )
            task = asyncio.create_task(client.complete("m", "2026-03-02"))
            await asyncio.to_thread(eventually, lambda: len(attempts) > 1)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            made = len(attempts)
            await asyncio.sleep(1)
            assert len(attempts) <= made + 1

    asyncio.run(story())


def test_a_deadline_ends_retries_slow_calls_and_watches(stack, running, monkeypatch):
    with Client(stack.address, retry_seconds=3600) as client:
        # From then on, the channel refuses at once.
        with pytest.raises(Unavailable):
            client.connection.peers["alerter"].require_ready()
        with pytest.raises(DeadlineExceeded, match="Cannot reach"), askew.deadline(1), askew.deadline(3600):
            client.silences()

        answered = threading.Event()
        stack.start("ingest").callback(answered.set)
        monkeypatch.setattr(stack.servicers["ingest"], "write_samples", lambda request: answered.wait())
        with pytest.raises(TimeoutError), askew.deadline(0.7):
            client.complete("m", "2026-03-02")
    with Client(stack.address, retry_seconds=0, timeout=0.1) as client, pytest.raises(Unavailable, match="in time"):
        client.complete("m", "2026-03-02")

    with pytest.raises(DeadlineExceeded), askew.deadline(0.2):
        next(running.client.watch_findings("cpu"))

    async def story():
        async with AsyncClient(running.address) as client:
            with pytest.raises(DeadlineExceeded), askew.deadline(0.2):
                await anext(client.watch_findings("cpu"))
            assert await client.silences() == []

    asyncio.run(story())


def test_a_retry_that_the_deadline_cuts_short_does_not_hide_the_cause(stack, monkeypatch):
    attempts = []
    monkeypatch.setattr("askew.client.limits.time", SimpleNamespace(monotonic=lambda: len(attempts)))

    def attempt():
        attempts.append(Unavailable("No answer came in time." if attempts else "Cannot reach it."))
        raise attempts[-1]

    with pytest.raises(DeadlineExceeded, match="Cannot reach"), askew.deadline(1.5):
        stack.link.patiently("ingest", attempt)
    assert len(attempts) == 2


def test_a_closed_client_says_so(running):
    client = Client(running.address)
    findings = client.watch_findings("cpu")
    (closing := threading.Timer(0.05, client.close)).start()
    for call in (lambda: next(findings), client.silences, lambda: list(client.read_events("doors"))):
        with pytest.raises(InvalidInput, match="closed"):
            call()
        closing.join()


# What each required argument is while another is wrong.
SOUND = {"monitor": "cpu", "frame": {"timestamp": "2026-03-02", "metric": "m", "value": 1}, "kind": "real"}
SOUND |= dict.fromkeys(["start", "until"], "2026-03-02") | {"end": "2026-03-03"}
WRONG = [
    None,
    object(),
    b"x",
    "\ud800",
    "\0",
    -1,
    1 << 40,
    1 << 70,
    1.5,
    float("nan"),
    True,
    [1],
    {"a": None},
    {1: "a"},
]
WRONG += [np.zeros((2, 2))]


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"close"}))
def test_a_wrong_argument_raises_only_askews_own_errors(name, running, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, *parameters = inspect.signature(METHODS[name]).parameters.values()
    required = {
        one.name: SOUND.get(one.name, 1 if one.annotation is int else "none")
        for one in parameters
        if one.default is one.empty
    }
    faults = []
    with Client(running.address) as client:
        for parameter, value in ((parameter, value) for parameter in parameters for value in WRONG):
            try:
                with askew.deadline(0.2):
                    result = getattr(client, name)(**required | {parameter.name: value})
                    if isinstance(result, Iterator):
                        next(result, None)
            except Exception as error:
                if not isinstance(error, AskewError) or "fault of its own" in str(error):
                    faults.append(f"{parameter.name}={value!r}: {error!r}")
    assert faults == []


def test_the_error_names_the_argument(running):
    with pytest.raises(InvalidInput, match=r"`labels` must be a dict with text for each name, and not \{'host': 7\}"):
        running.client.score("cpu", {"host": 7})
    with pytest.raises(InvalidInput, match="`backfill` must be True or False, and not 'no'"):
        running.client.write_samples({}, backfill="no")
    for options in ({"address": 7700}, {"retry_seconds": -1}, {"timeout": "5s"}):
        with pytest.raises(InvalidInput, match=f"`{min(options)}` must be"):
            Client(**options)


def test_handles_are_remembered_as_series_trickle_in(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_SHORT_RUN", 1)
    monkeypatch.setattr(writing, "_RUN_RATIO", 1)
    with Stack(tmp_path) as stack:
        registry = stack.start("ingest").servicers["ingest"]._registry
        spelt, register = [], registry.register
        monkeypatch.setattr(registry, "register", lambda series, now: spelt.extend(series) or register(series, now))
        for count in range(1, 24):
            frame = pl.DataFrame({"pod": range(count), "value": range(count)})
            stack.client.write_samples(frame.with_columns(timestamp=1772442000 + count, metric=pl.lit("cpu")))
        stored = stack.samples("cpu")
    assert (len(spelt), len(stored)) == (23, 23 * 12)
    assert (stored["pod"].cast(float) == stored["value"]).all()
