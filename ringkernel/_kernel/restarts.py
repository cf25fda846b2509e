"""How often kernels may be restarted, and what one kernel's restarts have cost it."""

import collections
import math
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


class Restarts:
    """One kernel's. Its Lifecycle's lock guards this."""

    def __init__(self) -> None:
        self.is_supervised = False
        self.fatal_error: str | None = None  # Why the supervisor has given up on it.
        self.fallback: Checkpoint | None = None  # What it goes back to.
        self.causes: list[str] = []  # Of each restart, with what that cost.
        self.lost = 0
        # The counts of messages and updates that are in the fallback, or known to be lost.
        self._handled = self._updates = 0

    def supervise(self, fallback: Checkpoint, updates: int) -> None:
        self.remember(fallback, updates)
        self.is_supervised = True

    def give_up(self, cause: str) -> None:
        self.fatal_error = cause

    def let_go(self) -> None:
        """For a kernel that has ended."""
        self.fallback = None

    def remember(self, checkpoint: Checkpoint, updates: int) -> None:
        self.fallback, self._handled, self._updates = checkpoint, checkpoint.handled, updates

    def add(self, cause: str, handled: int, updates: int) -> None:
        """`handled` and `updates` are the kernel's counts since its launch."""
        lost, undone = handled - self._handled, updates - self._updates
        self._handled, self._updates = handled, updates
        self.lost += lost
        lacks = f"{lost:,} handled message{'s' * (lost != 1)}"
        lacks += f" and {undone:,} update{'s' * (undone != 1)}" * bool(undone)
        self.causes.append(
            f"{cause}; the kernel is being restarted, and its checkpoint lacks {lacks}"
        )
