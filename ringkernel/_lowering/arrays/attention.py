"""Scaled dot-product attention."""

import math

from ..._core.code import require
from ..graph import (
    BOOL,
    Node,
    add,
    apply,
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
    scores = _by_groups(query, moveaxis(key, -1, -2))
    scores = scaled(scores, 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale)
    if softcap:
        scores = multiply(apply("tanh", multiply(scores, 1 / softcap)), softcap)
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else add(scores, mask)
    if is_causal:
        last = add(positions(scores.shape, -2), causal_offset)
        scores = where(apply("less_equal", positions(scores.shape, -1), last), scores, -math.inf)
    top = reduce("maximum", scores, [-1], True)
    powers = apply("exp", subtract(scores, where(apply("equal", top, -math.inf), 0, top)))
    # Dividing last lets the sum share a stage with the product. It is at least one, or else zero.
    total = apply("maximum", reduce("add", powers, [-1], True), 1)
    return divide(_by_groups(powers, value), total)


def _by_groups(a: Node, b: Node) -> Node:
    """`a @ b`, where each head of `b` serves a run of heads of `a`."""
    if min(a.ndim, b.ndim) < 3 or 1 in (a.shape[-3], b.shape[-3]) or a.shape[-3] == b.shape[-3]:
        return matmul(a, b)
    heads, groups = a.shape[-3], b.shape[-3]
    require(heads % groups == 0, f"{heads} heads cannot share {groups} heads of keys and values")
    grouped = reshape(a, (*a.shape[:-3], groups, heads // groups, *a.shape[-2:]))
    product = matmul(grouped, expand_dims(b, -3))
    return reshape(product, (*product.shape[:-4], heads, *product.shape[-2:]))
