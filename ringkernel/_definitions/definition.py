"""Definition: all that a kernel is compiled from. An actor gives one for each launch's Target."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from .._core.code import Binary, Code
from .._core.convert import Array
from .._core.cpp_names import is_cpp_name
from .._core.options import include_dirs, meaningful
from .._core.types import DType, parts_of
from .._core.uses import Scan, Uses, scan
from .handler import Handler

Occasion: TypeAlias = Literal["launch", "update", "update of an instance"]


class DeviceLimits(NamedTuple):
    """What a device offers to an actor that cuts its code to fit."""

    grid_blocks: int = 4  # The default for a handler of grid scope.
    shared_bytes: int = 64 << 10  # The most for a block, static and dynamic together.
    has_tensor_cores: bool = False  # For TF32, as from sm_80 on.


class Target(NamedTuple):
    """What is known of a launch before its code is written."""

    limits: DeviceLimits
    threads: int | None  # None where the user has left the choice open.
    blocks: int | None
    instances: int


@dataclass(frozen=True)
class StateFormat:
    """How the values that users give become the state's fields. By default they are those."""

    @property
    def layout(self) -> str:
        """What the state's bytes mean, where its type does not say. Checkpoints store this."""
        return ""

    def to_fields(
        self,
        values: Mapping[str, Any],
        upload: Callable[[Array], object],
        what: str,
        occasion: Occasion,
    ) -> Mapping[str, Any]:
        """`upload` copies an array to the kernel's device, for a field that is a Tensor."""
        return values

    def from_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """What a snapshot shows of them."""
        return fields


class Usage(NamedTuple):
    by_handler: dict[str, Uses]
    in_all: Uses  # Of the hooks and the preamble too.


@dataclass(frozen=True)
class Definition:
    # The arguments of Actor, checked and with their bodies in CUDA C++.
    handlers: tuple[tuple[str, Handler], ...]
    state: DType | None
    emits: tuple[tuple[str, DType], ...]
    sends: tuple[tuple[str, DType], ...]
    preamble: tuple[Code, ...]
    shared: DType | None
    local: DType | None
    resume: Code | None
    suspend: Code | None
    include_dirs: tuple[Path, ...]
    defines: tuple[tuple[str, str], ...]
    options: tuple[str, ...]
    link: tuple[Code | Binary, ...]

    # Only the library's own actors set the rest.
    threads: int | None = None  # What the code is written for.
    blocks: int | None = None
    # Fills caches before `resume`, while the last lease may still be at work. So it reads only what
    # no body writes, and writes only `shared` and `local`.
    preload: Code | None = None
    assist: Code | None = None  # What the blocks after the first run, until `ctx.rk_has_order()`.
    after_reply: Code | None = None  # What block 0 runs once each message's reply has left.
    scratch_bytes: int = 0  # Memory that is not state, at `ctx.rk_scratch()`. It starts zeroed.
    facts: tuple[tuple[str, str], ...] = ()  # What `reload` must keep, besides names and types.
    state_format: StateFormat = StateFormat()
    has_batches: bool = True  # Otherwise a `map` sends its messages one by one.
    explanation: str = ""  # Of how its code was scheduled.

    def with_defines(self, macros: Mapping[str, object]) -> Self:
        added = ((name, str(value)) for name, value in macros.items())
        return replace(self, defines=(*self.defines, *added))

    def dtypes(self) -> list[DType]:
        dtypes = [self.state, self.shared, self.local]
        dtypes += [dtype for _, dtype in self.emits + self.sends]
        dtypes += [dtype for _, handler in self.handlers for dtype in handler._dtypes()]
        return [dtype for dtype in dtypes if dtype is not None]

    def parts(self) -> list[DType]:
        """Every record and scalar in any of its types."""
        return [part for dtype in self.dtypes() for part in parts_of(dtype)]

    def cpp_names(self) -> set[str]:
        """The names of all fields, emits and outlets."""
        fields = {name for part in self.parts() for name in part.names or ()}
        fields = set(filter(is_cpp_name, fields))
        return fields | {name for name, _ in self.emits + self.sends}

    def pieces(self) -> list[Code]:
        """Its preamble and bodies, in the order that they are compiled."""
        bodies = [body for _, handler in self.handlers for body in handler._bodies()]
        return [*self.preamble, *bodies, *filter(None, self.hooks().values())]

    def hooks(self) -> dict[str, Code | None]:
        names = ("preload", "resume", "assist", "after_reply", "suspend")
        return {name: getattr(self, name) for name in names}

    def folders(self) -> tuple[Path, ...]:
        """Where its includes are looked for, besides what its options say."""
        beside = [code.path.parent for code in self.pieces() if code.path]
        return tuple(dict.fromkeys([*beside, *self.include_dirs]))

    def directives(self) -> list[str]:
        """Its defines, and the options that define or include, as lines of C++."""
        lines = [f"#define {name} {value}" for name, value in self.defines]
        for flag, value in meaningful(self.options):
            lines += [f'#include "{value}"'] * (flag == "-include")
            lines += [f"#define {value.replace('=', ' ', 1)}"] * (flag == "-D")
        return lines

    def usage(self) -> Usage:
        """Reads its headers as they are now.

        A body in C++ counts as using all that it could reach: the preamble and every macro.
        """
        unscanned = (code.text for code in self.preamble if code.uses is None)
        common = Code("\n".join([*self.directives(), *unscanned]))
        folders = (*self.folders(), *include_dirs(self.options), Path())
        bodies = self.pieces()[len(self.preamble) :]
        context = "\n".join(code.text for code in (common, *bodies))
        scans = {
            code: scan(code.text, folders, context)
            if code.uses is None
            else Scan(code.uses, Uses.NOTHING)
            for code in (common, *bodies)
        }
        told = _union(code.uses for code in self.preamble if code.uses is not None)
        scans[common] = scans[common]._replace(uses=scans[common].uses | told)
        in_reach = _union([scans[common].uses, *(found.in_macros for found in scans.values())])
        in_reach |= Uses.BARRIER if self.link else Uses.NOTHING

        def of(body: Code) -> Uses:
            return scans[body].uses | (Uses.NOTHING if body.is_translated else in_reach)

        by_handler = {name: _union(map(of, each._bodies())) for name, each in self.handlers}
        return Usage(by_handler, _union(found.uses for found in scans.values()))


def _union(uses: Iterable[Uses]) -> Uses:
    return functools.reduce(operator.or_, uses, Uses.NOTHING)
