"""Debian's NATS and PostgreSQL, started on loopback in a folder of their own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from askew.runtime.cluster_settings import Cluster
from askew.runtime.ports import LOOPBACK, free_ports
from tests.support.stack import eventually

# PostgreSQL refuses to run as root.
_POSTGRES_USER = {"user": "postgres"} if os.geteuid() == 0 else {}


def program(name):
    places = [os.environ["PATH"], "/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])]
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return found
    message = f"{name} is not installed. On Debian: apt-get install nats-server postgresql"
    return pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)


def await_port(port):
    def listens():
        with suppress(OSError), socket.create_connection((LOOPBACK, port), 5):
            return True

    eventually(listens)


class Process:
    def __init__(self, command, log, **options):
        self._command, self._log, self._options = [str(part) for part in command], log, options
        self.start()

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)

    def stop(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        self.process.wait(60)


class Backends(ExitStack):
    def __init__(self, *, syncs=False):
        """PostgreSQL that `syncs` does so to every file after a crash, which with many tests' tables takes minutes."""
        super().__init__()
        self._syncs = syncs
        self._programs = {name: program(name) for name in ("nats-server", "initdb", "postgres")}

    def __enter__(self):
        with ExitStack() as undo:
            self.folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
            self.folder.chmod(0o755)
            self._start_nats(undo)
            self._start_postgres(undo)
            self.push(undo.pop_all())
        return self

    def cluster(self, **settings):
        """A new, empty cluster on these servers."""
        return Cluster(nats=self.nats_url, postgres=self.postgres_url, name=f"c{uuid.uuid4().hex[:8]}", **settings)

    def environment(self, cluster):
        return {
            "ASKEW_NATS_URL": cluster.nats,
            "ASKEW_POSTGRES_URL": cluster.postgres,
            "ASKEW_CLUSTER_NAME": cluster.name,
            "ASKEW_PARTITIONS": str(cluster.partitions),
            "ASKEW_SHARD_GROUPS": str(cluster.shard_groups),
        }

    def leader_of(self, stream):
        def find():
            for report in filter(None, map(self._report, self.nats)):
                for account in report.get("account_details", ()):
                    for one in account.get("stream_detail", ()):
                        if one["name"] == stream and (leader := one["cluster"].get("leader")):
                            return leader
            return None

        return self.nats[eventually(find)]

    def wait_for_nats(self):
        eventually(lambda: all((self._report(name) or {}).get("meta_cluster", {}).get("leader") for name in self.nats))

    def stop_postgres(self):
        """As in a crash: with no checkpoint, and no goodbye."""
        self.postgres.stop(signal.SIGQUIT)

    def start_postgres(self):
        self.postgres.start()
        eventually(self._postgres_answers)

    @contextmanager
    def dask(self):
        address = f"tcp://{LOOPBACK}:{(port := free_ports(1))}"
        local = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        commands = [["scheduler", "--port", port, *local]]
        commands += [["worker", address, "--nthreads", 1, "--no-nanny", *local]] * 2
        with ExitStack() as undo:
            for command in commands:
                process = Process([sys.executable, "-m", "dask", *command], self.folder / "dask.log", cwd=self.folder)
                undo.callback(process.stop)
            await_port(port)
            yield address

    def _start_nats(self, undo):
        first = free_ports(9)
        routes = ",".join(f"nats://{LOOPBACK}:{first + 3 + node}" for node in range(3))
        self.nats, self._monitors = {}, {}
        for node in range(3):
            name = f"n{node}"
            self._monitors[name] = first + 6 + node
            command = [self._programs["nats-server"], "-js", "-sd", self.folder / name, "-n", name, "-a", LOOPBACK]
            command += ["-p", first + node, "-m", self._monitors[name], "--cluster_name", "askew"]
            command += ["--cluster", f"nats://{LOOPBACK}:{first + 3 + node}", "--routes", routes]
            self.nats[name] = Process(command, self.folder / f"{name}.log")
            undo.callback(self.nats[name].stop)
        self.nats_url = ",".join(f"nats://{LOOPBACK}:{first + node}" for node in range(3))
        self.wait_for_nats()

    def _start_postgres(self, undo):
        (data := self.folder / "postgres").mkdir()
        if _POSTGRES_USER:
            shutil.chown(data, **_POSTGRES_USER)
        options = {"cwd": data, **_POSTGRES_USER}
        make = [self._programs["initdb"], "-D", data, "-U", "askew", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(make, check=True, capture_output=True, **options)
        port = free_ports(1)
        command = [self._programs["postgres"], "-D", data, "-h", LOOPBACK, "-p", port, "-k", "", "-N", 300]
        command += [] if self._syncs else ["-F"]
        self.postgres = Process(command, self.folder / "postgres.log", **options)
        undo.callback(self.stop_postgres)
        self.postgres_url = f"postgresql://askew@{LOOPBACK}:{port}/postgres"
        eventually(self._postgres_answers)

    def _postgres_answers(self):
        assert self.postgres.process.poll() is None, (self.folder / "postgres.log").read_text()[-2000:]
        with suppress(psycopg.OperationalError), psycopg.connect(self.postgres_url):
            return True

    def _report(self, name):
        with suppress(OSError):
            url = f"http://{LOOPBACK}:{self._monitors[name]}/jsz?accounts=true&streams=true"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2) as reply:
                return json.load(reply)
