"""NumPy's functions on numbers. NumPy itself says which types each works in."""

from typing import Any

import numpy as np

from ..._core.code import RefusalError
from ..._core.paths import page
from ..._core.types import DType, cpp_type
from .values import BOOL, FLOAT, HALF, INT, SINGLE, UNKNOWN, Expr, convert, derived, join, number

COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
COMPARISONS |= {"greater": ">", "greater_equal": ">="}
SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//"}
SYMBOLS |= {"remainder": "%", "power": "**", "left_shift": "<<", "right_shift": ">>"}
SYMBOLS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "invert": "~"}
SYMBOLS |= {"negative": "-", "positive": "+", **COMPARISONS}
_UNSIGNED = np.dtype("u8")
_BITS = {"bitwise_and": "({} & {})", "bitwise_or": "({} | {})", "bitwise_xor": "({} ^ {})"}
_HELPERS = ("remainder", "floor_divide", "multiply", "minimum", "maximum")
_SAME_NAME = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "hypot", "fabs"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "rint"),
    *("copysign", "fmod", "fmin", "fmax"),
)
# Those of the C library, by NumPy's name.
C_NAMES = {name: name for name in _SAME_NAME} | {"absolute": "fabs", "power": "pow"}
C_NAMES |= {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}

# The code of each function, by the kind of its operands.
_CODE = {
    "b": _BITS
    | dict.fromkeys(("add", "maximum"), "({} | {})")
    | dict.fromkeys(("multiply", "minimum"), "({} & {})")
    | {"invert": "(!{})", "absolute": "{}"},
    "i": _BITS
    | {name: f"rk::py::{name}({{}}, {{}})" for name in (*_HELPERS, "add", "subtract", "power")}
    | {name: f"rk::py::{name}({{}}, {{}})" for name in ("left_shift", "right_shift")}
    | {name: f"rk::py::{name}({{}})" for name in ("negative", "absolute", "sign")}
    | {"invert": "(~{})", "fmod": "rk::py::truncated_remainder({}, {})"}
    | {"fmin": "rk::py::minimum({}, {})", "fmax": "rk::py::maximum({}, {})"}
    | dict.fromkeys(("positive", "floor", "ceil", "trunc"), "{}"),
    "f": {name: f"rk::py::{name}({{}}, {{}})" for name in _HELPERS}
    | {"add": "({} + {})", "subtract": "({} - {})", "divide": "({} / {})", "negative": "(-{})"}
    | {"positive": "{}", "sign": "rk::py::sign({})", "signbit": "signbit({})"},
}
_PLAIN = {"add": "({} + {})", "subtract": "({} - {})", "multiply": "({} * {})"}


def apply(name: str, *operands: Expr, by_python: bool) -> Expr:
    """With `by_python` it is an operator, and gives a Python number if it is given only those."""
    weak = by_python and all(number(operand).weak for operand in operands)
    if name in COMPARISONS and all(number(operand).type.kind in "biu" for operand in operands):
        return derived(_compare_integers(name, *operands), BOOL, *operands, weak=weak)
    if weak and name not in _BITS:
        operands = tuple(
            as_int(operand) if operand.dtype == BOOL else operand for operand in operands
        )
    *inputs, result = _resolve(name, operands, by_python)
    # Float16 is worked on as float32, and rounded.
    codes = [convert(operand, dtype) for operand, dtype in zip(operands, inputs, strict=True)]
    dtype, kind = inputs[0], inputs[0].kind.replace("u", "i")
    if dtype == HALF:
        dtype, codes = SINGLE, [f"float({code})" for code in codes]
    if name in COMPARISONS:
        pattern = f"({{}} {COMPARISONS[name]} {{}})"
    elif kind == "f" and name in C_NAMES:
        pattern = f"{C_NAMES[name]}{'f' * (dtype == SINGLE)}({', '.join(['{}'] * len(codes))})"
    elif weak and kind == "i" and name in _PLAIN:
        pattern = _PLAIN[name]
    elif not (pattern := _CODE.get(kind, {}).get(name, "")):
        raise RefusalError(
            f"{_spelled(name, by_python)} of {inputs[0]} is not supported; "
            f"{page('python-handlers')} lists what is"
        )
    code = pattern.format(*codes)
    if result.itemsize < 4 and name not in COMPARISONS:  # C++ would have widened it.
        code = f"({cpp_type(result)}){code}"
    natural = weak and name in ("add", "multiply") and all(each.natural for each in operands)
    return derived(code, result, *operands, weak=weak, natural=natural)


def _spelled(name: str, by_python: bool) -> str:
    return f"`{SYMBOLS[name]}`" if by_python and name in SYMBOLS else f"np.{name}"


def extreme(name: str, a: Expr, b: Expr) -> Expr:
    """Python's `min` or `max` of two, as "least" or "most", in a type that holds whichever wins."""
    for python, numpy in ((number(a), number(b)), (b, a)):
        if (
            python.dtype == INT
            and python.weak
            and python.known is not UNKNOWN
            and numpy.type.kind in "iu"
        ):
            limits = np.iinfo(numpy.type)
            if python.known > limits.max if name == "least" else python.known < limits.min:
                return derived(numpy.code, numpy.type, numpy, weak=numpy.weak)  # It always wins.
    common = _common(a, b)
    signed, unsigned = (b, a) if a.type == _UNSIGNED else (a, b)
    if unsigned.type == _UNSIGNED and signed.type.kind == "i" and not join(a, b):
        common = Expr("", INT if name == "least" else _UNSIGNED)
        code = f"rk::py::{name}_of_signs({convert(signed, INT)}, {unsigned.code})"
    else:
        code = f"rk::{name}({convert(a, common.type)}, {convert(b, common.type)})"
    facts = {"weak": common.weak, "among": common.among, "natural": a.natural and b.natural}
    return derived(code, common.type, a, b, **facts)


def _common(a: Expr, b: Expr) -> Expr:
    for python, numpy in ((a, b), (b, a)):
        narrow, is_python = numpy.among or numpy.type, python.weak and not python.among
        if not is_python or narrow not in (HALF, SINGLE) or _is_exact(python, narrow):
            continue
        if python.dtype == INT and not python.span:
            return Expr("", FLOAT)
        # A constant that the type can come near is meant for it, and is worked on in it.
        is_near = python.known is not UNKNOWN and _is_near(python.known, narrow)
        return Expr("", FLOAT, weak=numpy.weak or not is_near, among=narrow)
    if joined := join(a, b):
        return joined
    if a.weak != b.weak and (a if a.weak else b).dtype == INT:
        return Expr("", INT)  # NumPy would narrow the Python int, or refuse to.
    return Expr("", apply("add", a.but(among=None), b.but(among=None), by_python=True).type)


def _is_exact(python: Expr, dtype: DType) -> bool:
    if python.dtype == BOOL:
        return True
    if python.known is UNKNOWN:
        return (
            python.dtype == INT and bool(python.span) and max(map(abs, python.span or ())) <= 2048
        )
    with np.errstate(all="ignore"):
        return bool(float(dtype.type(python.known)) == python.known or python.known != python.known)


def _is_near(known: float, dtype: DType) -> bool:
    return float(np.finfo(dtype).tiny) <= abs(known) <= float(np.finfo(dtype).max)


def as_int(value: Expr) -> Expr:
    known = UNKNOWN if value.known is UNKNOWN else int(value.known)
    return derived(convert(value, INT), INT, value, weak=True, known=known, natural=value.natural)


def _resolve(name: str, operands: tuple[Expr, ...], by_python: bool) -> tuple[DType, ...]:
    is_mixed = not all(number(operand).weak for operand in operands)
    python: dict[str, Any] = {"i": int, "f": float}
    types = [
        python.get(o.type.kind, o.type)
        if o.weak and is_mixed
        else o.type
        if o.weak
        else o.among or o.type
        for o in operands
    ]
    try:
        return tuple(getattr(np, name).resolve_dtypes((*types, None)))
    except TypeError:
        given = " and ".join(map(str, operands))
        raise RefusalError(
            f"{_spelled(name, by_python)} cannot take {given}; convert first, as in np.int64(x)"
        ) from None


def _compare_integers(name: str, left: Expr, right: Expr) -> str:
    """By value, whatever their signs."""
    symbol, unsigned = COMPARISONS[name], np.dtype("u8")
    is_large = [
        side.dtype == unsigned or (side.known is not UNKNOWN and side.known >= 2**63)
        for side in (left, right)
    ]
    a, b = (
        convert(s, unsigned if large else INT)
        for s, large in zip((left, right), is_large, strict=True)
    )
    if is_large[0] == is_large[1]:
        return f"({a} {symbol} {b})"
    return (
        f"(rk::py::order({a}, {b}) {symbol} 0)"
        if is_large[1]
        else f"(0 {symbol} rk::py::order({b}, {a}))"
    )
