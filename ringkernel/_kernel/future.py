"""The future of one message."""

import asyncio
import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Generator
from typing import Any

from .._core.deadline import Deadline
from .._native import Ticket
from . import aio

_Standard = concurrent.futures.Future
_lock = threading.RLock()


class Future(Ticket, concurrent.futures.Future[Any]):
    """A concurrent.futures.Future that can also be awaited.

    `result`, `exception` and `done` go straight to the ring. The standard future's lock and lists
    cost more than a message does, so they are made only when callbacks, `wait` or `as_completed`
    first ask for them. From then on the kernel's callback thread completes the standard half.
    """

    def _make_standard_half(self) -> None:
        kernel, sequence = self._origin()
        done = self.done()
        with _lock:
            first = "_condition" not in vars(self)
            if first:
                standard: concurrent.futures.Future[Any] = _Standard()
                standard.set_running_or_notify_cancel()
                vars(self).update(vars(standard))
        if first and done:
            self._complete()
        elif first:
            kernel._callbacks.watch(sequence, self._complete)

    def _complete(self) -> None:
        if error := self.exception():
            _Standard.set_exception(self, error)
        else:
            _Standard.set_result(self, self.result())

    def cancel(self) -> bool:
        """An accepted message is never withdrawn, so this does nothing and returns False."""
        return False

    def cancelled(self) -> bool:
        return False

    def running(self) -> bool:
        return not self.done()

    def __await__(self) -> Generator[Any, None, Any]:
        if not self.done():
            yield from aio.finished(self, Deadline(None)).__await__()
        return self.result()

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        # asyncio.wait takes this for one of its own futures, whose callbacks run in the loop.
        if getattr(fn, "__module__", None) != "asyncio.tasks":
            return super().add_done_callback(fn)
        loop, (kernel, sequence) = asyncio.get_running_loop(), self._origin()
        undo = vars(self).setdefault("_in_loops", {})

        def call_unless_removed() -> None:
            if undo.pop(fn, None):
                fn(self)

        deliver = functools.partial(aio.from_any_thread, loop, call_unless_removed)
        undo[fn] = kernel._callbacks.watch(sequence, deliver)
        return None

    def remove_done_callback(self, fn: Callable[[Any], object]) -> int:
        """For asyncio.wait's callbacks."""
        if unwatch := vars(self).get("_in_loops", {}).pop(fn, None):
            unwatch()
        return int(bool(unwatch))

    def __repr__(self) -> str:
        kernel, sequence = self._origin()
        state = "pending" if not self.done() else "failed" if self.exception() else "finished"
        return f"<Future of message {sequence} to kernel {kernel.name!r}, {state}>"


class _OnDemand:
    """An attribute of the standard half. A `__getattr__` would slow every method's lookup."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, future: Future | None, kind: object = None) -> Any:
        if future is None:
            return self
        future._make_standard_half()
        return vars(future)[self._name]


for _name in vars(_Standard()):
    setattr(Future, _name, _OnDemand(_name))


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
