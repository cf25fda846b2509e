"""The three routines of cuBLAS that large ordinary launches use, if it is installed."""

import ctypes
import functools
import threading
from typing import Any

from ..._core.errors import LaunchError
from ..queue import BlasCall
from .context import CudaContext

MAX_REMEMBERED = 4096
# From cublas_api.h and library_types.h.
_DATA_TYPES = {2: 2, 4: 0}
_COMPUTE_32F, _DEFAULT_ALGORITHM = 68, -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16

# By routine, the places of the arguments that are addresses.
_ADDRESSES = {"gemm": (6, 8, 11), "gemv": (4, 6, 9), "ger": (3, 5, 7)}


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path or "")
    except (ImportError, OSError, RuntimeError):
        return None


class Cublas:
    def __init__(self, backend: CudaContext) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self._handle = ctypes.c_void_p()
        self._seen: set[object] = set()

    def launch(self, call: BlasCall, stream: int) -> bool:
        if not _library():
            return False
        name, arguments = _spelled(call)
        # What cuBLAS may choose its kernel by. It loads that on first use, which needs an idle GPU.
        places = _ADDRESSES[call.name]
        traits = [
            value % 256
            if at in places
            else (value == 0, value == 1)
            if type(value) is float
            else value
            for at, value in enumerate(call.arguments)
        ]
        key = (name, call.itemsize, *traits)
        with self._lock, self._backend.driver() if key in self._seen else self._backend.loading():
            if not self._handle:
                _call("cublasCreate_v2", ctypes.byref(self._handle))
                _call("cublasSetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
            _call("cublasSetStream_v2", self._handle, ctypes.c_void_p(stream))
            _call(name, self._handle, *arguments)
            if len(self._seen) >= MAX_REMEMBERED:
                self._seen.clear()
            self._seen.add(key)
        return True


def _spelled(call: BlasCall) -> tuple[str, list[Any]]:
    """The function's name, and its arguments after the handle."""
    number = ctypes.c_double if call.itemsize == 8 else ctypes.c_float
    arguments: list[Any] = []
    for at, value in enumerate(call.arguments):
        if isinstance(value, float):
            arguments.append(ctypes.byref(number(value)))
        elif at not in _ADDRESSES[call.name]:
            arguments.append(value)
        else:
            arguments.append(ctypes.c_void_p(value))
            arguments += [_DATA_TYPES[call.itemsize]] if call.name == "gemm" else []
    if call.name == "gemm":
        return "cublasGemmEx", [*arguments, _COMPUTE_32F, _DEFAULT_ALGORITHM]
    return f"cublas{'D' if call.itemsize == 8 else 'S'}{call.name}_v2", arguments


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise LaunchError(f"{name} failed with status {status}; cublas=False does without it")
