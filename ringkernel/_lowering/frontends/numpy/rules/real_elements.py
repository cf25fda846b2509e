"""NumPy's ufuncs on real nodes of the types that its loops take."""

import functools
import math
from collections.abc import Callable

from .... import graph as g
from ....arrays import elementwise
from ....arrays.elementwise import both, either, isinf, isnan
from ....graph import Node
from ..traced import bounds_of

_MOST_FACTORS = 8


def negated(x: Node) -> Node:
    return g.apply("invert", x)


def absolute(x: Node) -> Node:
    return x if x.dtype.kind in "bu" else g.apply("absolute", x)


def one_value(x: Node) -> float | None:
    """That which all of its elements have, if it is plain to see."""
    base = x.inputs[0] if x.kind == "view" else x
    value = g.known(base) if base.size == 1 else None
    return None if value is None else value.item()


def by_squaring(x: Node, count: int) -> Node:
    if count == 1:
        return x
    half = by_squaring(x, count // 2)
    return g.multiply(g.multiply(half, half), x) if count % 2 else g.multiply(half, half)


def power(x: Node, exponent: Node) -> Node:
    if x.dtype.kind == "i" and x.size and bounds_of(exponent)[0] < 0:
        holds = g.apply("less_equal", 0, exponent)
        exponent = g.check(exponent, holds, "an integer is raised to a negative power")
    if (value := one_value(exponent)) is None:
        return g.apply("power", x, exponent)
    if value in range(1, _MOST_FACTORS + 1):
        return by_squaring(x, int(value))
    return (
        elementwise.power(x, value) if value in (0, 0.5, -1, -2) else g.apply("power", x, exponent)
    )


def hypot(a: Node, b: Node) -> Node:
    """Scaled by a power of two where a square would leave the type's range."""
    limit = 2.0 ** (50 if a.dtype == g.FLOAT32 else 500)
    factor = 2.0 ** (90 if a.dtype == g.FLOAT32 else 600)
    larger = g.apply("maximum", absolute(a), absolute(b))
    is_large, is_small = g.apply("less", limit, larger), g.apply("less", larger, 1 / limit)
    one = g.constant(1, a.dtype)
    scale = g.where(is_large, 1 / factor, g.where(is_small, factor, one))
    back = g.where(is_large, factor, g.where(is_small, 1 / factor, one))
    squares = (elementwise.square(g.multiply(each, scale)) for each in (a, b))
    length = g.multiply(g.apply("sqrt", g.add(*squares)), back)
    return g.where(either(isinf(a), isinf(b)), math.inf, length)


def _cbrt(x: Node) -> Node:
    size = absolute(x)
    guess = g.apply("power", size, 1 / 3)
    # One of Newton's steps mends what rounding the third did.
    error = g.subtract(guess, g.divide(size, elementwise.square(guess)))
    root = g.where(isnan(error), guess, g.subtract(guess, g.divide(error, 3)))
    return g.apply("copysign", root, x)


def _ignoring_nan(name: str) -> Callable[[Node, Node], Node]:
    def choose(a: Node, b: Node) -> Node:
        best = g.apply(name, a, b)
        return g.where(isnan(a), b, g.where(isnan(b), a, best)) if a.dtype.kind == "f" else best

    return choose


def _compare(name: str, a: Node, b: Node) -> Node:
    if a.dtype == b.dtype:
        return g.apply(name, a, b)
    # One is int64 and the other uint64.
    is_negative = g.apply("less", a if a.dtype.kind == "i" else b, 0)
    as_unsigned = g.apply(name, g.cast(a, "u8"), g.cast(b, "u8"))
    holds_then = name == "not_equal" or (name != "equal" and a.dtype.kind == "i")
    return (
        either(is_negative, as_unsigned) if holds_then else both(negated(is_negative), as_unsigned)
    )


def _truths(name: str) -> Callable[..., Node]:
    return lambda *inputs: g.apply(name, *(g.cast(each, g.BOOL) for each in inputs))


def _rounding(name: str) -> Callable[[Node], Node]:
    return lambda x: g.apply(name, x) if x.dtype.kind == "f" else x


def _heaviside(x: Node, at_zero: Node) -> Node:
    step = g.where(g.apply("equal", x, 0), at_zero, g.cast(g.apply("less", 0, x), x.dtype))
    return g.where(isnan(x), x, step)


def _modf(x: Node) -> tuple[Node, Node]:
    whole = g.apply("trunc", x)
    return g.apply("copysign", g.where(isinf(x), 0, g.subtract(x, whole)), x), whole


def _logaddexp2(a: Node, b: Node) -> Node:
    gap = g.where(g.apply("equal", a, b), 0, absolute(g.subtract(a, b)))
    rest = g.apply("log1p", g.apply("exp2", g.apply("negative", gap)))
    return g.add(g.apply("maximum", a, b), g.multiply(rest, 1 / math.log(2)))


def _reciprocal(x: Node) -> Node:
    return g.divide(1, x) if x.dtype.kind == "f" else elementwise.truncated_divide(1, x)


def _ldexp(x: Node, exponent: Node) -> Node:
    """In three steps, since the whole factor may be beyond the type when the result is not."""
    most = 126 if x.dtype == g.FLOAT32 else 1022
    rest = g.cast(elementwise.clip(exponent, -3 * most, 3 * most), x.dtype)
    for _ in range(3):
        step = elementwise.clip(rest, -most, most)
        x, rest = g.multiply(x, g.apply("exp2", step)), g.subtract(rest, step)
    return x


def _bitwise_count(x: Node) -> Node:
    bits = g.cast(g.cast(absolute(x), f"u{x.dtype.itemsize}"), "u8")
    for width, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        halves = (bits, g.apply("right_shift", bits, width))
        bits = g.add(*(g.apply("bitwise_and", each, mask) for each in halves))
    return g.cast(g.apply("right_shift", g.multiply(bits, 0x0101010101010101), 56), "u1")


def _gcd(a: Node, b: Node) -> Node:
    shape, unsigned = g.broadcast_shapes(a.shape, b.shape), f"u{a.dtype.itemsize}"

    def goes_on(x: Node, y: Node) -> list[Node]:
        return [g.reduce("maximum", g.cast(y, g.BOOL)), x, y]

    def turn(carried: list[Node]) -> list[Node]:
        _, x, y = carried
        return goes_on(g.where(g.cast(y, g.BOOL), y, x), g.apply("remainder", x, y))

    first = (g.broadcast_to(g.cast(absolute(each), unsigned), shape) for each in (a, b))
    return g.cast(g.while_loop(goes_on(*first), turn)[1], a.dtype) if math.prod(shape) else a


_SAME_NAMES = """subtract divide floor_divide remainder fmod maximum minimum negative copysign
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift rint sqrt exp exp2 expm1 log
    log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh
    arctanh"""
_COMPARISONS = ("equal", "not_equal", "less", "less_equal")

REAL: dict[str, Callable[..., Node | tuple[Node, Node]]] = {
    **{name: functools.partial(g.apply, name) for name in _SAME_NAMES.split()},
    **{name: functools.partial(_compare, name) for name in _COMPARISONS},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    "greater": lambda a, b: _compare("less", b, a),
    "greater_equal": lambda a, b: _compare("less_equal", b, a),
    "add": lambda a, b: either(a, b) if a.dtype == g.BOOL else g.add(a, b),
    "multiply": lambda a, b: both(a, b) if a.dtype == g.BOOL else g.multiply(a, b),
    "divmod": lambda a, b: (g.apply("floor_divide", a, b), g.apply("remainder", a, b)),
    "power": power,
    "float_power": power,
    "square": elementwise.square,
    "reciprocal": _reciprocal,
    "cbrt": _cbrt,
    "hypot": hypot,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "absolute": absolute,
    "fabs": absolute,
    "sign": lambda x: elementwise.sign(x, keeps_nan=True),
    "signbit": lambda x: g.apply("less", g.apply("copysign", 1, x), 0),
    "heaviside": _heaviside,
    "modf": _modf,
    "ldexp": _ldexp,
    "bitwise_count": _bitwise_count,
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "logaddexp": elementwise.logaddexp,
    "logaddexp2": _logaddexp2,
    "deg2rad": lambda x: g.multiply(x, math.pi / 180),
    "radians": lambda x: g.multiply(x, math.pi / 180),
    "rad2deg": lambda x: g.multiply(x, 180 / math.pi),
    "degrees": lambda x: g.multiply(x, 180 / math.pi),
    "isnan": isnan,
    "isinf": isinf,
    "isfinite": elementwise.isfinite,
    "logical_and": _truths("bitwise_and"),
    "logical_or": _truths("bitwise_or"),
    "logical_xor": _truths("bitwise_xor"),
    "logical_not": _truths("invert"),
    "gcd": _gcd,
    "lcm": lambda a, b: g.multiply(g.apply("floor_divide", absolute(a), _gcd(a, b)), absolute(b)),
}
