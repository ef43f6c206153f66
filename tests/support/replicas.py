"""The services as a cluster: in this process, or as processes that can be killed and paused."""

import signal
import sys
from contextlib import ExitStack

from askew.client import Client
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.rpc import Peer
from askew.runtime.settings import PORT_COUNT, SERVICES, address_of
from askew.runtime.supervisor import _environment
from tests.support.backends import Process
from tests.support.stack import Stack, eventually


class ClusterStack(Stack):
    """One replica of each service. Several of these can share a cluster."""

    def __init__(self, folder, cluster):
        super().__init__(folder)
        self.cluster = cluster

    def start(self, *names, **settings):
        super().start(*names, cluster=self.cluster, **settings)
        for name in names or SERVICES:
            if name in SERVICES and (name != "detector" or "ingest" in self._services):
                eventually(lambda name=name: self.link.peers[name].require_ready() is None)
        return self


def await_partitions(pair, counts):
    """Wait until both replicas of ingest know the owners. A write that is tried twice counts some rows as repeated."""
    eventually(lambda: sorted(len(stack.servicers["ingest"].sharing.held) for stack in pair) == counts)
    for stack in pair:
        eventually(lambda stack=stack: stack.servicers["ingest"].board.look() is None)


class Replicas(ExitStack):
    """Replica 0 of each service shares a block of ports, and so does replica 1, and so on."""

    MOST = 4

    def __init__(self, folder, **variables):
        super().__init__()
        first = free_ports(self.MOST * PORT_COUNT)
        self.bases = [f"{LOOPBACK}:{first + PORT_COUNT * number}" for number in range(self.MOST)]
        self.folder, self.processes = folder, {}
        lists = {f"ASKEW_{name.upper()}_ADDRESS": ",".join(self.addresses(name)) for name in SERVICES}
        tuned = {name: value for name, value in _environment().items() if not name.startswith("ASKEW_")}
        self.variables = tuned | lists | variables

    def addresses(self, name):
        return [address_of(name, base) for base in self.bases]

    def client(self, number=0, **options):
        return self.enter_context(Client(self.bases[number], **options))

    def start(self, *replicas):
        for name, number in replicas:
            command = [sys.executable, "-m", f"askew_{name}", "--folder", self.folder / name]
            command += ["--listen", self.addresses(name)[number]]
            self.processes[name, number] = Process(command, self.folder / f"{name}{number}.log", env=self.variables)
            self.callback(self.processes[name, number].stop)
        for name, number in replicas:
            peer = Peer(name, self.bases[number])
            process = self.processes[name, number].process
            eventually(lambda peer=peer, process=process: process.poll() is not None or not peer.require_ready(), 240)
            assert process.poll() is None, self.logs()
            peer.close()

    def kill(self, name, number):
        self.processes[name, number].stop()

    def pause(self, name, number):
        self.processes[name, number].process.send_signal(signal.SIGSTOP)

    def resume(self, name, number):
        self.processes[name, number].process.send_signal(signal.SIGCONT)

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))
