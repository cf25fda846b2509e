"""Times work on a stream, by the GPU's own clock."""

from typing import Any, Self

from ..._core.deadline import Deadline
from ..._device.backend import Backend
from ..._device.stopwatch import Stopwatch


class Timer:
    """Times what a stream is given inside a `with` block. `Runtime.timer` makes one."""

    def __init__(self, backend: Backend, stream: Any) -> None:
        self._backend, self._stream = backend, _handle_of(stream)
        self._running: Stopwatch | None = None
        self._stopped: Stopwatch | None = None
        self._seconds: float | None = None

    def __enter__(self) -> Self:
        if self._running:
            raise RuntimeError("this timer is running already")
        self._stopped = self._seconds = None
        self._running = self._backend.stopwatch(self._stream)
        return self

    def __exit__(self, *_: object) -> None:
        assert self._running
        self._stopped, self._running = self._running, None
        self._stopped.stop()

    @property
    def seconds(self) -> float:
        """Waits until the stream has finished what the block gave it."""
        if stopwatch := self._stopped:
            Deadline(None).poll(lambda: stopwatch.read() is not None, spin=True)
            self._seconds, self._stopped = stopwatch.read(), None
        if self._seconds is None:
            raise RuntimeError("a timer has a time once its `with` block has ended")
        return self._seconds

    def __repr__(self) -> str:
        seconds = self._stopped.read() if self._stopped else self._seconds
        return "<Timer with no time yet>" if seconds is None else f"<Timer of {seconds:.6f} s>"


def _handle_of(stream: Any) -> int:
    if stream is None:
        return 0
    if protocol := getattr(stream, "__cuda_stream__", None):
        return int((protocol() if callable(protocol) else protocol)[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, int) or handle < 0:
        raise TypeError(f"stream must be a library's stream, its handle or None, not {stream!r}")
    return handle
