"""A compiler's log, retold in terms of what the user wrote."""

import linecache
import re
from pathlib import Path

from .._core.code import Code
from .._core.errors import CompileError
from .._core.paths import CUDA_SRC

MAX_ERRORS = 5

# NVRTC writes "file(line): error: text", and a host compiler "file:line:column: error: text".
_ERROR = re.compile(
    r"^(?P<file>.+?)(?:\((?P<line>\d+)\)|:(?P<host_line>\d+)(?::\d+)?): "
    r"(?:catastrophic |fatal )?error(?: #[\w-]+)?: (?P<text>.*)$",
    re.MULTILINE,
)
_HOST_CODE = re.compile(
    r"<<<|\bmain\s*\(|\bcuda[A-Z]\w+|\bstd::|host function"
    r"|#\s*include\s*<(iostream|vector|string|thread|chrono|fstream|algorithm|cuda_runtime\.h)>"
)
_HOST_CODE_HINT = (
    "This looks like host code. Only device code is compiled here: main(), <<<...>>> launches, "
    "cudaMalloc and its kin, and the C++ standard library cannot be used. Leave them out, or put "
    "them between `#if !defined(__CUDACC_RTC__) && !defined(RINGKERNEL_CPU)` and `#endif`."
)


def explain(log: str, pieces: dict[str, Code]) -> CompileError:
    reports, evidence = [], []
    for error in list(_ERROR.finditer(log))[:MAX_ERRORS]:
        name, number = error["file"], int(error["line"] or error["host_line"])
        code = pieces.get(name) or _included_file(name)
        if code is None:
            continue
        lines = code.text.split("\n")
        # An unclosed brace is noticed only after the end.
        number = min(number, len(code.text.rstrip().split("\n")))
        line = lines[number - 1].strip()
        reports.append(
            f"{name}, line {number}{_in_python(code, line)}: {error['text']}\n    {line}"
        )
        evidence += [line, error["text"]]
    if not reports:
        reports = [log.strip()]
    if any(map(_HOST_CODE.search, evidence)):
        reports.append(_HOST_CODE_HINT)
    return CompileError("\n".join(reports), log)


def _included_file(name: str) -> Code | None:
    path = Path(name)
    if not path.is_file() or path.resolve().is_relative_to(CUDA_SRC):
        return None
    return Code(path.read_text(encoding="utf-8", errors="replace"), path)


def _in_python(code: Code, line: str) -> str:
    """Finds the line in the Python file, as near as may be to the call that was given it."""
    if not code.given_at or not line:
        return ""
    file, call = code.given_at
    linecache.checkcache(file)
    found = [number for number, text in enumerate(linecache.getlines(file), 1) if line in text]
    return f" ({file}:{min(found, key=lambda number: abs(number - call))})" if found else ""
