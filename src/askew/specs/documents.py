"""A YAML file as nodes, once it is known to be of a size that can be gone through."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from askew.errors import InvalidInput

LARGEST_FILE = 16 << 20
MOST_VALUES = 1_000_000
DEEPEST = 32
# What ruamel raises, in place of its own errors, for an escape beyond Unicode or a version that it does not know.
STRAY_ERRORS = (ValueError, OverflowError, AssertionError, KeyError)
_TOO_DEEP = f"it is nested over {DEEPEST} deep, or an alias stands inside what it names."


class _Size(NamedTuple):
    values: int
    characters: int
    depth: int


def compose(path: Path) -> Node | None:
    """Nodes keep each value as written, and its line: `NO` stays Norway and `007` keeps its zeros."""
    try:
        with path.open("rb") as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > LARGEST_FILE:
        raise InvalidInput(
            f"{path} is over {LARGEST_FILE >> 20} MiB. Let one monitor take many metrics, by a selector."
        )
    reader = YAML(typ="safe", pure=True)
    reader.max_depth = DEEPEST
    try:
        root: Node | None = reader.compose(text)
    except MaxDepthExceededError as error:
        raise InvalidInput(f"{path}:{error.problem_mark.line + 1}: {_TOO_DEEP}") from None
    except MarkedYAMLError as error:
        raise InvalidInput(f"{path}:{error.problem_mark.line + 1}: this is not valid YAML: {error.problem}.") from None
    except YAMLError:
        raise InvalidInput(f"{path} is not YAML text. Save it as UTF-8.") from None
    except STRAY_ERRORS:
        raise InvalidInput(f"{path} has an escape beyond Unicode, or a %YAML version other than 1.1 or 1.2.") from None
    if root is not None:
        _measure(path, root, 1, {})
    return root


def _measure(path: Path, node: Node, level: int, known: dict[int, _Size]) -> _Size:
    """Aliases of aliases let a few lines stand for billions, so each node is measured once."""
    if isinstance(node, ScalarNode):
        return _Size(1, len(node.value), 1)
    if id(node) not in known and level <= DEEPEST:
        members = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        sizes = [_measure(path, member, level + 1, known) for member in members]
        values, characters, depths = zip(_Size(1, 0, 0), *sizes, strict=True)
        known[id(node)] = _Size(sum(values), sum(characters), max(depths) + 1)
    where = f"{path}:{node.start_mark.line + 1}"
    if (size := known.get(id(node))) is None or size.depth > DEEPEST:
        raise InvalidInput(f"{where}: {_TOO_DEEP}")
    if size.values > MOST_VALUES or size.characters > LARGEST_FILE:
        raise InvalidInput(
            f"{where}: with its aliases written out, it holds over {MOST_VALUES:,} values or {LARGEST_FILE >> 20} MiB."
        )
    return size
