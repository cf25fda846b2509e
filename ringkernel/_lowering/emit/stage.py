"""Writes one stage. The same loops are written twice: to fetch what a thread holds, and to run."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._core.types import cpp_type
from ..graph import FLOAT32, FUNCTIONS, identity_of
from ..schedule.index import Atom, Index, flat, total
from ..schedule.plan import Assignment, cells_for
from ..schedule.stages import PACK, Buffer, Stage, Store, Term, terms_at_site
from ..schedule.tiling import WARP, Choice, Segment, segments, slots, table_bytes, table_width
from ..schedule.work import Site, lanes_axis
from .expressions import Element, Lines, is_packed, literal

_UNROLLED = 256  # Operations in a loop's body, at the most.
_FAR_LOADS = 16  # That a thread should have in flight.


class Setting(NamedTuple):
    threads: int
    blocks: int = 1
    first_thread: int = 0  # The stages of a level start on different warps.
    first_register: int = 0
    first_table_byte: int = 0
    cells: Mapping[Term, int] = {}  # The first cell of each value that is posted.
    private: frozenset[Buffer] = frozenset()
    keeps_posted: bool = False  # It also stores what it posts.


class _Slots(NamedTuple):
    """Where a site's held values are, for the present thread and step."""

    choice: Choice
    count: int
    start: Index  # In registers, or in words of the tables.
    pack_stride: int


class StageWriter:
    def __init__(
        self, lines: Lines, stage: Stage, assignment: Assignment, setting: Setting, fetches: bool
    ) -> None:
        self._lines, self._stage, self._assignment = lines, stage, assignment
        self._setting, self._fetches, self._tiling = setting, fetches, assignment.tiling
        self._next_register, self._next_byte = setting.first_register, setting.first_table_byte
        self._size = math.prod(self._tiling.tile)
        self._pass = self._lane = Index()
        self._local: list[Index] = []  # The tile's coordinates in the block's share.
        self._corner: list[Index] = []  # Of its first element in the stage.
        self._is_own: str | None = None

    def write(self) -> None:
        choices, work = self._assignment.choices, self._assignment.work
        if self._fetches and all(choice.hold == "nowhere" for choice in choices):
            return
        conditions = ["kLeads"] * (self._assignment.doer == "lead" and not self._fetches)
        conditions += ["!f.has_failed()"] * (self._stage.is_guarded and not self._fetches)
        with self._lines.only_if(" && ".join(conditions)), self._lines.block(), self._each_tile():
            sums: dict[Term, str] = {}
            for (summed, terms), site, choice in zip(
                self._stage.sums().items(), work.loops, choices, strict=False
            ):
                sums |= self._sum(summed, terms, site, choice)
            for term, name in sums.items() if self._tiling.lanes > 1 and not self._fetches else ():
                combined = FUNCTIONS[term.detail[0]].cpp.format("a", "b")
                lane = self._lines.number(self._lane)
                self._lines.add(
                    f"fold<{self._tiling.lanes}>({name}, {lane}, [](auto a, auto b) {{ return {combined}; }});"
                )
            self._finish(sums, work.end, choices[-1])

    @contextlib.contextmanager
    def _each_tile(self) -> Iterator[None]:
        """A warp with work runs whole, since it shuffles. Its spare teams repeat the last tile."""
        lines, tiling, threads = self._lines, self._tiling, self._setting.threads
        items, teams, lanes = math.prod(tiling.counts), threads // tiling.lanes, tiling.lanes
        shift = -self._setting.first_thread % threads
        thread = lines.bounded(
            f"u32(thread + {shift}) % {threads}u" if shift else "thread", threads
        )
        team, self._lane = thread.divided(lanes)
        in_registers = any(choice.hold == "registers" for choice in self._assignment.choices)
        unroll = tiling.passes if in_registers else 1 if self._assignment.work.loops else 4
        with lines.loop(
            tiling.passes, 1 if self._stage.serial and not in_registers else unroll
        ) as self._pass:
            item, together = (
                total([(self._pass, teams), (team, 1)]),
                WARP // lanes if lanes > 1 else 1,
            )
            reach = -(-items // together) * together
            with lines.only_if(f"{lines.number(item)} < {reach}" if reach % teams else None):
                if items % teams:
                    number = lines.number(item)
                    item = lines.bounded(
                        f"least({number}, {items - 1})" if reach > items else number, items
                    )
                self._local = item.coordinates(tiling.counts)
                tiles = list(self._local)
                if (axis := self._assignment.axis) is not None:
                    each, count = (
                        tiling.counts[axis],
                        self._stage.axes[axis].extent // tiling.tile[axis],
                    )
                    number = lines.named(
                        "int", f"int(blockIdx.x) * {each} + {lines.number(tiles[axis])}"
                    )
                    if each * self._setting.blocks > count:
                        self._is_own, number = (
                            f"{number} < {count}",
                            f"least({number}, {count - 1})",
                        )
                    tiles[axis] = lines.bounded(number, count)
                self._corner = [total([pair]) for pair in zip(tiles, tiling.tile, strict=True)]
                yield

    def _place(self, element: Index) -> dict[Atom, Index]:
        offsets = element.coordinates(self._tiling.tile)
        return {
            axis: corner.plus(offset)
            for axis, corner, offset in zip(self._stage.axes, self._corner, offsets, strict=True)
        }

    def _sum(
        self, summed: tuple[Atom, ...], terms: list[Term], site: Site, choice: Choice
    ) -> dict[Term, str]:
        lines, along = self._lines, lanes_axis(summed)
        others = [atom for atom in summed if atom != along]
        # A lone running sum would wait for itself.
        ways = (
            1
            if self._size * len(terms) >= 4 or site.length * site.repeats <= 4 * self._tiling.lanes
            else 4 // (self._size * len(terms))
        )
        names = {term: [lines.new_name("s") for _ in range(ways)] for term in terms}
        for term, name in (
            (term, name) for term in terms for name in names[term] if not self._fetches
        ):
            start = ", ".join(
                [literal(identity_of(term.detail[0], term.dtype), term.dtype)] * self._size
            )
            lines.add(f"{cpp_type(term.dtype)} {name}[] = {{{start}}};")
        if self._fetches and choice.hold == "nowhere":
            return {}
        for part in segments(site, self._tiling.lanes):
            with self._each_step(site, choice, part, others) as (place, first, held):
                elements = [
                    (
                        n,
                        v,
                        Element(
                            lines, {**self._place(Index((), n)), **place, along: first.plus(v)}
                        ),
                    )
                    for v in range(part.width)
                    for n in range(self._size)
                ]
                self._hold([term.args[0] for term in terms], [each for *_, each in elements], held)
                for (n, v, element), term in itertools.product(
                    elements, () if self._fetches else terms
                ):
                    self._combine(
                        term, f"{names[term][v % ways]}[{n}]", element.value(term.args[0])
                    )
        for term, n in itertools.product(() if self._fetches else terms, range(self._size)):
            for to, way in [(0, 1), (2, 3), (0, 2)][: ways - 1]:
                self._combine(term, f"{names[term][to]}[{n}]", f"{names[term][way]}[{n}]")
        return {term: some[0] for term, some in names.items()}

    def _combine(self, term: Term, into: str, value: str) -> None:
        self._lines.add(f"{into} = {FUNCTIONS[term.detail[0]].cpp.format(into, value)};")

    @contextlib.contextmanager
    def _each_step(
        self, site: Site, choice: Choice, part: Segment, others: list[Atom]
    ) -> Iterator[tuple[dict[Atom, Index], Index, _Slots]]:
        lines, lane = self._lines, self._lane
        size = self._size * part.width * max(site.sums, sum(cost for _, cost in site.operations))
        room = max(1, _UNROLLED // size)
        if choice.hold == "nowhere" and site.held:
            room = max(1, _FAR_LOADS * part.width // slots(site, (*self._tiling.tile, part.width)))
        if self._fetches:
            room = 4
        if choice.hold == "registers":
            room = part.steps * site.repeats
        counts = [*(atom.extent for atom in others), part.steps]
        with contextlib.ExitStack() as stack:
            if part.lanes < self._tiling.lanes:
                stack.enter_context(lines.only_if(f"{lines.number(lane)} < {part.lanes}"))
                lane = lines.bounded(lines.number(lane), part.lanes)
            stack.enter_context(lines.block())
            turns = [
                stack.enter_context(lines.loop(count, max(1, room // math.prod(counts[n + 1 :]))))
                for n, count in enumerate(counts)
            ]
            step = total((turn, math.prod(counts[n + 1 :])) for n, turn in enumerate(turns))
            first = total([(turns[-1], part.lanes * part.width), (lane, part.width)], part.first)
            count = slots(site, (*self._tiling.tile, part.width))
            held = self._slots(site, choice, count, (lane, part.lanes), (step, math.prod(counts)))
            yield dict(zip(others, turns, strict=False)), first, held

    def _slots(
        self,
        site: Site,
        choice: Choice,
        count: int,
        lane: tuple[Index, int],
        step: tuple[Index, int],
    ) -> _Slots:
        if choice.hold == "registers":
            start = total([(self._pass, step[1] * count), (step[0], count)], self._next_register)
            self._next_register += self._tiling.passes * step[1] * count
            return _Slots(choice, count, start, 0)
        if choice.hold == "nowhere":
            return _Slots(choice, 0, Index(), 0)
        (owner, owners), width = lane, table_width(count)
        for axis in reversed(range(len(self._local))):
            if any(depends[axis] for depends in site.held):
                owner, owners = (
                    total([(self._local[axis], owners), (owner, 1)]),
                    owners * self._tiling.counts[axis],
                )
        start = total(
            [(step[0], -(-count // width) * owners * width), (owner, width)], self._next_byte // 4
        )
        self._next_byte += table_bytes(site, count, self._tiling.counts, lane[1], step[1])
        return _Slots(choice, count, start, owners * width)

    def _hold(self, roots: list[Term], elements: Sequence[Element], held: _Slots) -> None:
        """Fills the slots, or tells the elements of them."""
        lines, width, numbers = self._lines, table_width(held.count), dict[object, int]()
        table = Buffer("shared", FLOAT32, 0)
        for term, element in itertools.product(
            terms_at_site(roots)[1] if held.count else (), elements
        ):
            key = (
                term,
                *(place for atom, place in element.place.items() if atom in term.variables),
            )
            is_new, number = key not in numbers, numbers.setdefault(key, len(numbers))
            assert number < held.count
            if held.choice.hold == "registers":
                slot = f"f.local.held[{lines.number(held.start.plus(number))}]"
            else:
                pack = lines.pointer(table, held.start.plus(number // width * held.pack_stride))
                name = (
                    pack if self._fetches else lines.named("auto", f"load<{width}>({pack})") + ".at"
                )
                slot = f"{name}[{number % width}]"
            if not self._fetches:
                element.given[term] = lines.named(
                    cpp_type(term.dtype), f"from_slot<{cpp_type(term.dtype)}>({slot})"
                )
            elif is_new:
                lines.add(f"{slot} = to_slot({element.value(term)});")

    def _finish(self, sums: Mapping[Term, str], site: Site, choice: Choice) -> None:
        lines, stage = self._lines, self._stage
        sharing = min(self._tiling.lanes, self._size)
        lane, each = self._lane.divided(sharing)[1], self._size // sharing
        held = self._slots(
            site, choice, slots(site, (*self._tiling.tile, 1), each), (lane, sharing), (Index(), 1)
        )
        turns = stage.serial.extent if stage.serial and not self._fetches else 1
        with lines.only_if(None if self._fetches else self._is_own), lines.loop(turns, 1) as turn:
            elements = [Element(lines, self._place(lane.plus(n * sharing))) for n in range(each)]
            for n, element in enumerate(elements):
                element.given |= {term: f"{name}[{n}]" for term, name in sums.items()}
                element.place |= {stage.serial: turn} if stage.serial else {}
            self._hold(stage.roots(), elements, held)
            if not self._fetches:
                self._store_all(elements)

    def _store_all(self, elements: list[Element]) -> None:
        """All values first, so that no load waits behind a store."""
        lines, stage, setting = self._lines, self._stage, self._setting
        placed = {
            store: [
                (store.buffer.address(e.index(store.index.index)), e.value(store.value))
                for e in elements
            ]
            for store in stage.stores
        }
        for (value, first), element in itertools.product(setting.cells.items(), elements):
            cell = total([(element.index(flat(stage.axes)), cells_for(value))], first)
            lines.add(f"cells.post({lines.number(cell)}, {element.value(value)});")
        for store, values in placed.items():
            if is_gathered(store, setting) and not setting.keeps_posted:
                continue
            with lines.only_if("kLeads" if store.buffer.home in ("reply", "mirror") else None):
                self._store(store, values)

    def _store(self, store: Store, values: list[tuple[Index, str]]) -> None:
        lines, buffer, pending = self._lines, store.buffer, dict(values)
        for address, value in values:
            pack = [address.plus(n) for n in range(PACK)]
            if buffer.home == "failure":
                lines.add(f"if (!{value}) f.fail({buffer.at});")
            elif address not in pending:
                continue
            elif (
                is_packed(buffer, address)
                and address.offset % PACK == 0
                and pending.keys() >= set(pack)
            ):
                kind = cpp_type(buffer.dtype)
                lines.add(
                    f"store<{kind}>({lines.pointer(buffer, address)}, {', '.join(map(pending.pop, pack))});"
                )
            else:
                target = f"*{lines.pointer(buffer, address)}"
                lines.add(
                    f"{target} = {FUNCTIONS[store.combine].cpp.format(target, value) if store.combine else value};"
                )


def is_gathered(store: Store, setting: Setting) -> bool:
    is_sent = store.buffer.home in ("shared", "reply") and store.buffer not in setting.private
    return is_sent and store.value in setting.cells
