"""Waits that never block an event loop.

A reply usually comes within a turn of the loop, so a wait first lets the loop turn. Only after that
does it ask the kernel's callback thread to wake it, which costs more than a message does.
"""

import asyncio
import contextlib
import contextvars
import functools
import time
import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError

T = TypeVar("T")
Watch = Callable[[Callable[[], None]], Callable[[], None]]  # Takes a callback, and gives its undo.

_TURNING_SECONDS = 0.0002
_STREAM_POLL_SECONDS = 0.001


@types.coroutine
def next_turn() -> Generator[None, None, None]:
    yield


def from_any_thread(loop: asyncio.AbstractEventLoop, call: Callable[[], object]) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has been closed.
        loop.call_soon_threadsafe(call)


async def until(is_ready: Callable[[], bool], watch: Watch, deadline: Deadline) -> bool:
    """False if time ran out. It may return True a little early, if the kernel has ended."""
    give_up = time.monotonic() + deadline.remaining(_TURNING_SECONDS)
    while not is_ready() and time.monotonic() < give_up:
        await next_turn()
    if is_ready():
        return True
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake(in_time: bool) -> None:
        if not woken.done():
            woken.set_result(in_time)

    unwatch = watch(functools.partial(from_any_thread, loop, functools.partial(wake, True)))
    timer = None if deadline.timeout is None else loop.call_later(deadline.remaining(), wake, False)
    try:
        return await woken or is_ready()
    finally:
        unwatch()
        if timer:
            timer.cancel()


async def finished(future: Any, deadline: Deadline) -> bool:
    kernel, sequence = future._origin()
    return await until(future.done, functools.partial(kernel._callbacks.watch, sequence), deadline)


class Queue:
    """One loop's tasks that wait to send to one kernel."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.length = 0


async def offer(endpoint: Any, handler: str, request: Any, deadline: Deadline) -> Any:
    """Waits, in turn with this loop's other tasks, until the ring accepts a message."""
    kernel, loop = endpoint._kernel, asyncio.get_running_loop()
    if handler not in kernel._life.plan.own_handlers:
        raise kernel._unknown_handler(handler)
    queue = kernel._queues.setdefault(loop, Queue())
    queue.length += 1
    try:
        async with asyncio.timeout(deadline.timeout and deadline.remaining()), queue.turn:
            while not (future := await _try_to_offer(endpoint, handler, request)):
                pass
            return future
    except TimeoutError:
        tag = kernel._life.plan.tag_of(handler)
        raise kernel._no_room(tag, deadline.timeout) from None
    finally:
        queue.length -= 1
        if not queue.length:
            del kernel._queues[loop]


async def _try_to_offer(endpoint: Any, handler: str, request: Any) -> Any:
    """A future, or None once it is worth trying again."""
    channel = endpoint._life.channel
    oldest = channel.finished
    try:
        if future := endpoint._offer(handler, request):
            return future
    except KernelTimeoutError:  # The stream of one of its Tensors is busy.
        return await asyncio.sleep(_STREAM_POLL_SECONDS)
    if channel.accepted == oldest:  # The ring is empty, and its kernel is changing device.
        return await asyncio.sleep(_STREAM_POLL_SECONDS)
    watch = functools.partial(endpoint._callbacks.watch, oldest)
    await until(lambda: channel.finished > oldest, watch, Deadline(None))
    return None


async def in_thread(call: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """A cancellation does not stop the call. Its result then goes to `undo`."""
    running = asyncio.get_running_loop().run_in_executor(None, contextvars.copy_context().run, call)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:

        def discard(_: object) -> None:
            if not running.cancelled() and running.exception() is None and undo:
                undo(running.result())

        running.add_done_callback(discard)
        raise
