"""Code as users give it: CUDA C++ or GPU binaries in memory or in files, or code to translate."""

import os
import re
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from .errors import CompileError
from .uses import Uses

Source: TypeAlias = str | os.PathLike[str]
Linkable: TypeAlias = Source | bytes

_OWN = "ringkernel._"  # The libraries count as users: their own code is at fault for an error.
_PTX = re.compile(rb"^\s*\.version\s+\d+\.\d+\s.*?\.target\s", re.MULTILINE | re.DOTALL)
_FATBIN = (0xBA55ED50).to_bytes(4, "little")
_CUDA_MACHINE = (190).to_bytes(2, "little")


@dataclass(frozen=True)
class Code:
    """A piece of the user's CUDA C++, and where it came from."""

    text: str
    path: Path | None = None
    # The Python file and line that gave a string, for compile errors.
    given_at: tuple[str, int] | None = field(default=None, compare=False)
    is_translated: bool = False  # From Python, with a comment that names each statement's line.
    uses: Uses | None = field(default=None, compare=False)  # If whatever wrote it has said.

    def __getstate__(self) -> dict[str, Any]:
        """Each release of Python pickles a Path in its own way, and `uses` can be found again."""
        return vars(self) | {"path": self.path and str(self.path), "uses": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, path=state["path"] and Path(state["path"]))


@dataclass(frozen=True)
class Binary:
    kind: Literal["ptx", "cubin", "fatbin", "object"]
    data: bytes = field(repr=False)
    name: str


class RefusalError(Exception):
    """Why Python or a model cannot be translated. The translator adds where, in a CompileError."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise RefusalError(problem)


def read_code(source: object, what: str) -> Code:
    if isinstance(source, Code):
        return source
    if isinstance(source, os.PathLike):
        path = Path(source).resolve()
        return Code(path.read_text(encoding="utf-8-sig", errors="replace"), path)
    if not isinstance(source, str):
        raise TypeError(f"{what} must be CUDA C++ as a str, or a Path, not {type(source).__name__}")
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__package__")).startswith(_OWN):
        frame = frame.f_back
    return Code(source, given_at=(frame.f_code.co_filename, frame.f_lineno))


def several(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return (given,) if isinstance(given, str | bytes | bytearray | os.PathLike) else tuple(given)


def read_linkables(given: Any) -> tuple[Code | Binary, ...]:
    """Each is told by its contents, whatever its file is called."""
    return tuple(_linkable(part, f"input {n}") for n, part in enumerate(several(given), 1))


def _linkable(given: Linkable, name: str) -> Code | Binary:
    if isinstance(given, os.PathLike):
        name, data = str(given), Path(given).read_bytes()
    elif isinstance(given, str):
        if re.fullmatch(r"[^\n;{}#]+\.(ptx|cubin|fatbin|cu|o)", given):
            raise TypeError(f"a str is code: give the file as Path({given!r})")
        data = given.encode()
    elif isinstance(given, bytes | bytearray):
        data = bytes(given)
    else:
        raise TypeError(f"{name} must be a str, bytes or a Path, not {type(given).__name__}")

    if data.startswith((_FATBIN, b"\x7fELF")):
        # The driver takes no length, so it would read past the end.
        if len(data) < 64 or len(data) < _stated_length(data):
            raise CompileError(f"{name} has been cut short, at {len(data):,} bytes")
        if data.startswith(_FATBIN):
            return Binary("fatbin", data, name)
        return Binary("cubin" if data[18:20] == _CUDA_MACHINE else "object", data, name)
    if _PTX.search(data) and re.match(rb"(\s|//[^\n]*|/\*.*?\*/)*+\.", _plain(data), re.DOTALL):
        return Binary("ptx", _plain(data), name)
    if isinstance(given, bytes | bytearray) or b"\0" in data:
        raise CompileError(f"{name} is not PTX, a cubin, a fatbin or an object file")
    return read_code(given, name)


def _plain(text: bytes) -> bytes:
    return text.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")


def _stated_length(data: bytes) -> int:
    if data.startswith(_FATBIN):
        return int(sum(struct.unpack_from("<HQ", data, 6)))
    segments, sections, *sizes = struct.unpack_from("<QQ6xHHHH", data, 0x20)
    return int(max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]))
