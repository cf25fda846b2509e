"""Runs floors.cu in this process and on this thread, so that it shares the others' conditions."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .timing import Case, Pause, Samples

_HERE = Path(__file__).resolve().parent
_NATIVE = _HERE.parent / "ringkernel" / "_native_src"
# For a compiler, so that C++ moves its cells as quickly as ringkernel does.
WITH_CELLS = [f"-I{_HERE.parent / 'cuda_src'}", f"-I{_NATIVE}", str(_NATIVE / "wide_cells.cpp")]


class _Run(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("pauses", ctypes.c_void_p), ("samples", ctypes.c_void_p))


@functools.cache
def _library() -> ctypes.CDLL:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise SystemExit("the floors are C++: this benchmark needs the CUDA toolkit's nvcc")
    with tempfile.TemporaryDirectory() as scratch:
        library = f"{scratch}/floors.so"
        flags = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler", "-fPIC"]
        subprocess.run([nvcc, *flags, *WITH_CELLS, _HERE / "floors.cu", "-o", library], check=True)
        return ctypes.CDLL(library)


def floor(name: str, *arguments: int, pause: Pause) -> Case:
    def measure(count: int) -> Samples:
        pauses, samples = pause.draw(count), np.empty(count, np.int64)
        run = _Run(count, pauses.ctypes.data, samples.ctypes.data)
        getattr(_library(), f"measure_{name}")(run, *arguments)
        return samples

    return measure
