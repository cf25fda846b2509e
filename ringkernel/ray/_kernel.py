"""The user's handle on a kernel whose instances are spread over workers."""

import bisect
import concurrent.futures
import functools
import operator
import os
import pickle
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Generic, NoReturn, cast

import numpy as np

from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError, MessageError
from .._core.signature import Interface
from .._core.types import is_plain
from .._definitions.actor import Actor
from .._kernel import arguments
from .._kernel.checkpoint_file import File, check_file, save
from .._kernel.map.progress import Progress
from .._kernel.methods import Functions
from .._kernel.recipient import DRAIN_PATIENCE
from .._kernel.status import Status
from .._native import Methods
from ._checkpoints import joined
from ._future import MessageFuture, bounded
from ._map import Mapper, Signature
from ._protocol import CHECKPOINT, MESSAGE, SNAPSHOT, UPDATE, Format
from ._shard import Order, Shard, Spread, remaining
from ._status import status_of, terminate

_FOR_EVER = Deadline(None)


class Endpoint(Generic[Interface]):
    """What a kernel and one of its instances have in common: messages and state."""

    _spread: Spread
    _signatures: dict[str, Signature]
    _functions: Functions
    _to: tuple[Shard, int | None] | None  # None for a kernel of several instances.

    @property
    def methods(self) -> Interface:
        """Each handler as a function: `methods.forward(x, mask)`."""
        return cast(Interface, Methods(self, self._functions))

    def call(
        self, handler: str, request: Any = None, *, out: Any = None, timeout: float | None = None
    ) -> Any:
        """Send and wait. The reply is the caller's own copy, or is put in `out`."""
        deadline = _FOR_EVER if timeout is None else Deadline(timeout)
        signature, order = self._prepare(handler, request)
        if out is not None:
            arguments.check_out(signature.about, signature.reply.dtype, out)
        order.shard.link.call(order, signature.about, deadline)
        if order.outcome:
            error, reply = order.outcome
            if error:
                raise error
        else:
            future = order.watch(MessageFuture(signature.about, self._spread.crew.errands, self))
            try:
                reply = future.result(remaining(deadline))
            except KernelTimeoutError:
                words = f"{signature.about}: no reply within {timeout:g} s"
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
        (signature, order), spread = self._prepare(handler, request), self._spread
        future = order.future = MessageFuture(signature.about, spread.crew.errands, self)
        with spread.crew.lock:
            spread.accept(order, signature.about, patience)
            order.shard.link.wake.notify()
        return future

    def send(self, handler: str, request: Any = None, *, timeout: float | None = None) -> None:
        """As `submit`, with no reply. Failures are counted and logged."""
        self.submit(handler, request, timeout=timeout)

    def snapshot(
        self, fields: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> dict[str, Any]:
        """Copy state fields, all of them by default, after every message that has been accepted."""
        state = self._spread.actor.state
        names = list(arguments.state_fields(self._spread.about, state, fields))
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

    def _signature(self, handler: str) -> Signature:
        try:
            return self._signatures[handler]
        except (KeyError, TypeError):
            raise self._unknown_handler(handler) from None

    def _unknown_handler(self, name: object) -> MessageError:
        return arguments.unknown_handler(self._spread.about, name, self._signatures)

    def _prepare(self, handler: str, request: Any) -> tuple[Signature, Order]:
        self._spread.crew.check_local(self._spread.about)
        signature, (shard, instance) = self._signature(handler), self._to or self._no_instance()
        try:
            data = signature.request.pack(request)
        except MessageError as error:
            raise arguments.unfit_request(error, request, signature.request.pack) from None
        order = Order(shard, MESSAGE, (signature.name, instance, data), 1, len(data))
        order.decode = signature.reply.unpack
        return signature, order

    def _no_instance(self) -> NoReturn:
        raise arguments.no_instance(self._spread.about, self._spread.instances)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a kernel cannot be pickled or copied; pickle its actor and its snapshot")


class Kernel(Endpoint[Interface]):
    """A launched actor. `Runtime.launch` makes one, and any number of threads may share it."""

    def __init__(self, spread: Spread) -> None:
        self._spread, self._signatures = spread, {}
        for name, handler in spread.actor.handlers.items():
            about = f"{spread.about}, handler {name!r}"
            request = Format(handler._request, f"{about}: the request")
            self._signatures[name] = Signature(name, about, request, Format(handler._reply, about))
        self._functions = Functions(spread.about, spread.actor.handlers)
        self._starts = [shard.instances.start for shard in spread.shards]
        self._to = (spread.shards[0], None) if self.instances == 1 else None
        errand = functools.partial(_end_once_idle, spread)
        weakref.finalize(self, spread.crew.errands.add, errand).atexit = False

    @property
    def name(self) -> str:
        return self._spread.name

    @property
    def actor(self) -> Actor[Interface]:
        return self._spread.actor

    @property
    def instances(self) -> int:
        return self._spread.instances

    def __getitem__(self, index: int) -> "Instance[Interface]":
        if not -self.instances <= operator.index(index) < self.instances:
            raise IndexError(f"{self._spread.about} has {self.instances} instances, not {index}")
        return Instance(self, operator.index(index) % self.instances)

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
        """As the local `map`. `instances` gives each message's instance, and so its worker."""
        mapper = Mapper(self._spread, self._signature(handler), out, timeout)
        to = (self._to or self._no_instance()) if instances is None else None
        return mapper.map(requests, to, instances, progress)

    def broadcast(
        self, handler: str, request: Any = None, *, out: Any = None, timeout: float | None = None
    ) -> Any:
        """Send one request to every instance, and return the array of their replies."""
        return Mapper(self._spread, self._signature(handler), out, timeout).broadcast(request)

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


class Instance(Endpoint[Interface]):
    """One of a kernel's instances, as `kernel[index]` gives it."""

    def __init__(self, kernel: Kernel[Interface], index: int) -> None:
        self._kernel, self._index = kernel, index
        self._spread, self._signatures = kernel._spread, kernel._signatures
        self._functions = kernel._functions
        shard = self._spread.shards[bisect.bisect_right(kernel._starts, index) - 1]
        self._to = (shard, shard.local(index))

    @property
    def kernel(self) -> Kernel[Interface]:
        return self._kernel

    @property
    def index(self) -> int:
        return self._index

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
        mapper = Mapper(self._spread, self._signature(handler), out, timeout)
        return mapper.map(requests, self._to, None, progress)

    def __repr__(self) -> str:
        return f"<Instance {self._index} of kernel {self._spread.name!r}>"


def pickled(value: Any, what: str) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except Exception as error:
        raise MessageError(f"{what} cannot travel to a worker: {error}") from None


def _end_once_idle(spread: Spread) -> None:
    with spread.crew.lock:
        spread.is_dropped = True
        if spread.is_idle():
            spread.end()
