"""A monitor of one-minute windows that has been trained on ten hours of noise around 100."""

import numpy as np

from tests.support.timeline import Watching

PAST = 600  # minutes


def minutes(series, values, first=PAST):
    return [(series, 60 * minute, value) for minute, value in enumerate(values, first)]


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def trained(hosts="a", **keys):
    watching = Watching(by=["host"], **keys)
    rows = [row for host in hosts for row in minutes(f"cpu host={host}", 100 + noise(PAST), 0)]
    watching.train(rows, 60 * PAST)
    return watching


def play(watching, values, first=PAST):
    watching.write(minutes("cpu host=a", values, first), complete=60 * (first + len(values)))
    return [(time / 60 - PAST, kind) for time, kind, *_ in watching.timeline()]
