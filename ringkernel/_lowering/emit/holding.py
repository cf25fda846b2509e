"""Writes the filling and the use of slots, in which a thread holds what depends only on weights."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.types import cpp_type
from ..graph import FLOAT32
from ..schedule.index import Index, total
from ..schedule.stages import Buffer, Term, terms_at_site
from ..schedule.tiling import Hold, Tiling, table_bytes, table_width
from ..schedule.work import Site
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


class Holder:
    """Gives out one stage's slots, in the same order whether it `fetches` them or uses them."""

    def __init__(
        self, lines: Lines, tiling: Tiling, tile: Tile, setting: Setting, fetches: bool
    ) -> None:
        self._lines, self._tiling, self._tile, self._fetches = lines, tiling, tile, fetches
        self._register, self._byte = setting.first_register, setting.first_table_byte

    def take(self, site: Site, hold: Hold, number: int, lane: Among, step: Among) -> Slots:
        if hold == "nowhere":
            return Slots(hold)
        if hold == "registers":
            places = [(self._tile.pass_, step.all * number), (step.which, number)]
            start = total(places, self._register)
            self._register += self._tiling.passes * step.all * number
            return Slots(hold, number, start)
        (owner, owners), width = lane, table_width(number)
        for axis, count in reversed(list(enumerate(self._tiling.counts))):
            if any(depends[axis] for depends in site.held):
                owner = total([(self._tile.local[axis], owners), (owner, 1)])
                owners *= count
        places = [(step.which, -(-number // width) * owners * width), (owner, width)]
        start = total(places, self._byte // 4)
        self._byte += table_bytes(site, number, self._tiling.counts, lane.all, step.all)
        return Slots(hold, number, start, owners * width)

    def hold(self, roots: list[Term], elements: Sequence[Element], slots: Slots) -> None:
        """Fills the slots, or tells the elements of them."""
        numbers: dict[object, int] = {}
        held = terms_at_site(roots)[1] if slots.number else []
        for term, element in itertools.product(held, elements):
            key = (term, *(at for atom, at in element.place.items() if atom in term.variables))
            is_new = key not in numbers
            slot, kind = (
                self._slot(slots, numbers.setdefault(key, len(numbers))),
                cpp_type(term.dtype),
            )
            if not self._fetches:
                element.given[term] = self._lines.named(kind, f"from_slot<{kind}>({slot})")
            elif is_new:
                self._lines.add(f"{slot} = to_slot({element.value(term)});")

    def _slot(self, slots: Slots, number: int) -> str:
        assert number < slots.number
        if slots.hold == "registers":
            return f"f.local.held[{self._lines.number(slots.start.plus(number))}]"
        width = table_width(slots.number)
        pack = self._lines.pointer(_TABLES, slots.start.plus(number // width * slots.pack_stride))
        if not self._fetches:
            pack = self._lines.named("auto", f"load<{width}>({pack})") + ".at"
        return f"{pack}[{number % width}]"
