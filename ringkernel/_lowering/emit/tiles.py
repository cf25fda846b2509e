"""Writes the loop that gives each thread its tiles of a stage."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..schedule.index import Atom, Index, total
from ..schedule.plan import Assignment
from ..schedule.stages import Buffer, Stage, Term
from ..schedule.tiling import IN_REGISTERS, WARP
from .expressions import Lines

_UNROLLED_PASSES = 4  # Of a stage with no sum.


class Setting(NamedTuple):
    """What a stage has to know of the others."""

    threads: int
    blocks: int = 1
    first_thread: int = 0  # The stages of a level start on different warps.
    cells: Mapping[Term, int] = {}  # The first cell of each value that is posted.
    private: frozenset[Buffer] = frozenset()
    keeps_posted: bool = False  # It also stores what it posts.
    streams: bool = False  # The block reads more weights than its own cache could keep.
    first_register: int = 0
    first_table_byte: int = 0
    first_ahead: int = 0


class Tile(NamedTuple):
    """The present thread's, in the present pass."""

    pass_: Index
    lane: Index
    local: list[Index]  # Its coordinates among the block's tiles.
    corner: dict[Atom, Index]  # Those of its first element in the stage.
    shape: tuple[int, ...]
    is_own: str | None  # A condition, if the last blocks have tiles past the stage's end.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def place(self, element: Index) -> dict[Atom, Index]:
        offsets = zip(self.corner.items(), element.coordinates(self.shape), strict=True)
        return {axis: corner.plus(offset) for (axis, corner), offset in offsets}

    def moved(self, offsets: Mapping[int, Index]) -> dict[Atom, Index]:
        """The place so far along those axes from the corner."""
        corners = enumerate(self.corner.items())
        return {axis: corner.plus(offsets.get(n, 0)) for n, (axis, corner) in corners}


@contextlib.contextmanager
def each_tile(
    lines: Lines, stage: Stage, assignment: Assignment, setting: Setting
) -> Iterator[Tile]:
    """A warp with work runs whole, since it shuffles. Its spare teams repeat the last tile."""
    tiling, threads = assignment.tiling, setting.threads
    items, teams = math.prod(tiling.counts), threads // tiling.lanes
    shift = -setting.first_thread % threads
    thread = f"u32(thread + {shift}) % {threads}u" if shift else "thread"
    team, lane = lines.bounded(thread, threads).divided(tiling.lanes)
    together = WARP // tiling.lanes if tiling.lanes > 1 else 1
    reach = -(-items // together) * together
    unroll = 1 if assignment.work.loops or stage.serial else _UNROLLED_PASSES
    if any(choice.hold in IN_REGISTERS for choice in assignment.choices):
        unroll = tiling.passes  # An index into registers has to be a constant.
    with lines.loop(tiling.passes, unroll) as pass_:
        item = total([(pass_, teams), (team, 1)])
        with lines.only_if(f"{lines.number(item)} < {reach}" if reach % teams else None):
            if items % teams:
                item = below(lines, lines.number(item), items, reach)
            local = item.coordinates(tiling.counts)
            tiles, is_own = list(local), None
            if (axis := assignment.axis) is not None:
                each, count = tiling.counts[axis], stage.axes[axis].extent // tiling.tile[axis]
                number = lines.named(
                    "int", f"int(blockIdx.x) * {each} + {lines.number(local[axis])}"
                )
                tiles[axis] = below(lines, number, count, each * setting.blocks)
                is_own = f"{number} < {count}" if each * setting.blocks > count else None
            corners = (total([pair]) for pair in zip(tiles, tiling.tile, strict=True))
            corner = dict(zip(stage.axes, corners, strict=True))
            yield Tile(pass_, lane, local, corner, tiling.tile, is_own)


def below(lines: Lines, number: str, limit: int, reach: int) -> Index:
    return lines.bounded(f"least({number}, {limit - 1})" if reach > limit else number, limit)
