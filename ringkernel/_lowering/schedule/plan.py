"""Chooses the blocks, each stage's tiling, and where weights are held, by the cost model."""

import collections
import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from .index import Index, of
from .stages import Buffer, Levels, Stage, Term, levels_in, stages_in
from .tiling import Choice, Hold, Tiling, overlapped, tilings
from .work import Work, work_of

# Every block does all of a stage, or each does a share, or block 0 does it alone.
Doer: TypeAlias = Literal["every", "share", "lead"]
# Who does a stage, the axis that they share out, and how many exchanges that adds.
_Way: TypeAlias = tuple[Doer, int | None, int]

EXCHANGE, BARRIER = 1000, 40  # The first is for 8 blocks.
_GRID_BARRIER, _SPILL = 2500, 20
_MANY_POLLING = 32  # Blocks.
_CELLS_A_CYCLE, _CELLS_A_CYCLE_IN_A_BLOCK = 300, 3
_DEVICE_BYTES_A_CYCLE = 2000
# Of a register and of a kilobyte of table, in cycles. What one stage takes is lost to the others.
_PRICES = ((1, 1), (4, 1), (8, 4), (16, 10), (40, 25))
_WORTH_MORE_BLOCKS = 0.99  # They are taken from the neighbours.
_WORTH_OVER_HALF = (
    0.8  # Of the GPU. With no room for a successor, it misses deadlines beside others.
)
_SMALL_STAGE = 4096  # In elements and terms of sums.
_BLOCK_COUNTS = (2, 4, 8, 16, 32, 64)
_OTHER_REGISTERS = 104  # For the dispatch loop, and a stage of no more than `_USUAL_WORKING`.
_USUAL_WORKING = 56
_LATE = 0.25  # What a cycle after the reply counts for.
# Where over so many stages are like several others, those hold no weights. Their code is then the
# same, and becomes a loop.
_DEEP, _SEVERAL = 100, 3
_AHEAD = 72  # Registers that are left for them to stream through.
_KEPT_FOR_ENDS = 0.05  # Of the tables' room.


class Assignment(NamedTuple):
    work: Work
    doer: Doer
    axis: int | None  # That blocks share out.
    tiling: Tiling
    choices: tuple[Choice, ...]
    cycles: float

    def registers(self, hold: Hold) -> int:
        return sum(choice.registers for choice in self.choices if choice.hold == hold)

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
    spare_registers: int = 0

    @property
    def is_spread(self) -> bool:
        return any(each.doer == "share" for each in self.assignments.values())

    @property
    def keeps_in_step(self) -> bool:
        """Whether it is spread, and block 0 hears from the others in every message."""
        return self.is_spread and any(self.posted(s) or writes_for_all(s) for s in self.assignments)

    def posted(self, stage: Stage) -> list[Term]:
        """The values that go from its blocks to the others."""
        if stage not in self.assignments or self.assignments[stage].doer == "every":
            return []
        return _posted(stage, self.private)

    def is_fenced(self, level: list[Stage]) -> bool:
        """Whether blocks must wait for each other before it and after it."""
        return self.is_spread and any(map(writes_for_all, level))

    def cells_of(self, level: list[Stage]) -> int:
        return sum(stage.size * cells_for(value) for stage in level for value in self.posted(stage))

    def cycles_of(self, level: list[Stage]) -> float:
        times = [self.assignments[stage].cycles for stage in level]
        waits = _exchange(self.cells_of(level), self.blocks) + self.is_fenced(level) * _GRID_BARRIER
        return max(times) + (sum(times) - max(times)) / 2 + BARRIER + waits


class Room(NamedTuple):
    threads: int
    table_bytes: int
    grid_blocks: int
    has_tensor_cores: bool
    registers_taken: int = 0

    def after(self, plan: Plan) -> "Room":
        choices = [choice for each in plan.assignments.values() for choice in each.choices]
        return self._replace(
            table_bytes=self.table_bytes - sum(choice.table_bytes for choice in choices),
            registers_taken=self.registers_taken + sum(choice.registers for choice in choices),
        )


def writes_for_all(stage: Stage) -> bool:
    return any(buffer.home in ("device", "state") for buffer in stage.writes())


def cells_for(value: Term) -> int:
    return max(1, value.dtype.itemsize // 4)


def first_poll(blocks: int, *, fetches: bool) -> int:
    """How many cycles after its post a block begins to poll. Fetching weights delays the posts."""
    return 9 * blocks // 2 + 450 * fetches if blocks >= _MANY_POLLING else 0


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


def choose(methods: Mapping[str, Levels], room: Room, blocks: int | None) -> dict[str, Plan]:
    """The method that wants the most blocks gets its way, and the first pick of the room. Each
    other one runs on all of those blocks, or on block 0 alone."""
    alone = {name: _choose(levels, room, blocks) for name, levels in methods.items()}
    first, *others = sorted(alone, key=lambda name: (-alone[name].blocks, -alone[name].cycles))
    plans = {first: alone[first]}
    room = room.after(plans[first])
    for name in others:
        planner = _Planner(methods[name], room)
        ways = [planner.on(1, None), planner.spread_over(plans[first].blocks)]
        plans[name] = min(filter(None, ways), key=lambda plan: plan.cycles)
        room = room.after(plans[name])
    return plans


def _choose(levels: Levels, room: Room, blocks: int | None) -> Plan:
    planner = _Planner(levels, room)
    best = planner.on(1, None)
    if blocks is not None:
        return planner.spread_over(blocks) or best._replace(blocks=blocks)
    half = room.grid_blocks // 2
    counts = [n for n in (*(n for n in _BLOCK_COUNTS if n < half), half, room.grid_blocks) if n > 1]
    for length in (None, *planner.row_counts()) if best.cycles > 2 * EXCHANGE else ():
        worse, last = 0, best.cycles
        for count in (n for n in counts if not length or _suits(length, n)):
            plan = planner.on(count, length)
            worth = _WORTH_OVER_HALF if best.blocks <= half < count else _WORTH_MORE_BLOCKS
            if plan.cycles < worth * best.cycles and plan.keeps_in_step:
                best = plan
            worse, last = (worse + 1) * (plan.cycles > last), plan.cycles
            if worse >= 2 and count >= 16:
                break
    return planner.spread_over(best.blocks) or best


class _Planner:
    def __init__(self, levels: Levels, room: Room) -> None:
        self._levels, self._room = levels, room
        self._registers = min(255, (1 << 16) // room.threads) - _OTHER_REGISTERS
        self._registers -= room.registers_taken
        turns = ((stage, n * _weight([stage])) for stage, n in stages_in(levels))
        self._turns = dict(sorted(turns, key=lambda each: -each[1]))
        self._works = {stage: work_of(stage) for stage in self._turns}
        alike = collections.Counter(self._works.values())
        repeated = {stage for stage, work in self._works.items() if alike[work] >= _SEVERAL}
        self._streamed = repeated if len(repeated) > _DEEP else set()
        self._ahead = min(_AHEAD, max(0, self._registers)) * bool(self._streamed)
        self._registers -= self._ahead
        self._cells = {
            s: s.size * sum(map(cells_for, _posted(s, frozenset()))) for s in self._turns
        }
        self._homes = {
            stage: {buffer.home for buffer in stage.writes()}
            | {buffer.home for buffer in stage.reads()} & {"request"}
            for stage in self._turns
        }
        self._in_order = [stage for stage, _ in stages_in(levels)]
        self._accesses: dict[Buffer, list[tuple[Stage, Index, bool]]] = collections.defaultdict(
            list
        )
        for stage in self._turns:
            for load in stage.loads():
                self._accesses[load.detail].append((stage, load.index, False))
            for store in stage.all_stores():
                self._accesses[store.buffer].append((stage, store.at.index, True))

    def row_counts(self) -> list[int]:
        """Lengths that several stages start with. Blocks that keep to their rows exchange less."""
        lengths = collections.Counter(
            work.shape[0] for work in self._works.values() if work.loops and len(work.shape) > 1
        )
        return [length for length, count in lengths.most_common(2) if count > 1]

    def spread_over(self, blocks: int) -> Plan | None:
        rows = [None, *(length for length in self.row_counts() if _suits(length, blocks))]
        for is_eager in (False, True) if blocks > 1 else ():
            plans = [self.on(blocks, length, is_eager) for length in rows]
            if spread := [plan for plan in plans if plan.keeps_in_step]:
                return min(spread, key=lambda plan: plan.cycles)
        return None

    def on(self, blocks: int, rows: int | None, is_eager: bool = False) -> Plan:
        """With `is_eager`, every stage that is not small is shared out, whatever that costs."""
        ways, by_rows = dict[Stage, list[_Way]](), set[Buffer]()
        for stage in self._in_order:
            keeps_to = rows if not self._is_for_every_block(stage, by_rows) else None
            ways[stage] = self._ways(stage, blocks, keeps_to, is_eager)
            by_rows.update(stage.writes() if keeps_to in self._works[stage].shape else ())
        plan = self._cheapest(blocks, ways)
        # These are light, and keeping to their rows has not saved them an exchange.
        needless = {
            stage: self._ways(stage, blocks, None, is_eager)
            for stage, work in self._works.items()
            if rows in work.shape and not work.loops and plan.posted(stage)
            if plan.private.isdisjoint(stage.reads())
        }
        if not needless:
            return plan
        return min(plan, self._cheapest(blocks, ways | needless), key=lambda plan: plan.cycles)

    def _cheapest(self, blocks: int, ways: Mapping[Stage, list[_Way]]) -> Plan:
        """Stages choose in turn, so prices rise until the first ones leave room for the last."""
        plans = []
        for prices in _PRICES:
            plan, registers = self._at(prices, blocks, ways)
            plans.append(plan)
            if registers > self._registers / 4:
                break
        return min(plans, key=lambda plan: plan.cycles)

    def _at(
        self, prices: tuple[int, int], blocks: int, ways: Mapping[Stage, list[_Way]]
    ) -> tuple[Plan, int]:
        """With the registers that it leaves."""
        registers, table_bytes, assignments = self._registers, self._room.table_bytes, {}
        streamed: dict[object, Assignment] = {}

        def best(stage: Stage, free: tuple[int, int] | None) -> Assignment:
            options = (
                (cost + exchanges * _exchange(self._cells[stage], blocks), assignment)
                for doer, axis, exchanges in ways[stage]
                for cost, assignment in self._options(stage, doer, axis, blocks, prices, free)
            )
            return min(options, key=lambda option: option[0])[1]

        for stage in self._turns:
            if stage in self._streamed:
                key = self._works[stage], tuple(ways[stage]), self._cells[stage]
                assignments[stage] = streamed[key] = streamed.get(key) or best(stage, None)
                continue
            assignments[stage] = picked = best(stage, (registers, table_bytes))
            registers -= sum(choice.registers for choice in picked.choices)
            table_bytes -= sum(choice.table_bytes for choice in picked.choices)
        plan = Plan(blocks, assignments, frozenset(self._private(assignments)), 0)
        cycles = _exchange(plan.is_spread, blocks)
        cycles += sum(n * _weight(x) * plan.cycles_of(x) for x, n in levels_in(self._levels))
        working = max((each.tiling.working for each in assignments.values()), default=0)
        spare = max(0, registers + self._ahead - max(0, working - _USUAL_WORKING))
        return plan._replace(cycles=cycles, spare_registers=spare), registers

    def _is_for_every_block(self, stage: Stage, by_rows: set[Buffer]) -> bool:
        """Whether it is light, and sharing out its rows would only add an exchange: every block has
        what it reads, and a scatter needs all that it writes."""
        is_scattered = any(
            reader.is_scatter and not writes
            for buffer in stage.writes()
            for reader, _, writes in self._accesses[buffer]
        )
        return is_scattered and not self._works[stage].loops and by_rows.isdisjoint(stage.reads())

    def _ways(self, stage: Stage, blocks: int, rows: int | None, is_eager: bool) -> list[_Way]:
        is_for_all, shape = blocks > 1 and writes_for_all(stage), self._works[stage].shape
        alone: _Way = ("lead", None, 1) if is_for_all else ("every", None, 0)
        if any(store.buffer.home != "device" for store in stage.each_turn):
            return [("every", None, 0)]  # Those are not posted.
        if blocks == 1 or stage.is_scatter or self._homes[stage] & {"failure", "mirror", "request"}:
            return [alone]
        is_heavy = self._works[stage].loops or stage.serial or stage.size > 8 * self._room.threads
        long = [a for a, n in enumerate(shape) if is_heavy and 2 * n >= min(blocks, max(shape))]
        if rows in shape:
            own = shape.index(rows)
            return [("share", own, 0), *(("share", axis, 2) for axis in long[-1:] if axis != own)]
        shared_out: list[_Way] = [("share", axis, 1) for axis in long]
        terms = sum(site.length * site.repeats * site.sums for site in self._works[stage].loops)
        is_large = stage.size * max(1, terms, self._works[stage].turns) > _SMALL_STAGE
        return shared_out if is_eager and is_large and shared_out else [alone, *shared_out]

    def _options(
        self,
        stage: Stage,
        doer: Doer,
        axis: int | None,
        blocks: int,
        prices: tuple[int, int],
        free: tuple[int, int] | None,
    ) -> Iterator[tuple[float, Assignment]]:
        """`free` is the registers and the bytes of table that are left, unless it holds nothing."""
        work, turns = self._works[stage], self._turns[stage]
        reserve = _KEPT_FOR_ENDS * self._room.table_bytes

        def time(choice: Choice) -> float:
            return overlapped(choice.cycles, choice.far_bytes * blocks / _DEVICE_BYTES_A_CYCLE)

        def cost(choice: Choice) -> float:
            price = prices[0] * choice.registers + prices[1] * choice.table_bytes / 1024
            return time(choice) + price / turns

        sharing, room = blocks if doer == "share" else 1, self._room
        for tiling in tilings(work, room.threads, axis, sharing, room.has_tensor_cores):
            extra = max(0, tiling.working - _USUAL_WORKING)
            (registers, table), picked = free or (0, 0), []
            registers -= extra
            for number, choices in enumerate(tiling.choices):
                limits = max(0, registers), max(0, table - reserve * (number < len(work.loops)))
                limits = limits if (*work.loops, work.end)[number].is_static else (0, 0)
                fitting = (
                    c for c in choices if c.registers <= limits[0] and c.table_bytes <= limits[1]
                )
                choice = min(fitting, key=cost)
                picked.append(choice if free else self._if_asked_ahead(choice, choices))
                registers, table = registers - choice.registers, table - choice.table_bytes
            spills = _SPILL * max(0, min(-registers, extra))
            cycles = spills + sum(map(time, picked))
            yield (
                spills + sum(map(cost, picked)),
                Assignment(work, doer, axis, tiling, tuple(picked), cycles),
            )

    def _if_asked_ahead(self, streaming: Choice, choices: tuple[Choice, ...]) -> Choice:
        """Most of its time then passes during an exchange."""
        fitting = [c for c in choices if c.hold == "registers" and c.registers <= self._ahead]
        if not fitting:
            return streaming
        rest = overlapped(streaming.cycles, EXCHANGE) - EXCHANGE
        return streaming._replace(cycles=min(streaming.cycles, fitting[-1].cycles + rest))

    def _private(self, assignments: Mapping[Stage, Assignment]) -> Iterator[Buffer]:
        for buffer, accesses in self._accesses.items():
            if buffer.home != "shared" or all(writes for *_, writes in accesses):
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
                shares.add((stride * atom.extent, stride * assignments[stage].share))
            else:
                if len(shares) == 1:
                    yield buffer


def _suits(rows: int, blocks: int) -> bool:
    return rows % blocks == 0 or rows < 2 * blocks


def _weight(level: list[Stage]) -> float:
    return _LATE if level[0].is_late else 1


def _exchange(cells: int, blocks: int) -> float:
    rate = min(_CELLS_A_CYCLE / blocks, _CELLS_A_CYCLE_IN_A_BLOCK)
    return EXCHANGE * (0.67 + 0.11 * math.log2(blocks)) + cells / rate if cells else 0
