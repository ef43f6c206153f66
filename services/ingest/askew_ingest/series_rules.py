"""What a series' name and labels may be."""

from collections.abc import Sequence

import numpy as np

from askew.data.arrays import Array, Ints
from askew.data.kernel import kernel
from askew.data.samples import RESERVED_LABELS
from askew.data.spellings import END, joined

LONGEST_NAME = 255
LONGEST_LABEL_VALUE = 1024
MOST_LABELS = 32

# Of several problems, the first in this order is told.
_METRIC, _COUNT, _NAME, _VALUE, _FORM, SOUND = range(6)
PROBLEMS = {
    _METRIC: f"The metric's name must be 1 to {LONGEST_NAME} characters long, and hold no U+0000.",
    _COUNT: f"A series may have at most {MOST_LABELS} labels.",
    _NAME: f"A label's name must be 1 to {LONGEST_NAME} characters, and not {', '.join(RESERVED_LABELS)}.",
    _VALUE: f"A label's value may be at most {LONGEST_LABEL_VALUE} characters long.",
    # Any other spelling would make two series of one.
    _FORM: "In a spelling each label must come once, in order of name, and have a value.",
}
# The byte between parts is the only one above it.
(_END,) = END
_RESERVED = np.frombuffer(joined(map(str.encode, RESERVED_LABELS)), np.uint8)


def is_name(text: str) -> bool:
    return 0 < len(text) <= LONGEST_NAME and "\0" not in text


def verdicts_on(spellings: Sequence[bytes]) -> Ints:
    """Give SOUND, or a key of PROBLEMS, for each. None may hold the byte that `joined` puts between them."""
    verdicts = np.empty(len(spellings), np.int64)
    _judge(np.frombuffer(joined(spellings), np.uint8), _RESERVED, verdicts)
    return verdicts


@kernel
def _judge(text: Array, reserved: Array, out_verdicts: Ints) -> None:
    at = 0
    for row in range(len(out_verdicts)):
        verdict, parts, last_name, goes_on = SOUND, 0, 0, True
        while goes_on:
            start, characters, has_zero = at, 0, False
            while text[at] < _END:
                characters += text[at] & 0xC0 != 0x80
                has_zero |= text[at] == 0
                at += 1
            if parts == 0:
                verdict = _METRIC if has_zero or not 0 < characters <= LONGEST_NAME else verdict
            elif parts % 2:
                if not 0 < characters <= LONGEST_NAME or _is_among(text, start, reserved):
                    verdict = min(verdict, _NAME)
                elif last_name and _compare(text, last_name, text, start) >= 0:
                    verdict = min(verdict, _FORM)
                last_name = start
            elif not 0 < characters <= LONGEST_LABEL_VALUE:
                verdict = min(verdict, _VALUE if characters else _FORM)
            parts, goes_on, at = parts + 1, text[at] != _END, at + 1
        out_verdicts[row] = min(verdict, _COUNT if parts // 2 > MOST_LABELS else SOUND, SOUND if parts % 2 else _FORM)


@kernel
def _is_among(text: Array, start: int, names: Array) -> bool:
    found = False
    for at in range(len(names)):
        if at == 0 or names[at - 1] == _END:
            found |= _compare(text, start, names, at) == 0
    return found


@kernel
def _compare(one: Array, at: int, other: Array, other_at: int) -> int:
    """Give a number below 0 if the first part sorts first. UTF-8 sorts as its characters do."""
    while one[at] == other[other_at] and one[at] < _END:
        at, other_at = at + 1, other_at + 1
    left, right = np.int64(one[at]), np.int64(other[other_at])
    return int((left if left < _END else -1) - (right if right < _END else -1))
