"""Reading and writing users' tables. docs/files.md says what is accepted."""

import gzip
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from askew.data.delimited import guard_text, parse_delimited
from askew.errors import AskewError, InvalidInput

_JSON = (".jsonl", ".ndjson")
READABLE: tuple[str, ...] = (*(end + gz for end in (".csv", ".tsv", *_JSON) for gz in ("", ".gz")), ".parquet")

_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def read_table(path: Path) -> pl.DataFrame:
    """Read a file in the format that its name ends in. Delimited text gives String columns, trimmed, null if empty."""
    name = path.name.lower()
    try:
        if path.is_dir():
            raise InvalidInput(f"{path} is a folder. Name a file in it.")
        if not name.endswith(READABLE):
            raise InvalidInput(
                f"Cannot tell the format of {path} from its name. "
                "Save it as .csv, .tsv, .jsonl or .parquet; the text forms may be gzipped (.csv.gz)."
            )
        # Polars gets bytes because it would take a path for a glob or a URL.
        data = path.read_bytes()
    except FileNotFoundError:
        raise InvalidInput(f"There is no file {path}. Check the name and the folder.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if name.endswith(".parquet"):
        return _parse_parquet(data, path)
    text = _decode(_gunzip(data, path) if name.endswith(".gz") else data, path)
    del data
    if not text or text.isspace():
        raise InvalidInput(f"{path} is empty. Check the export that made it.")
    return _parse_json_lines(text, path) if name.removesuffix(".gz").endswith(_JSON) else parse_delimited(text, path)


def file_digest(path: Path) -> str:
    """Name a readable file by its contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _gunzip(data: bytes, path: Path) -> bytes:
    try:
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error):
        raise InvalidInput(f"{path} is not a whole gzip file. Copy it again, or drop .gz from its name.") from None


def _decode(data: bytes, path: Path) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{path} is not UTF-8 text (line {line}). Save it again as UTF-8.") from None
    if "\0" in text:
        raise InvalidInput(f"{path} holds zero bytes, so it is not UTF-8 text. Save it again as UTF-8.")
    return text


def _parse_parquet(data: bytes, path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(data)
    except (*_POLARS_ERRORS, OSError):
        raise InvalidInput(f"{path} is not a whole Parquet file. Copy or export it again.") from None


def _parse_json_lines(text: str, path: Path) -> pl.DataFrame:
    with suppress(*_POLARS_ERRORS):
        table = pl.read_ndjson(text.encode(), infer_schema_length=None)
        # Beside a fraction, a long id loses its last digits.
        if not any((column.abs() >= 2.0**53).any() for column in table if column.dtype.is_float()):
            return table
    # A field has several types. As text, one odd value does not cost the whole file.
    rows = [_json_row(line, number, path) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame({name: pl.Series([row.get(name) for row in rows], dtype=pl.String) for name in names})


def _json_row(line: str, number: int, path: Path) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        # int() refuses NaN and Infinity, which Python writes but JSON does not have.
        if isinstance(row := json.loads(line, parse_constant=int), dict):
            # Encoding refuses half of a surrogate pair.
            json.dumps(row, ensure_ascii=False).encode()
            return dict(_leaves(row))
    raise InvalidInput(
        f"Line {number} of {path} is not a JSON object: {line.strip()[:60]!r}. "
        "Write one object a line, with null for a missing value."
    )


def _leaves(row: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}_")
        elif isinstance(value, str):
            yield prefix + name, value
        elif value is not None:
            yield prefix + name, json.dumps(value, ensure_ascii=False, separators=(",", ":")).removesuffix(".0")


def check_writable(path: Path) -> None:
    """Raise now what `write_table` would raise after the work is done."""
    if path.suffix.lower() not in _WRITERS:
        raise InvalidInput(f"Cannot tell what format to write {path} in. End its name in .csv, .parquet or .jsonl.")
    try:
        if not path.parent.is_dir():
            raise InvalidInput(f"There is no folder {path.parent} to write {path.name} in. Create it first.")
        if path.is_dir():
            raise InvalidInput(f"{path} is a folder. Name a file to write.")
    except OSError as error:
        raise _cannot_write(path, error) from None
    if not os.access(path.parent, os.W_OK):
        raise InvalidInput(f"You may not write in the folder {path.parent}. Choose another.")


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Write frames of one schema, one at a time, and return the row count. A failure leaves `path` as it was."""
    check_writable(path)
    target = path.resolve()
    try:
        with TemporaryDirectory(prefix=".askew-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            rows = _WRITERS[path.suffix.lower()](frames, draft)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except AskewError:  # The source of the frames may raise Unavailable, which is an OSError too.
        raise
    except OSError as error:
        raise _cannot_write(path, error) from None
    except pl.exceptions.ComputeError as error:
        if "os error" not in str(error):  # The Parquet writer reports a full disk this way.
            raise
        raise _cannot_write(path, OSError(str(error).rpartition(": ")[2])) from None
    return rows


def _cannot_write(path: Path, error: OSError) -> InvalidInput:
    return InvalidInput(f"Cannot write {path}: {error.strerror or error}. Check the disk and the folder's permissions.")


def _write_csv(frames: Iterable[pl.DataFrame], path: Path) -> int:
    rows = 0
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            _for_text(guard_text(frame)).write_csv(file, include_header=index == 0)
            rows += frame.height
    return rows


def _write_json_lines(frames: Iterable[pl.DataFrame], path: Path) -> int:
    rows = 0
    with path.open("wb") as file:
        for frame in frames:
            _for_text(frame).write_ndjson(file)
            rows += frame.height
    return rows


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> int:
    # Parquet cannot be appended to, and a polars source would pull the frames from another thread.
    rows, parts = 0, []
    for index, frame in enumerate(frames):
        parts.append(path.with_name(f"part-{index}"))
        with parts[-1].open("wb") as file:
            frame.fill_nan(None).write_parquet(file, compression="lz4")
        rows += frame.height
    with path.open("wb") as file:
        pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(file)
    return rows


def _for_text(frame: pl.DataFrame) -> pl.DataFrame:
    times = [
        frame[name].dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("Z" if dtype.time_zone in (None, "UTC") else "%:z"))
        for name, dtype in frame.schema.items()
        if isinstance(dtype, pl.Datetime)
    ]
    return frame.with_columns(times).fill_nan(None)


_WRITERS: dict[str, Callable[[Iterable[pl.DataFrame], Path], int]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    **dict.fromkeys(_JSON, _write_json_lines),
}
