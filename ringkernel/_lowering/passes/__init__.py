"""Passes: functions from a graph's roots to those of a graph that means the same and costs less."""

from collections.abc import Collection, Iterable

from ..graph import Node
from .branches import make_branches
from .forwarding import forward_reads
from .lanes import split_into_lanes
from .rebuild import with_each_loop
from .rows import forward_rows
from .simplify import simplify
from .stacking import stack_writes
from .vectorising import vectorise

__all__ = ["forward_rows", "improve", "simplify"]


def improve(roots: Iterable[Node], weights: Collection[Node]) -> list[Node]:
    """`weights` are the inputs that no message changes."""
    roots = simplify(roots)
    for rewrite in (stack_writes, vectorise, forward_reads, split_into_lanes):
        if (rewritten := with_each_loop(roots, rewrite)) != roots:
            roots = simplify(rewritten)
    return make_branches(roots, weights)
