"""Gives drafts the drivers that the stored data speaks for."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median_high

import numpy as np

from askew.client.connection import Connection
from askew.client.source_results import Metric
from askew.data.arrays import Floats
from askew.data.time import format_duration, nanoseconds, parse_time
from askew.sources.coupling import FEWEST_WINDOWS, Link, cycle_for, links_of, surprises
from askew.sources.drafts import Draft, Role
from askew.sources.totals import Total, Totals
from askew.windows.drivers import project
from askew.windows.groups import key_of

_WINDOWS = 1000
_MOST_CANDIDATES = 300
_MOST_ROWS = 30_000_000


def add_drivers(connection: Connection, chosen: Sequence[Draft], everything: Sequence[Draft]) -> None:
    by_window = defaultdict(list)
    for draft in chosen:
        if "model" not in draft.keys and _age(draft) >= FEWEST_WINDOWS * draft.window:
            by_window[draft.window].append(draft)
    # A symptom is no driver: it would explain away the trouble that both share.
    causes = sorted((one for one in everything if one.role != Role.SYMPTOM), key=lambda one: (one.role, one.priority))
    for window, targets in by_window.items():
        count = min(max(map(_age, targets)) // window, _WINDOWS)
        totals = Totals(connection, window, count, median_high(parse_time(one.source.newest) for one in targets))
        candidates = [one for one in causes if _fills(one, totals, window)][:_MOST_CANDIDATES]
        wanted = list({_key(one): one for one in (*candidates, *targets)}.values())
        cycle = cycle_for(window, count)
        found = {
            _key(draft): (total, surprises(total.values, cycle))
            for draft, total in totals.read(wanted, _MOST_ROWS // len(by_window))
        }
        known = [(one, *found[_key(one)]) for one in candidates if not np.isnan(found[_key(one)][1]).all()]
        for target in targets:
            _explain(target, *found[_key(target)], known, cycle)


def _key(draft: Draft) -> tuple[str, str]:
    return draft.source.kind, draft.source.name


def _age(draft: Draft) -> int:
    return parse_time(draft.source.newest) - parse_time(draft.source.oldest)


def _fills(draft: Draft, totals: Totals, window: int) -> bool:
    source = draft.source
    seen = min(parse_time(source.newest), totals.end) - max(parse_time(source.oldest), totals.start)
    interval = nanoseconds(source.interval) if isinstance(source, Metric) and source.interval else 0
    return seen >= FEWEST_WINDOWS * window and 0.9 * interval <= window


def _explain(
    target: Draft, total: Total, own: Floats, known: Sequence[tuple[Draft, Total, Floats]], cycle: int
) -> None:
    others = {
        str(place): one
        for place, one in enumerate(known)
        if _key(one[0]) != _key(target) and one[0].role <= target.role
    }
    for link in links_of(own, {place: values for place, (_, _, values) in others.items()}, cycle):
        driver, its_total, _ = others[link.name]
        target.remarks.append(_evidence(driver, link, target.window))
        if driver.role == target.role and not link.lag:
            target.remarks.append("If that is the cause, add it under `drivers`.")
        elif not _joins(target, total, driver, its_total):
            target.remarks.append("That is not listed as a driver, since their `by` labels do not agree.")
        else:
            target.drivers.append(driver)


def _evidence(driver: Draft, link: Link, window: int) -> str:
    verb = f"follows {driver.source.name} after {format_duration(link.lag * window)}"
    return (
        f"It {verb if link.lag else f'moves with {driver.source.name}'}, "
        f"beyond any shared cycle or trend (correlation {link.correlation:.2f})."
    )


def _joins(target: Draft, total: Total, driver: Draft, its_total: Total) -> bool:
    """Say whether the target's groups would find the driver's, which are joined on those `by` labels that they have."""
    by, sources = target.by, (target.source, driver.source)
    if not (total.series and its_total.series):
        ours, theirs = (
            {
                one.name: set(one.examples)
                for one in (source.labels if isinstance(source, Metric) else source.fields) or ()
            }
            for source in sources
        )
        return all(ours[name] & theirs[name] for name in by if name in theirs)
    keys = {key_of(by, labels) for labels in its_total.series}
    shapes = {tuple(map(bool, key)) for key in keys}
    groups = {key_of(by, labels) for labels in total.series}
    served = sum(any(project(group, shape) in keys for shape in shapes) for group in groups)
    # Of a large metric only some series were read.
    return 2 * served >= min(len(groups), len(keys))
