"""Compiles for a GPU with NVRTC. None of this needs a GPU or its driver."""

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._core.code import Source, read_code, several
from .._core.errors import BackendUnavailableError, CompileError
from .._core.options import has_flag
from .._core.paths import CUDA_SRC
from .cache import cached
from .diagnostics import explain
from .generate import Unit

OLDEST = (12, 0)
_STANDARD = CUDA_SRC / "std"  # Headers of C and C++, which NVRTC does not have. It comes last.
INSTALL = "install it with `pip install 'ringkernel[cu13]'`, or [cu12] for a CUDA 12 driver"


@dataclass(frozen=True)
class Nvrtc:
    api: Any
    version: tuple[int, int]
    library: Path | None
    include_dirs: tuple[Path, ...]
    architectures: tuple[int, ...]


@functools.cache
def load() -> Nvrtc:
    try:
        from cuda.bindings import nvrtc as api

        _, major, minor = api.nvrtcVersion()
    except Exception as error:  # Each release of the bindings raises something else.
        raise BackendUnavailableError(f"NVRTC cannot be loaded ({error}): {INSTALL}") from error
    if (major, minor) < OLDEST:
        raise BackendUnavailableError(f"NVRTC {major}.{minor} is too old: {INSTALL}")
    loaded = re.findall(rf"(/.*/libnvrtc\.so\.{major}.*)", Path("/proc/self/maps").read_text())
    library = Path(loaded[0]) if loaded else None
    folders = _header_dirs(library, (major, minor))
    return Nvrtc(api, (major, minor), library, folders, tuple(api.nvrtcGetSupportedArchs()[1]))


def _header_dirs(library: Path | None, version: tuple[int, int]) -> tuple[Path, ...]:
    """The headers that came with this NVRTC, then an installed toolkit's if it is the same."""
    roots = []
    if library:
        home = library.parent.parent
        # CUDA 12 has a folder for each wheel, and CUDA 13 one for all.
        wheels = ("cuda_runtime", "cuda_cccl", "cuda_nvcc") if home.name == "cuda_nvrtc" else ()
        roots += [home.parent / wheel for wheel in wheels] or [*home.glob("targets/*"), home]
    folders = [root / "include" for root in roots if root != Path("/usr")]
    toolkit = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")
    if _toolkit_version(toolkit / "include" / "cuda.h") == version:
        folders.append(toolkit / "include")
    found = (path.resolve() for f in folders for path in (f, f / "cccl") if path.is_dir())
    return tuple(dict.fromkeys(found))


def _toolkit_version(header: Path) -> tuple[int, int] | None:
    if header.is_file() and (
        found := re.search(rb"#define CUDA_VERSION (\d+)", header.read_bytes())
    ):
        return int(found[1]) // 1000, int(found[1]) % 1000 // 10
    return None


def compile_cubin(unit: Unit, architecture: int) -> bytes:
    """Straight to machine code: the PTX of a newer NVRTC would fail on an older driver."""
    return _cached(unit, architecture, "sm", "CUBIN")


def compile_for_jit(unit: Unit, architecture: int) -> bytes:
    """PTX, with the zero at its end."""
    return _cached(unit, architecture, "compute", "PTX")


def _cached(unit: Unit, architecture: int, target: str, output: str) -> bytes:
    nvrtc = load()
    if architecture not in nvrtc.architectures:
        raise BackendUnavailableError(
            f"NVRTC {nvrtc.version[0]}.{nvrtc.version[1]} cannot compile for sm_{architecture}; "
            f"it knows {', '.join(f'sm_{known}' for known in nvrtc.architectures)}"
        )
    # A helper without __device__ is a device function, as it is on the CPU backend.
    flags = _flags(unit, f"{target}_{architecture}", "--device-as-default-execution-space")
    stat = nvrtc.library.stat() if nvrtc.library and nvrtc.library.exists() else None
    toolchain = [repr((nvrtc.version, stat and (stat.st_size, stat.st_mtime_ns))), *flags]
    return cached(
        unit, toolchain, [CUDA_SRC, _STANDARD], lambda: _compile(unit, "actor.cu", flags, output)
    )


def compile_ptx(
    source: Source,
    *,
    arch: str = "sm_75",
    include_dirs: Source | Iterable[Source] = (),
    options: str | Iterable[str] = (),
) -> str:
    """Compile CUDA C++, given as a string or a Path, to PTX. Needs NVRTC and no GPU."""
    code = read_code(source, "the source")
    name = str(code.path or "source")
    folders = [*([code.path.parent] if code.path else []), *map(Path, several(include_dirs))]
    unit = Unit(code.text, tuple(folders), several(options), {name: code})
    flags = _flags(unit, arch.replace("sm_", "compute_"))
    return _compile(unit, name, flags, "PTX").rstrip(b"\0").decode()


def _flags(unit: Unit, architecture: str, *extra: str) -> list[str]:
    folders = (CUDA_SRC, *unit.include_dirs, *load().include_dirs)
    return [
        f"--gpu-architecture={architecture}",
        *([] if has_flag(unit.options, "-std=") else ["--std=c++17"]),
        *extra,
        *(f"-I{folder}" for folder in folders),
        *unit.options,
        f"-I{_STANDARD}",
    ]


def _compile(unit: Unit, name: str, flags: list[str], output: str) -> bytes:
    api = load().api

    def fetch(what: str) -> bytes:
        buffer = bytearray(getattr(api, f"nvrtcGet{what}Size")(program)[1])
        getattr(api, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    result, program = api.nvrtcCreateProgram(unit.text.encode(), os.fsencode(name), 0, [], [])
    if result:
        raise CompileError(f"NVRTC could not start: {result.name}")
    try:
        (result,) = api.nvrtcCompileProgram(program, len(flags), [os.fsencode(f) for f in flags])
        if result:
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise explain(log or result.name, unit.pieces)
        return fetch(output)
    finally:
        api.nvrtcDestroyProgram(program)
