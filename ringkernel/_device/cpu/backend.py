"""The CPU backend: the same device code, with a host thread for a block and fibers for threads."""

import ctypes
import mmap
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import _native
from ..._compiler import host
from ..._compiler.generate import ENTRY, Unit
from ..._core.code import Binary, Code
from ..._core.convert import Array
from ..._core.errors import BackendUnavailableError, CompileError, LaunchError
from ..._definitions.definition import DeviceLimits
from ..backend import CPU_DEVICE, Backend, LoadedCode, TooManyBlocksError
from ..load_spec import LoadSpec
from ..resource_cache import Resource, check_host_has, new_mapping
from ..room import MAX_KERNELS
from . import loader
from .image import CpuImage, CpuQueue

DEVICES = 8
MAX_BLOCKS = 64
MAX_PHASE_BLOCKS = 256  # Each is a host thread, even if they need not run together.


class CpuBackend(Backend):
    name = "cpu"
    multiprocessors = 2 * MAX_KERNELS
    limits = DeviceLimits(3, loader.MAX_SHARED_BYTES)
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
        return loader.explain_fault(error)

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

    def _load(self, spec: LoadSpec, resources: list[Resource]) -> LoadedCode:
        if isinstance(spec.code, str):
            raise LaunchError("PTX needs a GPU; on the CPU backend launch 'echo'")
        limit = MAX_PHASE_BLOCKS if spec.sync == "launches" else MAX_BLOCKS
        if spec.blocks > limit:
            raise TooManyBlocksError(
                f"the CPU backend runs up to {limit} blocks, not {spec.blocks:,}"
            )
        loader.check_shared(spec.shared_bytes)
        if not (image := spec.images.get("cpu")):
            image = _compile(spec.code, host.units_of(spec.link))
            spec.images["cpu"] = image
        library, resource = loader.open_library(image)
        resources.append(resource)
        entry = loader.address_of(library, ENTRY)
        return LoadedCode(_native.cpu_stream(entry, spec.shape, loader.seed()), 1, spec)

    def load_image(self, parts: Sequence[Code | Binary], debug: bool) -> CpuImage:
        return CpuImage(parts)

    def _load_routine(self, unit: Unit) -> int:
        return loader.address_of(loader.open_library(host.compile_library(unit))[0], ENTRY)

    def queue(self) -> CpuQueue:
        return CpuQueue()


def _compile(unit: Unit, linked: list[Unit]) -> bytes:
    """Checks for races are put in by the look of the code, which can mislead."""
    try:
        return host.compile_library(unit, *linked)
    except CompileError as error:
        if not unit.check_locations:
            raise
        plainer = replace(unit, options=(*unit.options, "-DRK_WITHOUT_RACES"))
        image = host.compile_library(plainer, *linked)
        warnings.warn(f"checked mode cannot look for races in this actor:\n{error}", stacklevel=2)
        return image
