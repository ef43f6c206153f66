"""Scores that stand alone: they name their own groups, and so can be stored, joined and split."""

import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from askew.data.arrays import Array, Flags, Ints
from askew.data.wire import fill, pack_columns, unpack_columns
from askew.runtime.checksums import checksummed
from askew.v1.detector_pb2 import ReadScoresResponse
from askew.v1.storage_pb2 import Columns

START, WRITTEN = "start_unix_nano", "written"
_BOUNDS = ("lower_bound", "upper_bound")
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def text_of(words: Sequence[str]) -> str:
    """Write a group's key, or the names of its labels, on one line."""
    return _as_json(list(words))


def hashes_of(texts: Iterable[str]) -> Ints:
    return np.frombuffer(b"".join([hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts]), "<i8")


@dataclass(frozen=True, slots=True)
class Sheet:
    """Rows of some groups. Those of one group are in the order in which they were judged."""

    by: str  # as text
    # For each group, its key as text, and the hash of that. A group need not have any rows.
    texts: Array
    hashes: Ints
    groups: Ints
    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Array | slice) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, groups=self.groups[rows], columns=columns)

    def in_order_of(self, ranks: Ints) -> Self:
        """Sort the rows by their groups' ranks, keeping ties in order."""
        # NumPy sorts numbers of up to 16 bits by counting.
        order = np.argsort(ranks.astype(np.min_scalar_type(len(ranks))).take(self.groups), kind="stable")
        columns = {name: column.take(order) for name, column in self.columns.items()}
        return replace(self, groups=self.groups.take(order), columns=columns)

    @classmethod
    def join(cls, sheets: Sequence[Self]) -> Self:
        """Join sheets of one `by`. The groups come out in the order of their hashes."""
        hashes, examples, numbers = np.unique(
            np.concatenate([sheet.hashes for sheet in sheets]), return_index=True, return_inverse=True
        )
        firsts = np.cumsum([0, *(len(sheet.hashes) for sheet in sheets[:-1])])
        groups = np.concatenate([numbers[first:].take(one.groups) for one, first in zip(sheets, firsts, strict=True)])
        # A monitor's drivers may have changed between them.
        names = dict.fromkeys(name for sheet in sheets for name in sheet.columns)
        columns = {name: np.concatenate([sheet.column(name) for sheet in sheets]) for name in names}
        return cls(sheets[0].by, np.concatenate([sheet.texts for sheet in sheets])[examples], hashes, groups, columns)

    def column(self, name: str) -> Array:
        return self.columns[name] if name in self.columns else np.full(len(self), np.nan)

    def compacted(self) -> Self:
        """Keep only the groups that have rows."""
        used = np.zeros(len(self.hashes), np.bool_)
        used[self.groups] = True
        if used.all():
            return self
        groups = (used.cumsum() - 1).take(self.groups)
        return replace(self, texts=self.texts[used], hashes=self.hashes[used], groups=groups)

    def of_groups(self, wanted: Flags) -> Self:
        return self[np.flatnonzero(wanted[self.groups])].compacted()

    def between(self, start: int, end: int) -> Self:
        inside = (self.columns[START] >= start) & (self.columns[START] < end)
        return self if inside.all() else self[np.flatnonzero(inside)]

    def last_of_each(self) -> Self:
        last = np.full(len(self.hashes), -1)
        np.maximum.at(last, self.groups, np.arange(len(self)))
        return self[last[last >= 0]].compacted()

    def label_values(self) -> list[list[str]]:
        keys: list[list[str]] = json.loads(f"[{','.join(self.texts.tolist())}]")
        return keys

    @classmethod
    def of(cls, reply: ReadScoresResponse) -> Self:
        width, labels, groups = len(reply.by), list(reply.group_labels), np.asarray(reply.group, np.int64)
        texts = [text_of(labels[group * width : (group + 1) * width]) for group in range(groups.max() + 1)]
        others = ("by", "group_labels", "group")
        columns = {field.name: np.asarray(values) for field, values in reply.ListFields() if field.name not in others}
        return cls(text_of(reply.by), np.array(texts, object), hashes_of(texts), groups, columns)

    def reply(self) -> ReadScoresResponse:
        own = self.compacted()
        reply = ReadScoresResponse(
            by=json.loads(own.by), group_labels=[label for key in own.label_values() for label in key]
        )
        fields = reply.DESCRIPTOR.fields_by_name
        return fill(reply, group=own.groups, **{name: one for name, one in own.columns.items() if name in fields})

    def narrowed(self) -> Self:
        """Give the form in which rows are stored and moved, where a bound is a distance from what was expected."""
        columns = dict(self.columns)
        # Seven digits are plenty for a score and for the width of a band, though not for where the band lies.
        columns |= {name: (columns[name] - columns["expected"]).astype(np.float32) for name in _BOUNDS}
        columns |= {name: columns[name].astype(np.float32) for name in ("score", "anomaly_probability")}
        columns |= {name: column.astype(np.int16) for name, column in columns.items() if column.itemsize == 1}
        return replace(self, columns=columns)

    def widened(self) -> Self:
        bounds = {name: _bound(self.columns["expected"], self.columns[name]) for name in _BOUNDS}
        return replace(self, columns={**self.columns, **bounds})

    def encode(self, *, short_lived: bool = False) -> dict[str, object]:
        """It must be narrowed."""
        columns = {"group": self.groups, **self.columns}
        row = {
            "label_names": self.by,
            "hashes": self.hashes.astype("<i8").tobytes(),
            "labels": zlib.compress("\n".join(self.texts.tolist()).encode(), 1),
            "data": pack_columns(columns, short_lived=short_lived, hasty=short_lived).SerializeToString(),
        }
        return checksummed(row)

    @classmethod
    def decode(cls, row: Any, only: Mapping[int, str] | None = None, without: Collection[str] = ()) -> Self:
        """Give the narrowed rows. `only` has the wanted groups' texts, by hash, which saves reading those of all."""
        packed, hashes = Columns.FromString(row.data), np.frombuffer(row.hashes, "<i8")
        for position in reversed(range(len(packed.columns))):
            if packed.columns[position].name in without:
                del packed.columns[position]
        columns = unpack_columns(packed)
        groups = columns.pop("group")
        if only is None:
            texts = np.array(zlib.decompress(row.labels).decode().split("\n"), object)
            return cls(row.label_names, texts, hashes, groups, columns)
        sheet = cls(row.label_names, hashes, hashes, groups, columns).of_groups(np.isin(hashes, list(only)))
        return replace(sheet, texts=np.array([only[one] for one in sheet.hashes.tolist()], object))


def _bound(expected: Array, width: Array) -> Array:
    """A band that was cut off at zero must not come back as reaching just past it."""
    bound = expected + width
    bound[np.abs(bound) <= np.abs(expected) * np.finfo(np.float32).eps] = 0
    return np.asarray(bound)
