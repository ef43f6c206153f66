"""OTLP's attributes as plain values, under names that expressions can use."""

from base64 import b64encode
from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from askew.data.nested import leaves, text_of
from askew_ingest.protocols.rows import Row


def plain(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [plain(one) for one in value.array_value.values]
        case "kvlist_value":
            return {one.key: plain(one.value) for one in value.kvlist_value.values}
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
        case kind:
            return getattr(value, kind)


def fields_of(attributes: Iterable[KeyValue]) -> Row:
    return flat({one.key: plain(one.value) for one in attributes})


def flat(values: Row) -> Row:
    """Values whose names become the same are joined, so that they still tell series apart.

    >>> flat({"a_b": 2, "a.b": 1, "c": {"d.e": True}})
    {'a_b': '1;2', 'c_d_e': True}
    """
    found: dict[str, list[Any]] = {}
    for key, value in sorted(leaves(values), key=lambda leaf: leaf[0]):
        found.setdefault(key.replace(".", "_"), []).append(value)
    return {name: own[0] if len(own) == 1 else ";".join(map(text_of, own)) for name, own in found.items()}
