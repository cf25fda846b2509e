"""Keeps NumPy's meaning where only the run tells whether two arrays are the same one.

After a branch, a name's array is a copy with a `Link` to each source, and writes are passed along
the links. After a loop's turn or a call there is no condition to go by, only a `Doubt`: a write to
one side makes the other stale, which is an error only if a result depends on it.
"""

import collections
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from ....._core.code import RefusalError
from .... import graph as g
from ....graph import Node
from ..traced import Memory, Traced, cast_parts, like, shadow
from ..traced.numbers import Parts
from .conditions import TRUE, all_of, any_of, contradict, select
from .heap import Heap


class Link(NamedTuple):
    copy: Traced
    condition: Node  # Under which it is the source.
    source: Traced


class Doubt(NamedTuple):
    one: Memory
    other: Memory
    problem: str
    loop: Hashable = None  # One whose unrolling would settle it.


def arrangement_of(x: Traced) -> tuple[int, ...]:
    return tuple(x.layout.strides[axis] for axis in x.layout.long_axes())


def fresh_like(model: Traced, parts: Parts) -> Traced:
    """In new memory with the model's order."""
    made = Traced.of(*parts, kind=model.kind)
    if model.ndim < 2 or arrangement_of(made) == arrangement_of(model):
        return made
    return like(shadow(model).astype(made.dtype, order="K"), parts)


class Aliases:
    def __init__(
        self,
        heap: Heap,
        on_stale: Callable[[Node, Doubt], None],
        unroll: Callable[[Hashable], None],
    ) -> None:
        self._heap, self._on_stale, self._unroll = heap, on_stale, unroll
        self.rows: dict[Memory, Hashable] = {}  # That a loop put in lists, and may be each other.
        self.relations: list[Link | Doubt] = []
        self.written: set[Memory] = set()  # In place, on any path.
        self.disordered: set[Memory] = set()  # NumPy may keep their elements in another order.
        self._pending: list[Memory] = []

    def on_write(self, memory: Memory) -> None:
        if memory in self.rows:
            self._unroll(self.rows[memory])
            raise RefusalError(
                "this writes to an array that a loop put in a list, and that may be in it twice; "
                "append a `.copy()`"
            )
        self._heap.touch(memory)
        self.written.add(memory)
        self._pending.append(memory)

    def pass_on_writes(self) -> int:
        """Says how many more writes that took."""
        pending, self._pending = self._pending, []
        for memory in dict.fromkeys(pending) if self.relations else ():
            self._pass_on(memory)
        count, self._pending = len(self._pending), []
        return count

    def _pass_on(self, memory: Memory) -> None:
        links = [each for each in self.relations if isinstance(each, Link)]
        links.sort(key=lambda link: link.copy.memory.born)
        reached = {memory: TRUE}
        for copy, condition, source in reversed(links):
            if copy.memory in reached:
                taken = all_of(reached[copy.memory], condition)
                _write_if(taken, source, copy)
                earlier = reached.get(source.memory)
                reached[source.memory] = any_of(earlier, taken) if earlier else taken
        changed = set(reached)
        for doubt in self.doubts_about(reached):
            if doubt.other is not memory:
                stale = tuple(g.placeholder(part.shape, part.dtype) for part in doubt.other.parts)
                self._heap.replace(doubt.other, stale)
                changed.add(doubt.other)
                for node in stale:
                    self._on_stale(node, doubt)
        for copy, condition, source in links:
            if source.memory in changed and copy.memory is not memory:
                _write_if(condition, copy, source)
                changed.add(copy.memory)

    def doubts_about(self, memories: Iterable[Memory]) -> list[Doubt]:
        """Each turned so that `one` is among them."""
        memories, found = set(memories), []
        for each in self.relations:
            if isinstance(each, Doubt) and (each.one in memories or each.other in memories):
                turned = each._replace(one=each.other, other=each.one)
                found += [doubt for doubt in (each, turned) if doubt.one in memories]
        return found

    def origins(self, memory: Memory) -> dict[Memory, frozenset[Node]]:
        """The memories that it may be, itself too, each with conditions that hold if it is."""
        sources = collections.defaultdict(list)
        for each in self.relations:
            if isinstance(each, Link):
                sources[each.copy.memory].append(each)
        found = {memory: frozenset[Node]()}
        for copy in sorted(sources, key=lambda each: -each.born):
            for _, condition, source in sources[copy] if copy in found else ():
                needed = found[copy] | {condition}
                found[source.memory] = found.get(source.memory, needed) & needed
        return found

    def reach(self, memory: Memory) -> set[Memory]:
        """All that a write to it may change, but for copies."""
        origins = self.origins(memory)
        return {*origins, *(doubt.other for doubt in self.doubts_about(origins))}

    def may_share(self, a: Traced, b: Traced) -> bool:
        if a.memory is b.memory:
            return _may_overlap(a, b)
        if not self.relations and not self.rows:
            return False
        ours, theirs = self.origins(a.memory), self.origins(b.memory)
        if self.rows.keys() & ours.keys() and self.rows.keys() & theirs.keys():
            return True
        pairs = [(each, each) for each in ours] + [each[:2] for each in self.doubts_about(ours)]
        return any(
            other in theirs and not contradict(ours[one] | theirs[other]) for one, other in pairs
        )

    def is_disordered(self, x: Traced) -> bool:
        """Whether its order in memory may not be NumPy's. Results take their operands' order."""
        if x.memory in self.disordered or not self.disordered or x.ndim < 2:
            return x.memory in self.disordered
        nodes = {part for each in self.disordered for part in each.parts if part.ndim > 1}
        return not nodes.isdisjoint(g.in_order(x.memory.parts, lambda node: node.size < 4))


def _write_if(condition: Node, target: Traced, value: Traced) -> None:
    pairs = zip(cast_parts(value.parts, target.dtype), target.parts, strict=True)
    target.write(tuple(select(condition, new, old) for new, old in pairs))


def _may_overlap(a: Traced, b: Traced) -> bool:
    def span(x: Traced) -> tuple[int, int]:
        layout = x.layout
        axes = [*zip(layout.shape, layout.strides, strict=True)]
        axes += [(each.extent, each.stride) for each in layout.shifts]
        moves = [stride * (length - 1) for length, stride in axes]
        low, high = (layout.offset + sum(pick(move, 0) for move in moves) for pick in (min, max))
        return low, high

    (low, high), (other_low, other_high) = span(a), span(b)
    return low <= other_high and other_low <= high
