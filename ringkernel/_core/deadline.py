"""What is left of a caller's timeout."""

import time
from collections.abc import Callable


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be zero or more seconds, not {timeout!r}")
        self.timeout = timeout
        self._began = time.monotonic()

    def remaining(self, at_most: float = float("inf")) -> float:
        if self.timeout is None:
            return at_most
        return min(at_most, max(0.0, self._began + self.timeout - time.monotonic()))

    def poll(self, ready: Callable[[], bool], *, spin: bool = False) -> bool:
        """Waits for something that has no wait of its own. With `spin`, at first with no sleep."""
        began = time.monotonic()
        while not ready():
            if self.remaining() == 0:
                return False
            waited = time.monotonic() - began
            if not spin or waited > 0.001:
                time.sleep(self.remaining(min(waited / 8, 0.05)))
        return True
