"""The library's own ordinary launches on a GPU."""

import ctypes
import time
from typing import TYPE_CHECKING

from .cuda_driver import call
from .queue import BlasCall, Queue
from .tenants import Deadline

if TYPE_CHECKING:
    from .cuda import CudaBackend

# A sleep overshoots by an eighth of the wait so far, which would show in all but long launches.
SPIN_SECONDS = 0.02


class CudaQueue(Queue):
    def __init__(self, backend: "CudaBackend") -> None:
        self._backend = backend
        self._stream = backend.take_stream(urgent=False)

    def launch(self, routine: int, shape: tuple[int, int, int], parameter: bytes) -> None:
        (blocks, threads, shared), pointer = shape, ctypes.c_char_p(parameter)
        sizes, stream = (blocks, 1, 1, threads, 1, 1, shared), self._stream.handle
        with self._backend.driver():
            call("cuLaunchKernel", routine, *sizes, stream, ctypes.addressof(pointer), 0)

    def launch_blas(self, call: BlasCall) -> bool:
        return self._backend.cublas.launch(call, self._stream.handle)

    def wait(self, deadline: Deadline) -> bool:
        backend, stream = self._backend, self._stream.handle
        until = time.monotonic() + deadline.remaining(SPIN_SECONDS)
        while not (is_idle := backend.is_idle(stream)) and time.monotonic() < until:
            pass
        if not is_idle and not deadline.poll(lambda: backend.is_done("cuStreamQuery", stream)):
            return False
        backend.shelve(self._stream)
        return True
