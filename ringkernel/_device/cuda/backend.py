"""The CUDA backend. It shares the device's primary context with PyTorch, CuPy and JAX."""

import contextlib
import ctypes
import dataclasses
import hashlib
import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import _native
from ..._compiler import nvrtc
from ..._compiler.elf import Symbol, own_variables
from ..._compiler.generate import ENTRY, Unit
from ..._compiler.link import link
from ..._core.code import Binary, Code
from ..._core.convert import Array
from ..._core.deadline import Deadline
from ..._core.errors import (
    BackendUnavailableError,
)
from ..._definitions.definition import DeviceLimits
from ..backend import Backend, LoadedCode, TooManyBlocksError
from ..load_spec import LoadSpec
from ..resource_cache import Resource, new_mapping
from .context import CudaContext
from .cublas import Cublas
from .driver import (
    DriverError,
    api,
    call,
    format_version,
    function_attribute,
)
from .image import CudaImage
from .queue import CudaQueue
from .stopwatch import CudaStopwatch

# A copy from pageable memory keeps other threads, and so the keeper, out of the driver.
COPY_BYTES = 1 << 20
MAX_RESTORED_BYTES = 1 << 20


class CudaBackend(CudaContext):
    name = "cuda"

    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        device = self.device
        self.multiprocessors = device.multiprocessors
        self.limits = DeviceLimits(
            self.leaving_room(device.multiprocessors),
            device.max_shared_bytes,
            has_tensor_cores=device.architecture >= 80,
        )
        self.automatic_sync = device.automatic_sync()
        self.dlpack_device = (2, ordinal)
        self._peers: set[Backend] = set()
        self.cublas = Cublas(self)
        # Loaded now to keep it out of the first launch. PTX runs without it.
        with contextlib.suppress(BackendUnavailableError):
            nvrtc.load()

    def describe(self) -> dict[str, Any]:
        driver = format_version(call("cuDriverGetVersion"))
        return dataclasses.asdict(self.device) | {"driver_cuda_version": driver}

    def automatic_mode(self) -> tuple[str, str]:
        return self.device.automatic_mode()

    def _transfer(self, name: str, *arguments: Any) -> None:
        with self.driver():
            call(name, *arguments, self._copy_stream)
            call("cuStreamSynchronize", self._copy_stream)

    def _write(self, address: int, data: Array) -> None:
        start = data.ctypes.data
        for at in range(0, data.nbytes, COPY_BYTES):
            size = min(COPY_BYTES, data.nbytes - at)
            self._transfer("cuMemcpyHtoDAsync", address + at, start + at, size)

    def _read(self, address: int, size: int) -> memoryview:
        data = np.empty(size, "u1")
        self._transfer("cuMemcpyDtoHAsync", data.ctypes.data, address, size)
        return data.data

    def zero(self, address: int, size: int) -> None:
        self._transfer("cuMemsetD8Async", address, 0, size)

    def reaches(self, other: Backend) -> bool:
        assert isinstance(other, CudaBackend)
        if other is self:
            return True
        ordinals = self.dlpack_device[1], other.dlpack_device[1]
        with self.driver():
            if not call("cuDeviceCanAccessPeer", *(call("cuDeviceGet", n) for n in ordinals)):
                return False
        if other not in self._peers:
            with self.loading(), other.loading(), self.driver():
                (result,) = api().cuCtxEnablePeerAccess(other._context, 0)
            if result and result != api().CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED:
                return False
            self._peers.add(other)
        return True

    def stopwatch(self, stream: int) -> CudaStopwatch:
        return CudaStopwatch(self, stream)

    @contextlib.contextmanager
    def spare_stream(self) -> Iterator[int]:
        stream = self.take_stream()
        try:
            yield stream.handle
        finally:
            if not self.is_done("cuStreamQuery", stream.handle):
                stream.key = None
            self.shelve(stream)

    def await_stream(self, stream: int, deadline: Deadline) -> bool:
        # The stream itself might never be idle, if other threads keep it busy.
        with self.driver():
            event = call("cuEventCreate", api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            with self.driver():
                call("cuEventRecord", event, stream)
            return deadline.poll(lambda: self.is_done("cuEventQuery", event), spin=True)
        finally:
            self._freeing("cuEventDestroy", event)()

    def cuda_device_of(self, address: int) -> int:
        if address == 0:  # An empty array.
            return self.dlpack_device[1]
        which = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        with self.driver():
            failed, ordinal = api().cuPointerGetAttribute(which, address)
        if failed:
            raise BufferError("CUDA does not know its address")
        return int(ordinal)

    def _new_memory(self, size: int) -> Resource:
        size = min(size, 1 << 62)
        with self.driver():
            failed, address = api().cuMemAlloc(size)
            if failed == api().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                self.trim()
                failed, address = api().cuMemAlloc(size)
            if failed == api().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                free, _ = call("cuMemGetInfo")
                raise MemoryError(f"{size:,} bytes were asked for, and the GPU has {free:,} free")
            if failed:
                raise DriverError("cuMemAlloc", int(failed))
        return Resource(("memory", size), int(address), size, self._freeing("cuMemFree", address))

    def _new_mapped(self, kind: str, size: int, file: int | None = None) -> Resource:
        mapping, address = new_mapping(kind, size, file)
        flags = api().CU_MEMHOSTREGISTER_DEVICEMAP | api().CU_MEMHOSTREGISTER_PORTABLE
        with self.driver():
            call("cuMemHostRegister", address, size, flags)
            on_device = int(call("cuMemHostGetDevicePointer", address, 0))

        def free() -> None:
            self._freeing("cuMemHostUnregister", address)()
            mapping.madvise(mmap.MADV_REMOVE)  # A terminated kernel's handle may keep it mapped.

        return Resource((kind, size), on_device, size, free, mapping)

    def _load(self, spec: LoadSpec, resources: list[Resource]) -> LoadedCode:
        device, source = self.device, spec.code
        device.check(spec)
        if (target := f"sm_{device.architecture}") in spec.images:
            image = spec.images[target]
        elif isinstance(source, str):
            image = source.encode() + b"\0"
        elif spec.link:
            image = link([source, *spec.link], device.architecture, acts_as=device.acts_as)[0].data
        else:
            image = self._compile(source)
        spec.images[target] = image
        key = hashlib.sha256(image).digest()
        variables = [] if isinstance(source, str) else own_variables(image)
        with self.driver():
            resources.append(
                code := self.spares.take(key) or self._new_function(image, key, variables)
            )
            for address, data in code.initial if code.reused else ():
                self.write(address, np.frombuffer(data, "u1"))
            resources.append(stream := self.take_stream())
            if spec.may_overlap:
                resources.append(self.take_stream())
            blocks_per_multiprocessor = self._fit(api().CUfunction(code.handle), spec)
        shape = spec.shape
        cooperative = spec.sync == "cooperative" and (spec.persistent or spec.blocks > 1)
        native = _native.cuda_stream(
            self._functions,
            int(self._context),
            (stream.handle, resources[-1].handle),
            code.handle,
            shape,
            cooperative,
            device.wsl2,
        )
        return LoadedCode(native, blocks_per_multiprocessor, spec)

    def _compile(self, unit: Unit) -> bytes:
        if not self.device.acts_as:
            return nvrtc.compile_cubin(unit, self.device.architecture)
        ptx = nvrtc.compile_for_jit(unit, self.device.acts_as)
        with self.driver():
            state = call("cuLinkCreate", 0, [], [])
            try:
                kind = api().CUjitInputType.CU_JIT_INPUT_PTX
                call("cuLinkAddData", state, kind, ptx, len(ptx), b"actor", 0, [], [])
                address, size = call("cuLinkComplete", state)
                return ctypes.string_at(int(address), size)
            finally:
                call("cuLinkDestroy", state)

    def load_image(self, parts: Sequence[Code | Binary], debug: bool) -> CudaImage:
        return CudaImage(self, parts, debug)

    def _load_routine(self, unit: Unit) -> int:
        handle = self._new_function(self._compile(unit), None).handle
        with self.driver():
            self.allow_all_shared(api().CUfunction(handle))
        return handle

    def queue(self) -> CudaQueue:
        return CudaQueue(self, self.cublas)

    def _new_function(
        self, image: bytes, key: bytes | None, variables: Sequence[Symbol] = ()
    ) -> Resource:
        """Code can be used again only if its variables can be made to start afresh."""
        with self.loading():
            module = call("cuModuleLoadData", image)
            function = call("cuModuleGetFunction", module, ENTRY.encode())
            self.make_room_for_stacks(function)
            found = [api().cuModuleGetGlobal(module, each.name.encode()) for each in variables]
        code = Resource(None, int(function), len(image), self._freeing("cuModuleUnload", module))
        size = sum(each.size for each in variables)
        if size <= MAX_RESTORED_BYTES and not any(failed for failed, _, _ in found):
            code.initial = [(int(at), self.read(int(at), count)) for _, at, count in found]
            code.key, code.size = key, code.size + size
        return code

    def _fit(self, function: Any, spec: LoadSpec) -> int:
        """How many of the blocks a multiprocessor holds. Raises unless all of them fit."""
        shared = spec.shared_bytes + function_attribute(function, "SHARED_SIZE_BYTES")
        self.device.check_shared(shared)
        which = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, which, spec.shared_bytes)
        occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        each = int(call(occupancy, function, spec.threads, spec.shared_bytes))
        each = self.device.blocks_that_fit(each, spec.threads, shared)
        if (1 if spec.sync == "launches" else spec.blocks) > each * self.multiprocessors:
            registers = function_attribute(function, "NUM_REGS")
            raise TooManyBlocksError(
                f"{self.device.name} holds {each * self.multiprocessors:,} blocks of "
                f"{spec.threads} threads with {registers} registers each "
                f"and {shared:,} bytes of shared memory, not {spec.blocks:,}"
            )
        return each
