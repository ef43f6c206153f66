"""Runs services as child processes, and starts again any that dies."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from askew.errors import AskewError, InvalidInput, Unavailable
from askew.runtime.rpc import Peer, require_free
from askew.runtime.security import Gate
from askew.runtime.settings import CONSOLE, PROCESSES, address_of, http_address
from askew.runtime.web import WebPeer

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 5.0
_STOP_SECONDS = 20
_ANY_INTERFACE = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class _Child:
    def __init__(self, name: str, arguments: Sequence[str], base: str, config: Path | None, output: IO[bytes] | None):
        self.name, self.peer = name, (WebPeer if name == CONSOLE else Peer)(name, base)
        self._arguments, self._config, self._output = arguments, config, output
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at, self._pause = 0.0, 0.0
        self._was_ready = self.ready = False

    def tend(self) -> None:
        if self._process is None:
            if time.monotonic() >= self._start_at:
                self._start()
        elif (status := self._process.poll()) is not None:
            self.stop()
            if status == InvalidInput.exit_status and not self._was_ready:
                raise AskewError(f"The {self.name} service could not start.")
            self._pause = 0 if self.ready else min(2 * self._pause + 0.1, _LONGEST_PAUSE)
            self._start_at, self.ready = time.monotonic() + self._pause, False
            log.warning("The %s service ended with status %s. Starting it again.", self.name, status)
        elif not self.ready:
            with suppress(Unavailable):
                self.peer.require_ready(0.5)
                self._was_ready = self.ready = True

    def ask_to_stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def stop(self) -> None:
        self.ask_to_stop()
        if process := self._process:
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._process = None

    def _start(self) -> None:
        # A restart must not undo an `askew apply` that came after the file was read.
        config = ["--config", str(self._config)] if self._config and not self._was_ready else []
        command = [sys.executable, "-P", "-m", f"askew_{self.name}", "--supervised", *self._arguments, *config]
        # The child stops when this pipe closes, which happens however this process ends.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            env=_environment(),
            process_group=0,
        )


def _environment() -> Mapping[str, str]:
    return {
        # Services and training workers are one core each; more threads would only spin.
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        # Otherwise glibc keeps what each thread has freed for that thread alone.
        "MALLOC_ARENA_MAX": "2",
        # Large arrays go back to the system when freed. Those of a single batch are kept for the next.
        "MALLOC_MMAP_THRESHOLD_": str(2 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
        "GRPC_VERBOSITY": "ERROR",
        # Python's tracker frees the worker pool's semaphores when the modeler ends, and would warn that it did.
        "PYTHONWARNINGS": "ignore:resource_tracker",
        **os.environ,
    }


class Supervisor:
    def __init__(
        self,
        data: Path,
        host: str,
        port: int,
        config: Path | None = None,
        only: Sequence[str] = (),
        output: IO[bytes] | None = None,
    ) -> None:
        """Run the services in `only`, which find the others through the environment; or else all."""
        host = f"[{host}]" if ":" in host and not host.startswith("[") else host
        self.address = f"{_ANY_INTERFACE.get(host, host)}:{port}"
        self.gate = Gate(f"{host}:{port}")
        if tls := self.gate.tls:
            tls.require_self_trust(_ANY_INTERFACE.get(host, host))
        named = f"{tls.name}:{port}" if tls and tls.name else self.address
        self.console_url = f"{'https' if tls else 'http'}://{address_of(CONSOLE, named)}"
        self._children = []
        for name in dict.fromkeys(only or PROCESSES):
            listen = address_of(name, f"{host}:{port}")
            require_free(listen)
            if name == "ingest":
                require_free(http_address(listen))
            arguments = ["--folder", str(data / name), "--listen", listen, *([] if only else ["--peers", self.address])]
            self._children.append(_Child(name, arguments, self.address, config, output))

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.ask_to_stop()
        for child in self._children:
            child.stop()
            child.peer.close()

    def tend(self) -> bool:
        """Start whatever is not running, and say whether everything is ready. Call this several times a second."""
        for child in self._children:
            child.tend()
        return all(child.ready for child in self._children)
