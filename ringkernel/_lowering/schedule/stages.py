"""What a graph is cut into: buffers, and stages that fill them from expressions."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from ..._core.types import UNIT, DType, round_up
from ..graph import Node, in_order
from ..graph.halves import WIDENING
from .index import Atom, Index, total

PACK = 4  # Elements of four bytes, which one instruction can load.
PICKING = ("where", *WIDENING)  # These cost less to do again than to store.
PRELOAD, MESSAGE = -1, 0  # The scopes that are not loops, which are numbered from 1.

# Each block has its own copy of what is "shared", and all use one of what is in "device" memory.
# State is worked on where it lies, or else in shared memory with a "mirror" that block 0 keeps up.
Home: TypeAlias = Literal[
    "shared", "device", "request", "reply", "state", "mirror", "weights", "constant", "failure"
]


@dataclass(eq=False)
class Buffer:
    home: Home
    dtype: DType
    size: int
    at: int = 0  # In bytes, from the start of its home. For a failure, its code.
    row: int = 0  # If so, a gap follows each row, to put a column's elements in different banks.
    columns: int = 0  # If so, it is a matrix with that many, and is stored transposed.
    is_kept: bool = False  # From one message to the next.
    is_static: bool = False  # No message changes it.
    is_steady: bool = False  # No message changes it before its last level.
    array: Any = None  # Of a constant.
    alignment: int = UNIT  # In bytes. It has no more than `at` has.

    @property
    def nbytes(self) -> int:
        gaps = PACK * (self.size // self.row) if self.row else 0
        return round_up((self.size + gaps) * self.dtype.itemsize, 4 * PACK)

    def address(self, index: Index) -> Index:
        if self.columns:
            row, column = index.divided(self.columns)
            return total([(column, self.size // self.columns), (row, 1)])
        return total([(index, 1), (index.divided(self.row)[0], PACK)]) if self.row else index


def buffer_for(node: Node, copies: int = 1) -> Buffer:
    row = next((length for length in reversed(node.shape) if length > 1), 1)
    has_gaps = row % 16 == 0 and node.size >= 4 * row and node.dtype.itemsize == 4
    return Buffer("shared", node.dtype, copies * node.size, row=row * has_gaps)


class Term:
    """One element of an expression. `op` is a scalar function, or one of these:

    "literal", "index" for the value of `index`, "load" from the buffer in `detail` at `index`,
    "sum" with `detail` as how to combine and over which variables, or "carried" for a recurrence's.
    """

    def __init__(
        self, op: str, args: Iterable["Term"], dtype: DType, detail: Any, index: Index
    ) -> None:
        self.op, self.args, self.dtype, self.detail, self.index = (
            op,
            tuple(args),
            dtype,
            detail,
            index,
        )
        leaves = index.leaves()
        self.inputs: tuple[Term, ...] = (
            *self.args,
            *(a.source for a in leaves if a.kind == "value"),
        )
        own = frozenset(atom for atom in leaves if atom.kind == "variable")
        self.variables: frozenset[Atom] = own.union(*(each.variables for each in self.inputs))
        self.loads: bool = op == "load" or any(each.loads for each in self.inputs)
        # Whether a thread can work it out before any message.
        self.is_static: bool = (
            op not in ("sum", "carried")
            and (op != "load" or detail.is_static)
            and all(atom.name[0] in "ik" for atom in own)
            and all(each.is_static for each in self.inputs)
        )

        # Whether it only passes on an element of the state in device memory, or something else.
        self.picks_from_state: bool = (
            detail.home == "state" and not detail.is_static
            if op == "load"
            else op in PICKING and any(each.picks_from_state for each in self.args)
        )

    @property
    def can_be_held(self) -> bool:
        """Whether it is worth fetching once for a lease, into a slot of four bytes."""
        return self.is_static and self.loads and self.dtype.itemsize <= 4


def guarded_branch(term: Term) -> Term | None:
    """Of `where(mask, state, 0)`, the part that is read only where the mask holds."""
    is_masked = term.op == "where" and term.args[2].op == "literal"
    return term.args[1] if is_masked and term.args[1].picks_from_state else None


def masked_loads(roots: list[Term]) -> list[tuple[Term, Term]]:
    """Each such read of the state that is in no other, after its mask."""
    _, reached = _walk(roots, lambda term: bool(guarded_branch(term)))
    return [
        (term.args[0], each)
        for term in reached
        if (branch := guarded_branch(term))
        for each in in_order([branch], lambda x: not x.picks_from_state)
        if each.op == "load"
    ]


class Store(NamedTuple):
    value: Term
    buffer: Buffer
    at: Term  # Of op "index".
    combine: str | None = None  # With what is there.


class Carried(NamedTuple):
    term: Term
    first: Term
    following: Term


@dataclass(eq=False)
class Stage:
    """For each place along `axes`, does its stores. The axes are named i0, i1, ..., and those that
    are summed k0, k1, ..."""

    scope: int
    position: float  # It needs only what has a lower one.
    axes: tuple[Atom, ...]
    where: str
    stores: list[Store] = field(default_factory=list)
    serial: Atom | None = None  # Turns, which one thread takes in order.
    # A scatter does `stores` in every turn. A recurrence does them last, and these in every turn.
    is_recurrence: bool = False
    each_turn: list[Store] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    is_guarded: bool = False  # It changes state, so a message that has failed skips it.
    is_late: bool = False  # It runs after the reply.

    @property
    def size(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def is_scatter(self) -> bool:
        return bool(self.serial) and not self.is_recurrence

    def all_stores(self) -> list[Store]:
        return [*self.each_turn, *self.stores]

    def roots(self) -> list[Term]:
        stored = (term for store in self.all_stores() for term in (store.value, store.at))
        return [*stored, *(term for each in self.carried for term in each[1:])]

    def loads(self) -> list[Term]:
        return [term for term in terms_under(self.roots()) if term.op == "load"]

    def unconditional_loads(self) -> list[Term]:
        return _unconditional_loads(self.roots())

    def reads(self) -> list[Buffer]:
        return [term.detail for term in self.loads()] + (self.writes() if self.is_scatter else [])

    def writes(self) -> list[Buffer]:
        return [store.buffer for store in self.all_stores()]

    def sums(self) -> dict[tuple[Atom, ...], list[Term]]:
        """By the variables that they run over."""
        groups: dict[tuple[Atom, ...], list[Term]] = {}
        for term in terms_under(self.roots()):
            if term.op == "sum":
                groups.setdefault(term.detail[1], []).append(term)
        return groups


@dataclass(eq=False)
class Loop:
    scope: int
    position: float
    number: int
    turns: int  # Or 0, if it goes on while the condition holds.
    condition: Term | None
    usual_turns: int  # Which is 1 for a branch.
    later_checks: int  # They have the codes up to this one.
    commit: list[list[Stage]]  # The last levels, which write into the arrays that it carries.
    levels: "Levels" = field(default_factory=list)

    @property
    def is_branch(self) -> bool:
        return self.usual_turns == 1

    def reads(self) -> list[Buffer]:
        return [buffer for stage, _ in stages_in(self.levels) for buffer in stage.reads()]

    def writes(self) -> list[Buffer]:
        return [buffer for stage, _ in stages_in(self.levels) for buffer in stage.writes()]


# The stages of a level need nothing from each other, and a barrier follows them.
Levels: TypeAlias = list[list[Stage] | Loop]


def levels_in(levels: Levels, turns: int = 1) -> Iterator[tuple[list[Stage], int]]:
    """Each, with how often it runs."""
    for level in levels:
        if isinstance(level, Loop):
            yield from levels_in(level.levels, turns * level.usual_turns)
        else:
            yield level, turns


def loops_in(levels: Levels) -> Iterator[Loop]:
    for level in levels:
        if isinstance(level, Loop):
            yield level
            yield from loops_in(level.levels)


def stages_in(levels: Levels) -> Iterator[tuple[Stage, int]]:
    return ((stage, turns) for level, turns in levels_in(levels) for stage in level)


def terms_under(roots: Iterable[Term]) -> list[Term]:
    return in_order(roots)


def terms_at_site(roots: Iterable[Term]) -> tuple[list[Term], list[Term]]:
    """What is worked out in one place, outside any further sum, and what could be in slots.

    Where no weights could be, that is what it reads of steady state, which can be asked for ahead.
    """
    roots = list(roots)
    worked, used = _walk(roots, lambda term: term.can_be_held or term.op == "sum")
    if held := [term for term in used if term.can_be_held]:
        return worked, held
    held = [x for x in _unconditional_loads(roots) if x in used and _can_be_asked_for(x)]
    return [term for term in worked if term not in held], held


def _walk(
    roots: list[Term], stops_at: Callable[[Term], bool]
) -> tuple[list[Term], dict[Term, None]]:
    """The terms before it stops, and all that it reaches, which includes those that stop it."""
    passed = in_order(roots, stops_at)
    return passed, dict.fromkeys([*roots, *(each for term in passed for each in term.inputs)])


def _can_be_asked_for(load: Term) -> bool:
    is_fixed = not load.inputs and all(atom.name[0] in "ik" for atom in load.variables)
    return load.detail.is_steady and is_fixed and load.dtype.itemsize <= 4


def _unconditional_loads(roots: list[Term]) -> list[Term]:
    return [x for x in in_order(roots, lambda term: bool(guarded_branch(term))) if x.op == "load"]
