"""What can be done with a picked part without knowing its length."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ....._core.code import RefusalError, require
from .... import graph as g
from ....arrays.elementwise import both
from ....arrays.reductions import argmax, matches
from ....arrays.shapes import positions
from ....graph import INT32, Node
from ..traced import Traced, as_traced, ask, call, cast_parts, fixed, kind_of, rule, with_bounds
from ..traced.integers import form_of
from ..traced.table import RULES, Rule, leaves_of
from .indexing import get_item, set_item
from .methods import FORWARDED
from .mirror import named
from .operators import IN_PLACE, UFUNC_OF
from .picked import PICKED_RULES, Picked, aligned, ranks_of
from .reductions import axes_of
from .subscripts import VARYING, Choice, if_fixed
from .ufuncs import UFUNCS

F = TypeVar("F", bound=Rule)


def _for_picked(*functions: Any, is_told: bool = False) -> Callable[[F], F]:
    """If it is told, the function is the rule's first argument."""

    def register(body: F) -> F:
        for function in functions:
            PICKED_RULES[function] = functools.partial(body, function) if is_told else body
        return body

    return register


for _function in (*UFUNC_OF, *IN_PLACE, *named(f"{FORWARDED} clip", np.ndarray)):
    PICKED_RULES[_function] = RULES[_function]


def _picked(value: Any) -> Picked:
    if not isinstance(value, Picked):
        raise RefusalError(VARYING)
    return value


def _lined_up(value: Any, leader: Picked) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        value = as_traced(value)
    is_array = isinstance(value, Traced)
    return aligned(value, leader.ndim - leader.axis, leader.choice) if is_array else value


@_for_picked(
    *(each for each in UFUNCS if each.nout == 1),
    *named("clip round around sinc angle isclose copy zeros_like ones_like array"),
    *named("astype copy", np.ndarray),
    is_told=True,
)
def _by_element(function: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    require(not {"where", "shape", "ndmin", "copy"} & set(kwargs), VARYING)
    require(len(args) <= getattr(function, "nin", 3 if function is np.clip else 2), VARYING)
    (out,) = out if isinstance(out, tuple) else (out,)
    given = [out, *args, *kwargs.values()]
    leader = _picked(next((each for each in given if isinstance(each, Picked)), None))
    args = tuple(_lined_up(each, leader) for each in args)
    kwargs = {name: _lined_up(each, leader) for name, each in kwargs.items()}
    whole = call(function, args, kwargs)
    if out is None:
        return Picked(whole, whole.ndim - leader.ndim + leader.axis, leader.choice)
    call(np.copyto, (_picked(out).whole, whole), {"where": leader.mask})
    return out


@_for_picked(np.where)
def _where(condition: Any, x: Any, y: Any, /) -> Any:
    leader = next(each for each in (condition, x, y) if isinstance(each, Picked))
    whole = call(np.where, [_lined_up(each, leader) for each in (condition, x, y)])
    return Picked(whole, whole.ndim - leader.ndim + leader.axis, leader.choice)


@_for_picked(*named("real imag asarray"), *named("real imag", np.ndarray), is_told=True)
def _same_places(function: Any, a: Any, /) -> Picked:
    return Picked(call(function, (_picked(a).whole,)), a.axis, a.choice)


@_for_picked(np.ndarray.T, np.transpose)
def _transposed(a: Any, /) -> Picked:
    return Picked(_picked(a).whole.T, a.ndim - 1 - a.axis, a.choice)


@_for_picked(np.ndarray.fill)
def _fill(a: Any, value: Any, /) -> None:
    _set(a, ..., value)


@_for_picked(len)
def _len(a: Any, /) -> Any:
    return _picked(a).count if a.axis == 0 else len(a.whole)


@_for_picked(np.size)
def _size(a: Any, /) -> Any:
    return _picked(a).size


def _not_empty(a: Picked, result: Traced, name: str) -> Traced:
    holds = g.apply("less", 0, a.choice.count())
    checked = g.check(result.node, holds, f"no element is picked, so there is no {name}")
    return Traced.of(checked, kind=result.kind)


def _across(a: Picked, result: Traced, axes: list[int], keepdims: bool) -> Picked:
    """The result of a reduction along other axes."""
    return Picked(result, a.axis - sum(each < a.axis for each in axes) * (not keepdims), a.choice)


_EXTREMES = dict.fromkeys(named("max amax"), "maximum") | dict.fromkeys(
    named("min amin"), "minimum"
)


@_for_picked(
    *named("sum prod mean var std any all nansum nanmean nanvar nanstd"), *_EXTREMES, is_told=True
)
def _reduce(function: Any, /, a: Any, axis: Any = None, **kwargs: Any) -> Any:
    require(not {"where", "out"} & set(kwargs), VARYING)
    a, axis = _picked(a), fixed(axis, "an axis")
    if a.axis not in (axes := axes_of(axis, a.ndim)):
        result = call(function, (a.whole, axis), kwargs)
        return _across(a, result, axes, fixed(kwargs.get("keepdims", False)))
    kwargs["where"] = a.mask
    if function not in _EXTREMES or "initial" in kwargs:
        return call(function, (a.whole, axis), kwargs)
    require(a.dtype.kind != "c", "complex numbers have no order")
    kwargs["initial"] = g.identity_of(_EXTREMES[function], a.dtype)
    return _not_empty(a, call(function, (a.whole, axis), kwargs), _EXTREMES[function])


@_for_picked(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None) -> Any:
    return np.sum(a != 0, axis)


@_for_picked(np.ptp)
def _ptp(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


@_for_picked(np.average)
def _average(a: Any, axis: Any = None) -> Any:
    return np.mean(a, axis)


@_for_picked(np.linalg.norm)
def _norm(x: Any, *, axis: Any = None, keepdims: Any = False) -> Any:
    size = abs(x if x.dtype.kind in "fc" else x.astype(float))
    return np.sqrt(np.sum(size * size, axis, keepdims=keepdims))


@_for_picked(sum, any, all, is_told=True)
def _builtin(function: Any, a: Any, /) -> Any:
    require(_picked(a).ndim == 1, VARYING)
    if function is sum:
        return np.sum(a, dtype=ask(operator.add, 0, a.dtype.type(0)).dtype)
    return call(bool, (getattr(np, function.__name__)(a),))


@_for_picked(max, min, is_told=True)
def _builtin_extreme(function: Any, a: Any, /) -> Any:
    require(_picked(a).ndim == 1, VARYING)
    # Python passes over a NaN, unless it comes first.
    return getattr(np, function.__name__)(np.where(np.isnan(a), a[0], a))


@_for_picked(np.argmax, np.argmin, is_told=True)
def _place(function: Any, /, a: Any, axis: Any = None) -> Any:
    a, axis = _picked(a), fixed(axis, "an axis")
    if a.axis not in (axes := axes_of(axis, a.ndim)):
        return _across(a, function(a.whole, axis), axes, False)
    require(len(axes) == 1, VARYING)
    best = (np.max if function is np.argmax else np.min)(a, axis, keepdims=True)
    first = argmax(both(a.mask.node, matches(a.whole.node, best.node)), a.axis)
    ranks = g.apply("maximum", g.gather(ranks_of(a.choice), g.cast(first, INT32)), 0)
    return with_bounds(Traced.of(g.cast(ranks, g.INT64)), 0, a.choice.mask.size - 1)


@_for_picked(np.cumsum)
def _cumsum(a: Any, axis: Any = None) -> Picked:
    require(axis is not None or _picked(a).ndim == 1, VARYING)
    return Picked(np.cumsum(_zeroed(a), axis), a.axis, a.choice)  # type: ignore[arg-type]


def _zeroed(a: Picked, whole: Any = None) -> Any:
    whole = a.whole if whole is None else whole
    return call(np.where, (a.mask, whole, whole.dtype.type(0)))


@_for_picked(np.matmul, np.dot, is_told=True)
def _product(function: Any, a: Any, b: Any, /) -> Any:
    a, b = as_traced(a), as_traced(b)
    require(a.ndim in (1, 2) and b.ndim in (1, 2), VARYING)
    if isinstance(a, Picked) and a.axis < a.ndim - 1 and not isinstance(b, Picked):
        return Picked(function(a.whole, b), 0, a.choice)
    if isinstance(b, Picked) and b.axis == 1 and not isinstance(a, Picked):
        return Picked(function(a, b.whole), a.ndim - 1, b.choice)
    a, b = a, b.T
    choice = (a if isinstance(a, Picked) else b).choice
    require(all(isinstance(x, Picked) or x.shape[-1] > 1 for x in (a, b)), VARYING)
    sides = [aligned(x, 1, choice) for x in (a, b)]
    a, b = (_zeroed(Picked(x, x.ndim - 1, choice)) for x in sides)
    return function(a, b.T)


def _place_of(a: Picked, index: Any) -> Traced:
    """In the whole, of one element of the part."""
    require(kind_of(index) != "array" and np.ndim(ask(np.asarray, index)) == 0, VARYING)
    ask(operator.index, index)
    length, count = a.choice.mask.size, a.count.node
    rank: Node = g.cast(as_traced(index).node, g.INT64)
    rank = g.where(g.apply("less", rank, 0), g.add(rank, count), rank)
    holds = both(g.apply("less_equal", 0, rank), g.apply("less", rank, count))
    rank = g.check(g.cast(rank, INT32), holds, "an index is out of bounds for the elements picked")
    if a.choice.span:
        place = g.where(holds, g.add(rank, a.choice.span[0]), 0)
    else:
        is_it = both(a.choice.mask, g.apply("equal", ranks_of(a.choice), rank))
        place = g.reduce("maximum", g.where(is_it, positions((length,), 0), 0))
    return with_bounds(Traced.of(place), 0, length - 1)


def _is_all(item: Any) -> bool:
    return (
        isinstance(item, slice) and item.start is None and item.stop is None and item.step is None
    )


def _within(a: Picked, index: Any) -> tuple[tuple[Any, ...], int | None]:
    """The index into the whole, and the axis of the choice afterward if it is still there."""
    items = list(index if isinstance(index, tuple) else (index,))
    is_basic = (
        x is None or x is ... or isinstance(x, slice) or kind_of(x) != "array" for x in items
    )
    require(all(is_basic) and not any(isinstance(x, bool) for x in items), VARYING)
    spare = [slice(None)] * (a.ndim - sum(x is not None and x is not ... for x in items))
    dots = next((place for place, x in enumerate(items) if x is ...), len(items))
    items[dots : dots + 1] = spare
    place = [n for n, x in enumerate(items) if x is not None][a.axis]
    if _is_all(items[place]):
        return tuple(items), sum(x is None or isinstance(x, slice) for x in items[:place])
    items[place] = _place_of(a, items[place])
    return tuple(items), None


def _masked(a: Picked, mask: Picked) -> Choice:
    require(a.axis == 0 and mask.ndim == 1 and mask.dtype == bool, VARYING)
    return Choice(both(a.choice.mask, aligned(mask, 1, a.choice).node))


def _indices(index: Any) -> tuple[Picked, Any]:
    """Picked integers as an index, with zeros for those that are left out."""
    items = index if isinstance(index, tuple) else (index,)
    leader = _picked(items[0])
    require(leader.ndim == 1 and leader.dtype.kind in "iu", VARYING)
    lined_up = (
        _zeroed(leader, aligned(x, 1, leader.choice)) if isinstance(x, Picked) else x for x in items
    )
    require(all(isinstance(x, Picked | slice) or kind_of(x) != "array" for x in items), VARYING)
    return leader, tuple(lined_up)


@_for_picked(operator.getitem)
def _get(a: Any, index: Any, /) -> Any:
    if not isinstance(a, Picked):
        leader, index = _indices(index)
        return Picked(get_item(a, index), 0, leader.choice)
    if isinstance(index, Picked):
        return Picked(a.whole.copy(), 0, _masked(a, index))
    index, axis = _within(a, index)
    whole = a.whole[index]
    require(not isinstance(whole, Picked), VARYING)
    return whole if axis is None else Picked(whole, axis, a.choice)


@_for_picked(operator.setitem)
def _set(a: Any, index: Any, value: Any, /) -> None:
    if isinstance(a, Picked):
        if isinstance(index, Picked):
            set_item(a.whole, Traced.of(_masked(a, index).mask), value)
            return
        index, axis = _within(a, index)
        if axis is None:
            set_item(a.whole, index, value)
        else:
            chosen = (*[slice(None)] * axis, Traced.of(a.choice.mask))
            set_item(a.whole[index], chosen, value)
    elif any(isinstance(each, Picked) for each in leaves_of(index)):
        # The indices of a mask's true elements are as good as the mask.
        (places,) = index if isinstance(index, tuple) and len(index) == 1 else (index,)
        require(isinstance(places, Picked) and places.ndim == 1, VARYING)
        is_plain = form_of(places.whole.node) == form_of(g.iota(places.whole.size, g.INT64))
        require(is_plain, VARYING)
        set_item(a, Traced.of(places.choice.mask), value)
    else:
        set_item(a, index, value)


@_for_picked(np.concatenate)
def _concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    pieces, axis = [as_traced(each) for each in arrays], fixed(axis, "an axis")
    require(axis is not None, VARYING)
    require(all(x.axis == axis % x.ndim for x in pieces if isinstance(x, Picked)), VARYING)
    whole = call(np.concatenate, ([getattr(x, "whole", x) for x in pieces], axis))
    if (start := _cut_of(pieces)) is not None:
        length = whole.shape[axis] // 2
        places = with_bounds(Traced.of(g.add(start, g.iota(length))), 0, 2 * length - 1)
        return np.take(whole, places, axis)
    masks = [
        x.choice.mask if isinstance(x, Picked) else g.full((x.shape[axis],), True, g.BOOL)
        for x in pieces
    ]
    return Picked(whole, axis % whole.ndim, Choice(g.concatenate(masks, 0)))


def _cut_of(pieces: list[Traced]) -> Node | None:
    """`i`, if they are `a[i:]` and `b[:i]` of one length, as when a ring is put in order."""
    spans = [x.choice.span for x in pieces if isinstance(x, Picked) and x.choice.span]
    lengths = {x.choice.mask.size for x in pieces if isinstance(x, Picked)}
    if len(pieces) != 2 or len(spans) != 2 or len(lengths) != 1:
        return None
    (cut, end), (start, other) = spans
    are_whole = g.known(start) == 0 and g.known(end) == min(lengths)
    return cut if are_whole and form_of(cut) == form_of(other) else None


@rule(np.nonzero)
def _nonzero(a: Any) -> tuple[Any, ...]:
    ask(np.nonzero, a)
    x = as_traced(a)
    (mask,) = cast_parts(x.parts, g.BOOL)
    if (values := if_fixed(Traced.of(mask), "the places of nonzero elements")) is not None:
        return tuple(map(as_traced, values.nonzero()))
    flat, choice = Traced.of(g.iota(x.size, g.INT64)), Choice(g.reshape(mask, (x.size,)))
    if x.ndim == 1:
        return (Picked(flat, 0, choice),)
    return tuple(Picked(each, 0, choice) for each in np.unravel_index(flat, x.shape))


@rule(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return _nonzero(np.ravel(as_traced(a)))[0]


@rule(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return np.ravel(as_traced(arr))[np.ravel(as_traced(condition)).astype(bool)]
