"""Functions that give views where they can, and the facts about an array's shape."""

import functools
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ..traced import Parts, Traced, as_traced, ask, fixed, like, rule
from ..traced.numbers import part_type, supported
from .mirror import each_part, mirrors, named, read_only

_VIEWS = """transpose permute_dims matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims
    flip fliplr flipud rot90 broadcast_to diagonal split array_split hsplit vsplit dsplit unstack"""


def _of_one_element(model: Any, a: Traced) -> Any:
    """Only of a scalar is it no view."""
    if isinstance(model, tuple | list):
        return [_of_one_element(each, a) for each in model]
    return each_part(g.broadcast_to, each_part(g.reshape, a, ()), np.shape(model))


@mirrors(
    *named(_VIEWS),
    *named("sliding_window_view", np.lib.stride_tricks),
    *named("diagonal matrix_transpose", np.linalg),
)
def _view(model: Any, a: Traced, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy itself looks at every argument."""
    return _of_one_element(model, a)


@rule(np.ndarray.transpose)
def _transpose_method(a: Traced, /, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@mirrors(np.atleast_1d, np.atleast_2d, np.atleast_3d, data="arrays")
def _at_least(model: Any, *arrays: Traced) -> Any:
    models = model if isinstance(model, tuple | list) else [model]
    made = [each_part(g.reshape, x, each.shape) for x, each in zip(arrays, models, strict=True)]
    return made if models is model else made[0]


@mirrors(np.broadcast_arrays, data="arrays")
def _broadcast_arrays(model: Any, *arrays: Traced) -> Any:
    return [each_part(g.broadcast_to, x, model[0].shape) for x in arrays]


def _reshaped(model: Any, a: Traced, order: str | None) -> Parts:
    require(order in (None, "C", "F"), f"order={order!r} is not supported: use 'C' or 'F'")
    if order != "F":
        return each_part(g.reshape, a, np.shape(model))
    backward = each_part(g.transpose, a, range(a.ndim)[::-1])
    backward = each_part(g.reshape, backward, np.shape(model)[::-1])
    return each_part(g.transpose, backward, range(np.ndim(model))[::-1])


@mirrors(np.reshape)
def _reshape(model: Any, a: Traced, /, shape: Any, order: str = "C", *, copy: Any = None) -> Parts:
    return _reshaped(model, a, order)


@mirrors(np.ravel)
def _ravel(model: Any, a: Traced, order: str = "C") -> Parts:
    return _reshaped(model, a, order)


@rule(np.ndarray.reshape)
def _reshape_method(a: Traced, /, *shape: Any, order: str = "C", copy: Any = None) -> Any:
    require(shape, "reshape needs a shape")
    options = {} if copy is None else {"copy": copy}
    return np.reshape(a, shape if shape[1:] else shape[0], order=order, **options)  # type: ignore[call-overload]


@rule(np.ndarray.flatten)
def _flatten(a: Traced, order: Any = "C") -> Any:
    return np.ravel(a, order).copy()


@rule(np.ndarray.view)
def _retyped(a: Any, dtype: Any = None) -> Any:
    """With another type it is a copy, so the interpreter refuses a write that one would miss."""
    model = ask(lambda x: x.view() if dtype is None else x.view(dtype), a)
    if (new := supported(model.dtype)) == a.dtype:
        return a.viewed(a.layout) if a.kind == "array" else a
    if a.dtype.kind in "iu" and new.kind in "iu":
        found = _regrouped(a.astype(f"u{a.itemsize}"), new.itemsize)
    else:
        require(
            part_type(a.dtype) == part_type(new),
            "only integers can be viewed as others, and complex numbers as pairs: use `astype`",
        )
        if new.kind == "c":
            return like(model, (a[..., ::2].node, a[..., 1::2].node))
        found = np.stack([a.real, a.imag], -1)
    return like(model, found.reshape(model.shape).parts)


def _regrouped(a: Any, size: int) -> Any:
    """Unsigned integers of that many bytes. The lowest byte comes first."""
    small, large = sorted((size, a.itemsize))
    shifts = np.arange(0, 8 * large, 8 * small, dtype=f"u{large}")
    if size <= a.itemsize:
        return a[..., None] >> shifts
    return (a.reshape(-1, len(shifts)) << shifts).sum(1)


rule(np.ndarray.T)(np.transpose)
if hasattr(np.ndarray, "mT"):
    rule(np.ndarray.mT)(lambda a: np.swapaxes(a, -1, -2))


def _part(side: int, val: Any) -> Any:
    x = read_only(val)
    if x.dtype.kind == "c" and x.kind == "array":
        return Traced(x.memory, x.layout, "array", side, x.is_writable)
    dtype = g.INT64 if x.python_type is bool else x.parts[0].dtype
    if x.dtype.kind == "c" or (side == 0 and x.kind != "array"):
        return Traced.of(g.cast(x.parts[side], dtype), kind=x.kind)
    if side == 0:
        return x
    zeros = Traced.of(g.full(x.shape, 0, dtype), kind=x.kind)
    zeros.is_writable = False
    return zeros


rule(np.real, np.ndarray.real)(functools.partial(_part, 0))
rule(np.imag, np.ndarray.imag)(functools.partial(_part, 1))


def _fact(function: Any, /, a: Any, *args: Any) -> Any:
    return ask(function, a, *fixed(args))


for _function in named("shape ndim size isscalar iscomplexobj isrealobj"):
    rule(_function)(functools.partial(_fact, _function))


@rule(np.result_type)
def _result_type(*values: Any) -> Any:
    return ask(np.result_type, *values)


rule(np.ndarray.itemsize)(lambda a: a.dtype.itemsize)
rule(np.ndarray.nbytes)(lambda a: a.size * as_traced(a).dtype.itemsize)
