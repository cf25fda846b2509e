"""Floats of two bytes are only stored, as uint16. All arithmetic on them is in float32."""

from collections.abc import Iterable

from ..._core.code import require
from ..._core.halves import HALVES, Half
from .build import elementwise
from .node import FLOAT32, UINT16, Node, in_order, located

WIDENING = tuple(f"from_{half}" for half in HALVES)


def widen(bits: Node, half: Half) -> Node:
    require(bits.dtype == UINT16, f"{half} is stored as uint16, not {bits.dtype.name}")
    return elementwise(f"from_{half}", [bits], FLOAT32)


def narrow(x: Node, half: Half) -> Node:
    """Elements that were widened and then only moved are not converted again. So a few new ones in
    a large array of halves are a scatter into its bits."""
    require(x.dtype == FLOAT32, f"{half} is made from float32, not {x.dtype.name}")
    moves = in_order([x], lambda node: node.dtype != FLOAT32 or not _only_moves(node))
    bits = dict[Node, Node]()

    def narrowed(node: Node) -> Node:
        if node.dtype != FLOAT32:  # An index.
            return node
        if node in bits or _is_widened(node, half):
            return bits.get(node) or node.inputs[0]
        return elementwise(f"to_{half}", [node], UINT16)

    for node in moves:
        if any(each in bits or _is_widened(each, half) for each in node.inputs):
            with located(node.where):
                inputs = map(narrowed, node.inputs)
                bits[node] = Node(node.kind, inputs, node.shape, UINT16, node.detail)
    return narrowed(x)


def rounded(x: Node, half: Half) -> Node:
    return widen(narrow(x, half), half)


def is_widening(node: Node) -> bool:
    return node.kind == "map" and node.detail in WIDENING


def halves_in(roots: Iterable[Node]) -> set[Half]:
    names = {node.detail for node in in_order(roots) if node.kind == "map"}
    return {half for half in HALVES if names & {f"from_{half}", f"to_{half}"}}


def lies_in_bits(x: Node) -> bool:
    """Whether it is stored halves, but for views and for elements that were put in it."""
    while x.kind in ("view", "scatter", "check"):
        x = x.inputs[0]
    if not is_widening(x):
        return False
    bits = x.inputs[0]
    while bits.kind in ("view", "scatter", "check"):
        bits = bits.inputs[0]
    return bits.kind == "input"


def _is_widened(node: Node, half: Half) -> bool:
    return node.kind == "map" and node.detail == f"from_{half}"


def _only_moves(node: Node) -> bool:
    return node.kind in ("view", "gather", "concatenate", "check") or (
        node.kind == "scatter" and not node.detail
    )
