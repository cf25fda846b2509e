"""What a backend provides for ordinary launches."""

import abc
from typing import NamedTuple

from .._core.deadline import Deadline


class BlasCall(NamedTuple):
    """A call of the column-major BLAS. An argument is an int, or a float for alpha and beta."""

    name: str  # "gemm", "gemv" or "ger".
    itemsize: int
    arguments: tuple[int | float, ...]


class Queue(abc.ABC):
    """Launches that run in order. It is finished with once `wait` has returned True."""

    seconds: float | None = None  # On the device, once it has finished, if it was timed.

    @abc.abstractmethod
    def start_timing(self) -> None:
        """Before the first launch."""

    @abc.abstractmethod
    def launch(self, routine: int, shape: tuple[int, int, int], parameter: bytes) -> None:
        """`shape` is blocks, threads and bytes of dynamic shared memory."""

    def launch_blas(self, call: BlasCall) -> bool:
        """False, with nothing launched, unless the device's maker has a BLAS installed."""
        return False

    @abc.abstractmethod
    def wait(self, deadline: Deadline) -> bool:
        """False if time ran out."""
