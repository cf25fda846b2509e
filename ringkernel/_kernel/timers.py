"""Handlers that run by the device's clock."""

import numbers
from types import TracebackType
from typing import Any, Self

from .._core.deadline import Deadline
from .._core.errors import (
    DeviceFaultError,
    KernelTerminatedError,
    KernelTimeoutError,
    LaunchError,
    MessageError,
    RingKernelError,
)
from .._core.types import describe
from . import arguments
from .lifecycle import Lifecycle
from .state import while_still
from .timer_table import MAX_TIMERS, Entry, TimerCounts

SHORTEST, LONGEST = 1e-6, 1e9  # Seconds.


class Periodic:
    """A handler on a timer, as `Kernel.every` gives it. As a context manager it stops at the end.

    It keeps its kernel alive. Dropping it does not stop it.
    """

    def __init__(self, owner: object, life: Lifecycle, entry: Entry) -> None:
        self._owner, self._life, self._entry = owner, life, entry

    def _counts(self) -> TimerCounts:
        self._life.check_local()
        return self._life.timers.counts(self._entry)

    @property
    def seconds(self) -> float:
        return self._entry.seconds

    @property
    def handler(self) -> str:
        return list(self._life.plan.handlers)[self._entry.tag]

    @property
    def running(self) -> bool:
        """Until it is stopped, or its kernel ends."""
        channel = self._life.channel
        return channel.is_local and not channel.ended and not self._entry.final

    @property
    def runs(self) -> int:
        """Those that have ended, the failed ones too."""
        return self._counts().runs

    @property
    def overruns(self) -> int:
        """Times that it was due and did not run, because the next time had come too."""
        return self._counts().overruns

    @property
    def failed(self) -> int:
        return self._counts().failed

    @property
    def error(self) -> RingKernelError | None:
        """That of the latest run to fail."""
        counts = self._counts()
        return self._life.unpack_failure(counts.failure) if counts.failed else None

    def stop(self, *, timeout: float | None = None) -> None:
        """Wait for a run that is under way, and start no other. Repeating it is harmless."""
        life, deadline = self._life, Deadline(timeout)

        def remove() -> None:
            life.timers.remove(self._entry)
            life.backend.readmit(life.channel, life.plan)

        while self.running:
            try:
                while_still(life, deadline, "stop of a timer", remove, after_earlier=False)
                life.report_failures()
            except DeviceFaultError:
                if self.running:
                    raise
            except KernelTerminatedError:
                # Another thread is terminating the kernel, and runs go on while that drains.
                if not deadline.poll(lambda: not self.running or not life.is_closing):
                    what = f"{life.about()}: no stop of a timer"
                    raise KernelTimeoutError(life.timed_out(what, timeout)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.stop()

    def __repr__(self) -> str:
        what = f"<Periodic {self.handler!r} of {self._life.about()} every {self.seconds:g} s"
        if not self._life.channel.is_local:
            return f"{what}, of another process>"
        stopped = ", stopped" * (not self.running)
        return f"{what}{stopped}, {self.runs:,} runs, {self.overruns:,} overruns>"


def every(
    owner: object,
    life: Lifecycle,
    index: int | None,
    seconds: Any,
    handler: str,
    timeout: float | None,
) -> Periodic:
    deadline = Deadline(timeout)
    entry = _entry_for(life, index, seconds, handler)
    life.check_usable()

    def add() -> None:
        if len(life.timers) == MAX_TIMERS:
            raise LaunchError(f"it has {MAX_TIMERS} timers, which is the limit")
        life.backend.check_may_stay(life.plan)
        life.timers.add(entry)
        try:
            life.backend.readmit(life.channel, life.plan)
        except BaseException:
            life.timers.remove(entry)
            raise

    periodic = Periodic(owner, life, entry)
    try:
        while_still(life, deadline, "timer", add)
    except LaunchError as error:
        raise LaunchError(f"{life.about()} cannot stay for a timer: {error}") from None
    except BaseException:  # After Ctrl-C nobody would have the means to stop it.
        if entry in life.timers:
            periodic.stop()
        raise
    return periodic


def _entry_for(life: Lifecycle, index: int | None, seconds: Any, handler: str) -> Entry:
    plan = life.plan
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
        raise TypeError(f"every() takes a number of seconds and then a handler, not {seconds!r}")
    if not SHORTEST <= float(seconds) <= LONGEST:
        raise ValueError(f"seconds must be from {SHORTEST:g} to {LONGEST:g}, not {seconds!r}")
    if not isinstance(handler, str) or handler not in plan.own_handlers:
        raise arguments.unknown_handler(life.about(), handler, plan.own_handlers)
    tag = plan.tag_of(handler)
    if (request := plan.handlers[handler]._request) is not None:
        remedy = "keep its input in the state, or in a mapped buffer that the state refers to"
        signature = plan.handlers[handler]._signature
        if signature and dict(signature.defaults).keys() == dict(signature.parameters).keys():
            remedy = (
                "defaults are filled in by the caller, so give the timer a method with no "
                f"parameters, as in `def timed_{handler}(self): self.{handler}()`"
            )
        raise MessageError(
            f"{life.about(tag)} takes {describe(request)}, and a timer has no request to give: "
            + remedy
        )
    if index is None and plan.instances > 1:
        raise MessageError(
            f"{life.about()} has {plan.instances} instances: give one a timer as kernel[index]"
        )
    return Entry(float(seconds), tag, index or 0)
