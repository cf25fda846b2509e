"""The future of an order, and the thread that runs futures' callbacks."""

import asyncio
import concurrent.futures
import functools
import operator
import queue
import threading
from collections.abc import Callable, Generator
from typing import Any

from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError
from .._kernel.aio import from_any_thread
from .._kernel.recipient import log


def bounded(timeout: float | None) -> float | None:
    """None in place of a timeout that is too long for a lock."""
    if timeout is None:
        return None
    Deadline(timeout)  # Checks it.
    return timeout if timeout < threading.TIMEOUT_MAX / 2 else None


class Errands:
    """Runs functions in turn. A callback that waited on a link's own thread would wait for ever.

    `add` is safe in a finalizer.
    """

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self.add = self._queue.put
        threading.Thread(target=self._run, name="ringkernel-errands", daemon=True).start()

    def _run(self) -> None:
        while errand := self._queue.get():
            try:
                errand()
            except Exception:
                log.exception("a callback raised")
            del errand

    def close(self) -> None:
        self._queue.put(None)


class _Condition(threading.Condition):
    """Entered and left with no Python code, in which Ctrl-C could leave it locked.

    A link's thread would then wait for ever to set the future's result.
    """

    __enter__ = property(operator.attrgetter("_lock.__enter__"))
    __exit__ = property(operator.attrgetter("_lock.__exit__"))


class Future(concurrent.futures.Future[Any]):
    """A concurrent.futures.Future that can also be awaited."""

    _is_heeded = False

    def __init__(self, about: str, errands: Errands, handle: object) -> None:
        super().__init__()
        self._condition.__class__ = _Condition
        self._about, self._errands = about, errands
        self._handle = handle  # A kernel with no name lasts as long as its futures.
        self.set_running_or_notify_cancel()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            error = super().exception(bounded(timeout))
        except TimeoutError:
            raise KernelTimeoutError(
                f"{self._about}: no reply within {timeout:g} s", self
            ) from None
        self._is_heeded = True
        return error

    def result(self, timeout: float | None = None) -> Any:
        if error := self.exception(timeout):
            raise error
        return self._result

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        # asyncio.wait takes this for one of its own futures, whose callbacks run in the loop.
        if getattr(fn, "__module__", None) == "asyncio.tasks":
            loop, wanted = asyncio.get_running_loop(), vars(self).setdefault("_in_loops", set())
            wanted.add(fn)
            super().add_done_callback(
                lambda _: from_any_thread(loop, lambda: fn(self) if fn in wanted else None)
            )
        elif self.done():
            super().add_done_callback(fn)
        else:
            errands = self._errands
            super().add_done_callback(lambda done: errands.add(functools.partial(fn, done)))

    def remove_done_callback(self, fn: Callable[[Any], object]) -> int:
        """For asyncio.wait's callbacks."""
        wanted = vars(self).get("_in_loops", set())
        found = fn in wanted
        wanted.discard(fn)
        return int(found)

    def __await__(self) -> Generator[Any, None, Any]:
        if not self.done():
            loop = asyncio.get_running_loop()
            woken = asyncio.Event()
            super().add_done_callback(lambda _: from_any_thread(loop, woken.set))
            yield from woken.wait().__await__()
        return self.result()


class MessageFuture(Future):
    """Logs a failure that nobody has looked at."""

    _exception = None  # Ctrl-C may cut `__init__` short.

    def __del__(self) -> None:
        if self._exception and not self._is_heeded:
            log.error("a message that nobody waits for failed: %s", self._exception)
