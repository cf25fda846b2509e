"""Functions that make arrays, and conversions."""

import functools
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....arrays.shapes import along, eye
from ....graph import Node
from ..traced import (
    Parts,
    Traced,
    as_traced,
    ask,
    bounds_of,
    call,
    cast_parts,
    fixed,
    has_traced,
    like,
    name_of,
    parts_as,
    rule,
    shadow,
)
from ..traced.conversion import element_as
from ..traced.numbers import supported
from ..traced.table import RULES
from .mirror import each_part, mirrors, named, target_of
from .picked import prefix
from .subscripts import distance, if_fixed

_LONGEST_PART = 2**16
_SCALAR_TYPES = """bool_ int8 int16 int32 int64 longlong uint8 uint16 uint32 uint64 ulonglong
    float16 float32 float64 complex64 complex128"""
_TABLES = """hamming hanning blackman bartlett kaiser tri indices tril_indices triu_indices
    diag_indices logspace geomspace"""


def _converted(model: Any, value: Any) -> Parts:
    return each_part(g.reshape, parts_as(value, supported(model.dtype)), model.shape)


@mirrors(np.array, data="", raw="object")
def _array(
    model: Any,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    ndmin: int = 0,
) -> Parts:
    return _converted(model, object)


@mirrors(np.asarray, np.asanyarray, data="", raw="a")
def _asarray(
    model: Any, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None
) -> Parts:
    return _converted(model, a)


@mirrors(np.ascontiguousarray, np.asfortranarray, data="", raw="a")
def _in_order(model: Any, a: Any, dtype: Any = None) -> Parts:
    return _converted(model, a)


@mirrors(np.copy)
def _copy(a: Traced, order: Any = "K") -> Traced:
    return a


@rule(np.ndarray.copy)
def _copy_method(a: Traced, order: Any = "C") -> Any:
    return np.copy(a, order) if a.kind == "array" else a


@rule(np.ndarray.astype)
def _astype_method(
    a: Traced, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True
) -> Traced:
    require(casting != "same_value", "casting='same_value' is not supported")

    def convert(x: Any) -> tuple[Any, bool]:
        made = x.astype(dtype, order, casting, copy=fixed(copy))
        return made, made is x

    model, is_same = ask(convert, a)
    return a if is_same else like(model, a.parts)


@rule(*named("astype"))
def _astype(x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    return as_traced(x).astype(dtype, copy=copy)


def _scalar(scalar_type: type, value: Any = 0, /) -> Traced:
    model = ask(scalar_type, value)
    return like(model, parts_as(value, supported(model.dtype)))


for _type in named(_SCALAR_TYPES):
    rule(_type)(functools.partial(_scalar, _type))


def _filled(model: Any, value: Any) -> Parts:
    parts = parts_as(value, supported(model.dtype))
    parts = each_part(g.reshape, parts, parts[0].shape[max(parts[0].ndim - model.ndim, 0) :])
    return each_part(g.broadcast_to, parts, model.shape)


def _uniform(value: int, plain: list[Any], alike: list[Any]) -> None:
    @mirrors(*plain, data="")
    def make(model: Any, shape: Any, dtype: Any = None, order: Any = "C") -> Parts:
        return _filled(model, value)

    @mirrors(*alike, data="", raw="a")
    def make_alike(
        model: Any, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
    ) -> Parts:
        return _filled(model, value)


_uniform(0, [np.zeros, np.empty], [np.zeros_like, np.empty_like])
_uniform(1, [np.ones], [np.ones_like])


@mirrors(np.full, data="", raw="fill_value")
def _full(model: Any, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Parts:
    return _filled(model, fill_value)


@mirrors(np.full_like, data="", raw="a fill_value")
def _full_like(
    model: Any, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Parts:
    return _filled(model, fill_value)


@rule(np.ndarray.fill)
def _fill(a: Traced, value: Any, /) -> None:
    ask(np.ndarray.fill, a, value)
    target_of(a).write(each_part(g.reshape, element_as(value, a.dtype), ()))


@rule(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    ask(np.copyto, dst, src, casting, where)
    parts = _filled(target_of(dst), src)
    if where is not True:
        (mask,) = parts_as(where, g.BOOL)
        parts = tuple(g.where(mask, *pair) for pair in zip(parts, dst.parts, strict=True))
    dst.write(parts)


@rule(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    ask(np.putmask, a, mask, values)
    repeated = np.resize(Traced.of(*parts_as(values, target_of(a).dtype)), a.shape)
    _copyto(a, repeated, where=np.reshape(Traced.of(*parts_as(mask, g.BOOL)), a.shape))


@mirrors(np.eye, data="")
def _eye(
    model: Any, N: int, M: Any = None, k: int = 0, dtype: Any = float, order: Any = "C"
) -> Node:
    return eye(len(model), model.shape[1], g.BOOL, int(k))


@mirrors(np.identity, data="")
def _identity(n: int, dtype: Any = None) -> Node:
    return eye(n, n, g.BOOL)


def _most_of(length: Any, why: str) -> int | None:
    """For a length that the data decide, as `len(x[mask])`, the most that it can be."""
    if not isinstance(length, Traced) or length.ndim or length.dtype.kind not in "iu":
        return None
    most = bounds_of(length.node)[1]
    return max(most, 1) if most <= _LONGEST_PART and if_fixed(length, why) is None else None


def _first(whole: Traced, length: Traced, why: str) -> Traced:
    count = g.cast(length.node, g.INT64)
    count = g.check(count, g.apply("less_equal", 0, count), "a length is negative")
    refusal = f"{why} depends on the data: keep the largest size, and choose with a mask"
    return prefix(whole, 0, g.cast(count, g.INT32), refusal)


def _with_any_length(function: Any) -> None:
    make = RULES[function]

    @rule(function)
    @functools.wraps(make)
    def made(shape: Any, *args: Any, **kwargs: Any) -> Any:
        first, *rest = shape if isinstance(shape, tuple | list) and shape else (shape,)
        why = f"the `shape` of {name_of(function)}"
        is_uniform = not any(np.ndim(shadow(each)) for each in (*args, *kwargs.values()))
        if not is_uniform or (most := _most_of(first, why)) is None:
            return make(shape, *args, **kwargs)
        return _first(make((most, *rest), *args, **kwargs), first, why)


for _function in (np.zeros, np.ones, np.empty, np.full):
    _with_any_length(_function)


@rule(np.arange)
def _arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Traced:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    why = "the length of np.arange"
    step = fixed(step, why)
    are_integers = all(isinstance(x, Traced) and x.dtype.kind in "iu" for x in (start, stop))
    is_moving = are_integers and isinstance(step, int | np.integer)
    if is_moving and (width := distance(start, stop, why)) is not None:
        model = ask(np.arange, start, stop, step, dtype)
        places = call(int, (start,)) + _arange(0, width, int(step))
        return Traced.of(*cast_parts(places.parts, model.dtype))
    is_plain = type(step) is int and step == 1 and type(start) is int
    if is_plain and (most := _most_of(stop, why)) is not None:
        whole = _arange(start, max(most, start + 1), 1, ask(np.arange, start, stop, 1, dtype).dtype)
        return _first(whole, np.maximum(call(int, (stop,)) - start, 0), why)
    model = ask(np.arange, fixed(start, why), fixed(stop, why), step, dtype)
    if model.size < 2 or model.dtype.kind not in "iuf":
        return as_traced(model)
    first, gap = model[0].item(), model[1].item() - model[0].item()
    is_whole = first % 1 == gap % 1 == 0 and abs(first) + abs(gap) * model.size < 2**24
    if not is_whole or not np.array_equal(model, first + gap * np.arange(model.size)):
        return as_traced(model)
    places = g.iota(model.size) if gap == 1 else g.multiply(g.iota(model.size), int(gap))
    return like(model, (g.add(places, int(first)) if first else places,))


@mirrors(np.linspace, data="", raw="start stop")
def _linspace(
    model: Any,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    if not has_traced((start, stop)):
        made = np.linspace(start, stop, num, endpoint, retstep, dtype)  # type: ignore[call-overload]
        return [*map(as_traced, made)] if retstep else as_traced(made)
    exact = ask(np.linspace, start, stop, 2).dtype
    first, last = (Traced.of(*parts_as(each, exact)) for each in (start, stop))
    step = (last - first) / (num - endpoint) if num > endpoint else (last - first) * np.nan
    places = Traced.of(along(g.iota(num), 0, step.ndim + 1))
    values = places.astype(exact) * (step if num > endpoint else last - first) + first
    values = np.where(places == num - 1, last, values) if endpoint and num > 1 else values
    values = np.floor(values) if dtype is not None and np.dtype(dtype).kind in "iu" else values
    return [values, step] if retstep else values


@mirrors(np.meshgrid, data="xi")
def _meshgrid(
    model: Any, *xi: Traced, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[Parts]:
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    return [
        each_part(g.broadcast_to, each_part(along, x, axis, len(xi)), each.shape)
        for x, axis, each in zip(xi, axes, model, strict=True)
    ]


@rule(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    vectors = [as_traced(each) for each in args]
    vectors = [
        as_traced(fixed(x, "a mask").nonzero()[0]) if x.dtype == bool else x for x in vectors
    ]
    models = ask(np.ix_, *vectors)
    return tuple(x.reshape(each.shape) for x, each in zip(vectors, models, strict=True))


@mirrors(*named("diag_indices_from tril_indices_from triu_indices_from"), data="", raw="arr")
def _indices_from(model: Any, arr: Any, k: int = 0) -> Any:
    return [as_traced(each) for each in model]


@rule(np.fromiter)
def _fromiter(values: Any, dtype: Any) -> Any:
    return call(np.array, (list(values), dtype))


def _table(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy itself looks at every argument."""
    options = {name: fixed(value) for name, value in kwargs.items()}
    made = ask(function, *fixed(args), **options)
    return tuple(map(as_traced, made)) if isinstance(made, tuple) else as_traced(made)


for _function in named(_TABLES):
    rule(_function)(functools.partial(_table, _function))
