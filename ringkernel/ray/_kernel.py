"""The user's handle on a kernel whose instances are spread over workers."""

import bisect
import concurrent.futures
import functools
import operator
import os
import pickle
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from .._backends.tenants import Deadline
from .._checkpoint_file import File, check_file, save
from .._definitions import Actor
from .._errors import KernelTimeoutError, MessageError
from .._lifecycle import DRAIN_PATIENCE, Status
from .._types import describe, is_plain
from ._checkpoints import joined
from ._future import MessageFuture, bounded
from ._map import Mapper, Route
from ._protocol import CHECKPOINT, MESSAGE, SNAPSHOT, UPDATE, Format
from ._shard import Order, Shard, Spread, remaining
from ._status import status_of, terminate

_FOR_EVER = Deadline(None)


class Endpoint:
    """What a kernel and one of its instances have in common: messages and state."""

    _spread: Spread
    _routes: dict[str, Route]
    _to: tuple[Shard, int | None] | None  # None for a kernel of several instances.

    def call(
        self, handler: str, request: Any = None, *, out: Any = None, timeout: float | None = None
    ) -> Any:
        """Send and wait. The reply is the caller's own copy, or is put in `out`."""
        deadline = _FOR_EVER if timeout is None else Deadline(timeout)
        route, order = self._prepare(handler, request)
        if out is not None:
            _check_out(route, out)
        order.shard.link.call(order, route.about, remaining(deadline))
        if order.outcome:
            error, reply = order.outcome
            if error:
                raise error
        else:
            future = order.watch(MessageFuture(route.about, self._spread.crew.errands, self))
            try:
                reply = future.result(remaining(deadline))
            except KernelTimeoutError:
                words = f"{route.about}: no reply within {timeout:g} s"
                raise KernelTimeoutError(words, future) from None
        if out is None:
            return reply
        out[...] = reply
        return out

    def submit(
        self, handler: str, request: Any = None, *, timeout: float | None = None
    ) -> concurrent.futures.Future[Any]:
        """Return a future that can also be awaited. `timeout` bounds the wait for room."""
        patience = bounded(timeout)
        (route, order), spread = self._prepare(handler, request), self._spread
        future = order.future = MessageFuture(route.about, spread.crew.errands, self)
        with spread.crew.lock:
            spread.accept(order, route.about, patience)
            order.shard.link.wake.notify()
        return future

    def send(self, handler: str, request: Any = None, *, timeout: float | None = None) -> None:
        """As `submit`, with no reply. Failures are counted and logged."""
        self.submit(handler, request, timeout=timeout)

    def map(
        self,
        handler: str,
        requests: Any,
        *,
        out: Any = None,
        instances: Any = None,
        timeout: float | None = None,
    ) -> Any:
        """Send each of an array of requests, and return the array of their replies.

        `instances` gives each message's instance, and so its worker. `timeout` bounds each wait. If
        messages fail the rest are still handled, and the HandlerError has the first one's `index`.
        """
        route = self._route(handler)
        mapper = Mapper(self._spread, route, out, timeout)
        if instances is None:
            return mapper.map(requests, self._to or self._no_instance(), None)
        if isinstance(self, Instance):
            raise MessageError(f"{route.about}: `instances` is for the kernel, not an instance")
        return mapper.map(requests, None, instances)

    def snapshot(
        self, fields: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> dict[str, Any]:
        """Copy state fields, all of them by default, after every message that has been accepted."""
        names = [fields] if isinstance(fields, str) else None if fields is None else list(fields)
        state = self._spread.actor.state
        known = [] if state is None else list(state.names or ())
        for name in names or ():
            if name not in known:
                raise MessageError(
                    f"{self._spread.about}: the state has no field {name!r}; it has {known}"
                )
        parts = self._ask(SNAPSHOT, names, "no snapshot", timeout)
        if self._to or state is None:
            return dict(parts[0])
        whole: dict[str, Any] = {}
        for name in parts[0]:
            rows = [
                part[name] if len(shard.instances) > 1 else [part[name]]
                for shard, part in zip(self._spread.shards, parts, strict=True)
            ]
            if is_plain(state[name]):
                whole[name] = np.concatenate(rows, dtype=state[name].base)
            else:
                whole[name] = [value for some in rows for value in some]
        return whole

    def update(self, values: Mapping[str, Any], *, timeout: float | None = None) -> None:
        """Replace state fields, after every message that has been accepted."""
        values = dict(values) if isinstance(values, Mapping) else values
        self._ask(UPDATE, pickled(values, f"{self._spread.about}: the state"), "no update", timeout)

    def _ask(self, verb: int, argument: Any, what: str, timeout: float | None) -> list[Any]:
        targets = [self._to] if self._to else [(shard, None) for shard in self._spread.shards]
        size = len(argument) if isinstance(argument, bytes) else 0
        orders = [Order(shard, verb, (instance, argument), 0, size) for shard, instance in targets]
        return self._spread.ask(orders, what, timeout)

    def _route(self, handler: str) -> Route:
        try:
            return self._routes[handler]
        except (KeyError, TypeError):
            raise MessageError(
                f"{self._spread.about} has no handler {handler!r}; it has {list(self._routes)}"
            ) from None

    def _prepare(self, handler: str, request: Any) -> tuple[Route, Order]:
        self._spread.crew.check_local(self._spread.about)
        route, (shard, instance) = self._route(handler), self._to or self._no_instance()
        data = route.request.pack(request)
        order = Order(shard, MESSAGE, (route.name, instance, data), 1, len(data))
        order.decode = route.reply.unpack
        return route, order

    def _no_instance(self) -> NoReturn:
        raise MessageError(
            f"{self._spread.about} has {self._spread.shards[-1].instances.stop} instances: "
            "send to one as kernel[index], or to all with broadcast()"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a kernel cannot be pickled or copied; pickle its actor and its snapshot")


class Kernel(Endpoint):
    """A launched actor. `Runtime.launch` makes one, and any number of threads may share it."""

    def __init__(self, spread: Spread) -> None:
        self._spread, self._routes = spread, {}
        for name, handler in spread.actor.handlers.items():
            about = f"{spread.about}, handler {name!r}"
            request = Format(handler._request, f"{about}: the request")
            self._routes[name] = Route(name, about, request, Format(handler._reply, about))
        self._starts = [shard.instances.start for shard in spread.shards]
        self._to = (spread.shards[0], None) if self.instances == 1 else None
        errand = functools.partial(_end_once_idle, spread)
        weakref.finalize(self, spread.crew.errands.add, errand).atexit = False

    @property
    def name(self) -> str:
        return self._spread.name

    @property
    def actor(self) -> Actor:
        return self._spread.actor

    @property
    def instances(self) -> int:
        return self._spread.shards[-1].instances.stop

    def __getitem__(self, index: int) -> "Instance":
        if not -self.instances <= operator.index(index) < self.instances:
            raise IndexError(f"{self._spread.about} has {self.instances} instances, not {index}")
        return Instance(self, operator.index(index) % self.instances)

    def broadcast(
        self, handler: str, request: Any = None, *, out: Any = None, timeout: float | None = None
    ) -> Any:
        """Send one request to every instance, and return the array of their replies."""
        return Mapper(self._spread, self._route(handler), out, timeout).broadcast(request)

    def checkpoint(self, path: File | None = None, *, timeout: float | None = None) -> int:
        """Save the state that a restart comes back to, and write it to `path` if there is one.

        It comes after every message that has been accepted. Returns how many had been handled.
        """
        if path is not None:
            check_file(path, "write")
        spread = self._spread
        orders = [Order(shard, CHECKPOINT) for shard in spread.shards]
        parts = spread.ask(orders, "no checkpoint", timeout)
        handled = sum(part.handled for part in parts)
        if path is not None:
            save(joined(parts, spread.actor, handled), path)
        return int(handled)

    def status(self) -> Status:
        return status_of(self._spread)

    def terminate(self, drain: bool = True, *, timeout: float | None = DRAIN_PATIENCE) -> None:
        """End the kernel. Messages that it has not handled fail with KernelTerminatedError.

        With `drain` it first handles what it has accepted, and gives up only if `timeout` seconds
        pass in which no message finishes.
        """
        terminate(self._spread, drain, timeout)

    def __repr__(self) -> str:
        if os.getpid() != self._spread.crew.process:
            return f"<Kernel {self.name!r} of another process>"
        workers = len({shard.link for shard in self._spread.shards})
        return f"<Kernel {self.name!r} on Ray, instances {self.instances:,}, workers {workers}>"


class Instance(Endpoint):
    """One of a kernel's instances, as `kernel[index]` gives it."""

    def __init__(self, kernel: Kernel, index: int) -> None:
        self._kernel, self._index = kernel, index
        self._spread, self._routes = kernel._spread, kernel._routes
        shard = self._spread.shards[bisect.bisect_right(kernel._starts, index) - 1]
        self._to = (shard, shard.local(index))

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @property
    def index(self) -> int:
        return self._index

    def __repr__(self) -> str:
        return f"<Instance {self._index} of kernel {self._spread.name!r}>"


def pickled(value: Any, what: str) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except Exception as error:
        raise MessageError(f"{what} cannot travel to a worker: {error}") from None


def _check_out(route: Route, out: Any) -> None:
    if (reply := route.reply.plain) is None:
        raise MessageError(f"{route.about}: `out` needs a reply of a fixed size")
    is_writable = isinstance(out, np.ndarray) and out.flags.writeable
    if not is_writable or (out.dtype, out.shape) != (reply.base, reply.shape):
        raise MessageError(f"{route.about}: `out` must be a writable {describe(reply)} array")


def _end_once_idle(spread: Spread) -> None:
    with spread.crew.lock:
        spread.is_dropped = True
        if spread.is_idle():
            spread.end()
