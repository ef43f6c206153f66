"""One number in a file, cheap enough to write after each entry of the log."""

import os
import struct
from contextlib import suppress
from pathlib import Path

from askew.runtime.checksums import checksum_of

_NUMBER = struct.Struct("<Q")


class Bookmark:
    """It outlives a kill. After a power cut, damage or a full disk it may be an earlier one, or 0."""

    def __init__(self, path: Path) -> None:
        self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
        self.close = self._file.close

    def read(self) -> int:
        with suppress(OSError, struct.error):
            stored = os.pread(self._file.fileno(), 2 * _NUMBER.size, 0)
            if stored == _encoded(number := _NUMBER.unpack_from(stored)[0]):
                return int(number)
        return 0

    def write(self, number: int) -> None:
        with suppress(OSError):
            os.pwrite(self._file.fileno(), _encoded(number), 0)


def _encoded(number: int) -> bytes:
    data = _NUMBER.pack(number)
    return data + _NUMBER.pack(checksum_of({"number": data}))
