"""From a schedule to the `Graph` of cuda_src/graph/graph.cu.in."""

from typing import NamedTuple

from ..._core.paths import template
from ..._core.types import UNIT, round_up
from ..schedule import Schedule
from ..schedule.plan import writes_for_all
from ..schedule.stages import Buffer, levels_in, stages_in
from .expressions import Lines
from .level import Common, write_plainly
from .method import MethodWriter
from .repeats import Tables, unmarked

_LINE_CELLS = 16
_LONG = 4  # Levels.


class Written(NamedTuple):
    code: str
    defines: dict[str, int]
    registers: int  # That each thread holds values in.
    shared_bytes: int
    scratch_bytes: int
    gives_way: bool
    works_after_reply: bool


def write(schedule: Schedule, has_weights: bool) -> Written:
    """With `has_weights`, the state's first field is a Tensor that holds them."""
    threads, blocks, methods = schedule.threads, schedule.blocks, list(schedule.methods.values())
    constants, tables = dict[Buffer, str](), Tables()
    preload, load_state, reset = (Lines(constants) for _ in range(3))
    for level, _ in levels_in(schedule.preload):
        write_plainly(preload, level, threads, tables)
        preload.add("__syncthreads();")
    write_plainly(load_state, schedule.reload, threads, tables)
    write_plainly(reset, schedule.reset, threads, tables)

    alone = (s for m in methods if not m.plan.is_spread for s, _ in stages_in(m.all_levels))
    common = Common(constants, tables, preload, any(map(writes_for_all, alone)))
    common.shared_bytes = schedule.memory.shared_bytes
    writers = [MethodWriter(schedule, method, common) for method in methods]
    texts = [writer.write(number) for number, writer in enumerate(writers)]

    meeting_at = round_up(max(writer.entry_cells for writer in writers), _LINE_CELLS)
    rows_at = meeting_at + round_up(blocks, _LINE_CELLS)
    row_cells = round_up(max(blocks, common.row_cells), _LINE_CELLS)
    values_at = 8 * (rows_at + 2 * row_cells)
    saved_at = values_at + schedule.memory.device_bytes
    saved_bytes = round_up(schedule.memory.shared_bytes + max(w.saved_bytes for w in writers), UNIT)
    gives_way = any(writer.saved_bytes for writer in writers)
    spread = [f"Method{n}" for n, method in enumerate(methods) if method.plan.is_spread]
    code = template("graph/graph.cu.in").substitute(
        constants="\n".join([*map(_declaration, constants.items()), *tables.declarations()]),
        has_state=int(schedule.has_state),
        has_weights=int(has_weights),
        spread_count=len(spread),
        meeting_at=meeting_at,
        rows_at=rows_at,
        row_cells=row_cells,
        value_bytes=schedule.memory.shared_bytes,
        saved_at=saved_at,
        saved_bytes=saved_bytes,
        preload=preload.text(),
        load_state=load_state.text(),
        reset=reset.text(),
        methods="\n".join(texts),
        all=", ".join(f"Method{n}" for n in range(len(methods))),
        spread=", ".join(spread),
    )
    defines = {
        "RK_GRAPH_IS_LONG": int(sum(len(method.levels) for method in methods) > _LONG),
        "RK_GRAPH_VALUES_AT": values_at,
    }
    scratch_bytes = saved_at + gives_way * blocks * saved_bytes
    return Written(
        unmarked(code),
        defines,
        common.registers,
        common.shared_bytes,
        scratch_bytes,
        gives_way,
        any(writer.works_after_reply for writer in writers),
    )


def _declaration(named: tuple[Buffer, str]) -> str:
    buffer, name = named
    words = memoryview(buffer.array.tobytes().ljust(buffer.nbytes, b"\0")).cast("I")
    return f"alignas(16) __device__ const u32 {name}[] = {{{','.join(map(str, words))}}};"
