"""The driver's end of one worker. Orders pile up during an exchange, and leave in the next."""

import collections
import itertools
import math
import pickle
import threading
import time
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import GetTimeoutError

from .._core.deadline import Deadline
from .._core.errors import DeviceFaultError
from .._kernel.recipient import log
from ._future import bounded
from ._protocol import END
from ._shard import Order, Shard

if TYPE_CHECKING:
    from ._crew import Crew

_BATCH_BYTES = 16 << 20
_HEARTBEAT = 1.0  # A worker that dies while idle is noticed this soon.
_CALLER_PATIENCE = 1.0
_SILENCE, _SLOWEST_BYTES_A_SECOND = 5.0, 10e6  # Both add to `stall_timeout`, for a whole worker.


class _WorkerLostError(Exception):
    pass


class Link:
    """The crew's lock guards all of it, but for what belongs to the thread that has the turn."""

    def __init__(self, crew: "Crew", actor: Any, name: str) -> None:
        self._crew = crew
        self.wake = threading.Condition(crew.lock)
        self.shards: set[Shard] = set()
        self.outbox: collections.deque[Order] = collections.deque()
        self.is_down = False
        self._sent: dict[int, Order] = {}
        self._numbers = itertools.count(1)
        self._batch: bytes | None = None  # Kept until its answers have been settled.
        self._fault: str | None = None
        self._turn: object = None
        self._heard = time.monotonic()
        self._attach(actor, name)
        self.thread = threading.Thread(target=self._run, name="ringkernel-link", daemon=True)

    def _attach(self, actor: Any, name: str) -> None:
        self._actor, self._name, self._send = actor, name, actor.exchange.remote

    def call(self, order: Order, about: str, deadline: Deadline) -> None:
        """Queues an order. If the link is free this thread makes the exchange, saving two wake-ups.

        Whatever it leaves unfinished, and for whatever reason, the link's thread takes over.
        """
        shard, timeout = order.shard, bounded(deadline.timeout)
        try:
            with self._crew.lock:
                shard.spread.accept(order, about, timeout)
                is_busy = self._turn or self._batch or self._sent or self._fault or self.is_down
                if is_busy or shard.link is not self or len(self.outbox) > 1 or timeout == 0:
                    return
                batch = pickle.dumps((next(self._numbers), [order.entry]), 5)
                # Ctrl-C comes in after a call, so there is none until the order is in one place.
                self._turn, self._batch, self._sent[order.number] = order, batch, order
                self.outbox.clear()
            try:
                answers = ray.get(self._start(batch), timeout=deadline.remaining(_CALLER_PATIENCE))
            except Exception:
                return
            self._settle(answers)
        finally:
            if self._turn is order:  # Without the lock, as Ctrl-C can end the wait for that.
                self._turn = None
            with self._crew.lock:
                if self.outbox or not order.outcome or self._fault:
                    self.wake.notify()
                    shard.link.wake.notify()

    def _start(self, batch: bytes) -> Any:
        if not ray.is_initialized():  # Or else Ray would start anew, with its own defaults.
            raise _WorkerLostError("Ray was shut down")
        return self._send(batch)

    def _settle(self, data: bytes) -> None:
        answers, fault = pickle.loads(data)
        orders = []
        with self._crew.lock:
            for number, error, value in answers:
                if order := self._sent.get(number):
                    order.shard.settle(order, error, value)
                    orders.append(order)
            self._crew.settled.notify_all()
        for order in orders:
            order.deliver()
        with self._crew.lock:
            for order in orders:
                self._sent.pop(order.number, None)  # A shutdown may have abandoned it.
            self._batch, self._fault, self._heard = None, fault, time.monotonic()

    def _run(self) -> None:
        while self._take_turn():
            try:
                if self._fault:
                    raise _WorkerLostError(self._fault)
                self._exchange()
            except Exception as error:
                reason = _explain(error) if self._crew.is_connected() else "Ray was shut down"
                if self._crew.is_closed or not self._recover(reason):
                    break
        self._crew.kill(self._actor)

    def _take_turn(self) -> bool:
        """Waits until there is something to say or to ask. False once the crew has closed."""
        with self._crew.lock:
            if self._turn is self:
                self._turn = None
            while not self._crew.is_closed:
                now, due = time.monotonic(), self._heard + _HEARTBEAT
                for shard in self.shards:
                    if shard.checkpoint_due <= now:
                        shard.put_checkpoint()
                    due = min(due, shard.checkpoint_due)
                has_work = self.outbox or self._sent or self._batch or self._fault or due <= now
                if has_work and not self._turn:
                    self._turn = self
                    return True
                self.wake.wait(due - now if due > now else _HEARTBEAT)
            return False

    def _exchange(self) -> None:
        if self._batch is None:
            entries, size = [], 0
            with self._crew.lock:
                while self.outbox and size < _BATCH_BYTES:
                    order = self.outbox.popleft()
                    self._sent[order.number] = order
                    entries.append(order.entry)
                    size += order.size
            self._batch = pickle.dumps((next(self._numbers), entries), 5)
        answers, began = self._start(self._batch), time.monotonic()
        stall = self._crew.policy.stall_timeout or math.inf
        limit = stall + _SILENCE + len(self._batch) / _SLOWEST_BYTES_A_SECOND
        while self._crew.is_connected() and not self._crew.is_closed:
            try:
                return self._settle(ray.get(answers, timeout=_HEARTBEAT))
            except GetTimeoutError:
                # Answers that exist and are still on their way are no sign of a hang.
                is_late = time.monotonic() - began > limit
                if is_late and not ray.wait([answers], timeout=0, fetch_local=False)[0]:
                    raise _WorkerLostError(f"it was silent for {limit:.0f} s") from None
        raise _WorkerLostError("Ray was shut down")

    def _recover(self, reason: str) -> bool:
        """Brings its shards back on a new worker, or on the others. False if the link is done."""
        cause = f"its worker ({self._name}) was lost: {reason}"
        log.warning("a worker (%s) was lost: %s", self._name, reason)
        # One that is only out of reach must not go on with what it was sent.
        self._crew.kill(self._actor)
        with self._crew.lock:
            self.is_down, self._batch, self._fault = True, None, None
            orders = self.abandon(cause)
            for shard in list(self.shards):
                shard.restart(cause)
        for order in orders:
            order.deliver()
        if not (replacement := self._crew.replace(self, cause)):
            return False
        with self._crew.lock:
            self._attach(*replacement)
            self.is_down = False
        return True

    def dismiss(self, shard: Shard) -> None:
        """With the lock. Fails what a shard that has ended is still owed.

        A worker that is up must yet hear of the end. For one that is down, nothing waits.
        """

        def is_void(order: Order) -> bool:
            return order.shard is shard and (self.is_down or order.verb != END)

        orders = list(filter(is_void, (*self._sent.values(), *self.outbox)))
        self.outbox = collections.deque(itertools.filterfalse(is_void, self.outbox))
        for order in orders:
            shard.settle(order, shard.spread.refusal(), None)
            order.deliver()

    def abandon(self, cause: str | None) -> list[Order]:
        """With the lock. Fails every order, and returns them to be delivered."""
        orders = [*self._sent.values(), *self.outbox]
        self._sent.clear()
        self.outbox.clear()
        for order in orders:
            spread = order.shard.spread
            words = f"{spread.about}: no reply, because {cause}"
            error = DeviceFaultError(words) if cause else spread.refusal()
            order.shard.settle(order, error, None)
        self._crew.settled.notify_all()
        return orders


def _explain(error: Exception) -> str:
    words = " ".join(line.strip() for line in str(error).splitlines() if not line.startswith("\t"))
    return words if isinstance(error, _WorkerLostError) else f"{type(error).__name__}: {words}"
