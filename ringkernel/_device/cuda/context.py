"""The way to the driver: the half of the CUDA backend that images, queues and stopwatches use."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ... import _native
from ..._core.deadline import Deadline
from ..._core.errors import (
    BackendUnavailableError,
    DeviceFaultError,
    KernelTimeoutError,
    LaunchError,
)
from ..backend import STALL_SECONDS, Backend
from ..resource_cache import Resource, ResourceCache
from .driver import OLDEST, DriverError, api, call, explain, function_attribute, in_context
from .properties import query_device

OLDEST_ARCHITECTURE = 70
LOAD_PATIENCE = 10.0
STREAMS_AT_ONCE = {True: 16, False: 4}  # By whether they are urgent.

# In the order of CudaDriver in stream.h.
_NATIVE_FUNCTIONS = (
    "cuLaunchKernel",
    "cuLaunchCooperativeKernel",
    "cuMemcpyDtoDAsync",
    "cuStreamQuery",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuThreadExchangeStreamCaptureMode",
    "cuFuncSetAttribute",
)
# The errors after which no context of the process works again.
_FATAL = frozenset({214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})


class CudaContext(Backend):
    def __init__(self, ordinal: int) -> None:
        super().__init__()
        self._new_streams = ResourceCache()  # Never used yet, and never trimmed.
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
            self._make_streams(urgent=False)
        except (DriverError, DeviceFaultError, LaunchError) as error:
            raise BackendUnavailableError(f"GPU {ordinal} does not work: {error}") from error
        self.spare_events: list[Any] = []
        self._asker = _native.cuda_stream(
            self._functions, int(self._context), (0, 0), 0, (0, 0, 0), False, False
        )

    def explain_fault(self, error: int) -> str:
        lasting = "; any kernel of this process may be the cause, and CUDA needs a new process"
        return explain(error) + lasting * (error in _FATAL and not self.has_successor)

    @contextlib.contextmanager
    def driver(self) -> Iterator[None]:
        try:
            with in_context(self._context):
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

    def is_done(self, query: str, handle: Any) -> bool:
        with self.driver():
            (result,) = getattr(api(), query)(handle)
            if result and result != api().CUresult.CUDA_ERROR_NOT_READY:
                raise DriverError(query, int(result))
        return not result

    def is_idle(self, stream: int) -> bool:
        return _native.stream_is_idle(self._asker, stream)

    def take_stream(self, *, urgent: bool = True) -> Resource:
        """A kernel's is urgent: it must not queue behind the blocks of an ordinary launch."""
        key = "stream", urgent
        while not (stream := self.spares.take(key) or self._new_streams.take(key)):
            self._make_streams(urgent)
        return stream

    def _make_streams(self, urgent: bool) -> None:
        """Now and then the driver needs an idle GPU to make one, so a pause makes several."""
        with contextlib.ExitStack() as stack:
            count = 1
            with contextlib.suppress(KernelTimeoutError):
                if not self._busy_residents():
                    stack.enter_context(self.residents.paused(STALL_SECONDS))
                    count = STREAMS_AT_ONCE[urgent]
            with self.driver():
                lowest, highest = call("cuCtxGetStreamPriorityRange")
                flags = api().CUstream_flags.CU_STREAM_NON_BLOCKING
                for _ in range(count):
                    made = call("cuStreamCreateWithPriority", flags, highest if urgent else lowest)
                    free = self._freeing("cuStreamDestroy", made)
                    self._new_streams.put(Resource(("stream", urgent), int(made), 0, free))

    def allow_all_shared(self, function: Any) -> int:
        """Returns how much dynamic shared memory a launch of the function can then have."""
        room = self.device.max_shared_bytes - function_attribute(function, "SHARED_SIZE_BYTES")
        which = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, which, room)
        return room

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Loading waits for an idle GPU. Stepping aside makes that wait short, and finite."""
        if not Deadline(LOAD_PATIENCE).poll(lambda: not self._busy_residents()):
            raise LaunchError(
                "new code can be loaded only on an idle GPU, and a handler has not returned in "
                f"each of the kernels {self._busy_residents()}"
            )
        try:
            with self.driver(), self.residents.paused(LOAD_PATIENCE):
                self.spares.free_spent()
                yield
        except KernelTimeoutError as error:
            raise LaunchError(f"new code can be loaded only on an idle GPU, and {error}") from None

    def make_room_for_stacks(self, function: Any) -> None:
        """While loading. Left to a first launch, this too would wait for an idle GPU."""
        stack = api().CUlimit.CU_LIMIT_STACK_SIZE
        needed = function_attribute(function, "LOCAL_SIZE_BYTES")
        if needed > call("cuCtxGetLimit", stack):
            call("cuCtxSetLimit", stack, needed)
