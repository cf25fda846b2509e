"""Writes the filling and the use of slots, in which a thread holds what depends only on weights."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.types import cpp_type
from ..graph import FLOAT32, FUNCTIONS
from ..schedule.index import Index, of, total
from ..schedule.stages import Buffer, Term, terms_at_site
from ..schedule.tiling import IN_REGISTERS, Choice, Hold, Tiling, table_bytes, table_width
from ..schedule.work import Site, bits_of
from .expressions import Element, Lines
from .tiles import Setting, Tile

_TABLES = Buffer("shared", FLOAT32, 0)


class Among(NamedTuple):
    which: Index
    all: int


class Slots(NamedTuple):
    """Those of the present thread and step."""

    hold: Hold
    number: int = 0
    start: Index = Index()  # In registers, or in words of shared memory.
    pack_stride: int = 0
    is_paired: bool = False  # Each has two halves.


class Holder:
    """Gives out one stage's slots, in the same order whether it `fetches` them or uses them."""

    def __init__(
        self, lines: Lines, tiling: Tiling, tile: Tile, setting: Setting, fetches: bool
    ) -> None:
        self._lines, self._tiling, self._tile, self._fetches = lines, tiling, tile, fetches
        self._byte = setting.first_table_byte
        self._registers = {"registers": setting.first_register, "ahead": setting.first_ahead}

    def take(self, site: Site, choice: Choice, values: int, lane: Among, step: Among) -> Slots:
        hold, number = choice.hold, -(-values // 2) if choice.is_paired else values
        if hold == "nowhere":
            return Slots(hold)
        if hold in IN_REGISTERS:
            places = [(self._tile.pass_, step.all * number), (step.which, number)]
            start = total(places, self._registers[hold])
            self._registers[hold] += self._tiling.passes * step.all * number
            return Slots(hold, number, start, is_paired=choice.is_paired)
        (owner, owners), width = lane, table_width(number)
        for axis, count in reversed(list(enumerate(self._tiling.counts))):
            if any(depends[axis] for depends in site.held):
                owner = total([(self._tile.local[axis], owners), (owner, 1)])
                owners *= count
        places = [(step.which, -(-number // width) * owners * width), (owner, width)]
        start = total(places, self._byte // 4)
        self._byte += table_bytes(site, number, self._tiling.counts, lane.all, step.all)
        return Slots(hold, number, start, owners * width, choice.is_paired)

    def hold(self, roots: list[Term], elements: Sequence[Element], slots: Slots) -> None:
        """Fills the slots, or tells the elements of them."""
        users = collections.defaultdict[tuple[Term, tuple[Index, ...]], list[Element]](list)
        held = terms_at_site(roots)[1] if slots.number else []
        for term, element in itertools.product(held, elements):
            places = (at for atom, at in element.place.items() if atom in term.variables)
            users[term, tuple(places)].append(element)
        values = [(term, some) for (term, _), some in users.items()]
        if slots.is_paired:
            self._hold_in_pairs(values, slots)
            return
        for number, (term, some) in enumerate(values):
            slot, kind = self._slot(slots, number), cpp_type(term.dtype)
            if self._fetches:
                self._lines.add(f"{slot} = to_slot({some[0].value(term)});")
                continue
            for element in some:
                element.given[term] = self._lines.named(kind, f"from_slot<{kind}>({slot})")

    def _hold_in_pairs(self, values: list[tuple[Term, list[Element]]], slots: Slots) -> None:
        """Neighbours in memory share a slot, which then gets a word just as it was loaded."""
        order = {term: n for n, (term, _) in enumerate(values)}
        values = sorted(values, key=lambda x: (order[x[0]], _offset_of(bits_of(x[0]), x[1][0])))
        for number in range(0, len(values), 2):
            pair, slot = values[number : number + 2], self._slot(slots, number // 2)
            if self._fetches:
                halves = ", ".join(some[0].value(bits_of(term)) for term, some in pair)
                self._lines.add(f"{slot} = paired({halves});")
                continue
            word = self._lines.named("u32", f"pair_in({slot})")
            for (term, some), bits in zip(pair, (word, f"{word} >> 16"), strict=False):
                value = self._lines.named("u16", f"u16({bits})")
                if bits_of(term) is not term:
                    value = self._lines.named("float", FUNCTIONS[term.op].cpp.format(value))
                for element in some:
                    element.given[term] = value

    def _slot(self, slots: Slots, number: int) -> str:
        assert number < slots.number
        if slots.hold in IN_REGISTERS:
            array = "ahead" if slots.hold == "ahead" else "f.local.held"
            return f"{array}[{self._lines.number(slots.start.plus(number))}]"
        width = table_width(slots.number)
        pack = self._lines.pointer(_TABLES, slots.start.plus(number // width * slots.pack_stride))
        if not self._fetches:
            pack = self._lines.named("auto", f"load<{width}>({pack})") + ".at"
        return f"{pack}[{number % width}]"


def _offset_of(term: Term, element: Element) -> int:
    """The part of a load's address that is fixed."""
    return term.index.replaced(lambda atom: element.place.get(atom, of(atom))).offset
