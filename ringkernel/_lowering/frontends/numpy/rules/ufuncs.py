"""Calls of ufuncs, in the types that NumPy would choose."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....._core.code import require
from ....._core.types import DType
from .... import graph as g
from ..traced import (
    Parts,
    Traced,
    as_traced,
    ask,
    bounds_of,
    cast_parts,
    kind_of,
    like,
    parts_as,
    rule,
    shadow,
)
from ..traced.integers import is_within, limits_of
from .complex_elements import COMPLEX
from .mirror import named, target_of
from .real_elements import REAL

UFUNCS: list[np.ufunc] = named(" ".join(REAL))
_COMPARISONS = named("equal not_equal less less_equal greater greater_equal")


def elements(name: str, *inputs: Parts) -> list[Parts]:
    """Each result of a ufunc."""
    if inputs[0][1:]:
        require(name in COMPLEX, f"np.{name} of complex numbers is not supported: use their parts")
        return [COMPLEX[name](*inputs)]
    made = REAL[name](*(parts[0] for parts in inputs))
    return [(each,) for each in (made if isinstance(made, tuple) else (made,))]


def _weak_type(value: Any) -> Any:
    if isinstance(value, Traced) and value.kind != "python":
        return value.dtype
    sample = shadow(value)
    return type(sample) if type(sample) in (int, float, complex) else np.asarray(sample).dtype


def loop_types(
    ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
) -> tuple[DType, ...]:
    given = [*map(_weak_type, inputs)]
    if ufunc.nin == 1 or all(isinstance(each, type) for each in given):
        given = [np.dtype(each) for each in given]
    if ufunc in _COMPARISONS and dtype is None and sum(each is int for each in given) == 1:
        (strong,) = (each for each in given if each is not int)
        if strong.kind in "iu":
            return (*_compared_types(inputs, given, strong), g.BOOL)
    signature = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    resolve = functools.partial(ufunc.resolve_dtypes, signature=signature, casting=casting)
    types: tuple[DType, ...] = ask(resolve, (*given, *[None] * ufunc.nout))
    return types


def _compared_types(inputs: Sequence[Any], given: list[Any], strong: DType) -> list[DType]:
    """Any Python integer can be compared with any of NumPy's."""
    (weak,) = (x for x, each in zip(inputs, given, strict=True) if each is int)
    bounds = bounds_of(weak.node) if isinstance(weak, Traced) else (weak, weak)
    if is_within(bounds, limits_of(strong)):
        return [strong, strong]
    return [strong if each is not int and strong == np.uint64 else g.INT64 for each in given]


def apply_ufunc(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
) -> Any:
    inputs, outs = args[: ufunc.nin], args[ufunc.nin :]
    require(not outs or out is None, "`out` is given twice")
    outs = outs or (out if isinstance(out, tuple) else (out,) * ufunc.nout)
    inputs = tuple(x if kind_of(x) == "python" else as_traced(x) for x in inputs)
    options = {"where": where, "dtype": dtype, "casting": casting, "order": order}
    models = ask(ufunc, *inputs, out=outs, **options)
    types = loop_types(ufunc, inputs, dtype, casting)
    operands = [parts_as(x, each) for x, each in zip(inputs, types, strict=False)]
    made = elements(ufunc.__name__, *operands)
    mask = None if where is True else parts_as(where, g.BOOL)[0]
    results = []
    for parts, model, target in zip(made, models if made[1:] else [models], outs, strict=True):
        if target is None:
            require(mask is None, "`where` without `out` leaves elements unset: use np.where")
            results.append(like(model, parts))
            continue
        parts = cast_parts(parts, target_of(target).dtype)
        if mask is not None:
            parts = tuple(g.where(mask, *pair) for pair in zip(parts, target.parts, strict=True))
        target.write(parts)
        results.append(target)
    return tuple(results) if results[1:] else results[0]


def _outer(ufunc: np.ufunc, a: Any, b: Any, /, *, dtype: Any = None, out: Any = None) -> Any:
    a, b = np.reshape(as_traced(a), (*np.shape(shadow(a)), *[1] * np.ndim(shadow(b)))), as_traced(b)
    a, b = (Traced.of(*each.parts, kind="array") for each in (a, b))
    return apply_ufunc(ufunc, a, b, dtype=dtype, out=out)


for _ufunc in UFUNCS:
    rule(_ufunc)(functools.partial(apply_ufunc, _ufunc))
    if _ufunc.nin == 2:
        rule(_ufunc.outer)(functools.partial(_outer, _ufunc))
