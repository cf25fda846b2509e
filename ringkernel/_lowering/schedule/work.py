"""Work: a stage as the cost model sees it. Stages that look alike have equal ones."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..graph import FUNCTIONS, UINT16
from ..graph.halves import WIDENING
from .index import Atom, Index
from .stages import PACK, Buffer, Stage, Term, terms_at_site, terms_under

FAR = ("device", "state", "mirror", "weights", "constant")  # The homes that are off the chip.
_SCATTERED = 17  # Elements between two places that are read from data: they share no sector.


class Access(NamedTuple):
    """A load. Each tuple has an entry for each axis of the stage, and then for the lanes'."""

    depends: tuple[bool, ...]
    strides: tuple[int, ...]  # In words or halves, from the first element to the next.
    is_far: bool
    is_aligned: bool  # No other variable moves it within a pack.
    pack: int  # The most elements that one instruction loads.


class Site(NamedTuple):
    """The inside of a sum's loop, or what follows the sums."""

    length: int  # Of the summed axis that lanes share out.
    repeats: int  # The other summed axes.
    sums: int
    operations: tuple[tuple[tuple[bool, ...], int], ...]  # What each depends on, and its cost.
    latency: int
    loads: tuple[Access, ...]
    held: tuple[tuple[bool, ...], ...]  # What each value that can be held depends on.
    streamed: tuple[Access, ...]  # The loads that those are made from.
    holds_halves: bool  # All that can be held has two bytes, so a slot has room for two.
    is_static: bool  # Or else those values are good for one message only.


class Work(NamedTuple):
    shape: tuple[int, ...]
    turns: int  # Of a scatter or a recurrence, or else 0.
    loops: tuple[Site, ...]
    end: Site
    # If all of its sums are products with halves: each pair of an axis that only the halves depend
    # on, and one that only the other factor does.
    matrix_axes: tuple[tuple[int, int], ...]


def lanes_axis(summed: Sequence[Atom]) -> Atom:
    return max(summed[::-1], key=lambda atom: atom.extent)


def work_of(stage: Stage) -> Work:
    loops = []
    for summed, sums in stage.sums().items():
        along = lanes_axis(summed)
        site = _site([each.args[0] for each in sums], (*stage.axes, along))
        repeats = math.prod(atom.extent for atom in summed) // along.extent
        loops.append(site._replace(length=along.extent, repeats=repeats, sums=len(sums)))
    end = _site(stage.roots(), (*stage.axes, None))
    turns = stage.serial.extent if stage.serial else 0
    shape = tuple(axis.extent for axis in stage.axes)
    return Work(shape, turns, tuple(loops), end, _matrix_axes(stage))


def bits_of(term: Term) -> Term:
    return term.args[0] if term.op in WIDENING else term


def factors_of(total: Term) -> tuple[Term, Term] | None:
    """Of a sum of products with weights that are halves: such a weight, and the other factor."""
    (each,) = total.args
    if (total.detail[0], each.op) != ("add", "multiply") or each.is_static:
        return None
    other, weight = sorted(each.args, key=lambda term: term.can_be_held)
    return (weight, other) if weight.op in WIDENING and weight.can_be_held else None


def read_beside_halves(stage: Stage) -> Iterator[Buffer]:
    """The vectors that it multiplies by weights that are halves."""
    for summed, sums in stage.sums().items():
        others = (factors[1] for factors in map(factors_of, sums) if factors)
        for term in terms_under(others):
            is_vector = term.op == "load" and term.variables.isdisjoint(stage.axes)
            is_in_order = (lanes_axis(summed), 1) in term.index.terms
            if is_vector and is_in_order and term.dtype.itemsize == 4:
                yield term.detail


def _matrix_axes(stage: Stage) -> tuple[tuple[int, int], ...]:
    found = [factors_of(term) for sums in stage.sums().values() for term in sums]
    if stage.serial or not found or None in found:
        return ()

    def only_of(side: int) -> list[int]:
        return [
            n
            for n, axis in enumerate(stage.axes)
            if all(axis in x[side].variables - x[1 - side].variables for x in filter(None, found))
        ]

    return tuple(itertools.product(only_of(0), only_of(1)))


def _site(roots: list[Term], axes: tuple[Atom | None, ...]) -> Site:
    def depends(term: Term) -> tuple[bool, ...]:
        return tuple(axis in term.variables for axis in axes)

    def access(term: Term) -> Access:
        def address(moved: Atom | None) -> int:
            def value(atom: Atom) -> Index:
                if atom.kind == "value" and moved in atom.source.variables:
                    return Index((), _SCATTERED if term.detail.home in FAR else 1)
                return Index((), int(atom == moved))

            return int(term.detail.address(term.index.replaced(value)).offset)

        words, first = max(1, term.dtype.itemsize // 4), address(None)
        strides = (words * abs(address(axis) - first) * (axis in term.variables) for axis in axes)
        others = term.detail.address(term.index).terms
        is_aligned = all(atom in axes or factor % PACK == 0 for atom, factor in others)
        pack = 2 * PACK if term.dtype == UINT16 else PACK
        return Access(depends(term), tuple(strides), term.detail.home in FAR, is_aligned, pack)

    worked, held = terms_at_site(roots)
    done_at: dict[Term, int] = {}
    for term in worked:
        done_at[term] = _cycles(term) + max(
            (done_at.get(each, 0) for each in term.inputs), default=0
        )
    return Site(
        length=1,
        repeats=1,
        sums=0,
        operations=tuple(
            (depends(t), max(1, _cycles(t) // 5)) for t in worked if t.op in FUNCTIONS
        ),
        latency=max(done_at.values(), default=0),
        loads=tuple(access(term) for term in worked if term.op == "load"),
        held=tuple(map(depends, held)),
        streamed=tuple(access(term) for term in terms_under(held) if term.op == "load"),
        holds_halves=bool(held) and all(bits_of(term).dtype == UINT16 for term in held),
        is_static=all(term.is_static for term in held),
    )


def _cycles(term: Term) -> int:
    if term.op == "load":
        return 300 if term.detail.home in FAR else 30
    return FUNCTIONS[term.op].cycles if term.op in FUNCTIONS else 0
