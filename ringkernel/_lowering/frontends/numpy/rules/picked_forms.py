"""Functions of picked parts that come down to others, or to a plain array."""

from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ..traced import Traced, as_traced, ask, call, fixed, kind_of
from .mirror import named
from .picked import (
    Picked,
    aligned,
    as_picked,
    compacted,
    filled,
    flattened,
    for_picked,
    of_length,
    side_by_side,
)
from .subscripts import VARYING, distance


@for_picked(np.ndarray.reshape, np.reshape)
def _reshape(a: Any, /, *shape: Any) -> Any:
    """Only axes of one can come and go."""
    lengths = list(shape[0] if isinstance(shape[0], tuple | list) else shape)
    places = [n for n, length in enumerate(lengths) if fixed(length, "a shape") != 1]
    is_line = as_picked(a).whole.size == a.choice.mask.size
    require(is_line and len(places) == 1 and fixed(lengths[places[0]]) == -1, a.choice.refusal)
    return Picked(a.whole.reshape(lengths), places[0], a.choice)


@for_picked(np.ndarray.item)
def _item(a: Any, /) -> Any:
    return of_length(as_picked(a), 1).item()


@for_picked(np.take)
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a, axis = as_traced(a), fixed(axis, "an axis")
    a, axis = (a.flatten(), 0) if axis is None else (a, axis % a.ndim)
    return a[(*[slice(None)] * axis, indices)] if axis else a[indices]


@for_picked(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = as_traced(arr), fixed(axis, "an axis")
    require(not isinstance(a, Picked) and as_picked(obj).dtype.kind in "iu", VARYING)
    a, axis = (a.flatten(), 0) if axis is None else (a, axis % a.ndim)
    stays = call(np.ones, (a.shape[axis], bool))
    stays[obj] = False
    return a[(*[slice(None)] * axis, stays)]


@for_picked(np.partition, np.argpartition, np.ndarray.argpartition, is_told=True)
def _partition(function: Any, /, a: Any, kth: Any, axis: Any = -1) -> Any:
    require(as_picked(a).ndim == 1, VARYING)
    a[kth]  # The message fails if there is no such element.
    return (np.sort if function is np.partition else np.argsort)(a, axis)


@for_picked(np.ndarray.sort)
def _sort_in_place(a: Any, /, axis: Any = -1) -> None:
    a[...] = np.sort(a, axis)


@for_picked(np.vdot, np.inner, is_told=True)
def _inner(function: Any, a: Any, b: Any, /) -> Any:
    require(as_traced(a).ndim == as_traced(b).ndim == 1, VARYING)
    return function(*map(filled, side_by_side([a, b], 0)))


@for_picked(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return flattened(a)[:, None] * flattened(b)


@for_picked(np.einsum)
def _einsum(subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    require(isinstance(subscripts, str) and "->" in subscripts and "." not in subscripts, VARYING)
    inputs, output = subscripts.replace(" ", "").split("->")
    given = [as_traced(each) for each in operands]
    require([x.ndim for x in given] == [*map(len, inputs.split(","))], VARYING)
    pairs = list(zip(inputs.split(","), given, strict=True))
    label, choice = next((own[x.axis], x.choice) for own, x in pairs if isinstance(x, Picked))

    def whole(own: str, x: Any) -> Any:
        require(own.count(label) <= 1 and (label in own or not isinstance(x, Picked)), VARYING)
        if label not in own:
            return x
        axis = own.index(label)
        require(isinstance(x, Picked) or x.shape[axis] > 1, VARYING)
        return filled(Picked(aligned(x, x.ndim - axis, choice), axis, choice))

    require(label not in output or len(pairs) > 1, VARYING)  # That would be a view.
    result = call(np.einsum, (subscripts, *(whole(*pair) for pair in pairs)))
    return Picked(result, output.index(label), choice) if label in output else result


@for_picked(np.allclose)
def _allclose(a: Any, b: Any, **options: Any) -> Any:
    return call(bool, (np.all(call(np.isclose, (a, b), options)),))


@for_picked(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if isinstance(x, Picked):
        return Picked(_interp(x.whole, xp, fp, left, right), x.axis, x.choice)
    if isinstance(xp, Picked) or isinstance(fp, Picked):
        xp, fp = map(compacted, side_by_side([xp, fp], 0))
        xp, fp = (np.where(each.mask, each.whole, each[-1]) for each in (xp, fp))
    return call(np.interp, (x, xp, fp, left, right))


def _lengthened(a: Any, length: int, fill: Any) -> Any:
    whole: Any = filled(compacted(a), fill)[:length]
    return np.pad(whole, (0, length - len(whole)), constant_values=fill)


@for_picked(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    remedy = "np.pad takes a part only up to a fixed length, as in `np.pad(x, (0, 8 - len(x)))`"
    is_pair = isinstance(pad_width, tuple | list) and len(pad_width) == 2
    require(is_pair and mode == "constant" and as_picked(array).ndim == 1, remedy)
    require(kind_of(constant_values) != "array", remedy)
    before, after = pad_width
    length = distance(0, array.count + before + after)
    require(length is not None and length > 0, remedy)
    whole = np.roll(_lengthened(array, length or 0, constant_values), before)
    holds = (np.minimum(as_traced(before), after) >= 0).node
    return Traced.of(*(g.check(x, holds, "np.pad got a negative width") for x in whole.parts))


@for_picked(*named("fft ifft rfft", np.fft), is_told=True)
def _transform(function: Any, /, a: Any, n: Any = None, *, norm: Any = None) -> Any:
    n = fixed(n, "the length of a transform")
    require(n is not None and as_picked(a).ndim == 1, "a transform of a part needs its length `n`")
    ask(function, a.whole, n)
    return function(_lengthened(a, n, 0), norm=norm)
