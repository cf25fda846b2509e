"""What a backend provides for code that is launched in the ordinary way."""

import abc
from collections.abc import Callable
from typing import NamedTuple

from .._definitions.launch_config import LaunchConfig
from .queue import Queue


class Entry(NamedTuple):
    """A __global__ function."""

    sizes: list[int]  # Of its parameters.
    start: Callable[[Queue, LaunchConfig, list[bytes]], None]  # Takes the bytes of each argument.


class Image(abc.ABC):
    """Loaded code. A lookup gives None if there is no such name."""

    log = ""

    @abc.abstractmethod
    def function(self, name: str) -> Entry | None: ...

    @abc.abstractmethod
    def variable(self, name: str) -> tuple[int, int, bool] | None:
        """Its address and size, and whether it can be written."""
