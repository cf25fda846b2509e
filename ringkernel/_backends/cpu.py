"""The CPU backend: the same device code, with a host thread for a block and fibers for threads."""

import _ctypes
import ctypes
import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _native
from .._code import Binary, Code
from .._compiler import host
from .._compiler.source import ENTRY, Unit
from .._convert import Array
from .._definitions import Room
from .._errors import BackendUnavailableError, LaunchError
from .base import CPU_DEVICE, MAX_KERNELS, Backend, Program, TooManyBlocksError
from .blueprint import Blueprint
from .cpu_module import CpuImage, CpuQueue, address_of
from .stock import Resource, check_host_has, new_mapping

# The most that any GPU gives, so that what is refused here could not have run there.
MAX_SHARED_BYTES = 227 << 10
DEVICES = 8
MAX_BLOCKS = 64
MAX_RELAY_BLOCKS = 256  # Each is a host thread, even if they need not run together.

# By Fault in cuda_src/cpu/abi.h.
_FAULTS = {
    1: "a handler used an illegal address",
    2: "a handler trapped or failed an assertion",
    3: "the threads of a block deadlocked, at a barrier or a warp function that some never reach",
    4: "a handler divided an integer by zero",
    5: "the host had no threads or memory left for the kernel",
    6: "part of a warp reached a barrier and the rest had returned, which hangs a GPU",
    7: "a handler wrote past the size of a Vector in its reply; resize it first",
}


class CpuBackend(Backend):
    name = "cpu"
    multiprocessors = 2 * MAX_KERNELS
    room = Room(3, MAX_SHARED_BYTES)
    automatic_sync = "cooperative"
    dlpack_device = CPU_DEVICE

    def __init__(self, device: int) -> None:
        if device >= DEVICES:
            raise BackendUnavailableError(f"the CPU backend has {DEVICES} devices, and no {device}")
        super().__init__()
        _, self._compiler = host.compiler()

    def describe(self) -> dict[str, Any]:
        return {"name": f"CPU ({os.uname().machine})", "compiler": self._compiler}

    def automatic_mode(self) -> tuple[str, str]:
        return "persistent", "the CPU backend can keep a kernel running"

    def explain_fault(self, error: int) -> str:
        return _FAULTS[error]

    def _write(self, address: int, data: Array) -> None:
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def _read(self, address: int, size: int) -> memoryview:
        data = np.empty(size, "u1")
        ctypes.memmove(data.ctypes.data, address, size)
        return data.data

    def zero(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def reaches(self, other: Backend) -> bool:
        return True

    def _new_memory(self, size: int) -> Resource:
        check_host_has(size)
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        address = np.frombuffer(memory, "u1").ctypes.data
        return Resource(("memory", size), address, size, memory.close)

    def _new_mapped(self, kind: str, size: int, file: int | None = None) -> Resource:
        mapping, address = new_mapping(kind, size, file)
        return Resource(
            (kind, size), address, size, lambda: mapping.madvise(mmap.MADV_REMOVE), mapping
        )

    def _load(self, blueprint: Blueprint, resources: list[Resource]) -> Program:
        if isinstance(blueprint.code, str):
            raise LaunchError("PTX needs a GPU; on the CPU backend launch 'echo'")
        limit = MAX_RELAY_BLOCKS if blueprint.sync == "launches" else MAX_BLOCKS
        if blueprint.blocks > limit:
            raise TooManyBlocksError(
                f"the CPU backend runs up to {limit} blocks, not {blueprint.blocks:,}"
            )
        self.check_shared(blueprint.shared_bytes)
        if not (image := blueprint.images.get("cpu")):
            image = host.compile_library(blueprint.code, *host.units_of(blueprint.link))
            blueprint.images["cpu"] = image
        library, resource = self.open_library(image)
        resources.append(resource)
        entry = address_of(library, ENTRY)
        return Program(_native.cpu_stream(entry, blueprint.shape, self.seed()), 1, blueprint)

    def load_image(self, parts: Sequence[Code | Binary], debug: bool) -> CpuImage:
        return CpuImage(self, parts)

    def _load_routine(self, unit: Unit) -> int:
        return address_of(self.open_library(host.compile_library(unit))[0], ENTRY)

    def queue(self) -> CpuQueue:
        return CpuQueue(self)

    def open_library(self, image: bytes) -> tuple[ctypes.CDLL, Resource]:
        """Each is a copy of its own, so that no two share their __device__ variables."""
        with tempfile.NamedTemporaryFile(prefix="ringkernel-", suffix=".so") as file:
            file.write(image)
            file.flush()
            library = ctypes.CDLL(file.name)
        return library, Resource(None, 0, 0, lambda: _ctypes.dlclose(library._handle))

    def check_shared(self, size: int) -> None:
        if size > MAX_SHARED_BYTES:
            raise LaunchError(
                f"it needs {size:,} bytes of shared memory, and a block can have "
                f"{MAX_SHARED_BYTES:,}"
            )

    def seed(self) -> int:
        return int(os.environ.get("RINGKERNEL_CPU_SEED", "0"))
