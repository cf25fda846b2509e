"""Bags of embeddings."""

import math

from ..._core.code import require
from ..graph import (
    BOOL,
    INT32,
    Node,
    apply,
    cast,
    check,
    concatenate,
    divide,
    expand_dims,
    full,
    iota,
    known,
    multiply,
    reduce,
    reshape,
    slice_along,
    where,
)
from .elementwise import both
from .indexing import take


def embedding_bag(
    table: Node,
    index: Node,
    offsets: Node | None = None,
    mode: str = "sum",
    weights: Node | None = None,
    *,
    include_last_offset: bool = False,
    padding_index: int | None = None,
) -> Node:
    """The "sum", "mean" or "max" of each bag's rows, or zeros for an empty bag.

    Each row of the index is a bag, or else the index is flat and `offsets` says where bags start.
    """
    require(mode in ("sum", "mean", "max"), f"a bag has no mode {mode!r}")
    members = full((), True, BOOL)
    if offsets is not None:
        bags = offsets.size - include_last_offset
        if _are_even(offsets, bags, index.size):
            index = reshape(index, (bags, index.size // bags))
        else:
            members = _members(offsets, bags, index.size)
    if padding_index is not None:
        members = both(members, apply("not_equal", index, padding_index % table.shape[0]))
    rows = take(table, index, wraps=False)
    if weights is not None:
        rows = multiply(rows, reshape(weights, (*index.shape, 1)))
    members = expand_dims(both(members, full(index.shape, True, BOOL)), -1)
    counts = reduce("add", cast(members, table.dtype), [-2])
    if mode == "max":
        top = reduce("maximum", where(members, rows, -math.inf), [-2])
        return where(apply("equal", counts, 0), 0, top)
    total = reduce("add", where(members, rows, 0), [-2])
    return total if mode == "sum" else divide(total, apply("maximum", counts, 1))


def _are_even(offsets: Node, bags: int, count: int) -> bool:
    starts = known(offsets)
    if starts is None or not bags or count % bags:
        return False
    return bool(starts.tolist() == [bag * (count // bags) for bag in range(offsets.size)])


def _members(offsets: Node, bags: int, count: int) -> Node:
    """Whether each entry is in each bag: [bags, count]."""
    edges = concatenate([offsets, full((1,), count, offsets.dtype)], 0)
    starts, ends = slice_along(edges, 0, 0, -1), slice_along(edges, 0, 1)
    is_later = cast(iota(offsets.size, INT32), BOOL)
    are_sound = both(
        apply("less_equal", starts, ends), where(is_later, is_later, apply("equal", starts, 0))
    )
    problem = f"the offsets of bags must rise from 0 to at most {count:,}"
    starts, ends = (expand_dims(slice_along(each, 0, 0, bags), 1) for each in (starts, ends))
    places = iota(count, offsets.dtype)
    members = both(apply("less_equal", starts, places), apply("less", places, ends))
    return check(members, are_sound, problem)
