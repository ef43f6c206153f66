"""Where a finding points: at the group's series that moved most, and at incidents that began first."""

import json

import numpy as np
import pytest

from askew.client.results import Finding, to_json
from askew.data.time import stamp
from askew.engine import Engine, Judge
from askew.engine.leads import Leads
from askew.v1 import finding_pb2 as pb
from askew.v1.modeler_pb2 import Deployment
from tests.support.minutes import PAST, minutes, noise
from tests.support.timeline import Log, Watching, at, make_spec


def movers_when(changes, **keys):
    """Six pods of one service. `changes` gives some of them another value in the last minute, or NaN for none."""
    rows = []
    for pod in range(6):
        values = 100 * (pod + 1) + noise(PAST + 31, pod)
        values[-1] += changes.get(pod, 0)
        rows += minutes(f"cpu service=shop pod=p{pod}", values, 0)
    rows = sorted((row for row in rows if not np.isnan(row[2])), key=lambda row: row[1])
    watching = Watching(by=["service"], across="sum", **keys)
    watching.train(rows[: 6 * PAST], 60 * PAST)
    watching.write(rows[6 * PAST : 6 * (PAST + 20)])
    watching.restart()
    watching.write(rows[6 * (PAST + 20) :], complete=60 * (PAST + 31))
    (finding,) = watching.findings
    return finding.summary, {mover.labels["pod"]: mover.move for mover in finding.movers}


def test_the_series_that_moved_most_are_named_largest_first():
    summary, movers = movers_when({1: 50, 4: 90, 2: -20})
    assert movers == pytest.approx({"p4": 90, "p1": 50}, abs=3)
    assert "Of its series, these moved most: pod=p4 by +" in summary


def test_a_series_that_is_missing_from_a_sum_is_named():
    assert movers_when({2: np.nan})[1] == pytest.approx({"p2": -300}, abs=1)


def test_none_is_named_when_all_moved_alike():
    summary, movers = movers_when(dict.fromkeys(range(6), 40))
    assert (movers, "moved most" in summary) == ({}, False)


def test_the_engine_points_from_one_monitors_incident_to_anothers():
    engine, log = Engine(), Log()
    for metric in ("disk", "cpu"):
        engine.deploy(
            Judge(Deployment(spec=make_spec(name=metric, metric=metric, by=["host"], model="threshold", above="9")))
        )
    engine.step(log.batch([("disk host=a", 0, 10.0)], complete=60), lambda _: None)
    (finding,) = engine.step(log.batch([("cpu host=a", 120, 10.0)], complete=180), lambda _: None)
    (related,) = json.loads(to_json(Finding.decode(finding)))["related"]
    assert (related["metric"], related["labels"]) == ("disk", {"host": "a"})


def opening(metric, minute, **labels):
    return pb.Finding(
        kind=pb.FINDING_KIND_OPENED,
        cause=pb.CAUSE_ANOMALY,
        name="watch",
        incident=f"{metric}{minute}",
        metric=metric,
        labels=labels,
        start=stamp(at(60 * minute)),
        time=stamp(at(60 * minute + 60)),
        summary="It is odd.",
    )


@pytest.mark.parametrize("in_one_step", [True, False])
def test_related_incidents_that_began_first_are_leads(in_one_step):
    findings = [
        opening("long_ago", 0, host="a"),
        opening("disk", 95, host="a"),
        opening("orders", 96),
        opening("other_host", 97, host="b"),
        opening("unrelated", 98, queue="q"),
        opening("at_once", 100, host="a"),
        opening("cpu", 100, host="a"),
        opening("later", 101, host="a"),
    ]
    leads = Leads()
    for step in [findings[::-1]] if in_one_step else [[one] for one in findings]:
        leads = Leads(leads.save())
        leads.add_to(step, {"watch": make_spec()})
    assert findings[6].summary == (
        "It is odd. Perhaps related, and unusual first: disk for host=a, 5m earlier; orders, 4m earlier."
    )
    assert [one.incident for one in findings[6].related] == ["disk95", "orders96"]
