"""Operations on numbers and conditions, one value at a time. NaN is null, and a condition is 0 or 1."""

import math

import numpy as np

from askew.data.arrays import Floats
from askew.data.kernel import kernel

_NAMES = (
    "is_null coalesce if and or least greatest not equal less at_most add subtract multiply divide mod power log "
    "atan2 round abs sign floor ceil sqrt exp ln radians degrees sin cos tan asin acos atan"
)
CODES = {name: code for code, name in enumerate(_NAMES.split())}
(
    _IS_NULL, _COALESCE, _IF, _AND, _OR, _LEAST, _GREATEST, _NOT, _EQUAL, _LESS, _AT_MOST, _ADD, _SUBTRACT, _MULTIPLY,
    _DIVIDE, _MOD, _POWER, _LOG, _ATAN2, _ROUND, _ABS, _SIGN, _FLOOR, _CEIL, _SQRT, _EXP, _LN, _RADIANS, _DEGREES,
    _SIN, _COS, _TAN, _ASIN, _ACOS, _ATAN,
) = CODES.values()  # fmt: skip


@kernel
def operate(code: int, a: float, b: float, c: float) -> float:
    """Pass any number that is not NaN for an argument that the operation does not take."""
    if code == _IS_NULL:
        return 1.0 * math.isnan(a)
    if code == _COALESCE:
        return b if math.isnan(a) else a
    if code == _IF:
        return b if a == 1 else c
    if code == _AND:
        return 0.0 if a == 0 or b == 0 else a * b
    if code == _OR:
        return 1.0 if a == 1 or b == 1 else a * b
    if code == _LEAST:
        return b if math.isnan(a) or b < a else a
    if code == _GREATEST:
        return b if math.isnan(a) or b > a else a
    if math.isnan(a) or math.isnan(b):
        return math.nan
    result = _compute(code, a, b)
    return result if math.isfinite(result) else math.nan


@kernel
def _compute(code: int, a: float, b: float) -> float:
    if code == _NOT:
        return 1 - a
    if code == _EQUAL:
        return 1.0 * (a == b)
    if code == _LESS:
        return 1.0 * (a < b)
    if code == _AT_MOST:
        return 1.0 * (a <= b)
    if code == _ADD:
        return a + b
    if code == _SUBTRACT:
        return a - b
    if code == _MULTIPLY:
        return a * b
    if code == _DIVIDE:
        return a / b
    if code == _MOD:
        return float(np.fmod(a, b))
    if code == _POWER:
        return math.pow(a, b)
    if code == _LOG:
        # In base 10 the quotient would miss whole numbers: log(1000) must be 3.
        return math.log10(b) if a == 10 else math.log2(b) / math.log2(a) if a > 0 else math.nan
    if code == _ATAN2:
        return math.atan2(a, b)
    if code == _ROUND:
        scale = math.pow(10.0, np.trunc(b))
        return math.copysign(np.floor(abs(a) * scale + 0.5) / scale, a)
    return _of_one(code, a)


@kernel
def _of_one(code: int, a: float) -> float:
    if code == _ABS:
        return abs(a)
    if code == _SIGN:
        return float(np.sign(a))
    if code == _FLOOR:
        return float(np.floor(a))
    if code == _CEIL:
        return float(np.ceil(a))
    if code == _SQRT:
        return math.sqrt(a)
    if code == _EXP:
        return math.exp(a)
    if code == _LN:
        return math.log(a)
    if code == _RADIANS:
        return math.radians(a)
    if code == _DEGREES:
        return math.degrees(a)
    if code == _SIN:
        return math.sin(a)
    if code == _COS:
        return math.cos(a)
    if code == _TAN:
        return math.tan(a)
    if code == _ASIN:
        return math.asin(a)
    if code == _ACOS:
        return math.acos(a)
    return math.atan(a)


@kernel
def _operate_on_rows(code: int, a: Floats, b: Floats, c: Floats, results: Floats) -> None:
    for row in range(len(results)):
        results[row] = operate(code, a[row], b[row], c[row])


def apply(op: str, *columns: Floats) -> Floats:
    results = np.empty(len(columns[0]))
    a, b, c = (*columns, columns[0], columns[0])[:3]
    _operate_on_rows(CODES[op], a, b, c, results)
    return results
