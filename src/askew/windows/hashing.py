"""Hashes of text. Unlike those of polars they stay the same from one release to the next, as saved state needs."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from askew.data.arrays import Array, Flags, Floats
from askew.data.kernel import kernel
from askew.windows.items import scramble

_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


@kernel
def _take_in(hashes: Array, text: Array, lengths: Array) -> None:
    start = 0
    for row in range(len(hashes)):
        state = hashes[row]
        for at in range(start, start + lengths[row]):
            state = (state ^ np.uint64(text[at])) * _FNV_PRIME
        hashes[row] = scramble(state)
        start += lengths[row]


def hash_rows(columns: Sequence[pl.Series], length: int) -> tuple[Array, Flags]:
    """Hash each row of some columns of text to 64 bits. Also flag, by column and row, the null and empty cells."""
    hashes, empty = np.full(length, _FNV_OFFSET), np.empty((len(columns), length), np.bool_)
    for place, column in enumerate(columns):
        # One query, since each has a fixed cost that a small batch would feel.
        texts = pl.first().str
        packed = column.to_frame().select_seq(text=texts.join(""), sizes=texts.len_bytes().fill_null(0).implode())
        sizes = packed["sizes"][0].to_numpy().astype(np.int64)
        _take_in(hashes, np.frombuffer(packed["text"][0].encode(), np.uint8), sizes)
        empty[place] = sizes == 0
    return hashes, empty


def hash_keys(keys: Sequence[Sequence[str]]) -> Array:
    """Give what `hash_rows` would for rows with these labels."""
    return hash_rows([pl.Series(column, dtype=pl.String) for column in zip(*keys, strict=True)], len(keys))[0]


def codes_of(texts: pl.Series, *, empty_is_null: bool = True) -> Floats:
    """Stand a number in for each text, by which it can be counted or told from others. Null is NaN."""
    hashes, empty = hash_rows([texts], len(texts))
    return np.where(empty[0] if empty_is_null else texts.is_null().to_numpy(), np.nan, hashes >> np.uint64(11))
