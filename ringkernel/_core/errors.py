"""The exceptions. Each takes its message alone, so all of them can be pickled."""

from concurrent.futures import Future
from typing import Any


class RingKernelError(Exception):
    """The base of every error of ringkernel's own."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "ringkernel"

    __module__ = "ringkernel"


class CompileError(RingKernelError):
    """Device code did not compile. `log` is all that the compiler said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class MessageError(RingKernelError, ValueError):
    """A value, a type or a name does not fit. Nothing was sent or changed."""


class HandlerError(RingKernelError):
    """One message failed. `code` is what its handler gave to `ctx.fail`, if it called that.

    `index` is the message's place in a `map` or a `broadcast`.
    """

    def __init__(self, message: str, code: int | None = None, index: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.index = index


class QueueFullError(RingKernelError):
    """The ring had no room and the timeout was 0. The message was not accepted."""


class KernelTimeoutError(RingKernelError, TimeoutError):
    """A wait ran out of time. `future` is the message's, or None if none was accepted."""

    def __init__(self, message: str, future: Future[Any] | None = None) -> None:
        super().__init__(message)
        self.future = future

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # A future means nothing in another process.


class KernelTerminatedError(RingKernelError):
    """The kernel has been terminated, or belongs to another process."""


class DeviceFaultError(RingKernelError):
    """Device code faulted, by an illegal address for example, and the kernel is lost."""


class LaunchError(RingKernelError):
    """A kernel cannot be launched as asked."""


class CheckpointError(RingKernelError):
    """A checkpoint is damaged, is of a later format, or does not fit the actor."""


class ActorFileError(RingKernelError):
    """An actor cannot be saved, or its file is damaged or is of a later format."""


class BackendUnavailableError(RingKernelError):
    """The backend, or the compiler that it needs, is missing or broken."""
