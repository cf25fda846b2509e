"""Indices into a picked part, and picked indices, as `np.nonzero` gives them."""

import operator
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....arrays.elementwise import both, clip
from ....arrays.shapes import positions
from ....graph import INT32, INT64, Node
from ..traced import Traced, as_traced, ask, call, cast_parts, fixed, kind_of, rule, with_bounds
from ..traced.integers import form_of
from ..traced.table import leaves_of
from .indexing import COMBINING, get_item, set_item
from .mirror import target_of
from .picked import (
    Lazy,
    Picked,
    aligned,
    as_picked,
    compacted,
    filled,
    first_picked,
    for_picked,
    ranks_of,
    side_by_side,
)
from .subscripts import VARYING, Choice, if_fixed, in_bounds


def _rank(a: Picked, index: Any) -> Node:
    """From the front, as int64."""
    ask(operator.index, index)
    rank = g.cast(as_traced(index).node, INT64)
    return g.where(g.apply("less", rank, 0), g.add(rank, a.count.node), rank)


def _place_of(a: Picked, index: Any) -> Traced:
    """In the whole, of one element of the part."""
    require(as_traced(index).dtype != bool, "a single bool cannot be an index: use int() on it")
    length, rank = a.choice.mask.size, _rank(a, index)
    require(length, "an index into nothing is out of bounds")
    holds = both(g.apply("less_equal", 0, rank), g.apply("less", rank, a.count.node))
    rank = g.check(g.cast(rank, INT32), holds, "an index is out of bounds for the elements picked")
    if a.choice.span:
        place = g.where(holds, g.add(rank, a.choice.span[0]), 0)
    else:
        is_it = both(a.choice.mask, g.apply("equal", ranks_of(a.choice), rank))
        place = g.reduce("maximum", g.where(is_it, positions((length,), 0), 0))
    return with_bounds(Traced.of(place), 0, length - 1)


def _sliced(a: Picked, item: slice) -> tuple[slice, Choice]:
    """A slice of the whole, and the choice in it."""
    step = fixed(item.step, "the step of a slice")
    if item.start is None and item.stop is None and step in (None, 1, -1):
        if step != -1:
            return item, a.choice
        mask, span = g.slice_along(a.choice.mask, 0, step=-1), a.choice.span
        ends = span and (g.subtract(mask.size, span[1]), g.subtract(mask.size, span[0]))
        return item, Choice(mask, ends)
    require(step in (None, 1), VARYING)
    start, stop = (
        default if end is None else g.cast(clip(_rank(a, end), 0, a.count.node), INT32)
        for end, default in ((item.start, g.constant(0, INT32)), (item.stop, a.choice.length()))
    )
    if (span := a.choice.span) is None:
        ranks = ranks_of(a.choice)
        is_inside = both(g.apply("less_equal", start, ranks), g.apply("less", ranks, stop))
        return slice(None), Choice(both(a.choice.mask, is_inside))
    length = a.choice.mask.size
    if g.known(span[0]) == 0 and isinstance(item.stop, int) and item.stop > 0:
        length = min(length, item.stop)
    return slice(length), Choice.between(g.add(span[0], start), g.add(span[0], stop), length)


def _indexed(a: Picked, index: Any) -> tuple[tuple[Any, ...], tuple[int, Choice] | None]:
    """The index into the whole, and the choice that is left with its axis."""
    items = list(index if isinstance(index, tuple) else (index,))
    numbers = [x for x in items if x is not None and x is not ... and not isinstance(x, slice)]
    require(all(kind_of(x) != "array" and as_traced(x).dtype != bool for x in numbers), VARYING)
    spare = [slice(None)] * (a.ndim - sum(x is not None and x is not ... for x in items))
    dots = next((place for place, x in enumerate(items) if x is ...), len(items))
    items[dots:dots] = spare
    place = [n for n, x in enumerate(items) if x is not None and x is not ...][a.axis]
    if not isinstance(items[place], slice):
        items[place] = _place_of(a, items[place])
        return tuple(items), None
    items[place], choice = _sliced(a, items[place])
    return tuple(items), (sum(x is None or isinstance(x, slice) for x in items[:place]), choice)


def _is_mask(index: Any) -> bool:
    return isinstance(index, Picked) and index.dtype == bool


def _masked(a: Picked, mask: Picked) -> Choice:
    require(a.axis == 0 and mask.ndim == 1, VARYING)
    return Choice(both(a.choice.mask, aligned(mask, 1, a.choice).node))


def _whole_indices(index: Any) -> tuple[Picked, tuple[Any, ...]]:
    """For picked integers on the first axes. Those that are left out become zeros."""
    items = index if isinstance(index, tuple) else (index,)
    count = next((n for n, x in enumerate(items) if not isinstance(x, Picked)), len(items))
    require(count and all(x.ndim == 1 and x.dtype.kind in "iu" for x in items[:count]), VARYING)
    is_slice = [isinstance(x, slice) for x in items[count:]]
    require(all(isinstance(x, slice) or kind_of(x) != "array" for x in items[count:]), VARYING)
    require(is_slice == sorted(is_slice), VARYING)
    choice = items[0].choice
    wholes = (filled(Picked(aligned(x, 1, choice), 0, choice)) for x in items[:count])
    return items[0], (*wholes, *items[count:])


def _places_in(a: Picked, index: Traced, counts: Node) -> Traced:
    """In the compacted whole, of the elements of the part that these integers name."""
    require(a.axis == 0 and index.dtype.kind in "iu", VARYING)
    ranks = g.cast(index.node, INT64)
    ranks = g.where(g.apply("less", ranks, 0), g.add(ranks, a.count.node), ranks)
    is_in = both(g.apply("less_equal", 0, ranks), g.apply("less", ranks, a.count.node))
    holds = g.apply("less_equal", counts, is_in)
    problem = "an index is out of bounds for the elements picked"
    places = g.check(g.where(is_in, g.cast(ranks, INT32), 0), holds, problem)
    return with_bounds(Traced.of(places, kind="array"), 0, a.choice.mask.size - 1)


def _later_axis(index: Any) -> int:
    """That of picked integers among slices, as in `x[:, picked]`, or else zero."""
    items = index if isinstance(index, tuple) else (index,)
    others = [axis for axis, item in enumerate(items) if not isinstance(item, slice)]
    return others[0] if len(others) == 1 else 0


def _around(a: Any, index: tuple[Any, ...], axis: int) -> Any:
    view = get_item(a, (*index[:axis], slice(None), *index[axis + 1 :]))
    require(not isinstance(view, Lazy), VARYING)
    return view


@for_picked(operator.getitem)
def _get(a: Any, index: Any, /) -> Any:
    if not isinstance(a, Picked):
        if axis := _later_axis(index):
            rows = _get(np.moveaxis(_around(a, index, axis), axis, 0), index[axis])
            return Picked(np.moveaxis(rows.whole, 0, axis), axis, rows.choice)
        leader, index = _whole_indices(index)
        whole = get_item(a, index)
        require(not isinstance(whole, Picked), VARYING)
        return Picked(whole, 0, leader.choice)
    if _is_mask(index):
        return Picked(a.whole.copy(), 0, _masked(a, index))
    if isinstance(index, Picked):
        places = _places_in(a, index.whole, index.mask.node)
        return Picked(compacted(a).whole[places], index.axis, index.choice)
    if isinstance(index, list | np.ndarray | Traced) and kind_of(index) == "array":
        return compacted(a).whole[_places_in(a, as_traced(index), g.constant(True))]
    index, left = _indexed(a, index)
    whole = a.whole[index]
    require(not isinstance(whole, Picked), VARYING)
    return whole if left is None else Picked(whole, *left)


@for_picked(operator.setitem)
def _set(a: Any, index: Any, value: Any, /) -> None:
    if not isinstance(a, Picked):
        has_picked = any(isinstance(each, Picked) for each in leaves_of(index))
        (_scatter if has_picked else set_item)(a, index, value)
    elif _is_mask(index):
        set_item(a.whole, Traced.of(_masked(a, index).mask), value)
    else:
        index, left = _indexed(a, index)
        if left is None:
            set_item(a.whole, index, value)
        else:
            set_item(a.whole[index], (*[slice(None)] * left[0], Traced.of(left[1].mask)), value)


def _scatter(a: Any, index: Any, value: Any, /, write: Any = set_item) -> None:
    """Indices that are left out write to a spare row."""
    if axis := _later_axis(index):
        rows = np.moveaxis(_around(target_of(a), index, axis), axis, 0)
        if isinstance(value, Picked):
            require((value.ndim, value.axis) == (rows.ndim, axis), VARYING)
            value = Picked(call(np.moveaxis, (value.whole, axis, 0)), 0, value.choice)
        else:
            require(not as_traced(value).ndim, VARYING)
        a, index = rows, index[axis]
    leader, (first, *rest) = _whole_indices(index)
    length, mask = len(target_of(a)), leader.mask
    is_a_mask = form_of(leader.whole.node) == form_of(g.iota(length, INT64))
    if is_a_mask and not rest and write is set_item:
        set_item(a, mask, value)
        return
    longer = np.concatenate([a, a[:1]])
    places = np.where(mask, Traced.of(in_bounds(first, length)), length)
    value = value if kind_of(value) == "python" else as_traced(value)
    ndim = get_item(longer, (places, *rest)).ndim
    write(longer, (places, *rest), aligned(value, ndim, leader.choice))
    a[...] = longer[:-1]


@for_picked(*(each.at for each in COMBINING), is_told=True)
def _at(function: Any, a: Any, indices: Any, b: Any, /) -> None:
    require(not isinstance(a, Picked), VARYING)
    _scatter(a, indices, b, lambda *args: call(function, args))


@for_picked(np.concatenate)
def _concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    require(isinstance(arrays, tuple | list), VARYING)
    pieces, axis = [as_traced(each) for each in arrays], fixed(axis, "an axis")
    require(axis is not None, VARYING)
    first = first_picked(pieces)
    if first.axis != axis % first.ndim:
        wholes = [x.whole for x in side_by_side(pieces, first.axis)]
        return Picked(call(np.concatenate, (wholes, axis)), first.axis, first.choice)
    require(all(x.axis == axis % x.ndim for x in pieces if isinstance(x, Picked)), VARYING)
    whole = call(np.concatenate, ([x.whole if isinstance(x, Picked) else x for x in pieces], axis))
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
    flat, choice = Traced.of(g.iota(x.size, INT64)), Choice(g.reshape(mask, (x.size,)))
    coordinates = (flat,) if x.ndim == 1 else call(np.unravel_index, (flat, x.shape))
    return tuple(Picked(each, 0, choice) for each in coordinates)


@rule(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return _nonzero(np.ravel(as_traced(a)))[0]


@for_picked(np.nonzero, np.flatnonzero, is_told=True)
def _nonzero_of_part(function: Any, a: Any, /) -> Any:
    require(as_picked(a).ndim == 1, VARYING)
    return call(function, (filled(compacted(a)),))


@rule(np.argwhere)
def _argwhere(a: Any) -> Any:
    places = _nonzero(a)
    if not isinstance(places[0], Picked):
        return np.stack(places).T
    return Picked(call(np.stack, ([each.whole for each in places], 1)), 0, places[0].choice)


@rule(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return np.ravel(as_traced(arr))[np.ravel(as_traced(condition)).astype(bool)]
