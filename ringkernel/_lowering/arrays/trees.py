"""Walks a forest with a thread for each tree, and combines what the leaves vote for.

Time goes on loads from device memory that wait for each other. There is none for a tree's top, one
for each two levels below it, and one for the leaf. forests.py has the layout.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..._core.code import require
from ..._core.convert import Array
from .. import graph as g
from ..graph import INT32, Node
from .elementwise import isnan
from .forests import STEP, Forest, Layout, lay_out
from .shapes import along

# Makes a weight of a table, which has a name.
Keep: TypeAlias = Callable[[str, Array], Node]

_GROUP = 32  # Trees whose votes a warp combines, so that blocks have little to exchange.
_UNROLLED = 2  # Steps. More would make too deep an expression for one stage.
_MAX_WASTE = 4  # Entries of a table, for each that is not padding.
_MAX_VOTES = 1 << 28  # With padding.


def forest_scores(x: Node, forest: Forest, targets: int, combine: str, keep: Keep) -> Node:
    """From [rows, features] to [rows, targets], by "add", or by "fmin" with NaN for no vote."""
    banks = _banks(forest, targets)
    forest = forest.with_empty_leaf()
    roots = _grouped(banks, padding=len(forest.is_leaf) - 1)
    layout = lay_out(forest, roots)
    slots = _Walker(x, forest, layout, keep).last_slots(roots.shape)

    def at_slots(name: str, table: Array) -> Node:
        """As [rows, banks, columns, groups, trees]."""
        columns = table.shape[1]
        shape = *slots.shape[:2], columns, *slots.shape[2:]
        places = g.broadcast_to(g.expand_dims(slots, 2), shape)
        if columns > 1:
            places = g.add(g.multiply(places, columns), along(g.iota(columns), 2, 5))
        return g.gather(keep(name, table), places)

    weights, chosen = _leaf_tables(forest, layout.slots, targets // len(banks), combine)
    votes = at_slots("weights", weights)
    if chosen is not None:
        is_for = g.apply("equal", at_slots("targets", chosen), along(g.iota(targets), 1, 5))
        votes = g.reduce(combine, g.where(is_for, votes, _nothing(combine)), [2, 4])
    else:
        votes = g.reduce(combine, votes, [4])
    return g.reshape(g.reduce(combine, votes, [-1]), (x.shape[0], targets))


def _nothing(combine: str) -> float:
    return float(g.identity_of(combine, g.FLOAT64))


def _banks(forest: Forest, targets: int) -> list[Array]:
    """The roots for each target if each tree has only one, as in boosting. Or else all as one."""
    low, high = forest.target_ranges(targets)
    counts = np.bincount(low[low == high], minlength=targets)
    if (low < high).any() or counts.max() * targets > _MAX_WASTE * counts.sum():
        return [forest.roots]
    in_order = forest.roots[np.argsort(low, kind="stable")]
    return np.split(in_order, np.cumsum(counts))[:targets]


def _grouped(banks: list[Array], padding: int) -> Array:
    """As [banks, groups, trees]."""
    most = max(1, *map(len, banks))
    groups = -(-most // _GROUP)
    roots = np.full((len(banks), groups * -(-most // groups)), padding)
    for row, bank in zip(roots, banks, strict=True):
        row[: len(bank)] = bank
    return roots.reshape(len(banks), groups, -1)


def _leaf_tables(
    forest: Forest, slots: Array, targets: int, combine: str
) -> tuple[Array, Array | None]:
    """A row of weights for each slot, with a column for each of a bank's targets. If most of those
    would be empty, it has only the leaf's own votes, and a second table has their targets."""
    leaves, chosen, weights = forest.votes
    order = np.argsort(leaves, kind="stable")
    leaves, chosen, weights = leaves[order], chosen[order], weights[order]
    ranks = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
    most = int(ranks.max(initial=0)) + 1
    is_sparse = targets > _MAX_WASTE * most
    shape = len(forest.is_leaf), most if is_sparse else targets
    require(
        max(shape[0], len(slots)) * shape[1] <= _MAX_VOTES,
        f"its leaves need a table of more than {_MAX_VOTES:,} weights",
    )
    table = np.full(shape, _nothing(combine), weights.dtype)
    if not is_sparse:
        (np.add if combine == "add" else np.fmin).at(table, (leaves, chosen % targets), weights)
        return table[slots], None
    whose = np.zeros(shape, INT32)
    table[leaves, ranks], whose[leaves, ranks] = weights, chosen
    return table[slots], whose[slots]


class _Walker:
    """A test's code has its feature in the low bits, and then those flags that the forest uses."""

    def __init__(self, x: Node, forest: Forest, layout: Layout, keep: Keep) -> None:
        self._x, self._forest, self._layout, self._keep = x, forest, layout, keep
        self._codes = forest.features.astype(INT32)
        self._bits = int(self._codes.max()).bit_length()
        require(self._bits < 30, f"it cannot test more than {1 << 29:,} features")
        self._feature_mask = (1 << self._bits) - 1
        self._equality, self._nan = map(self._flag, (forest.is_equality, forest.takes_nan))

    def _flag(self, is_set: Array) -> int:
        if not is_set.any():
            return 0
        flag, self._bits = 1 << self._bits, self._bits + 1
        self._codes[is_set] |= flag
        return flag

    def last_slots(self, trees: tuple[int, ...]) -> Node:
        """Where the walks end, with an axis for the rows before those of the trees."""
        slots = g.broadcast_to(self._below_tops(trees), (self._x.shape[0], *trees))
        if not (steps := self._layout.steps):
            return slots
        step = self._stepper()
        if steps > _UNROLLED:
            return g.loop(steps, [slots], lambda _, now: ([step(now[0])], []))[0][0]
        for _ in range(steps):
            slots = step(slots)
        return slots

    def _below_tops(self, trees: tuple[int, ...]) -> Node:
        tops, levels = self._layout.tops.T, self._layout.top_levels
        codes = self._keep("top_tests", self._codes[tops].reshape(-1, *trees))
        limits = self._keep("top_thresholds", self._forest.thresholds[tops].reshape(-1, *trees))
        path: list[Node] = []
        for level in range(levels):
            heap = range((1 << level) - 1, (2 << level) - 1)
            code, limit = (
                _chosen(path, [g.select(table, 0, n) for n in heap]) for table in (codes, limits)
            )
            path.append(self._holds(code, limit))
        slot = g.multiply(g.reshape(g.iota(tops.shape[1]), trees), 1 << levels)
        for level, holds in enumerate(path, 1):
            slot = g.add(slot, g.where(holds, g.constant(1 << levels - level, INT32), 0))
        return slot

    def _stepper(self) -> Callable[[Node], Node]:
        tests, bits = self._layout.tests, self._bits
        count, codes = (1 << STEP) - 1, self._codes[tests]
        is_packed = count * bits < 32
        if is_packed:
            codes = (codes << bits * np.arange(count)).sum(1)
        words = self._keep("tests", np.column_stack([self._layout.following, codes]).astype(INT32))
        thresholds = self._keep("thresholds", self._forest.thresholds[tests])

        def step(slots: Node) -> Node:
            following, *codes = _row(words, slots)
            if is_packed:
                codes += [g.apply("right_shift", codes[0], n * bits) for n in range(1, count)]
            first, *second = map(self._holds, codes, _row(thresholds, slots))
            ends = [g.where(x, g.constant(2 * n + 1, INT32), 2 * n) for n, x in enumerate(second)]
            return g.add(following, _chosen([first], ends))

        return step

    def _holds(self, code: Node, threshold: Node) -> Node:
        def has(flag: int) -> Node:
            return g.apply("not_equal", g.apply("bitwise_and", code, flag), 0)

        rows, features = self._x.shape
        place = g.apply("bitwise_and", code, self._feature_mask)
        if rows > 1:
            place = g.add(place, along(g.multiply(g.iota(rows), features), 0, 4))
        value = g.gather(self._x, place if place.ndim == 4 else g.expand_dims(place, 0))
        holds = g.apply("less_equal", value, threshold)
        if self._equality:
            holds = g.where(has(self._equality), g.apply("equal", value, threshold), holds)
        return g.where(isnan(value), has(self._nan), holds) if self._nan else holds


def _row(table: Node, rows: Node) -> list[Node]:
    start = g.multiply(rows, table.shape[1])
    return [g.gather(table, g.add(start, n) if n else start) for n in range(table.shape[1])]


def _chosen(path: Sequence[Node], options: Sequence[Node]) -> Node:
    """The option whose number has those bits. The last is known last, so it chooses last."""
    for holds in path:
        half = len(options) // 2
        options = [g.where(holds, options[half + n], options[n]) for n in range(half)]
    return options[0]
