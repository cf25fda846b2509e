"""Checks that a graph from a file is one that the constructors could have made."""

from collections.abc import Callable, Collection

from ..._core.code import RefusalError
from .loops import parts_of
from .node import BOOL, INT32, MAX_ELEMENTS, Node, in_order
from .program import Program
from .scalars import COMBINING, FUNCTIONS

_MAX_VIEWED = 1 << 50  # A view takes no memory, but a sum over so many would take an hour.


def validate(programs: Collection[Program]) -> None:
    given = set[Node]()
    for program in programs:
        arrays = [(name, each.node, each.array) for name, each in program.weights.items()]
        for name, state in program.states.items():
            arrays += [(name, state.node, state.first), (name, state.following, state.first)]
        for name, node, array in arrays:
            if not _is_like(node, array):
                raise RefusalError(f"the array {name!r} is no {node}")
        given |= {*program.inputs.values(), *(node for _, node, _ in arrays)}
    for node in in_order(root for program in programs for root in program.roots()):
        is_sound = node in given if node.kind == "input" else _RULES[node.kind](node, *node.inputs)
        if not is_sound or min(node.shape, default=0) < 0:
            raise RefusalError(f"{node} does not fit its inputs")


def _is_like(node: Node, other: object) -> bool:
    return (node.shape, node.dtype) == (getattr(other, "shape", 0), getattr(other, "dtype", 0))


def _is_view(node: Node, x: Node) -> bool:
    strides, offset = node.detail
    reaches = [stride * (length - 1) for stride, length in zip(strides, node.shape, strict=True)]
    first, last = (offset + sum(extreme(each, 0) for each in reaches) for extreme in (min, max))
    fits = max(node.shape, default=0) <= MAX_ELEMENTS and node.size <= _MAX_VIEWED
    return bool(node.dtype == x.dtype and fits and 0 <= first <= last < x.size)


def _is_concatenation(node: Node, *parts: Node) -> bool:
    axis = node.detail
    others = {(x.dtype, x.shape[:axis], x.shape[axis + 1 :]) for x in (node, *parts)}
    return len(others) == 1 and node.shape[axis] == sum(x.shape[axis] for x in parts)


def _is_loop(node: Node, step: Node, *_: Node) -> bool:
    carried, following, _stacked = parts_of(node)
    is_closed = all(_is_like(a, b) for a, b in zip(carried, following, strict=True))
    return is_closed and step.kind == "step" and 0 <= node.detail[1] <= MAX_ELEMENTS


def _is_result(node: Node, loop: Node) -> bool:
    carried, _, stacked = parts_of(loop)
    shapes = [x.shape for x in carried] + [(loop.detail[1], *x.shape) for x in stacked]
    return bool(node.shape == shapes[node.detail])


# Each takes the node and its inputs.
_RULES: dict[str, Callable[..., bool]] = {
    "constant": lambda node: _is_like(node, node.detail),
    "iota": lambda node: node.ndim == 1,
    "view": _is_view,
    "map": lambda node, *xs: node.detail in FUNCTIONS and {x.shape for x in xs} == {node.shape},
    "reduce": lambda node, x: node.detail in COMBINING and x.shape[: node.ndim] == node.shape,
    "contract": lambda node, a, b: _is_like(a, b) and a.shape[: node.ndim] == node.shape,
    "concatenate": _is_concatenation,
    "gather": lambda node, x, at: (at.dtype, at.shape, x.dtype) == (INT32, node.shape, node.dtype),
    "scatter": lambda node, x, at, new: (
        _is_like(node, x) and at.shape == new.shape and node.detail in (None, *COMBINING)
    ),
    "check": lambda node, x, holds: _is_like(node, x) and holds.dtype == BOOL,
    "step": lambda node: node.shape == (),
    "carried": _is_like,
    "within": lambda node, x, step: _is_like(node, x),
    "loop": _is_loop,
    "result": _is_result,
}
