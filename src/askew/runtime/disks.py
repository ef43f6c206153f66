"""What is wrong with the disk under a service, for its status."""

import shutil
import time
from pathlib import Path

_LITTLE_ROOM = 128 << 20
# Work that has failed is tried again several times a second.
_NEWS_SECONDS = 3

_failures: dict[Path, tuple[float, str]] = {}


def note_failure(file: Path, message: str) -> None:
    _failures[file] = time.monotonic(), message


def disk_failures(folder: Path) -> list[str]:
    since = time.monotonic() - _NEWS_SECONDS
    return [message for file, (when, message) in sorted(_failures.items()) if file.parent == folder and when > since]


def disk_warnings(folder: Path) -> list[str]:
    free = shutil.disk_usage(folder).free
    return disk_failures(folder) + [f"The disk of {folder} has only {free >> 20} MiB left."] * (free < _LITTLE_ROOM)
