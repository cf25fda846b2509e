"""Checked mode: puts rk::checked around whatever a body indexes among its own names."""

import re

from .._core.code import Code
from .._core.cpp_text import bare

FIRST_CODE = -(2**31) + 1  # A check fails its message with this plus its number.
CHECK_CODES = range(FIRST_CODE, FIRST_CODE + 2**20)

_NAMES = ("request", "reply", "state", "shared", "local")
_TOKEN = re.compile(r"\w+|->|::|\S")
_TRANSLATED_NAME = re.compile(r"[a-z]\w*_\d*")
_PYTHON_LINE = re.compile(r"^\s*// (.*:\d+)$", re.MULTILINE)
_CLOSERS = {"[": "]", "(": ")"}


def add_checks(label: str, code: Code, tensors: set[str], locations: list[str]) -> str:
    """`tensors` is the names of fields that are Tensors. `locations` gains where each check is."""
    text = code.text
    found = list(_TOKEN.finditer(bare(text)))
    tokens, insertions = [token[0] for token in found] + ["", ""], []
    for start, name in enumerate(tokens):
        is_own = name in _NAMES or (code.is_translated and _TRANSLATED_NAME.fullmatch(name))
        before = tokens[start - 1]
        # After a type's name, this is a declaration.
        is_declared = before.isidentifier() and before not in ("return", "else", "do")
        is_declared |= before == ">" and tokens[start - 4] == "complex"
        if not is_own or is_declared or before in (".", "->", "::"):
            continue
        at = start + 1
        while tokens[at] in (".", "[", "("):
            if tokens[at] == ".":
                at += 2
                continue
            # A method, such as data(), may have the name of a field that is a Tensor.
            may_be_tensor = (at == start + 1 or tokens[at - 1] in tensors) and tokens[at + 1] != ")"
            if tokens[at] == "(" and not may_be_tensor:
                break
            insertions.append((found[start].start(), "::rk::checked("))
            if (location := _location(label, code, found[at].start())) not in locations:
                locations.append(location)
            insertions.append((found[at].start(), f", {FIRST_CODE + locations.index(location)})"))
            at = _after_closer(tokens, at)
    for position, inserted in sorted(insertions, reverse=True):
        text = f"{text[:position]}{' ' * text[:position].endswith(':')}{inserted}{text[position:]}"
    return text


def _after_closer(tokens: list[str], at: int) -> int:
    opener, depth = tokens[at], 0
    for index in range(at, len(tokens)):
        depth += (tokens[index] == opener) - (tokens[index] == _CLOSERS[opener])
        if not depth:
            return index + 1
    return len(tokens) - 1


def _location(label: str, code: Code, position: int) -> str:
    earlier = code.text[:position]
    if code.is_translated and (lines := _PYTHON_LINE.findall(earlier)):
        return str(lines[-1])
    number = earlier.count("\n")
    return f"{label}, line {number + 1}: {code.text.split(chr(10))[number].strip()}"
