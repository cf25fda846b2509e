"""A compiler's log, retold in terms of what the user wrote."""

import linecache
import re
from pathlib import Path

from .._core.code import Code
from .._core.errors import CompileError
from .._core.paths import CUDA_SRC

MAX_ERRORS = 5

# NVRTC writes "file(line): error: text", then the line and a caret, both indented by two spaces.
# A host compiler writes "file:line:column: error: text".
_ERROR = re.compile(
    r"^(?P<file>.+?)(?:\((?P<line>\d+)\)|:(?P<host_line>\d+)(?::(?P<column>\d+))?): "
    r"(?:catastrophic |fatal )?error(?: #[\w-]+)?: (?P<text>.*)$"
    r"(?:\n  .*\n  (?P<before_caret>[ \t]*)\^)?",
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
_NO_MEMBER = re.compile(r"""no member (?:named )?['"](?P<name>\w+)['"][^;]*(?P<guess>;.*)?""")
# The names in generated code, and what stands for each in a message. They are replaced in order.
_PRIVATE_NAMES = {
    r""" [{(]aka ['"][^'"]*\brk_[^'"]*['"][})]""": "",
    r"\brk_(state|shared|local|emit|send|request|reply)(_\d+::Type)?\b": r"decltype(\1)",
    r"\brk_(context_\d+|team)\b": "decltype(ctx)",
    r"(::)?\brk::Payload<(rk_record_\d+), [^']*>::Type": r"\2",
    r"\brk_record_\d+::|, rk_shape\b|<rk_shape>": "",
    r"\brk_(record|totals)_\d+": "record",
}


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
        column = int(error["column"] or len(error["before_caret"] or "") + 1)
        text = _in_users_names(error["text"], lines[number - 1], column)
        reports.append(f"{name}, line {number}{_in_python(code, line)}: {text}\n    {line}")
        evidence += [line, error["text"]]
    if not reports:
        reports = [log.strip()]
    if any(map(_HOST_CODE.search, evidence)):
        reports.append(_HOST_CODE_HINT)
    return CompileError("\n".join(reports), log)


def _in_users_names(text: str, line: str, column: int) -> str:
    """A record's type has no name that the user knows, so say what has the type, where possible."""
    if "rk_" in text and (missing := _NO_MEMBER.search(text)):
        name, guess = missing["name"], missing["guess"] or ""
        owner = r"(?<![\w.])(?<!->)\w+(?:(?:\.|->)\w+|\[[^][]*\])*"
        uses = re.finditer(rf"(?=({owner})?(?:\.|->){name}\b)", line)
        use = min(uses, key=lambda each: abs(max(each.start(), each.end(1)) - column), default=None)
        if use and use[1]:
            return f"'{use[1]}' has no member named '{name}'{guess}"
    for private, public in _PRIVATE_NAMES.items():
        text = re.sub(private, public, text)
    return text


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
