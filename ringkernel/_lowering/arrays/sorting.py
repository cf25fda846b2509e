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
    concatenate,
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
from .shapes import flip, positions

# Up to this length, every pair is compared.
DIRECT = 128
_MOST_PAIRS = 1024**2  # A few longer rows are still sorted sooner that way than by a network.
_CANDIDATES = 100  # That one round of a search for the first few should rank.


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


def sort_in_parts(x: Node, axis: int, head: int, tail: int) -> tuple[Node, Node]:
    """A `sort` whose first `head` and last `tail` elements are found on their own, so that reading
    only those costs little."""
    length, whole = x.shape[axis], sort(x, axis)
    if not _has_a_shortcut(length, max(head, tail)):
        return whole
    # Backward, the last of equal elements come first.
    values, places = (flip(each, [axis]) for each in top_k(flip(x, [axis]), tail, axis))
    values, places = (
        concatenate([first, slice_along(each, axis, head, length - tail), last], axis)
        for first, each, last in zip(
            top_k(x, head, axis, largest=False),
            whole,
            (values, subtract(length - 1, places)),
            strict=True,
        )
    )
    return values, places


def _has_a_shortcut(length: int, k: int) -> bool:
    return length > DIRECT and 4 * k <= length and 0 < k <= DIRECT


def _at(rows: Node, places: Node) -> Node:
    return pick(rows, [*(positions(rows.shape, axis) for axis in range(rows.ndim - 1)), places])


def _is_less(a: Node, b: Node) -> Node:
    if a.dtype.kind != "f":
        return apply("less", a, b)
    return both(apply("invert", apply("less_equal", b, a)), apply("equal", a, a))


def _precedes(a: Node, b: Node, is_earlier: Node, descending: bool) -> Node:
    a, b = (b, a) if descending else (a, b)
    as_numbers = where(is_earlier, apply("less_equal", a, b), apply("less", a, b))
    if a.dtype.kind != "f":
        return as_numbers
    return either(as_numbers, both(isnan(b), either(is_earlier, apply("equal", a, a))))


def _last_value(rows: Node, descending: bool) -> float:
    """Nothing comes after it."""
    return identity_of(_first_by(rows, descending), rows.dtype).item()  # type: ignore[no-any-return]


def _first_by(rows: Node, descending: bool) -> str:
    """The reduction that gives the value that comes first."""
    return "maximum" if descending else "fmin" if rows.dtype.kind == "f" else "minimum"


def _first(rows: Node, k: int, descending: bool) -> Node:
    """Where the first `k` of each row are, as int32."""
    length = rows.shape[-1]
    if k == 1:
        head = reduce(_first_by(rows, descending), rows, [-1], True)
        is_it = either(apply("equal", rows, head), both(isnan(rows), isnan(head)))
        return reduce("minimum", where(is_it, iota(length), length - 1), [-1], True)
    if _has_a_shortcut(length, k):
        return _by_groups(rows, k, descending)
    if length <= DIRECT or length * rows.size <= _MOST_PAIRS:
        return _by_counting(rows, iota(length), k, descending)
    return slice_along(_by_network(rows, descending), -1, 0, k)


def _by_counting(keys: Node, places: Node, k: int, descending: bool) -> Node:
    """The places of the first `k` keys. Those of a row all differ, and settle ties."""
    is_earlier = apply("less", expand_dims(places, -2), expand_dims(places, -1))
    # Broadcast first, or each test for a NaN would get a stage of its own.
    a, b = (
        broadcast_to(expand_dims(keys, axis), (*keys.shape, keys.shape[-1])) for axis in (-2, -1)
    )
    ahead = _precedes(a, b, is_earlier, descending)
    ranks = reduce("add", cast(ahead, INT32), [-1])
    is_it = apply("equal", expand_dims(ranks, -2), expand_dims(iota(k), 1))
    return reduce("maximum", where(is_it, expand_dims(places, -2), 0), [-1])


def _by_groups(rows: Node, k: int, descending: bool) -> Node:
    """The first `k` elements lie in the `k` groups whose own first elements come first.

    So this finds the heads of groups, and of groups of those, and then works back down.
    """
    *outer, length = rows.shape
    layers, sizes = [rows], _group_sizes(length, k)
    for size in sizes:
        layers.append(_heads(layers[-1], size, descending))
    top = layers.pop()
    chosen = _by_counting(top, iota(top.shape[-1]), k, descending)
    for layer, size in zip(reversed(layers), reversed(sizes), strict=True):
        places = reshape(add(multiply(expand_dims(chosen, -1), size), iota(size)), (*outer, -1))
        if (count := layer.shape[-1]) % size:
            keys = _at(layer, apply("minimum", places, count - 1))
            keys = where(apply("less", places, count), keys, _last_value(rows, descending))
        else:
            keys = _at(layer, places)
        chosen = _by_counting(keys, places, k, descending)
    return chosen


def _group_sizes(length: int, k: int) -> list[int]:
    """For the fewest rounds that each have few candidates. Each leaves at least `k` groups."""
    most, sizes = max(3, _CANDIDATES // k), list[int]()
    rounds = math.ceil(math.log(length / (k * most), most) - 1e-9)
    for left in range(max(rounds, 1), 0, -1):
        even = max(2, round((length / k) ** (1 / (left + 1))))
        fitting = [n for n in (even, even + 1, even - 1) if n > 1 and length % n == 0]
        sizes.append(size := (*fitting, even)[0])
        length = -(-length // size)
    return sizes


def _heads(rows: Node, size: int, descending: bool) -> Node:
    """The value that comes first in each group of neighbours. The last group may be short."""
    *outer, length = rows.shape
    name, cut = _first_by(rows, descending), length - length % size
    heads = [reduce(name, reshape(slice_along(rows, -1, 0, cut), (*outer, -1, size)), [-1])]
    if cut < length:
        heads.append(reduce(name, slice_along(rows, -1, cut), [-1], True))
    return concatenate(heads, -1)


def _by_network(rows: Node, descending: bool) -> Node:
    """A bitonic sort, in which each element meets the one whose place differs by a turn's mask."""
    levels = (rows.shape[-1] - 1).bit_length()
    masks = [
        (2 << bit) - 1 if bit == level else 1 << bit
        for level in range(levels)
        for bit in range(level, -1, -1)
    ]
    own = iota(1 << levels)
    rows = pad(rows, [(0, own.size - rows.shape[-1])], value=_last_value(rows, descending))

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
