"""Worker processes that give way to the services, and end with their parent."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor


def worker_pool(size: int) -> ProcessPoolExecutor:
    # Forking is unsafe beside gRPC's threads.
    return ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _start_worker)


def _start_worker() -> None:
    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
