"""A version that is imported may hold any numbers, under a hash that fits."""

import hashlib

import numpy as np
import pytest

from askew import models
from askew.data.time import MINUTE, stamp
from askew.engine import Judge
from askew.models.multivariate import score as multivariate
from askew.models.regression import pieces
from askew.models.regression import score as regression
from askew.models.seasonal import calendar
from askew.models.seasonal import score as seasonal
from askew.v1.modeler_pb2 import Deployment, VersionInfo
from askew_modeler.imports import checked_import
from tests.support.fuzzing import CHANCE, altered, checking_bounds, fuzz
from tests.support.timeline import MONDAY, Watching

HOURS = 24 * 35
COMBINED = {"metrics": ["cpu", "orders"]}
KINDS = {
    "seasonal": {"model": "seasonal", "holidays": ["US"]},
    "regression": {"drivers": ["orders"], "max_lag": "2h"},
    **{kind: COMBINED | {"model": kind} for kind in ("pca", "knn", "isolation_forest")},
}
# Parts that the data below does not give rise to.
EXTRAS = {
    "cycles": {"counts": [1], "period_nanos": [300 * MINUTE], "slots": [5], "offsets": [1, 2, 3, 4, 5]},
    "month_end": {"slots": [2], "weekdays_only": [False], "offsets": [1, 2]},
    "trend": {"slopes_per_day": [0.1], "origin_days": [20_000], "reach_days": [500]},
}


@pytest.fixture(scope="module", params=KINDS)
def version(request):
    random, hours = np.random.default_rng(1), np.arange(HOURS)
    orders = random.uniform(0, 100, HOURS)
    cpu = 20 * np.sin(hours * np.pi / 12) + np.minimum(orders, 50) + 30 * (orders > 80) + random.normal(size=HOURS)
    rows = [(name, 3600 * hour, values[hour]) for hour in hours for name, values in (("cpu", cpu), ("orders", orders))]
    watching = Watching(window="1h", resolve_after="3h", **KINDS[request.param])
    version = watching.train(rows, 3600 * HOURS)
    version.spec.CopyFrom(watching.spec)
    for name, part in EXTRAS.items() if request.param == "seasonal" else ():
        version.fits[0].seasonal.ClearField(name)
        version.fits[0].seasonal.MergeFrom(type(version.fits[0].seasonal)(**{name: part}))
    assert request.param in map(models.kind_of, version.fits)
    assert use(version, version.spec)
    return version


@pytest.fixture(scope="module", autouse=True)
def checked():
    with checking_bounds(calendar, seasonal, pieces, regression, multivariate):
        yield


def use(version, spec):
    """Import it, and have it judge and explain some windows."""
    data = version.SerializeToString()
    info = VersionInfo(sha256=hashlib.sha256(data).hexdigest(), trained_from=stamp(MONDAY))
    version, _ = checked_import(info, data, spec)
    watching = Watching()
    watching.spec = version.spec
    watching.engine.deploy(Judge(Deployment(spec=version.spec, version=1), version))
    hours = range(HOURS, HOURS + 30)
    rows = [(name, 3600 * hour, hour % 7 * 20 + 900 * (hour % 9 == 0)) for hour in hours for name in ("cpu", "orders")]
    watching.write(rows, complete=3600 * hours.stop)
    return watching.findings


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@fuzz(100, chance=CHANCE)
def test_versions(version, chance):
    changed = type(version).FromString(version.SerializeToString())
    fit = chance.choice(changed.fits)
    part = chance.choice([changed, fit, *[getattr(fit, models.kind_of(fit))] * 3])
    part.CopyFrom(altered(part, chance))
    use(changed, version.spec)
