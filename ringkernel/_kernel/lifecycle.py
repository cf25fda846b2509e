"""A kernel from its launch to its end. Kernel is the user's handle on one of these."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from .._compiler.generate import Unit
from .._compiler.plan import Plan
from .._core.deadline import Deadline
from .._core.errors import (
    DeviceFaultError,
    KernelTerminatedError,
    KernelTimeoutError,
    RingKernelError,
)
from .._device.backend import STALL_SECONDS, Backend, LoadedCode
from .._device.buffers import Pool
from .._device.residents import wait_until_away
from .._device.resource_cache import Resource
from .._native import WIRE
from .checkpoint_file import Checkpoint
from .link_ends import LinkEnds
from .memory import KernelMemory
from .recipient import SLICE, Recipient, log
from .restarts import Changes, Restarts
from .status import Counts, State, Status
from .timer_table import TimerTable

BRIEF_PAUSE = 1.0  # Seconds. Another thread's is waited out, if it is no longer than this.


class Trace(Protocol):
    """What a profile wants to hear of a kernel."""

    def note_batch(self, sequence: int, handler: str, count: int) -> None: ...
    def finish(self, has_left: bool) -> None: ...


class Lifecycle(Recipient):
    """Its `memory`, `links`, `timers` and `restarts` each change only through their own methods."""

    def __init__(self, name: str, plan: Plan, mode_reason: str, memory: KernelMemory) -> None:
        super().__init__(name, plan, memory.placement.channel)
        self.memory = memory
        self.links = LinkEnds(self._lock)
        self.timers = TimerTable(self._lock, memory)
        self.restarts = Restarts()
        self.trace: Trace | None = None
        self._mode_reason = mode_reason
        self._failed_in_batches = 0

    @property
    def pool(self) -> Pool:
        return self.memory.pool

    @property
    def backend(self) -> Backend:
        return self.memory.pool.backend

    def set_trace(self, trace: Trace | None) -> None:
        self.trace = trace

    def replace_code(self, plan: Plan, loaded: LoadedCode, code: list[Resource]) -> None:
        """With the memory lock, while it is still. `code` is as for `Backend.swap`."""
        self.memory.open_console(self.name, plan)
        self.backend.swap(self.memory.placement, self.name, plan, loaded, code)
        self.plan = plan

    def changes(self) -> Changes:
        return Changes(self.memory.updates, self.timers.runs())

    def supervise(self, fallback: Checkpoint) -> None:
        self.restarts.supervise(fallback, self.changes())
        self.channel.supervise()

    def remember(self, checkpoint: Checkpoint) -> None:
        with self._lock:
            if self.restarts.is_supervised and not self.backend.loss:
                self.restarts.remember(checkpoint, self.changes())

    def lose(self, cause: str) -> None:
        """Fails what is in flight, and counts what its fallback lacks."""
        with self._lock:
            self.channel.lose(len(self.restarts.causes))
            self.restarts.add(cause, self.counts().handled, self.changes())
        log.error("%s: %s", self.about(), self.restarts.causes[-1])

    def give_up(self, cause: str) -> None:
        self.restarts.give_up(cause)
        self.channel.lose(-1)
        self.channel.end()

    def is_away(self) -> bool:
        """Whether it has lost its device, and is to get another."""
        channel = self.channel
        return (
            self.restarts.is_supervised
            and not channel.ended
            and bool(self.backend.loss or channel.error)
        )

    def await_home(self, deadline: Deadline, what: str) -> None:
        self.check_usable()
        if self.is_away():
            if not deadline.poll(lambda: not self.is_away()):
                what = f"{self.about()}: {what}"
                raise KernelTimeoutError(self.timed_out(what, deadline.timeout))
            self.check_usable()

    def check_locations(self) -> Sequence[str]:
        spec = self.memory.placement.spec
        return spec.code.check_locations if spec and isinstance(spec.code, Unit) else ()

    def end_at_exit(self) -> None:
        super().end_at_exit()
        self.memory.flush_console()
        if lost := self.links.counts().queued:
            log.error("%d messages from kernels to %s were not handled", lost, self.about())

    def refusal(self) -> RingKernelError:
        if not self.channel.is_local:
            return KernelTerminatedError(
                f"{self.about()} belongs to the process that this one was forked from; "
                "launch a kernel in this process"
            )
        if fault := self.fault():
            return DeviceFaultError(f"{self.about()} faulted: {fault}")
        return KernelTerminatedError(f"{self.about()} has been terminated")

    def fault(self) -> str | None:
        error = not self.restarts.is_supervised and self.channel.error
        return self.backend.explain_fault(error) if error else self.restarts.fatal_error

    def failure(self, handler: int, verdict: int, code: int) -> RingKernelError:
        if verdict != WIRE["kLost"]:
            return super().failure(handler, verdict, code)
        with self._lock:
            cause = self.restarts.fatal_error if code < 0 else self.restarts.causes[code]
        return DeviceFaultError(f"{self.about(handler)}: no reply, because {cause}")

    def timed_out(self, what: str, timeout: float | None) -> str:
        status = self.status()
        batched = super().counts().queued - (self.channel.accepted - self.channel.finished)
        queued = f"{status.queued:,}" if batched > 0 else f"{status.queued} of {self.plan.capacity}"
        advice = {
            "deactivated": "; call activate()",
            "stalled": "; a handler has not returned, or other work is holding the GPU",
        }.get(status.state, "")
        return (
            f"{what} within {timeout:g} s: the kernel is {status.state}, "
            f"with {queued} messages queued{advice}"
        )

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
        counts = counts._replace(failed=counts.failed + self.timers.failed())
        return Status(
            state, *how, *counts, *where, *losses, *self._handover(), channel.longest_away
        )

    def _handover(self) -> tuple[Literal["overlapped", "in turn"], str]:
        if self.channel.overlaps:
            return "overlapped", "two copies of it fit on the device"
        reason = self.backend.residents.arrangement.why_in_turn.get(self.channel)
        return "in turn", reason or self.plan.why_in_turn or "two copies of it did not fit"

    def report_failures(self) -> None:
        super().report_failures()
        for timer, counts in self.timers.take_failures():
            error = self.unpack_failure(counts.failure)
            often = f"{counts.failed:,} of the runs every {timer.seconds:g} s"
            log.error("%s failed, the latest so: %s", often, error)

    def unpack_failure(self, failure: int) -> RingKernelError:
        """From a word as in wire::Tally."""
        return self.failure(failure >> 32 & 255, failure >> 40, (failure + 2**31) % 2**32 - 2**31)

    def counts(self) -> Counts:
        own, linked = super().counts(), self.links.counts()
        return own._replace(
            queued=own.queued + linked.queued,
            handled=own.handled + linked.handled,
            failed=own.failed + linked.failed + self._failed_in_batches,
        )

    def count_failures(self, count: int) -> None:
        """For messages that failed inside a batch."""
        with self._lock:
            self._failed_in_batches += count

    def mark_inbox(self) -> Callable[[], int]:
        count_left = self.links.mark_inbox()
        return lambda: 0 if self.channel.ended else count_left()

    def is_held(self, patience: float) -> bool:
        """Whether the user keeps it from handling messages."""
        return not self.channel.active or self.backend.residents.are_paused_by_user(
            longer_than=patience
        )

    def is_kept_waiting(self, patience: float = 0) -> bool:
        """Whether it is held, or is pushed back, however indirectly, by a kernel that is.

        Another thread's pause counts once it has lasted `patience` seconds.
        """
        ahead = [self]
        for life in ahead:
            if life.is_held(patience) and not life.channel.ended:
                return True
            full = {link.receiver for link in life.links.outlets if link.is_full()}
            ahead += full.difference(ahead)
        return False

    def check_may_wait(self, deadline: Deadline, what: str) -> None:
        """For a kernel that has not stopped between two messages yet."""
        patience = math.inf if deadline.remaining() else 0
        if (
            self.backend.residents.are_paused_by_user(longer_than=patience)
            and self.channel.is_half_done
        ):
            raise KernelTimeoutError(
                f"{self.about()}: {what}, because the runtime is paused in the middle of a message"
            )
        if deadline.remaining() == 0:
            raise KernelTimeoutError(self.timed_out(f"{self.about()}: {what}", deadline.timeout))

    def deactivate(self, timeout: float | None) -> None:
        deadline, channel = Deadline(timeout), self.channel
        self.check_local()
        with self._lock:
            self.check_usable()
            channel.deactivate()
        while not channel.wait_still(deadline.remaining(SLICE)) and not channel.active:
            self.check_may_wait(deadline, "did not stop")

    def vacate(self, deadline: Deadline) -> bool:
        memory = self.memory
        if not wait_until_away(self.channel, deadline):
            return False
        memory.flush_console()
        # In a signal handler, the lock's owner may be this very thread.
        if not deadline.poll(lambda: not memory.lock.locked()):
            return False
        with memory.lock:
            if not memory.vacated:
                if trace := self.trace:
                    trace.finish(True)
                self.channel.connect([], False)
                self.links.let_go()
                self.timers.let_go()
                self.restarts.let_go()
                memory.vacate()
        return True
