"""The exam that every model of several metrics takes, and its agreement with scikit-learn."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors

import askew
from askew import models
from askew.data.time import MINUTE
from askew.data.wire import fill
from askew.errors import InvalidInput
from askew.models.base import History
from askew.models.multivariate import forest
from askew.models.multivariate.whitening import whiten
from askew.training.choice import choose
from askew.v1.model_pb2 import Fit
from askew.v1.multivariate_pb2 import Forest
from tests.support.timeline import MONDAY, Watching, make_spec

KINDS = ["pca", "knn", "isolation_forest"]
NAMES = ["requests", "cpu", "memory"]
COUNT = 1500


def tied(count=COUNT, seed=0):
    """Three metrics that follow one load."""
    random = np.random.default_rng(seed)
    return random.uniform(100, 900, (count, 1)) * [1, 0.1, 2] + random.normal(size=(count, 3)) * [8, 1, 15]


def history_of(readings, model="auto"):
    windows = MONDAY // MINUTE + np.arange(len(readings))
    spec = make_spec(metrics=NAMES, model=model)
    return History(spec, windows, windows * MINUTE, MINUTE, readings.T[None, 0], readings.T[None, 1:], 1)


def stored(kind, readings):
    history = history_of(readings, kind)
    fit = fill(models.fitter(kind)(history).export(np.ones(1, bool)), groups=[0])
    return Fit.FromString(fit.SerializeToString()), history.spec


def distances(kind, readings, points):
    return models.scorer(*stored(kind, readings)).distances(np.zeros(len(points), np.int64), points)


def watch(kind, readings, train_count=COUNT):
    rows = [
        (name, 60 * minute, value)
        for minute, row in enumerate(readings)
        for name, value in zip(NAMES, row, strict=True)
        if not np.isnan(value)
    ]
    watching = Watching(metrics=NAMES, model=kind)
    watching.train([row for row in rows if row[1] < 60 * train_count], 60 * train_count)
    watching.restart()
    watching.write([row for row in rows if row[1] >= 60 * train_count], complete=60 * len(readings))
    return watching


def test_pca_agrees_with_scikit_learn():
    readings, points = tied(), tied(50, 1) * [1, 1.3, 1]
    expected = np.linalg.norm(PCA(whiten=True, svd_solver="full").fit(readings).transform(points), axis=1)
    assert distances("pca", readings, points) == pytest.approx(expected, rel=1e-6)


def test_nearest_neighbours_agree_with_scikit_learn():
    readings, points = tied(300), tied(50, 1) * [1, 1.3, 1]
    components = PCA(whiten=True, svd_solver="full").fit(readings)
    found, _ = (
        NearestNeighbors(n_neighbors=5).fit(components.transform(readings)).kneighbors(components.transform(points))
    )
    assert distances("knn", readings, points) == pytest.approx(found.mean(axis=1), rel=1e-5)


def test_the_forest_scores_as_scikit_learns_does_up_to_chance():
    readings = tied()
    points = whiten(readings.T[None]).points[0].T
    theirs = [
        -IsolationForest(n_estimators=forest.TREES, max_samples=forest.POINTS_PER_TREE, random_state=seed)
        .fit(points)
        .score_samples(points)
        for seed in range(9)
    ]
    consensus = np.mean(theirs[4:], axis=0)
    ours, *by_chance = (
        np.abs(scores - consensus).mean() for scores in (distances("isolation_forest", readings, readings), *theirs[:4])
    )
    assert ours < 1.25 * max(by_chance) < 0.02


def test_each_leaf_holds_the_path_length_of_the_points_that_reach_it():
    # With so few points, every tree has them all. Some are alike, and so cannot be told apart.
    points = np.random.default_rng(0).integers(6, size=(100, 3)).astype(np.float32) * [1, 0, 1]
    forest.grow(points, np.array([100]), grown := Forest())

    def usual_path(count):
        return count - 1 if count <= 2 else 2 * (np.log(count - 1) + np.euler_gamma) - 2 * (count - 1) / count

    def walk(node, own, depth):
        assert len(own)
        if not grown.skips[node]:
            assert depth == 7 or not np.ptp(own, axis=0).any()
            assert grown.numbers[node] == pytest.approx((depth + usual_path(len(own))) / usual_path(100))
            return 1
        left = own[:, grown.components[node]] <= grown.numbers[node]
        return 1 + walk(node + 1, own[left], depth + 1) + walk(node + grown.skips[node], own[~left], depth + 1)

    roots = np.cumsum(grown.node_counts) - grown.node_counts
    assert [walk(root, points, 0) for root in roots] == list(grown.node_counts)


@pytest.mark.parametrize("kind", KINDS)
def test_a_groups_fit_does_not_depend_on_the_others(kind):
    alone = [tied(count, seed) for seed, count in enumerate((500, 14, 200))]
    alone[2][50:53, 1] += 500
    together = np.full((3, 3, 500), np.nan)
    together[0], together[1, :, 100:114], together[2, :, 1:400:2] = (one.T for one in alone)
    history = replace(history_of(alone[0], "multivariate"), values=together[:, 0], drivers=together[:, 1:])
    fitted, points = models.fitter(kind)(history), tied(50, 7)
    scorer = models.scorer(fill(fitted.export(np.ones(3, bool)), groups=range(3)), history.spec)
    for group, readings in enumerate(alone):
        expected = models.fitter(kind)(history_of(readings, "multivariate"))
        assert fitted.held_out[group, ~np.isnan(together[group, 0])] == pytest.approx(expected.held_out[0], rel=1e-5)
        assert fitted.misses[group] == pytest.approx(expected.misses[0])
        assert scorer.distances(np.full(50, group), points) == pytest.approx(
            distances(kind, readings, points), rel=1e-5
        )


def test_neighbours_out_of_order_are_refused():
    fit, spec = stored("knn", tied(100))
    fit.knn.points[-1] = -100
    with pytest.raises(InvalidInput, match="damaged"):
        models.scorer(fit, spec)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (-1, 1e9)])
def test_a_broken_tie_is_found_and_named_despite_gaps_and_a_past_incident(kind, scale, offset):
    readings = tied(COUNT + 500)
    readings[400:430, 1] += 500
    readings[np.arange(7, COUNT, 31), 2] = np.nan
    # Each value is ordinary on its own.
    readings[COUNT + 300] = [300, 70, 600]
    watching = watch(kind, offset + scale * readings)
    assert watching.timeline() == [(60 * (COUNT + 301), "opened"), (60 * (COUNT + 304), "resolved")]
    first = watching.findings[0].judgement.contributors[0]
    assert (first.metric, first.share > 0.7) == ("cpu", True)
    assert (first.usual - offset) / scale == pytest.approx(30, abs=4)
    assert watching.findings[0].summary.startswith("The combination of requests, cpu, memory is ")


@pytest.mark.parametrize("kind", KINDS)
def test_still_and_duplicate_metrics_are_quiet_until_one_moves(kind):
    readings = tied(COUNT + 100)
    readings[:, 1], readings[:, 2] = 0, readings[:, 0]
    readings[COUNT + 50, 1] = 40
    watching = watch(kind, readings)
    assert watching.timeline()[0] == (60 * (COUNT + 51), "opened")
    assert all(np.isfinite(window["score"]) for window in watching.scores.values())


def test_a_metric_that_is_mostly_zero_hides_no_fault_of_the_others():
    readings, random = tied(COUNT + 100), np.random.default_rng(3)
    readings[:, 2] = random.integers(5, 31, len(readings)) * (random.random(len(readings)) < 0.03)
    readings[COUNT + 50, 1] += 32
    assert watch("pca", readings).timeline()[:1] == [(60 * (COUNT + 51), "opened")]


def test_a_window_that_lacks_a_metric_has_no_data():
    readings = tied(COUNT + 2)
    readings[COUNT, 2] = np.nan
    assert [window["status"] for window in watch("auto", readings).scores.values()] == ["no_data", "scored"]


def test_auto_takes_pca_for_a_line_and_neighbours_for_a_ring_and_says_why():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, COUNT)
    ring = np.column_stack([np.sin(angles), np.cos(angles), np.sin(2 * angles)]) + 0.02 * np.random.default_rng(
        1
    ).normal(size=(COUNT, 3))
    chosen = [
        candidate.descriptions[0]
        for readings in (tied(), ring)
        for candidate in choose(history_of(readings), np.zeros((1, COUNT), np.int8), hindsight=False)
        if candidate.chosen[0]
    ]
    assert chosen == [
        "principal components (nearest neighbours did no better)",
        "nearest neighbours (found clearly more trial faults than PCA)",
    ]


@pytest.mark.parametrize("field", ["components", "skips", "node_counts"])
def test_a_damaged_forest_is_refused(field):
    fit, spec = stored("isolation_forest", tied(100))
    getattr(fit.isolation_forest.forest, field)[-1] += 5
    with pytest.raises(InvalidInput, match="damaged"):
        models.scorer(fit, spec)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"metrics": ["a"]}, "from 2 to"),
        ({"metrics": ["a", "a"]}, "twice"),
        ({"metrics": ["a", "b"], "drivers": ["c"]}, "cannot stand beside"),
        ({"metrics": ["a", "b"], "above": "3"}, "single metric"),
        ({"metrics": ["a", "b"], "model": "seasonal"}, "must be auto, pca"),
        ({"model": "pca"}, "List them under"),
    ],
)
def test_a_spec_that_makes_no_sense_is_refused(keys, problem):
    with pytest.raises(InvalidInput, match=problem):
        make_spec(**keys)


def test_detect_judges_columns_together_and_names_the_contributors():
    readings = tied()
    readings[1000] = [300, 70, 600]
    frame = pl.DataFrame(readings, schema=NAMES).with_columns(timestamp=MONDAY // 10**9 + 60 * np.arange(COUNT))
    alerts = askew.detect(frame, value=NAMES, model="multivariate").with_row_index().filter("alert")
    assert alerts.select("index", "contributors").rows() == [(1000, "cpu")]
    with pytest.raises(InvalidInput, match="Name each with --value"):
        askew.detect(frame, value="cpu", model="pca")


@pytest.mark.parametrize("kind", KINDS)
def test_hindsight_keeps_to_the_budget_for_false_alarms(kind):
    hours = np.arange(40 * 700)
    frame = pl.DataFrame(tied(len(hours)), schema=NAMES)
    frame = frame.with_columns(timestamp=MONDAY // 10**9 + 3600 * (hours % 700), host=(hours // 700).astype(str))
    # By default, one in a thousand hourly windows.
    assert askew.detect(frame, id="host", value=NAMES, model=kind)["alert"].sum() <= len(hours) / 1000


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-200, 1e-80, 1, 1e95])
@pytest.mark.parametrize("wild", [0, 1e99])
def test_extreme_sizes_give_a_sound_fit(kind, scale, wild):
    readings = tied(200) * scale
    readings[::25, 0] = readings[1::25, 1] = readings[2::25, 2] = wild
    assert np.isfinite(distances(kind, readings, readings)).all()
