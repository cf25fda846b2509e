"""The CUDA backend. It shares the device's primary context with PyTorch, CuPy and JAX."""

import contextlib
import dataclasses
import hashlib
import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._code import Binary, Code
from .._compiler import nvrtc
from .._compiler.elf import Symbol, own_variables
from .._compiler.link import link
from .._compiler.source import ENTRY, Unit
from .._convert import Array
from .._deadline import Deadline
from .._definitions import Room
from .._errors import BackendUnavailableError, DeviceFaultError, KernelTimeoutError, LaunchError
from .base import Backend, Program, TooManyBlocksError
from .blueprint import Blueprint
from .cublas import Cublas
from .cuda_device import query_device
from .cuda_driver import (
    OLDEST,
    DriverError,
    api,
    as_guest,
    call,
    explain,
    format_version,
    function_attribute,
)
from .cuda_module import CudaImage
from .cuda_queue import CudaQueue
from .stock import Resource, new_mapping
from .stopwatch import CudaStopwatch

OLDEST_ARCHITECTURE = 70
LOAD_PATIENCE = 10.0
# A copy from pageable memory keeps other threads, and so the keeper, out of the driver.
COPY_BYTES = 1 << 20
MAX_RESTORED_BYTES = 1 << 20

# In the order of CudaDriver in stream.h.
_NATIVE_FUNCTIONS = (
    "cuLaunchKernel",
    "cuLaunchCooperativeKernel",
    "cuMemcpyDtoDAsync",
    "cuStreamQuery",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuThreadExchangeStreamCaptureMode",
)
# The errors after which no context of the process works again.
_FATAL = frozenset({214, 700, 702, 710, 714, 715, 716, 717, 718, 719})


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        try:
            if ordinal >= (count := call("cuDeviceGetCount")):
                raise BackendUnavailableError(f"there is no GPU {ordinal}: {count} can be seen")
            self.device = device = query_device(ordinal)
            if device.architecture < OLDEST_ARCHITECTURE or not device.mapped_memory:
                raise BackendUnavailableError(
                    f"{device.name} (sm_{device.architecture}) is too old: ringkernel needs "
                    f"sm_{OLDEST_ARCHITECTURE} or later, with mapped host memory"
                )
            self._context = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))
            self._functions = [
                int(call("cuGetProcAddress", name.encode(), OLDEST, 0)[0])
                for name in _NATIVE_FUNCTIONS
            ]
            self._copy_stream = self.take_stream().handle
        except (DriverError, DeviceFaultError, LaunchError) as error:
            raise BackendUnavailableError(f"GPU {ordinal} does not work: {error}") from error
        self.multiprocessors = device.multiprocessors
        self.room = Room(device.grid_blocks(), device.max_shared_bytes)
        self.automatic_sync = device.automatic_sync()
        self.dlpack_device = (2, ordinal)
        self.spare_events: list[Any] = []
        self._peers: set[Backend] = set()
        self.cublas = Cublas(self)
        self._asker = _native.cuda_stream(
            self._functions, int(self._context), 0, 0, (0, 0, 0), False
        )
        # Loaded now to keep it out of the first launch. PTX runs without it.
        with contextlib.suppress(BackendUnavailableError):
            nvrtc.load()

    def describe(self) -> dict[str, Any]:
        driver = format_version(call("cuDriverGetVersion"))
        return dataclasses.asdict(self.device) | {"driver_cuda_version": driver}

    def automatic_mode(self) -> tuple[str, str]:
        return self.device.automatic_mode()

    def explain_fault(self, error: int) -> str:
        lasting = "; any kernel of this process may be the cause, and CUDA needs a new process"
        return explain(error) + lasting * (error in _FATAL and not self.has_successor)

    @contextlib.contextmanager
    def driver(self) -> Iterator[None]:
        try:
            with as_guest(self._context):
                yield
        except DriverError as error:
            if error.code in _FATAL:
                raise DeviceFaultError(self.explain_fault(error.code)) from error
            raise LaunchError(str(error)) from error

    def _freeing(self, name: str, handle: Any) -> Callable[[], None]:
        def free() -> None:
            # After a fault nothing can be freed, and nothing needs to be.
            with contextlib.suppress(DeviceFaultError), self.driver():
                call(name, handle)

        return free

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

    def is_done(self, query: str, handle: Any) -> bool:
        with self.driver():
            (result,) = getattr(api(), query)(handle)
            if result and result != api().CUresult.CUDA_ERROR_NOT_READY:
                raise DriverError(query, int(result))
        return not result

    def is_idle(self, stream: int) -> bool:
        return _native.stream_is_idle(self._asker, stream)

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

    def take_stream(self, *, urgent: bool = True) -> Resource:
        """A successor is urgent: it must not queue behind the blocks of an ordinary launch."""
        if spare := self._stock.take(key := ("stream", urgent)):
            return spare
        with self.driver():
            lowest, highest = call("cuCtxGetStreamPriorityRange")
            flags = api().CUstream_flags.CU_STREAM_NON_BLOCKING
            stream = call("cuStreamCreateWithPriority", flags, highest if urgent else lowest)
        return Resource(key, int(stream), 0, self._freeing("cuStreamDestroy", stream))

    def _load(self, blueprint: Blueprint, resources: list[Resource]) -> Program:
        device, source = self.device, blueprint.code
        device.check(blueprint)
        if (target := f"sm_{device.architecture}") in blueprint.images:
            image = blueprint.images[target]
        elif isinstance(source, str):
            image = source.encode() + b"\0"
        elif blueprint.link:
            image = link([source, *blueprint.link], device.architecture)[0].data
        else:
            image = nvrtc.compile_cubin(source, device.architecture)
        blueprint.images[target] = image
        key = hashlib.sha256(image).digest()
        variables = [] if isinstance(source, str) else own_variables(image)
        with self.driver():
            resources.append(
                code := self._stock.take(key) or self._new_function(image, key, variables)
            )
            for address, data in code.initial if code.reused else ():
                self.write(address, np.frombuffer(data, "u1"))
            resources.append(stream := self.take_stream())
            blocks_per_multiprocessor = self._fit(api().CUfunction(code.handle), blueprint)
        shape = blueprint.shape
        cooperative = blueprint.sync == "cooperative" and (
            blueprint.persistent or blueprint.blocks > 1
        )
        native = _native.cuda_stream(
            self._functions, int(self._context), stream.handle, code.handle, shape, cooperative
        )
        return Program(native, blocks_per_multiprocessor, blueprint)

    def load_image(self, parts: Sequence[Code | Binary], debug: bool) -> CudaImage:
        return CudaImage(self, parts, debug)

    def _load_routine(self, unit: Unit) -> int:
        handle = self._new_function(
            nvrtc.compile_cubin(unit, self.device.architecture), None
        ).handle
        with self.driver():
            self.allow_all_shared(api().CUfunction(handle))
        return handle

    def allow_all_shared(self, function: Any) -> int:
        """Returns how much dynamic shared memory a launch of the function can then have."""
        room = self.device.max_shared_bytes - function_attribute(function, "SHARED_SIZE_BYTES")
        which = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, which, room)
        return room

    def queue(self) -> CudaQueue:
        return CudaQueue(self)

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Loading waits for an idle GPU. Stepping aside makes that wait short, and finite."""
        if not Deadline(LOAD_PATIENCE).poll(lambda: not self._busy_tenants()):
            raise LaunchError(
                "new code can be loaded only on an idle GPU, and a handler has not returned in "
                f"each of the kernels {self._busy_tenants()}"
            )
        try:
            with self.driver(), self.tenants.paused(LOAD_PATIENCE):
                self._stock.free_spent()
                yield
        except KernelTimeoutError as error:
            raise LaunchError(f"new code can be loaded only on an idle GPU, and {error}") from None

    def make_room_for_stacks(self, function: Any) -> None:
        """While loading. Left to a first launch, this too would wait for an idle GPU."""
        stack = api().CUlimit.CU_LIMIT_STACK_SIZE
        needed = function_attribute(function, "LOCAL_SIZE_BYTES")
        if needed > call("cuCtxGetLimit", stack):
            call("cuCtxSetLimit", stack, needed)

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

    def _fit(self, function: Any, blueprint: Blueprint) -> int:
        """How many of the blocks a multiprocessor holds. Raises unless all of them fit."""
        shared = blueprint.shared_bytes + function_attribute(function, "SHARED_SIZE_BYTES")
        self.device.check_shared(shared)
        which = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, which, blueprint.shared_bytes)
        occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        each = int(call(occupancy, function, blueprint.threads, blueprint.shared_bytes))
        if (1 if blueprint.sync == "launches" else blueprint.blocks) > each * self.multiprocessors:
            registers = function_attribute(function, "NUM_REGS")
            raise TooManyBlocksError(
                f"{self.device.name} holds {each * self.multiprocessors:,} blocks of "
                f"{blueprint.threads} threads with {registers} registers each "
                f"and {shared:,} bytes of shared memory, not {blueprint.blocks:,}"
            )
        return each
