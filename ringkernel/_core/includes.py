"""Finds the headers that code includes, without running the preprocessor."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .cpp_text import bare, macros_in, without_comments
from .paths import CUDA_SRC

_DIRECTIVE = re.compile(r"#\s*include\b|__has_include\s*\(")
_OPERAND = re.compile(r'\s*(?:["<](?P<file>[^">\n]+)[">]|(?P<macro>\w+))?')
_PLAIN_INCLUDE = re.compile(r'#include ["<]([^">]+)')


@dataclass
class Headers:
    """Every file that could be meant, at any depth and under any #if."""

    users: dict[Path, str] = field(default_factory=dict)  # With their text.
    own: dict[Path, str] = field(default_factory=dict)  # Those in cuda_src.
    has_others: bool = False  # Some are in none of the folders, and so are the compiler's.
    macros: set[str] = field(default_factory=set)  # Those that stand for a header's name.
    is_readable: bool = True


def find_headers(text: str, folders: Sequence[Path]) -> Headers:
    found = Headers()
    pending: list[tuple[Sequence[tuple[str, str]], tuple[Path, ...]]] = [(_operands(text), ())]
    while pending:
        operands, beside = pending.pop()
        for file, macro in operands:
            if not file:
                found.macros.add(macro)
                continue
            # A root stands for no folder.
            paths = [path for each in (*beside, *folders, Path("/")) if (path := _look(each, file))]
            found.has_others |= not paths
            for path in paths:
                if path in found.own or path in found.users:
                    continue
                try:
                    is_own = _is_own(path)
                    contents, inner = _read_own(path) if is_own else _read(path)
                except OSError:
                    found.is_readable = False
                    continue
                (found.own if is_own else found.users)[path] = contents
                pending.append((inner, (path.parent,)))
    return found


def follow_macros(
    text: str, folders: Sequence[Path], context: str = ""
) -> tuple[Headers, set[str]]:
    """As `find_headers`, and through includes of a macro, which `context` may define too.

    The set has the macros that could stand for any header.
    """
    followed, unknown = set[str](), set[str]()
    while (headers := find_headers(text, folders)).macros - followed:
        everything = "\n".join([context, text, *headers.users.values()])
        for macro in headers.macros - followed:
            if (names := _headers_named_by(macro, everything)) is None:
                unknown.add(macro)
            text += "".join(f"\n#include {name}" for name in names or ())
        followed |= headers.macros
    return headers, unknown


def _headers_named_by(macro: str, text: str) -> list[str] | None:
    """What the text defines the macro as. None unless that is always a header's name."""
    values = [value.strip() for name, value in macros_in(without_comments(text)) if name == macro]
    are_names = values and all(re.fullmatch(r'"[^"]+"|<[^>]+>', value) for value in values)
    return values if are_names else None


def _operands(text: str) -> list[tuple[str, str]]:
    """For each include, a file's name or else a macro's."""
    code = without_comments(text)
    operands = (_OPERAND.match(code, found.end()) for found in _DIRECTIVE.finditer(bare(code)))
    return [(found["file"] or "", found["macro"] or "") for found in operands if found]


def _is_own(path: Path) -> bool:
    return str(path).startswith(f"{CUDA_SRC}{os.sep}") or path == CUDA_SRC


def _look(folder: Path, name: str) -> Path | None:
    return _look_in_own(folder, name) if _is_own(folder) else _look_in(folder, name)


def _look_in(folder: Path, name: str) -> Path | None:
    return (folder / name).resolve() if os.path.isfile(os.path.join(folder, name)) else None


def _read(path: Path) -> tuple[str, list[tuple[str, str]]]:
    text = path.read_bytes().decode(errors="surrogateescape")
    return text, _operands(text)


# The library's own files stay as they are while it runs. Every launch looks at some thirty of them,
# and they write their includes plainly, so a quicker search will do.
@functools.cache
def _read_own(path: Path) -> tuple[str, list[tuple[str, str]]]:
    text = path.read_bytes().decode()
    return text, [(file, "") for file in _PLAIN_INCLUDE.findall(text)]


@functools.cache
def _look_in_own(folder: Path, name: str) -> Path | None:
    path = os.path.join(folder, name)
    return Path(os.path.normpath(path)) if os.path.isfile(path) else None
