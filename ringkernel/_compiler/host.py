"""Compiles device code for the CPU backend, with the host's C++ compiler."""

import functools
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .._core.code import Binary, Code
from .._core.errors import BackendUnavailableError, LaunchError
from .._core.options import include_dirs, meaningful
from .._core.paths import CUDA_SRC
from .cache import cached
from .diagnostics import explain
from .generate import Unit, unit_of

_OWN_FOLDERS = (CUDA_SRC, CUDA_SRC / "cpu" / "include")
_FLAGS = (
    "-std=c++17",
    "-O1",
    "-w",
    "-fPIC",
    "-shared",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-DRINGKERNEL_CPU",
    "-Wl,-z,defs",
)


def compiler() -> tuple[tuple[str, ...], str]:
    """The command, which $CXX may give with flags, and its version."""
    return _find(os.environ.get("CXX", ""))


@functools.cache
def _find(chosen: str) -> tuple[tuple[str, ...], str]:
    default = next(filter(shutil.which, ("c++", "g++", "clang++")), "c++")
    command = tuple(shlex.split(chosen) or [default])
    try:
        said = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BackendUnavailableError(
            f"the CPU backend needs a C++17 compiler, and {command[0]!r} does not run ({error}): "
            "install g++, or set CXX"
        ) from error
    return command, said.stdout.partition("\n")[0]


def units_of(parts: Sequence[Code | Binary]) -> list[Unit]:
    for part in parts:
        if isinstance(part, Binary):
            raise LaunchError(f"{part.name} ({part.kind}) needs a GPU: the CPU backend takes C++")
    return [unit_of(part, "cpu/module.h") for part in parts if isinstance(part, Code)]


def compile_library(*units: Unit, exports_all: bool = False) -> bytes:
    """The first unit's options apply to all."""
    unit = Unit(
        "\0\n".join(each.text for each in units),
        tuple(dict.fromkeys(folder for each in units for folder in each.include_dirs)),
        units[0].options,
        {name: code for each in reversed(units) for name, code in each.pieces.items()},
    )
    program, version = compiler()
    folders = [*_OWN_FOLDERS, *unit.include_dirs, *include_dirs(unit.options)]
    command = [*program, *_FLAGS, *(f"-I{folder}" for folder in folders)]
    command += [flag + value for flag, value in meaningful(unit.options) if flag != "-I"]
    command += ["-fvisibility=default", "-Wl,-Bsymbolic"] * exports_all

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            files = [f"unit{number}.cpp" for number in range(len(units))]
            for file, each in zip(files, units, strict=True):
                Path(scratch, file).write_text(each.text, encoding="utf-8")
            said = subprocess.run(
                [*command, *files, "-o", "actor.so"],
                cwd=scratch,
                env=os.environ | {"LC_ALL": "C"},
                capture_output=True,
            )
            if said.returncode:
                raise explain(said.stderr.decode(errors="replace"), unit.pieces)
            return Path(scratch, "actor.so").read_bytes()

    return cached(unit, [version, os.uname().machine, *command], _OWN_FOLDERS, build)
