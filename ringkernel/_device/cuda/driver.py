"""The CUDA driver: finding it, and calling it without disturbing the rest of the process."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.errors import BackendUnavailableError

OLDEST = 12000
_initialised_in: int | None = None


class DriverError(Exception):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} failed: {explain(code)}")
        self.code = code


@functools.cache
def api() -> Any:
    from cuda.bindings import driver

    return driver


def explain(code: int) -> str:
    try:
        result = api().CUresult(code)
    except ValueError:
        return f"CUDA error {code}"
    failed, words = api().cuGetErrorString(result)
    return str(result.name) if failed else f"{words.decode()} ({result.name})"


def call(name: str, *arguments: Any) -> Any:
    """Calls a driver function, and returns its one output if it has any."""
    result, *outputs = getattr(api(), name)(*arguments)
    if result:
        raise DriverError(name, int(result))
    return outputs[0] if len(outputs) == 1 else outputs


def function_attribute(function: Any, name: str) -> int:
    which = getattr(api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    return int(call("cuFuncGetAttribute", which, function))


@contextlib.contextmanager
def in_context(context: Any) -> Iterator[None]:
    """Leaves the thread's context as it was, and does not spoil a graph capture elsewhere."""
    call("cuCtxPushCurrent", context)
    relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    failed, earlier = api().cuThreadExchangeStreamCaptureMode(relaxed)
    try:
        yield
    finally:
        if not failed:
            api().cuThreadExchangeStreamCaptureMode(earlier)
        api().cuCtxPopCurrent()


def _has_gpu_device_file() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


def why_absent() -> str | None:
    """Why there is no GPU, or None if there is one. Raises if there is one that does not work."""
    global _initialised_in
    if _initialised_in not in (None, os.getpid()):
        raise BackendUnavailableError(
            "CUDA cannot be used in a process that was forked after using it: start the process "
            "with multiprocessing's 'spawn' or 'forkserver' method"
        )
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        if not _has_gpu_device_file():
            return "no NVIDIA driver is installed"
        raise BackendUnavailableError(
            f"there is an NVIDIA GPU, and its driver's library cannot be loaded: {error}"
        ) from error
    try:
        call("cuInit", 0)
        version = call("cuDriverGetVersion")
    except DriverError as error:
        if error.code == api().CUresult.CUDA_ERROR_NO_DEVICE:
            return "the NVIDIA driver shows no device"
        if error.code == api().CUresult.CUDA_ERROR_STUB_LIBRARY and not _has_gpu_device_file():
            return "the NVIDIA driver is only a stub"
        raise BackendUnavailableError(f"the NVIDIA driver does not work: {error}") from error
    except (ImportError, RuntimeError) as error:
        raise BackendUnavailableError(f"cuda-bindings cannot use the driver: {error}") from error
    _initialised_in = os.getpid()
    if version < OLDEST:
        raise BackendUnavailableError(
            f"the NVIDIA driver supports CUDA {format_version(version)}: update it to 12.0 or later"
        )
    return None


def format_version(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def cuda_device_count() -> int:
    """How many GPUs this process can use. Never raises."""
    try:
        return 0 if why_absent() else int(call("cuDeviceGetCount"))
    except Exception:
        return 0


def is_cuda_available() -> bool:
    """Whether this process can use a GPU. Never raises; `ringkernel doctor` says why not."""
    return cuda_device_count() > 0
