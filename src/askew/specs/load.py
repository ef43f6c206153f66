"""Reading askew.yml. The messages under `Config` decide which keys exist."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from askew.data.enums import number_of
from askew.data.time import parse_duration
from askew.errors import InvalidInput, suggest
from askew.specs.documents import compose
from askew.specs.inputs import SPELLINGS
from askew.specs.monitors import complete_monitors
from askew.specs.problems import SpecError, Where, inside
from askew.specs.routing import complete_routing
from askew.specs.rules import complete_rules
from askew.specs.variables import as_written, expand_variables
from askew.v1.config_pb2 import Config
from askew.v1.rule_pb2 import Step
from askew.v1.spec_pb2 import DriverSpec

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_COUNTS_FROM_ONE = ("times", "min_count", "max_groups", "max_actors", "max_partials", "max_waiting")


def load_config(path: Path, *, routing: bool = True) -> Config:
    """Read and check a file. Without `routing`, its receivers and their secrets are not looked at."""
    given = Config()
    with read_file(path, given, None if routing else ("monitors", "rules")):
        config = complete_routing(given)
        config.monitors.extend(complete_monitors(given.monitors))
        config.rules.extend(complete_rules(given.rules, config.monitors))
    return config


@contextmanager
def read_file(path: Path, into: Message, only: Collection[str] | None = None) -> Iterator[None]:
    """Fill a message from YAML. Errors, also those of the block that checks it, give the file, the line and the key."""
    root = compose(path)
    if root is None:
        hint = "To remove every monitor, write `monitors: []`." if isinstance(into, Config) else "Add to it first."
        raise InvalidInput(f"{path} is empty. {hint}")
    try:
        _read_message(into, root, only)
        yield
    except SpecError as error:
        raise InvalidInput(f"{path}:{_line_of(root, error.where)}: {as_written(str(error), root)}") from None


def assign(message: Message, key: str, text: str) -> None:
    """Set one field, or add to a list, from the text that a user wrote for it."""
    field = message.DESCRIPTOR.fields_by_name[key]
    value: Any = text
    if re.search("[\ud800-\udfff]", text):
        raise InvalidInput("is not valid Unicode.")
    if field.message_type is Duration.DESCRIPTOR:
        getattr(message, key).FromNanoseconds(parse_duration(text))
        return
    if field.message_type is DriverSpec.DESCRIPTOR:
        value = DriverSpec(metric=text)
    elif field.message_type is Step.DESCRIPTOR:
        value = Step(where=text)
    elif field.enum_type:
        value = number_of(field.enum_type, SPELLINGS.get(text.lower(), text) if key == "aggregate" else text)
    elif field.type == FieldDescriptor.TYPE_UINT32:
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise InvalidInput(f"{text!r} is not a whole number.")
        value = int(text)
        # A message cannot tell 0 from a key that was left out, so it would get the default.
        if not value and key in _COUNTS_FROM_ONE:
            raise InvalidInput("must be at least 1.")
    elif field.type == FieldDescriptor.TYPE_BOOL:
        if text.lower() not in ("true", "false"):
            raise InvalidInput(f"{text!r} is neither true nor false.")
        value = text.lower() == "true"
    elif field.type == FieldDescriptor.TYPE_DOUBLE:
        try:
            value = float(text[:-1]) / 100 if text.endswith("%") and "relative" in key else float(text)
        except ValueError:
            raise InvalidInput(f"{text!r} is not a number.") from None
    elif field.message_type:
        raise InvalidInput(f"needs keys beneath it: {', '.join(field.message_type.fields_by_name)}.")
    if field.is_repeated:
        getattr(message, key).append(value)
    elif isinstance(value, Message):
        getattr(message, key).CopyFrom(value)
    else:
        setattr(message, key, value)


def _entries(node: Node) -> Mapping[str, tuple[Node, Node]]:
    """Return a mapping's key and value nodes by key, with `<<` merges resolved."""
    if not isinstance(node, MappingNode):
        raise InvalidInput("should be a set of `key: value` pairs.")
    merged: dict[str, tuple[Node, Node]] = {}
    own: dict[str, tuple[Node, Node]] = {}
    for key, value in node.value:
        if key.tag == _MERGE:
            for source in reversed(value.value) if isinstance(value, SequenceNode) else [value]:
                merged |= _entries(source)
        elif not isinstance(key, ScalarNode):
            raise InvalidInput("has a key that is not plain text.")
        elif key.value in own:
            raise InvalidInput(f"has the key {key.value!r} twice; the second is on line {key.start_mark.line + 1}.")
        else:
            own[key.value] = (key, value)
    return merged | own


def _read_message(message: Message, node: Node, only: Collection[str] | None = None) -> None:
    with inside():
        entries = _entries(node)
    fields = message.DESCRIPTOR.fields_by_name
    for key, (_, value) in entries.items():
        # A missing space after the colon makes the value, perhaps a secret, part of the key.
        if not key.isidentifier():
            start = re.split(r"\W", key)[0][:20]
            raise SpecError((), f"the key that starts with {start!r} is not one word. Put a space after its colon.")
        with inside(key):
            if key not in fields:
                raise InvalidInput(f"there is no such key. {suggest(key, fields)}")
            if only is not None and key not in only:
                continue
            if (choice := fields[key].containing_oneof) and (other := message.WhichOneof(choice.name)):
                raise InvalidInput(f"cannot stand beside `{other}`. Give each its own entry.")
            if (entry := fields[key].message_type) and entry.GetOptions().map_entry:
                _read_map(getattr(message, key), value)
            elif fields[key].is_repeated and isinstance(value, SequenceNode):
                for position, item in enumerate(value.value):
                    with inside(position):
                        _read_value(message, key, item)
            elif value.tag != _NULL:
                _read_value(message, key, value)


def _read_map(into: Any, node: Node) -> None:
    for name, (_, value) in _entries(node).items():
        with inside(name):
            entry = into.GetEntryClass()()
            assign(entry, "key", name)
            if value.tag == _NULL:
                assign(entry, "value", "")
            else:
                _read_value(entry, "value", value)
        if isinstance(entry.value, Message):
            into[name].CopyFrom(entry.value)
        else:
            into[name] = entry.value


def _read_value(message: Message, key: str, node: Node) -> None:
    field = message.DESCRIPTOR.fields_by_name[key]
    if isinstance(node, ScalarNode):
        assign(message, key, expand_variables(node.value))
    elif field.message_type in (None, Duration.DESCRIPTOR):
        raise InvalidInput("should be a single value.")
    else:
        part = getattr(message, key).add() if field.is_repeated else getattr(message, key)
        part.SetInParent()
        _read_message(part, node)


def _line_of(node: Node, where: Where) -> int:
    """Find the line of a key or, if it is missing, of the nearest thing that should hold it."""
    line: int = node.start_mark.line
    for step in where:
        if isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
        elif isinstance(node, MappingNode) and isinstance(step, str) and step in (entries := _entries(node)):
            key, node = entries[step]
            line = key.start_mark.line
    return line + 1
