"""The user's handle on a launched actor."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, SupportsIndex

from .._core.deadline import Deadline
from .._core.errors import KernelTerminatedError, KernelTimeoutError, MessageError
from .._core.signature import Interface
from .._definitions.actor import Actor
from . import aio, checkpoints, state
from .checkpoint_file import Destination, File, check_file
from .endpoint import AllInstances, Endpoint, OneInstance
from .lifecycle import Lifecycle
from .map.mapper import KernelMapper
from .recipient import DRAIN_PATIENCE
from .reload import reload
from .serving import Server
from .status import Status


class Kernel(AllInstances, Endpoint, Generic[Interface]):
    """A launched actor. `Runtime.launch` makes one, and any number of threads may share it."""

    def __init__(self, life: Lifecycle, migrate: Callable[[int, float | None], None]) -> None:
        self._migrate = migrate
        self._open(life, Instance, KernelMapper, lambda: life.pool)

    if TYPE_CHECKING:  # The extension has these.

        @property
        def methods(self) -> Interface: ...
        def __getitem__(self, index: SupportsIndex) -> "Instance[Interface]": ...

    @property
    def name(self) -> str:
        return self._life.name

    @property
    def actor(self) -> Actor[Interface]:
        return self._life.plan.actor

    @property
    def threads(self) -> int:
        """In each block."""
        return self._life.plan.threads

    @property
    def blocks(self) -> int:
        return self._life.plan.blocks

    @property
    def capacity(self) -> int:
        """How many messages the ring holds."""
        return self._life.plan.capacity

    @property
    def device(self) -> int:
        return self._life.pool.device

    def receive(self, timeout: float | None = None) -> tuple[str, Any]:
        """Return the next emitted (name, value)."""
        return self._receive(timeout)

    async def areceive(self, timeout: float | None = None) -> tuple[str, Any]:
        """As `receive`. A wait that is cancelled takes no value."""
        deadline, channel = Deadline(timeout), self._life.channel
        self._life.check_local()

        def is_ready() -> bool:
            return channel.has_emitted or channel.ended or not self.actor.emits

        await aio.next_turn()  # A steady stream of values must not keep other tasks out.
        while await aio.until(is_ready, self._callbacks.watch_emits, deadline):
            with contextlib.suppress(KernelTimeoutError):  # Another reader was quicker.
                return self._receive(0)
        assert timeout is not None
        raise self._no_emit(timeout)

    async def __aiter__(self) -> AsyncIterator[tuple[str, Any]]:
        """Each emitted (name, value), until the kernel has been terminated."""
        with contextlib.suppress(KernelTerminatedError):
            while True:
                yield await self.areceive()

    def reload(self, actor: Actor, *, timeout: float | None = None) -> None:
        """Change the code between two messages, and keep the state and the queued messages.

        Names and types must stay as they are. If this raises, the old code goes on. On an active
        kernel it comes after every message that has been accepted.
        """
        reload(self._life, actor, timeout)

    async def areload(self, actor: Actor, *, timeout: float | None = None) -> None:
        await aio.in_thread(functools.partial(self.reload, actor, timeout=timeout))

    def checkpoint(self, path: File | None = None, *, timeout: float | None = None) -> int:
        """Write the state of all instances, and the arrays in it, to a path or a binary file.

        On an active kernel this comes after every message that has been accepted. The result is
        how many messages the kernel had handled. `Runtime.launch` takes the file as `restore`.
        An isolated kernel needs no `path`: a restart goes back to its latest checkpoint.
        """
        if path is not None:
            check_file(path, "write")
        elif not self._life.restarts.is_supervised:
            raise TypeError("a checkpoint needs a path or a binary file, or isolation='process'")
        destination = None if path is None else Destination(path)
        checkpoint = checkpoints.take(self._life, timeout)
        if destination:
            destination.save(checkpoint)
        return checkpoint.handled

    async def acheckpoint(self, path: File | None = None, *, timeout: float | None = None) -> int:
        return await aio.in_thread(functools.partial(self.checkpoint, path, timeout=timeout))

    def migrate(self, device: int, *, timeout: float | None = None) -> None:
        """Move to another of the runtime's devices, with the state and the queued messages.

        Callers see only a pause. Arrays in the state are copied, unless they are mapped. If this
        raises, the kernel goes on where it was.
        """
        self._migrate(device, timeout)

    async def amigrate(self, device: int, *, timeout: float | None = None) -> None:
        await aio.in_thread(functools.partial(self.migrate, device, timeout=timeout))

    def serve(
        self,
        path: str | os.PathLike[str],
        *,
        handlers: Iterable[str] | None = None,
        idle: float | None = 0.01,
    ) -> Server:
        """Let this user's other processes call it, by `connect` to a socket at `path`.

        `handlers` are those that they may call: by default, all that take no Tensor. One thread
        spins to pass their messages on, until none has come for `idle` seconds.
        """
        return Server(self, path, handlers, idle)

    def phase_times(self, job: str, *, timeout: float | None = None) -> dict[str, state.PhaseTime]:
        """How often each phase of a Job ran in its latest message, and for how long in all."""
        return state.phase_times(self._life, job, timeout)

    def explain(self) -> str:
        """Its blocks, and for a compiled model the stages, the exchanges and where weights lie."""
        blocks = f"{self.blocks} block{'s' * (self.blocks > 1)} of {self.threads} threads"
        return f"Kernel {self.name!r}: {blocks}\n{self._life.plan.definition.explanation}".strip()

    def activate(self) -> None:
        """Handle messages, starting with those that are queued."""
        self._life.activate()

    def deactivate(self, *, timeout: float | None = None) -> None:
        """Leave the device after the message in hand. State is kept and messages queue."""
        self._life.deactivate(timeout)

    def terminate(self, drain: bool = True, *, timeout: float | None = DRAIN_PATIENCE) -> None:
        """End the kernel. Messages that it has not handled fail with KernelTerminatedError.

        With `drain` it first handles what it has accepted, and gives up only if `timeout` seconds
        pass in which no message finishes.
        """
        self._life.terminate(drain, timeout)

    async def aactivate(self) -> None:
        await aio.in_thread(self.activate)

    async def adeactivate(self, *, timeout: float | None = None) -> None:
        await aio.in_thread(functools.partial(self.deactivate, timeout=timeout))

    async def aterminate(
        self, drain: bool = True, *, timeout: float | None = DRAIN_PATIENCE
    ) -> None:
        await aio.in_thread(functools.partial(self.terminate, drain, timeout=timeout))

    def status(self) -> Status:
        return self._life.status()

    def __repr__(self) -> str:
        if not self._life.channel.is_local:
            return f"<Kernel {self.name!r} of another process>"
        status = self.status()
        return (
            f"<Kernel {self.name!r} on {self._life.backend.name}:{status.device}, {status.mode}, "
            f"{status.state}, {status.handled:,} handled, {status.queued:,} queued>"
        )

    # The extension calls the rest to word its errors.

    def _no_emit(self, timeout: float) -> KernelTimeoutError:
        return KernelTimeoutError(f"{self._life.about()} emitted nothing within {timeout:g} s")

    def _emits_nothing(self) -> MessageError:
        return MessageError(
            f"{self._life.about()} has nothing to receive: its actor has no `emits`"
        )


class Instance(OneInstance, Endpoint, Generic[Interface]):  # type: ignore[override]
    """One of a kernel's instances, as `kernel[index]` gives it."""

    if TYPE_CHECKING:

        @property
        def methods(self) -> Interface: ...

    @property
    def kernel(self) -> Kernel[Interface]:
        kernel: Kernel[Interface] = self._kernel
        return kernel
