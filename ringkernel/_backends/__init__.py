"""Where kernels run. A process has one Backend for each device, shared by all its runtimes."""

import os
import threading
import warnings

from .._errors import BackendUnavailableError
from . import cuda_driver
from .base import Backend
from .cpu import CpuBackend
from .cuda import CudaBackend

_lock = threading.Lock()
_backends: dict[tuple[str, int], Backend] = {}


def select_backend(name: str | None, device: int) -> Backend:
    """None stands for $RINGKERNEL_BACKEND, and without that for "auto"."""
    source = "backend" if name is not None else "RINGKERNEL_BACKEND"
    name = name if name is not None else os.environ.get("RINGKERNEL_BACKEND") or "auto"
    if name not in ("auto", "cuda", "cpu"):
        raise ValueError(f"{source} must be 'auto', 'cuda' or 'cpu', not {name!r}")
    if isinstance(device, bool) or not isinstance(device, int) or device < 0:
        raise ValueError(f"device must be a number from 0, not {device!r}")
    if name != "cpu" and (reason := cuda_driver.why_absent()):
        if name == "cuda":
            raise BackendUnavailableError(f"the CUDA backend has no GPU: {reason}")
        warnings.warn(
            f"ringkernel found no GPU ({reason}), so kernels run on the CPU backend, which is for "
            "development and not for speed; choose it with Runtime(backend='cpu') to silence this",
            RuntimeWarning,
            stacklevel=3,
        )
        name = "cpu"
    key = ("cpu" if name == "cpu" else "cuda", device)
    with _lock:
        if key not in _backends:
            _backends[key] = CpuBackend(device) if name == "cpu" else CudaBackend(device)
        return _backends[key]


def _forget_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    _backends.clear()


os.register_at_fork(after_in_child=_forget_in_child)
