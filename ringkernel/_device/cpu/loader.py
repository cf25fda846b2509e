"""What kernels and ordinary launches on the CPU backend share: libraries, limits and faults."""

import _ctypes
import ctypes
import os
import tempfile

from ..._core.errors import LaunchError
from ..._native import WIRE
from ..resource_cache import Resource

# The most that any GPU gives, so that what is refused here could not have run there.
MAX_SHARED_BYTES = 227 << 10

_FAULTS = {
    WIRE["Fault.kIllegalAddress"]: "a handler used an illegal address",
    WIRE["Fault.kTrap"]: "a handler trapped or failed an assertion",
    WIRE["Fault.kDeadlock"]: "the threads of a block deadlocked, at a barrier or a warp function "
    "that some never reach",
    WIRE["Fault.kArithmetic"]: "a handler divided an integer by zero",
    WIRE["Fault.kNoResources"]: "the host had no threads or memory left for the kernel",
    WIRE["Fault.kSplitWarp"]: "part of a warp reached a barrier and the rest had returned, which "
    "hangs a GPU",
    WIRE["Fault.kPastTheSize"]: "a handler wrote past the size of a Vector in its reply; resize it "
    "first",
}


def explain_fault(error: int) -> str:
    return _FAULTS[error]


def address_of(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def open_library(image: bytes) -> tuple[ctypes.CDLL, Resource]:
    """Each is a copy of its own, so that no two share their __device__ variables."""
    with tempfile.NamedTemporaryFile(prefix="ringkernel-", suffix=".so") as file:
        file.write(image)
        file.flush()
        library = ctypes.CDLL(file.name)
    return library, Resource(None, 0, 0, lambda: _ctypes.dlclose(library._handle))


def check_shared(size: int) -> None:
    if size > MAX_SHARED_BYTES:
        raise LaunchError(
            f"it needs {size:,} bytes of shared memory, and a block can have {MAX_SHARED_BYTES:,}"
        )


def seed() -> int:
    return int(os.environ.get("RINGKERNEL_CPU_SEED", "0"))
