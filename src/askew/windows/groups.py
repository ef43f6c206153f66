"""Dense numbers for the groups of one input."""

import json
import threading
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from askew.data.arrays import Array, Ints
from askew.data.samples import Labels
from askew.data.state import Growing

# The values of a monitor's `by` labels, with "" for a label that is absent.
Key = tuple[str, ...]
_ENCODED_AT_ONCE = 256


def key_of(by: Sequence[str], labels: Labels) -> Key:
    return tuple([labels.get(name, "") for name in by])


def labels_of(by: Sequence[str], key: Key) -> dict[str, str]:
    return {name: value for name, value in zip(by, key, strict=True) if value}


def is_formula_group(key: Key, inputs: Iterable[Container[Key]]) -> bool:
    """A key that lacks a label serves the groups that have it. It is a group itself only if every input has it."""
    return all(key) or all(key in keys for keys in inputs)


class GroupKeys:
    """A list of `keys` only grows at its end. Dropping some makes another."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.numbers: dict[Key, int] = {}
        # Encoded as they come, so that saving 100,000 of them does not hold up scoring.
        self._encoded, self._encoded_count = bytearray(), 0

    def __len__(self) -> int:
        return len(self.keys)

    def number(self, key: Key) -> int:
        """Return the key's number, giving it the next one if it is new."""
        count = len(self.keys)
        if (number := self.numbers.setdefault(key, count)) == count:
            self.keys.append(key)
            if not count % _ENCODED_AT_ONCE:
                self._encode_new()
        return number

    def keep(self, kept: Ints) -> None:
        self._hold([self.keys[number] for number in kept.tolist()])
        self._encoded, self._encoded_count = bytearray(), 0
        self._encode_new()

    def save(self) -> Array:
        self._encode_new()
        return np.frombuffer(bytes(self._encoded), np.uint8)

    def load(self, saved: Array) -> None:
        self._encoded = bytearray(saved)
        self._hold([tuple(key) for key in json.loads(b"[" + self._encoded[:-1] + b"]")])
        self._encoded_count = len(self.keys)

    def _encode_new(self) -> None:
        if new := self.keys[self._encoded_count :]:
            self._encoded += json.dumps(new, separators=(",", ":"))[1:-1].encode() + b","
            self._encoded_count = len(self.keys)

    def _hold(self, keys: list[Key]) -> None:
        self.keys, self.numbers = keys, {key: number for number, key in enumerate(keys)}


class ByGroup:
    """Something that follows from a group's key, worked out once for each list of keys."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._keys: Sequence[Key] = ()
        self._known, self._lock = Growing(dtype), threading.Lock()

    def of(self, keys: Sequence[Key], work_out: Callable[[Sequence[Key]], ArrayLike]) -> Array:
        with self._lock:
            if keys is not self._keys:
                self._keys, self._known = keys, Growing(self._known.values.dtype)
            if new := keys[len(self._known) :]:
                self._known.extend(work_out(new))
            return self._known.values
