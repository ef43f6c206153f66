import numpy as np

from askew.data.samples import Samples
from askew.data.selector import NAME_LABEL
from askew.data.spellings import joined, spelling_of
from askew.data.time import HOUR, MINUTE, to_datetime
from askew.runtime.backups import back_up, restore
from askew.runtime.settings import SERVICES
from askew.v1.ingest_pb2 import LogEntry, WriteSamplesRequest
from askew_detector import known_series
from askew_detector.known_series import REVIEW_SECONDS, KnownSeries
from tests.support.leaps import pass_hours_until
from tests.support.stack import Stack, eventually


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


def test_judging_goes_on_across_deleted_series_a_replay_and_a_restore(stack, tmp_path):
    def play(stack, minute, *hosts):
        frame = {"timestamp": to_datetime(start + minute * MINUTE), "metric": "cpu", "host": list(hosts)}
        values = [ord(host) * 100 + minute for host in hosts]
        stack.client.write_samples(frame | {"value": values}, complete_until=to_datetime(start + (minute + 1) * MINUTE))
        expected.update((host, value) for host, value in zip(hosts, values, strict=True))

    def judged(stack):
        stack.catch_up()
        return set(stack.scores().drop_nulls("value").select("host", "value").rows())

    stack.start("ingest", sample_retention=4 * HOUR)
    start, expected = (stack.clock() // HOUR - 1) * HOUR, set()
    play(stack, 0, *"abc")
    pass_hours_until(stack, lambda: not stack.ingest_status().series_count)
    expected.clear()
    stack.start("modeler", "detector", "alerter")
    stack.apply("monitors: [{name: cpu, metric: cpu, by: [host], window: 1m, close: writer}]")
    eventually(lambda: stack.detector_status().monitors)
    play(stack, 1, *"cd")
    play(stack, 2, *"dbc")
    assert judged(stack) == expected
    stack.servicers["detector"].pipeline.checkpoint()
    # After the restart these are fetched first, and so stand at other positions.
    play(stack, 3, *"eb")
    play(stack, 4, *"dcbe")
    stack.restart("detector")
    assert judged(stack) == expected
    back_up([stack.folder], tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "restored", SERVICES)
    with Stack(tmp_path / "restored") as restored:
        restored.clock = stack.clock
        play(restored.start("ingest", "detector"), 5, *"aedcb")
        assert judged(restored) == expected
