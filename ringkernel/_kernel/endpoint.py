"""What kernels, their instances and their clients have in common: messages, and then state."""

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from .._compiler.batch_handlers import COUNT_AT, RUNNERS
from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError, MessageError, QueueFullError, RingKernelError
from .._device.buffers import Pool
from .._native import Port
from . import aio, arguments, state, timers
from .callback_thread import CallbackThread
from .codec import Kind, codec_for, shortcut_for
from .future import Future
from .lifecycle import Lifecycle
from .map.mapper import Mapper
from .map.progress import Progress
from .methods import Functions
from .recipient import Recipient

_FOR_EVER = Deadline(None)


class Sender(Port):
    """Sends to a kernel, which may be another process's."""

    _life: Recipient
    _callbacks: CallbackThread

    def _open(
        self,
        life: Recipient,
        instance_type: type[Port],
        mapper: type[Mapper],
        pool: Callable[[], Pool] | None = None,
    ) -> None:
        """`pool` gives that of the present device, if requests may refer to arrays."""
        plan, codecs = life.plan, []
        for tag, (name, handler) in enumerate(plan.handlers.items()):
            about = life.about(tag)
            request = codec_for(name, handler._request, f"{about}: the request", pool)
            if encoder := handler._encoder(life, about):
                request = request._replace(kind=Kind.BORROWING, encode=encoder)
            reply = codec_for(name, handler._reply, f"{about}: the reply")
            weight_at = COUNT_AT if name in RUNNERS else -1
            codecs.append((request, reply, shortcut_for(handler._request), weight_at))
        emits = [codec_for(name, t, f"the emit {name!r}") for name, t in plan.definition.emits]
        indices = {name: index for index, name in enumerate(plan.handlers)}
        functions = Functions(life.about(), plan.own_handlers)
        tables = (indices, functions, codecs, emits)
        Port.__init__(self, life.channel, *tables, Future, instance_type, plan.instances)
        self._life, self._mapper = life, mapper
        self._callbacks = CallbackThread(life)
        # Each event loop's tasks that wait for room in the ring.
        self._queues: dict[object, aio.Queue] = {}
        weakref.finalize(self, self._callbacks.handle_dropped).atexit = False

    async def acall(
        self, handler: str, request: Any = None, *, out: Any = None, timeout: float | None = None
    ) -> Any:
        """As `call`, without blocking the event loop. Cancelling withdraws no accepted message."""
        deadline = _FOR_EVER if timeout is None else Deadline(timeout)
        if out is not None:
            self._check_out(handler, out)
        try:
            future = None if self._kernel._queues else self._offer(handler, request)
        except KernelTimeoutError:
            future = None
        if future is None:
            future = await aio.offer(self, handler, request, deadline)
        await aio.next_turn()
        if not future.done() and not await aio.finished(future, deadline):
            assert timeout is not None
            raise self._no_reply(self._life.plan.tag_of(handler), timeout, future)
        if out is None:
            return future.result()
        out[...] = future.result()
        return out

    def __reduce__(self) -> NoReturn:
        raise TypeError("a kernel cannot be pickled or copied; pickle its actor and its snapshot")

    def _check_out(self, name: str, out: Any) -> None:
        if not (handler := self._life.plan.own_handlers.get(name)):
            raise self._unknown_handler(name)
        about = self._life.about(self._life.plan.tag_of(name))
        arguments.check_out(about, handler._reply, out)

    # The extension calls the rest to word its errors.

    def _refusal(self) -> RingKernelError:
        return self._life.refusal()

    def _failure(self, handler: int, verdict: int, code: int) -> RingKernelError:
        return self._life.failure(handler, verdict, code)

    def _unknown_handler(self, name: object) -> MessageError:
        return arguments.unknown_handler(self._life.about(), name, self._life.plan.own_handlers)

    def _unfit_out(self, handler: int, out: object) -> MessageError:
        reply = list(self._life.plan.handlers.values())[handler]._reply
        return arguments.unfit_out(self._life.about(handler), reply, out)

    def _no_room(self, handler: int, timeout: float) -> RingKernelError:
        message = self._life.timed_out(f"{self._life.about(handler)}: no room in the ring", timeout)
        return QueueFullError(message) if timeout == 0 else KernelTimeoutError(message)

    def _no_reply(self, handler: int, timeout: float, future: Future) -> KernelTimeoutError:
        what = f"{self._life.about(handler)}: no reply"
        return KernelTimeoutError(self._life.timed_out(what, timeout), future)

    def _no_instance(self) -> MessageError:
        return arguments.no_instance(self._life.about(), self._life.plan.instances)


class Endpoint(Sender):
    """A kernel of this process, or one of its instances."""

    _life: Lifecycle

    def snapshot(
        self, fields: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> dict[str, Any]:
        """Copy state fields, all of them by default, between two messages.

        On an active kernel this comes after every message that has been accepted.
        """
        return state.snapshot(self._life, self._index, fields, timeout)

    def update(self, values: Mapping[str, Any], *, timeout: float | None = None) -> None:
        """Replace state fields, all at once, between two messages. `resume` runs again.

        On an active kernel this comes after every message that has been accepted.
        """
        state.update(self._life, self._index, values, timeout)

    def every(
        self, seconds: float, handler: str, *, timeout: float | None = None
    ) -> timers.Periodic:
        """Run a handler that takes no request every so many seconds, by the device's clock.

        On an active kernel it starts after every message that has been accepted, and first runs one
        period later. The kernel does not park while it has a timer.
        """
        return timers.every(self, self._life, self._index, seconds, handler, timeout)

    async def asnapshot(
        self, fields: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> dict[str, Any]:
        return await aio.in_thread(functools.partial(self.snapshot, fields, timeout=timeout))

    async def aupdate(self, values: Mapping[str, Any], *, timeout: float | None = None) -> None:
        await aio.in_thread(functools.partial(self.update, values, timeout=timeout))


class AllInstances(Sender):
    """A whole kernel, of this process or another."""

    @property
    def instances(self) -> int:
        return self._life.plan.instances

    def map(
        self,
        handler: str,
        requests: Any,
        *,
        out: Any = None,
        instances: Any = None,
        progress: Progress = None,
        timeout: float | None = None,
    ) -> Any:
        """Send each of an array of requests, and return the array of their replies.

        A buffer, as `requests` or `out`, is used in place. `instances` gives each message's
        instance. `progress` is True for a bar, or a function that is told how many have finished.
        `timeout` bounds each wait. If messages fail the rest are still handled, and the
        HandlerError has the first one's `index`.
        """
        return self._kernel._mapper(self, handler, out, timeout).map(requests, instances, progress)

    def broadcast(
        self, handler: str, request: Any = None, *, out: Any = None, timeout: float | None = None
    ) -> Any:
        """Send one request to every instance, and return the array of their replies."""
        return self._kernel._mapper(self, handler, out, timeout).broadcast(request)


class OneInstance(Sender):
    @property
    def index(self) -> int:
        assert self._index is not None
        return self._index

    @property
    def _life(self) -> Any:  # type: ignore[override]
        return self._kernel._life

    @property
    def _callbacks(self) -> Any:  # type: ignore[override]
        return self._kernel._callbacks

    def map(
        self,
        handler: str,
        requests: Any,
        *,
        out: Any = None,
        progress: Progress = None,
        timeout: float | None = None,
    ) -> Any:
        """As a kernel's `map`, with every message for this instance."""
        return self._kernel._mapper(self, handler, out, timeout).map(requests, None, progress)

    def __repr__(self) -> str:
        return f"<Instance {self._index} of kernel {self._life.name!r}>"
