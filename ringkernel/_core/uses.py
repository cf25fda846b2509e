"""What a piece of device code uses, of the things that change how its kernel is built or run."""

import enum
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .cpp_text import bare, macros_in
from .includes import follow_macros


class Uses(enum.Flag):
    NOTHING = 0
    BARRIER = enum.auto()  # Its threads wait for each other.
    GIVE_WAY = enum.auto()
    FENCE = enum.auto()  # Its threads may hand memory to each other without a barrier.
    INSTANCE = enum.auto()  # ctx.instance()
    PRINTF = enum.auto()
    HALF = enum.auto()  # What cuda_fp16.h declares.
    NUMPY_SCALARS = enum.auto()  # What numpy_scalars.cuh declares.


_NAMES = {
    # Assembly is in a string, where a barrier could not be seen.
    Uses.BARRIER: re.compile(r"\b(sync|give_way|(__)?asm(__)?)\b|__syncthreads|reduce\b"),
    Uses.FENCE: re.compile(r"fence|\bvolatile\b|\batomic(_ref)?\s*<"),
    Uses.PRINTF: re.compile(r"\b(rk_)?printf\b"),
    Uses.HALF: re.compile(r"\b__\w*half"),
    Uses.NUMPY_SCALARS: re.compile(r"\brk\s*::\s*py\b"),
}
# Variables and fields have these names too, so only a call counts, or a macro that may make one.
_METHODS = {Uses.GIVE_WAY: "give_way", Uses.INSTANCE: "instance"}
_OF_AN_UNKNOWN_HEADER = Uses.BARRIER | Uses.GIVE_WAY | Uses.INSTANCE | Uses.PRINTF

_SEND = re.compile(r"(?<![\w.>])send\s*\.\s*(\w+)\s*(\(?)")
_VARIABLE_NAMED_SEND = re.compile(r"[\w>*&,\[}]\s*\bsend\s*[=;,:({\])]")


class Scan(NamedTuple):
    uses: Uses
    in_macros: Uses  # A macro outlives the body that defines it.


def uses_in(text: str) -> Uses:
    """Of this text alone."""
    return _scan_text(text).uses


def scan(text: str, folders: Sequence[Path], context: str = "") -> Scan:
    """Of the text and the headers that it includes. `context` may define their names as macros.

    All that the library's headers and the compiler's can bring in is a barrier.
    """
    headers, unknown = follow_macros(text, folders, context)
    uses = _OF_AN_UNKNOWN_HEADER if unknown else Uses.NOTHING
    if headers.own or headers.has_others:
        uses |= Uses.BARRIER
    in_macros = Uses.NOTHING
    for found in map(_scan_text, [text, *headers.users.values()]):
        uses, in_macros = uses | found.uses, in_macros | found.in_macros
    return Scan(uses, in_macros)


def _scan_text(text: str) -> Scan:
    code = bare(text)
    in_macros = _named_in("\n".join(value for _, value in macros_in(code)), r"\b{}\b")
    return Scan(_named_in(code, r"(?:\.|->|::)\s*{}\s*\(") | in_macros, in_macros)


def _named_in(code: str, call: str) -> Uses:
    found = [use for use, name in _NAMES.items() if name.search(code)]
    found += [use for use, method in _METHODS.items() if re.search(call.format(method), code)]
    return Uses(sum(use.value for use in found))


def has_own_send(text: str) -> bool:
    """Whether a body may have a variable named `send`, which hides the outlets."""
    return bool(_VARIABLE_NAMED_SEND.search(bare(text)))


def outlets_in(text: str) -> list[str]:
    """The NAME of each `send.NAME`."""
    calls_only = has_own_send(text)
    return [name for name, call in _SEND.findall(bare(text)) if call or not calls_only]
