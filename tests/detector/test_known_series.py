import numpy as np

from askew.data.samples import Samples
from askew.data.selector import NAME_LABEL
from askew.data.spellings import joined, spelling_of
from askew.v1.ingest_pb2 import LogEntry, WriteSamplesRequest
from askew_detector import known_series
from askew_detector.known_series import REVIEW_SECONDS, KnownSeries


def register(stack, spellings):
    return stack.call("ingest", "WriteSamples", WriteSamplesRequest(new_spellings=joined(spellings))).handles


def samples_of(handles):
    return Samples(np.array(handles, np.int64), np.zeros(len(handles), np.int64), np.array(handles, float))


def test_it_holds_about_the_series_that_send_and_knows_each_by_its_handle(stack, monkeypatch):
    monkeypatch.setattr(known_series, "FEWEST_WORTH_FORGETTING", 10)
    register(stack.start("ingest"), [spelling_of("cpu", {"pod": str(handle)}) for handle in range(1, 1100)])
    now, random, sizes = 0, np.random.default_rng(1), []
    known = KnownSeries(stack.link.peers["ingest"], lambda: now)
    for hour in range(100):
        now, handles = hour * REVIEW_SECONDS, random.permutation([5, *range(10 * hour + 6, 10 * hour + 26)]).tolist()
        fetched, samples = known.look_up(samples_of(handles))
        found, _ = fetched.split(samples, (), ("cpu", 'c*{pod!="0"}'))
        assert len(found) == 2
        for rows in found.values():
            assert [int(rows.labels[position]["pod"]) for position in rows.samples.series] == handles
            assert rows.ids[rows.samples.series].tolist() == handles
        sizes.append(len(fetched))
    assert max(sizes) < 60


def test_a_metric_that_has_yet_to_send_is_known_to_a_selector(stack):
    """A monitor that adds several metrics up waits for the writer of each."""
    register(stack.start("ingest"), [b"sales_east", b"sales_west", spelling_of("sales_east", {"shop": "a"})])
    fetched, samples = KnownSeries(stack.link.peers["ingest"]).look_up(samples_of([3]))
    labels = fetched.split(samples, (), ["sales_*"])[0]["sales_*"].labels
    assert {labels[position][NAME_LABEL] for position in range(len(labels))} == {"sales_east", "sales_west"}


def test_the_series_of_waiting_entries_are_fetched_together_and_unknown_ones_are_left_out(stack):
    register(stack.start("ingest"), [spelling_of("cpu", {"pod": pod}) for pod in "abcd"])
    known, entries = KnownSeries(stack.link.peers["ingest"]), [LogEntry(), LogEntry(), LogEntry()]
    for handle, entry in zip((2, 4), entries, strict=False):
        samples_of([handle]).encode(entry.samples)
    known.look_ahead(entries)
    fetched, samples = known.look_up(samples_of([9, 4]))
    assert (len(fetched), samples.values.tolist()) == (3, [4])
