"""A schedule in words, for `kernel.explain()`."""

import collections
import math
from collections.abc import Iterator

from . import Schedule
from .plan import Assignment, Plan
from .stages import Levels, Loop, Stage

_HOLDS = {"registers": "registers", "table": "shared memory", "nowhere": "device memory"}
_PREPARING = "For the next message, from the state alone"
_SUMS = {"add": "sum", "multiply": "product"}


def explain(schedule: Schedule) -> str:
    threads, (shared_bytes, device_bytes) = schedule.threads, schedule.memory
    plans = [method.plan for method in schedule.methods.values()]
    choices = [c for plan in plans for each in plan.assignments.values() for c in each.choices]
    held = (
        f"{4 * threads * sum(choice.registers for choice in choices):,} bytes in registers",
        f"{sum(choice.table_bytes for choice in choices):,} in shared memory",
        f"{sum(choice.far_bytes for choice in choices):,} read from device memory",
    )
    return "\n".join(
        [
            f"A block's weights: {', '.join(held)}",
            f"Values: {shared_bytes:,} bytes of each block's shared memory, "
            f"{device_bytes:,} of device memory",
            *_methods(schedule),
        ]
    )


def _methods(schedule: Schedule) -> Iterator[str]:
    for name, method in schedule.methods.items():
        whose = f" of {name!r}" * (len(schedule.methods) > 1)
        yield f"Stages{whose}, with a barrier after each number:"
        yield from _lines(method.levels, method.plan, "")
        done = len(method.levels)
        for title, levels in (("After the reply", method.after), (_PREPARING, method.prepare)):
            if levels:
                yield f"{title}:"
                yield from _lines(levels, method.plan, "", done)
            done += len(levels)


def _lines(levels: Levels, plan: Plan, outer: str, done: int = 0) -> Iterator[str]:
    for number, level in enumerate(levels, done + 1):
        label = f"{outer}{number}"
        if isinstance(level, Loop):
            how = f"loop of {level.turns} turns" if level.turns else "loop while a condition holds"
            yield f"{label:>6}  {'if a condition holds' if level.is_branch else how}"
            yield from _lines(level.levels, plan, f"{label}.")
            continue
        for stage in level:
            yield f"{label:>6}  {_describe(stage, plan.assignments[stage])}"
            label = ""
        if cells := plan.cells_of(level):
            yield f"{'':6}  exchange of {4 * cells:,} bytes between blocks"
        if plan.is_fenced(level):
            yield f"{'':6}  barriers between blocks, before and after"


def _describe(stage: Stage, assignment: Assignment) -> str:
    homes = {buffer.home for buffer in stage.writes()}
    sums = collections.Counter(
        f"{_SUMS.get(term.detail[0], term.detail[0])} of {math.prod(a.extent for a in summed):,}"
        for summed, terms in stage.sums().items()
        for term in terms
    )
    what = ", ".join(f"{count} × {name}".removeprefix("1 × ") for name, count in sums.items())
    if not sums:
        is_a_copy = all(store.value.op in ("load", "literal") for store in stage.stores)
        what = "check" if "failure" in homes else "copy" if is_a_copy else "map"
    if stage.serial:
        what = "scatter" if stage.is_scatter else f"loop of {stage.serial.extent} turns"
    parts = [f"{list(assignment.work.shape)} {what}{' into state' * stage.is_guarded}"]
    if assignment.doer != "every":
        parts.append(
            f"shared out to {assignment.blocks} blocks"
            if assignment.doer == "share"
            else "by block 0"
        )
    parts += ["on tensor cores"] * bool(assignment.tiling.matrix_axes)
    sites = (*assignment.work.loops, assignment.work.end)
    holds = [_HOLDS[c.hold] for c, site in zip(assignment.choices, sites, strict=True) if site.held]
    holds += [_HOLDS["nowhere"]] * any(load.is_far for site in sites for load in site.loads)
    if holds:
        parts.append(f"from {' and '.join(dict.fromkeys(holds))}")
    return ", ".join(parts) + f"  ({stage.where})" * bool(stage.where)
