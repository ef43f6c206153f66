"""Joins what the shards of a monitor or rule answer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from askew.data.time import stamp
from askew.data.wire import fill
from askew.rules.intake import SHARED_COUNTS
from askew.v1 import detector_pb2 as pb
from askew_detector.scores import ROWS_PER_REPLY
from askew_detector.sheets import START, Sheet
from askew_detector.views import ranked


def status(parts: Sequence[pb.GetDetectorStatusResponse]) -> pb.GetDetectorStatusResponse:
    """A part that runs nothing has no time."""
    timed = [part for part in parts if part.HasField("arrival_time")]
    last = min(timed, key=lambda part: part.offset, default=pb.GetDetectorStatusResponse())
    return pb.GetDetectorStatusResponse(
        offset=last.offset,
        arrival_time=last.arrival_time if timed else None,
        monitors=[_monitor(shards) for shards in _by_name([part.monitors for part in parts])],
        rules=[_rule(shards) for shards in _by_name([part.rules for part in parts])],
        problem=next((part.problem for part in parts if part.problem), ""),
        replicas=sorted((one for part in parts for one in part.replicas), key=lambda one: one.address),
        warnings=dict.fromkeys(one for part in parts for one in part.warnings),
    )


def ranking(shards: Sequence[Sequence[pb.RankGroupsResponse]], skip: int, most: int) -> Iterator[pb.RankGroupsResponse]:
    count = sum(replies[0].group_count for replies in shards)
    sheets = [Sheet.of(reply.windows) for replies in shards for reply in replies if reply.windows.group]
    if not sheets:
        yield pb.RankGroupsResponse(group_count=count)
        return
    whole = Sheet.join([sheet for sheet in sheets if sheet.by == sheets[0].by])
    page = ranked(whole, np.arange(len(whole)), skip + most if most else None)[skip:]
    for first in range(0, max(len(page), 1), ROWS_PER_REPLY):
        yield pb.RankGroupsResponse(windows=whole[page[first : first + ROWS_PER_REPLY]].reply(), group_count=count)


def drawings(shards: Sequence[pb.DrawGroupsResponse], request: pb.DrawGroupsRequest) -> pb.DrawGroupsResponse:
    """A group's windows from before a split lie with the shard that had it then, which comes earlier."""
    found = [drawing for reply in shards for drawing in reply.drawings]
    since = None
    if request.HasField("last") and found:
        since = max(one.windows.start_unix_nano[-1] for one in found) - abs(request.last.ToNanoseconds())
    by_group = defaultdict(list)
    for drawing in found:
        if since is None or drawing.windows.start_unix_nano[-1] >= since:
            by_group[drawing.group].append(drawing)
    return pb.DrawGroupsResponse(drawings=[_drawing(by_group[group], since) for group in sorted(by_group)])


def _drawing(parts: Sequence[pb.Drawing], since: int | None) -> pb.Drawing:
    if len(parts) == 1:
        return parts[0]
    sheet = Sheet.join([Sheet.of(part.windows) for part in parts])
    since = int(sheet.columns[START].min()) if since is None else since
    whole = pb.Drawing(
        group=parts[0].group,
        windows=sheet[sheet.columns[START] >= since].reply(),
        window_count=sum(part.window_count for part in parts),
        parts_version=parts[-1].parts_version,
    )
    for field in ("inputs", "parts"):
        for curves in _by_name([getattr(part, field) for part in parts], ordered=False):
            starts, values = (np.concatenate([getattr(one, key) for one in curves]) for key in (START, "value"))
            kept = {START: starts[starts >= since], "value": values[starts >= since]}
            fill(getattr(whole, field).add(name=curves[0].name), **kept)
    return whole


def _monitor(shards: Sequence[pb.MonitorStatus]) -> pb.MonitorStatus:
    since = [one.accompanied_since.ToNanoseconds() for one in shards if one.HasField("accompanied_since")]
    return pb.MonitorStatus(
        **_shared(shards),
        **_sums(shards, "group_count", "open_incidents", "late_samples", "unplaced_samples", "waiting_groups"),
        windows=_added([one.windows for one in shards]),
        stalled_metrics=dict.fromkeys(metric for one in shards for metric in one.stalled_metrics),
        accompanied_since=stamp(min(since)) if since else None,
    )


def _rule(shards: Sequence[pb.RuleStatus]) -> pb.RuleStatus:
    slowest = min(shards, key=lambda one: one.judged_until.ToNanoseconds())
    shared = {name: most for name in SHARED_COUNTS if (most := max(one.counts.get(name, 0) for one in shards))}
    return pb.RuleStatus(
        **_shared(shards),
        **_sums(shards, "actors", "partial_matches", "waiting_events"),
        warming=any(one.warming for one in shards),
        judged_until=slowest.judged_until if slowest.HasField("judged_until") else None,
        slowest_input=slowest.slowest_input,
        stalled_streams=slowest.stalled_streams,
        counts=_added([one.counts for one in shards]) | shared,
    )


def _shared(shards: Sequence[Any]) -> dict[str, Any]:
    """Each shard reads every event, and so finds the same faults in them."""
    first = {name: getattr(shards[0], name) for name in ("name", "timezone", "missing", "mistyped")}
    return first | {"version": min(one.version for one in shards)}


def _sums(shards: Sequence[Any], *fields: str) -> dict[str, Any]:
    return {field: sum(getattr(one, field) for one in shards) for field in fields}


def _added(counts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for one in counts:
        total.update(one)
    return dict(total)


def _by_name(lists: Sequence[Sequence[Any]], *, ordered: bool = True) -> list[list[Any]]:
    alike = defaultdict(list)
    for items in lists:
        for item in items:
            alike[item.name].append(item)
    return [alike[name] for name in (sorted(alike) if ordered else alike)]
