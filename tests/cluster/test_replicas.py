"""Several replicas of each service, in this process."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import polars as pl
import pytest
from nats.js import JetStreamContext

from askew.cli.status import report
from askew.client import Client, RefusedRowsWarning
from askew.data.time import HOUR, to_datetime
from askew.errors import InvalidInput, Unavailable
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.settings import SERVICES
from askew.v1.detector_pb2 import DrawGroupsRequest, GroupLabels, RankGroupsRequest
from askew.v1.ingest_pb2 import ListSeriesRequest
from tests.cluster import workload
from tests.cluster.workload import Workload, assert_alike, judged, stored, told
from tests.support.leaps import pass_hours_until
from tests.support.processes import askew, environment
from tests.support.replicas import ClusterStack, await_partitions
from tests.support.stack import Stack, Story, eventually


@pytest.fixture
def pair(tmp_path, cluster):
    with ExitStack() as stacks:
        yield [stacks.enter_context(ClusterStack(tmp_path, replace(cluster, shard_groups=1))) for _ in range(2)]


def shards_of(stack, name):
    status = stack.detector_status()
    return sorted(
        (one.address, own.shards, own.version) for one in status.replicas for own in one.shards if own.name == name
    )


def test_a_write_counts_once_through_whichever_replica_and_is_read_whole_through_any(pair):
    one, other = (stack.start("ingest") for stack in pair)
    await_partitions(pair, [1, 2])
    assert sorted(len(replica.partitions) for replica in one.ingest_status().replicas) == [1, 2]
    story = Workload()
    samples, events = story.samples(450), story.events(450)
    assert [stack.client.write_samples(samples).stored for stack in pair] == [len(samples), 0]
    assert [stack.client.write_events("logins", events, request_id="a").stored for stack in pair] == [len(events), 0]

    changed = samples.with_columns(value=pl.when(pl.col("metric") == "disk_size").then(1).otherwise("value"))
    with pytest.warns(RefusedRowsWarning):
        result = other.client.write_samples(pl.concat([samples[:1].with_columns(value=float("nan")), changed]))
    assert sorted((refusal.reason, refusal.rows) for refusal in result.refusals) == [
        ("conflict", [len(samples)]),
        ("not_finite", [0]),
    ]
    assert one.ingest_status().rows["not_finite"] == 1

    other.stop("ingest")
    other.start("ingest")
    one.stop("ingest")
    assert len(other.samples("*")) == len(samples)
    assert [metric.name for metric in other.client.metrics()] == ["cpu_usage", "disk_size", "disk_used", "openCount"]
    assert other.client.write_events("logins", events, request_id="a").repeated == len(events)


def test_a_rollout_reaches_every_shard_and_one_replica_trains_and_notifies(pair, slack):
    one, other = (stack.start() for stack in pair)
    story = Story()
    assert story.train(other, slack.url).version == 1
    story.play(one, 400, 430)
    eventually(lambda: [shards for _, shards, _ in shards_of(one, "cpu")] == [2, 2])
    eventually(lambda: len({address for address, _, _ in shards_of(one, "cpu")}) == 2)
    assert other.client.promote("cpu", other.client.train("cpu").version).version == 2
    assert [version for _, _, version in eventually(lambda: shards_of(other, "cpu"))] == [2, 2]
    assert askew("rollout", "status", "cpu", "--address", one.address).stdout.count("runs version 2 for shard") == 2
    assert [job.version for job in one.client.jobs()] in ([1, 2], [2, 1])

    story.play(other, 430, 470)
    # Until a message is noted as sent, the next leader would send it again.
    eventually(lambda: any(sending.last_sent for alert in one.client.alerts() for sending in alert.deliveries))
    assert [stack.servicers["alerter"].own is not None for stack in pair] == [True, False]
    one.stop("alerter", "modeler")
    story.play(other, 470, 500)
    eventually(lambda: "RESOLVED" in slack.messages[-1]["text"])
    assert [alert.state for alert in other.client.alerts("all")] == ["resolved"]
    assert len(slack.messages) == 2
    assert [kind for kind, *_ in other.timeline()][-1] == "resolved"

    other.catch_up()
    assert other.scores().group_by("host").len()["len"].to_list() == [100, 100]
    ranked = list(other.link.detector.RankGroups(RankGroupsRequest(monitor="cpu")))
    assert (ranked[0].group_count, sorted(ranked[0].windows.group_labels)) == (2, ["web-a", "web-b"])
    groups = [GroupLabels(labels={"host": host}) for host in ("web-a", "web-b")]
    drawn = other.call("detector", "DrawGroups", DrawGroupsRequest(monitor="cpu", groups=groups, explain=True))
    assert [(drawing.window_count, len(drawing.windows.value)) for drawing in drawn.drawings] == [(100, 100)] * 2
    assert [other.client.score("cpu", labels={"host": host}).version for host in ("web-a", "web-b")] == [2, 2]


@pytest.mark.parametrize(("away", "named"), [("nats", "NATS"), ("postgres", "PostgreSQL")])
def test_a_backend_that_is_away_gives_a_retryable_error_and_a_clear_status(tmp_path, cluster, away, named):
    nowhere = f"{getattr(cluster, away).partition(':')[0]}://{LOOPBACK}:{free_ports(1)}"
    with Stack(tmp_path) as stack, Client(stack.address, retry_seconds=0) as client:
        stack.start("ingest", "modeler", cluster=replace(cluster, **{away: nowhere}))
        eventually(lambda: any(f"Cannot use {named} at" in one for one in report(client.connection, ["ingest"])[1]))
        with pytest.raises(Unavailable, match=f"Cannot use {named} at"):
            client.write_samples(Workload().samples(450))


def test_a_cluster_takes_no_file_at_its_start(tmp_path, cluster):
    with Stack(tmp_path) as stack, pytest.raises(InvalidInput, match="askew apply"):
        stack.start("modeler", cluster=cluster, config=tmp_path / "askew.yml")


def test_a_moved_folder_goes_on_as_if_it_had_stayed(tmp_path, backends):
    story, cluster = Workload(), backends.cluster(partitions=workload.PARTITIONS)
    variables = environment(**backends.environment(cluster))

    def send(stack, windows):
        for window in windows:
            story.send(stack.client, window)

    with Stack(tmp_path) as embedded:
        story.prepare(embedded.start())
        send(embedded, range(400, 465))
        embedded.catch_up()
        assert "Another Askew is using" in askew("move", tmp_path, status=2, env=variables).stderr
        # These wait in the log, and an incident is open.
        embedded.stop("detector")
        send(embedded, range(465, 470))
        embedded.stop("ingest", "modeler", "alerter")
        askew("move", tmp_path, env=variables)
        send(embedded.start(), range(470, 500))
        embedded.catch_up()
        expected = told(embedded.client), stored(embedded.client), judged(embedded.client)
        alerts = eventually(lambda: list(embedded.client.alerts("all")))

    with ClusterStack(tmp_path, cluster) as moved:
        send(moved.start(), range(470, 500))
        moved.catch_up()
        assert (told(moved.client), stored(moved.client)) == expected[:2]
        assert_alike(judged(moved.client), expected[2])
        eventually(lambda: {one.incident for one in moved.client.alerts("all")} >= {one.incident for one in alerts})
        assert moved.client.train("cpu").version == 2
        assert report(moved.link, SERVICES)[1] == []
    assert "in use already" in askew("move", tmp_path, status=2, env=variables).stderr


def test_postgresql_alone_is_enough_to_start_again_from(tmp_path, cluster, jetstream):
    story = Story()
    with ClusterStack(tmp_path, cluster) as stack:
        story.train(stack.start())
        story.play(stack, 400, 450)
        stack.catch_up()
        stack.clock.ahead = HOUR
        eventually(lambda: not stack.ingest_status().recent_samples)
    for stream in jetstream.run(lambda js: js.streams_info()):
        if cluster.name in stream.config.name:
            jetstream.run(partial(JetStreamContext.delete_stream, name=stream.config.name))

    with ClusterStack(tmp_path, cluster) as stack:
        story.play(stack.start(), 450, 500)
        eventually(lambda: ("resolved", "web-b", 1) in stack.timeline())
        stack.catch_up()
        assert len(stack.samples("cpu_usage")) == 1000
        assert stack.scores().group_by("host").len()["len"].to_list() == [100, 100]


def test_a_monitor_whose_checkpoint_is_lost_starts_afresh_and_says_so(tmp_path, cluster, jetstream):
    story = Story()
    with ClusterStack(tmp_path, cluster) as stack:
        story.train(stack.start())
        story.play(stack, 400, 470)
        eventually(lambda: ("opened", "web-b", 1) in stack.timeline())
        stack.stop("detector")
        jetstream.run(lambda js: js.purge_stream(f"OBJ_{cluster.name}-checkpoints"))
        stack.start("detector")
        assert stack.timeline()[-1] == ("resolved", "web-b", 1)
        assert "lost the checkpoint of cpu" in stack.detector_status().warnings[0]
        eventually(lambda: [one.version for one in stack.detector_status().monitors] == [1])


def test_a_replica_that_cannot_reach_postgresql_loses_its_work_to_one_that_can(pair, monkeypatch):
    def away():
        raise Unavailable("away")

    one, other = (stack.start("ingest") for stack in pair)
    await_partitions(pair, [1, 2])
    monkeypatch.setattr(other.servicers["ingest"].postgres, "now", away)
    eventually(lambda: len(one.servicers["ingest"].sharing.held) == 3)
    await_partitions(pair, [0, 3])
    samples = Workload().samples(450)
    assert other.client.write_samples(samples).stored == len(samples)


def test_a_series_that_its_partition_has_deleted_comes_back_through_any_replica(pair):
    def write(stack):
        frame = pl.DataFrame({"metric": [f"metric_{number}" for number in range(12)], "value": 1.0})
        result = stack.client.write_samples(frame.with_columns(timestamp=to_datetime(stack.clock())))
        assert result.stored + result.repeated == 12

    def handles():
        return [
            handle
            for reply in one.servicers["ingest"].router.ListSeries(ListSeriesRequest(), None)
            for handle in reply.table.handles
        ]

    pair[1].clock = pair[0].clock
    one, other = (stack.start("ingest", sample_retention=4 * HOUR) for stack in pair)
    await_partitions(pair, [1, 2])
    write(one)
    pass_hours_until(one, lambda: not handles())
    # The first has never had a handle, and the second holds the old ones.
    for stack in (other, one):
        write(stack)
    assert other.samples("metric_*").group_by("metric").len()["len"].to_list() == [2] * 12
    assert handles() == list(range(13, 25))
