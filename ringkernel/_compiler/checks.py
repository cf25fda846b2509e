"""Checked mode: puts checks around what a body does with its own names, and reads their codes."""

import bisect
import re
from collections.abc import Sequence
from typing import NamedTuple

from .._core.code import Code
from .._core.cpp_text import bare
from .._native import WIRE

# A check fails its message with one of these, plus the number of its line or its two lines.
_FIRST_INDEX_CODE, _FIRST_RACE_CODE = -WIRE["-kFirstIndexCode"], -WIRE["-kFirstRaceCode"]
_RACE_LOCATIONS = WIRE["kMaxRaceLocations"]
CHECK_CODES = range(_FIRST_INDEX_CODE, _FIRST_RACE_CODE + _RACE_LOCATIONS**2)

_NAMES = ("request", "reply", "state", "shared", "local")
_TOKEN = re.compile(r"\w+|->|::|\+\+|--|&&|(?:<<|>>|[-+*/%&|^<>=!])=|\S")
_TRANSLATED_NAME = re.compile(r"[a-z]\w*_\d*")
_PYTHON_LINE = re.compile(r"^\s*// (.*:\d+)$", re.MULTILINE)
_CLOSERS = {"[": "]", "(": ")"}

_IN_SHARED = re.compile(r"__shared__\b[^;]*")
_DECLARATOR = re.compile(r"(\w+)\s*(?:\[[^\]]*\]\s*)*(?:,|$)")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^;]*>")
_REFERENCE = re.compile(r"(?:^|[;{}(])\s*\w[\w: ]*[&*]\s*(?:const\s+)?(\w+)\s*(?:=(?!=)|:)")
# What is known to take its arguments by value.
_BY_VALUE = re.compile(
    r"if|while|switch|return|float|double|int|printf|__\w+|atomic\w+|\w*reduce"
    r"|f?(min|max|abs)f?|(r?sqrt|exp|log|pow|sin|cos|tanh|fma|floor|ceil)f?"
)
_UPDATES = {"++", "--", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}
_OPERATIONS = {"=", "+", "-", "/", "return", *_UPDATES}
_OF_A_VECTOR = {"size": "kRead", "empty": "kRead", "push_back": "kUpdate"}
_OF_A_VECTOR |= {"resize": "kWrite", "clear": "kWrite"}


def explain_check(code: int, locations: Sequence[str]) -> str | None:
    """What went wrong, if that is the code of a check."""
    if 0 <= (index := code - _FIRST_INDEX_CODE) < len(locations):
        return f"an index is out of bounds at {locations[index]}"
    first, second = divmod(code - _FIRST_RACE_CODE, _RACE_LOCATIONS)
    if 0 <= first < min(len(locations), _RACE_LOCATIONS) and second < len(locations):
        return (
            "two threads race: they use the same memory with no barrier between, and at least one "
            f"changes it\n  one at {locations[first]}\n  the other at {locations[second]}"
        )
    return None


def add_checks(label: str, code: Code, tensors: set[str], locations: list[str]) -> str:
    """`tensors` is the names of fields that are Tensors. `locations` gains where each check is."""
    return _Checker(label, code, tensors, locations).checked_text()


class _Chain(NamedTuple):
    """A name with its fields and indices, by the numbers of tokens."""

    start: int
    end: int
    indices: list[int]


class _Checker:
    def __init__(self, label: str, code: Code, tensors: set[str], locations: list[str]) -> None:
        self._code, self._tensors, self._locations = code, tensors, locations
        self._numbers = {location: number for number, location in enumerate(locations)}
        self._found = list(_TOKEN.finditer(text := bare(code.text)))
        self._tokens = [token[0] for token in self._found] + [""] * 4
        self._lines = _lines_of(label, code)
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", code.text))]
        declarations = (_TEMPLATE_ARGUMENTS.sub("", each) for each in _IN_SHARED.findall(text))
        self._shared_names = {name for each in declarations for name in _DECLARATOR.findall(each)}
        self._words = " ".join(self._tokens)
        self._shared_names |= {*_REFERENCE.findall(text), *_NAMES} - {"local"}

    def checked_text(self) -> str:
        # At one position, what closes comes first and the outermost of what opens comes next.
        insertions: list[tuple[int, int, str]] = []
        for start, name in enumerate(self._tokens):
            has_bounds = name in _NAMES or (
                self._code.is_translated and _TRANSLATED_NAME.fullmatch(name)
            )
            if not (has_bounds or name in self._shared_names) or not self._is_a_use(start):
                continue
            chain, position = self._chain(start), self._found[start].start()
            for at in chain.indices if has_bounds else ():
                code = _FIRST_INDEX_CODE + self._location(at)
                insertions += [
                    (position, 3, " ::rk::checked("),
                    (self._found[at].start(), 1, f", {code})"),
                ]
            if name in self._shared_names and (race_check := self._race_check(chain)):
                opening, end = race_check
                insertions += [(position, 2, f" {opening}"), (self._found[end - 1].end(), 0, ")")]
        text, parts, done = self._code.text, [], 0
        for position, _, inserted in sorted(insertions):
            parts += [text[done:position], inserted]
            done = position
        return "".join([*parts, text[done:]])

    def _is_a_use(self, start: int) -> bool:
        """As against a declaration, or a member of something else."""
        tokens = self._tokens
        before = tokens[start - 1]
        if before in (".", "->", "::") or (before == ">" and tokens[start - 4] == "complex"):
            return False
        if before == ",":  # As in `float a[4], b[4];`.
            first = self._start_of_list(start)
            is_a_list = tokens[first].isidentifier() and tokens[first + 1].isidentifier()
            return (
                not is_a_list
                or tokens[first - 1] in ("(", "[")
                or tokens[first] in ("return", "else")
            )
        return not before.isidentifier() or before in ("return", "else", "do")

    def _start_of_list(self, at: int) -> int:
        """Of the statement or the brackets that a token is directly in."""
        depth = 0
        while at and (depth or self._tokens[at - 1] not in ";{}(["):
            at -= 1
            depth += (self._tokens[at] in ")]") - (self._tokens[at] in "([")
        return at

    def _chain(self, start: int) -> _Chain:
        tokens, at, indices = self._tokens, start + 1, []
        while tokens[at] in (".", "[", "("):
            if tokens[at] == ".":
                at += 2
                continue
            # A method, such as data(), may have the name of a field that is a Tensor.
            may_be_tensor = (at == start + 1 or tokens[at - 1] in self._tensors) and tokens[
                at + 1
            ] != ")"
            if tokens[at] == "(" and not may_be_tensor:
                break
            indices.append(at)
            at = self._after_closer(at)
        return _Chain(start, min(at, len(self._found)), indices)

    def _after_closer(self, at: int) -> int:
        tokens, depth = self._tokens, 0
        for index in range(at, len(self._found)):
            depth += (tokens[index] == tokens[at]) - (tokens[index] == _CLOSERS[tokens[at]])
            if not depth:
                return index + 1
        return len(self._found)

    def _race_check(self, chain: _Chain) -> tuple[str, int] | None:
        """What opens it, and the token that it closes before."""
        tokens, (start, end, _) = self._tokens, chain
        extent = "kNumber"
        if (
            tokens[start + 1] == "("
            and tokens[start] not in _NAMES
            and not self._code.is_translated
        ):
            return None
        if tokens[end] == "(":
            kind, end = _OF_A_VECTOR.get(tokens[end - 1]), end - 2
            kind = kind if end > start else None
        elif self._code.is_translated and tokens[self._start_of_list(start) - 2] in (
            "copy",
            "swap",
        ):
            kind, extent = "kWrite" if tokens[start - 1] == "(" else "kRead", "kAnything"
        else:
            kind = self._kind_of_use(chain)
            extent = "kRecord" if (tokens[start - 1], tokens[end]) == ("=", ";") else extent
        if not kind or (location := self._location(start)) >= _RACE_LOCATIONS:
            return None
        if kind == "kWrite":
            return f"RK_WRITE({location}, ", end
        return f"RK_USE({location}, {kind}, {extent}, ", end

    def _kind_of_use(self, chain: _Chain) -> str | None:
        """None where it may be anything else than a use of the value."""
        tokens, (start, end, _) = self._tokens, chain
        before, earlier, after = tokens[start - 1], tokens[start - 2], tokens[end]
        first, is_bare = self._start_of_list(start), end == start + 1
        opener, callee, head = tokens[first - 1], tokens[first - 2], tokens[first:start]
        follows_operand = earlier.isidentifier() or earlier[:1].isdigit() or earlier == "]"
        if (before == "&" and not follows_operand) or (earlier, before, after) == ("&", "(", ")"):
            return "kAtomic" if before == "&" and callee.startswith("atomic") else None
        is_written = after == "=" or after in _UPDATES
        if before in ("*", "&") and (is_written or (is_bare and _OPERATIONS.isdisjoint(head))):
            return None  # A pointer or a reference is declared, or one is followed.
        if is_bare and (before in ("[", ",") or (before == ">" and after in ("=", ";"))):
            return None  # It may be captured or declared.
        if is_written or before in ("++", "--"):
            return "kWrite" if after == "=" else "kUpdate"
        is_bound = "=" in head[2:] and head[head.index("=") - 2] in ("&", "&&")
        is_argument = opener == "(" and before in ("(", ",") and after in (")", ",")
        is_by_value = (
            not callee.isidentifier() or _BY_VALUE.fullmatch(callee) or self._code.is_translated
        )
        if is_bound or (is_argument and not is_by_value) or self._spares_an_atomic(chain):
            return None
        return "kRead"

    def _spares_an_atomic(self, chain: _Chain) -> bool:
        """As in `if (x > state.top) atomicMax(&state.top, x);`, where an old value does no harm."""
        own = " ".join(self._tokens[chain.start : chain.end])
        rest = " ".join(self._tokens[chain.end : chain.end + 60]).partition(";")[0]
        is_retried = "CAS" in self._code.text and f"atomicCAS ( & {own} ," in self._words
        return is_retried or ("atomic" in rest and f"& {own} ," in rest)

    def _location(self, token: int) -> int:
        line = self._lines[bisect.bisect_right(self._line_starts, self._found[token].start()) - 1]
        if line not in self._numbers:
            self._numbers[line] = len(self._locations)
            self._locations.append(line)
        return self._numbers[line]


def _lines_of(label: str, code: Code) -> list[str]:
    """How to name each line. One that was translated goes by the line of Python."""
    names, python = [], ""
    for number, line in enumerate(code.text.split("\n"), 1):
        if code.is_translated and (found := _PYTHON_LINE.match(line)):
            python = found[1]
        names.append(python or f"{label}, line {number}: {line.strip()}")
    return names
