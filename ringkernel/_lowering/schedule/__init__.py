"""From a graph to a schedule: stages in levels, their threads, and a place for every value."""

from typing import NamedTuple

from ..._core.errors import LaunchError
from .fuse import Boundary, StateField, fuse
from .levels import arrange
from .memory import Memory, place_buffers
from .plan import Plan, Room, choose
from .simplify import simplify
from .stages import MESSAGE, PRELOAD, Buffer, Levels, Stage, stages_in

__all__ = ["Boundary", "Buffer", "Schedule", "StateField", "schedule"]

MAX_STAGES = 2000  # So many take minutes to compile.


class Schedule(NamedTuple):
    threads: int
    preload: Levels  # Once for a lease.
    reload: list[Stage]  # When the instance changes.
    reset: list[Stage]
    entry: list[Stage]
    levels: Levels
    problems: list[str]
    memory: Memory
    plan: Plan


def schedule(
    boundary: Boundary, shared_bytes: int, grid_blocks: int, threads: int, blocks: int | None
) -> Schedule:
    roots = simplify(
        [*(node for node, _ in boundary.outputs), *(each.following for each in boundary.states)]
    )
    count = len(boundary.outputs)
    boundary = boundary._replace(
        outputs=[(new, old[1]) for new, old in zip(roots, boundary.outputs, strict=False)],
        states=[
            old._replace(following=new)
            for new, old in zip(roots[count:], boundary.states, strict=True)
        ],
    )
    fused = fuse(boundary, shared_bytes)
    if len(fused.tasks) > MAX_STAGES:
        raise LaunchError(
            f"the model has {len(fused.tasks):,} stages, and the limit is {MAX_STAGES:,}: a "
            "loop in Python adds stages for every turn, where a recurrent layer does not"
        )
    preload, levels = arrange(fused.tasks, PRELOAD), arrange(fused.tasks, MESSAGE)
    levels += [fused.commit] if fused.commit else []
    once = [*fused.reload, *(stage for stage, _ in stages_in(preload))]
    memory = place_buffers([fused.entry, *levels], once, shared_bytes)
    entry = [stage for stage in fused.entry if stage.writes()[0].home == "shared"]
    large = [stage for stage in fused.entry if stage not in entry]
    levels = [large, *levels] if large else levels
    plan = choose(levels, Room(threads, shared_bytes - memory.shared_bytes, grid_blocks), blocks)
    return Schedule(
        threads, preload, fused.reload, fused.reset, entry, levels, fused.problems, memory, plan
    )
