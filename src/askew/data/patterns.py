"""The patterns with which users pick names and labels. Matching one never backtracks."""

import fnmatch
import re
from collections.abc import Callable


def choices_of(pattern: str) -> list[list[str]]:
    r"""Split a pattern, less its leading `!`, into choices, and those into the plain texts between their stars.

    >>> choices_of(r"!web-*|a\*b")
    [['web-', ''], ['a*b']]
    """
    choices = [[""]]
    for token in re.findall(r"\\?.", pattern.removeprefix("!"), re.DOTALL):
        if token == "|":
            choices.append([""])
        elif token == "*":
            choices[-1].append("")
        else:
            choices[-1][-1] += token[-1]
    return choices


def compile_pattern(pattern: str) -> Callable[[str], bool]:
    r"""`*` stands for any text, `|` separates choices, a leading `!` negates, and `\` makes the next character plain.

    >>> [compile_pattern("web-*|db")(text) for text in ("web-a", "db", "db2")]
    [True, True, False]
    >>> compile_pattern("!web-*")("db"), compile_pattern(r"a\*")("ab")
    (True, False)
    """
    negated = pattern.startswith("!")
    globs = ("*".join(re.sub(r"[*?[]", r"[\g<0>]", text) for text in choice) for choice in choices_of(pattern))
    # fnmatch's expressions do not backtrack, however many stars there are.
    fits = re.compile("|".join(map(fnmatch.translate, globs))).match
    return lambda text: (fits(text) is None) == negated


def literal(text: str) -> str:
    """Make the pattern that fits this text alone."""
    return re.sub(r"([*|!\\])", r"\\\1", text)
