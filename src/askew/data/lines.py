"""A stream of bytes as blocks of whole lines of text."""

import codecs
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from askew.errors import InvalidInput

BLOCK_BYTES = 1 << 23
_LONGEST_LINE = 1 << 25


class Lines(NamedTuple):
    before: int  # How many lines came before these.
    data: bytes  # UTF-8


def line_blocks(stream: IO[bytes], name: str, encoding: str) -> Iterator[Lines]:
    try:
        "".encode(encoding)
    except LookupError:
        raise InvalidInput(f"There is no encoding {encoding!r}. Use a name such as cp1252 or utf-16.") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    before, rest, is_empty, has_ended = 0, b"", True, False
    while not has_ended:
        raw = stream.read(BLOCK_BYTES)
        has_ended = not raw
        try:
            data = rest + decoder.decode(raw, has_ended).encode()
        except UnicodeError as error:
            line = before + 1 + (error.object.count(b"\n", 0, error.start) if type(error) is UnicodeDecodeError else 0)
            raise _not_text(name, encoding, line) from None
        if not before:
            data = data.removeprefix(codecs.BOM_UTF8)
            if b"\0" in data[: data.find(b"\n") + 1]:
                raise _not_text(name, encoding, 1)
        # A carriage return at the very end may be half of a line ending.
        end = len(data) if has_ended else data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        data, rest = data[:end], data[end:]
        if len(rest) > _LONGEST_LINE:
            raise InvalidInput(f"{name} has a line of over {_LONGEST_LINE >> 20} MiB. Write one row a line.")
        is_empty = is_empty and (not data or data.isspace())
        if data and not is_empty:
            yield Lines(before, data)
        before += count_of("\n", data) or count_of("\r", data)
    if is_empty:
        raise InvalidInput(f"{name} is empty. Check the export that made it.")


def count_of(character: str, data: bytes) -> int:
    """Count an ASCII character, several times as fast as `bytes.count` does."""
    codes, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(int(np.count_nonzero(codes[at : at + step] == ord(character))) for at in range(0, len(codes), step))


def _not_text(name: str, encoding: str, line: int) -> InvalidInput:
    return InvalidInput(
        f"{name} is not {encoding.upper()} text (line {line}). "
        "Save it as UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16."
    )
