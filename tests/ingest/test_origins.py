"""Events count once for each place in their source."""

import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from askew.data.time import DAY, HOUR, SECOND
from askew.errors import InvalidInput
from askew.v1.ingest_pb2 import WriteEventsRequest
from tests.support.leaps import leap
from tests.support.stack import eventually

NOW = time.time_ns()


def write(stack, *places, stream="s", **options):
    """Each place is a source's letter and an offset. Later rows are older, so ingest must reorder them."""
    request = WriteEventsRequest(stream=stream, **options)
    request.events.times_unix_nano.extend(NOW - row * SECOND for row in range(len(places)))
    request.events.fields.add(name="place", texts=places)
    sources = sorted({place[0] for place in places})
    request.origins.sources.extend(sources)
    request.origins.codes.extend(sources.index(place[0]) for place in places)
    request.origins.offsets.extend(int(place[1:]) for place in places)
    reply = stack.call("ingest", "WriteEvents", request)
    return reply.stored, reply.repeated


def stored(stack):
    return sorted(pl.concat(stack.client.read_events("s"))["place"])


def test_only_what_is_beyond_the_highest_offset_is_stored(stack):
    stack.start("ingest")
    assert write(stack, "a0", "a1", "a1", "b7") == (4, 0)
    assert write(stack, "a1", "a2", "b7", "c0") == (2, 2)
    assert write(stack, "a0", stream="other") == (1, 0)
    assert write(stack, "a2", "a3", "a3", key_field="place") == (1, 2)
    assert stored(stack) == ["a0", "a1", "a1", "a2", "a3", "b7", "c0"]


def test_offsets_outlive_restarts_compaction_and_the_events_themselves(stack):
    stack.start("ingest")
    write(stack, "a5")
    for newest in (6, 7):
        stack.restart("ingest")
        assert write(stack, f"a{newest - 1}", f"a{newest}") == (1, 1)
        offset = stack.ingest_status().last_offset
        stack.servicers["ingest"].writer.settle()
        stack.clock.ahead += HOUR
        eventually(lambda offset=offset: stack.servicers["ingest"].events.compacted_offset >= offset)
    leap(stack, 500 * DAY)
    eventually(lambda: not stack.ingest_status().events)
    stack.restart("ingest")
    assert write(stack, "a7", "a8") == (1, 1)


def test_writers_that_race_store_each_place_once(stack):
    stack.start("ingest")

    def read_from_the_start(step):
        for first in range(0, 60, step):
            write(stack, *(f"a{offset}" for offset in range(first, first + step)))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(read_from_the_start, [1, 2, 2, 3, 3, 4]))
    assert stored(stack) == sorted(f"a{offset}" for offset in range(60))


def test_origins_that_do_not_fit_the_rows_refuse_the_write(stack):
    stack.start("ingest")
    sound = {"sources": ["a"], "codes": [0], "offsets": [0]}
    faults = [{"sources": one} for one in ([], [""], ["a", "a"], ["\0"], ["x" * 1025])]
    for fault in [*faults, {"codes": [1]}, {"codes": [-1]}, {"codes": []}, {"offsets": [-1]}, {"offsets": [0, 1]}]:
        request = WriteEventsRequest(stream="s", events={"times_unix_nano": [NOW]}, origins=sound | fault)
        with pytest.raises(InvalidInput, match="`origins`"):
            stack.call("ingest", "WriteEvents", request)
