"""Writing tables to users' files."""

from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from askew.data.formulas import guard_text
from askew.data.replacing import check_place, replacing
from askew.errors import InvalidInput


def check_writable(path: Path) -> None:
    """Raise now what `write_table` would raise after the work is done."""
    if path.suffix.lower() not in _WRITERS:
        raise InvalidInput(f"Cannot tell what format to write {path} in. End its name in .csv, .parquet or .jsonl.")
    check_place(path)


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Write frames of one schema, one at a time, and return the row count. A failure leaves `path` as it was."""
    check_writable(path)
    with replacing(path) as draft:
        try:
            return _WRITERS[path.suffix.lower()](frames, draft)
        except pl.exceptions.ComputeError as error:
            if "os error" not in str(error):  # The Parquet writer reports a full disk this way.
                raise
            raise OSError(str(error).rpartition(": ")[2]) from None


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
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
