"""Shows which step is under way and for how long, once that is long enough to wonder."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import TextIO

QUIET_SECONDS = 1.0
_LOG_SECONDS = 10.0  # Between two lines about one step, where they cannot be overwritten.


class Ticker:
    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._steps: list[str] = []

    @contextlib.contextmanager
    def step(self, doing: str) -> Iterator[None]:
        """Within another step, it takes that one's place on the line."""
        self._steps.append(doing)
        done = threading.Event()
        thread = threading.Thread(target=self._tick, args=[done], daemon=True)
        if is_outermost := len(self._steps) == 1:
            thread.start()
        try:
            yield
        finally:
            done.set()
            if is_outermost:
                thread.join()
            self._steps.pop()

    def _tick(self, done: threading.Event) -> None:
        began, shown, shown_at = time.monotonic(), "", 0.0
        in_place = self._out.isatty()
        while not done.wait(QUIET_SECONDS):
            doing, seconds = self._steps[-1], time.monotonic() - began
            if in_place or doing != shown or seconds - shown_at >= _LOG_SECONDS:
                line = f"ringkernel: {doing}, {seconds:.0f} s so far"
                self._out.write(f"\r{line}\x1b[K" if in_place else f"{line}\n")
                self._out.flush()
                shown, shown_at = doing, seconds
        if in_place and shown:
            self._out.write("\r\x1b[K")
            self._out.flush()
