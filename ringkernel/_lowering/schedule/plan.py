"""Chooses the blocks, each stage's tiling, and where weights are held, by the cost model."""

import collections
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from .index import Index, of
from .stages import Buffer, Levels, Stage, Term, levels_in, stages_in
from .tiling import Choice, Tiling, tilings
from .work import Work, work_of

# Every block does all of a stage, or each does a share, or block 0 does it alone.
Doer: TypeAlias = Literal["every", "share", "lead"]

EXCHANGE, BARRIER = 1000, 40
_GRID_BARRIER, _BLOCK = 2500, 4
_CELLS_A_CYCLE, _CELLS_A_CYCLE_IN_A_BLOCK = 300, 3
_DEVICE_BYTES_A_CYCLE = 2000
_PRICE = 2  # Of a register, or a kilobyte of table. What one stage wastes is lost to the others.
_WORTH_MORE_BLOCKS = 0.97  # They are taken from the neighbours.
_BLOCK_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_OTHER_REGISTERS = 104  # For the dispatch loop, and a stage of no more than `_USUAL_WORKING`.
_USUAL_WORKING = 56
_KEPT_FOR_ENDS = 0.05  # Of the tables' room.


class Assignment(NamedTuple):
    work: Work
    doer: Doer
    axis: int | None  # That blocks share out.
    tiling: Tiling
    choices: tuple[Choice, ...]
    cycles: float

    @property
    def share(self) -> int:
        assert self.axis is not None
        return self.tiling.counts[self.axis] * self.tiling.tile[self.axis]

    @property
    def blocks(self) -> int:
        """That have a share."""
        return 1 if self.axis is None else -(-self.work.shape[self.axis] // self.share)


class Plan(NamedTuple):
    blocks: int
    assignments: dict[Stage, Assignment]
    private: frozenset[Buffer]  # Each block reads only the share of these that it wrote.
    cycles: float

    @property
    def is_spread(self) -> bool:
        return any(each.doer == "share" for each in self.assignments.values())

    def posted(self, stage: Stage) -> list[Term]:
        """The values that go from its blocks to the others."""
        if stage not in self.assignments or self.assignments[stage].doer == "every":
            return []
        return _posted(stage, self.private)

    def is_fenced(self, level: list[Stage]) -> bool:
        """Whether blocks must wait for each other before it and after it."""
        return self.is_spread and any(map(writes_for_all, level))


class Room(NamedTuple):
    threads: int
    table_bytes: int
    grid_blocks: int


def writes_for_all(stage: Stage) -> bool:
    return any(buffer.home in ("device", "state") for buffer in stage.writes())


def cells_for(value: Term) -> int:
    return max(1, value.dtype.itemsize // 4)


def _posted(stage: Stage, private: frozenset[Buffer]) -> list[Term]:
    sent = (
        s for s in stage.stores if s.buffer.home in ("shared", "reply") and s.buffer not in private
    )
    return list(dict.fromkeys(store.value for store in sent))


def plain_assignment(stage: Stage, threads: int) -> Assignment:
    """For one that is not worth holding anything for."""
    work = work_of(stage)
    tiling = min(
        tilings(work, threads, None, 1), key=lambda t: sum(c[-1].cycles for c in t.choices)
    )
    return Assignment(work, "every", None, tiling, tuple(each[-1] for each in tiling.choices), 0)


def choose(levels: Levels, room: Room, blocks: int | None) -> Plan:
    planner = _Planner(levels, room)
    best = planner.on(1, None)
    counts = [n for n in _BLOCK_COUNTS[1:] if n < room.grid_blocks] + [room.grid_blocks]
    for rows in (None, *planner.row_counts()):
        worse, last = 0, best.cycles
        for count in [blocks] if blocks else counts:
            if count == 1 or (rows and rows % count) or best.cycles < 2 * EXCHANGE:
                continue
            plan = planner.on(count, rows)
            # Block 0 must hear from the others, or it could run ahead of them.
            meets = any(plan.posted(stage) or writes_for_all(stage) for stage in plan.assignments)
            if plan.cycles < _WORTH_MORE_BLOCKS * best.cycles and plan.is_spread and meets:
                best = plan
            worse, last = (worse + 1) * (plan.cycles > last), plan.cycles
            if worse == 2 and count >= 16:
                break
    return best._replace(blocks=blocks or best.blocks)


class _Planner:
    def __init__(self, levels: Levels, room: Room) -> None:
        self._levels, self._room = levels, room
        self._turns = dict(sorted(stages_in(levels), key=lambda each: -each[1]))
        self._works = {stage: work_of(stage) for stage in self._turns}
        self._accesses: dict[Buffer, list[tuple[Stage, Index, bool]]] = collections.defaultdict(
            list
        )
        for stage in self._turns:
            for load in stage.loads():
                self._accesses[load.detail].append((stage, load.index, False))
            for store in stage.stores:
                self._accesses[store.buffer].append((stage, store.index.index, True))

    def row_counts(self) -> list[int]:
        """Lengths of axes that several stages have. Blocks that keep to their rows exchange less."""
        lengths = collections.Counter(
            work.shape[0] for work in self._works.values() if work.loops and len(work.shape) > 1
        )
        return [length for length, count in lengths.most_common(2) if count > 1]

    def on(self, blocks: int, rows: int | None) -> Plan:
        registers = min(255, (1 << 16) // self._room.threads) - _OTHER_REGISTERS
        table_bytes, assignments = self._room.table_bytes, {}
        for stage in self._turns:
            options = (
                self._cheapest(stage, doer, axis, blocks, registers, table_bytes)
                for doer, axis in self._ways(stage, blocks, rows)
            )
            assignments[stage] = picked = min(options, key=lambda option: option[0])[1]
            registers -= sum(choice.registers for choice in picked.choices)
            table_bytes -= sum(choice.table_bytes for choice in picked.choices)
        plan = Plan(blocks, assignments, frozenset(self._private(assignments)), 0)
        cycles = plan.is_spread * EXCHANGE + blocks * _BLOCK + 0.0
        for level, turns in levels_in(self._levels):
            cells = sum(
                stage.size * cells_for(value) for stage in level for value in plan.posted(stage)
            )
            times = [assignments[stage].cycles for stage in level]
            cycles += turns * (max(times) + (sum(times) - max(times)) / 2 + BARRIER)
            cycles += turns * (_exchange(cells, blocks) + plan.is_fenced(level) * _GRID_BARRIER)
        return plan._replace(cycles=cycles)

    def _ways(self, stage: Stage, blocks: int, rows: int | None) -> list[tuple[Doer, int | None]]:
        alone: tuple[Doer, None] = (
            "lead" if blocks > 1 and writes_for_all(stage) else "every",
            None,
        )
        shape, homes = self._works[stage].shape, {buffer.home for buffer in stage.writes()}
        homes |= {buffer.home for buffer in stage.reads()} & {"request"}
        if blocks == 1 or stage.serial or not homes.isdisjoint(("failure", "mirror", "request")):
            return [alone]
        if rows in shape:
            return [("share", shape.index(rows))]
        is_heavy = self._works[stage].loops or stage.size > 8 * self._room.threads
        long = [axis for axis, length in enumerate(shape) if length >= min(blocks, max(shape)) / 2]
        return [alone, *(("share", axis) for axis in long if is_heavy)]

    def _cheapest(
        self,
        stage: Stage,
        doer: Doer,
        axis: int | None,
        blocks: int,
        registers: int,
        table_bytes: int,
    ) -> tuple[float, Assignment]:
        work, found = self._works[stage], []
        cells = stage.size * sum(map(cells_for, _posted(stage, frozenset()))) * (doer != "every")
        reserve = _KEPT_FOR_ENDS * self._room.table_bytes
        for tiling in tilings(work, self._room.threads, axis, blocks if doer == "share" else 1):
            left, room = registers - max(0, tiling.working - _USUAL_WORKING), table_bytes
            picked, cycles, price = [], 0.0, 0.0
            for number, choices in enumerate(tiling.choices):
                usable = room - reserve * (number < len(work.loops))
                fitting = (
                    c
                    for c in choices
                    if c.registers <= max(left, 0) and c.table_bytes <= max(usable, 0)
                )
                choice = min(fitting, key=lambda c: c.cycles + _price(c))
                left, room = left - choice.registers, room - choice.table_bytes
                cycles += max(choice.cycles, choice.far_bytes * blocks / _DEVICE_BYTES_A_CYCLE)
                price += _price(choice) / self._turns[stage]
                picked.append(choice)
            spills = 20 * max(0, min(-left, tiling.working - _USUAL_WORKING))
            assignment = Assignment(work, doer, axis, tiling, tuple(picked), cycles + spills)
            found.append((cycles + spills + price + _exchange(cells, blocks), assignment))
        return min(found, key=lambda each: each[0])

    def _private(self, assignments: Mapping[Stage, Assignment]) -> Iterator[Buffer]:
        for buffer, accesses in self._accesses.items():
            if buffer.home != "shared" or buffer.is_kept or all(writes for *_, writes in accesses):
                continue
            if not any(writes for *_, writes in accesses):
                continue
            shares = set()
            for stage, index, _ in accesses:
                if (axis := assignments[stage].axis) is None:
                    break
                atom = stage.axes[axis]
                stride = dict(index.terms).get(atom, 0)
                if stride <= 0 or index.divided(stride)[0].divided(atom.extent)[1] != of(atom):
                    break
                shares.add((stride, atom.extent, assignments[stage].share))
            else:
                if len(shares) == 1:
                    yield buffer


def _price(choice: Choice) -> float:
    return _PRICE * (choice.registers + choice.table_bytes / 1024)


def _exchange(cells: int, blocks: int) -> float:
    rate = min(_CELLS_A_CYCLE / blocks, _CELLS_A_CYCLE_IN_A_BLOCK)
    return EXCHANGE + cells / rate if cells else 0
