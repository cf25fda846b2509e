"""Reads and writes by index. Only `x[index]` and its like count a negative index from the end."""

from typing import Any

from .... import arrays as a
from .... import graph as g
from ....graph import Node
from .table import Op, linear_rule, rule, with_an_axis

_COMBINING = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


def _row(index: Node) -> Node:
    return index if index.ndim else g.reshape(index, (1,))


@linear_rule("index _unsafe_index")
def _index(op: Op, x: Node, indices: list[Node | None]) -> Node:
    return a.advanced_index(x, indices)


@linear_rule("index_select")
@with_an_axis
def _index_select(op: Op, x: Node, dim: int, index: Node) -> Node:
    return a.take(x, _row(index), dim, wraps=False)


@linear_rule("gather")
@with_an_axis
def _gather(op: Op, x: Node, dim: int, index: Node) -> Node:
    return g.reshape(a.take_along_axis(x, _row(index), dim, wraps=False), op.shape)


@linear_rule("take")
def _take(op: Op, x: Node, index: Node) -> Node:
    return a.take(g.reshape(x, (-1,)), index)


@rule("embedding")
def _embedding(op: Op, table: Node, indices: Node) -> Node:
    return a.take(table, indices, wraps=False)


@rule("embedding_bag _embedding_bag _embedding_bag_forward_only")
def _bags(
    op: Op,
    table: Node,
    indices: Node,
    offsets: Node,
    mode: int,
    per_sample_weights: Node | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> Node:
    if padding_idx is not None and padding_idx < 0:
        padding_idx = padding_idx + table.shape[0] if op.name == "embedding_bag" else None
    return a.embedding_bag(
        table,
        indices,
        offsets,
        ("sum", "mean", "max")[mode],
        per_sample_weights,
        include_last_offset=include_last_offset,
        padding_index=padding_idx,
    )


@rule("one_hot")
def _one_hot(op: Op, index: Node) -> Node:
    return a.one_hot(index, op.shape[-1])


@linear_rule("index_put _unsafe_index_put")
def _index_put(op: Op, x: Node, indices: list[Node | None], values: Node, accumulate: bool) -> Node:
    add = "maximum" if x.dtype == g.BOOL else "add"
    return a.index_put(x, indices, op.cast(values), add if accumulate else None)


@rule("scatter scatter_add scatter_reduce")
@with_an_axis
def _scatter(
    op: Op,
    x: Node,
    dim: int,
    index: Node,
    src: Node | None = None,
    value: Any = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> Node:
    if not index.size:
        return x
    values = op.cast(value) if src is None else src
    combine = _combine(x, "add" if op.name == "scatter_add" else reduce)
    return a.scatter_along_axis(
        x, _row(index), values, dim, combine, include_self=include_self, wraps=False
    )


def _combine(x: Node, name: str | None) -> str | None:
    name = _COMBINING.get(name or "", name)
    if x.dtype == g.BOOL:
        return {"add": "maximum", "multiply": "minimum"}.get(name or "", name)
    return name


@rule("index_add index_copy index_reduce")
@with_an_axis
def _put_along(
    op: Op,
    x: Node,
    dim: int,
    index: Node,
    source: Node,
    alpha: float = 1,
    reduce: str | None = None,
    include_self: bool = True,
) -> Node:
    if alpha != 1:
        source = g.apply(_combine(x, "multiply") or "", source, op.cast(alpha))
    combine = _combine(x, "add" if op.name == "index_add" else reduce)
    return a.put_along(x, _row(index), source, dim, combine, include_self=include_self)


@rule("index_fill")
@with_an_axis
def _index_fill(op: Op, x: Node, dim: int, index: Node, value: Any) -> Node:
    return a.put_along(x, _row(index), op.cast(value), dim, wraps=True)


@rule("put")
def _put(op: Op, x: Node, index: Node, source: Node, accumulate: bool) -> Node:
    flat, index, source = (g.reshape(each, (each.size,)) for each in (x, index, source))
    return g.reshape(_index_put(op, flat, [index], source, accumulate), x.shape)
