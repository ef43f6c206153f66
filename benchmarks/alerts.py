"""How fast the alerter absorbs findings, and how soon after its group wait a critical incident is handed over.

The alerter is its real process, with Slack and email on loopback. A stand-in for the detector streams ready-made
findings, so that only the alerter is measured.
"""

import hashlib
import queue
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from askew.client import Client
from askew.data.time import MILLISECOND, SECOND, stamp
from askew.demo.receivers import MailInbox, SlackInbox
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.rpc import Server
from askew.runtime.settings import address_of
from askew.v1 import finding_pb2 as pb
from askew.v1.alerter_pb2 import GetAlerterStatusRequest, ListAlertsRequest
from askew.v1.detector_pb2 import GetDetectorStatusResponse, ReadScoresResponse, WatchFindingsResponse
from askew.v1.detector_pb2_grpc import DetectorServiceServicer, add_DetectorServiceServicer_to_server
from askew.v1.spec_pb2 import SEVERITY_CRITICAL

RATE, PER_REPLY, WAIT_SECONDS = 20_000, 500, 2
CONFIG = """
receivers:
  - {{name: chat, slack: {{webhook_url: "{url}"}}}}
  - {{name: mail, email: {{to: ops@example.com, from: askew@example.com, host: {host}, port: {port}, tls: none}}}}
routes: [{{to: [chat, mail], group_wait: {wait}s}}]
self_watch: {{after: never}}
"""


def finding(kind, name, number):
    incident, now = hashlib.sha256(f"{name} {number}".encode()).hexdigest()[:24], time.time_ns()
    judgement = pb.Judgement(value=45, expected=20, lower_bound=17, upper_bound=23, score=2 + number % 7)
    return pb.Finding(
        id=hashlib.sha256(f"{incident} {kind}".encode()).hexdigest()[:24],
        incident=incident,
        kind=kind,
        name=name,
        labels={"host": f"host-{number}"},
        start=stamp(now - 10 * SECOND),
        time=stamp(now),
        version=1,
        severity=SEVERITY_CRITICAL,
        summary=f"cpu_usage for host=host-{number} is 45.0, expected 20.0 (normal is 17.0 to 23.0). Why: its base "
        "level is 8.0; openCount, at 120 10s earlier, adds 12.0; nothing explains the extra 25.0.",
        judgement=None if kind == pb.FINDING_KIND_MATCH else judgement,
    )


def batches(kind, name, count):
    return [
        WatchFindingsResponse(findings=[finding(kind, name, first + number) for number in range(PER_REPLY)])
        for first in range(0, count, PER_REPLY)
    ]


class Detector(DetectorServiceServicer):
    def __init__(self):
        self.sequence, self._replies = 0, queue.Queue()

    def stream(self, reply):
        first, self.sequence = self.sequence + 1, self.sequence + len(reply.findings)
        reply.MergeFrom(WatchFindingsResponse(store_id="benchmark", sequences=range(first, self.sequence + 1)))
        self._replies.put(reply)

    def WatchFindings(self, request, context):
        context.add_callback(lambda: self._replies.put(None))
        yield from iter(self._replies.get, None)

    def ReadScores(self, request, context):
        starts = range(request.start.ToNanoseconds(), request.end.ToNanoseconds(), 10 * SECOND)
        levels = {"value": 21, "expected": 20, "lower_bound": 17, "upper_bound": 23, "score": 0.5, "status": 1}
        levels |= {"anomaly_probability": 0.5, "is_anomaly": False, "alert": False, "severity": 0}
        yield ReadScoresResponse(
            start_unix_nano=starts, **{key: [level] * len(starts) for key, level in levels.items()}
        )

    def GetDetectorStatus(self, request, context):
        return GetDetectorStatusResponse()


class Arrivals(list):
    """Takes the place of an inbox's messages, and notes when each probe came."""

    def __init__(self):
        super().__init__()
        self.times, self.charts = {}, 0

    def append(self, message):
        now, is_mail = time.time_ns(), not isinstance(message, dict)
        if probe := re.search(r"probe-\d+", message["Subject"] if is_mail else message["text"]):
            self.times[probe[0]] = now
            self.charts += is_mail and any(part.get_content_type() == "image/png" for part in message.walk())


def spread(starts, ends):
    delays = [(ends[probe] - start) / MILLISECOND for probe, start in starts.items()]
    return f"median {np.median(delays):.0f} ms, worst {max(delays):.0f} ms, of {len(delays)}"


class Rig:
    def __init__(self, detector, client, process, arrivals):
        self.detector, self.client, self.process, self.arrivals = detector, client, process, arrivals

    def wait_until(self, holds):
        link = self.client.connection
        while not holds(status := link.call("alerter", link.alerter.GetAlerterStatus, GetAlerterStatusRequest())):
            time.sleep(0.1)
        return status

    def absorb(self, what, replies):
        began, cpu, first = time.perf_counter(), sum(self.process.cpu_times()[:2]), self.detector.sequence
        for reply in replies:
            self.detector.stream(reply)
        self.wait_until(lambda status: status.sequence == self.detector.sequence)
        count, seconds = self.detector.sequence - first, time.perf_counter() - began
        status = self.wait_until(lambda status: not any(receiver.waiting for receiver in status.receivers))
        spent = sum(self.process.cpu_times()[:2]) - cpu
        told = " and ".join(f"{receiver.sent:,}" for receiver in status.receivers)
        print(f"  {what}: {count / seconds:,.0f} a second; {1e6 * spent / count:.0f} µs of CPU each, delivery included")
        print(f"    {count:,} streamed; the two receivers were told of {told} incidents")

    def hand_over(self, what, seconds, flood):
        """A probe every two seconds, which keeps Slack's own rate limit out of the figure."""
        began, ticks_a_second, streamed = time.perf_counter(), RATE // PER_REPLY, {}
        for tick in range(seconds * ticks_a_second):
            time.sleep(max(began + tick / ticks_a_second - time.perf_counter(), 0))
            if flood:
                self.detector.stream(flood[tick])
            if tick % (2 * ticks_a_second) == ticks_a_second // 2:
                probe = finding(pb.FINDING_KIND_OPENED, f"probe-{tick}", 0)
                streamed[probe.name] = time.time_ns()
                self.detector.stream(WatchFindingsResponse(findings=[probe]))
        self.wait_until(lambda status: status.sequence == self.detector.sequence)
        status = self.wait_until(lambda _: all(one.times.keys() == streamed.keys() for one in self.arrivals.values()))
        lost = [self.detector.sequence - one.sent - one.waiting for one in status.receivers]
        link = self.client.connection
        records = [alert.record for alert in link.call("alerter", link.alerter.ListAlerts, ListAlertsRequest()).alerts]
        taken = {record.findings[0].name: record.taken_unix_nano[0] for record in records}
        wait_ends = {probe: began + WAIT_SECONDS * SECOND for probe, began in taken.items()}
        print(f"  hand-over {what}:")
        print(f"    from the detector to the start of the group wait: {spread(streamed, taken)}")
        for name, arrivals in self.arrivals.items():
            print(f"    from its end to {name}: {spread(wait_ends, arrivals.times)}")
        print(f"    {self.arrivals['email'].charts} emails had a chart; findings lost: {max(lost)}")


@contextmanager
def running_rig():
    slack, mail, detector, address = SlackInbox(), MailInbox(), Detector(), f"{LOOPBACK}:{free_ports(4)}"
    arrivals = {"Slack": Arrivals(), "email": Arrivals()}
    slack.messages, mail.messages = arrivals.values()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        stack.enter_context(slack.running())
        stack.enter_context(mail.running())
        register = partial(add_DetectorServiceServicer_to_server, detector)
        stack.callback(Server(address_of("detector", address), "askew.v1.DetectorService", register).stop)
        (folder / "askew.yml").write_text(
            CONFIG.format(url=slack.url, host=LOOPBACK, port=mail.port, wait=WAIT_SECONDS)
        )
        options = {"folder": folder / "data", "config": folder / "askew.yml", "listen": address_of("alerter", address)}
        command = [
            sys.executable,
            "-m",
            "askew_alerter",
            f"--peers={address}",
            *(f"--{k}={v}" for k, v in options.items()),
        ]
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.terminate)
        rig = Rig(
            detector, stack.enter_context(Client(address, retry_seconds=60)), psutil.Process(process.pid), arrivals
        )
        rig.wait_until(bool)
        # The process that draws charts starts with the alerter.
        time.sleep(3)
        yield rig


def run(matches=1_000_000, incidents=100_000, seconds=60):
    with running_rig() as rig:
        rig.absorb("matches", batches(pb.FINDING_KIND_MATCH, "takeover", matches))
    with running_rig() as rig:
        rig.absorb("incidents opening", batches(pb.FINDING_KIND_OPENED, "cpu", incidents))
        rig.absorb("incidents ending", batches(pb.FINDING_KIND_RESOLVED, "cpu", incidents))
    with running_rig() as rig:
        rig.hand_over("at rest", seconds, None)
    with running_rig() as rig:
        flood = batches(pb.FINDING_KIND_MATCH, "takeover", seconds * RATE)
        rig.hand_over(f"beside {RATE:,} matches a second", seconds, flood)
