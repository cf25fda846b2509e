"""Writes terms as C++: one line for each value, and none twice."""

import collections
import contextlib
import math
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core.types import DType, cpp_type
from ..graph import FUNCTIONS, UINT16
from ..schedule.index import Atom, Index, of, variable
from ..schedule.stages import PACK, Buffer, Term, guarded_branch
from .repeats import marked

_UNPACKED = ("request", "reply")


def literal(value: Any, dtype: DType) -> str:
    if dtype.kind != "f":
        return f"({cpp_type(dtype)}){int(value) % 2**64}u"
    if np.isfinite(value):
        return f"({float(value).hex()}{'f' * (dtype.itemsize == 4)})"
    bits = int(np.array(value, dtype).view(f"u{dtype.itemsize}"))
    return f"bit_cast<{cpp_type(dtype)}>({'u32' if dtype.itemsize == 4 else 'u64'}({bits:#x}u))"


class Lines:
    """The body of a function."""

    def __init__(self, constants: dict[Buffer, str]) -> None:
        self._lines: list[str] = []
        self._names = collections.ChainMap[str, str]()
        self.constants, self._count = constants, 0

    def text(self) -> str:
        return "\n".join(self._lines)

    def add(self, line: str) -> None:
        self._lines.append("  " * (1 + len(self._names.maps)) + line)

    def paste(self, text: str) -> None:
        """Of other Lines. Their names stay in blocks of their own."""
        self._lines += textwrap.indent(text, "  " * (len(self._names.maps) - 1)).splitlines()

    @contextlib.contextmanager
    def block(self, head: str = "", tail: str = "") -> Iterator[None]:
        self.add(f"{head} {{".lstrip())
        self._names = self._names.new_child()
        yield
        self._names = self._names.parents
        self.add("}" + tail)

    def only_if(self, condition: str | None) -> contextlib.AbstractContextManager[None]:
        return self.block(f"if ({condition})") if condition else contextlib.nullcontext()

    @contextlib.contextmanager
    def loop(self, count: int, unroll: int) -> Iterator[Index]:
        if count == 1:
            yield Index()
            return
        name = self.new_name("n")
        self.add("RK_UNROLL" if unroll >= count else f"RK_UNROLL_BY({unroll})")
        with self.block(f"for (int {name} = 0; {name} < {count}; ++{name})"):
            yield of(variable(name, count))

    def new_name(self, letter: str) -> str:
        self._count += 1
        return f"{letter}{self._count}"

    def named(self, kind: str, expression: str) -> str:
        if (key := f"{kind} {expression}") not in self._names:
            self._names[key] = self.new_name("t")
            # Not const: NVRTC tries to evaluate a chain of those by every path through it.
            self.add(f"{kind} {self._names[key]} = {expression};")
        return self._names[key]

    def bounded(self, expression: str, extent: int) -> Index:
        return of(variable(self.named("int", expression), extent)) if extent > 1 else Index()

    def number(self, index: Index) -> str:
        parts = [
            f"{self._atom(atom)} * {factor}".removesuffix(" * 1") for atom, factor in index.terms
        ]
        start = [self.named("int", " + ".join(parts))] if parts[1:] else parts
        return " + ".join([*start, *[str(index.offset)] * bool(index.offset or not parts)])

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "variable":
            return atom.name
        symbol = "/" if atom.kind == "quotient" else "%"
        return self.named("int", f"u32({self.number(atom.source)}) {symbol} {atom.divisor}u")

    def pointer(self, buffer: Buffer, address: Index) -> str:
        if buffer.home == "constant":
            base = self.constants.setdefault(buffer, f"kConstant{len(self.constants)}")
            base = f"(const {cpp_type(buffer.dtype)}*){base}"
        else:
            home = "state" if buffer.home == "mirror" else buffer.home
            base = f"f.in_{home}<{cpp_type(buffer.dtype)}>({marked(buffer.at)})"
        # The fixed part comes last, where it can go in the instruction.
        varying = f" + {self.number(Index(address.terms))}" * bool(address.terms)
        return f"({base}{varying} + {address.offset})"

    def load(
        self, buffer: Buffer, index: Index, guard: str | None = None, *, streams: bool = False
    ) -> str:
        """Unless the `guard` holds, it reads nothing and gives zero."""
        address, kind = buffer.address(index), cpp_type(buffer.dtype)
        width = pack_width(buffer, address)
        if width == 1 and not guard:
            return self.named(kind, f"*{self.pointer(buffer, address)}")
        within = address.offset % width
        pointer = self.pointer(buffer, address.plus(-within))
        is_in_pairs = buffer.dtype == UINT16 and width > 1
        how = f"<{width // 2}>((const u32*){pointer}" if is_in_pairs else f"<{width}>({pointer}"
        verb = "stream" if streams and buffer.home == "weights" else "load"
        pack = self.named("auto", f"{verb}{how}{f', {guard}' if guard else ''})")
        if is_in_pairs:
            return f"u16({pack}.at[{within // 2}]{' >> 16' * (within % 2)})"
        return f"{pack}.at[{within}]"


def pack_width(buffer: Buffer, address: Index) -> int:
    """How many elements one instruction can move, if it is known where this one is among them."""
    if buffer.home in _UNPACKED or (buffer.dtype.itemsize != 4 and buffer.dtype != UINT16):
        return 1
    aligned = math.gcd(buffer.alignment, buffer.at) // buffer.dtype.itemsize
    width = math.gcd(aligned, *(factor for _, factor in address.terms))
    return width if buffer.dtype == UINT16 or width == PACK else 1


class Element:
    """Terms at one place. `given` has those that are in a variable already."""

    def __init__(self, lines: Lines, place: dict[Atom, Index], *, streams: bool = False) -> None:
        """With `streams`, the weights that it reads will not be read again soon."""
        self._lines, self.place, self._streams = lines, place, streams
        self.given: dict[Term, str] = {}

    def index(self, index: Index) -> Index:
        def replace(atom: Atom) -> Index:
            if atom.kind == "value":
                return self._lines.bounded(self.value(atom.source), atom.extent)
            return self.place.get(atom, of(atom))

        return index.replaced(replace)

    def value(self, term: Term) -> str:
        if term not in self.given:
            self.given[term] = self._value(term)
        return self.given[term]

    def combined(self, how: str, first: str, term: Term) -> str:
        if (how, term.op) == ("add", "multiply") and not term.is_static:
            return f"multiply_add({', '.join(map(self.value, term.args))}, {first})"
        return FUNCTIONS[how].cpp.format(first, self.value(term))

    def _value(self, term: Term) -> str:
        if term.op == "literal":
            return literal(term.detail, term.dtype)
        if term.op == "load":
            return self._lines.load(term.detail, self.index(term.index), streams=self._streams)
        if term.op == "index":
            return self._lines.named("int", self._lines.number(self.index(term.index)))
        if branch := guarded_branch(term):
            guard = self.value(term.args[0])
            parts = guard, self.guarded(branch, guard), self.value(term.args[2])
            expression = FUNCTIONS["where"].cpp.format(*parts)
        elif term.op == "add":
            other, last = sorted(term.args, key=lambda each: each.op == "multiply")
            expression = self.combined("add", self.value(other), last)
        else:
            expression = FUNCTIONS[term.op].cpp.format(*map(self.value, term.args))
        return self._lines.named(cpp_type(term.dtype), expression)

    def guarded(self, term: Term, guard: str) -> str:
        """Some value of its type if the guard does not hold, with no read of the state."""
        if term in self.given or not term.picks_from_state:
            return self.value(term)
        if term.op == "load":
            return self._lines.load(term.detail, self.index(term.index), guard)
        parts = [self.guarded(each, guard) for each in term.args]
        return self._lines.named(cpp_type(term.dtype), FUNCTIONS[term.op].cpp.format(*parts))
