"""The functions of single elements that a graph can have: in NumPy, in C++, and what they cost."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.convert import Array
from ..._core.halves import HALVES, from_bits, to_bits
from ..._core.types import DType


class Function(NamedTuple):
    numpy: Callable[..., Any]
    cpp: str  # With {0} and {1} for its arguments.
    kinds: str  # Of the types that it takes, as NumPy names them.
    cycles: int  # An estimate of how long a thread waits for it.
    gives_bool: bool = False


def _by_element(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.vectorize(function, otypes=["f8"])(x).astype(x.dtype)


def _lgamma(x: float) -> float:
    return math.inf if x <= 0 and x % 1 == 0 else math.lgamma(x)


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, whole)


def _threefry(key: Array, counter: Array) -> Any:
    """Threefry-2x32 with 20 rounds, from Salmon and others, "Parallel random numbers: as easy as
    1, 2, 3". The low half of each number is its first word."""
    half = np.uint64(32)
    keys = [key.astype("u4"), (key >> half).astype("u4")]
    keys.append(keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA))
    a, b = counter.astype("u4") + keys[0], (counter >> half).astype("u4") + keys[1]
    for n in range(1, 6):
        for bits in (13, 15, 26, 6) if n % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << np.uint32(bits) | b >> np.uint32(32 - bits)) ^ a
        a, b = a + keys[n % 3], b + keys[(n + 1) % 3] + np.uint32(n)
    return b.astype("u8") << half | a.astype("u8")


def _of_floats(cpp: str, numpy: Callable[..., Any], cycles: int) -> Function:
    return Function(numpy, f"{cpp}({{0}})", "f", cycles)


FUNCTIONS = {
    "add": Function(np.add, "add({0}, {1})", "iuf", 4),
    "subtract": Function(np.subtract, "subtract({0}, {1})", "iuf", 4),
    "multiply": Function(np.multiply, "multiply({0}, {1})", "iuf", 4),
    "divide": Function(np.divide, "{0} / {1}", "f", 50),
    # An integer divided by zero gives zero.
    "floor_divide": Function(np.floor_divide, "py::floor_divide({0}, {1})", "iuf", 150),
    "remainder": Function(np.remainder, "py::remainder({0}, {1})", "iuf", 150),
    "fmod": Function(np.fmod, "truncated_remainder({0}, {1})", "iuf", 150),
    "power": Function(_power, "power({0}, {1})", "iuf", 200),
    "maximum": Function(np.maximum, "maximum({0}, {1})", "biuf", 6),
    "minimum": Function(np.minimum, "minimum({0}, {1})", "biuf", 6),
    "fmin": Function(np.fmin, "fmin({0}, {1})", "f", 6),  # It passes over a NaN.
    "negative": Function(np.negative, "negative({0})", "iuf", 2),
    "absolute": Function(np.absolute, "absolute({0})", "iuf", 2),
    "copysign": Function(np.copysign, "copysign({0}, {1})", "f", 4),
    "arctan2": Function(np.arctan2, "atan2({0}, {1})", "f", 150),
    "equal": Function(np.equal, "{0} == {1}", "biuf", 4, True),
    "not_equal": Function(np.not_equal, "{0} != {1}", "biuf", 4, True),
    "less": Function(np.less, "{0} < {1}", "biuf", 4, True),
    "less_equal": Function(np.less_equal, "{0} <= {1}", "biuf", 4, True),
    "bitwise_and": Function(np.bitwise_and, "{0} & {1}", "biu", 4),
    "bitwise_or": Function(np.bitwise_or, "{0} | {1}", "biu", 4),
    "bitwise_xor": Function(np.bitwise_xor, "{0} ^ {1}", "biu", 4),
    "invert": Function(np.invert, "invert({0})", "biu", 4),
    "left_shift": Function(np.left_shift, "py::left_shift({0}, {1})", "iu", 8),
    "right_shift": Function(np.right_shift, "py::right_shift({0}, {1})", "iu", 8),
    # Random bits, from a key and a counter. A narrower type gets those of uint64, cut short.
    "threefry": Function(
        lambda *both: _threefry(*(x.astype("u8") for x in both)), "threefry({0}, {1})", "u", 330
    ),
    "floor": _of_floats("floor", np.floor, 12),
    "ceil": _of_floats("ceil", np.ceil, 12),
    "trunc": _of_floats("trunc", np.trunc, 12),
    "rint": _of_floats("rint", np.rint, 12),
    "sqrt": _of_floats("sqrt", np.sqrt, 50),
    "rsqrt": _of_floats("inverse_root", lambda x: 1 / np.sqrt(x), 30),
    "exp": _of_floats("exp", np.exp, 45),
    "exp2": _of_floats("exp2", np.exp2, 30),
    "expm1": _of_floats("expm1", np.expm1, 80),
    "log": _of_floats("log", np.log, 80),
    "log2": _of_floats("log2", np.log2, 80),
    "log10": _of_floats("log10", np.log10, 80),
    "log1p": _of_floats("log1p", np.log1p, 90),
    "sigmoid": _of_floats("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 80),
    "sin": _of_floats("sin", np.sin, 90),
    "cos": _of_floats("cos", np.cos, 90),
    "tan": _of_floats("tan", np.tan, 120),
    "arcsin": _of_floats("asin", np.arcsin, 100),
    "arccos": _of_floats("acos", np.arccos, 100),
    "arctan": _of_floats("atan", np.arctan, 100),
    "sinh": _of_floats("sinh", np.sinh, 100),
    "cosh": _of_floats("cosh", np.cosh, 100),
    "tanh": _of_floats("tanh", np.tanh, 70),
    "arcsinh": _of_floats("asinh", np.arcsinh, 150),
    "arccosh": _of_floats("acosh", np.arccosh, 150),
    "arctanh": _of_floats("atanh", np.arctanh, 150),
    "erf": _of_floats("erf", _by_element(math.erf), 80),
    "erfc": _of_floats("erfc", _by_element(math.erfc), 150),
    "lgamma": _of_floats("lgamma", _by_element(_lgamma), 300),
    # These have constructors of their own.
    **{
        f"{way}_{half}": Function(functools.partial(how, half), f"{way}_{half}({{0}})", "", 6)
        for way, how in (("from", from_bits), ("to", to_bits))
        for half in HALVES
    },
    "where": Function(np.where, "{0} ? {1} : {2}", "", 4),
    "cast": Function(lambda x: x, "{0}", "", 8),
}

# What `reduce` and `scatter` can combine by.
COMBINING = ("add", "multiply", "maximum", "minimum", "fmin")


def identity_of(name: str, dtype: DType) -> Any:
    if name in ("add", "multiply"):
        return dtype.type(name == "multiply")
    if name == "fmin":
        return dtype.type(math.nan)
    if dtype.kind == "b":
        return np.bool_(name == "minimum")
    if dtype.kind == "f":
        return dtype.type(math.inf if name == "minimum" else -math.inf)
    return dtype.type(np.iinfo(dtype).max if name == "minimum" else np.iinfo(dtype).min)
