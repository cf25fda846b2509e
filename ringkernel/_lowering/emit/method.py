"""Writes what one handler does, as cuda_src/graph/method.cu.in: its levels, loops and exchanges."""

import itertools
from dataclasses import dataclass

from ..._core.paths import template
from ..schedule import Dispatch, Method, Schedule
from ..schedule.index import Index, total
from ..schedule.plan import cells_for, plain_assignment, writes_for_all
from ..schedule.stages import Buffer, Levels, Loop, Stage, Term, loops_in, stages_in
from ..schedule.tiling import WARP
from .expressions import Element, Lines
from .stage import is_gathered, write_stage
from .tiles import Setting

# In cycles, as the cost model has them.
LONG_MESSAGE = 1_000_000  # It gives way.
BETWEEN_LOOKS = 50_000  # At whether it must.


@dataclass
class Common:
    """What the methods of an actor add to in turn."""

    constants: dict[Buffer, str]
    preload: Lines
    # Whether some method runs on block 0 alone, and writes what the other blocks read.
    has_lone_writer: bool
    registers: int = 0
    shared_bytes: int = 0
    row_cells: int = 0
    spread_count: int = 0


class MethodWriter:
    def __init__(self, schedule: Schedule, method: Method, common: Common) -> None:
        self._schedule, self._method, self._plan = schedule, method, method.plan
        self._common, self._run = common, Lines(common.constants)
        self._loops = list(loops_in(method.levels))
        is_long = method.plan.cycles > LONG_MESSAGE or any(
            loop.condition and not loop.is_branch for loop in self._loops
        )
        self._points = _number_points(method, method.levels, itertools.count(1)) if is_long else {}
        self._stages = [stage for stage, _ in stages_in(method.levels)]
        # A loop may take no turn, and a message that is resumed skips levels.
        self._may_skip_exchanges = bool(self._points) or any(x.condition for x in self._loops)
        # Block 0 must not go on to a message of its own while the others still read device memory.
        reads_far = common.has_lone_writer and any(
            buffer.home in ("device", "state") and not buffer.is_static
            for stage in self._stages
            for buffer in stage.reads()
        )
        self._ends_together = method.plan.is_spread and (self._may_skip_exchanges or reads_far)
        self.entry_cells = 0
        self.saved_bytes = 4 * (len(self._loops) + 3) if self._points else 0  # See `Progress`.

    def write(self, number: int) -> str:
        method, plan, common = self._method, self._plan, self._common
        for place, loop in enumerate(self._loops):
            kept = f"int& step{loop.number} = progress.place.steps[{place}];"
            self._run.add(kept if self._points else f"int step{loop.number};")
        self._levels(method.levels)
        if self._ends_together:
            self._meet()

        enter, take, dispatch = (Lines(common.constants) for _ in range(3))
        is_one_of_several = sum(m.plan.is_spread for m in self._schedule.methods.values()) > 1
        has_first_cell = plan.is_spread and bool(
            self._schedule.has_state or is_one_of_several or self._points or not method.entry
        )
        settings, self.entry_cells = self._with_cells(method.entry, has_first_cell, is_entry=True)
        for stage, setting in settings.items():
            write_stage(enter, stage, plain_assignment(stage, self._schedule.threads), setting)
        self._take(take, settings)
        for each in method.dispatches:
            _write_dispatch(dispatch, each)
        common.spread_count += plan.is_spread
        return template("graph/method.cu.in").substitute(
            number=number,
            is_spread=int(plan.is_spread),
            place_among_spread=max(0, common.spread_count - 1),
            has_first_cell=int(has_first_cell),
            entry_cells=max(1, self.entry_cells),
            can_fail=int(bool(method.problems)),
            changes_state=int(method.changes_state),
            writes_state_early=int(
                any(
                    s.is_guarded and (s.is_scatter or self._may_skip_exchanges)
                    for s in self._stages
                )
            ),
            dispatches=int(bool(method.dispatches)),
            gives_way=int(bool(self._points)),
            loops=len(self._loops),
            between_looks=BETWEEN_LOOKS,
            enter=enter.text(),
            take=take.text(),
            run=self._run.text(),
            dispatch=dispatch.text(),
        )

    def _with_cells(
        self, level: list[Stage], first: int, is_entry: bool = False
    ) -> tuple[dict[Stage, Setting], int]:
        plan, threads, settings, first_thread = self._plan, self._schedule.threads, {}, 0
        for stage in level:
            cells: dict[Term, int] = {}
            for value in (
                [stage.stores[0].value] * plan.is_spread if is_entry else plan.posted(stage)
            ):
                cells[value], first = int(first), first + stage.size * cells_for(value)
            settings[stage] = Setting(
                threads, plan.blocks, first_thread, 0, 0, cells, plan.private, is_entry
            )
            warps = -(-stage.size // WARP) if is_entry else plan.assignments[stage].tiling.warps
            first_thread = (first_thread + WARP * warps) % threads
        return settings, int(first)

    def _levels(self, levels: Levels) -> None:
        lines, is_top = self._run, levels is self._method.levels
        for number, level in enumerate(levels):
            if point := self._points.get(id(level)):
                lines.add(f"if (progress.pauses<kLeads>(f, {point[0]}, {point[1]})) return;")
            if isinstance(level, Loop):
                self._loop(level)
                continue
            with lines.only_if("!progress.is_skipping()" if self._points else None):
                with lines.block():
                    later = levels[number + 1 :]
                    self._level(level, is_top and not self._are_followers_needed(later))
                if later or not is_top:
                    lines.add("__syncthreads();")

    def _loop(self, loop: Loop) -> None:
        lines, step, is_here = self._run, f"step{loop.number}", None
        if self._points:
            inner = [level for each in loops_in([loop]) for level in each.levels]
            points = [self._points[id(level)][0] for level in inner if id(level) in self._points]
            is_here = f"progress.enters({min(points)}, {max(points)}, {step})"
        start = "" if is_here else f"{step} = 0"
        rest = f"; {step} ^= 1" if loop.condition else f"{step} < {loop.turns}; ++{step}"
        with lines.only_if(is_here):
            lines.add("RK_NO_UNROLL")
            with lines.block(f"for ({start}; {rest})"):
                if loop.condition:
                    with lines.only_if("!progress.is_skipping()" if self._points else None):
                        holds = Element(lines, {}).value(loop.condition)
                        # After a failure it might never end. But if a later check could cut it
                        # short, an earlier one might then fail too, and be blamed.
                        if self._method.problems and not loop.is_branch:
                            holds += f" && f.shared.failure <= {loop.later_checks}"
                        lines.add(f"if (!goes_on({holds})) break;")
                self._levels(loop.levels)

    def _are_followers_needed(self, later: Levels) -> bool:
        is_for_all = (
            self._plan.assignments[stage].doer != "every" or writes_for_all(stage)
            for stage, _ in stages_in(later)
        )
        has_copies = self._method.changes_state and bool(self._schedule.reload)
        return has_copies or self._ends_together or any(is_for_all)

    def _level(self, level: list[Stage], followers_leave: bool) -> None:
        lines, plan, common = self._run, self._plan, self._common
        settings, count = self._with_cells(level, 0)
        if plan.is_fenced(level):
            self._meet()
        if count:
            lines.add("const Exchange cells = Graph::next_exchange(f);")
        for stage, setting in settings.items():
            assignment = plan.assignments[stage]
            setting = setting._replace(
                first_register=common.registers, first_table_byte=common.shared_bytes
            )
            write_stage(common.preload, stage, assignment, setting, fetches=True)
            write_stage(lines, stage, assignment, setting)
            common.registers += sum(choice.registers for choice in assignment.choices)
            common.shared_bytes += sum(choice.table_bytes for choice in assignment.choices)
        if count:
            posting = max(
                plan.assignments[stage].blocks for stage in level if settings[stage].cells
            )
            if posting < plan.blocks:
                cell = f"{count - posting} + int(blockIdx.x)"
                lines.add(f"if (thread == 0 && blockIdx.x >= {posting}) cells.post({cell}, 0);")
                count += plan.blocks - posting
            if followers_leave and not plan.is_fenced(level):
                lines.add("if (!kLeads) return;")
            with lines.block(f"cells.gather<{count}>([&](const int cell, const u32 bits)", ");"):
                self._take(lines, settings)
            common.row_cells = max(common.row_cells, count)
        if plan.is_fenced(level):
            self._meet()

    def _meet(self) -> None:
        self._run.add("Graph::next_exchange(f).meet();")

    def _take(self, lines: Lines, settings: dict[Stage, Setting]) -> None:
        for stage, setting in settings.items():
            for value, first in setting.cells.items():
                count = stage.size * cells_for(value)
                with lines.only_if(f"u32(cell - {first}) < {count}u"):
                    index, half = lines.bounded(f"cell - {first}", count).divided(cells_for(value))
                    shape = [axis.extent for axis in stage.axes]
                    element = Element(
                        lines, dict(zip(stage.axes, index.coordinates(shape), strict=True))
                    )
                    for store in stage.stores:
                        if store.value is value and is_gathered(store, setting):
                            _put(lines, store.buffer, element.index(store.at.index), half)


def _put(lines: Lines, buffer: Buffer, index: Index, half: Index) -> None:
    pointer = lines.pointer(buffer, buffer.address(index))
    guard = "if (kLeads) " * (buffer.home == "reply")
    lines.add(f"{guard}put({pointer}, {lines.number(half)}, bits);")


def _number_points(
    method: Method, levels: Levels, numbers: "itertools.count[int]"
) -> dict[int, tuple[int, int]]:
    """Where it may give way: before the levels with these ids, of which one starts each loop.

    Each point has its number, and the cycles from it to the next.
    """
    points, last = dict[int, tuple[int, int]](), None
    for level in levels:
        if last is None or points[last][1] >= BETWEEN_LOOKS:
            points[last := id(level)] = (next(numbers), 1)
        if isinstance(level, Loop):
            points |= _number_points(method, level.levels, numbers)
        else:
            cycles = min(BETWEEN_LOOKS, points[last][1] + int(method.plan.cycles_of(level)))
            points[last] = (points[last][0], cycles)
    return points


def _write_dispatch(lines: Lines, dispatch: Dispatch) -> None:
    count, kind = dispatch.when.size, f"::rk::{dispatch.kind}s::{dispatch.name}"
    with lines.loop(count, 1) as n, lines.only_if(f"*{lines.pointer(dispatch.when, n)}"):
        sizes = [buffer.size // count for _, buffer in dispatch.fields]
        starts = [
            lines.pointer(buffer, total([(n, size)]))
            for (_, buffer), size in zip(dispatch.fields, sizes, strict=True)
        ]
        if len(starts) == 1:
            lines.add(f"const {kind}& value = *(const {kind}*){starts[0]};")
        else:
            lines.add(f"{kind} value{{}};")
            for (at, buffer), start, size in zip(dispatch.fields, starts, sizes, strict=True):
                lines.add(f"memcpy((u8*)&value + {at}, {start}, {size * buffer.dtype.itemsize});")
        to = f", *{lines.pointer(dispatch.instance, n)}" if dispatch.instance else ""
        lines.add(f"{dispatch.kind}.{dispatch.name}(value{to});")
