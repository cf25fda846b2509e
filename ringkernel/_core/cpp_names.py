"""Which names can stand in generated C++."""

import re
from collections.abc import Mapping
from typing import Any

from .errors import MessageError

_KEYWORDS = frozenset(
    re.findall(
        r"\w+",
        """
        alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
        char32_t class co_await co_return co_yield compl concept const const_cast consteval
        constexpr constinit continue decltype default defined delete do double dynamic_cast else
        enum explicit export extern false float for friend goto if inline int long mutable namespace
        new noexcept not not_eq nullptr operator or or_eq private protected public register
        reinterpret_cast requires return short signed sizeof static static_assert static_cast struct
        switch template this thread_local throw true try typedef typeid typename typeof union
        unsigned using virtual void volatile wchar_t while xor xor_eq
        blockDim blockIdx gridDim threadIdx warpSize
        """,
    )
)
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_RESERVED = re.compile(r"__|_[A-Z]|rk_|RK_|RINGKERNEL_")

OPERATIONS = ("sum", "product", "min", "max", "bit_and", "bit_or", "bit_xor")  # Of a reduction.
BODY_NAMES = frozenset(
    {"request", "reply", "state", "shared", "local", "emit", "send", "ctx", "rk"}
    | {"part", "total", "turn"}  # In a phase.
)


def by_name(given: object, what: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dict by name, not {type(given).__name__}")
    return given


def check_identifier(name: object, what: str) -> str:
    """For a name that C++ never sees, such as a handler's."""
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise MessageError(
            f"{name!r} cannot name {what}: use up to 128 ASCII letters, digits and underscores, "
            "and do not start with a digit"
        )
    return name


def is_cpp_name(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name)) and name not in _KEYWORDS and not _RESERVED.match(name)


def check_cpp_name(name: object, what: str) -> str:
    name = check_identifier(name, what)
    if name in _KEYWORDS:
        raise MessageError(f"{name!r} cannot name {what}: it is a keyword of CUDA C++")
    if reserved := _RESERVED.match(name):
        raise MessageError(
            f"{name!r} cannot name {what}: names that start with {reserved[0]!r} are reserved"
        )
    return name
