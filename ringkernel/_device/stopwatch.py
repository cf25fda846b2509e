"""The time between two places in a stream."""

import time


class Stopwatch:
    """It starts when it is made. This one is for a device with no streams."""

    def __init__(self) -> None:
        self._began = self._ended = time.perf_counter()

    def stop(self) -> None:
        self._ended = time.perf_counter()

    def read(self) -> float | None:
        """After `stop`. None until the stream has got that far."""
        return self._ended - self._began
