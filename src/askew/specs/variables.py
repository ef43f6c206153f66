"""${NAME} in a file: putting an environment variable in, and keeping what it held out of messages."""

import re
from collections.abc import Iterator
from contextlib import suppress

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from askew.data.secrets import secret
from askew.errors import InvalidInput

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_QUOTED = re.compile(r"""(?<!\w)(['"])((?:\\.|(?!\1)[^\\])*)\1""")
# No message cuts what it quotes shorter than this.
_SHORTEST_CUT = 20


def expand_variables(text: str) -> str:
    """Replace each ${NAME} by that environment variable."""
    return _VARIABLE.sub(_expand, text)


def _expand(match: re.Match[str]) -> str:
    escaped, name = match.groups()
    if escaped:
        return match[0][1:]
    if not (value := secret(name)):
        raise InvalidInput(
            f"the environment variable {name} is not set. Export it, or {name}_FILE, then run this again."
        )
    return value


def as_written(message: str, root: Node) -> str:
    """Where a message quotes what a variable held, which may be a secret, put back the text of the file."""
    written = {}
    for text in filter(_VARIABLE.search, set(_texts_under(root))):
        with suppress(InvalidInput):
            written[repr(expand_variables(text))[1:-1]] = repr(text)

    def restore(match: re.Match[str]) -> str:
        quoted = match[2]
        cut = (text for value, text in written.items() if len(quoted) >= _SHORTEST_CUT and value.startswith(quoted))
        return written.get(quoted) or next(cut, match[0])

    return _QUOTED.sub(restore, message)


def _texts_under(node: Node) -> Iterator[str]:
    if isinstance(node, ScalarNode):
        yield node.value
    else:
        for child in node.value:
            yield from _texts_under(child[1] if isinstance(node, MappingNode) else child)
