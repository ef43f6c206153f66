"""A selector picks series by name and labels, as in `http_*{env="prod",host!="db-*"}`.

Its text stands wherever a metric's name does, and a name with no special character is its own selector.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from askew.data.patterns import choices_of, compile_pattern
from askew.errors import InvalidInput

# Under a selector that takes several names, each series has its own as this label. No stored series can have it.
NAME_LABEL = "metric"
LONGEST_SELECTOR = 4096

_SPECIAL = re.compile(r"^!|[*|{\\]")
_NAME = re.compile(r"(?:\\.?|[^\\{])*+", re.DOTALL)
_MATCHER = re.compile(
    r"""\s*+(?P<label>(?:\\.|[^\\\s=!~,"'{}])++)\s*+(?P<operator>=~|!~|!=|=)\s*+"""
    r"""(?:"(?P<double>(?:\\.|[^\\"])*+)"|'(?P<single>(?:\\.|[^\\'])*+)'|(?P<bare>(?:\\.|[^\\\s=,"'{}])*+))"""
    r"\s*+(?:,|(?=\}))",
    re.DOTALL,
)


class LabelMatcher(NamedTuple):
    label: str
    negated: bool
    pattern: str

    @classmethod
    def of(cls, label: str, pattern: str, *, negated: bool = False) -> Self:
        """Bring a pattern into one spelling, with its negation apart."""
        spelt = _spelt(choices_of(pattern), r'^!|[*|\\"]')
        return cls(NAME_LABEL if label == "__name__" else label, negated != pattern.startswith("!"), spelt)

    def __str__(self) -> str:
        label = re.sub(r"""[\\\s=!~,"'{}]""", r"\\\g<0>", self.label)
        return f'{label}{"!=" if self.negated else "="}"{self.pattern}"'


@dataclass(frozen=True)
class SeriesSelector:
    names: str  # a pattern
    matchers: tuple[LabelMatcher, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a selector. Its `str` is the same for every spelling.

        >>> print(SeriesSelector.parse("cpu { host != 'db-*', env=prod }"))
        cpu{env="prod",host!="db-*"}
        """
        if len(text) > LONGEST_SELECTOR:
            raise InvalidInput(f"A selector may be at most {LONGEST_SELECTOR:,} characters long.")
        names, matchers = _names_of(text), []
        if (opening := _NAME.match(text)) and (place := opening.end() + 1) <= len(text):
            while found := _MATCHER.match(text, place):
                matchers.append(_matcher(found))
                place = found.end()
            if text[place:].strip() != "}":
                raise InvalidInput(
                    f"Cannot read the selector {text!r} from character {place + 1} on. Write it as "
                    'name{label="value", other!="pattern-*"}, or put \\ before a { that is part of a name.'
                )
        return cls("!" * names.startswith("!") + _spelt(choices_of(names), _SPECIAL.pattern + r"|\s$")).having(matchers)

    def having(self, matchers: Iterable[LabelMatcher]) -> Self:
        return type(self)(self.names, tuple(sorted({*self.matchers, *matchers})))

    def __str__(self) -> str:
        if self.matchers:
            return f"{self.names}{{{','.join(map(str, self.matchers))}}}"
        return self.names if (name := sole_name(self.names)) is None else selector_for(name)

    def takes_name(self, name: str) -> bool:
        return self._fits_name(name) and all(
            fits(name) != one.negated for one, fits in self._tests if one.label == NAME_LABEL
        )

    def takes_labels(self, labels: Mapping[str, str]) -> bool:
        """A label that is missing counts as empty."""
        return all(
            fits(labels.get(one.label, "")) != one.negated for one, fits in self._tests if one.label != NAME_LABEL
        )

    @property
    def tests_labels(self) -> bool:
        return any(one.label != NAME_LABEL for one in self.matchers)

    @cached_property
    def _fits_name(self) -> Callable[[str], bool]:
        return compile_pattern(self.names)

    @cached_property
    def _tests(self) -> list[tuple[LabelMatcher, Callable[[str], bool]]]:
        return [(one, compile_pattern(one.pattern)) for one in self.matchers]


def is_selector(text: str) -> bool:
    """Say whether it is more than a metric's name."""
    return _SPECIAL.search(text) is not None


def selector_for(name: str) -> str:
    """Make the selector of this metric alone, whatever characters its name has."""
    return _SPECIAL.sub(r"\\\g<0>", name)


def sole_name(text: str) -> str | None:
    """Return the one metric that a selector is confined to, or None if it may take several.

    >>> sole_name("cpu"), sole_name('cpu{host="web-*"}'), sole_name("cpu_*"), sole_name("cpu|disk")
    ('cpu', 'cpu', None, None)
    """
    if not is_selector(text):
        return text
    first, *others = choices_of(names := _names_of(text))
    return None if others or len(first) > 1 or names.startswith("!") else first[0]


def name_under(text: str, labels: Mapping[str, str]) -> tuple[str, Mapping[str, str]]:
    """Give the name that a group has under a selector of several, and its other labels. All else stays as it is."""
    if NAME_LABEL not in labels or sole_name(text) is not None:
        return text, labels
    return labels[NAME_LABEL], {label: value for label, value in labels.items() if label != NAME_LABEL}


def names_end_with(text: str, ending: str) -> bool:
    """Say whether every name that a selector can take ends so."""
    names = _names_of(text)
    return not names.startswith("!") and all(choice[-1].endswith(ending) for choice in choices_of(names))


def _names_of(text: str) -> str:
    found = _NAME.match(text)
    assert found is not None
    if found.end() == len(text):
        return text
    names = found[0].rstrip()
    # The space that was cut off may have been made plain.
    return found[0][: len(names) + (len(names) - len(names.rstrip("\\"))) % 2] or "*"


def _spelt(choices: list[list[str]], special: str) -> str:
    return "|".join("*".join(re.sub(special, r"\\\g<0>", text) for text in choice) for choice in choices)


def _matcher(found: re.Match[str]) -> LabelMatcher:
    label, pattern = re.sub(r"(?s)\\(.)", r"\1", found["label"]), found["double"] or found["single"] or found["bare"]
    if "~" in found["operator"]:
        raise InvalidInput(
            f'A selector takes patterns, and no regular expressions. Write {label}="a|b*" or {label}!="a|b*", '
            "where * is any text and | separates choices."
        )
    return LabelMatcher.of(label, pattern or "", negated=found["operator"] == "!=")
