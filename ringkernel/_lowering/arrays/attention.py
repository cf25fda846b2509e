"""Scaled dot-product attention."""

import math
from collections.abc import Callable

from ..._core.code import require
from ..graph import (
    BOOL,
    Node,
    add,
    apply,
    broadcast_to,
    contract,
    divide,
    expand_dims,
    moveaxis,
    multiply,
    reduce,
    reshape,
    subtract,
    where,
)
from .elementwise import scaled
from .products import matmul
from .shapes import positions

_SHORTEST_PIECE = 128  # Of the keys.
_ENOUGH_ROWS = 128  # To fill a large GPU.


def scaled_dot_product_attention(
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    causal_offset: int = 0,
    softcap: float = 0.0,
) -> Node:
    """Of [..., heads, length, features], where keys and values may have fewer heads.

    A mask is added, or is true where a query may look. With `is_causal`, query `i` sees the keys up
    to `i + causal_offset`. A query that sees nothing gives zeros.
    """
    factor = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale

    def scores_of(products: Node, mask: Node | None) -> Node:
        scores = scaled(products, factor)
        if softcap:
            scores = multiply(apply("tanh", multiply(scores, 1 / softcap)), softcap)
        if mask is None:
            return scores
        return where(mask, scores, -math.inf) if mask.dtype == BOOL else add(scores, mask)

    if not is_causal and _is_one_long_look(query, key, value):
        return _in_pieces(query, key, value, mask, scores_of)
    scores = scores_of(_by_groups(query, moveaxis(key, -1, -2)), mask)
    if is_causal:
        last = add(positions(scores.shape, -2), causal_offset)
        scores = where(apply("less_equal", positions(scores.shape, -1), last), scores, -math.inf)
    _, powers = _powers(scores)
    return _divided(_by_groups(powers, value), reduce("add", powers, [-1], True))


def _powers(scores: Node) -> tuple[Node, Node]:
    """The greatest score of each row, and e to the power of each score less that."""
    top = reduce("maximum", scores, [-1], True)
    return top, apply("exp", subtract(scores, where(apply("equal", top, -math.inf), 0, top)))


def _divided(mixed: Node, total: Node) -> Node:
    """Dividing last lets the sum share a stage with the product. It is zero, or at least one."""
    return divide(mixed, apply("maximum", total, 1))


def _is_one_long_look(query: Node, key: Node, value: Node) -> bool:
    """One query for each head, and many keys."""
    return (
        query.ndim == key.ndim >= 3
        and key.shape[:-1] == value.shape[:-1]
        and query.shape[:-3] == key.shape[:-3]
        and bool(query.size and key.size and value.size)
        and query.shape[-3] % key.shape[-3] == 0
        and query.shape[-2] == 1
        and key.shape[-2] >= 2 * _SHORTEST_PIECE
    )


def _in_pieces(
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    scores_of: Callable[[Node, Node | None], Node],
) -> Node:
    """Each piece of a head's keys gets a softmax of its own, so that many blocks can work with no
    exchange until the end. Keys and values that the mask hides are not read."""
    heads, length = math.prod(query.shape[:-1]), key.shape[-2]
    most = max(1, min(length // _SHORTEST_PIECE, _ENOUGH_ROWS // heads))
    pieces = max(n for n in range(1, most + 1) if length % n == 0)
    rows = (heads * pieces, length // pieces)
    if mask is not None:
        mask = reshape(broadcast_to(mask, (*query.shape[:-1], length)), rows)

    def by_row(x: Node) -> Node:
        groups = reshape(x, (-1, 1, *x.shape[-2:]))
        repeated = broadcast_to(groups, (groups.shape[0], heads // groups.shape[0], *x.shape[-2:]))
        x = reshape(repeated, (*rows, -1))
        return where(expand_dims(mask, -1), x, 0) if mask is not None and mask.dtype == BOOL else x

    queries = broadcast_to(reshape(query, (heads, 1, -1)), (heads, pieces, query.shape[-1]))
    products = contract(reshape(queries, (rows[0], 1, -1)), by_row(key))
    tops, powers = _powers(scores_of(products, mask))
    mixed = contract(expand_dims(powers, 1), moveaxis(by_row(value), -1, -2))
    totals = reduce("add", powers, [-1], True)
    # By way of the totals, the tops travel in the same exchange as they do.
    tops = where(apply("less", 0, totals), tops, -math.inf)
    _, shares = _powers(reshape(tops, (heads, pieces)))
    total = contract(shares, reshape(totals, (heads, pieces)))
    mixed = contract(expand_dims(shares, 1), moveaxis(reshape(mixed, (heads, pieces, -1)), 1, 2))
    return reshape(_divided(mixed, expand_dims(total, -1)), (*query.shape[:-1], -1))


def _by_groups(a: Node, b: Node) -> Node:
    """`a @ b`, where each head of `b` serves a run of heads of `a`."""
    if min(a.ndim, b.ndim) < 3 or 1 in (a.shape[-3], b.shape[-3]) or a.shape[-3] == b.shape[-3]:
        return matmul(a, b)
    heads, groups = a.shape[-3], b.shape[-3]
    require(heads % groups == 0, f"{heads} heads cannot share {groups} heads of keys and values")
    grouped = reshape(a, (*a.shape[:-3], groups, heads // groups, *a.shape[-2:]))
    product = matmul(grouped, expand_dims(b, -3))
    return reshape(product, (*product.shape[:-4], heads, *product.shape[-2:]))
