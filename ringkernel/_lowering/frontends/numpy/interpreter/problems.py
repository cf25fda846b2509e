"""Reasons to refuse an object. All of them make one error."""

from collections.abc import Iterable
from typing import NamedTuple

from ....._core.code import RefusalError
from ....._core.errors import CompileError
from ....graph import Node
from ....python.lines import Where

_MAX_LISTED = 40
# What Python raises when a value meets code that did not expect its kind.
FAULTS = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, MemoryError),
    *(RuntimeError, StopIteration, TypeError, ValueError),
)


class Problem(NamedTuple):
    where: Where | None
    text: str
    # Conditions, the likeliest first, whose being known when compiling may remove the problem.
    suspects: tuple[Node, ...] = ()


class UndecidedError(RefusalError):
    """Something cannot be followed because these conditions are known only at run time."""

    def __init__(self, text: str, suspects: Iterable[Node]) -> None:
        super().__init__(text)
        self.suspects = tuple(suspects)


class AlreadyReportedError(Exception):
    """A statement needs the result of one that was refused."""


class TooMuchError(Exception):
    """Ends the work on a method."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def unforeseen(error: Exception) -> str:
    """For one of `FAULTS`."""
    return f"the compiler cannot follow this ({error!r}); write it in simpler steps"


def for_the_user(name: str, problems: Iterable[Problem]) -> CompileError:
    by_place: dict[tuple[Where | None, str], str] = {}
    for where, text, _ in problems:
        # The turns of a loop, and the callers of a helper, fail alike with other numbers.
        key = (where, "".join(letter for letter in text if not letter.isdigit()))
        by_place.setdefault(key, where.say(text) if where else text)
    listed = [f"- {text}" for text in by_place.values()]
    if (more := len(listed) - _MAX_LISTED) > 0:
        listed[_MAX_LISTED:] = [f"and {more:,} more"]
    return CompileError("\n".join([f"{name} cannot be compiled:", *listed]))
