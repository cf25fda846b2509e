"""How a value, or the way through a body, differs among the threads that run one message."""

import enum
import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

LEADER = "leader"


class Trait(enum.Flag):
    NONE = 0
    UNSURE = enum.auto()  # It could differ, though nothing says that it does.
    APART = enum.auto()  # It comes from a thread's number, or from its share of a loop.
    # What it keeps of a thread's own index:
    WHOLE = enum.auto()
    QUOTIENT = enum.auto()
    REMAINDER = enum.auto()
    # It has been carried from one turn of a shared loop to the next, so it is one thread's part.
    PARTIAL = enum.auto()
    SUM = enum.auto()  # Likewise, and surely not the whole.
    FOR_LEADER = enum.auto()  # It is right on the leader alone.
    SEEDED = enum.auto()  # A part of a sum, which on every thread began at the same amount.
    DATA = enum.auto()  # It was read from where a thread's own index led.


DIFFERS = Trait.UNSURE | Trait.APART
OF_THE_INDEX = Trait.WHOLE | Trait.QUOTIENT | Trait.REMAINDER


def union(traits: Iterable[Trait]) -> Trait:
    return functools.reduce(operator.or_, traits, Trait.NONE)


class Line(NamedTuple):
    """The integer `step * i + start`, where the index i is the thread's own."""

    step: int
    start: int


@dataclass(frozen=True)
class Spread:
    traits: Trait = Trait.NONE
    line: Line | None = None
    is_counter: bool = False  # It goes up in ones inside a shared loop, alike on all threads.
    # A truth value that it has for one thread at the most, and which thread that is.
    sole: tuple[bool, str] | None = None

    def with_traits(self, traits: Trait) -> "Spread":
        return Spread(self.traits | traits) if traits else self

    def join(self, other: "Spread") -> "Spread":
        return self if self == other else Spread(self.traits | other.traits)


OWN_INDEX = Spread(Trait.APART | Trait.WHOLE, Line(1, 0))


@dataclass(frozen=True)
class Guard:
    """Which threads come to some place in a body."""

    # Of the tests and loops on the way. With none of DIFFERS, all threads come or none does.
    traits: Trait = Trait.NONE
    is_tested: bool = False  # Whether a test has chosen among them.
    sole: str = ""  # Set if there is just one.
    share: str = ""  # The loop over ctx.range that this is in.
    count: int | None = None  # Its length, if that is a constant.

    def under(self, test: Spread, outcome: bool) -> "Guard":
        if not test.traits & DIFFERS:
            return self
        sole = test.sole[1] if test.sole and test.sole[0] == outcome else ""
        return replace(
            self, traits=self.traits | test.traits, is_tested=True, sole=self.sole or sole
        )


def of_operation(name: str, operands: list[Spread], traits: Trait, count: int | None) -> Spread:
    """`name` is NumPy's, `traits` all that the operands have, and `count` the shared loop's."""
    left, right = operands[0], operands[-1]
    if name in ("equal", "not_equal"):
        return Spread(traits & ~Trait.WHOLE, sole=_sole_if_equal(left, right, name == "equal"))
    if name.startswith(("less", "greater")):
        traits &= ~Trait.WHOLE
    if left.line == OWN_INDEX.line and right.line and not right.line.step:
        bounds = {"less": (1, True), "less_equal": (0, True), "greater": (0, False)}
        bound, outcome = (bounds | {"greater_equal": (1, False)}).get(name, (None, False))
        if bound == right.line.start:
            return Spread(traits, sole=(outcome, LEADER))
    if line := _line_of(name, left.line, right.line):
        return Spread(traits, line)
    if name in ("add", "subtract") and (left.is_counter or right.is_counter):
        other = right if left.is_counter else left
        if other.line and abs(other.line.step) == 1:  # As in a convolution: neighbours overlap.
            return Spread(traits & ~Trait.WHOLE)
    if Trait.WHOLE in left.traits and name in ("floor_divide", "divide", "right_shift"):
        return Spread(traits & ~Trait.WHOLE | Trait.QUOTIENT)
    if Trait.WHOLE in left.traits and name in ("remainder", "bitwise_and"):
        # With an offset, or a period that is not known, this is as a rule a place in a ring.
        period = right.line.start + (name == "bitwise_and") if right.line else None
        repeats = left.line == OWN_INDEX.line and period and not (count and count <= period)
        return Spread((traits & ~Trait.WHOLE if repeats else traits) | Trait.REMAINDER)
    return Spread(traits)


def truth_of(value: Spread) -> Spread:
    sole = (False, LEADER) if value.line == OWN_INDEX.line else value.sole
    return Spread(value.traits & ~Trait.WHOLE, sole=sole)


def negation_of(test: Spread) -> Spread:
    return Spread(test.traits, sole=test.sole and (not test.sole[0], test.sole[1]))


def _sole_if_equal(left: Spread, right: Spread, outcome: bool) -> tuple[bool, str] | None:
    for own, other in ((left, right), (right, left)):
        if other.traits & DIFFERS:
            continue
        if own.line == OWN_INDEX.line and other.line == Line(0, 0):
            return outcome, LEADER
        # The second is the thread whose part has turned out to be the best.
        if own.traits & OF_THE_INDEX == Trait.WHOLE or (
            Trait.PARTIAL in own.traits and other.traits == Trait.NONE and not other.line
        ):
            return outcome, "one"
    return None


def _line_of(name: str, left: Line | None, right: Line | None) -> Line | None:
    if not left or not right:
        return None
    match name:
        case "add":
            return Line(left.step + right.step, left.start + right.start)
        case "subtract":
            return Line(left.step - right.step, left.start - right.start)
        case "multiply" if not (left.step and right.step):
            return Line(left.step * right.start + right.step * left.start, left.start * right.start)
    return None
