"""Run by models.py, in an environment that has statsforecast, scikit-learn, augurs and river."""

import json
import sys
import time
from statistics import median

import numpy as np


def rate(count, work):
    work()
    rates = []
    for _ in range(3):
        began = time.process_time()
        work()
        rates.append(count / (time.process_time() - began))
    return median(rates)


def fit(values, seasons):
    from augurs import MSTL
    from statsforecast.models import MFLES

    return {
        "MFLES": rate(len(values), lambda: [MFLES(season_length=seasons).fit(one) for one in values]),
        "augurs": rate(len(values), lambda: [MSTL.ets(seasons).fit(one) for one in values]),
    }


def score(values, _):
    from river.anomaly import GaussianScorer

    def work():
        for one in rows:
            scorer = GaussianScorer()
            for value in one:
                scorer.score_one(None, value)
                scorer.learn_one(None, value)

    rows = values.tolist()
    return {"river": rate(values.size, work)}


if __name__ == "__main__":
    task, path, *seasons = sys.argv[1:]
    print(json.dumps({"fit": fit, "score": score}[task](np.load(path), list(map(int, seasons)))))
