"""From graphs to a schedule: stages in levels, their threads, and a place for every value."""

from collections.abc import Sequence
from typing import NamedTuple

from ..._core.errors import LaunchError
from ..passes import improve
from .boundary import Boundary, Dispatch, Graph, StateField
from .fuse import Fused, fuse
from .levels import arrange, assert_in_order
from .memory import Memory, Run, place_buffers
from .plan import Plan, Room, choose
from .stages import MESSAGE, PRELOAD, Buffer, Levels, Stage, stages_in
from .state import find_scatters, place_state

__all__ = ["Boundary", "Buffer", "Dispatch", "Graph", "Schedule", "StateField", "schedule"]

MAX_STAGES = 2000  # So many take minutes to compile.


class Method(NamedTuple):
    """What one handler does."""

    entry: list[Stage]  # These copy the request.
    levels: Levels
    plan: Plan
    problems: list[str]
    dispatches: Sequence[Dispatch]
    changes_state: bool


class Schedule(NamedTuple):
    threads: int
    blocks: int
    has_state: bool
    preload: Levels  # Once for a lease.
    reload: list[Stage]  # When the instance changes.
    reset: list[Stage]
    methods: dict[str, Method]
    memory: Memory


def schedule(
    boundary: Boundary, shared_bytes: int, grid_blocks: int, threads: int, blocks: int | None
) -> Schedule:
    graphs = {
        name: graph.rewritten(lambda roots: improve(roots, boundary.weights))
        for name, graph in boundary.graphs.items()
    }
    scatters = {name: find_scatters(graph, graph.order()) for name, graph in graphs.items()}
    homes = place_state(boundary._replace(graphs=graphs), scatters, shared_bytes // 2)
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
    levels = {name: [*arrange(each.tasks, MESSAGE), *each.commit] for name, each in fused.items()}
    runs = [
        Run([fused[name].entry, *levels[name]], [buffer for _, buffer in graph.outputs])
        for name, graph in graphs.items()
    ]
    for run in runs:
        assert_in_order(run.levels)
    once = [*homes.reload, *(stage for stage, _ in stages_in(preload))]
    memory, entries = place_buffers(runs, once, shared_bytes), {}
    for name, each in fused.items():
        entries[name] = [stage for stage in each.entry if stage.writes()[0].home == "shared"]
        if large := [stage for stage in each.entry if stage not in entries[name]]:
            levels[name].insert(0, large)
    plans = choose(levels, Room(threads, shared_bytes - memory.shared_bytes, grid_blocks), blocks)
    methods = {
        name: Method(
            entries[name],
            levels[name],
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
