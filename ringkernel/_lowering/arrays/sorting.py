"""Stable sorting and searching. A NaN is larger than any number, and indices are int64."""

import math

from ..._core.code import require
from ..graph import (
    INT32,
    INT64,
    Node,
    add,
    apply,
    at_step,
    broadcast_to,
    cast,
    constant,
    expand_dims,
    full,
    identity_of,
    iota,
    loop,
    moveaxis,
    multiply,
    reduce,
    reshape,
    slice_along,
    subtract,
    where,
)
from .elementwise import both, either, isnan
from .indexing import pick
from .padding import pad
from .reductions import all_of, argmax
from .shapes import positions

# Up to this length, every pair is compared.
DIRECT = 128


def top_k(x: Node, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Node, Node]:
    """The values in order, and their indices."""
    if not x.ndim:
        return x, constant(0, INT64)
    rows = moveaxis(x, axis, -1)
    require(0 <= k <= rows.shape[-1], f"cannot take the top {k} of {rows.shape[-1]}")
    places = _first(rows, k, largest) if k and x.size else full((*rows.shape[:-1], k), 0, INT32)
    return moveaxis(_at(rows, places), -1, axis), moveaxis(cast(places, INT64), -1, axis)


def sort(x: Node, axis: int = -1, *, descending: bool = False) -> tuple[Node, Node]:
    """The values in order, and their indices."""
    return top_k(x, moveaxis(x, axis, -1).shape[-1] if x.ndim else 1, axis, largest=descending)


def argsort(x: Node, axis: int = -1, *, descending: bool = False) -> Node:
    return sort(x, axis, descending=descending)[1]


def _at(rows: Node, places: Node) -> Node:
    return pick(rows, [*(positions(rows.shape, axis) for axis in range(rows.ndim - 1)), places])


def _is_less(a: Node, b: Node) -> Node:
    if a.dtype.kind != "f":
        return apply("less", a, b)
    return both(apply("invert", apply("less_equal", b, a)), apply("equal", a, a))


def _precedes(a: Node, b: Node, is_earlier: Node, descending: bool) -> Node:
    a, b = (b, a) if descending else (a, b)
    return either(_is_less(a, b), both(is_earlier, apply("invert", _is_less(b, a))))


def _padded(rows: Node, length: int, descending: bool) -> Node:
    """With elements that come after all others."""
    last = identity_of("maximum" if descending else "minimum", rows.dtype).item()
    fill = math.nan if rows.dtype.kind == "f" and not descending else last
    return pad(rows, [(0, length - rows.shape[-1])], value=fill)


def _first(rows: Node, k: int, descending: bool) -> Node:
    """Where the first `k` of each row are, as int32."""
    length = rows.shape[-1]
    if k == 1 and descending:
        return cast(argmax(rows, -1, True), INT32)
    if length <= DIRECT:
        return _by_counting(rows, k, descending)
    if 4 * k <= length and k <= DIRECT:
        return _by_chunks(rows, k, descending)
    return slice_along(_by_network(rows, descending), -1, 0, k)


def _by_counting(rows: Node, k: int, descending: bool) -> Node:
    places = iota(rows.shape[-1])
    is_earlier = apply("less", places, expand_dims(places, 1))
    ahead = _precedes(expand_dims(rows, -2), expand_dims(rows, -1), is_earlier, descending)
    ranks = reduce("add", cast(ahead, INT32), [-1])
    is_it = apply("equal", expand_dims(ranks, -2), expand_dims(iota(k), 1))
    return reduce("maximum", where(is_it, places, 0), [-1])


def _by_chunks(rows: Node, k: int, descending: bool) -> Node:
    """The first `k` elements lie in the `k` chunks whose own first elements come first."""
    *outer, length = rows.shape
    size = math.isqrt(length // k)
    rows = _padded(rows, length + -length % size, descending)
    chunks = reshape(rows, (*outer, -1, size))
    if descending or rows.dtype.kind != "f":
        heads = reduce("maximum" if descending else "minimum", chunks, [-1])
    else:
        least = reduce("minimum", where(isnan(chunks), math.inf, chunks), [-1])
        heads = where(all_of(isnan(chunks), [-1]), math.nan, least)
    chosen = _first(heads, k, descending)
    chosen = _at(chosen, _first(chosen, k, False))  # In their first order, which settles ties.
    places = reshape(add(multiply(expand_dims(chosen, -1), size), iota(size)), (*outer, k * size))
    return _at(places, _first(_at(rows, places), k, descending))


def _by_network(rows: Node, descending: bool) -> Node:
    """A bitonic sort, in which each element meets the one whose place differs by a turn's mask."""
    levels = (rows.shape[-1] - 1).bit_length()
    masks = [
        (2 << bit) - 1 if bit == level else 1 << bit
        for level in range(levels)
        for bit in range(level, -1, -1)
    ]
    rows, own = _padded(rows, 1 << levels, descending), iota(1 << levels)

    def body(turn: Node, carried: list[Node]) -> tuple[list[Node], list[Node]]:
        other = apply("bitwise_xor", own, at_step(constant(masks, INT32), turn))
        (keys, places), theirs = carried, [_at(each, other) for each in carried]
        is_first = _precedes(keys, theirs[0], apply("less", places, theirs[1]), descending)
        stays = apply("equal", is_first, apply("less", own, other))
        return [where(stays, *pair) for pair in zip(carried, theirs, strict=True)], []

    return loop(len(masks), [rows, broadcast_to(own, rows.shape)], body)[0][1]


def searchsorted(edges: Node, values: Node, *, right: bool = False) -> Node:
    """How many of a sorted row are less than each value, or with `right` no greater.

    There is one row for all values, or else one for each row of them.
    """
    require(
        edges.ndim == 1 or (edges.ndim and edges.shape[:-1] == values.shape[:-1]),
        f"cannot search {list(edges.shape)} for {list(values.shape)}",
    )
    length, count = edges.shape[-1], full(values.shape, 0, INT32)
    for bit in reversed(range(length.bit_length())):
        more = apply("minimum", add(count, 1 << bit), length)
        edge = _at(edges, subtract(more, 1))
        if right:
            count = where(_is_less(values, edge), count, more)
        else:
            count = where(_is_less(edge, values), more, count)
    return cast(count, INT64)
