import numpy as np
import polars as pl
import pytest

from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, MINUTE
from askew.errors import AskewError
from askew.training.history import stored_windows
from askew_modeler import shares
from tests.support.timeline import MONDAY, Log, make_spec, plain


def by_window(keys, rows):
    columns = zip(rows.groups, rows.windows, rows.values, rows.drivers[:, :, 0], rows.counts, strict=True)
    return {
        (keys[group], window): list(map(plain, (value, *drivers, count)))
        for group, window, value, drivers, count in columns
    }


def test_shares_and_slices_of_stored_history_give_the_windows_of_the_whole(stack, monkeypatch):
    random = np.random.default_rng(9)
    seconds = np.sort(random.choice(1800, 600, replace=False))
    shops, waits = random.choice(list("ABCDE"), 600).tolist(), random.integers(1, 900, 600).tolist()
    times = time_column(MONDAY + seconds * 10**9)
    stack.start("ingest")
    stack.client.write_events("visits", pl.DataFrame({"timestamp": times, "shop": shops, "wait": waits}), backfill=True)
    stack.client.write_samples(
        pl.DataFrame({"timestamp": times, "metric": "staff", "value": waits[::-1]}), backfill=True
    )
    spec = make_spec(
        inputs={"wait": {"events": "visits", "field": "wait", "aggregate": "p90"}, "staff": {"metric": "staff"}},
        value="wait / staff",
        by=["shop"],
        drivers=[{"events": "visits", "where": "wait > 800"}, {"events": "outages", "missing": "zero"}],
    )
    rows = [
        ("visits", int(t), {"shop": shop, "wait": wait}) for t, shop, wait in zip(seconds, shops, waits, strict=True)
    ]
    rows += [("staff", int(t), value) for t, value in zip(seconds, waits[::-1], strict=True)]
    end = MONDAY + 30 * MINUTE

    monkeypatch.setattr(shares, "_MOST_GROUPS_PER_SHARE", 2)
    monkeypatch.setattr(shares, "_SKETCHED_ROWS_PER_SLICE", 70)
    plan = shares.plan_shares(stack.link.peers["ingest"], spec, shares.Span(MONDAY, end, end), {}, ())
    assert [(len(share.keys), share.slices) for share in plan] == [(2, 4), (2, 4), (1, 4)]
    found = [window for share in plan for window in by_window(*shares.read_share(share)).items()]
    assert sorted(found) == sorted(by_window(*stored_windows(spec, [Log().batch(rows)], end)).items())


def test_a_stream_is_read_as_few_times_as_memory_allows(stack, monkeypatch):
    stack.start("ingest")
    events = {"timestamp": time_column(np.full(5, MONDAY)), "shop": list("ABCDE")}
    stack.client.write_events("visits", events, backfill=True)
    monkeypatch.setattr(shares, "_MOST_GROUPS_PER_SHARE", 1)
    monkeypatch.setattr(shares, "_WINDOWS_PER_SHARE", 4 * 61)
    spec, span = make_spec(events="visits", by=["shop"]), shares.Span(MONDAY, MONDAY + HOUR, MONDAY + HOUR)
    assert [len(share.keys) for share in shares.plan_shares(stack.link.peers["ingest"], spec, span, {}, ())] == [4, 1]


def test_a_sparse_stream_trains_and_a_misspelt_field_is_named(stack):
    times = time_column(MONDAY + np.arange(0, 15 * DAY, 8 * HOUR))
    stack.start().client.write_events("refunds", {"timestamp": times, "shop": "A", "amount": 5}, backfill=True)
    stack.apply(
        "monitors:\n"
        "  - {name: refunds, events: refunds, by: [shop], window: 1d, timezone: Europe/Lisbon}\n"
        "  - {name: by_typo, events: refunds, by: [shopp], window: 1d}\n"
        "  - {name: field_typo, events: refunds, field: amout, window: 1d}\n"
    )
    stack.client.train("refunds")
    ahead = stack.client.forecast("refunds", 1)
    assert ahead["expected"].to_list() == pytest.approx([3])
    assert (ahead["timestamp"].dtype.time_zone, ahead["timestamp"].dt.hour().item()) == ("Europe/Lisbon", 0)
    for name, meant in (("by_typo", "shop"), ("field_typo", "amount")):
        with pytest.raises(AskewError, match=f"No event of refunds has the field .* Did you mean '{meant}'"):
            stack.client.train(name)
