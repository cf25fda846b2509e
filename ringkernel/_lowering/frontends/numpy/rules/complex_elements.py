"""NumPy's ufuncs on complex values. A part that is zero still takes part in the arithmetic, since
the sign of a zero decides between an angle of pi and one of minus pi."""

import math
from collections.abc import Callable

from .... import graph as g
from ....arrays.elementwise import both, either, isfinite, isinf, isnan, square
from ....graph import Node
from ..traced import Parts, cast_parts
from .real_elements import absolute, hypot, negated, one_value

_MOST_FACTORS = 100  # NumPy's own limit for powers by products.


def _is_zero(x: Node) -> bool:
    return one_value(x) == 0


def _negative(x: Node) -> Node:
    return g.apply("negative", x)


def multiply(a: Parts, b: Parts) -> Parts:
    real = g.subtract(g.multiply(a[0], b[0]), g.multiply(a[1], b[1]))
    return real, g.add(g.multiply(a[0], b[1]), g.multiply(a[1], b[0]))


def divide(a: Parts, b: Parts) -> Parts:
    """By Smith's method, as NumPy does."""
    if _is_zero(b[1]):
        zero = g.multiply(b[1], g.apply("copysign", 1, b[0]))
        return _scaled(multiply(a, (_one(a)[0], _negative(zero))), g.divide(1, b[0]))
    is_flat = g.apply("less_equal", absolute(b[1]), absolute(b[0]))
    large, small = g.where(is_flat, b[0], b[1]), g.where(is_flat, b[1], b[0])
    ratio = g.where(g.apply("equal", large, 0), small, g.divide(small, large))
    scale = g.divide(1, g.add(large, g.multiply(small, ratio)))
    x, y = g.where(is_flat, a[0], a[1]), g.where(is_flat, a[1], a[0])
    real, turned = g.add(x, g.multiply(y, ratio)), g.multiply(x, ratio)
    imaginary = g.where(is_flat, g.subtract(y, turned), g.subtract(turned, y))
    return g.multiply(real, scale), g.multiply(imaginary, scale)


def _one(z: Parts) -> Parts:
    return g.constant(1, z[0].dtype), g.constant(0, z[0].dtype)


def _scaled(z: Parts, factor: g.Operand) -> Parts:
    return tuple(g.multiply(part, factor) for part in z)


def _exp(z: Parts) -> Parts:
    turn = (g.apply("cos", z[1]), g.apply("sin", z[1]))
    real, imaginary = _scaled(turn, g.apply("exp", z[0]))
    return real, g.where(g.apply("equal", z[1], 0), z[1], imaginary)


def _log(z: Parts) -> Parts:
    return g.apply("log", hypot(*z)), g.apply("arctan2", z[1], z[0])


def _sqrt(z: Parts) -> Parts:
    large = g.apply("sqrt", g.add(g.multiply(hypot(*z), 0.5), g.multiply(absolute(z[0]), 0.5)))
    small = g.where(g.apply("equal", large, 0), 0, g.divide(absolute(z[1]), g.add(large, large)))
    is_left = g.apply("less", z[0], 0)
    return g.where(is_left, small, large), g.apply("copysign", g.where(is_left, large, small), z[1])


def _is_nothing(z: Parts) -> Node:
    return negated(cast_parts(z, g.BOOL)[0])


def _whole_power(z: Parts, count: int) -> Parts:
    if count <= 1:
        return (
            z if count == 1 else _one(z) if not count else divide(_one(z), _whole_power(z, -count))
        )
    half = _whole_power(z, count // 2)
    return multiply(multiply(half, half), z) if count % 2 else multiply(half, half)


def _power(z: Parts, exponent: Parts) -> Parts:
    count = one_value(exponent[0])
    if _is_zero(exponent[1]) and count is not None:
        if count % 1 == 0 and abs(count) < _MOST_FACTORS:
            return _whole_power(z, int(count))
        if count == 0.5:
            return _sqrt(z)
    of_zero = g.where(g.apply("less", 0, exponent[0]), g.constant(0, z[0].dtype), math.nan)
    return tuple(
        g.where(_is_nothing(exponent), one, g.where(_is_nothing(z), of_zero, part))
        for one, part in zip(_one(z), _exp(multiply(exponent, _log(z))), strict=True)
    )


def _product(first: str, x: Node, second: str, y: Node) -> Node:
    return g.multiply(g.apply(first, x), g.apply(second, y))


def _tanh(z: Parts) -> Parts:
    x, y = g.apply("tanh", z[0]), g.apply("tan", z[1])
    return divide((x, y), (g.constant(1, x.dtype), g.multiply(x, y)))


def _sign(z: Parts) -> Parts:
    return tuple(g.where(_is_nothing(z), 0, g.divide(part, hypot(*z))) for part in z)


def _equal(a: Parts, b: Parts) -> Node:
    return both(g.apply("equal", a[0], b[0]), g.apply("equal", a[1], b[1]))


def _truths(name: str) -> Callable[..., Parts]:
    return lambda *inputs: (g.apply(name, *(cast_parts(each, g.BOOL)[0] for each in inputs)),)


COMPLEX: dict[str, Callable[..., Parts]] = {
    "add": lambda a, b: tuple(map(g.add, a, b)),
    "subtract": lambda a, b: tuple(map(g.subtract, a, b)),
    "multiply": multiply,
    "divide": divide,
    "negative": lambda z: tuple(map(_negative, z)),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], _negative(z[1])),
    "absolute": lambda z: (hypot(*z),),
    "sign": _sign,
    "square": lambda z: (g.subtract(*map(square, z)), g.multiply(g.multiply(*z), 2)),
    "reciprocal": lambda z: divide(_one(z), z),
    "power": _power,
    "float_power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(_scaled(z, math.log(2))),
    "log": _log,
    "log2": lambda z: _scaled(_log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(_log(z), 1 / math.log(10)),
    "sin": lambda z: (_product("sin", z[0], "cosh", z[1]), _product("cos", z[0], "sinh", z[1])),
    "cos": lambda z: (
        _product("cos", z[0], "cosh", z[1]),
        _negative(_product("sin", z[0], "sinh", z[1])),
    ),
    "sinh": lambda z: (_product("sinh", z[0], "cos", z[1]), _product("cosh", z[0], "sin", z[1])),
    "cosh": lambda z: (_product("cosh", z[0], "cos", z[1]), _product("sinh", z[0], "sin", z[1])),
    "tanh": _tanh,
    "tan": lambda z: _tanh(z[::-1])[::-1],
    "rint": lambda z: tuple(g.apply("rint", part) for part in z),
    "equal": lambda a, b: (_equal(a, b),),
    "not_equal": lambda a, b: (negated(_equal(a, b)),),
    "isnan": lambda z: (either(*map(isnan, z)),),
    "isinf": lambda z: (either(*map(isinf, z)),),
    "isfinite": lambda z: (both(*map(isfinite, z)),),
    "logical_and": _truths("bitwise_and"),
    "logical_or": _truths("bitwise_or"),
    "logical_xor": _truths("bitwise_xor"),
    "logical_not": _truths("invert"),
}
