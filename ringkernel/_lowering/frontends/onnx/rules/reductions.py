"""Sums and their like, running totals, and sorting."""

from collections.abc import Callable

from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op, rule


def _as_floats(
    function: Callable[[Node, list[int], bool], Node],
) -> Callable[[Node, list[int], bool], Node]:
    def of_any_type(x: Node, axes: list[int], keeps: bool) -> Node:
        floats = x if x.dtype.kind == "f" else g.cast(x, g.FLOAT64)
        return g.cast(function(floats, axes, keeps), x.dtype)

    return of_any_type


_REDUCTIONS: dict[str, Callable[[Node, list[int], bool], Node]] = {
    "ReduceL1": lambda x, *how: arrays.sum_of(g.apply("absolute", x), *how),
    "ReduceL2": _as_floats(lambda x, *how: arrays.vector_norm(x, 2, *how)),
    "ReduceLogSum": _as_floats(lambda x, *how: g.apply("log", arrays.sum_of(x, *how))),
    "ReduceLogSumExp": _as_floats(arrays.logsumexp),
    "ReduceMax": lambda x, *how: g.reduce("maximum", x, *how),
    "ReduceMean": _as_floats(arrays.mean),
    "ReduceMin": lambda x, *how: g.reduce("minimum", x, *how),
    "ReduceProd": arrays.product_of,
    "ReduceSum": arrays.sum_of,
    "ReduceSumSquare": lambda x, *how: arrays.sum_of(arrays.square(x), *how),
}


@rule(*_REDUCTIONS)
def _reduce(op: Op, x: Node, axes: Node | None = None) -> Node:
    by_default = [] if op.get("noop_with_empty_axes") else list(range(x.ndim))
    return _REDUCTIONS[op.name](x, op.numbers(axes, "axes") or by_default, bool(op["keepdims"]))


@rule("ArgMax", "ArgMin")
def _place_of_extreme(op: Op, x: Node) -> Node:
    find = arrays.argmax if op.name == "ArgMax" else arrays.argmin
    return find(x, op["axis"], bool(op["keepdims"]), last=bool(op.get("select_last_index")))


@rule("CumSum", "CumProd")
def _running(op: Op, x: Node, axis: Node) -> Node:
    scan = arrays.cumsum if op.name == "CumSum" else arrays.cumprod
    along = op.number(axis, "axis")
    return scan(x, along, exclusive=bool(op["exclusive"]), reverse=bool(op["reverse"]))


@rule("TopK")
def _top_k(op: Op, x: Node, k: Node | None = None) -> tuple[Node, Node]:
    count = op["k"] if k is None else op.number(k, "K")
    return arrays.top_k(x, count, op["axis"], largest=bool(op.get("largest", True)))
