"""A kernel from its launch to its end. Kernel is the user's handle on one of these."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from ._backends.base import STALL_SECONDS, Backend, Placement
from ._backends.stock import Resource
from ._backends.tenants import wait_until_away
from ._buffers import Pool
from ._checkpoint_file import Checkpoint
from ._compiler.checks import FIRST_CODE
from ._compiler.source import Unit
from ._console import Console
from ._deadline import Deadline
from ._errors import (
    DeviceFaultError,
    HandlerError,
    KernelTerminatedError,
    KernelTimeoutError,
    RingKernelError,
)
from ._loans import Loan
from ._native import WIRE, Holds
from ._plan import Plan, Sync
from ._restarts import Restarts

if TYPE_CHECKING:
    from ._lanes import Lane

DRAIN_PATIENCE = 5.0
SLICE = 0.01  # Long waits are cut up, to notice a change of state and to let others have a turn.

log = logging.getLogger("ringkernel")

Loans = dict[tuple[str, int], list[Loan]]
State = Literal["active", "deactivated", "stalled", "restarting", "faulted", "terminated"]


@dataclass(frozen=True)
class Status:
    """A kernel at one moment."""

    state: State
    mode: Literal["persistent", "event"]
    mode_reason: str
    resident: bool  # On the device now, as against parked or between two leases.
    queued: int  # Accepted and not finished.
    handled: int  # Finished by the kernel, the failed ones too.
    failed: int  # Failed by their handler, or still queued when the kernel ended.
    dropped: int  # Emitted values that found their ring full, and values sent with no route.
    launches: int
    sync: Sync  # How its blocks wait for each other.
    device: int
    restarts: int  # Times that it has lost its device, and gone back to a checkpoint.
    lost: int  # Handled messages that those checkpoints lacked.


class Counts(NamedTuple):
    """As in Status."""

    queued: int
    handled: int
    failed: int
    dropped: int
    launches: int


class Tap(Protocol):
    """What a profile wants to hear of a kernel."""

    def note_batch(self, sequence: int, handler: str, count: int) -> None: ...
    def finish(self, has_left: bool) -> None: ...


class Lifecycle:
    def __init__(
        self,
        name: str,
        plan: Plan,
        mode_reason: str,
        pool: Pool,
        placement: Placement,
    ) -> None:
        self.name = name
        self.plan = plan
        self.placement = placement
        self.channel = placement.channel
        self.lend_from(pool)
        self.terminated = False
        # Held, briefly, while the state is read or written and while its memory is given back.
        self.memory_lock = threading.Lock()
        # The staging memory of updates, with the generation that its copies come after.
        self.stagings: list[tuple[int, Resource]] = []
        # The arrays in the state, by field and instance, and those of updates under way.
        self.loans: Loans = {}
        self.offers: dict[object, Loans] = {}
        # The lanes to it and from it, those that its inbox has, and all that it may touch.
        self.inlets: list[Lane] = []
        self.outlets: list[Lane] = []
        # The handles of the kernels that it sends to, so that those last as long as it does.
        self.receivers: dict[Lifecycle, object] = {}
        self.wired: list[Lane] = []
        self.offered_lanes: list[Lane] = []
        self._handled = self._failed = 0  # Beyond what the ring and `inlets` know.
        self._mode_reason = mode_reason
        self._lock = threading.RLock()  # A signal handler may come in while it is held.
        self._closers: set[object] = set()
        self.vacated = False
        self.console: Console | None = None
        self.kept: list[object] = []  # Other memory that the device may write until it has left.
        self.updates = 0
        self.tap: Tap | None = None
        self.is_supervised = False
        self.restarts = Restarts()
        self.doom: str | None = None  # Why the supervisor has given up on it.

    @property
    def backend(self) -> Backend:
        return self.pool.backend

    def lend_from(self, pool: Pool) -> None:
        self.pool = pool
        self.channel.lend_from(pool, pool.backend.dlpack_device)

    def supervise(self, fallback: Checkpoint) -> None:
        self.restarts.remember(fallback, self.updates)
        self.is_supervised = True
        self.channel.supervise()

    def remember(self, checkpoint: Checkpoint) -> None:
        with self._lock:
            if not self.backend.loss:
                self.restarts.remember(checkpoint, self.updates)

    def lose(self, cause: str) -> None:
        """Fails what is in flight, and counts what its fallback lacks."""
        with self._lock:
            self.channel.lose(len(self.restarts.causes))
            self.restarts.add(cause, self.counts().handled, self.updates)
        log.error("%s: %s", self.about(), self.restarts.causes[-1])

    def give_up(self, cause: str) -> None:
        self.doom = cause
        self.channel.lose(-1)
        self.channel.end()

    def is_away(self) -> bool:
        """Whether it has lost its device, and is to get another."""
        channel = self.channel
        return self.is_supervised and not channel.ended and bool(self.backend.loss or channel.error)

    def await_home(self, deadline: Deadline, what: str) -> None:
        self.check_usable()
        if self.is_away():
            if not deadline.poll(lambda: not self.is_away()):
                what = f"{self.about()}: {what}"
                raise KernelTimeoutError(self.timed_out(what, deadline.timeout))
            self.check_usable()

    def sites(self) -> Sequence[str]:
        """Where each check of checked mode is."""
        blueprint = self.placement.blueprint
        return blueprint.code.sites if blueprint and isinstance(blueprint.code, Unit) else ()

    def open_console(self, plan: Plan) -> None:
        """While the kernel is away, before it runs code that may print."""
        if not self.console and plan.actor._mentions("printf"):
            address = self.placement.addresses["console"]
            self.console = Console(self.name, self.pool, address)

    def flush_console(self) -> None:
        if console := self.console:
            console.flush()

    def about(self, handler: int | None = None) -> str:
        if handler is None:
            return f"kernel {self.name!r}"
        return f"kernel {self.name!r}, handler {list(self.plan.handlers)[handler]!r}"

    def refusal(self) -> RingKernelError:
        """Why the kernel can no longer be used."""
        if not self.channel.is_local:
            return KernelTerminatedError(
                f"{self.about()} belongs to the process that this one was forked from; "
                "launch a kernel in this process"
            )
        if fault := self.fault():
            return DeviceFaultError(f"{self.about()} faulted: {fault}")
        return KernelTerminatedError(f"{self.about()} has been terminated")

    def fault(self) -> str | None:
        """What has ended it, unless that was `terminate`."""
        error = not self.is_supervised and self.channel.error
        return self.backend.explain_fault(error) if error else self.doom

    def handler_error(self, handler: int, code: int) -> HandlerError:
        """For a message that was failed by `ctx.fail`, or by a check of checked mode."""
        about, sites = self.about(handler), self.sites()
        if 0 <= (site := code - FIRST_CODE) < len(sites):
            return HandlerError(f"{about}: an index is out of bounds at {sites[site]}")
        return HandlerError(f"{about}: failed with code {code}", code)

    def failure(self, handler: int, verdict: int, code: int) -> RingKernelError:
        about = self.about(handler)
        if verdict == WIRE["kFailed"]:
            return self.handler_error(handler, code)
        if verdict == WIRE["kOverflow"]:
            return HandlerError(
                f"{about}: a Vector in the reply was made longer than its max_length"
            )
        if verdict == WIRE["kStranded"]:
            return HandlerError(
                f"{about}: some threads reached a grid barrier or a reduction, and others did not"
            )
        if verdict == WIRE["kMissent"]:
            return HandlerError(
                f"{about}: it sent more than its `sends` allows, from a block other than the "
                "first, or to an instance that is not there"
            )
        if verdict == WIRE["kLost"]:
            with self._lock:
                cause = self.doom if code < 0 else self.restarts.causes[code]
            return DeviceFaultError(f"{about}: no reply, because {cause}")
        if verdict != WIRE["kUnhandled"]:
            return HandlerError(f"{about}: the message was damaged; has a handler written astray?")
        if fault := self.fault():
            return DeviceFaultError(f"{about}: no reply, because {fault}")
        return KernelTerminatedError(f"{about}: the kernel was terminated before it replied")

    def timed_out(self, what: str, timeout: float | None) -> str:
        status = self.status()
        advice = {
            "deactivated": "; call activate()",
            "stalled": "; a handler has not returned, or other work is holding the GPU",
        }.get(status.state, "")
        return (
            f"{what} within {timeout:g} s: the kernel is {status.state}, "
            f"with {status.queued} of {self.plan.capacity} messages queued{advice}"
        )

    def check_usable(self) -> None:
        if not self.channel.is_local or self.channel.ended or self._closers:
            raise self.refusal()

    def check_local(self) -> None:
        if not self.channel.is_local:
            raise self.refusal()

    def status(self) -> Status:
        self.check_local()
        channel = self.channel
        state: State = "active" if channel.active else "deactivated"
        if channel.ended:
            state = "faulted" if self.fault() else "terminated"
        elif self.is_away():
            state = "restarting"
        elif channel.stalled_for > STALL_SECONDS:
            state = "stalled"
        mode: Literal["persistent", "event"] = "persistent" if self.plan.persistent else "event"
        with self._lock:
            counts, losses = self.counts(), (len(self.restarts.causes), self.restarts.lost)
        how, where = (mode, self._mode_reason, channel.resident), (self.plan.sync, self.pool.device)
        return Status(state, *how, *counts, *where, *losses)

    def counts(self) -> Counts:
        queued, handled, failed, dropped, launches = self.channel.counts()
        with self._lock:
            handled, failed = handled + self._handled, failed + self._failed
            for lane in self.inlets:
                more = lane.counts()
                queued += more.queued
                handled += more.handled
                failed += more.failed
        return Counts(queued, handled, failed, dropped, launches)

    def count_failures(self, count: int) -> None:
        """For messages that failed inside a batch."""
        with self._lock:
            self._failed += count

    def retire_inlet(self, lane: "Lane") -> None:
        with self._lock:
            self.inlets = [other for other in self.inlets if other is not lane]
            _, handled, failed = lane.counts()
            self._handled, self._failed = self._handled + handled, self._failed + failed

    def mark_inbox(self) -> Callable[[], int]:
        """The function tells how many of the messages that kernels have sent so far are left."""
        marks = [(lane, lane.count("sent")) for lane in self.inlets]

        def count_left() -> int:
            left = sum(max(0, sent - lane.count("taken")) for lane, sent in marks)
            return 0 if self.channel.ended else left

        return count_left

    def is_held(self) -> bool:
        """Whether the user keeps it from handling messages."""
        return not self.channel.active or self.backend.tenants.are_paused_by_user()

    def is_kept_waiting(self) -> bool:
        """Whether it is held, or is pushed back, however indirectly, by a kernel that is."""
        ahead = [self]
        for life in ahead:
            if life.is_held() and not life.channel.ended:
                return True
            full = {lane.receiver for lane in life.outlets if lane.is_full()}
            ahead += full.difference(ahead)
        return False

    def check_may_wait(self, deadline: Deadline, what: str) -> None:
        """For a kernel that has not stopped between two messages yet."""
        if self.backend.tenants.are_paused_by_user() and self.channel.is_half_done:
            raise KernelTimeoutError(
                f"{self.about()}: {what}, because the runtime is paused in the middle of a message"
            )
        if deadline.remaining() == 0:
            raise KernelTimeoutError(self.timed_out(f"{self.about()}: {what}", deadline.timeout))

    def activate(self) -> None:
        self.check_usable()
        self.channel.activate(self.plan.persistent)

    def deactivate(self, timeout: float | None) -> None:
        deadline, channel = Deadline(timeout), self.channel
        self.check_local()
        with self._lock:
            self.check_usable()
            channel.deactivate()
        while not channel.wait_still(deadline.remaining(SLICE)) and not channel.active:
            self.check_may_wait(deadline, "did not stop")

    def terminate(self, drain: bool, timeout: float | None) -> None:
        """If it is interrupted before the end, the kernel goes on as it was."""
        self.check_local()
        grace, closer = Deadline(timeout).remaining(STALL_SECONDS), object()
        try:
            self._set_closing(closer, True)
            drained = not drain or self._drain(timeout)
            deadline = Deadline(grace if drained else min(grace, 0.1))
            # The message in hand still gets its reply, unless its handler gives way.
            with Holds(
                [self.channel], lambda: self.channel.wait_gone(deadline.remaining()), urgent=True
            ):
                self.channel.end()
                self.terminated = True
        finally:
            self._set_closing(closer, False)
        log.debug("%s is terminated", self.about())
        self.vacate(deadline)

    def _set_closing(self, closer: object, closing: bool) -> None:
        with self._lock:
            self._closers = self._closers | {closer} if closing else self._closers - {closer}
            self.channel.set_closed(bool(self._closers))

    def _drain(self, patience: float | None) -> bool:
        """False if the kernel went `patience` seconds without finishing a message."""
        channel = self.channel
        if self.counts().queued:
            channel.activate(False)
        while (finished := channel.finished) < channel.accepted:
            if not channel.wait_finished(finished + 1, patience):
                return False
        # What other kernels send from here on is too late: in a cycle there would be no end to it.
        count_left = self.mark_inbox()
        while left := count_left():
            if not Deadline(patience).poll(lambda: count_left() < left):
                return False
        return True

    def vacate(self, deadline: Deadline) -> bool:
        """Gives back what an ended kernel had. False if the device is still running it."""
        if not wait_until_away(self.channel, deadline):
            return False
        self.flush_console()
        # In a signal handler, the lock's owner may be this very thread.
        if not deadline.poll(lambda: not self.memory_lock.locked()):
            return False
        with self.memory_lock:
            if not self.vacated:
                self.vacated = True
                if tap := self.tap:
                    tap.finish(True)
                self.placement.resources.extend(staging for _, staging in self.stagings)
                self.stagings.clear()
                self.loans, self.offers, self.wired, self.offered_lanes = {}, {}, [], []
                self.channel.connect([], False)
                self.receivers, self.console, self.kept = {}, None, []
                self.restarts.fallback = None
                self.channel.loans.clear()
                self.backend.vacate(self.placement)
        return True
