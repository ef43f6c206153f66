import numpy as np
import pytest

from askew.data.time import DAY, HOUR
from askew.training import versions
from askew.training.history import stored_windows
from askew.training.schedule import next_training
from askew.training.versions import fit_groups
from tests.support.timeline import Log, at, make_spec


def train(spec, columns, **options):
    rows = [(series, 60 * minute, value) for series, values in columns.items() for minute, value in enumerate(values)]
    until = at(60 * max(map(len, columns.values())))
    keys, windows = stored_windows(spec, [Log().batch(rows)], until)
    return fit_groups(spec, keys, windows, until=until, **{"open_incidents": {}} | options)


def test_a_version_does_not_depend_on_how_its_groups_were_shared_out(monkeypatch):
    random, spec = np.random.default_rng(2), make_spec(by=["host"], drivers=["orders"])
    orders = random.uniform(0, 100, 200)
    columns = {f"cpu host={host}": host % 2 * orders + random.normal(size=200) for host in range(7)} | {
        "orders": orders
    }
    whole = train(spec, columns)
    monkeypatch.setattr(versions, "_CELLS_AT_ONCE", 400)
    assert train(spec, columns) == whole
    assert [list(fit.groups) for fit in whole.fits] == [[1, 3, 5], list(range(7))]


def test_a_group_with_too_little_history_is_left_out():
    version = train(make_spec(by=["host"]), {"cpu host=old": np.arange(1000.0) % 7, "cpu host=new": np.ones(20)})
    assert version.group_labels == ["old"]


def test_an_open_incident_is_left_out_of_training():
    values = 100 + np.random.default_rng(1).normal(size=3000) + 4 * (np.arange(3000) >= 1000)
    taught = train(make_spec(), {"cpu": values})
    held = train(make_spec(), {"cpu": values}, open_incidents={(): at(60_000)})
    assert [version.fits[0].calibration.level[0] for version in (taught, held)] == pytest.approx([104, 100], abs=0.3)


def test_training_comes_at_each_doubling_and_then_on_schedule():
    spec, trained, times = make_spec(window="10s", min_history="3h"), None, []
    for _ in range(6):
        times.append(next_training(spec, 0, trained))
        trained = (0, times[-1])
    assert [time / HOUR for time in times] == [3, 6, 12, 24, 48, 72]


def test_a_backfill_of_much_older_history_makes_training_due():
    assert next_training(make_spec(), 0, (10 * DAY, 11 * DAY)) == 11 * DAY


@pytest.mark.parametrize("gap", [False, True])
def test_in_hindsight_seasons_stand_by_for_an_external_forecast_only_if_it_has_a_gap(gap):
    spec, forecast = make_spec(model="external", drivers=["plan"]), np.random.default_rng(1).uniform(50, 100, 200)
    version = train(spec, {"cpu": forecast + np.arange(200) % 3, "plan": forecast[: 200 - 20 * gap]}, hindsight=True)
    assert [fit.WhichOneof("parameters") for fit in version.fits] == ["external", "seasonal"][: 1 + gap]
