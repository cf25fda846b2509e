"""A schedule in words, for `kernel.explain()`."""

import collections
import math
from collections.abc import Iterator

from . import Schedule
from .periods import find_repeats
from .plan import Assignment, Plan
from .stages import Levels, Loop, Stage

_HOLDS = {"registers": "registers", "table": "shared memory", "nowhere": "device memory"}
_LONG, _FEW = 32, 4  # Levels, and like stages in one. Past these, it leaves out what repeats.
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
    described = [x if isinstance(x, Loop) else tuple(_level_lines(x, plan)) for x in levels]
    repeats = find_repeats(described) if len(levels) >= _LONG else []
    for place, level in enumerate(described):
        label = f"{outer}{done + place + 1}"
        if repeat := next((r for r in repeats if r.first + r.length <= place < r.end), None):
            if place == repeat.first + repeat.length:
                numbers = repeat.end, repeat.first + 1, place
                end, first, last = (f"{outer}{done + number}" for number in numbers)
                yield f"{label:>6}  to {end}: as {first} to {last}, {repeat.turns - 1} more times"
        elif isinstance(level, Loop):
            how = f"loop of {level.turns} turns" if level.turns else "loop while a condition holds"
            yield f"{label:>6}  {'if a condition holds' if level.is_branch else how}"
            yield from _lines(level.levels, plan, f"{label}.")
        else:
            yield from (f"{label * (n == 0):>6}  {line}" for n, line in enumerate(level))


def _level_lines(level: list[Stage], plan: Plan) -> Iterator[str]:
    stages = collections.Counter(_describe(stage, plan.assignments[stage]) for stage in level)
    for line, count in stages.items():
        yield from [f"{count} of {line}"] if count > _FEW else [line] * count
    if cells := plan.cells_of(level):
        yield f"exchange of {4 * cells:,} bytes between blocks"
    if plan.is_fenced(level):
        yield "barriers between blocks, before and after"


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
