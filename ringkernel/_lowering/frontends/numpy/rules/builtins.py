"""Python's numeric builtins, and `math` and `cmath`."""

import cmath
import functools
import math
import operator
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....arrays.elementwise import both, either, isfinite
from ....graph import Node
from ..traced import (
    Traced,
    as_traced,
    ask,
    call,
    fixed,
    has_traced,
    kind_of,
    parts_as,
    rule,
    shadow,
)
from .mirror import named
from .python_numbers import in_domain, number, rounded, to_bool, to_float, to_int
from .real_elements import absolute
from .ufuncs import elements

_NOTHING: Any = object()


def _conversion(function: Any, convert: Any) -> None:
    @rule(function)
    def converted(*args: Any) -> Any:
        if not has_traced(args):
            return function(*args)
        ask(function, *args)
        if function in (bool, operator.truth) and isinstance(args[0], tuple | list):
            return bool(args[0])
        return number(convert(*args))


for _function, _convert in (
    (bool, to_bool),
    (operator.truth, to_bool),
    (int, to_int),
    (operator.index, to_int),
    (float, to_float),
):
    _conversion(_function, _convert)


@rule(complex)
def _complex(real: Any = 0.0, imag: Any = _NOTHING) -> Traced:
    if imag is _NOTHING:
        ask(complex, real)
        return number(*(g.reshape(part, ()) for part in parts_as(real, np.dtype(complex))))
    require(not any(np.iscomplexobj(shadow(x)) for x in (real, imag)), "complex takes real parts")
    return number(to_float(real), to_float(imag))


@rule(len)
def _len(x: Any, /) -> int:
    return len(x)


@rule(round)
def _round(value: Any, ndigits: Any = None) -> Any:
    digits = fixed(ndigits, "the digits of round")
    ask(round, value, digits)
    x = as_traced(value)
    if digits is None:
        return number(to_int(number(g.apply("rint", x.node)) if x.dtype.kind == "f" else x))
    if x.kind != "python":
        return np.round(x, digits)
    if x.dtype.kind == "f":
        return number(rounded(x.node, digits))
    require(digits >= 0, "round takes no negative digits here: use np.round")
    return number(to_int(x))


def _is_vector(x: Any) -> bool:
    return isinstance(x, Traced | np.ndarray) and x.ndim == 1 and x.size > 0


def _best(name: str, best: Any, other: Any) -> Traced:
    """Python gives one of the two as it is. Here the type cannot wait for the data."""
    samples = shadow((best, other))
    require(all(np.ndim(each) == 0 for each in samples), f"for arrays, use np.{name}")
    dtype = ask(np.result_type, *samples)
    require(dtype.kind != "c", "complex numbers have no order")
    is_python = kind_of(best) == kind_of(other) == "python"
    if dtype.kind in "iu" and any(kind_of(each) == "python" for each in (best, other)):
        weak = best if kind_of(best) == "python" else other
        fits = type(weak) in (int, bool) and np.iinfo(dtype).min <= weak <= np.iinfo(dtype).max
        dtype = dtype if fits or dtype == np.uint64 else g.INT64
    (a,), (b,) = parts_as(best, dtype), parts_as(other, dtype)
    if dtype.kind == "f":
        node = g.where(g.apply("less", *((a, b) if name == "maximum" else (b, a))), b, a)
    else:
        node = g.apply(name, a, b)
    return Traced.of(node, kind="python" if is_python else "scalar")


def _extreme(name: str, /, *args: Any, default: Any = _NOTHING) -> Any:
    if len(args) == 1 and _is_vector(args[0]):
        x = as_traced(args[0])
        if x.dtype.kind != "f":
            return getattr(np, name).reduce(x)
        # Python passes over a NaN, unless it comes first.
        return np.where(np.isnan(x[0]), x[0], getattr(np, f"f{name[:3]}").reduce(x))[()]
    values = list(args[0] if len(args) == 1 else args)
    require(values or default is not _NOTHING, f"nothing has no {name}")
    return functools.reduce(functools.partial(_best, name), values) if values else default


rule(max)(functools.partial(_extreme, "maximum"))
rule(min)(functools.partial(_extreme, "minimum"))


@rule(sum)
def _sum(values: Any, /, start: Any = 0) -> Any:
    if isinstance(values, Traced | np.ndarray) and len(values):
        dtype = ask(operator.add, start, values[0]).dtype
        return start + np.add.reduce(as_traced(values), 0, dtype)
    return functools.reduce(operator.add, values, start)


@rule(math.prod)
def _prod(values: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(operator.mul, values, start)


def _truth_of_all(name: str, values: Any, /) -> Traced:
    if _is_vector(values):
        return number(g.reduce(name, parts_as(values, g.BOOL)[0]))
    truths = (to_bool(x) if isinstance(x, Traced) else g.constant(bool(x)) for x in values)
    combine = functools.partial(g.apply, name)
    return number(functools.reduce(combine, truths, g.constant(name == "minimum")))


rule(any)(functools.partial(_truth_of_all, "maximum"))
rule(all)(functools.partial(_truth_of_all, "minimum"))


def _math(name: str, /, *args: Any) -> Any:
    function = getattr(math, name)
    if not has_traced(args):
        return ask(function, *args)
    ask(function, *(1 / 2 + (name == "acosh") for _ in args))
    inputs = [to_float(each) for each in args]
    if name == "log" and inputs[1:]:
        return _math(name, number(inputs[0])) / _math(name, args[1])
    if name == "hypot":
        return functools.reduce(
            lambda a, b: number(np.hypot(a, b).node), map(abs, map(number, inputs))
        )
    if name in ("erf", "erfc", "lgamma"):
        made = [g.apply(name, *inputs)]
    else:
        made = [x for (x,) in elements(_UFUNC_NAMES.get(name, name), *((x,) for x in inputs))]
    results = tuple(number(in_domain(name, each, *inputs)) for each in made)
    return results if results[1:] else results[0]


_UFUNC_NAMES = {
    "pow": "power",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc lgamma
    fabs copysign fmod modf hypot degrees radians isnan isinf isfinite"""

for _name in (*_MATH.split(), *_UFUNC_NAMES):
    rule(getattr(math, _name))(functools.partial(_math, _name))


def _to_whole(name: str, x: Any, /) -> Traced:
    ask(getattr(math, name), x)
    is_float = as_traced(x).node.dtype.kind == "f"
    return number(to_int(number(g.apply(name, to_float(x))) if is_float else x))


for _name in ("floor", "ceil", "trunc"):
    rule(getattr(math, _name))(functools.partial(_to_whole, _name))


@rule(math.gcd)
def _gcd(a: Any, b: Any, /) -> Traced:
    ask(math.gcd, a, b)
    return number(*elements("gcd", (to_int(a),), (to_int(b),))[0])


@rule(math.remainder)
def _remainder(x: Any, y: Any, /) -> Traced:
    ask(math.isclose, x, y)
    a, size = to_float(x), absolute(to_float(y))
    # Over two periods, what is left tells whether a tie goes up or down.
    left = g.apply("fmod", absolute(a), g.add(size, size))
    is_over = g.apply("less", g.multiply(size, 0.5), left)
    left = g.where(is_over, g.subtract(left, size), left)
    is_over = both(is_over, g.apply("less_equal", g.multiply(size, 0.5), left))
    left = g.where(is_over, g.subtract(left, size), left)
    signed = g.multiply(left, g.apply("copysign", 1, a))
    return number(in_domain("remainder", signed, a, size))


@rule(math.dist)
def _dist(p: Any, q: Any, /) -> Any:
    require(len(p) == len(q), "the two points have different lengths")
    gaps = (number(g.subtract(to_float(a), to_float(b))) for a, b in zip(p, q, strict=True))
    return _math("hypot", *gaps)


@rule(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Traced:
    ask(math.isclose, a, b, rel_tol=rel_tol, abs_tol=abs_tol)
    x, y = to_float(a), to_float(b)
    relative = g.multiply(to_float(rel_tol), g.apply("maximum", absolute(x), absolute(y)))
    room = g.apply("maximum", relative, to_float(abs_tol))
    is_near = g.apply("less_equal", absolute(g.subtract(x, y)), room)
    return number(either(g.apply("equal", x, y), both(is_near, both(isfinite(x), isfinite(y)))))


def _cmath(name: str, z: Any, /) -> Traced:
    parts = _complex(z).parts
    (made,) = elements(name, parts)
    fails = both(both(*map(isfinite, parts)), g.apply("invert", both(*map(isfinite, made))))
    problem = f"cmath.{name} has no result for its argument"
    return number(g.check(made[0], g.apply("invert", fails), problem), made[1])


for _function in named("exp sqrt log sin cos", cmath):
    rule(_function)(functools.partial(_cmath, _function.__name__))


@rule(cmath.phase)
def _phase(z: Any, /) -> Traced:
    return number(g.apply("arctan2", *_complex(z).parts[::-1]))


@rule(cmath.polar)
def _polar(z: Any, /) -> tuple[Any, Traced]:
    return abs(_complex(z)), _phase(z)


@rule(cmath.rect)
def _rect(length: Any, angle: Any, /) -> Traced:
    sides: list[Node] = [to_float(call(each, (angle,))) for each in (math.cos, math.sin)]
    return number(*(g.multiply(to_float(length), each) for each in sides))
