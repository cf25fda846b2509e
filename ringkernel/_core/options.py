"""Those of NVRTC's options that change what code means. The rest only tune it."""

import re
from collections.abc import Sequence
from pathlib import Path

# Each as a host compiler spells it, and as NVRTC does.
_SPELLINGS = {
    "-D": "-D|--define-macro",
    "-U": "-U|--undefine-macro",
    "-I": "-I|--include-path",
    "-std=": "--?std",
    "-include": "-include|--pre-include",
}


def _match(flag: str, option: str) -> re.Match[str] | None:
    """Its group is the value, or empty if that is the next option."""
    return re.fullmatch(rf"(?:{_SPELLINGS[flag]})[= ]?(.*)", option)


def meaningful(options: Sequence[str]) -> list[tuple[str, str]]:
    """The host compiler's flag for each, and its value, which may be the next of `options`."""
    rest = iter(options)
    return [
        (flag, found[1] or next(rest, ""))
        for option in rest
        for flag in _SPELLINGS
        if (found := _match(flag, option))
    ]


def without_include_dirs(options: Sequence[str]) -> list[str]:
    kept, rest = [], iter(options)
    for option in rest:
        if not (found := _match("-I", option)):
            kept.append(option)
        elif not found[1]:
            next(rest, "")
    return kept


def has_flag(options: Sequence[str], wanted: str) -> bool:
    return any(flag == wanted for flag, _ in meaningful(options))


def include_dirs(options: Sequence[str]) -> list[Path]:
    return [Path(value).resolve() for flag, value in meaningful(options) if flag == "-I"]
