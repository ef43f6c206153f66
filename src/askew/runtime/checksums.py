"""Checksums of stored bytes. SQLite has none, and a kernel takes its arrays on trust."""

import zlib
from collections.abc import Mapping
from typing import Any

CHECKSUM = "checksum"


def checksum_of(row: Mapping[Any, object]) -> int:
    """Sum up the columns that hold bytes, in the order of their names."""
    checksum = 0
    for name in sorted(name for name, value in row.items() if isinstance(value, bytes)):
        checksum = zlib.crc32(row[name], checksum)  # type: ignore[arg-type]
    return checksum


def checksummed(row: Mapping[str, object]) -> dict[str, Any]:
    return {**row, CHECKSUM: checksum_of(row)}


def is_intact(row: Mapping[Any, object]) -> bool:
    """
    >>> row = checksummed({"id": 1, "data": b"abc"})
    >>> is_intact(row), is_intact(row | {"data": b"abd"}), is_intact(row | {"data": b"ab"})
    (True, False, False)
    """
    return row[CHECKSUM] == checksum_of(row)
