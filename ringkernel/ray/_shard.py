"""A kernel as the driver knows it: shards on workers, their counts and their checkpoints."""

import collections
import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from typing import TYPE_CHECKING, Any

from .._core.deadline import Deadline
from .._core.errors import (
    DeviceFaultError,
    HandlerError,
    KernelTerminatedError,
    KernelTimeoutError,
    QueueFullError,
    RingKernelError,
)
from .._definitions.actor import Actor
from .._kernel.checkpoint_file import Checkpoint
from .._kernel.recipient import log
from .._kernel.status import Status
from ._future import Future, bounded
from ._protocol import BROADCAST, CHECKPOINT, END, LAUNCH, MAP, MESSAGE, STATUS, UPDATE

if TYPE_CHECKING:
    from ._crew import Crew
    from ._link import Link

_QUEUED_BYTES = 64 << 20  # Of requests, for each shard.

_numbers = itertools.count(1)


class Order:
    """One thing for a worker to do. Its outcome is kept here, and in its future if it has one."""

    future: Future | None = None
    outcome: tuple[Exception | None, Any] | None = None
    decode: Callable[[Any], Any] | None = None

    def __init__(
        self,
        shard: "Shard",
        verb: int,
        arguments: tuple[Any, ...] = (),
        messages: int = 0,
        size: int = 0,
    ) -> None:
        self.number = next(_numbers)
        self.entry = (self.number, shard.key, verb, arguments)
        self.shard, self.verb, self.messages, self.size = shard, verb, messages, size

    def watch(self, future: Future) -> Future:
        # This sets the future and then reads the outcome. `Shard.settle` and `deliver` do the
        # reverse, so at least one of the two sees both.
        self.future = future
        self.deliver()
        return future

    def deliver(self) -> None:
        if (future := self.future) and self.outcome:
            error, value = self.outcome
            with contextlib.suppress(InvalidStateError):
                if error:
                    future.set_exception(error)
                else:
                    future.set_result(value)


class Shard:
    """Neighbouring instances that run as one local kernel. The crew's lock guards all of it."""

    def __init__(self, spread: "Spread", instances: range, link: "Link") -> None:
        self.key = next(_numbers)
        self.spread, self.instances, self.link = spread, instances, link
        link.shards.add(self)
        self.saved: Checkpoint | None = None
        self.seen: Status | None = None  # The latest that its worker gave.
        self.capacity = 0
        self.orders = self.bytes = self.queued = self.handled = self.failed = 0
        self.restarts = self.lost = self.unsaved = 0
        self.earlier_dropped = self.earlier_launches = 0
        self.is_up = False
        self.last_cause = ""
        self.checkpoint_due = math.inf
        self._is_saving = False
        self._crashes: collections.deque[float] = collections.deque()

    def local(self, instance: int) -> int | None:
        """An instance's number in the local kernel, or None if it is the only one there."""
        return instance - self.instances.start if len(self.instances) > 1 else None

    def launch_order(self) -> Order:
        arguments = (self.spread.definition, len(self.instances), self.saved)
        saved = self.saved
        size = (
            saved.state.nbytes + sum(part.data.nbytes for part in saved.stretches) if saved else 0
        )
        return Order(self, LAUNCH, arguments, 0, size + len(self.spread.definition))

    def has_room(self, order: Order) -> bool:
        return not self.orders or (
            self.orders < self.capacity and self.bytes + order.size <= _QUEUED_BYTES
        )

    def put(self, order: Order) -> None:
        if order.messages:
            self.orders += 1
            self.bytes += order.size
            self.queued += order.messages
        self.link.outbox.append(order)

    def put_checkpoint(self) -> None:
        self.checkpoint_due = math.inf
        if not self.spread.is_ended:
            self._is_saving = True
            self.put(Order(self, CHECKPOINT))

    def settle(self, order: Order, error: Exception | None, value: Any) -> None:
        """A shard's answers come in order, so a checkpoint covers just what was counted before."""
        if order.outcome:
            return
        verb, spread = order.verb, self.spread
        if isinstance(error, KernelTerminatedError) and spread.fault:
            error = spread.refusal()
        if not error and order.decode:
            value = order.decode(value)
        elif not error and verb == CHECKPOINT:  # The worker counts only since the last restart.
            value = dataclasses.replace(value, handled=self.handled)
        order.outcome = (error, value)
        if count := order.messages:
            self.orders -= 1
            self.bytes -= order.size
            self.queued -= count
            if error:
                self.failed += count
            elif verb in (MAP, BROADCAST):
                self.failed += value.failed
            if not error or (verb == MESSAGE and isinstance(error, HandlerError)):
                self.handled += count
                self.unsaved += count
                self._plan_checkpoint()
            if spread.is_dropped and spread.is_idle():
                spread.end()
        elif verb == UPDATE and not error:
            self._plan_checkpoint()
        elif verb == STATUS:
            self.seen = value or self.seen
        elif verb == CHECKPOINT:
            self._settle_checkpoint(order, error, value)
        elif verb == LAUNCH and not error:
            (self.seen, self.capacity), self.is_up = value, True
        elif verb == LAUNCH and self.restarts and not isinstance(error, DeviceFaultError):
            spread.end(f"{self.last_cause}, and it could not be restored: {error}")
        elif verb == END:
            self.link.shards.discard(self)
            self.saved, self.is_up, self.checkpoint_due = None, False, math.inf

    def _settle_checkpoint(self, order: Order, error: Exception | None, value: Any) -> None:
        self._is_saving = False
        if not error:
            self.saved, self.unsaved, self.checkpoint_due = value, 0, math.inf
        elif not isinstance(error, DeviceFaultError | KernelTerminatedError) and not order.future:
            log.warning("%s has no new checkpoint: %s", self.spread.about, error)

    def _plan_checkpoint(self) -> None:
        every = self.spread.checkpoint_every
        if every is not None and self.checkpoint_due == math.inf and not self._is_saving:
            self.checkpoint_due = time.monotonic() + every
            self.link.wake.notify()

    def restart(self, cause: str) -> None:
        """After its worker has died and its orders have failed."""
        policy = self.spread.crew.policy
        self.is_up, self.last_cause, self.checkpoint_due = False, cause, math.inf
        if not policy.spend_restart(self._crashes):
            most, window = policy.max_restarts, policy.restart_window
            within = f" in {window:g} s" if window else ""
            self.spread.end(f"{cause}, and it may restart only {most} times{within}")
        if self.spread.is_ended:
            return
        self.restarts += 1
        self.lost += self.unsaved
        self.unsaved = 0
        if seen := self.seen:
            self.earlier_dropped += seen.dropped
            self.earlier_launches += seen.launches
            self.seen = None
        self.put(self.launch_order())


class Spread:
    """All of one kernel's shards. It outlives the handle, for as long as it has work."""

    first_status: Status

    def __init__(
        self,
        crew: "Crew",
        name: str,
        actor: Actor,
        definition: bytes,
        checkpoint_every: float | None,
    ) -> None:
        self.crew, self.name, self.actor = crew, name, actor
        self.about = f"kernel {name!r}"
        self.definition = definition  # The actor, its first state and its options, pickled.
        self.checkpoint_every = checkpoint_every
        self.shards: list[Shard] = []
        self.closers = 0
        self.is_ended = self.is_dropped = False
        self.is_terminated = False  # One that has faulted is listed until it is terminated.
        self.fault: str | None = None

    @property
    def instances(self) -> int:
        return self.shards[-1].instances.stop

    def refusal(self) -> RingKernelError:
        if self.fault:
            return DeviceFaultError(f"{self.about} faulted: {self.fault}")
        return KernelTerminatedError(f"{self.about} has been terminated")

    def accept(self, order: Order, about: str, timeout: float | None) -> None:
        """With the lock. Queues the order once there is room, and leaves its link to be woken."""
        self.wait_for_room(order, about, timeout)
        order.shard.put(order)

    def wait_for_room(self, order: Order, about: str, timeout: float | None) -> None:
        shard = order.shard
        if order.messages and not shard.has_room(order):
            self.crew.settled.wait_for(
                lambda: self.is_ended or self.closers or shard.has_room(order), timeout
            )
        if self.is_ended or self.closers:
            raise self.refusal()
        if order.messages and not shard.has_room(order):
            raise (QueueFullError if timeout == 0 else KernelTimeoutError)(
                f"{about}: no room within {timeout:g} s: its worker has {shard.queued:,} queued"
            )

    def ask(self, orders: list[Order], what: str, timeout: float | None) -> list[Any]:
        """The orders take the same place among the messages of each of their shards."""
        deadline = Deadline(timeout)
        self.crew.check_local(self.about)
        futures = [order.watch(Future(self.about, self.crew.errands, None)) for order in orders]
        with self.crew.lock:
            for order in orders:
                self.accept(order, self.about, None)
                order.shard.link.wake.notify()
        try:
            return [future.result(remaining(deadline)) for future in futures]
        except KernelTimeoutError:
            raise KernelTimeoutError(f"{self.about}: {what} within {timeout:g} s") from None

    def end(self, fault: str | None = None) -> None:
        """With the lock. What its workers have not handled by the time they hear of it fails."""
        if self.is_ended:
            return
        self.is_ended, self.fault = True, fault
        if fault:
            log.error("%s", self.refusal())
        for shard in self.shards:
            shard.put(Order(shard, END))
            if shard.link.is_down:
                shard.link.dismiss(shard)
            shard.link.wake.notify()
        self.crew.settled.notify_all()

    def is_idle(self) -> bool:
        return self.is_ended or not any(shard.queued for shard in self.shards)

    def is_gone(self) -> bool:
        return not any(shard in shard.link.shards for shard in self.shards)


def remaining(deadline: Deadline) -> float | None:
    return bounded(deadline.remaining())
