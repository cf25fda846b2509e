"""Choosing, clipping and rounding, differences, and other functions that are short formulas."""

import math
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ..traced import (
    Parts,
    Traced,
    as_traced,
    ask,
    call,
    fixed,
    kind_of,
    like,
    parts_as,
    rule,
    shadow,
)
from .mirror import mirrors, named
from .ufuncs import elements


def _chosen(condition: Any, yes: Parts, no: Parts) -> Parts:
    (mask,) = parts_as(condition, g.BOOL)
    return tuple(g.where(mask, *pair) for pair in zip(yes, no, strict=True))


@rule(np.where)
def _where(condition: Any, /, *sides: Any) -> Any:
    if not sides:
        return call(np.nonzero, (condition,))
    model = ask(np.where, condition, *sides)
    return like(model, _chosen(condition, *(parts_as(each, model.dtype) for each in sides)))


@mirrors(np.select, data="", raw="condlist choicelist default")
def _select(model: Any, condlist: Any, choicelist: Any, default: Any = 0) -> Parts:
    result = parts_as(default, model.dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = _chosen(condition, parts_as(choice, model.dtype), result)
    return result


@mirrors(np.clip, raw="a_min a_max min max")
def _clip(
    model: Any,
    a: Traced,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
) -> Parts:
    parts = parts_as(a, model.dtype)
    for name, limit in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        if limit is None:
            continue
        if model.dtype.kind in "iu" and kind_of(limit) == "python" and model.dtype != g.INT64:
            limits = np.iinfo(model.dtype)  # One that lies beyond the type limits nothing.
            end = limits.min if name == "maximum" else np.minimum(limits.max, 2**63 - 1, dtype="u8")
            limit = Traced.of(
                *elements(name, *(parts_as(x, g.INT64) for x in (limit, int(end))))[0],
                kind="python",
            )
        (parts,) = elements(name, parts, parts_as(limit, model.dtype))
    return parts


@mirrors(np.round, np.around)
def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    scale = 10.0 ** abs(int(decimals))

    def rounded(x: Any) -> Any:
        if not decimals:
            return np.rint(x)
        return np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale

    return tuple(rounded(Traced.of(part)).node for part in a.parts)


@mirrors(np.fix, data="x")
def _fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x)


@rule(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    model, a = ask(np.nan_to_num, x, True, nan, posinf, neginf), as_traced(x)
    parts = a.parts
    if a.dtype.kind in "fc":
        limits, dtype = np.finfo(a.dtype), parts[0].dtype
        given = (
            nan,
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        (for_nan,), (for_high,), (for_low,) = (parts_as(each, dtype) for each in given)
        parts = tuple(
            g.where(
                g.apply("not_equal", part, part),
                for_nan,
                g.where(
                    g.apply("equal", part, math.inf),
                    for_high,
                    g.where(g.apply("equal", part, -math.inf), for_low, part),
                ),
            )
            for part in parts
        )
    if fixed(copy) or a.kind != "array":
        return like(model, parts)
    require(a is x, "only an array of the method's own can be changed in place")
    a.write(parts)
    return a if a.ndim else a[()]


@mirrors(np.isposinf, data="x")
def _isposinf(x: Any, out: Any = None) -> Any:
    return np.equal(x, np.inf)


@mirrors(np.isneginf, data="x")
def _isneginf(x: Any, out: Any = None) -> Any:
    return np.equal(x, -np.inf)


@mirrors(np.isreal, data="x")
def _isreal(x: Any) -> Any:
    return x.imag == 0


@mirrors(np.iscomplex, data="x")
def _iscomplex(x: Any) -> Any:
    return x.imag != 0


@mirrors(np.angle, data="z")
def _angle(z: Any, deg: bool = False) -> Any:
    z = Traced.of(*z.parts)
    angle = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return angle * (180 / math.pi) if deg else angle


@mirrors(np.sinc, data="x")
def _sinc(x: Any) -> Any:
    y = np.multiply(math.pi, x)
    return np.where(y == 0, 1, np.sin(y) / y)


@mirrors(np.polyval, data="p x")
def _polyval(model: Any, p: Any, x: Any) -> Any:
    p, x = p.astype(model.dtype), Traced.of(*parts_as(x, model.dtype))
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@rule(np.polynomial.polynomial.polyval)
def _rising_polyval(x: Any, c: Any) -> Any:
    require((c := as_traced(c)).ndim == 1, "this polyval takes one row of coefficients")
    return call(np.polyval, (c[::-1] + 0.0 if c.dtype.kind in "biu" else c[::-1], x))


@mirrors(np.polyder, data="p")
def _polyder(p: Any, m: int = 1) -> Any:
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


def _last(a: Any, axis: int) -> Any:
    return np.moveaxis(a, axis, -1)


@mirrors(np.diff, data="a prepend append")
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    rows = _last(a, axis)
    ends = [
        _last(x, axis) if x.ndim else np.broadcast_to(x, (*rows.shape[:-1], 1))
        for x in (prepend, a, append)
        if x is not None
    ]
    rows = np.concatenate(ends, -1)
    for _ in range(n):
        rows = (np.not_equal if rows.dtype == bool else np.subtract)(rows[..., 1:], rows[..., :-1])
    return np.moveaxis(rows, -1, axis)


@mirrors(np.ediff1d, data="ary")
def _ediff1d(ary: Any) -> Any:
    return np.diff(np.ravel(ary))


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis."""
    if not np.ndim(shadow(spacing)):
        inside = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
        first = second = last = before_last = spacing
    else:
        gaps = np.diff(as_traced(spacing) * 1.0)
        low, high = gaps[:-1], gaps[1:]
        rising = np.diff(f) / gaps
        inside = (rising[..., :-1] * high + rising[..., 1:] * low) / (low + high)
        first, last = gaps[0], gaps[-1]
        second, before_last = (gaps[1], gaps[-2]) if edge_order == 2 else (first, last)
    start, end = (f[..., 1:2] - f[..., :1]) / first, (f[..., -1:] - f[..., -2:-1]) / last
    if edge_order == 2:
        bend = (f[..., 2:3] - f[..., 1:2]) / second - start
        start = start - bend * first / (first + second)
        bend = end - (f[..., -2:-1] - f[..., -3:-2]) / before_last
        end = end + bend * last / (last + before_last)
    return np.concatenate([start, inside, end], -1)


@mirrors(np.gradient, data="f", raw="varargs")
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = list(range(f.ndim)) if axis is None else np.atleast_1d(axis).tolist()
    spacings = varargs if len(varargs) == len(axes) else (varargs or (1.0,)) * len(axes)
    f = f if f.dtype.kind in "fc" else f.astype(float)
    slopes = [
        np.moveaxis(_slopes(_last(f, each), spacing, edge_order), -1, each)
        for each, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes if slopes[1:] else slopes[0]


@mirrors(*named("trapezoid"), data="y x", raw="dx")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    require(not np.ndim(shadow(dx)), "the `dx` of np.trapezoid is one number")
    require(x is None or x.ndim in (1, y.ndim), "the `x` of np.trapezoid must be 1-D or like `y`")
    gaps = dx if x is None else np.diff(x if x.ndim == 1 else _last(x, axis))
    rows = _last(y, axis)
    return (gaps * (rows[..., 1:] + rows[..., :-1]) / 2.0).sum(-1)


@mirrors(np.unwrap, data="p")
def _unwrap(
    model: Any, p: Any, discont: Any = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Any:
    require(model.dtype.kind == "f", "np.unwrap in integers is not supported: use a float period")
    rows = _last(p, axis)
    steps, half = np.diff(rows), period / 2
    wrapped = np.mod(steps + half, period) - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    fixes = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    joined = np.concatenate([rows[..., :1], rows[..., 1:] + fixes.cumsum(-1)], -1)
    return np.moveaxis(joined, -1, axis)


@mirrors(np.unpackbits)
def _unpackbits(
    model: Any, a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big"
) -> Any:
    rows = np.ravel(a) if axis is None else _last(a, axis)
    bits = rows[..., None] >> _bit_places(bitorder) & 1
    bits = bits.reshape(*rows.shape[:-1], -1)
    length = model.shape[axis or 0]
    return np.moveaxis(_lengthened(bits, length)[..., :length], -1, axis or 0)


@mirrors(np.packbits)
def _packbits(model: Any, a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    rows = (np.ravel(a) if axis is None else _last(a, axis)) != 0
    bits = _lengthened(rows, 8 * model.shape[axis or 0]).reshape(*rows.shape[:-1], -1, 8)
    return np.moveaxis((bits << _bit_places(bitorder)).sum(-1), -1, axis or 0)


def _bit_places(order: str) -> Any:
    places = Traced.of(g.iota(8))
    return 7 - places if order.startswith("b") else places


def _lengthened(rows: Any, length: int) -> Any:
    return np.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, max(length - rows.shape[-1], 0))])
