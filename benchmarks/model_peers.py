"""Run by models.py, in an environment that has statsforecast, scikit-learn, augurs and river."""

import json
import sys
import time
from functools import partial
from statistics import median

import numpy as np

HOURLY_SEASONS = [24, 168]
LAGS = 13  # Askew's default `max_lag`, and the window itself


def cpu_seconds(work, warm_up=None):
    """Give the median of five rounds, or of as many as begin within a second."""
    (warm_up or work)()
    times = []
    while len(times) < 5 and sum(times) < 1:
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return median(times)


def fit(values, *seasons):
    from augurs import MSTL
    from statsforecast.models import MFLES

    def rate(make):
        return len(values) / cpu_seconds(lambda: [make().fit(one) for one in values], lambda: make().fit(values[0]))

    return {"MFLES": rate(lambda: MFLES(season_length=list(seasons))), "augurs": rate(lambda: MSTL.ets(list(seasons)))}


def forecast(values, horizon, *seasons):
    from augurs import MSTL
    from statsforecast import models

    def by_augurs(one):
        (model := MSTL.ets(list(seasons))).fit(one)
        return model.predict(horizon, 0.95)

    def by_statsforecast(one):
        return models.MSTL(list(seasons)).forecast(one, horizon, level=[95])

    peers = {"augurs MSTL": by_augurs, "statsforecast MSTL": by_statsforecast}
    return {
        name: len(values) / cpu_seconds(partial(each, peer, values), partial(peer, values[0]))
        for name, peer in peers.items()
    }


def score(values):
    return {"river": values.size / cpu_seconds(lambda: [gaussian(one[:, None]) for one in values])}


# Each of these takes one series, by window and column (the value, then its driver), and scores every window.


def gaussian(series):
    from river.anomaly import GaussianScorer

    scorer, scores = GaussianScorer(), []
    for value in series[:, 0].tolist():
        scores.append(scorer.score_one(None, value))
        scorer.learn_one(None, value)
    return np.array(scores)


def gaussian_of_errors(series):
    return gaussian(series[:, :1] - series[:, 1:])


def mstl(series):
    from augurs import MSTL

    model = MSTL.ets(HOURLY_SEASONS)
    model.fit(values := np.ascontiguousarray(series[:, 0]))
    return np.abs(values - model.predict_in_sample(None).point())


def mfles(series):
    from statsforecast.models import MFLES

    return np.abs(series[:, 0] - MFLES(season_length=HOURLY_SEASONS).fit(series[:, 0]).predict_in_sample()["fitted"])


def huber(series):
    from sklearn.linear_model import HuberRegressor

    lagged = np.lib.stride_tricks.sliding_window_view(np.pad(series[:, 1], (LAGS - 1, 0), "edge"), LAGS)
    lagged = (lagged - lagged.mean()) / lagged.std()
    return np.abs(series[:, 0] - HuberRegressor().fit(lagged, series[:, 0]).predict(lagged))


def huber_or_mstl(series):
    return min(huber(series), mstl(series), key=np.mean)


def pca(series):
    from sklearn.decomposition import PCA

    return np.linalg.norm(PCA(whiten=True).fit_transform(series), axis=1)


def neighbours(series):
    from sklearn.neighbors import NearestNeighbors

    points = (series - series.mean(axis=0)) / series.std(axis=0)
    kept = np.random.default_rng(0).permutation(points)[:384]
    return NearestNeighbors(n_neighbors=5).fit(kept).kneighbors(points)[0].mean(axis=1)


def forest(series):
    from sklearn.ensemble import IsolationForest

    return -IsolationForest(n_estimators=48, max_samples=128, random_state=0).fit(series).score_samples(series)


PEERS = {
    "online": {"river GaussianScorer": gaussian},
    "external": {"river GaussianScorer": gaussian_of_errors},
    "seasonal": {"augurs MSTL": mstl, "statsforecast MFLES": mfles},
    "regression": {"scikit-learn HuberRegressor": huber},
    "auto": {"HuberRegressor and augurs MSTL": huber_or_mstl},
    "pca": {"scikit-learn PCA": pca},
    "knn": {"scikit-learn NearestNeighbors": neighbours},
    "isolation_forest": {"scikit-learn IsolationForest": forest},
}


def detect(peer, frame):
    """Do the least that turns a table of series into a table of flagged windows."""
    scores, flags, readings = np.empty(len(frame)), np.empty(len(frame), bool), frame[["cpu", "orders"]].to_numpy()
    for rows in frame.groupby("host").indices.values():
        scores[rows] = own = peer(readings[rows])
        flags[rows] = own > np.quantile(own, 0.999)
    return frame.assign(score=scores, is_anomaly=flags)


def each(peer, values):
    return [peer(one) for one in values]


def kinds(values, *counts):
    """Give each peer's seconds: from a table as `detect` starts, and from arrays for the `model` alone."""
    import pandas as pd

    def table(some):
        hosts = np.arange(len(some)).repeat(some.shape[1]).astype(str)
        return pd.DataFrame(some.reshape(-1, 2), columns=["cpu", "orders"]).assign(host=hosts)

    def seconds(work, peers, given, small):
        return {name: cpu_seconds(partial(work, one, given), partial(work, one, small)) for name, one in peers.items()}

    found = {}
    for count in counts:
        for kind, peers in PEERS.items():
            found[f"detect {kind} {count}"] = seconds(detect, peers, table(values[:count]), table(values[:1]))
            if kind in ("pca", "knn", "isolation_forest"):
                found[f"model {kind} {count}"] = seconds(each, peers, values[:count], values[:1])
    return found


if __name__ == "__main__":
    task, path, *numbers = sys.argv[1:]
    tasks = {"fit": fit, "forecast": forecast, "score": score, "kinds": kinds}
    print(json.dumps(tasks[task](np.load(path), *map(int, numbers))))
