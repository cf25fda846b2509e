"""Links GPU code with cuda.core. With nvJitLink installed this needs no GPU or driver."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from .._core.code import Binary, Code
from .._core.errors import BackendUnavailableError, CompileError
from . import nvrtc
from .generate import Unit, unit_of

_RELOCATABLE = "--relocatable-device-code=true"


@functools.cache
def core() -> Any:
    try:
        import cuda.core
    except Exception as error:  # It has its own errors for bindings that it does not like.
        raise BackendUnavailableError(
            f"cuda.core cannot be loaded ({error}): {nvrtc.INSTALL}"
        ) from error
    return cuda.core


def object_code(binary: Binary) -> Any:
    return getattr(core().ObjectCode, f"from_{binary.kind}")(binary.data, name=binary.name)


def link(
    parts: Sequence[Unit | Code | Binary],
    architecture: int,
    *,
    debug: bool = False,
    acts_as: int | None = None,
) -> tuple[Binary, str]:
    """A cubin, and the linker's log. With `acts_as`, source becomes PTX for that first."""
    inputs = [object_code(_compiled(part, architecture, debug, acts_as)) for part in parts]
    options = core().LinkerOptions(arch=f"sm_{architecture}", verbose=True, debug=debug or None)
    try:
        linker = core().Linker(*inputs, options=options)
        cubin = linker.link("cubin")
    except Exception as error:  # Each of its two back ends has errors of its own, with the log.
        raise CompileError(f"linking failed: {error}", str(error)) from None
    return Binary("cubin", bytes(cubin.code), "linked"), str(linker.get_info_log()).strip("\0\n")


def _compiled(
    part: Unit | Code | Binary, architecture: int, debug: bool, acts_as: int | None
) -> Binary:
    if isinstance(part, Binary):
        return part
    unit = unit_of(part, "ringkernel/prelude.cuh") if isinstance(part, Code) else part
    options = (*unit.options, _RELOCATABLE, *["--device-debug"] * debug)
    name = next(iter(unit.pieces)) if isinstance(part, Code) else "actor"
    unit = dataclasses.replace(unit, options=options)
    if acts_as:
        return Binary("ptx", nvrtc.compile_for_jit(unit, acts_as), name)
    return Binary("cubin", nvrtc.compile_cubin(unit, architecture), name)
