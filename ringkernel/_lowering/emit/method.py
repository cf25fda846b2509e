"""Writes what one handler does, as cuda_src/graph/method.cu.in."""

import itertools

from ..._core.errors import LaunchError
from ..._core.paths import template
from ..schedule import Dispatch, Method, Schedule
from ..schedule.ahead import Ahead, look_ahead
from ..schedule.index import total
from ..schedule.plan import plain_assignment, writes_for_all
from ..schedule.stages import Levels, Loop, loops_in, stages_in
from .expressions import Element, Lines
from .level import MEET, Common, LevelWriter, settings_for, write_taking
from .outline import Cycle, Outline, Step, cycles_in, rolled, write_outline
from .stage import write_stage

# In cycles, as the cost model has them.
LONG_MESSAGE = 1_000_000  # It gives way.
BETWEEN_LOOKS = 50_000  # At whether it must.
MAX_WRITTEN = 2000  # Stages. So many take minutes to compile.
_DEEP = 32  # Levels. With fewer, loops for those that repeat would save little.


class MethodWriter:
    def __init__(self, schedule: Schedule, method: Method, common: Common) -> None:
        self._schedule, self._method, self._plan = schedule, method, method.plan
        self._common, levels = common, method.all_levels
        self._level = LevelWriter(schedule.threads, method.plan, common)
        self._step_names = (f"layer{n}" for n in itertools.count())
        loops = list(loops_in(levels))
        self._gives_way = method.cycles > LONG_MESSAGE or any(
            loop.condition and not loop.is_branch for loop in loops
        )
        self._stages = [stage for stage, _ in stages_in(levels)]
        # A loop may take no turn, and a message that is resumed skips levels.
        self._may_skip_exchanges = self._gives_way or any(loop.condition for loop in loops)
        # Block 0 must not go on to a message of its own while the others still read device memory.
        reads_far = common.has_lone_writer and any(
            buffer.home in ("device", "state") and not buffer.is_static
            for stage in self._stages
            for buffer in stage.reads()
        )
        self._ends_together = method.plan.is_spread and (self._may_skip_exchanges or reads_far)
        # Registers do not outlast giving way.
        self._ahead = look_ahead(method.levels, method.plan, has_registers=not self._gives_way)
        self.works_after_reply = bool(method.after or method.prepare) and not self._gives_way
        self.entry_cells = self.saved_bytes = 0

    def write(self, number: int) -> str:
        method, plan, common = self._method, self._plan, self._common
        run, finish, prepare, enter, take, dispatch = (Lines(common.constants) for _ in range(6))
        loops = self._write_levels(run, finish, prepare)
        self.saved_bytes = 4 * (loops + 3) * self._gives_way  # See `Progress`.

        is_one_of_several = sum(m.plan.is_spread for m in self._schedule.methods.values()) > 1
        has_first_cell = plan.is_spread and bool(
            self._schedule.has_state or is_one_of_several or self._gives_way or not method.entry
        )
        threads = self._schedule.threads
        settings, self.entry_cells = settings_for(
            method.entry, plan, threads, has_first_cell, is_entry=True
        )
        for stage, setting in settings.items():
            write_stage(enter, stage, plain_assignment(stage, threads), setting)
        write_taking(take, settings)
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
            gives_way=int(self._gives_way),
            works_after_reply=int(self.works_after_reply),
            prepared_bit=f"{bool(method.prepare) << number}u",
            loops=loops,
            between_looks=BETWEEN_LOOKS,
            enter=enter.text(),
            take=take.text(),
            run=run.text(),
            finish=finish.text(),
            prepare=prepare.text(),
            dispatch=dispatch.text(),
        )

    def _write_levels(self, run: Lines, finish: Lines, prepare: Lines) -> int:
        """Returns how many loops `run` has."""
        method = self._method
        before = self._outline(method.levels, [*method.after, *method.prepare])
        after = self._outline(method.after, method.prepare)
        prepared = self._outline(method.prepare, [])
        if sum(part.stages for part in _steps_in([*before, *after, *prepared])) > MAX_WRITTEN:
            raise LaunchError(
                f"it has over {MAX_WRITTEN:,} stages that do not repeat: a loop that is unrolled, "
                "as is any in a PyTorch module, adds stages for every turn"
            )
        if registers := max((each.registers for each in self._ahead.values()), default=0):
            run.add(f"float ahead[{registers}];")
        if self.works_after_reply:
            write_outline(finish, [*after, *prepared], None)
        else:
            before = [*before, *after, *prepared]
        write_outline(run, before, BETWEEN_LOOKS if self._gives_way else None)
        write_outline(prepare, prepared, None)
        if self._ends_together:
            (finish if self.works_after_reply else run).add(MEET)
        return len(list(cycles_in(before)))

    def _outline(self, levels: Levels, then: Levels, in_loop: bool = False) -> Outline:
        """`then` is what follows them in the method."""
        parts, needed = list[Step | Cycle](), self._last_for_followers([*levels, *then])
        # A barrier follows the reply in any case.
        goes_on = bool(then) and not (levels is self._method.levels and self.works_after_reply)
        for number, level in enumerate(levels):
            if isinstance(level, Loop):
                parts.append(self._cycle(level))
                continue
            lines, ahead = Lines(self._common.constants), self._ahead.get(id(level), Ahead())
            count = self._level.write(lines, level, ahead, not in_loop and number >= needed)
            if in_loop or goes_on or number + 1 < len(levels):
                lines.add("__syncthreads();")
            parts.append(Step(lines.text(), int(self._plan.cycles_of(level)), count))
        if len(parts) < _DEEP:
            return parts
        return rolled(parts, self._common.tables, self._step_names)

    def _cycle(self, loop: Loop) -> Cycle:
        lines = Lines(self._common.constants)
        if loop.condition:
            with lines.block():
                holds = Element(lines, {}).value(loop.condition)
                # After a failure it might never end. But if a later check could cut it short, an
                # earlier one might then fail too, and be blamed.
                if self._method.problems and not loop.is_branch:
                    holds += f" && f.shared.failure <= {loop.later_checks}"
                lines.add(f"if (!goes_on({holds})) break;")
        body = self._outline(loop.levels, [], in_loop=True)
        return Cycle(f"step{loop.number}", loop.turns, lines.text(), body)

    def _last_for_followers(self, levels: Levels) -> int:
        """The other blocks have nothing to do once they have posted their part of this level."""
        has_copies = self._method.changes_state and bool(self._schedule.reload)
        if has_copies or self._ends_together or self._method.prepare:
            return len(levels)
        for_all = (
            number
            for number, level in enumerate(levels)
            for stage, _ in stages_in([level])
            if self._plan.assignments[stage].doer != "every" or writes_for_all(stage)
        )
        return max(for_all, default=0)


def _steps_in(outline: Outline) -> list[Step]:
    bodies = (outline, *(cycle.body for cycle in cycles_in(outline)))
    return [part for body in bodies for part in body if isinstance(part, Step)]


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
