"""What messages are sent to: a kernel of this process, or a connection to another's."""

import abc
import logging
import threading
from collections.abc import Callable, Sequence

from .._compiler.batch_handlers import RUNNERS
from .._compiler.checks import explain_check
from .._compiler.plan import Plan
from .._core.deadline import Deadline
from .._core.errors import DeviceFaultError, HandlerError, KernelTerminatedError, RingKernelError
from .._device.backend import STALL_SECONDS
from .._native import WIRE, Channel, Holds
from .status import Counts

DRAIN_PATIENCE = 5.0
SLICE = 0.01  # Long waits are cut up, to notice a change of state and to let others have a turn.

log = logging.getLogger("ringkernel")

_MISTAKES = {
    WIRE["kOverflow"]: "a Vector in the reply was made longer than its max_length",
    WIRE["kStranded"]: "some threads reached a grid barrier or a reduction, and others did not",
    WIRE["kMissent"]: "it sent more than its `sends` allows, from a block other than the first, or "
    "to an instance that is not there",
}


def mistake(verdict: int) -> str:
    return _MISTAKES.get(verdict, "the message was damaged; has a handler written astray?")


class Recipient(abc.ABC):
    """It owns the channel's opening and closing, and words the errors that senders get."""

    def __init__(self, name: str, plan: Plan, channel: Channel) -> None:
        self.name, self.plan, self.channel = name, plan, channel
        self.terminated = False
        # One for all of its parts, since a signal handler may come in while it is held.
        self._lock = threading.RLock()
        self._closers: set[object] = set()
        self._at_end: list[Callable[[], None]] = []

    @abc.abstractmethod
    def refusal(self) -> RingKernelError:
        """Why it can no longer be used."""

    @abc.abstractmethod
    def timed_out(self, what: str, timeout: float | None) -> str: ...

    @abc.abstractmethod
    def check_locations(self) -> Sequence[str]:
        """Where each check of checked mode is."""

    @abc.abstractmethod
    def vacate(self, deadline: Deadline) -> bool:
        """Once it has ended, gives back what it had. False if a device is still using that."""

    def fault(self) -> str | None:
        """What has ended it, unless that was `terminate`."""
        return None

    def counts(self) -> Counts:
        return Counts(*self.channel.counts())

    def mark_inbox(self) -> Callable[[], int]:
        """The function tells how many of the messages that kernels have sent so far are left."""
        return lambda: 0

    def end_at_exit(self) -> None:
        """In place of `terminate`, for a held one when the process ends."""
        self.channel.end()
        self.terminated = True
        for tidy in self._at_end:
            tidy()

    def about(self, handler: int | None = None) -> str:
        if handler is None:
            return f"kernel {self.name!r}"
        name = list(self.plan.handlers)[handler]
        return f"kernel {self.name!r}, {'a map' if name in RUNNERS else f'handler {name!r}'}"

    def handler_error(self, handler: int, code: int) -> HandlerError:
        """For a message that was failed by `ctx.fail`, or by a check of checked mode."""
        about = self.about(handler)
        if problem := explain_check(code, self.check_locations()):
            return HandlerError(f"{about}: {problem}")
        problems = list(self.plan.handlers.values())[handler]._problems
        if 0 < code <= len(problems):
            return HandlerError(f"{about}: {problems[code - 1]}", code)
        return HandlerError(f"{about}: failed with code {code}", code)

    def failure(self, handler: int, verdict: int, code: int) -> RingKernelError:
        """For a message that got no reply."""
        about = self.about(handler)
        if verdict == WIRE["kFailed"]:
            return self.handler_error(handler, code)
        if verdict != WIRE["kUnhandled"]:
            return HandlerError(f"{about}: {mistake(verdict)}")
        if fault := self.fault():
            return DeviceFaultError(f"{about}: no reply, because {fault}")
        return KernelTerminatedError(f"{about}: the kernel was terminated before it replied")

    def report_failures(self) -> None:
        """Logs those that have no sender to tell."""
        count, failures = self.channel.take_failures()
        for failure in failures:
            log.error("a message that nobody waits for failed: %s", self.failure(*failure))
        if count > len(failures):
            log.error("%s: %d more such messages failed", self.about(), count - len(failures))

    @property
    def is_closing(self) -> bool:
        return bool(self._closers)

    def check_usable(self) -> None:
        if not self.channel.is_local or self.channel.ended or self._closers:
            raise self.refusal()

    def check_local(self) -> None:
        if not self.channel.is_local:
            raise self.refusal()

    def activate(self) -> None:
        self.check_usable()
        self.channel.activate(self.plan.persistent)

    def at_end(self, tidy: Callable[[], None]) -> None:
        """For what must be done by the time that `terminate` returns. It may be called twice."""
        self._at_end.append(tidy)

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
        for tidy in self._at_end:
            tidy()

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
            progress = channel.batch_progress  # To the ring, all of a batch finishes at once.
            has_finished = channel.wait_finished(finished + 1, patience)
            if not has_finished and channel.batch_progress == progress:
                return False
        # What other kernels send from here on is too late: in a cycle there would be no end to it.
        count_left = self.mark_inbox()
        while left := count_left():
            if not Deadline(patience).poll(lambda: count_left() < left):
                return False
        return True
