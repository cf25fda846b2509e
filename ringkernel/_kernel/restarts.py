"""How often kernels may be restarted, and what one kernel's restarts have cost it."""

import collections
import math
import operator
import time
from typing import NamedTuple

from .checkpoint_file import Checkpoint


class Policy(NamedTuple):
    max_restarts: int
    restart_window: float | None
    stall_timeout: float | None

    def check(self) -> None:
        if type(self.max_restarts) is not int or self.max_restarts < 0:
            raise ValueError(f"max_restarts must be a number from 0, not {self.max_restarts!r}")
        for name in ("restart_window", "stall_timeout"):
            seconds = getattr(self, name)
            if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
                raise ValueError(f"{name} must be None or over 0 seconds, not {seconds!r}")

    def spend_restart(self, times: collections.deque[float]) -> bool:
        """Adds one to `times`, which holds the recent ones. Returns whether it is allowed."""
        now = time.monotonic()
        while times and now - times[0] > (self.restart_window or math.inf):
            times.popleft()
        times.append(now)
        return len(times) <= self.max_restarts


class Changes(NamedTuple):
    """What has changed a kernel's state since its launch, besides messages."""

    updates: int = 0
    runs: int = 0  # Of timers.


class Restarts:
    """One kernel's. Its Lifecycle's lock guards this."""

    def __init__(self) -> None:
        self.is_supervised = False
        self.fatal_error: str | None = None  # Why the supervisor has given up on it.
        self.fallback: Checkpoint | None = None  # What it goes back to.
        self.causes: list[str] = []  # Of each restart, with what that cost.
        self.lost = 0
        # What is in the fallback, or known to be lost.
        self._handled, self._changes = 0, Changes()

    def supervise(self, fallback: Checkpoint, changes: Changes) -> None:
        self.remember(fallback, changes)
        self.is_supervised = True

    def give_up(self, cause: str) -> None:
        self.fatal_error = cause

    def let_go(self) -> None:
        """For a kernel that has ended."""
        self.fallback = None

    def remember(self, checkpoint: Checkpoint, changes: Changes) -> None:
        self.fallback, self._handled, self._changes = checkpoint, checkpoint.handled, changes

    def add(self, cause: str, handled: int, changes: Changes) -> None:
        """`handled` is the kernel's count since its launch."""
        lost, (updates, runs) = handled - self._handled, map(operator.sub, changes, self._changes)
        self._handled, self._changes = handled, changes
        self.lost += lost
        lacks = f"{lost:,} handled message{'s' * (lost != 1)}"
        lacks += f" and {updates:,} update{'s' * (updates != 1)}" * bool(updates)
        lacks += f" and {runs:,} run{'s' * (runs != 1)} of timers" * bool(runs)
        self.causes.append(
            f"{cause}; the kernel is being restarted, and its checkpoint lacks {lacks}"
        )
