"""JSON Lines, whose fields may come and go and differ in type."""

import json
from contextlib import suppress

import polars as pl

from askew.data.lines import Lines
from askew.data.nested import flattened, text_of
from askew.errors import InvalidInput


def parse_json_lines(lines: Lines, name: str) -> pl.DataFrame:
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
        table = pl.read_ndjson(lines.data, infer_schema_length=None)
        if not any(map(_is_altered, table)):
            return table
    # A field has several types. As text, one odd value does not cost the whole file.
    numbered = enumerate(map(bytes.decode, lines.data.splitlines()), start=lines.before + 1)
    rows = [_json_row(line, number, name) for number, line in numbered if line.strip()]
    fields = dict.fromkeys(field for row in rows for field in row)
    return pl.DataFrame({field: pl.Series([row.get(field) for row in rows], dtype=pl.String) for field in fields})


def _is_altered(column: pl.Series) -> bool:
    """Beside a fraction, a long id loses its last digits. Beside text, an object becomes text."""
    if column.dtype == pl.Struct:
        return any(map(_is_altered, column.struct.unnest()))
    if column.dtype == pl.String:
        return column.str.starts_with("{").any()
    return column.dtype.is_float() and (column.abs() >= 2.0**53).any()


def _json_row(line: str, number: int, name: str) -> dict[str, str]:
    try:
        # int() refuses NaN and Infinity, which Python writes but JSON does not have.
        row = json.loads(line, parse_constant=int)
        # Encoding refuses half of a surrogate pair.
        json.dumps(row, ensure_ascii=False).encode()
        if isinstance(row, dict):
            return {field: text_of(value) for field, value in flattened(row).items()}
    except InvalidInput as error:
        raise InvalidInput(f"Line {number} of {name}: {error}") from None
    except (ValueError, RecursionError):
        pass
    raise InvalidInput(
        f"Line {number} of {name} is not a JSON object: {line.strip()[:60]!r}. "
        "Write one object a line, with null for a missing value."
    )
