"""Dense numbers for the groups of one input."""

import json
from collections.abc import Container, Iterable, Sequence

import numpy as np

from askew.data.arrays import Array
from askew.data.samples import Labels

# The values of a monitor's `by` labels, with "" for a label that is absent.
Key = tuple[str, ...]


def key_of(by: Sequence[str], labels: Labels) -> Key:
    return tuple([labels.get(name, "") for name in by])


def labels_of(by: Sequence[str], key: Key) -> dict[str, str]:
    return {name: value for name, value in zip(by, key, strict=True) if value}


def is_formula_group(key: Key, inputs: Iterable[Container[Key]]) -> bool:
    """A key that lacks a label serves the groups that have it. It is a group itself only if every input has it."""
    return all(key) or all(key in keys for keys in inputs)


class GroupKeys:
    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.numbers: dict[Key, int] = {}
        # Encoded as they come, so that saving 100,000 of them does not hold up scoring.
        self._encoded = bytearray()

    def __len__(self) -> int:
        return len(self.keys)

    def number(self, key: Key) -> int:
        """Return the key's number, giving it the next one if it is new."""
        if key not in self.numbers:
            self.numbers[key] = len(self.keys)
            self.keys.append(key)
            self._encoded += json.dumps(key).encode() + b","
        return self.numbers[key]

    def save(self) -> Array:
        return np.frombuffer(bytes(self._encoded), np.uint8)

    def load(self, saved: Array) -> None:
        self._encoded = bytearray(saved)
        self.keys = [tuple(key) for key in json.loads(b"[" + self._encoded[:-1] + b"]")]
        self.numbers = {key: number for number, key in enumerate(self.keys)}
