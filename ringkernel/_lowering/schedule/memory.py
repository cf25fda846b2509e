"""Gives each buffer its place: in shared memory while that lasts, and then in device memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .stages import PACK, Buffer, Levels, Loop, Stage, stages_in
from .work import read_beside_halves

# Many blocks will share out a stage of so many terms. If it has so many elements, it costs less to
# wait for each other than to give all of them to every block.
_MANY_BLOCKS, _LONG_RESULT = 1 << 23, 1 << 14


class Memory(NamedTuple):
    shared_bytes: int
    device_bytes: int


class Run(NamedTuple):
    """One kind of message. No two go on at once."""

    levels: Levels
    outputs: Sequence[Buffer]  # They are needed to its end.


def place_buffers(runs: Sequence[Run], others: Sequence[Stage], room: int) -> Memory:
    """`others` use only what is kept from one message to the next."""
    spans: dict[Buffer, tuple[int, int]] = {}
    end = 0
    for levels, outputs in runs:
        end = _note_spans(levels, end, spans)
        spans |= {buffer: (spans[buffer][0], end - 1) for buffer in outputs}
    for stage in [*others, *(stage for run in runs for stage, _ in stages_in(run.levels))]:
        spans |= {each: (0, end) for each in (*stage.reads(), *stage.writes()) if each.is_kept}
    for stage in (stage for run in runs for stage, _ in stages_in(run.levels)):
        terms = sum(math.prod(atom.extent for atom in summed) for summed in stage.sums())
        if stage.size >= _LONG_RESULT and stage.size * terms >= _MANY_BLOCKS:
            for buffer in (x for x in stage.writes() if x.home == "shared" and not x.is_kept):
                buffer.home, buffer.row = "device", 0
    _add_gaps(runs)
    spans = {buffer: span for buffer, span in spans.items() if buffer.home in ("shared", "device")}
    # What is kept has been chosen to fit.
    by_size = sorted(spans, key=lambda buffer: (not buffer.is_kept, -buffer.nbytes))
    shared, device = list[Buffer](), list[Buffer]()
    for buffer in by_size:
        buffer.at = _first_gap(buffer, shared, spans)
        if buffer.is_kept or (buffer.home == "shared" and buffer.at + buffer.nbytes <= room):
            shared.append(buffer)
        else:
            buffer.home, buffer.row = "device", 0
            buffer.at = _first_gap(buffer, device, spans)
            device.append(buffer)
    return Memory(*(max((b.at + b.nbytes for b in some), default=0) for some in (shared, device)))


def _add_gaps(runs: Sequence[Run]) -> None:
    """A lane that takes eight halves reads eight floats for them, in two loads. With no gaps, each
    of those would use only half of the banks."""
    outputs = {buffer for run in runs for buffer in run.outputs}
    for stage in (stage for run in runs for stage, _ in stages_in(run.levels)):
        for buffer in read_beside_halves(stage):
            if buffer.home == "shared" and not buffer.is_kept and buffer not in outputs:
                buffer.row = 8 * PACK


def _note_spans(levels: Levels, now: int, spans: dict[Buffer, tuple[int, int]]) -> int:
    """The first and the last level that needs each buffer. Returns the number of the next."""
    for level in levels:
        if isinstance(level, Loop):
            began, now = now, _note_spans(level.levels, now, spans)
            read = set(level.reads())
            for buffer in (*read, *level.writes()):
                # Unless one turn both makes it and is done with it.
                if spans[buffer][0] < began or buffer not in read:
                    spans[buffer] = (min(spans[buffer][0], began), now - 1)
            continue
        for stage in level:
            for buffer in (*stage.reads(), *stage.writes()):
                spans[buffer] = (spans.get(buffer, (now, now))[0], now)
        now += 1
    return now


def _first_gap(buffer: Buffer, placed: list[Buffer], spans: dict[Buffer, tuple[int, int]]) -> int:
    (first, last), at = spans[buffer], 0
    rivals = (other for other in placed if spans[other][0] <= last and first <= spans[other][1])
    for other in sorted(rivals, key=lambda other: other.at):
        if at + buffer.nbytes <= other.at:
            break
        at = max(at, other.at + other.nbytes)
    return at
