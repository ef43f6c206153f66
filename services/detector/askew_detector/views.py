"""Scores as people look at them: ranked, thinned and explained."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.peaks import peaks, strangeness_of
from askew.data.time import EARLIEST, LATEST, time_or
from askew.data.wire import fill
from askew.engine import Judge
from askew.engine.scores import INPUT
from askew.errors import InvalidInput, suggest
from askew.v1 import detector_pb2 as pb
from askew.windows import Grid, lag_count
from askew.windows.groups import key_of
from askew_detector.scores import ROWS_PER_REPLY, ScoreStore
from askew_detector.sheets import START, Sheet, hashes_of, text_of

_MOST_GROUPS = 100
_USUAL_STRETCHES, _MOST_STRETCHES = 1000, 4000
# Each window is split on its own, so fewer are.
_SPLIT_STRETCHES = 300


def rank_groups(store: ScoreStore, request: pb.RankGroupsRequest) -> Iterator[pb.RankGroupsResponse]:
    if (latest := store.latest(request.monitor)) is None:
        yield pb.RankGroupsResponse()
        return
    rows = np.arange(len(latest))
    if request.contains:
        rows = rows[_holding(latest, request.contains.lower())[latest.groups]]
    page = ranked(latest, rows, request.skip + request.most if request.most else None)[request.skip :]
    for first in range(0, max(len(page), 1), ROWS_PER_REPLY):
        yield pb.RankGroupsResponse(windows=latest[page[first : first + ROWS_PER_REPLY]].reply(), group_count=len(rows))


def ranked(sheet: Sheet, rows: Ints, most: int | None = None) -> Ints:
    scores = np.nan_to_num(sheet.columns["score"][rows], nan=-1)
    severities = sheet.columns["severity"][rows].astype(np.int64)
    if most and most < len(rows):
        may_lead = (scores >= np.partition(scores, -most)[-most]) | (severities > 0)
        rows, scores, severities = rows[may_lead], scores[may_lead], severities[may_lead]
    return rows[np.lexsort((-scores, -severities))][:most]


def _holding(sheet: Sheet, wanted: str) -> Flags:
    spelt, texts = text_of([wanted])[2:-2], sheet.texts.tolist()
    holds: Flags = np.array([spelt in text.lower() for text in texts])
    # It may have been found in the punctuation or the escapes of a key's text.
    if set(wanted) & set('[],"') or any("\\" in texts[group] for group in np.flatnonzero(holds).tolist()):
        for group in np.flatnonzero(holds).tolist():
            holds[group] = any(wanted in label.lower() for label in json.loads(texts[group]))
    return holds


def draw_groups(store: ScoreStore, request: pb.DrawGroupsRequest, judge: Judge | None) -> pb.DrawGroupsResponse:
    """`judge` is the version in force. A monitor that has been removed has none."""
    if len(request.groups) > _MOST_GROUPS or request.stretches > _MOST_STRETCHES:
        raise InvalidInput(f"Ask for at most {_MOST_GROUPS} groups, in at most {_MOST_STRETCHES:,} stretches.")
    by = _last_by(store, request, judge)
    judge = judge if judge and list(judge.spec.by) == by else None
    for label in {label for group in request.groups for label in group.labels} - set(by):
        raise InvalidInput(f"{request.monitor} is not grouped by {label!r}. {suggest(label, by)}")
    keys = [key_of(by, group.labels) for group in request.groups]
    start, end = time_or(request, "start", EARLIEST), time_or(request, "end", LATEST)
    hashes = hashes_of(map(text_of, keys))
    if request.HasField("last") and (latest := store.latest(request.monitor)) is not None:
        newest = latest.columns[START][np.isin(latest.hashes, hashes)[latest.groups]].max(initial=EARLIEST)
        start = max(int(newest) - abs(request.last.ToNanoseconds()), EARLIEST)
    # A driver acts on the windows that follow it.
    reach = judge.spec.max_lag.ToNanoseconds() + judge.spec.window.ToNanoseconds() if judge and request.explain else 0
    reply, stretches = pb.DrawGroupsResponse(), request.stretches or _USUAL_STRETCHES
    if (sheet := store.read_groups(request.monitor, by, keys, start - reach, end)) is None:
        return reply
    for position, (key, hashed) in enumerate(zip(keys, hashes, strict=True)):
        whole = _in_order(sheet if sheet.hashes.tolist() == [hashed] else sheet.of_groups(sheet.hashes == hashed))
        if not len(own := whole.between(start, end)):
            continue
        starts, values = own.columns[START], own.columns["value"]
        strangeness = strangeness_of(own.columns["score"], own.columns["is_anomaly"])
        kept = own[peaks(starts, stretches, values, -values, strangeness, own.columns["alert"] + strangeness / 8)]
        drawing = reply.drawings.add(group=position, windows=kept.reply(), window_count=len(own))
        if request.explain:
            drawing.inputs.extend(_inputs(own, stretches))
            if judge and key in judge.members and not judge.spec.metrics:
                split = own[peaks(starts, min(stretches, _SPLIT_STRETCHES), own.columns["expected"])]
                drawing.parts.extend(_parts(judge, judge.members[key], split, whole))
                drawing.parts_version = judge.deployment.version
    return reply


def _last_by(store: ScoreStore, request: pb.DrawGroupsRequest, judge: Judge | None) -> list[str]:
    """Until a monitor with new labels closes a window, its groups are still ranked under the old ones."""
    by = list(judge.spec.by) if judge else []
    if judge and all(group.labels.keys() == set(by) for group in request.groups):
        return by
    latest = store.latest(request.monitor)
    return by if latest is None else list(json.loads(latest.by))


def _in_order(sheet: Sheet) -> Sheet:
    """A monitor that starts afresh may judge a window again. The later verdict stands."""
    starts = sheet.columns[START]
    if (np.diff(starts) > 0).all():
        return sheet
    return sheet[len(starts) - 1 - np.unique(starts[::-1], return_index=True)[1]]


def _curve(name: str, starts: Ints, values: Floats) -> pb.Curve:
    return fill(pb.Curve(name=name), start_unix_nano=starts, value=values)


def _inputs(sheet: Sheet, stretches: int) -> Iterator[pb.Curve]:
    starts = sheet.columns[START]
    for name, values in sheet.columns.items():
        if name.startswith(INPUT):
            rows = peaks(starts, stretches, values, -values)
            yield _curve(name.removeprefix(INPUT), starts[rows], values[rows])


def _parts(judge: Judge, member: int, split: Sheet, whole: Sheet) -> Sequence[pb.Curve]:
    grid, starts, expected = Grid(judge.spec), split.columns[START], split.columns["expected"]
    windows = np.array([grid.window_at(start) for start in starts.tolist()])
    lagged = grid.starts(windows[:, None] - np.arange(lag_count(judge.spec)))
    rows = np.searchsorted(whole.columns[START], lagged).clip(max=len(whole) - 1)
    stored = whole.columns[START][rows] == lagged
    drivers = np.empty((len(windows), len(judge.spec.drivers), lagged.shape[1]))
    for place, driver in enumerate(judge.spec.drivers):
        drivers[:, place] = np.where(stored, whole.column(INPUT + driver.metric)[rows], np.nan)
    parts = {"level": expected.copy()}
    for row, own in enumerate(judge.decompose(member, windows, drivers)):
        # The detector knew what a driver read before the first stored window, and it is not known here.
        if judge.spec.drivers and not stored[row].all() and not any(one.HasField("driver_value") for one in own):
            parts["level"][row] = np.nan
        for part in own:
            parts.setdefault(part.name, np.zeros(len(windows)))[row] += part.contribution
            parts["level"][row] -= part.contribution
    return [_curve(name, starts, np.where(np.isnan(parts["level"]), np.nan, part)) for name, part in parts.items()]
