"""Arithmetic of Python's own numbers. What would raise an exception fails the message.

An int has 64 bits, and a result that needs more fails the message too. The exception is a sum with
a term that is known to be small: a counter would take centuries to get there.
"""

import functools
from typing import Any

import numpy as np

from ....._core.code import RefusalError
from .... import graph as g
from ....arrays.elementwise import both, either, isfinite, isinf
from ....graph import FLOAT64, INT64, Node
from ..traced import Parts, Traced, as_traced, ask, bounds_of, cast_parts, parts_as
from ..traced.conversion import fitted
from ..traced.integers import bounds_after, is_within, limits_of
from .real_elements import absolute, negated, one_value
from .ufuncs import elements

_LIMITS, _SMALL = limits_of(INT64), (-(2**32), 2**32)
_TOO_LARGE = "a Python integer needs more than 64 bits"
_DIVISIONS = ("divide", "floor_divide", "remainder")
_MOST_DIGITS = 10  # Ten to this power times half of a float's digits is still exact.


def number(*parts: Node) -> Traced:
    return Traced.of(*parts, kind="python")


def operate(function: Any, name: str, *operands: Any) -> Traced:
    """One of Python's operators, which does what the ufunc `name` does."""
    samples = [each.python_type(1) if isinstance(each, Traced) else each for each in operands]
    if name in ("power", "left_shift"):  # With the real exponent, Python might never finish.
        samples[1] = type(samples[1])(1)
    result = np.dtype(type(ask(function, *samples)))
    dtype = np.result_type(*map(type, samples), *[result] * (result.kind != "b"))
    if name == "power" and dtype == INT64 and _is_negative(operands[1]):
        dtype = FLOAT64
    inputs = [parts_as(as_traced(x) if dtype == INT64 else x, dtype) for x in operands]
    if name in _DIVISIONS:
        inputs[1] = _checked(inputs[1], _is_not_zero(operands[1]), "division by zero")
    if name in ("left_shift", "right_shift") and bounds_of(inputs[1][0])[0] < 0:
        holds = g.apply("less_equal", 0, inputs[1][0])
        inputs[1] = _checked(inputs[1], holds, "a shift count is negative")
    if name == "power" and dtype.kind != "i":
        return number(*_power(*inputs))
    (made,) = elements(name, *inputs)
    if made[0].dtype == INT64 and (fits := _fits(name, made[0], *(x for (x,) in inputs))):
        made = _checked(made, fits, _TOO_LARGE)
    return number(*made)


def _checked(parts: Parts, holds: Node, problem: str) -> Parts:
    return g.check(parts[0], holds, problem), *parts[1:]


def _is_negative(value: Any) -> bool:
    """Or at times zero, as in `2**-i`, where the float is equal to Python's 1."""
    low, high = bounds_of(value.node) if isinstance(value, Traced) else (value, value)
    return bool(low < 0 and high <= 0)


def _is_not_zero(value: Any) -> Node:
    if not isinstance(value, Traced):
        return g.constant(value != 0)
    if value.dtype.kind in "bi" and not is_within((0, 0), bounds_of(value.node)):
        return g.constant(True)
    return cast_parts(value.parts, g.BOOL)[0]


def _fits(name: str, result: Node, a: Node, b: Node | None = None) -> Node | None:
    """Whether the result is exact, or None if that needs no check."""
    if b is None or name not in ("add", "subtract", "multiply", "left_shift", "power"):
        return None
    bounds = bounds_of(a), bounds_of(b)
    if (exact := bounds_after(name, *bounds)) and is_within(exact, _LIMITS):
        return None
    if name in ("add", "subtract"):
        if any(is_within(each, _SMALL) for each in bounds):
            return None
        has_fallen = g.apply("less", result, a)
        return g.apply("equal", has_fallen, g.apply("less", *((b, 0) if name == "add" else (0, b))))
    if name == "left_shift":
        return g.apply("equal", g.apply("right_shift", result, b), a)
    if name == "power" and max(map(abs, bounds[0])) ** min(abs(bounds[1][1]), 64) <= _LIMITS[1]:
        return None
    for x, factor in ((a, one_value(b)), (b, one_value(a))) if name == "multiply" else ():
        if factor:
            most = _LIMITS[1] // abs(int(factor))
            return both(g.apply("less_equal", -most, x), g.apply("less_equal", x, most))
    estimate = g.apply(name, g.cast(a, FLOAT64), g.cast(b, FLOAT64))
    return g.apply("less", absolute(estimate), 2.0**63 - 2.0**16)


def _power(base: Parts, exponent: Parts) -> Parts:
    (made,) = elements("power", base, exponent)
    value = one_value(exponent[0])
    if value is not None and value >= 0 and value % 1 == 0:
        return made
    are_finite = functools.reduce(both, map(isfinite, (*base, *exponent)))
    holds = either(functools.reduce(both, map(isfinite, made)), negated(are_finite))
    return _checked(made, holds, "a power is complex, too large, or a division by zero")


def _single(x: Any, convert: Any) -> Traced:
    ask(convert, x)
    return number(*(g.reshape(part, ()) for part in as_traced(x).parts))


def to_float(x: Any) -> Node:
    if not isinstance(x, Traced):
        return g.constant(ask(float, x))
    return cast_parts(_single(x, float).parts, FLOAT64)[0]


def to_int(x: Any) -> Node:
    return cast_parts((fitted(_single(x, int).parts[0], INT64),), INT64)[0]


def to_bool(x: Any) -> Node:
    return cast_parts(_single(x, bool).parts, g.BOOL)[0]


def rounded(x: Node, digits: int) -> Node:
    """As `round(x, digits)`, which looks at the float's exact value to break a seeming tie."""
    if not 0 <= digits <= _MOST_DIGITS:
        raise RefusalError(f"round takes 0 to {_MOST_DIGITS} digits: use np.round for {digits}")
    scale = 10.0**digits
    product = g.multiply(x, scale)
    below = g.apply("floor", product)
    tie, high = g.add(below, 0.5), g.cast(g.cast(x, g.FLOAT32), FLOAT64)
    excess = g.add(g.subtract(g.multiply(high, scale), tie), g.multiply(g.subtract(x, high), scale))
    nearest = g.add(below, g.cast(g.apply("less", 0, excess), FLOAT64))
    whole = g.where(g.apply("equal", excess, 0), g.apply("rint", tie), nearest)
    result = g.apply("copysign", g.divide(whole, scale), x)
    return g.where(g.apply("less", absolute(product), 2.0**52), result, x)


def in_domain(name: str, result: Node, *inputs: Node) -> Node:
    """The result of a function of `math`, which raises where NumPy's gives a NaN or an infinity."""
    x = inputs[0]
    if name == "sqrt":
        fails = g.apply("less", x, 0)
    elif name in ("log", "log2", "log10", "log1p"):
        fails = g.apply("less_equal", x, -(name == "log1p"))
    elif name in ("sin", "cos", "tan"):
        fails = isinf(x)
    elif name in ("asin", "acos", "atanh"):
        fails = g.apply("less_equal" if name == "atanh" else "less", 1, absolute(x))
    elif name == "acosh":
        fails = g.apply("less", x, 1)
    elif name in ("fmod", "remainder"):
        is_undefined = either(isinf(x), g.apply("equal", inputs[1], 0))
        fails = functools.reduce(both, (g.apply("equal", y, y) for y in inputs), is_undefined)
    elif name in ("exp", "exp2", "expm1", "sinh", "cosh", "pow", "lgamma"):
        fails = functools.reduce(both, map(isfinite, inputs), negated(isfinite(result)))
    else:
        return result
    return g.check(result, negated(fails), f"math.{name} has no result for its argument")
