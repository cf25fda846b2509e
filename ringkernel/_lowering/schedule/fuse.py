"""Cuts a graph into stages.

It goes from the results back to the inputs, so that at each node it knows every use. The node is
then worked out where it is used, if that repeats little work, or else stored by a stage.
"""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..graph import Node, in_order, is_reshape, problem_of
from .analysis import (
    MAX_DEPTH,
    SUMS,
    find_scatters_in_place,
    find_static,
    find_sum_ends,
    under_reshapes,
)
from .index import Atom, Index, flat, of, strided, total, variable
from .stages import MESSAGE, PRELOAD, Buffer, Loop, Stage, Store, buffer_for
from .terms import Place, Terms, operands_of

_MAX_REPEATS = 3  # Of each element of a map, over all of its uses.
_FEW_USES, _MAX_USES = 4, 32  # Each has its own code.
_MAX_DIVISIONS = 5  # One inside the other, in an index.
_SMALL_TABLE = 32 << 10  # In bytes. One that messages index is copied to the chip.


class StateField(NamedTuple):
    node: Node
    buffer: Buffer
    following: Node  # What a message leaves there.
    first: Buffer | None  # What a reset puts there, unless that is zeroes.


class Boundary(NamedTuple):
    """Where the graph's inputs and results lie."""

    inputs: Mapping[Node, Buffer]
    weights: Mapping[Node, Buffer]
    states: Sequence[StateField]
    outputs: Sequence[tuple[Node, Buffer]]


class Fused(NamedTuple):
    tasks: list[Stage | Loop]
    entry: list[Stage]  # These copy the request.
    reload: list[Stage]  # These copy an instance's state to the chip.
    commit: list[Stage]
    reset: list[Stage]
    problems: list[str]  # What each check says, by its code less one.


class _Use(NamedTuple):
    stage: Stage
    at: Index
    summed: tuple[Atom, ...] = ()  # The variables of the sum that it is in.
    is_scattered: bool = False  # The index is read from data.


class _Sink(NamedTuple):
    """A buffer that is to get all of a node's elements."""

    buffer: Buffer
    scope: int
    needed_by: float  # A position.
    place: Callable[[Index], Index] = lambda index: index


def fuse(boundary: Boundary, room: int) -> Fused:
    """`room` is the shared memory of a block, in bytes."""
    return _Fuser(boundary, room).fuse()


def _axes(shape: Sequence[int]) -> tuple[Atom, ...]:
    return tuple(variable(f"i{n}", length) for n, length in enumerate(x for x in shape if x > 1))


def _copy(
    source: Buffer | None, shape: Sequence[int], targets: list[Buffer], scope: int = MESSAGE
) -> Stage:
    stage, terms = Stage(scope, -1, _axes(shape), ""), Terms({}, {}, ())
    index = flat(stage.axes)
    dtype = targets[0].dtype
    value = terms.load(source, index) if source else terms.make("literal", [], dtype, dtype.type())
    stage.stores = [Store(value, to, terms.index(index)) for to in targets]
    return stage


class _Fuser:
    def __init__(self, boundary: Boundary, room: int) -> None:
        self._boundary, self._room = boundary, room
        roots = [node for node, _ in boundary.outputs] + [
            each.following for each in boundary.states
        ]
        # Checks come first, so that state can be changed as soon as they have passed.
        checks = [node for node in in_order(roots) if node.kind == "check" and not node.loops]
        self._order = in_order([*checks, *roots])
        self._positions = {node: position for position, node in enumerate(self._order)}
        self._static, self._static_room = find_static(self._order, boundary.weights, room // 4)
        self._sum_ends = find_sum_ends(self._order, self._static)
        states = [(each.node, each.following) for each in boundary.states]
        kept_whole = {under_reshapes(root) for root in roots}
        self._in_place = {
            scatter: state
            for scatter, state in find_scatters_in_place(self._order, states).items()
            if state not in kept_whole
        }
        loops = sorted(node.detail for node in self._order if node.kind == "loop")
        self._scopes = {detail[0]: scope for scope, detail in enumerate(loops, 1)}
        self._steps = {n: variable(f"step{self._scopes[n]}", turns) for n, turns, _ in loops}

        self._uses: dict[Node, dict[_Use, int]] = collections.defaultdict(dict)  # With its depth.
        self._sinks: dict[Node, list[_Sink]] = collections.defaultdict(list)
        self._places = {node: Place(buffer) for node, buffer in boundary.weights.items()}
        self._mirrors: dict[Buffer, Buffer] = {}
        self._results: dict[Node, dict[int, Node]] = collections.defaultdict(dict)  # By loop.
        self._roots: dict[Stage, list[tuple[Node, Index, _Sink]]] = {}
        self._computes: dict[Stage, set[Node]] = collections.defaultdict(set)
        self._scatters: dict[Stage, Node] = {}
        self._fused = Fused([], [], [], [], [], [])

    def fuse(self) -> Fused:
        for node, buffer in self._boundary.outputs:
            self._sinks[node].append(_Sink(buffer, MESSAGE, math.inf))
        self._place_state()
        for node in reversed(self._order):
            self._visit(node)
        for stage, roots in self._roots.items():
            terms = Terms(self._places, self._steps, self._computes[stage])
            for node, index, sink in roots:
                stage.stores.append(
                    Store(terms.at(node, index), sink.buffer, terms.index(sink.place(index)))
                )
        for stage, node in self._scatters.items():
            assert stage.serial
            terms, index = Terms(self._places, self._steps, ()), flat([stage.serial, *stage.axes])
            target = terms.index(terms.as_index(terms.at(node.inputs[1], index), node.size))
            buffer, value = self._places[node].buffer, terms.at(node.inputs[2], index)
            stage.stores.append(Store(value, buffer, target, node.detail))
            if buffer in self._mirrors:
                stage.stores.append(Store(value, self._mirrors[buffer], target, node.detail))
        self._fused.tasks.extend([*self._roots, *self._scatters])
        return self._fused

    def _place_state(self) -> None:
        room = self._room // 2
        for node, buffer, following, first in sorted(
            self._boundary.states, key=lambda each: each.node.nbytes
        ):
            self._fused.reset.append(_copy(first, node.shape, [replace(buffer)]))
            is_in_place = node in self._in_place.values()
            targets = [buffer]
            if (needed := (2 - is_in_place) * buffer_for(node).nbytes) <= room:
                room, buffer.home = room - needed, "mirror"
                targets.insert(0, buffer_for(node))
                targets[0].is_kept, self._mirrors[targets[0]] = True, buffer
                self._fused.reload.append(_copy(buffer, node.shape, targets[:1]))
            self._places[node] = Place(targets[0])
            if not is_in_place and following is not node:
                self._sinks[following].append(_Sink(fresh := buffer_for(node), MESSAGE, math.inf))
                self._fused.commit.append(_copy(fresh, node.shape, targets))
                self._fused.commit[-1].is_guarded = True

    def _scope_of(self, node: Node) -> int:
        if node in self._static:
            return PRELOAD
        return self._scopes[max(node.loops)] if node.loops else MESSAGE

    def _use(self, node: Node, use: _Use, depth: int) -> None:
        self._uses[node][use] = max(depth, self._uses[node].get(use, 0))

    def _stage_for(self, node: Node, sinks: list[_Sink], position: float) -> _Use:
        stage = Stage(sinks[0].scope, position, _axes(node.shape), node.where)
        self._roots[stage] = [(node, flat(stage.axes), sink) for sink in sinks]
        return _Use(stage, flat(stage.axes))

    def _visit(self, node: Node) -> None:
        scope, position, sinks = (
            self._scope_of(node),
            self._positions[node],
            self._sinks.pop(node, []),
        )
        if node.kind == "check":
            self._add_check(node)
        if node.kind == "check" or is_reshape(node):
            self._sinks[node.inputs[0]] += sinks
            sinks = []
        is_made_here = node.kind in ("view", "map", "gather", "concatenate", *SUMS)
        own = [sink for sink in sinks if is_made_here and sink.scope == scope]
        for other in dict.fromkeys(sink.scope for sink in sinks if sink not in own):
            some = [sink for sink in sinks if sink.scope == other]
            self._use(node, self._stage_for(node, some, min(s.needed_by for s in some) - 0.25), 0)
        uses = self._uses.pop(node, {})

        if node.kind == "loop":
            self._add_loop(node)
        elif node.kind == "result":
            self._results[node.inputs[0]] |= {node.detail: node} if uses else {}
        elif not (uses or own or node in self._in_place):
            pass
        elif node.kind in ("input", "constant"):
            self._place_leaf(node, uses)
        elif node.kind == "scatter":
            self._add_scatter(node)
        elif node.kind == "concatenate":
            self._add_parts(node, [*own, self._own_sink(node)] if uses else own)
        elif not is_made_here:
            self._descend(node, uses)
        elif self._must_be_stored(node, uses, bool(own)):
            self._store(node, uses, own)
        else:
            self._descend(node, uses | ({self._stage_for(node, own, position): 0} if own else {}))

    def _must_be_stored(self, node: Node, uses: dict[_Use, int], has_sinks: bool) -> bool:
        if node in self._static and node.kind not in SUMS:
            return node.kind != "view" and self._is_a_small_table(node, uses)
        is_tangled = any(use.at.depth() > _MAX_DIVISIONS for use in uses)
        if node.kind == "view":  # What is under it can be stored, unless that is a view too.
            (base,) = node.inputs
            return is_tangled and base.kind == "view" and node.size <= base.size
        if has_sinks or is_tangled or len(uses) > _MAX_USES or max(uses.values()) > MAX_DEPTH:
            return True
        if any(use.stage.scope != self._scope_of(node) or use.is_scattered for use in uses):
            return True
        work = sum(
            use.stage.size
            * math.prod(atom.extent for atom in (*use.summed, use.stage.serial) if atom)
            for use in uses
        )
        if node in self._sum_ends or node.kind in SUMS:
            is_gathered = any(atom.name == "any" for use in uses for atom in use.at.leaves())
            is_in_a_loop = any(use.summed or use.stage.serial for use in uses)
            return work > node.size or is_in_a_loop or is_gathered
        is_few = len(uses) <= _FEW_USES and not any(use.summed for use in uses)
        return work > _MAX_REPEATS * node.size and not is_few

    def _is_a_small_table(self, node: Node, uses: dict[_Use, int]) -> bool:
        fits = buffer_for(node).nbytes <= min(_SMALL_TABLE, self._static_room)
        if (
            fits
            and any(use.is_scattered for use in uses)
            and all(u.stage.scope != PRELOAD for u in uses)
        ):
            self._static_room -= buffer_for(node).nbytes
            return True
        return False

    def _own_sink(self, node: Node) -> _Sink:
        buffer, scope = buffer_for(node), self._scope_of(node)
        buffer.is_kept = buffer.is_static = scope == PRELOAD
        self._places[node] = Place(buffer)
        return _Sink(
            buffer, scope, self._positions[node] if node.kind == "concatenate" else math.inf
        )

    def _store(self, node: Node, uses: dict[_Use, int], sinks: list[_Sink]) -> None:
        """In the first stage that uses it, if that one has just the same elements."""
        first = min((use.stage for use in uses), key=lambda stage: stage.position, default=None)
        in_first = [use for use in uses if use.stage is first]
        joins = (
            first in self._roots
            and len(in_first) == 1
            and in_first[0] == _Use(first, flat(first.axes))
            and (first.scope, first.size) == (self._scope_of(node), node.size)
            and all(first.position < use.stage.position for use in uses if use.stage is not first)
            and all(first.position < sink.needed_by for sink in sinks)
            and uses[in_first[0]] <= MAX_DEPTH
            and not any(
                sink.buffer.home == "failure"
                for sink in sinks + [s for *_, s in self._roots[first]]
            )
        )
        if len(uses) > joins:
            sinks = [*sinks, self._own_sink(node)]
        if joins:
            use, depth = in_first[0], uses[in_first[0]]
            self._roots[use.stage] += [(node, use.at, sink) for sink in sinks]
        else:
            use, depth = self._stage_for(node, sinks, self._positions[node]), 0
        self._computes[use.stage].add(node)
        self._descend(node, {use: depth})

    def _descend(self, node: Node, uses: dict[_Use, int]) -> None:
        for use, depth in uses.items():
            below = [(each, use) for each in node.inputs[: 1 if node.kind == "check" else None]]
            if node.kind == "view":
                below = [
                    (
                        node.inputs[0],
                        use._replace(at=strided(use.at, node.shape, *node.detail)),
                    )
                ]
            elif node.kind == "gather":
                anywhere = of(variable("any", node.inputs[0].size))
                is_scattered = use.is_scattered or node not in self._static
                below[0] = (node.inputs[0], use._replace(at=anywhere, is_scattered=is_scattered))
            elif node.kind in SUMS:
                summed, operands = operands_of(node, use.at)
                below = [(each, _Use(use.stage, index, summed)) for each, index in operands]
            for each, inner in below if node.kind != "carried" else ():
                self._use(each, inner, depth + 1)

    def _place_leaf(self, node: Node, uses: dict[_Use, int]) -> None:
        if node.kind == "constant" and node.size > 1:
            self._places[node] = Place(
                Buffer("constant", node.dtype, node.size, is_static=True, array=node.detail)
            )
        if node in self._boundary.inputs:
            buffer = self._own_sink(node).buffer
            self._fused.entry.append(_copy(self._boundary.inputs[node], node.shape, [buffer]))
        elif node in self._places and node in self._static and self._is_a_small_table(node, uses):
            source = self._places[node].buffer
            self._fused.tasks.append(
                _copy(source, node.shape, [self._own_sink(node).buffer], PRELOAD)
            )

    def _add_check(self, node: Node) -> None:
        problems = self._fused.problems
        problems.append(problem_of(node))
        holds, scope = node.inputs[1], max(MESSAGE, self._scope_of(node.inputs[1]))
        sink = _Sink(Buffer("failure", holds.dtype, holds.size, len(problems)), scope, math.inf)
        self._use(holds, self._stage_for(holds, [sink], self._positions[node]), 0)

    def _add_parts(self, node: Node, sinks: list[_Sink]) -> None:
        whole, start = math.prod(node.shape[node.detail :]), 0
        for part in node.inputs:
            inner = math.prod(part.shape[node.detail :])
            for sink in sinks:

                def place(
                    index: Index, sink: _Sink = sink, inner: int = inner, start: int = start
                ) -> Index:
                    row, column = index.divided(inner)
                    return sink.place(total([(row, whole), (column, 1)], start))

                self._sinks[part].append(sink._replace(place=place))
            start += inner

    def _add_scatter(self, node: Node) -> None:
        scope, position, (source, index, values) = (
            self._scope_of(node),
            self._positions[node],
            node.inputs,
        )
        stage = Stage(scope, position, _axes(index.shape[1:]), node.where)
        stage.serial, self._scatters[stage] = variable("turn", index.shape[0]), node
        if node in self._in_place:
            self._places[node], stage.is_guarded = self._places[self._in_place[node]], True
        else:
            self._sinks[source].append(self._own_sink(node)._replace(needed_by=position))
        for each in (index, values):
            self._use(each, _Use(stage, flat([stage.serial, *stage.axes])), 0)

    def _add_loop(self, node: Node) -> None:
        """What is carried has two halves, which the turns read and write by turns."""
        number, turns, count = node.detail
        outer, inner, position = self._scope_of(node), self._scopes[number], self._positions[node]
        step, results = of(self._steps[number]), self._results[node]
        carried, values = node.inputs[1 : 1 + count], node.inputs[1 + count :]

        def sink(buffer: Buffer, start: Index) -> _Sink:
            return _Sink(buffer, inner, position, start.plus)

        for place, value in enumerate(values):
            if place < count:
                buffer, half = buffer_for(value, 2), step.divided(2)[1]
                self._places[carried[place]] = Place(buffer, total([(half, value.size)]))
                self._sinks[carried[place].inputs[0]].append(_Sink(buffer, outer, position))
                self._sinks[value].append(sink(buffer, total([(half, -value.size)], value.size)))
                last = Place(buffer, Index((), turns % 2 * value.size))
            elif place in results:
                last = Place(buffer_for(results[place]))
                self._sinks[value].append(sink(last.buffer, total([(step, value.size)])))
            if place in results:
                self._places[results[place]] = last
        self._fused.tasks.append(Loop(outer, position, inner, turns))
