"""How a version travels: it may be far larger than a message."""

from collections.abc import Iterator

# Protobuf's own limit is 2 GiB, and parsing takes several times a version's size.
LARGEST_VERSION = 1 << 30
_PIECE_BYTES = 1 << 20


def pieces_of(data: bytes) -> Iterator[bytes]:
    return (data[first : first + _PIECE_BYTES] for first in range(0, len(data), _PIECE_BYTES))
