"""Reading users' tables, whole or a piece at a time. docs/files.md says what is accepted."""

import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import polars as pl

from askew.data.delimited import delimited_pieces
from askew.data.fields import is_pattern
from askew.data.frames import unnested
from askew.data.json_lines import parse_json_lines
from askew.data.lines import line_blocks
from askew.data.stacking import joined
from askew.errors import AskewError, InvalidInput

_DELIMITED, _JSON = (".csv", ".tsv"), (".jsonl", ".ndjson")
# What is read in a folder.
READABLE: tuple[str, ...] = (*(end + gz for end in (*_DELIMITED, *_JSON) for gz in ("", ".gz")), ".parquet", ".xlsx")
PARQUET_CELLS = 1 << 19

_QUERY = "sql:"
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1\x15"
# A zip archive; and the container of an old workbook, or of one with a password.
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass
class TableSource:
    """A path, `-` for standard input, or `sql:` and a query. Its pieces can be gone through once."""

    source: str | Path
    sheet: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    database: str | None = field(default=None, repr=False)
    # These are known once reading has begun. Text is text where the format has types, or marks it so.
    may_gain_columns: bool = field(default=False, init=False)
    _has_types: bool = field(default=True, init=False)
    _texts: set[str] = field(default_factory=set, init=False)
    _position: Any = field(default=None, init=False)

    @property
    def name(self) -> str:
        if self.source == "-":
            return "standard input"
        return "the query" if str(self.source).startswith(_QUERY) else str(self.source)

    def is_text(self, column: str) -> bool:
        """Say whether the source itself tells that a column's text is not numbers."""
        return column in self._texts or (self._has_types and self.decimal is None)

    def share_read(self) -> float:
        """Zero, where the size is not known."""
        if not self._position or self._position[0].closed:
            return 0.0
        file, size = self._position
        return float(file.tell() / size)

    def whole(self) -> pl.DataFrame:
        return joined(list(self.pieces()))

    def pieces(self) -> Iterator[pl.DataFrame]:
        """Give at least one, with no nested column. A piece may lack a column that it has no cells of."""
        for piece in self._pieces():
            for name in piece.columns:
                if is_pattern(name):
                    raise InvalidInput(f"{self.name} has a column named {name!r}, which reads as a pattern. Rename it.")
            yield unnested(piece)

    def _pieces(self) -> Iterator[pl.DataFrame]:
        source = str(self.source)
        try:
            with ExitStack() as stack:
                if source.startswith(_QUERY):
                    yield from self._query(source.removeprefix(_QUERY))
                else:
                    yield from self._read(self._open(stack), stack)
        except AskewError:  # Unavailable is an OSError too.
            raise
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InvalidInput(
                f"{self.name} is not a whole gzip file. Copy it again, or drop .gz from its name."
            ) from None
        except OSError as error:
            raise InvalidInput(
                f"Cannot read {self.name}: {error.strerror}. Check the path and its permissions."
            ) from None

    def _open(self, stack: ExitStack) -> IO[bytes]:
        if self.source == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InvalidInput("Nothing is piped into standard input. Name a file instead of -.")
            return sys.stdin.buffer
        path = Path(self.source)
        if "://" in self.name and not path.exists():  # It may hold a password, so it is not repeated.
            raise InvalidInput(
                "A URL is no file. Pipe a download into -, or pass a database as --database URL and a query as "
                "'sql:SELECT …'."
            )
        if path.is_dir():
            raise InvalidInput(f"{path} is a folder. Name a file in it.")
        if not path.exists():
            is_query = self.name.lower().startswith(("select ", "with "))
            fix = f"Put {_QUERY} before a query." if is_query else "Check the name and the folder."
            raise InvalidInput(f"There is no file {path}. {fix}")
        file = stack.enter_context(path.open("rb"))
        if file.seekable() and (size := os.fstat(file.fileno()).st_size):
            self._position = file, size
        return file

    def _read(self, file: IO[bytes], stack: ExitStack) -> Iterator[pl.DataFrame]:
        name, (start, stream) = self.name.lower(), _peeked(file)
        is_packed = start.startswith(_GZIP) or name.endswith(".gz")
        if is_packed:
            name, (start, stream) = name.removesuffix(".gz"), _peeked(gzip.GzipFile(fileobj=stream))
        if start.startswith(_WORKBOOK) or name.endswith(".xlsx"):
            from askew.data.workbooks import workbook_pieces

            self._has_types = False
            yield from workbook_pieces(stream.read(), self.name, self.sheet)
        elif start.startswith(_PARQUET) or name.endswith(".parquet"):
            path = self.source
            if is_packed or not self._position:
                # Its table of contents is at the end.
                copy = stack.enter_context(NamedTemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(stream, copy)
                copy.flush()
                path = copy.name
            self._position = None
            yield from _parquet_pieces(Path(path), self.name)
        else:
            yield from self._read_text(stream, name)

    def _read_text(self, stream: IO[bytes], name: str) -> Iterator[pl.DataFrame]:
        blocks = line_blocks(stream, self.name, self.encoding)
        if name.endswith(".sql"):
            yield from self._query(b"".join(block.data for block in blocks).decode())
            return
        start = (first := next(blocks)).data[:1000].lstrip()
        blocks = chain([first], blocks)
        if name.endswith((*_JSON, ".json")) or (not name.endswith(_DELIMITED) and start.startswith((b"{", b"[{"))):
            self.may_gain_columns = True
            yield from (parse_json_lines(block, self.name) for block in blocks)
        else:
            self._has_types = False
            yield from delimited_pieces(blocks, self.name, self.decimal, self._texts)

    def _query(self, query: str) -> Iterator[pl.DataFrame]:
        from askew.data.queries import query_pieces

        self._position = None
        return query_pieces(query, self.database)


class _Rejoined(io.RawIOBase):
    def __init__(self, start: bytes, rest: io.BufferedIOBase) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or self._rest.readinto(buffer)


def _peeked(stream: Any) -> tuple[bytes, IO[bytes]]:
    """Give a stream's first bytes, and all of it again. On a pipe, `peek` might give fewer."""
    start = stream.read(len(_PARQUET))
    return start, io.BufferedReader(_Rejoined(start, stream))


def _parquet_pieces(path: Path, name: str) -> Iterator[pl.DataFrame]:
    try:
        # An absolute path is never taken for a URL.
        table = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        # Where pandas keeps the row numbers of a filtered frame.
        table = table.drop(pl.selectors.matches(r"^__index_level_\d+__$") & pl.selectors.integer())
        count, size = table.select(pl.len()).collect().item(), PARQUET_CELLS // (len(table.collect_schema()) or 1) + 1
        for first in range(0, max(count, 1), size):
            yield table.slice(first, size).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InvalidInput(f"{name} is not a whole Parquet file. Copy or export it again.") from None
