"""The score store against a plain table of every row that it was given."""

import numpy as np
import pytest

from askew.data.time import EARLIEST, LATEST, SECOND, stamp
from askew.engine import Scores
from askew.errors import InvalidInput
from askew.scoring.policy import OPENED
from askew.scoring.verdicts import VERDICT
from askew.v1 import detector_pb2 as pb
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid
from askew_detector import chunks, views
from askew_detector.scores import ScoreStore
from askew_detector.sheets import Sheet
from tests.support.breakage import break_row
from tests.support.stack import Story

AWKWARD = ["", "a\nb", 'say "hi"', "Zürich", "back\\slash", "a,b"]

SECONDS = Grid(MonitorSpec(window={"seconds": 1}, timezone="UTC"))


class Writer:
    def __init__(self, path, hosts, shard=""):
        self._path, self._shard, self.store = path, shard, ScoreStore(path, shard)
        self.keys, self.rows, self._turn = [(host,) for host in hosts], [], 0
        self.by, self._random = ["host"], np.random.default_rng(1)

    def write(self, turns, share=0.8, flush=True):
        for _ in range(turns):
            self._turn += 1
            groups = np.flatnonzero(self._random.random(len(self.keys)) < share)
            self.keep(groups, np.full(len(groups), self._turn * SECOND), self._random.normal(size=len(groups)))
            if flush:
                self.store.flush(self._turn)
            while self._turn % 7 == 0 and self.store.tidy():
                pass

    def keep(self, groups, starts, values):
        if len(groups):
            flags = np.abs(values) > 2
            columns = {"value": values, "expected": 0 * values + 1, "score": np.abs(values)}
            columns |= {"lower_bound": 0 * values - 2, "upper_bound": 0 * values + 2, "anomaly_probability": 0 * values}
            columns |= {"is_anomaly": flags, "change": flags * OPENED, "severity": (values < -2).astype(np.int8)}
            verdicts = np.zeros(len(groups), VERDICT)
            for name, column in columns.items():
                verdicts[name] = column
            scores = Scores("cpu", self.by, self.keys, SECONDS, groups, starts // SECOND, verdicts, {})
            self.store.keeper(self._turn, self._turn)(scores)
            self.rows += [(self.keys[group][0], *row) for group, *row in zip(groups, starts, values, strict=True)]

    def restart(self):
        self.store.close()
        self.store = ScoreStore(self._path, self._shard)

    def read(self, labels=None, start=EARLIEST, end=LATEST):
        return rows_of(self.store.read("cpu", self.by, start, end, labels or {}))

    def ranked(self, **request):
        replies = list(views.rank_groups(self.store, pb.RankGroupsRequest(monitor="cpu", **request)))
        return rows_of(reply.windows for reply in replies), replies[0].group_count


def rows_of(replies):
    return [
        (reply.group_labels[group], start, value)
        for reply in replies
        for group, start, value in zip(reply.group, reply.start_unix_nano, reply.value, strict=True)
    ]


def by_host(rows):
    """The sort is stable, so this keeps each host's own order."""
    return sorted(rows, key=lambda row: row[0])


@pytest.fixture(autouse=True)
def small_nodes(monkeypatch):
    monkeypatch.setattr(chunks, "_FULL_NODE_ROWS", 300)
    monkeypatch.setattr(chunks, "_MOST_ROWS_MOVED", 600)
    monkeypatch.setattr(chunks, "_CHUNKS_PER_TIER", 4)


@pytest.mark.parametrize("host_count", [0, 100])
def test_every_row_is_read_once_and_in_order_however_the_tree_has_grown(tmp_path, host_count):
    writer = Writer(tmp_path / "scores.db", AWKWARD[:3] + [f"web-{number}" for number in range(host_count)])
    writer.write(90)
    writer.restart()
    writer.keys += [(host,) for host in AWKWARD[3:]]
    writer.write(60, share=0.5)
    writer.write(3, flush=False)
    assert by_host(writer.read()) == by_host(writer.rows)
    for host in AWKWARD:
        wanted = [row for row in writer.rows if row[0] == host and 20 * SECOND <= row[1] < 152 * SECOND]
        assert writer.read({"host": host}, 20 * SECOND, 152 * SECOND) == wanted
    assert writer.read({"host": "nobody"}) == writer.read({"zone": "a"}) == []


def test_one_group_is_read_without_decoding_most_others(tmp_path, monkeypatch):
    writer, decode, decoded = Writer(tmp_path / "scores.db", map(str, range(300))), Sheet.decode, []
    writer.write(70)
    monkeypatch.setattr(
        Sheet, "decode", lambda row, *more, **keys: decoded.append(row.rows) or decode(row, *more, **keys)
    )
    assert writer.read({"host": "7"}) == [row for row in writer.rows if row[0] == "7"]
    assert sum(decoded) < len(writer.rows) / 15


def test_a_backlog_leaves_the_root_first_and_its_ranking_is_saved_once(tmp_path, monkeypatch):
    writer, rearrange, nodes, encode, sizes = (
        Writer(tmp_path / "scores.db", map(str, range(600))),
        chunks.rearrange,
        [],
        Sheet.encode,
        [],
    )
    with monkeypatch.context() as busy:
        busy.setattr(writer.store, "tidy", lambda: False)
        writer.write(12, share=1)
    monkeypatch.setattr(chunks, "rearrange", lambda *given: nodes.append(given[2].node) or rearrange(*given))
    monkeypatch.setattr(Sheet, "encode", lambda sheet, **how: sizes.append(len(sheet.hashes)) or encode(sheet, **how))
    while writer.store.tidy():
        pass
    assert nodes[:12] == [chunks.ROOT] * 12
    assert min(nodes[12:]) > chunks.ROOT
    assert sizes.count(600) == 1
    writer.restart()
    assert by_host(writer.ranked()[0]) == by_host(writer.rows[-600:])


def test_pieces_of_one_row_do_not_wait_in_the_numbers_that_rows_may(tmp_path, monkeypatch):
    monkeypatch.setattr("askew_detector.scores.MOST_WAITING_ROWS", 100)
    writer = Writer(tmp_path / "scores.db", "a")
    writer.write(11, share=1, flush=False)
    writer.restart()
    assert writer.read() == writer.rows


def test_groups_are_ranked_by_their_latest_windows_even_after_a_restart(tmp_path):
    writer = Writer(tmp_path / "scores.db", AWKWARD + [f"web-{number}" for number in range(200)])
    assert writer.ranked() == ([], 0)

    def expected():
        latest = {row[0]: row for row in writer.rows}.values()
        return sorted(latest, key=lambda row: (row[2] >= -2, -abs(row[2])))

    writer.write(1, share=1)
    writer.write(30, share=0.05)
    writer.restart()
    assert writer.ranked() == (expected(), 206)
    writer.write(2, share=0.3, flush=False)
    assert writer.ranked(skip=5, most=10) == (expected()[5:15], 206)
    assert writer.ranked(most=2)[0] == expected()[:2]
    for text in ("WEB-19", "ZÜR", '"', ",", "n", "\n", "[", "\\"):
        wanted = [row for row in expected() if text.lower() in row[0].lower()]
        assert writer.ranked(contains=text) == (wanted, len(wanted))


def test_the_ranking_holds_no_more_groups_than_the_engine_when_they_come_and_go(tmp_path, monkeypatch):
    monkeypatch.setattr("askew_detector.latest._GROUPS_ALWAYS_KEPT", 10)
    writer = Writer(tmp_path / "scores.db", [])
    for turn in range(30):
        writer.keys = [(f"pod-{number}",) for number in range(20 * turn, 20 * turn + 40)]
        writer.write(1, share=1)
    assert {row[0] for row in writer.ranked()[0]} == {host for (host,) in writer.keys}
    assert by_host(writer.read()) == by_host(writer.rows)
    writer.restart()
    assert writer.ranked()[1] < 100


def test_a_chunk_that_cannot_be_deleted_keeps_no_others_from_being_tidied(tmp_path):
    writer = Writer(tmp_path / "scores.db", map(str, range(400)))
    writer.write(1, share=1)
    writer.store.close()
    break_row(tmp_path / "scores.db", "chunks", 1)
    writer.restart()
    writer.write(2, share=1)
    assert not all(writer.store.tidy() for _ in range(100))
    assert by_host(writer.read()) == by_host(writer.rows[400:])


def test_a_new_grouping_replaces_the_ranking_and_keeps_the_history(tmp_path):
    writer = Writer(tmp_path / "scores.db", "ab")
    writer.write(10, share=1)
    writer.by, writer.keys = ["zone"], [("east",)]
    writer.write(10, share=1)
    assert writer.ranked() == (writer.rows[-1:], 1)
    assert by_host(writer.read()) == by_host(writer.rows)
    assert list(next(writer.store.read("cpu", ["zone"], EARLIEST, LATEST, {})).by) == ["zone", "host"]


def test_rows_expire_even_from_chunks_that_hold_newer_ones(tmp_path):
    writer = Writer(tmp_path / "scores.db", "abc")
    writer.write(1, share=1)
    writer.keys = writer.keys[:2]
    writer.write(69, share=1)
    writer.store.expire(50)
    while writer.store.tidy():
        pass
    assert by_host(writer.read()) == by_host(row for row in writer.rows if row[1] >= 50 * SECOND)
    assert sorted(row[0] for row in writer.ranked()[0]) == ["a", "b"]
    writer.store.expire(100)
    assert (writer.read(), writer.ranked(), writer.store.has("cpu")) == ([], ([], 0), False)


def test_shards_share_a_database_and_nothing_else(tmp_path):
    one, other = (Writer(tmp_path / "scores.db", hosts, hosts) for hosts in ("abcde", "vwxyz"))
    one.write(80)
    other.write(20)
    other.restart()
    assert other.store.last_log_offset == 20
    other.write(60)
    for writer in (one, other):
        assert by_host(writer.read()) == by_host(writer.rows)
        assert writer.ranked()[1] == 5


def test_a_drawing_keeps_every_spike_and_dip(tmp_path):
    writer, values = Writer(tmp_path / "scores.db", "ab"), np.random.default_rng(2).uniform(-1, 1, 50_000)
    values[[17, 20_001, 33_333, 49_998]] = [50, -40, 3, -3]
    values[5000:6000] = np.nan
    writer.write(1, share=0)
    writer.keep(np.ones(len(values), np.int64), np.arange(len(values)) * SECOND, values)
    request = pb.DrawGroupsRequest(monitor="cpu", groups=[{"labels": {"host": host}} for host in "ab"], stretches=100)
    (drawing,) = views.draw_groups(writer.store, request, None).drawings
    drawn = np.asarray(drawing.windows.value)
    assert (drawing.group, drawing.window_count) == (1, 50_000)
    assert len(drawn) <= 402
    assert drawn[np.abs(drawn) > 1].tolist() == [50, -40, 3, -3]
    assert np.isnan(drawn).any()

    request.MergeFrom(pb.DrawGroupsRequest(start=stamp(10 * SECOND), end=stamp(90 * SECOND)))
    assert list(views.draw_groups(writer.store, request, None).drawings[0].windows.value) == values[10:90].tolist()
    request.groups[0].labels["hots"] = "a"
    with pytest.raises(InvalidInput, match="not grouped by 'hots'"):
        views.draw_groups(writer.store, request, None)


def test_the_parts_of_a_drawing_are_those_of_the_finding(stack):
    story = Story()
    story.train(stack.start())
    story.play(stack, 400, 470)
    stack.catch_up()
    request = pb.DrawGroupsRequest(monitor="cpu", groups=[{"labels": {"host": "web-b"}}], explain=True)
    request.last.FromSeconds(590)
    (drawing,) = stack.call("detector", "DrawGroups", request).drawings
    orders = story.rows(410, 470).filter(metric="openCount")["value"].to_list()
    assert [(curve.name, list(curve.value)) for curve in drawing.inputs] == [("openCount", orders)]
    parts = {curve.name: np.asarray(curve.value) for curve in drawing.parts}
    assert sum(parts.values()) == pytest.approx(np.asarray(drawing.windows.expected))
    (finding,) = stack.client.findings()
    opened = list(drawing.windows.alert).index(True)
    told = {part.name: part.contribution for part in finding.judgement.parts}
    assert {name: part[opened] for name, part in parts.items()} == pytest.approx(told)


def test_only_chunks_that_are_soon_rewritten_are_compressed_in_haste(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_MANY_GROUPS", 100)
    writer, encode, hasty = Writer(tmp_path / "scores.db", map(str, range(200))), Sheet.encode, {}

    def noting(sheet, *, short_lived=False):
        hasty.setdefault(short_lived, set()).add((len(sheet.hashes), len(sheet)))
        return encode(sheet, short_lived=short_lived)

    monkeypatch.setattr(Sheet, "encode", noting)
    writer.write(14, share=1)
    # What was flushed. The ranking, of the same size, and all that was handed down are there to stay.
    assert hasty[True] == {(200, 200)}
    assert len(hasty[False]) > 1
    assert by_host(writer.read()) == by_host(writer.rows)


def test_bounds_come_back_the_same_however_often_their_rows_have_moved(tmp_path):
    writer = Writer(tmp_path / "scores.db", map(str, range(100)))
    writer.write(70)
    replies = list(writer.store.read("cpu", writer.by, EARLIEST, LATEST, {}))
    assert {bounds for one in replies for bounds in zip(one.lower_bound, one.upper_bound, strict=True)} == {(-2, 2)}
