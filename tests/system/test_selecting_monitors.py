"""A monitor with selectors finds the same live, after a restart, in a backtest and in a replay."""

import polars as pl

from askew.offline.playback import play_config, split_metrics
from askew.specs.load import load_config
from tests.support.stack import Story

MONITOR = """
monitors:
  - name: cpu
    metric: cpu_*
    labels: {env: prod}
    by: [host]
    window: 10s
    drivers: [{metric: openCount, labels: {env: "!dev"}}]
    close: writer
    min_history: 4000s
"""


class Fleet(Story):
    """cpu_usage burns on web-b as in the story, and cpu_calm nowhere. In dev, everything is off the scale by then."""

    def rows(self, first, end):
        told = super().rows(first, end)
        calm = told.filter(host="web-a").with_columns(metric=pl.lit("cpu_calm"), host=pl.lit("web-b"))
        prod = pl.concat([told, calm]).with_columns(env=pl.lit("prod"))
        wild = pl.col("value") + 1e6 * (pl.col("timestamp") >= self.time(430))
        return pl.concat([prod, prod.with_columns(wild, env=pl.lit("dev"))])


def test_each_name_is_judged_by_itself_from_the_chosen_series_alone(stack):
    story, burning = Fleet(), {"metric": "cpu_usage", "host": "web-b"}
    stack.start().apply(MONITOR)
    stack.client.write_samples(story.rows(0, 400), backfill=True)
    stack.client.train("cpu")
    story.play(stack, 400, 450)
    stack.catch_up()
    stack.restart("detector")
    # The other name's upload comes later, and is not made late by this one.
    for part in story.rows(450, 500).partition_by("metric"):
        stack.client.write_samples(part, complete_until=story.time(500))
    stack.catch_up()

    (live,) = (one for one in stack.client.findings() if one.kind == "opened")
    assert (live.metric, live.labels, live.start) == ("cpu_usage", burning, story.time(460))
    assert live.summary.startswith("cpu_usage for host=web-b is")
    (status,) = stack.detector_status().monitors
    assert (status.group_count, status.windows["scored"], status.late_samples) == (3, 300, 0)

    (tried,) = stack.client.backtest("cpu", since=story.time(400)).gained
    assert (tried.labels, tried.start) == (burning, live.start)
    assert stack.client.forecast("cpu", 2, labels={"metric": "cpu_calm"})["host"].to_list() == ["web-b"] * 2

    played = play_config(load_config(stack.folder / "askew.yml"), split_metrics(story.rows(0, 500)), {})
    assert {one.incident for one in played.findings()} == {live.incident}
