"""The detector can receive every entry that ingest has taken."""

import pytest

from askew.data.events import Events
from askew.data.time import SECOND
from askew.errors import InvalidInput
from askew.v1.ingest_pb2 import FollowLogRequest, LogEntry, WriteEventsRequest, WriteSamplesRequest
from askew_ingest import event_validation, servicer, writer
from askew_ingest.event_validation import LONGEST_TEXT, validate_events

T = 1_772_442_000 * SECOND


def events(*, stream="s", rows=1, **field):
    fields = [{"name": "a", **field}] if field else []
    return WriteEventsRequest(stream=stream, events={"times_unix_nano": [T] * rows, "fields": fields})


@pytest.mark.parametrize("codes", [[], [0, 1, 2]])
@pytest.mark.parametrize("form", ["texts", "joined_texts"])
def test_a_refused_rows_text_is_not_kept(form, codes):
    texts = ["é", "x" * (LONGEST_TEXT + 1), "b"]
    given = texts if form == "texts" else "\0".join([*texts, ""])
    write = validate_events(events(rows=3, codes=codes, **{form: given}), [], T)
    assert Events.decode(write.events).frame["a"].to_list() == ["é", "b"]
    assert write.size() < 100


def test_whatever_makes_an_entry_too_large_is_refused(stack, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_ENTRY", 1000)
    stack.start("ingest")
    unknown, sourced = events(), events()
    unknown.events.MergeFromString(b"\xf8\x7f\x00" * 400)
    sourced.origins.MergeFrom(type(sourced.origins)(sources=["é" * 600], codes=[0], offsets=[0]))
    for request in (events(texts=["a", "unused" * 200], codes=[0]), unknown, sourced):
        with pytest.raises(InvalidInput, match="MiB in the log"):
            stack.call("ingest", "WriteEvents", request)
    completion = WriteSamplesRequest(complete_until={"seconds": T // SECOND}, complete_metrics=["m" * 1000])
    with pytest.raises(InvalidInput, match="MiB in the log"):
        stack.call("ingest", "WriteSamples", completion)
    assert not stack.ingest_status().events


def test_the_largest_entry_can_be_followed_behind_a_full_reply(stack):
    stack.start("ingest")
    for size in (servicer._BYTES_PER_REPLY - 10_000, writer.LARGEST_ENTRY - 100):
        assert stack.call("ingest", "WriteEvents", events(texts=["a", "x" * size], codes=[0])).stored == 1
    for reply in stack.link.stream("ingest", stack.link.ingest.FollowLog, FollowLogRequest()):
        if sizes := [size for size in map(LogEntry.ByteSize, reply.entries) if size > 1000]:
            assert len(sizes) == 2
            break


def test_a_field_has_no_more_texts_than_a_write_may_have_rows(monkeypatch):
    monkeypatch.setattr(event_validation, "MOST_ROWS", 3)
    for field in ({"texts": [""] * 4}, {"joined_texts": "\0" * 4}):
        with pytest.raises(InvalidInput, match="at most 3 texts"):
            validate_events(events(codes=[0], **field), [], T)


def test_streams_are_limited_and_those_that_exist_go_on(stack, monkeypatch):
    monkeypatch.setattr(event_validation, "MOST_STREAMS", 2)
    stack.start("ingest")
    assert [stack.call("ingest", "WriteEvents", events(stream=name)).stored for name in "aba"] == [1, 1, 1]
    with pytest.raises(InvalidInput, match="holds 2 streams"):
        stack.call("ingest", "WriteEvents", events(stream="c"))
