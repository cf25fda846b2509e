"""Cuts a graph into stages.

It goes from the results back to the inputs, so that at each node it knows every use. The node is
then worked out where it is used, if that repeats little work, or else stored by a stage.
"""

import collections
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..graph import Node, is_reshape, problem_of
from ..graph.loops import body_of, parts_of, turns_of, writes_in
from ..graph.recurrences import is_recurrence, needed_by
from .analysis import MAX_DEPTH, SUMS, find_never_stored, find_static, find_sum_ends
from .boundary import Graph
from .index import Atom, Index, flat, of, strided, total, variable
from .stages import MESSAGE, PRELOAD, Buffer, Carried, Loop, Stage, Store, Term, buffer_for
from .state import Scatters
from .terms import Place, Terms, axes_of, copying, operands_of, scattering

_PASSING = ("check", "within")  # They have the value of their first input.
_MAX_REPEATS = 3  # Of each element of a map, over all of its uses.
_FEW_USES, _MAX_USES = 4, 32  # Each has its own code.
_MAX_DIVISIONS = 5  # One inside the other, in an index.
_LONG_SUM = 1024  # Terms. Cut into uneven pieces, such sums would leave most threads waiting.
_WIDE = 512  # Elements of a recurrence.
_SMALL_TABLE = 32 << 10  # In bytes. One that no thread can hold is copied to the chip.


class Fused(NamedTuple):
    tasks: list[Stage | Loop]
    entry: list[Stage]  # These copy the request.
    commit: list[list[Stage]]  # The last levels, which change the state.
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


class _Recurrence(NamedTuple):
    carried: dict[Node, Node]  # Each with its next value.
    each_turn: list[tuple[Node, _Sink]]
    last: list[tuple[Node, _Sink]]


def fuse(
    graph: Graph,
    weights: Mapping[Node, Buffer],
    states: Mapping[Node, list[Buffer]],
    scatters: Scatters,
    room: int,
) -> tuple[Fused, int]:
    """`room` is the shared memory for what is kept for a lease. Also returns what is left of it."""
    return _Fuser(graph, weights, states, scatters, room).fuse()


class _Fuser:
    def __init__(
        self,
        graph: Graph,
        weights: Mapping[Node, Buffer],
        states: Mapping[Node, list[Buffer]],
        scatters: Scatters,
        room: int,
    ) -> None:
        self._graph, self._states, self._order = graph, states, graph.order()
        self._in_place, self._late = scatters
        self._positions = {node: position for position, node in enumerate(self._order)}
        self._static, self._static_room = find_static(self._order, weights, room)
        self._sum_ends = find_sum_ends(self._order, self._static)
        far = [node for node, buffers in states.items() if buffers[0].home == "state"]
        self._never_stored = find_never_stored(self._order, far)
        loops = sorted(node.detail for node in self._order if node.kind == "loop")
        self._scopes = {detail[0]: scope for scope, detail in enumerate(loops, 1)}
        # A loop on a condition needs to know only whether its turn is odd.
        self._steps = {n: variable(f"step{self._scopes[n]}", turns or 2) for n, turns, _ in loops}

        self._uses: dict[Node, dict[_Use, int]] = collections.defaultdict(dict)  # With its depth.
        self._sinks: dict[Node, list[_Sink]] = collections.defaultdict(list)
        self._places = {node: Place(buffer) for node, buffer in weights.items()}
        self._places |= {node: Place(buffers[0]) for node, buffers in states.items()}
        self._results: dict[Node, dict[int, Node]] = collections.defaultdict(dict)  # By loop.
        self._roots: dict[Stage, list[tuple[Node, Index, _Sink]]] = {}
        self._computes: dict[Stage, set[Node]] = collections.defaultdict(set)
        self._scatters: dict[Stage, Node] = {}
        self._recurrences: dict[Stage, _Recurrence] = {}
        self._in_recurrences: set[Node] = set()
        self._fused = Fused([], [], [], [])

    def fuse(self) -> tuple[Fused, int]:
        for node, buffer in self._graph.outputs:
            self._sinks[node].append(_Sink(buffer, MESSAGE, math.inf))
        self._commit()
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
            place, value = (terms.at(each, index) for each in node.inputs[1:])
            state = self._in_place.get(node)
            targets = self._states[state] if state else [self._places[node].buffer]
            scattering(stage, terms, place, value, targets, node.detail)
        for stage, recurrence in self._recurrences.items():
            self._fill(stage, recurrence)
        self._fused.tasks.extend([*self._roots, *self._scatters, *self._recurrences])
        return self._fused, self._static_room

    def _fill(self, stage: Stage, recurrence: _Recurrence) -> None:
        terms, index = Terms(self._places, self._steps, ()), flat(stage.axes)

        def at(node: Node) -> Term:
            return terms.at(node, index if node.size > 1 else Index())

        stage.carried = [
            Carried(at(x), at(x.inputs[0]), at(y)) for x, y in recurrence.carried.items()
        ]
        stage.each_turn, stage.stores = (
            [Store(at(node), sink.buffer, terms.index(sink.place(index))) for node, sink in some]
            for some in recurrence[1:]
        )

    def _commit(self) -> None:
        levels = collections.defaultdict(list)
        for state, following in sorted(self._graph.changes.items(), key=lambda x: x[0].nbytes):
            targets = self._states[state]
            for level, scatter in enumerate(self._late.get(state, ())):
                levels[level].append(self._late_scatter(scatter, targets, MESSAGE, math.inf))
            if state not in self._late and state not in self._in_place.values():
                levels[0].append(copying(self._set_aside(following), state.shape, targets))
        for stages in levels.values():
            self._fused.commit.append(stages)
            for stage in stages:
                stage.is_guarded = True

    def _late_scatter(self, scatter: Node, targets: list[Buffer], scope: int, end: float) -> Stage:
        stage, terms = self._serial_stage(scatter), Terms({}, {}, ())
        index = flat([*filter(None, [stage.serial]), *stage.axes])
        operands = (self._set_aside(x, scope, end) for x in scatter.inputs[1:])
        place, value = (terms.load(buffer, index) for buffer in operands)
        scattering(stage, terms, place, value, targets, scatter.detail)
        return stage

    def _set_aside(self, node: Node, scope: int = MESSAGE, end: float = math.inf) -> Buffer:
        """Until the end of that scope, which has that position."""
        self._sinks[node].append(_Sink(buffer := buffer_for(node), scope, end))
        return buffer

    def _scope_of(self, node: Node) -> int:
        if node in self._static:
            return PRELOAD
        return self._scopes[max(node.loops)] if node.loops else MESSAGE

    def _use(self, node: Node, use: _Use, depth: int) -> None:
        self._uses[node][use] = max(depth, self._uses[node].get(use, 0))

    def _stage_for(self, node: Node, sinks: list[_Sink], position: float) -> _Use:
        stage = Stage(sinks[0].scope, position, axes_of(node.shape), node.where)
        self._roots[stage] = [(node, flat(stage.axes), sink) for sink in sinks]
        return _Use(stage, flat(stage.axes))

    def _visit(self, node: Node) -> None:
        if node in self._in_recurrences:
            self._descend(node, self._uses.pop(node, {}))
            return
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
            self._add_recurrence(node) if is_recurrence(node) else self._add_loop(node)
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
        if node in self._never_stored and not node.loops:
            return False
        if any(use.stage.scope != self._scope_of(node) or use.is_scattered for use in uses):
            return True
        work = sum(
            use.stage.size
            * math.prod(atom.extent for atom in (*use.summed, use.stage.serial) if atom)
            for use in uses
        )
        is_long = node.kind in SUMS and node.inputs[0].size >= _LONG_SUM * node.size
        if is_long and len({use.stage.size for use in uses}) > 1:
            return True
        if node in self._sum_ends or node.kind in SUMS:
            is_gathered = any(atom.name == "any" for use in uses for atom in use.at.leaves())
            is_in_a_loop = any(use.summed or use.stage.serial for use in uses)
            return work > node.size or is_in_a_loop or is_gathered
        is_few = len(uses) <= _FEW_USES and not any(use.summed for use in uses)
        return work > _MAX_REPEATS * node.size and not is_few

    def _is_a_small_table(self, node: Node, uses: dict[_Use, int]) -> bool:
        fits = buffer_for(node).nbytes <= min(_SMALL_TABLE, self._static_room)
        by_messages = (use for use in uses if use.stage.scope != PRELOAD)
        if fits and any(node.dtype.itemsize > 4 or use.is_scattered for use in by_messages):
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
            below = [(each, use) for each in node.inputs[: 1 if node.kind in _PASSING else None]]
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
        if node in self._graph.inputs:
            buffer = self._own_sink(node).buffer
            self._fused.entry.append(copying(self._graph.inputs[node], node.shape, [buffer]))
        elif node in self._places and node in self._static and self._is_a_small_table(node, uses):
            source = self._places[node].buffer
            self._fused.tasks.append(
                copying(source, node.shape, [self._own_sink(node).buffer], PRELOAD)
            )

    def _failure(self, check: Node, scope: int) -> _Sink:
        problems, holds = self._fused.problems, check.inputs[1]
        problems.append(problem_of(check))
        return _Sink(Buffer("failure", holds.dtype, holds.size, len(problems)), scope, math.inf)

    def _add_check(self, node: Node) -> None:
        holds = node.inputs[1]
        sink = self._failure(node, max(MESSAGE, self._scope_of(holds)))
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

    def _serial_stage(self, scatter: Node) -> Stage:
        turns, *shape = scatter.inputs[1].shape
        scope, position = self._scope_of(scatter), self._positions[scatter]
        return Stage(scope, position, axes_of(shape), scatter.where, serial=variable("turn", turns))

    def _add_scatter(self, node: Node) -> None:
        (source, index, values), stage = node.inputs, self._serial_stage(node)
        assert stage.serial
        self._scatters[stage] = node
        if node in self._in_place:
            self._places[node], stage.is_guarded = self._places[self._in_place[node]], True
        else:
            self._sinks[source].append(self._own_sink(node)._replace(needed_by=stage.position))
        for each in (index, values):
            self._use(each, _Use(stage, flat([stage.serial, *stage.axes])), 0)

    def _add_recurrence(self, node: Node) -> None:
        """A stage for each size of result, which carries all that those need."""
        scope, position = self._scope_of(node), self._positions[node]
        step, body = self._steps[node.detail[0]], body_of(node, node.inputs)
        carried, _, stacked = parts_of(node)
        self._in_recurrences.update(body)
        by_size = collections.defaultdict[int, _Recurrence](lambda: _Recurrence({}, [], []))
        for check in (each for each in reversed(body) if each.kind == "check"):
            by_size[check.inputs[1].size].each_turn.append(
                (check.inputs[1], self._failure(check, scope))
            )
        for place, result in self._results[node].items():
            value, sink = [*carried, *stacked][place], self._own_sink(result)
            if place < len(carried):
                by_size[value.size].last.append((value, sink))
            else:
                start = total([(of(step), value.size)])
                by_size[value.size].each_turn.append((value, sink._replace(place=start.plus)))
        for recurrence in by_size.values():
            roots = [value for value, _ in (*recurrence.each_turn, *recurrence.last)]
            stage = Stage(scope, position, axes_of(roots[0].shape), node.where, [], step, True)
            self._recurrences[stage] = recurrence
            stacks = [sink.buffer for _, sink in recurrence.each_turn]
            if stage.size >= _WIDE and sum(each.nbytes for each in stacks) > _SMALL_TABLE:
                # Blocks can share out the stage only if its turns write where all can read.
                for buffer in (each for each in stacks if each.home == "shared"):
                    buffer.home, buffer.row = "device", 0
            recurrence.carried.update(needed_by(node, roots))
            firsts = (each.inputs[0] for each in recurrence.carried)
            for each in (*roots, *firsts, *recurrence.carried.values()):
                self._use(each, _Use(stage, flat(stage.axes) if each.size > 1 else Index()), 0)

    def _add_loop(self, node: Node) -> None:
        """What is carried has two halves, which the turns read and write by turns. An array has
        only one if its changes are scatters that can wait for the end of the turn."""
        number, turns, count = node.detail
        outer, inner, position = self._scope_of(node), self._scopes[number], self._positions[node]
        step, results = of(self._steps[number]), self._results[node]
        carried, values = node.inputs[1 : 1 + count], node.inputs[1 + count :]

        def sink(buffer: Buffer, start: Index) -> _Sink:
            return _Sink(buffer, inner, position, start.plus)

        late = {
            array: writes.scatters
            for array, writes in writes_in(node).items()
            if not any(done for _, done in writes.readers)
        }
        commit = collections.defaultdict(list)
        for place, value in enumerate(values):
            if place < count and carried[place] in late:
                last = self._places[carried[place]] = Place(buffer_for(value))
                self._sinks[carried[place].inputs[0]].append(_Sink(last.buffer, outer, position))
                for level, scatter in enumerate(late[carried[place]]):
                    commit[level].append(
                        self._late_scatter(scatter, [last.buffer], inner, position)
                    )
            elif place < count:
                buffer, half = buffer_for(value, 2), step.divided(2)[1]
                self._places[carried[place]] = Place(buffer, total([(half, value.size)]))
                self._sinks[carried[place].inputs[0]].append(_Sink(buffer, outer, position))
                self._sinks[value].append(sink(buffer, total([(half, -value.size)], value.size)))
                last = Place(buffer, Index((), turns % 2 * value.size))
                last = last if turns else self._places[carried[place]]
            elif place in results:
                last = Place(buffer_for(results[place]))
                self._sinks[value].append(sink(last.buffer, total([(step, value.size)])))
            if place in results:
                self._places[results[place]] = last
        condition = None if turns else Terms(self._places, {}, ()).at(carried[0], Index())
        details = turns_of(node), len(self._fused.problems), [*commit.values()]
        self._fused.tasks.append(Loop(outer, position, inner, turns, condition, *details))
