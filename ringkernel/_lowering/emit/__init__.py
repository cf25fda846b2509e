"""From a schedule to the `Graph` of cuda_src/graph/graph.cu.in."""

from collections.abc import Iterable
from typing import NamedTuple

from ..._core.paths import template
from ..._core.types import round_up
from ..schedule import Schedule
from ..schedule.index import Index
from ..schedule.plan import cells_for, plain_assignment
from ..schedule.stages import Buffer, Levels, Loop, Stage, Term, levels_in, stages_in
from ..schedule.tiling import WARP
from .expressions import Element, Lines
from .stage import is_gathered, write_stage
from .tiles import Setting

_LINE_CELLS = 16
_LONG = 4  # Levels.


class Written(NamedTuple):
    code: str
    defines: dict[str, int]
    registers: int  # That each thread holds values in.
    shared_bytes: int
    scratch_bytes: int


def write(schedule: Schedule) -> Written:
    return _Writer(schedule).write()


class _Writer:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._plan = schedule, schedule.plan
        self._constants: dict[Buffer, str] = {}
        self._preload, self._run = Lines(self._constants), Lines(self._constants)
        self._registers, self._shared_bytes = 0, schedule.memory.shared_bytes
        self._row_cells = self._plan.blocks
        self._exchanges = 0
        self._keeps_state = bool(schedule.reload)

    def write(self) -> Written:
        schedule, plan = self._schedule, self._plan
        for level, _ in levels_in(schedule.preload):
            self._plainly(self._preload, level)
            self._preload.add("__syncthreads();")
        self._levels(schedule.levels, 1)
        enter, take = Lines(self._constants), Lines(self._constants)
        has_first_cell = bool(schedule.reset or not schedule.entry)
        settings, entry_cells = self._with_cells(schedule.entry, int(has_first_cell), is_entry=True)
        for stage, setting in settings.items():
            write_stage(enter, stage, plain_assignment(stage, schedule.threads), setting)
        self._take(take, settings)
        load_state, resets = Lines(self._constants), Lines(self._constants)
        self._plainly(load_state, schedule.reload)
        self._plainly(resets, schedule.reset)

        meeting_at = round_up(entry_cells, _LINE_CELLS)
        rows_at, row_cells = (
            meeting_at + round_up(plan.blocks, _LINE_CELLS),
            round_up(self._row_cells, _LINE_CELLS),
        )
        cell_bytes = 8 * (rows_at + 2 * row_cells)
        stages = [stage for stage, _ in stages_in(schedule.levels)]
        code = template("graph/graph.cu.in").substitute(
            constants="\n".join(map(_declaration, self._constants.items())),
            is_spread=int(plan.is_spread),
            has_state=int(bool(schedule.reset)),
            has_first_cell=int(has_first_cell and plan.is_spread),
            entry_cells=max(1, entry_cells),
            meeting_at=meeting_at,
            exchanges=self._exchanges,
            rows_at=rows_at,
            row_cells=row_cells,
            preload=self._preload.text(),
            load_state=load_state.text(),
            reset=resets.text(),
            enter=enter.text(),
            take=take.text(),
            run=self._run.text(),
        )
        defines = {
            "RK_GRAPH_IS_LONG": int(len(schedule.levels) > _LONG),
            "RK_GRAPH_WRITES_STATE_EARLY": int(
                any(s.is_guarded and bool(s.serial) for s in stages)
            ),
            "RK_GRAPH_CAN_FAIL": int(bool(schedule.problems)),
            "RK_GRAPH_VALUES_AT": cell_bytes,
        }
        scratch_bytes = cell_bytes + schedule.memory.device_bytes
        return Written(code, defines, self._registers, self._shared_bytes, scratch_bytes)

    def _plainly(self, lines: Lines, stages: Iterable[Stage]) -> None:
        for stage in stages:
            threads = self._schedule.threads
            write_stage(lines, stage, plain_assignment(stage, threads), Setting(threads))

    def _with_cells(
        self, level: list[Stage], first: int, is_entry: bool = False
    ) -> tuple[dict[Stage, Setting], int]:
        plan, threads, settings, first_thread = self._plan, self._schedule.threads, {}, 0
        for stage in level:
            cells: dict[Term, int] = {}
            for value in (
                [stage.stores[0].value] * plan.is_spread if is_entry else plan.posted(stage)
            ):
                cells[value], first = first, first + stage.size * cells_for(value)
            settings[stage] = Setting(
                threads, plan.blocks, first_thread, 0, 0, cells, plan.private, is_entry
            )
            warps = -(-stage.size // WARP) if is_entry else plan.assignments[stage].tiling.warps
            first_thread = (first_thread + WARP * warps) % threads
        return settings, first

    def _levels(self, levels: Levels, turns: int) -> None:
        lines = self._run
        for number, level in enumerate(levels):
            if isinstance(level, Loop):
                name = f"step{level.number}"
                lines.add("RK_NO_UNROLL")
                with lines.block(f"for (int {name} = 0; {name} < {level.turns}; ++{name})"):
                    self._levels(level.levels, turns * level.turns)
                continue
            is_top = levels is self._schedule.levels
            with lines.block():
                self._level(
                    level, turns, is_top and not self._are_followers_needed(levels[number + 1 :])
                )
            if not is_top or number < len(levels) - 1:
                lines.add("__syncthreads();")

    def _are_followers_needed(self, later: Levels) -> bool:
        is_shared_out = (
            self._plan.assignments[stage].doer != "every" for stage, _ in stages_in(later)
        )
        return self._keeps_state or any(is_shared_out)

    def _level(self, level: list[Stage], turns: int, followers_leave: bool) -> None:
        lines, plan = self._run, self._plan
        settings, count = self._with_cells(level, 0)
        if plan.is_fenced(level):
            self._meet(turns)
        if count:
            lines.add("const Exchange cells = exchange(f, ++stamp);")
            self._exchanges += turns
        for stage, setting in settings.items():
            assignment = plan.assignments[stage]
            setting = setting._replace(
                first_register=self._registers, first_table_byte=self._shared_bytes
            )
            write_stage(self._preload, stage, assignment, setting, fetches=True)
            write_stage(lines, stage, assignment, setting)
            self._registers += sum(choice.registers for choice in assignment.choices)
            self._shared_bytes += sum(choice.table_bytes for choice in assignment.choices)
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
            self._row_cells = max(self._row_cells, count)
        if plan.is_fenced(level):
            self._meet(turns)

    def _meet(self, turns: int) -> None:
        self._run.add("exchange(f, ++stamp).meet();")
        self._exchanges += turns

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
                            self._put(lines, store.buffer, element.index(store.at.index), half)

    def _put(self, lines: Lines, buffer: Buffer, index: Index, half: Index) -> None:
        pointer = lines.pointer(buffer, buffer.address(index))
        guard = "if (kLeads) " * (buffer.home == "reply")
        lines.add(f"{guard}put({pointer}, {lines.number(half)}, bits);")


def _declaration(named: tuple[Buffer, str]) -> str:
    buffer, name = named
    words = memoryview(buffer.array.tobytes().ljust(buffer.nbytes, b"\0")).cast("I")
    return f"alignas(16) __device__ const u32 {name}[] = {{{','.join(map(str, words))}}};"
