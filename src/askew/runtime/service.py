"""The life of a service: its folder, its server, its background work, and its process."""

import argparse
import fcntl
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import grpc

from askew.errors import AskewError, InvalidInput, Unavailable
from askew.runtime import telemetry
from askew.runtime.logs import set_up_logs
from askew.runtime.rpc import Server
from askew.runtime.settings import Settings
from askew.runtime.telemetry import Metric, Status

if TYPE_CHECKING:
    from askew.runtime.database import Place

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.2


class Service:
    """Everything that one service has started. `close` undoes it in reverse."""

    def __init__(self, settings: Settings, stopping: threading.Event | None = None) -> None:
        self.settings, self.stopping = settings, stopping or threading.Event()
        # Why it stopped by itself, if it did.
        self.fault = ""
        self._undo, self._owns_folder = ExitStack(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def on_close(self, undo: Callable[[], object]) -> None:
        self._undo.callback(undo)

    def close(self) -> None:
        self.stopping.set()
        self._undo.close()

    def fail(self, fault: str) -> None:
        self.fault = self.fault or fault
        self.stopping.set()

    def store(self, name: str) -> "Place":
        return self.own_folder() / f"{name}.db"

    def own_folder(self) -> Path:
        """Make the folder, and hold it against any other process for as long as this one lives."""
        folder = self.settings.folder
        if self._owns_folder:
            return folder
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(self._undo.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(f"Another Askew is using {folder}. Stop it, or choose another --data.") from None
        except OSError as error:
            raise InvalidInput(f"Cannot use {folder}: {error.strerror}. Choose another --data.") from None
        self._owns_folder = True
        return folder

    def serve(self, full_name: str, register: Callable[[grpc.Server], None]) -> Server:
        self.server = server = Server(self.settings.listen, full_name, register)
        self.on_close(server.stop)
        return server

    def measure(self, metrics: Sequence[Metric[Status]], call: Callable[[Any, Any], Status], request: object) -> None:
        """Have metrics read from the reply of the servicer's own status call, if any are exported."""
        self._undo.enter_context(telemetry.measuring(metrics, lambda: call(request, None)))

    def repeat(self, work: Callable[[], object], *, pause: float = 0, wake: Callable[[], object] | None = None) -> None:
        """Do some work again and again in a thread of its own. `wake` must end any wait inside it.

        While a peer or the disk is unavailable, the work is retried. Any other error stops the service, since
        starting again from what is stored is the one recovery that is always right.
        """
        thread = threading.Thread(target=self._repeat, args=(work, pause), daemon=True)
        thread.start()
        self.on_close(lambda: thread.join(10))
        if wake:
            self.on_close(wake)

    def _repeat(self, work: Callable[[], object], pause: float) -> None:
        failing_since, last_failure, complained = 0.0, 0.0, False
        while not self.stopping.is_set():
            try:
                work()
                self.stopping.wait(pause)
            except Unavailable as error:
                if time.monotonic() - last_failure > 5:
                    failing_since, complained = time.monotonic(), False
                last_failure = time.monotonic()
                # Services start in any order, so a short absence is not news.
                if not complained and last_failure - failing_since > 30:
                    log.warning("Still waiting: %s", error)
                    complained = True
                self.stopping.wait(_RETRY_SECONDS)
            except Exception as error:
                if not self.stopping.is_set():
                    log.error("Stopping: %s", error, exc_info=not isinstance(error, AskewError))
                    self.fail(str(error) or type(error).__name__)


def run(name: str, start: Callable[[Service], object]) -> None:
    """Be a service's process until a signal comes or, under `askew serve`, until that ends."""
    parser = argparse.ArgumentParser(prog=f"python -m askew_{name}")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--listen", required=True)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--peers")
    parser.add_argument("--supervised", action="store_true", help="stop when standard input closes")
    arguments = vars(parser.parse_args())
    supervised = arguments.pop("supervised")
    # By default a background thread may keep the GIL from the live path for 5 ms.
    sys.setswitchinterval(0.0002)
    # A batch is too small to be worth sharing out among threads.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    try:
        set_up_logs(name)
        # Telemetry ends first, so that its last export can still read the service's status.
        with Service(Settings(**arguments)) as service, telemetry.exporting(name):
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: threading.Thread(target=service.stopping.set).start())
            if supervised:
                threading.Thread(target=_stop_with_supervisor, args=(service,), daemon=True).start()
            start(service)
            # What is loaded by now lives for ever; a full collection that walked it would pause scoring.
            gc.freeze()
            service.stopping.wait()
        status = 1 if service.fault else 0
    except AskewError as error:
        log.error("%s", error)
        status = error.exit_status
    # Threads that serve abandoned streams would keep the interpreter from ending.
    os._exit(status)


def _stop_with_supervisor(service: Service) -> None:
    with suppress(OSError):
        os.read(sys.stdin.fileno(), 1)
    service.stopping.set()
