"""Inputs that are nearly sound, for whatever reads bytes or text from outside. ASKEW_FUZZ_TIMES tries more."""

import math
import os
from contextlib import contextmanager, suppress
from functools import wraps

import numba
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from askew.errors import AskewError

TIMES = int(os.environ.get("ASKEW_FUZZ_TIMES") or 1)
TEXTS = ["", "\0", "*", "^a$", "é", "timestamp", "value", "metric", "a.b", "\\", "{", '"', "\n", "x" * 1100, "٣"]
_DOUBLES = [0.0, -1.0, 1.0, 0.5, 1e-320, 3e38, -1e308, 1e308, math.inf, -math.inf, math.nan]
_INTEGERS = [0, 1, 2, 3, 7, 64, 4097, 10**6, 2**31 - 1, 2**32 - 1, 1772442 * 10**12, 2**62, 2**63 - 1, 2**64 - 1]
_RANGES = {
    Field.CPPTYPE_INT32: range(-(2**31), 2**31),
    Field.CPPTYPE_INT64: range(-(2**63), 2**63),
    Field.CPPTYPE_UINT32: range(2**32),
    Field.CPPTYPE_UINT64: range(2**64),
    Field.CPPTYPE_ENUM: range(-1, 20),
}


def fuzz(examples, allowed=AskewError, **strategies):
    """The test may end in a result or in an error that is allowed, and in nothing else."""

    def decorate(test):
        @wraps(test)
        def attempt(*args, **keywords):
            with suppress(allowed):
                test(*args, **keywords)
                event("read")

        options = {"max_examples": examples * TIMES, "derandomize": TIMES == 1, "suppress_health_check": HealthCheck}
        return settings(**options)(given(**strategies)(attempt))

    return decorate


@st.composite
def damaged(draw, sound, pieces=()):
    """One of some texts or bytes, with a few stretches cut out, repeated or replaced."""
    whole, chance = draw(st.sampled_from(sound)), draw(st.randoms(use_true_random=True))
    anything = st.text(max_size=3) if isinstance(whole, str) else st.binary(min_size=1, max_size=2)
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        at, other = chance.randint(0, len(whole)), chance.randint(0, len(whole))
        new = draw(anything) if chance.random() < 0.3 else chance.choice([*pieces, whole[:0], whole[other:][:20]])
        whole = whole[:at] + new + whole[at + chance.choice([0, 1, 3, len(new)] * 5 + [10**9]) :]
    return whole


def altered(message, chance):
    """Copy a message, with extreme values in a few fields. It still parses, so it gets further than damaged bytes."""
    copy = type(message).FromString(message.SerializeToString())
    for _ in range(chance.randint(1, 3)):
        places = list(_places(copy))
        filled = [(part, field) for part, field in places if field in dict(part.ListFields())]
        _alter(*chance.choice(filled if filled and chance.random() < 0.8 else places), chance)
    return copy


def _places(message):
    yield from ((message, field) for field in message.DESCRIPTOR.fields)
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for part in value if field.is_repeated else [value]:
                yield from _places(part)


def _alter(message, field, chance):
    value = getattr(message, field.name)
    if chance.random() < 0.1:
        message.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name
        if not entry["value"].message_type:
            value[_extreme(entry["key"], chance)] = _extreme(entry["value"], chance)
    elif field.is_repeated and value and chance.random() < 0.1:
        del value[chance.randrange(len(value))]
    elif field.message_type:
        (value.add() if field.is_repeated else value).SetInParent()
    elif not field.is_repeated:
        setattr(message, field.name, _extreme(field, chance))
    elif value and chance.random() < 0.9:
        value[chance.randrange(len(value))] = _extreme(field, chance)
    else:
        value.append(_extreme(field, chance))


def _extreme(field, chance):
    if field.cpp_type in _RANGES:
        return chance.choice([one for size in _INTEGERS for one in (size, -size) if one in _RANGES[field.cpp_type]])
    if field.cpp_type == Field.CPPTYPE_STRING:
        return chance.choice(TEXTS) if field.type == Field.TYPE_STRING else chance.randbytes(chance.randint(0, 20))
    return chance.random() < 0.5 if field.cpp_type == Field.CPPTYPE_BOOL else chance.choice(_DOUBLES)


CHANCE = st.randoms(use_true_random=True)


@contextmanager
def checking_bounds(*modules):
    """Compile these modules' kernels again, so that an index outside an array raises."""
    with pytest.MonkeyPatch.context() as patch:
        checked = {}
        for module in modules:
            for name, value in list(vars(module).items()):
                if function := getattr(value, "py_func", None):
                    kernel = checked.setdefault(function, numba.njit(boundscheck=True, error_model="numpy")(function))
                    patch.setattr(module, name, kernel)
        yield
