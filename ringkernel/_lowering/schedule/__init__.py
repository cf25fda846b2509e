"""From graphs to a schedule: stages in levels, their threads, and a place for every value."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._core.errors import LaunchError
from ..graph import Node
from ..passes import forward_rows, improve
from .boundary import Boundary, Dispatch, Graph, StateField
from .deferring import split_at_reply, take_prepared
from .fuse import Fused, fuse
from .levels import arrange, assert_in_order
from .memory import Memory, Run, place_buffers
from .plan import Plan, Room, choose
from .stages import MESSAGE, PRELOAD, Buffer, Levels, Stage, levels_in, stages_in
from .state import Homes, Scatters, find_scatters, place_state

__all__ = ["Boundary", "Buffer", "Dispatch", "Graph", "Room", "Schedule", "StateField", "schedule"]

MAX_STAGES = 5000  # Before those that repeat have become a loop.
_MAX_PREPARING = 32  # Each has a bit of `Local::prepared`.


class Method(NamedTuple):
    """What one handler does."""

    entry: list[Stage]  # These copy the request.
    levels: Levels  # Until the reply.
    after: Levels
    prepare: Levels  # Last of all, and whenever the state has been loaded.
    plan: Plan
    problems: list[str]
    dispatches: Sequence[Dispatch]
    changes_state: bool

    @property
    def all_levels(self) -> Levels:
        return [*self.levels, *self.after, *self.prepare]

    @property
    def cycles(self) -> float:
        """Of all its work. The plan's own figure makes light of what follows the reply."""
        levels = levels_in(self.all_levels)
        return sum(turns * self.plan.cycles_of(level) for level, turns in levels)


class Schedule(NamedTuple):
    threads: int
    blocks: int
    has_state: bool
    preload: Levels  # Once for a lease.
    reload: list[Stage]  # When the instance changes.
    reset: list[Stage]
    methods: dict[str, Method]
    memory: Memory


def schedule(boundary: Boundary, room: Room, blocks: int | None) -> Schedule:
    """Its values get the `room` for tables first."""
    shared_bytes, threads = room.table_bytes, room.threads
    graphs, scatters, homes = _with_homes(boundary, shared_bytes // 2)
    fused, static_room = dict[str, Fused](), shared_bytes // 4
    for name, graph in graphs.items():
        fused[name], static_room = fuse(
            graph, boundary.weights, homes.buffers, scatters[name], static_room
        )
    if (count := sum(len(each.tasks) for each in fused.values())) > MAX_STAGES:
        raise LaunchError(
            f"it has {count:,} stages, and the limit is {MAX_STAGES:,}: a loop that is unrolled, "
            "as is any in a PyTorch module, adds stages for every turn"
        )

    preload = [level for each in fused.values() for level in arrange(each.tasks, PRELOAD)]
    changers = collections.Counter(state for graph in graphs.values() for state in graph.changes)
    parts, runs = dict[str, tuple[Levels, Levels, Levels]](), list[Run]()
    for number, (name, graph) in enumerate(graphs.items()):
        # With several instances, there is no knowing whose message comes next.
        own = [x for x in graph.changes if changers[x] == boundary.instances == 1]
        steady = {homes.buffers[x][0] for x in own if x not in scatters[name].early.values()}
        tasks, outputs = fused[name].tasks, [buffer for _, buffer in graph.outputs]
        prepared, static_room = take_prepared(
            tasks, steady if number < _MAX_PREPARING else (), outputs, static_room
        )
        before, after = split_at_reply([*arrange(tasks, MESSAGE), *fused[name].commit], outputs)
        parts[name] = before, after, arrange(prepared, MESSAGE)
        runs.append(Run([fused[name].entry, *before, *after, *parts[name][2]], outputs))
        assert_in_order(runs[-1].levels)
        for stage, _ in stages_in([*after, *parts[name][2]]):
            stage.is_late = True

    once = [*homes.reload, *(stage for stage, _ in stages_in(preload))]
    memory, entries = place_buffers(runs, once, shared_bytes), {}
    for name, each in fused.items():
        entries[name] = [stage for stage in each.entry if stage.writes()[0].home == "shared"]
        if large := [stage for stage in each.entry if stage not in entries[name]]:
            parts[name][0].insert(0, large)
    levels = {name: [level for part in three for level in part] for name, three in parts.items()}
    plans = choose(levels, room._replace(table_bytes=shared_bytes - memory.shared_bytes), blocks)
    methods = {
        name: Method(
            entries[name],
            *parts[name],
            plans[name],
            fused[name].problems,
            graph.dispatches,
            bool(graph.changes),
        )
        for name, graph in graphs.items()
    }
    blocks = max(plan.blocks for plan in plans.values())
    has_state = bool(boundary.states)
    return Schedule(threads, blocks, has_state, preload, homes.reload, homes.reset, methods, memory)


def _with_homes(
    boundary: Boundary, room: int
) -> tuple[dict[str, Graph], Mapping[str, Scatters], Homes]:
    """The graphs as they will run, and where their state lies."""

    def placed(graphs: dict[str, Graph]) -> tuple[dict[str, Scatters], Homes]:
        scatters = {name: find_scatters(graph, graph.order()) for name, graph in graphs.items()}
        return scatters, place_state(boundary._replace(graphs=graphs), scatters, room)

    def forwarded(graph: Graph, far: set[Node]) -> Graph:
        changes = {state: x for state, x in graph.changes.items() if state in far}
        return graph.rewritten(lambda roots: forward_rows(roots, changes))

    graphs = {
        name: graph.rewritten(lambda roots: improve(roots, boundary.weights))
        for name, graph in boundary.graphs.items()
    }
    scatters, homes = placed(graphs)
    if not (far := {node for node, buffers in homes.buffers.items() if len(buffers) == 1}):
        return graphs, scatters, homes
    graphs = {name: forwarded(graph, far) for name, graph in graphs.items()}
    return graphs, *placed(graphs)
