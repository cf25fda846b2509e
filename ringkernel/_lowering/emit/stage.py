"""Writes one stage. The same loops are written twice: to fetch what a thread holds, and to run."""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping

from ..._core.types import cpp_type
from ..graph import FUNCTIONS, identity_of
from ..schedule.ahead import reads_once
from ..schedule.index import Atom, Index, flat, total
from ..schedule.plan import Assignment, cells_for
from ..schedule.stages import PACK, Stage, Store, Term, masked_loads
from ..schedule.tiling import GROUPS, IN_REGISTERS, Choice, Hold, Segment, folded, segments, slots
from ..schedule.work import Site, factors_of, lanes_axis
from .expressions import Element, Lines, literal, pack_width
from .holding import Among, Holder, Slots
from .repeats import marked
from .tiles import Setting, Tile, below, each_tile

_UNROLLED = 256  # Operations in a loop's body, at the most.
_FAR_LOADS = 16  # That a thread should have in flight.
_CHAINS = 4  # With fewer running sums than this, each would wait for itself.


def write_stage(
    lines: Lines,
    stage: Stage,
    assignment: Assignment,
    setting: Setting,
    *,
    fetches: Collection[Hold] = (),
) -> None:
    """With `fetches`, it only fills the slots of those kinds."""
    choices = [
        choice if choice.hold in fetches or not fetches else Choice("nowhere", 0)
        for choice in assignment.choices
    ]
    if fetches and all(choice.hold == "nowhere" for choice in choices):
        return
    conditions = ["kLeads"] * (assignment.doer == "lead") + ["!failed(f)"] * stage.is_guarded
    with (
        lines.only_if(None if fetches else " && ".join(conditions)),
        lines.block(),
        each_tile(lines, stage, assignment, setting) as tile,
    ):
        writer = _Writer(lines, stage, assignment, setting, tile, bool(fetches))
        sums = dict[Term, str]()
        groups = zip(stage.sums().items(), assignment.work.loops, choices, strict=False)
        for (summed, terms), site, choice in groups:
            sums |= writer.add_up(summed, terms, site, choice)
        writer.finish(sums, assignment.work.end, choices[-1])


def is_gathered(store: Store, setting: Setting) -> bool:
    is_sent = store.buffer.home in ("shared", "reply") and store.buffer not in setting.private
    return is_sent and store.value in setting.cells


def _combined(how: str, a: str, b: str) -> str:
    return FUNCTIONS[how].cpp.format(a, b)


class _Writer:
    def __init__(
        self,
        lines: Lines,
        stage: Stage,
        assignment: Assignment,
        setting: Setting,
        tile: Tile,
        fetches: bool,
    ) -> None:
        self._lines, self._stage, self._setting, self._tile = lines, stage, setting, tile
        self._tiling, self._lanes = assignment.tiling, assignment.tiling.lanes
        self._fetches = fetches
        is_in_every_block = stage.is_recurrence and assignment.doer == "every"
        self._leaders_own = ("reply", "mirror", *["device"] * is_in_every_block)
        self._holder = Holder(lines, assignment.tiling, tile, setting, fetches)

    def add_up(
        self, summed: tuple[Atom, ...], terms: list[Term], site: Site, choice: Choice
    ) -> dict[Term, str]:
        """Returns the name of each sum's array, which has this lane's part for each element."""
        lines, size = self._lines, self._tile.size
        if self._fetches and choice.hold == "nowhere":
            return {}
        if self._tiling.matrix_axes:
            return self._multiply(summed, terms, site, choice, self._tiling.matrix_axes)
        is_short = site.length * site.repeats <= _CHAINS * self._lanes
        ways = 1 if is_short else max(1, _CHAINS // (size * len(terms)))
        running = [] if self._fetches else terms
        names = {term: [self._start_sum(term) for _ in range(ways)] for term in running}

        masked = masked_loads(running)
        streams = self._setting.streams and reads_once(site, self._tiling, choice)
        for part in segments(site, self._lanes, False):
            with self._each_step(summed, site, choice, part) as (places, held):
                elements = {
                    (v, n): Element(lines, self._tile.place(Index((), n)) | place, streams=streams)
                    for v, place in enumerate(places)
                    for n in range(size)
                }
                self._holder.hold([term.args[0] for term in terms], list(elements.values()), held)
                if masked:
                    for element, (mask, load) in itertools.product(elements.values(), masked):
                        element.guarded(load, element.value(mask))
                    lines.add("keep_loads_above();")
                for ((v, n), element), term in itertools.product(elements.items(), running):
                    into = f"{names[term][v % ways]}[{n}]"
                    lines.add(f"{into} = {element.combined(term.detail[0], into, term.args[0])};")
        for term, n in itertools.product(running, range(size)):
            for way, other in [(0, 1), (2, 3), (0, 2)][: ways - 1]:
                into, part_sum = (f"{names[term][each]}[{n}]" for each in (way, other))
                lines.add(f"{into} = {_combined(term.detail[0], into, part_sum)};")
        return {term: some[0] for term, some in names.items()}

    def _multiply(
        self,
        summed: tuple[Atom, ...],
        terms: list[Term],
        site: Site,
        choice: Choice,
        axes: tuple[int, int],
    ) -> dict[Term, str]:
        """On tensor cores. Each array is of `Product`, for every 16 outputs and 8 rows."""
        lines, group = self._lines, self._tile.lane.divided(PACK)[0]
        outputs, rows = (range(0, self._tile.shape[axis], GROUPS) for axis in axes)
        names = {} if self._fetches else {term: lines.new_name("s") for term in terms}
        for name in names.values():
            lines.add(f"Product {name}[{len(outputs) // 2 * len(rows)}];")
        (part,) = segments(site, self._lanes, True)
        with self._each_step(summed, site, choice, part) as (places, held):
            fours = {
                at: [
                    Element(
                        lines,
                        self._tile.moved(dict(zip(axes, map(group.plus, at), strict=True))) | place,
                    )
                    for place in places
                ]
                for at in itertools.product(outputs, rows)
            }
            elements = [element for four in fours.values() for element in four]
            self._holder.hold([term.args[0] for term in terms], elements, held)
            for term, name in names.items():
                factors = factors_of(term)
                assert factors
                weight, other = factors
                for n, (output, row) in enumerate(itertools.product(outputs[::2], rows)):
                    parts = (weight, output), (weight, output + GROUPS), (other, output)
                    values = (", ".join(e.value(x) for e in fours[at, row]) for x, at in parts)
                    lines.add(f"{name}[{n}].add({', '.join('{{' + v + '}}' for v in values)});")
        return names

    def _start_sum(self, term: Term) -> str:
        name, first = self._lines.new_name("s"), identity_of(term.detail[0], term.dtype)
        firsts = ", ".join([literal(first, term.dtype)] * folded(self._tile.size, self._lanes))
        self._lines.add(f"{cpp_type(term.dtype)} {name}[] = {{{firsts}}};")
        return name

    @contextlib.contextmanager
    def _each_step(
        self, summed: tuple[Atom, ...], site: Site, choice: Choice, part: Segment
    ) -> Iterator[tuple[list[dict[Atom, Index]], Slots]]:
        """Gives the summed variables for each of the elements that this lane takes in a step."""
        lines, lane, along = self._lines, self._tile.lane, lanes_axis(summed)
        others = [atom for atom in summed if atom != along]
        counts = [*(atom.extent for atom in others), part.steps]
        inner = [math.prod(counts[n + 1 :]) for n in range(len(counts))]
        number = slots(site, (*self._tiling.loaded, part.width))
        unroll = self._steps_at_once(site, choice, part, number)
        with contextlib.ExitStack() as stack:
            if part.lanes < self._lanes:
                stack.enter_context(lines.only_if(f"{lines.number(lane)} < {part.lanes}"))
                lane = lines.bounded(lines.number(lane), part.lanes)
            stack.enter_context(lines.block())
            turns = [
                stack.enter_context(lines.loop(count, max(1, unroll // within)))
                for count, within in zip(counts, inner, strict=True)
            ]
            step = Among(total(zip(turns, inner, strict=True)), math.prod(counts))
            sharing = part.lanes // GROUPS if self._tiling.matrix_axes else part.lanes
            own = lane.divided(sharing)[1]
            first = total([(turns[-1], sharing * part.width), (own, part.width)], part.first)
            place = dict(zip(others, turns, strict=False))
            held = self._holder.take(site, choice, number, Among(lane, part.lanes), step)
            yield [place | {along: first.plus(v)} for v in range(part.width)], held

    def _steps_at_once(self, site: Site, choice: Choice, part: Segment, held: int) -> int:
        if choice.hold in IN_REGISTERS:
            return part.steps * site.repeats
        if self._fetches:
            return _FAR_LOADS // PACK
        if choice.hold == "nowhere" and held:
            return _FAR_LOADS * part.width // held
        each = max(site.sums, sum(cost for _, cost in site.operations))
        return _UNROLLED // (math.prod(self._tiling.loaded) * part.width * each)

    def finish(self, sums: Mapping[Term, str], site: Site, choice: Choice) -> None:
        lines, tile, serial = self._lines, self._tile, self._stage.serial
        size = folded(tile.size, self._lanes)
        for term, name in sums.items() if self._lanes > 1 and not self._tiling.matrix_axes else ():
            if size > tile.size:
                lines.add(f"{name}[{tile.size}] = {name}[{tile.size - 1}];")
            combine = f"[](auto a, auto b) {{ return {_combined(term.detail[0], 'a', 'b')}; }}"
            lines.add(f"fold<{self._lanes}>({name}, {lines.number(tile.lane)}, {combine});")
        sharing = min(self._lanes, size)
        lane, each = tile.lane.divided(sharing)[1], size // sharing
        number = slots(site, (*tile.shape, 1), each)
        held = self._holder.take(site, choice, number, Among(lane, sharing), Among(Index(), 1))
        if self._stage.is_recurrence:
            with lines.only_if(None if self._fetches else tile.is_own):
                self._recur(site, held)
            return
        turns = serial.extent if serial and not self._fetches else 1
        with lines.only_if(None if self._fetches else tile.is_own), lines.loop(turns, 1) as turn:
            elements = []
            for place, subscript in self._own_elements(lane, sharing):
                elements.append(
                    element := Element(lines, place | ({serial: turn} if serial else {}))
                )
                element.given |= {term: name + subscript for term, name in sums.items()}
            self._holder.hold(self._stage.roots(), elements, held)
            if not self._fetches:
                self._store_all(elements, self._stage.stores, self._setting)

    def _own_elements(self, lane: Index, sharing: int) -> Iterator[tuple[dict[Atom, Index], str]]:
        """Those that this lane finishes, each with the subscript of its sums."""
        tile, axes = self._tile, self._tiling.matrix_axes
        if sharing > tile.size:
            element = below(self._lines, self._lines.number(lane), tile.size, sharing)
            yield tile.place(element), "[0]"
            return
        if not axes:
            for n in range(tile.size // sharing):
                yield tile.place(lane.plus(n * sharing)), f"[{n}]"
            return
        group, place = lane.divided(PACK)
        corners = itertools.product(
            range(0, tile.shape[axes[0]], 16), range(0, tile.shape[axes[1]], 8)
        )
        for (number, (output, row)), n in itertools.product(enumerate(corners), range(4)):
            offsets = group.plus(output + n // 2 * GROUPS), total([(place, 2)], row + n % 2)
            yield tile.moved(dict(zip(axes, offsets, strict=True))), f"[{number}][{n}]"

    def _recur(self, site: Site, held: Slots) -> None:
        lines, stage = self._lines, self._stage
        assert stage.serial
        outer = Element(lines, self._tile.place(Index()))
        self._holder.hold(stage.roots(), [outer], held)
        if self._fetches:
            return
        names = {each.term: lines.new_name("c") for each in stage.carried}
        for term, first, _ in stage.carried:
            lines.add(f"{cpp_type(term.dtype)} {names[term]} = {outer.value(first)};")
        # Several turns at once let the loads of the later ones start early.
        cost = 1 + sum(cost for _, cost in site.operations)
        with lines.loop(stage.serial.extent, min(8, max(2, _UNROLLED // cost))) as turn:
            inner = Element(lines, outer.place | {stage.serial: turn})
            inner.given = outer.given | {
                t: lines.named(cpp_type(t.dtype), n) for t, n in names.items()
            }
            following = [inner.value(each.following) for each in stage.carried]
            self._store_all([inner], stage.each_turn, self._setting._replace(cells={}))
            for name, value in zip(names.values(), following, strict=True):
                lines.add(f"{name} = {value};")
        outer.given |= names
        self._store_all([outer], stage.stores, self._setting)

    def _store_all(self, elements: list[Element], stores: list[Store], setting: Setting) -> None:
        """All values first, so that no load waits behind a store."""
        lines, stage = self._lines, self._stage
        placed = {
            store: [
                (store.buffer.address(e.index(store.at.index)), e.value(store.value))
                for e in elements
            ]
            for store in stores
        }
        for (value, first), element in itertools.product(setting.cells.items(), elements):
            cell = total([(element.index(flat(stage.axes)), cells_for(value))], first)
            lines.add(f"cells.post({lines.number(cell)}, {element.value(value)});")
        for store, values in placed.items():
            if store.buffer.home == "failure":
                for _, holds in values:
                    lines.add(f"if (!{holds}) f.fail({marked(store.buffer.at)});")
            elif setting.keeps_posted or not is_gathered(store, setting):
                with lines.only_if("kLeads" if store.buffer.home in self._leaders_own else None):
                    self._store(store, dict(values))

    def _store(self, store: Store, pending: dict[Index, str]) -> None:
        lines, buffer = self._lines, store.buffer
        while pending:
            address = next(iter(pending))
            pointer, pack = lines.pointer(buffer, address), [address.plus(n) for n in range(PACK)]
            starts_a_pack = pack_width(buffer, address) == PACK and address.offset % PACK == 0
            if starts_a_pack and buffer.dtype.itemsize == 4 and pending.keys() >= set(pack):
                values = ", ".join(map(pending.pop, pack))
                lines.add(f"store<{cpp_type(buffer.dtype)}>({pointer}, {values});")
                continue
            value = pending.pop(address)
            value = _combined(store.combine, f"*{pointer}", value) if store.combine else value
            lines.add(f"*{pointer} = {value};")
