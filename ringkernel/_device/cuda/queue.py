"""Ordinary launches on a GPU."""

import ctypes
import time

from ..._core.deadline import Deadline
from ..queue import BlasCall, Queue
from ..stopwatch import Stopwatch
from .context import CudaContext
from .cublas import Cublas
from .driver import call

# A sleep overshoots by an eighth of the wait so far, which would show in all but long launches.
SPIN_SECONDS = 0.02


class CudaQueue(Queue):
    def __init__(self, backend: CudaContext, cublas: Cublas) -> None:
        self._backend, self._cublas = backend, cublas
        self._stream = backend.take_stream(urgent=False)
        self._is_timed = False
        self._stopwatch: Stopwatch | None = None
        self._is_stopped = False

    def start_timing(self) -> None:
        self._is_timed = True

    @property
    def stream(self) -> int:
        """For a launch. Timing starts with the first, once its code has been loaded."""
        if self._is_timed and not self._stopwatch:
            self._stopwatch = self._backend.stopwatch(self._stream.handle)
        return self._stream.handle

    def launch(self, routine: int, shape: tuple[int, int, int], parameter: bytes) -> None:
        (blocks, threads, shared), pointer = shape, ctypes.c_char_p(parameter)
        sizes, stream = (blocks, 1, 1, threads, 1, 1, shared), self.stream
        with self._backend.driver():
            call("cuLaunchKernel", routine, *sizes, stream, ctypes.addressof(pointer), 0)

    def launch_blas(self, call: BlasCall) -> bool:
        return self._cublas.launch(call, self.stream)

    def wait(self, deadline: Deadline) -> bool:
        backend, stream = self._backend, self._stream.handle
        if self._stopwatch and not self._is_stopped:
            self._stopwatch.stop()
            self._is_stopped = True
        until = time.monotonic() + deadline.remaining(SPIN_SECONDS)
        while not (is_idle := backend.is_idle(stream)) and time.monotonic() < until:
            pass
        if not is_idle and not deadline.poll(lambda: backend.is_done("cuStreamQuery", stream)):
            return False
        self.seconds = self._stopwatch.read() if self._stopwatch else None
        backend.shelve(self._stream)
        return True
