"""Forest: decision trees as a file gives them, and the tables that trees.py walks.

A walk takes several levels in a step. It starts with each tree's top, which has a fixed place. That
leads to a *slot*, which has the three tests of the next two levels, and the first of the four slots
that they choose among. A leaf's slot has tests that fail, and leads to itself. So the tables grow
with the nodes, whatever the depth, even where branches share their children.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.code import require
from ..._core.convert import Array
from ..._core.types import DType

MAX_TOP, STEP = 4, 2  # Levels. A thread can hold a top in its registers.


class Votes(NamedTuple):
    """A walk that ends at `leaves[n]` gives `weights[n]` to `targets[n]`."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Forest:
    """All but `roots` and `votes` have an entry for each node."""

    roots: Array
    is_leaf: Array
    children: Array  # For a test that fails, and for one that holds. A leaf has itself twice.
    features: Array
    thresholds: Array  # A test is `x <= threshold`. A leaf's is NaN.
    is_equality: Array  # Its test is `x == threshold` instead.
    takes_nan: Array  # Its test holds for a NaN too.
    votes: Votes

    @cached_property
    def levels(self) -> list[Array]:
        """The branches, each in a later level than all of its parents."""
        branches = np.flatnonzero(~self.is_leaf)
        parents = np.bincount(self.children[branches].ravel(), minlength=len(self.is_leaf))
        levels, level = [], branches[parents[branches] == 0]
        while level.size:
            levels.append(level)
            below, counts = np.unique(self.children[level], return_counts=True)
            parents[below] -= counts
            level = below[(parents[below] == 0) & ~self.is_leaf[below]]
        require(sum(map(len, levels)) == len(branches), "a tree has a cycle")
        return levels

    def target_ranges(self, targets: int) -> tuple[Array, Array]:
        """The least and the greatest target that each tree votes for."""
        low, high = np.full(len(self.is_leaf), targets), np.full(len(self.is_leaf), -1)
        np.minimum.at(low, self.votes.leaves, self.votes.targets)
        np.maximum.at(high, self.votes.leaves, self.votes.targets)
        for level in reversed(self.levels):
            below = self.children[level]
            low[level], high[level] = low[below].min(1), high[below].max(1)
        return low[self.roots], high[self.roots]

    def with_empty_leaf(self) -> "Forest":
        """It is the last node, and can stand for a tree."""
        own = len(self.is_leaf)
        return replace(
            self,
            is_leaf=np.append(self.is_leaf, True),
            children=np.append(self.children, [[own, own]], 0),
            features=np.append(self.features, 0),
            thresholds=np.append(self.thresholds, self.thresholds.dtype.type(np.nan)),
            is_equality=np.append(self.is_equality, False),
            takes_nan=np.append(self.takes_nan, False),
        )

    def descend(self, nodes: Array, levels: int) -> tuple[Array, Array]:
        """A row for each node: the tests of so many levels in a heap's order, and what is below."""
        rows = [nodes.reshape(-1, 1)]
        for level in range(1, levels + 1):
            rows.append(self.children[rows[-1]].reshape(nodes.size, 1 << level))
        return np.hstack(rows)[:, : (1 << levels) - 1], rows[-1]


class Layout(NamedTuple):
    """Of nodes, by their numbers. The first slots are those below the tops, tree by tree."""

    top_levels: int
    steps: int
    tops: Array  # A row for each tree.
    slots: Array  # The node that each starts at.
    tests: Array  # Three for each slot that a step can start from.
    following: Array  # One for each of those.


def lay_out(forest: Forest, roots: Array) -> Layout:
    depth = len(forest.levels)
    steps = max(0, -(-(depth - MAX_TOP) // STEP))
    top_levels = depth - STEP * steps
    tops, below = forest.descend(roots, top_levels)
    slots, count, tested = [below.ravel()], below.size, 0
    first_below = np.full(len(forest.is_leaf), -1)
    for _ in range(steps):
        latest = slots[-1]
        new = np.unique(latest[~forest.is_leaf[latest] & (first_below[latest] < 0)])
        first_below[new] = count + (np.arange(new.size) << STEP)
        slots.append(forest.descend(new, STEP)[1].ravel())
        count, tested = count + slots[-1].size, count
    nodes = np.concatenate(slots)
    starts = nodes[:tested]
    following = np.where(forest.is_leaf[starts], np.arange(tested), first_below[starts])
    return Layout(top_levels, steps, tops, nodes, forest.descend(starts, STEP)[0], following)


def thresholds_for(dtype: DType, values: Array, is_strict: Array, is_equality: Array) -> Array:
    """Those of that type for which `<=` and `==` decide as `<`, `<=` and `==` do for `values`."""
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        nearest = values.astype(dtype)
        lower = np.nextafter(nearest, dtype.type(-np.inf))
    is_too_high = (nearest > values) | (is_strict & (nearest == values))
    never_holds = (is_equality & (nearest != values)) | (is_strict & (values == -np.inf))
    return np.where(never_holds, dtype.type(np.nan), np.where(is_too_high, lower, nearest))
