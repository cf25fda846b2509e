"""Writes one level: its stages, and the exchange of their results between blocks."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..schedule.ahead import Ahead, outruns_the_cache
from ..schedule.index import Index
from ..schedule.periods import FEWEST_TURNS
from ..schedule.plan import Assignment, Plan, cells_for, first_poll, plain_assignment
from ..schedule.stages import Buffer, Stage, Term
from ..schedule.tiling import WARP
from .expressions import Element, Lines
from .repeats import Tables, pattern_of
from .stage import is_gathered, write_stage
from .tiles import Setting

_CROWDED = 12  # Stages of a level. From so many on, those that are alike become a loop.
MEET = "Graph::next_exchange(f).meet();"


@dataclass
class Common:
    """What the methods of an actor add to in turn."""

    constants: dict[Buffer, str]
    tables: Tables
    preload: Lines
    # Whether some method runs on block 0 alone, and writes what the other blocks read.
    has_lone_writer: bool
    registers: int = 0
    shared_bytes: int = 0
    row_cells: int = 0
    spread_count: int = 0


class LevelWriter:
    """It must get a method's levels in their order."""

    def __init__(self, threads: int, plan: Plan, common: Common) -> None:
        self._threads, self._plan, self._common = threads, plan, common
        self._streams = outruns_the_cache(plan)
        # Stages whose weights have been asked for, each with the first of its registers.
        self._fetched: dict[Stage, tuple[Assignment, int]] = {}

    def write(self, lines: Lines, level: list[Stage], ahead: Ahead, followers_leave: bool) -> int:
        """Returns how many stages have code of their own."""
        plan = self._plan
        settings, count = settings_for(level, plan, self._threads, 0)
        with lines.block():
            if plan.is_fenced(level):
                lines.add(MEET)
            if count:
                lines.add("const Exchange cells = Graph::next_exchange(f);")
            written = self._stages(lines, settings)
            if count:
                count = self._post_for_idle_blocks(lines, settings, count)
                if followers_leave and not plan.is_fenced(level):
                    lines.add("if (!kLeads) return;")
            wait = first_poll(plan.blocks, fetches=bool(ahead.registers)) if count else 0
            if wait:
                lines.add("const u32 posted_at = cycles();")
            self._ask_ahead(lines, ahead)
            if wait:
                lines.add(f"wait_since(posted_at, {wait});")
            if count:
                head = f"cells.gather<{count}>([&](const int cell, const u32 bits)"
                with lines.block(head, ");"):
                    write_taking(lines, settings)
                self._common.row_cells = max(self._common.row_cells, count)
            if plan.is_fenced(level):
                lines.add(MEET)
        return written

    def _stages(self, lines: Lines, settings: Mapping[Stage, Setting]) -> int:
        common, placed = self._common, []
        for stage, setting in settings.items():
            assignment, first_ahead = self._fetched.get(stage, (self._plan.assignments[stage], 0))
            setting = setting._replace(
                streams=self._streams,
                first_register=common.registers,
                first_table_byte=common.shared_bytes,
                first_ahead=first_ahead,
            )
            write_stage(common.preload, stage, assignment, setting, fetches=["registers", "table"])
            placed.append((stage, assignment, setting))
            common.registers += assignment.registers("registers")
            common.shared_bytes += sum(choice.table_bytes for choice in assignment.choices)
        return _write_stages(lines, placed, common.tables)

    def _post_for_idle_blocks(
        self, lines: Lines, settings: Mapping[Stage, Setting], count: int
    ) -> int:
        """Returns the number of cells with theirs."""
        plan = self._plan
        posting = max(plan.assignments[s].blocks for s, each in settings.items() if each.cells)
        if posting < plan.blocks:
            cell = f"{count - posting} + int(blockIdx.x)"
            lines.add(f"if (thread == 0 && blockIdx.x >= {posting}) cells.post({cell}, 0);")
        return count + plan.blocks - posting

    def _ask_ahead(self, lines: Lines, ahead: Ahead) -> None:
        first = 0
        if ahead.registers:  # Or a thread that gets no new ones would have to keep the old.
            lines.add(f"clear<{ahead.registers}>(ahead);")
        for level, assignments in ahead.fetched:
            settings, _ = settings_for(level, self._plan, self._threads, 0)
            for stage, assignment in assignments.items():
                setting = settings[stage]._replace(streams=self._streams, first_ahead=first)
                write_stage(lines, stage, assignment, setting, fetches=["ahead"])
                self._fetched[stage] = assignment, first
                first += assignment.registers("ahead")
        for number, (buffer, start, end) in enumerate(ahead.cached):
            how = f"{buffer.size * buffer.dtype.itemsize}, {start}, {end}, {number}"
            lines.add(f"bring_near<{how}>({lines.pointer(buffer, Index())}, thread);")


def write_plainly(lines: Lines, stages: Sequence[Stage], threads: int, tables: Tables) -> None:
    """A level that holds nothing, and that every block does all of."""
    placed = [(stage, plain_assignment(stage, threads), Setting(threads)) for stage in stages]
    _write_stages(lines, placed, tables)


def _write_stages(
    lines: Lines, placed: Sequence[tuple[Stage, Assignment, Setting]], tables: Tables
) -> int:
    """Of many, those that are alike become a loop. Returns how many have code of their own."""
    alike = collections.defaultdict[object, list[tuple[str, int]]](list)
    for number, (stage, assignment, setting) in enumerate(placed):
        # What a thread holds is for its own place in that one stage.
        may_move = len(placed) >= _CROWDED and all(c.hold == "nowhere" for c in assignment.choices)
        own = Lines(lines.constants)
        if may_move:
            write_stage(own, stage, assignment, setting._replace(first_thread=0))
        alike[pattern_of(own.text()) or number].append((own.text(), number))
    written = 0
    for group in alike.values():
        if len(group) < FEWEST_TURNS:
            for _, number in group:
                write_stage(lines, *placed[number])
            written += len(group)
            continue
        _, assignment, setting = placed[group[0][1]]
        size = WARP * assignment.tiling.warps  # Each crew of so many threads takes some turns.
        crews, written = setting.threads // size, written + 1
        with lines.only_if(f"thread < {crews * size}"):
            lines.add(f"const int first = u32(thread) / {size}u, own = u32(thread) % {size}u;")
            lines.add("RK_NO_UNROLL")
            with lines.block(f"for (int turn = 0; turn < {len(group)}; turn += {crews})"):
                lines.add("const int each = turn + first, thread = own;")
                with lines.only_if(f"each < {len(group)}"):
                    lines.paste(tables.for_any_turn([text for text, _ in group], "each"))
    return written


def settings_for(
    level: list[Stage], plan: Plan, threads: int, first: int, is_entry: bool = False
) -> tuple[dict[Stage, Setting], int]:
    """With the number of cells, which start at `first`."""
    settings, first_thread = {}, 0
    for stage in level:
        cells: dict[Term, int] = {}
        for value in [stage.stores[0].value] * plan.is_spread if is_entry else plan.posted(stage):
            cells[value], first = int(first), first + stage.size * cells_for(value)
        settings[stage] = Setting(threads, plan.blocks, first_thread, cells, plan.private, is_entry)
        warps = -(-stage.size // WARP) if is_entry else plan.assignments[stage].tiling.warps
        first_thread = (first_thread + WARP * warps) % threads
    return settings, int(first)


def write_taking(lines: Lines, settings: Mapping[Stage, Setting]) -> None:
    """Puts the `bits` of a `cell` where they belong."""
    for stage, setting in settings.items():
        for value, first in setting.cells.items():
            count = stage.size * cells_for(value)
            with lines.only_if(f"u32(cell - {first}) < {count}u"):
                index, half = lines.bounded(f"cell - {first}", count).divided(cells_for(value))
                shape = [axis.extent for axis in stage.axes]
                place = dict(zip(stage.axes, index.coordinates(shape), strict=True))
                element = Element(lines, place)
                for store in stage.stores:
                    if store.value is value and is_gathered(store, setting):
                        _put(lines, store.buffer, element.index(store.at.index), half)


def _put(lines: Lines, buffer: Buffer, index: Index, half: Index) -> None:
    pointer = lines.pointer(buffer, buffer.address(index))
    guard = "if (kLeads) " * (buffer.home == "reply")
    lines.add(f"{guard}put({pointer}, {lines.number(half)}, bits);")
