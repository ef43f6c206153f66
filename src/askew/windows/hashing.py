"""Hashes that stay the same from one process and release to the next, as saved state needs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from askew.data.arrays import Array, Floats
from askew.data.kernel import kernel

if TYPE_CHECKING:
    import polars as pl

_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


@kernel
def scramble(number: np.uint64) -> np.uint64:
    """SplitMix64's finaliser. No two numbers give the same result."""
    number = (number ^ (number >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    number = (number ^ (number >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return number ^ (number >> np.uint64(31))


@kernel
def _take_in(hashes: Array, text: Array, lengths: Array) -> None:
    start = 0
    for row in range(len(hashes)):
        state = hashes[row]
        for at in range(start, start + lengths[row]):
            state = (state ^ np.uint64(text[at])) * _FNV_PRIME
        hashes[row] = scramble(state)
        start += lengths[row]


def hash_rows(columns: Iterable["pl.Series"], length: int) -> Array:
    """Hash each row of some columns of text to 64 bits. Null is as the empty text."""
    hashes = np.full(length, _FNV_OFFSET)
    for column in columns:
        text = np.frombuffer(column.str.join("").item().encode(), np.uint8)
        _take_in(hashes, text, column.str.len_bytes().fill_null(0).to_numpy().astype(np.int64))
    return hashes


def codes_of(texts: "pl.Series") -> Floats:
    """Stand a number in for each text, so that `distinct` can count them as samples. Null and "" are NaN."""
    codes = (hash_rows([texts], len(texts)) >> np.uint64(11)).astype(np.float64)
    return np.where((texts != "").fill_null(False).to_numpy(), codes, np.nan)
