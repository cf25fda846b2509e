"""The time between two places in a CUDA stream."""

import weakref
from typing import Any

from ..stopwatch import Stopwatch
from .context import CudaContext
from .driver import api, call


class CudaStopwatch(Stopwatch):
    def __init__(self, backend: CudaContext, stream: int) -> None:
        self._backend, self._stream = backend, stream
        with backend.driver():
            self._events = [self._take_event(), self._take_event()]
            # An event can be recorded again even if its stream has not reached it yet.
            weakref.finalize(self, backend.spare_events.extend, self._events).atexit = False
            call("cuEventRecord", self._events[0], stream)

    def _take_event(self) -> Any:
        try:
            return self._backend.spare_events.pop()
        except IndexError:
            return call("cuEventCreate", api().CUevent_flags.CU_EVENT_DEFAULT)

    def stop(self) -> None:
        with self._backend.driver():
            call("cuEventRecord", self._events[1], self._stream)

    def read(self) -> float | None:
        if not self._backend.is_done("cuEventQuery", self._events[1]):
            return None
        with self._backend.driver():
            return float(call("cuEventElapsedTime", *self._events)) / 1e3
