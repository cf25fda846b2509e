"""Where kernels run. A process has one Backend for each device, shared by all its runtimes."""

import os
import re
import threading
import warnings
from collections.abc import Sequence

from .._core.errors import BackendUnavailableError
from .backend import Backend
from .cpu.backend import CpuBackend
from .cuda import driver
from .cuda.backend import CudaBackend

_lock = threading.Lock()
_backends: dict[tuple[str, int], Backend] = {}


def check_choice(name: str | None, devices: Sequence[int]) -> str:
    """None stands for $RINGKERNEL_BACKEND, and without that for "auto"."""
    source = "backend" if name is not None else "RINGKERNEL_BACKEND"
    name = name if name is not None else os.environ.get("RINGKERNEL_BACKEND") or "auto"
    if name not in ("auto", "cuda", "cpu"):
        raise ValueError(f"{source} must be 'auto', 'cuda' or 'cpu', not {name!r}")
    for device in devices:
        if isinstance(device, bool) or not isinstance(device, int) or device < 0:
            raise ValueError(f"device must be a number from 0, not {device!r}")
    return name


def _gpu_for(device: int) -> int:
    if not (text := os.environ.get("RINGKERNEL_GPUS")):
        return device
    if not re.fullmatch(r"\d+(, *\d+)*", text):
        raise ValueError(f"RINGKERNEL_GPUS must be numbers, as in '0,0', not {text!r}")
    if device >= len(gpus := text.split(",")):
        raise BackendUnavailableError(f"RINGKERNEL_GPUS={text} has no device {device}")
    return int(gpus[device])


def select_backend(name: str | None, device: int) -> Backend:
    name = check_choice(name, [device])
    if name != "cpu" and (reason := driver.why_absent()):
        if name == "cuda":
            raise BackendUnavailableError(f"the CUDA backend has no GPU: {reason}")
        warnings.warn(
            f"ringkernel found no GPU ({reason}), so kernels run on the CPU backend, which is for "
            "development and not for speed; choose it with Runtime(backend='cpu') to silence this, "
            "or set RINGKERNEL_BACKEND=cpu",
            RuntimeWarning,
            stacklevel=4,
        )
        name = "cpu"
    key = ("cpu", device) if name == "cpu" else ("cuda", _gpu_for(device))
    with _lock:
        if key not in _backends:
            _backends[key] = CpuBackend(device) if name == "cpu" else CudaBackend(key[1])
        return _backends[key]


def _forget_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    _backends.clear()


os.register_at_fork(after_in_child=_forget_in_child)
