"""A translation as it is written: lines of C++, and among them what its threads do to memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .spread import Guard, Spread


class Indented(list[Any]):
    """Lines that are indented. A plain list among lines is a gap that is filled in later."""


class Repeated(Indented):
    """A loop's body."""


class Arms(list[Any]):
    """Each Indented among these lines is one way to go, and one of them is taken."""

    may_split = False  # Whether threads may go different ways.


class Where(NamedTuple):
    file: str
    line: int
    function: str
    text: str

    def say(self, problem: str) -> str:
        return f"{self.file}:{self.line}, in {self.function}: {problem}\n    {self.text}"


class Index(NamedTuple):
    code: str
    spread: Spread


@dataclass(frozen=True)
class Access:
    """To memory that threads share."""

    kind: str  # "read", "write", or for an atomic its line: those of one line may go in any order.
    path: tuple[str, ...]
    indices: tuple[Index, ...]
    guard: Guard
    returned: str = ""  # The code of the value, if this is a `return` setting the reply.
    is_increment: bool = False
    where: Where = field(default=Where("", 0, "", ""), compare=False)


@dataclass(eq=False)
class Point:
    """All threads come here or none does, so a barrier can go here."""

    has_barrier: bool = False


class Barrier(NamedTuple):
    """One that the body has itself."""


class Exit(NamedTuple):
    leaves: str  # "loop" or "function".


class Call(NamedTuple):
    lines: list[Any]  # The helper's, which are written elsewhere.


class Finding(NamedTuple):
    where: Where
    problem: str
    is_fatal: bool = False


def leaves(lines: Iterable[Any], indent: str = "") -> Iterator[tuple[str, Any]]:
    """Each line or event, with its indent."""
    for line in lines:
        if isinstance(line, list):
            yield from leaves(line, indent + "  " * isinstance(line, Indented))
        else:
            yield indent, line


def text_of(lines: Iterable[Any]) -> str:
    text = []
    for indent, line in leaves(lines):
        if isinstance(line, str):
            text.append(f"{indent}{line}\n")
        elif isinstance(line, Point) and line.has_barrier:
            text.append(f"{indent}ctx.sync();  // Threads share what is used on both sides.\n")
    return "".join(text)
