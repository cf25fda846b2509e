"""Sums, extremes, scans and sorting."""

from typing import Any

from .... import arrays as a
from .... import graph as g
from ....graph import Node
from .table import Op, all_axes, linear_rule, rule, with_an_axis


def _combining(name: str, op: Op) -> str:
    is_bool = op.dtype == g.BOOL
    return {"add": "maximum", "multiply": "minimum"}[name] if is_bool else name


@linear_rule("sum")
def _sum(op: Op, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    return g.reduce(_combining("add", op), op.cast(x), all_axes(x, dim), keepdim)


@rule("prod")
def _product(op: Op, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    return g.reduce(_combining("multiply", op), op.cast(x), all_axes(x, dim), keepdim)


@linear_rule("mean")
def _mean(op: Op, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    return a.mean(op.cast(x), all_axes(x, dim), keepdim)


@rule("any all _is_any_true _is_all_true")
def _any(op: Op, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    axes = [] if dim is not None and dim in ([], ()) else all_axes(x, dim)
    return op.cast((a.any_of if "any" in op.name else a.all_of)(x, axes, keepdim))


@rule("amax amin")
def _extreme(op: Op, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    return g.reduce("maximum" if "max" in op.name else "minimum", x, all_axes(x, dim), keepdim)


@rule("argmax argmin")
def _place(op: Op, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    found = (a.argmax if "max" in op.name else a.argmin)(x, dim if x.ndim else None)
    return g.reshape(found, op.shape)


@rule("max min")
def _max(op: Op, x: Node, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
    if other is not None:
        return g.apply(f"{op.name}imum", op.cast(x), op.cast(other))
    values = _extreme(op, x, dim, keepdim)
    return values if dim is None else [values, _place(op, x, dim, keepdim)]


@rule("var std var_mean std_mean")
def _variance(
    op: Op,
    x: Node,
    dim: Any = None,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float | None = None,
) -> list[Node]:
    axes = all_axes(x, dim)
    spread = a.variance(x, axes, keepdim, int(unbiased) if correction is None else correction)
    return [g.apply("sqrt", spread) if "std" in op.name else spread, a.mean(x, axes, keepdim)]


@rule("logsumexp")
def _logsumexp(op: Op, x: Node, dim: Any, keepdim: bool) -> Node:
    return a.logsumexp(op.cast(x), all_axes(x, dim), keepdim)


@rule("linalg_vector_norm")
def _norm(op: Op, x: Node, ord: float, dim: Any, keepdim: bool) -> Node:
    return a.vector_norm(op.cast(x), ord, all_axes(x, dim), keepdim)


@rule("norm")
def _old_norm(op: Op, x: Node, p: float | None, dim: Any = None, keepdim: bool = False) -> Node:
    return _norm(op, x, 2 if p is None else p, dim, keepdim)


@rule("softmax _softmax")
@with_an_axis
def _softmax(op: Op, x: Node, dim: int) -> Node:
    return a.softmax(op.cast(x), dim)


@rule("log_softmax _log_softmax")
@with_an_axis
def _log_softmax(op: Op, x: Node, dim: int) -> Node:
    return a.log_softmax(op.cast(x), dim)


@linear_rule("cumsum")
@with_an_axis
def _cumsum(op: Op, x: Node, dim: int) -> Node:
    return a.cumsum(op.cast(x), dim)


@rule("cumprod logcumsumexp")
@with_an_axis
def _scan(op: Op, x: Node, dim: int) -> Node:
    return (a.cumprod if op.name == "cumprod" else a.logcumsumexp)(op.cast(x), dim)


@rule("cummax cummin")
@with_an_axis
def _running_extreme(op: Op, x: Node, dim: int) -> list[Node]:
    return list((a.cummax if op.name == "cummax" else a.cummin)(x, dim))


@rule("topk")
@with_an_axis
def _top(op: Op, x: Node, k: int, dim: int, largest: bool) -> list[Node]:
    return list(a.top_k(x, k, dim, largest=largest))


@rule("sort")
@with_an_axis
def _sort(op: Op, x: Node, dim: int, descending: bool) -> list[Node]:
    return list(a.sort(x, dim, descending=descending))


@rule("kthvalue")
@with_an_axis
def _kth(op: Op, x: Node, k: int, dim: int) -> list[Node]:
    return [g.reshape(g.select(each, dim, k - 1), op.shape) for each in a.sort(x, dim)]


@rule("median")
@with_an_axis
def _median(op: Op, x: Node, dim: int | None = None) -> list[Node]:
    x, dim = (g.reshape(x, (-1,)), 0) if dim is None else (x, dim)
    found = [g.select(each, dim, (x.shape[dim] - 1) // 2) for each in a.sort(x, dim)]
    if x.dtype.kind == "f":
        top = g.reduce("maximum", x, [dim])
        pairs = zip((top, a.argmax(x, dim)), found, strict=True)
        found = [g.where(a.isnan(top), *pair) for pair in pairs]
    return [g.reshape(each, op.shape) for each in found]


@rule("searchsorted")
def _search(
    op: Op, edges: Node, self: Any, right: bool, side: Any = None, sorter: Any = None
) -> Node:
    edges = edges if sorter is None else a.take_along_axis(edges, sorter, -1)
    edges, values = op.cast(edges, op.promoted), op.cast(self, op.promoted)
    return op.cast(a.searchsorted(edges, values, right=right or side == "right"))


@rule("bucketize")
def _bucketize(op: Op, x: Any, boundaries: Node, right: bool) -> Node:
    return _search(op, boundaries, x, right)
