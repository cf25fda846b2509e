"""What a kernel has on its device, and the other memory that must last while it may use it."""

import math
import threading
from dataclasses import dataclass

from .._compiler.plan import Plan
from .._core.uses import Uses
from .._device.backend import Placement
from .._device.borrow import BorrowedArray
from .._device.buffers import Pool
from .._device.resource_cache import Resource
from .console import Console
from .status import Counts

StateArrays = dict[tuple[str, int], list[BorrowedArray]]  # By field and instance.


@dataclass(eq=False)
class Write:
    """Copies into a kernel's memory, which its stream makes between two messages."""

    pool: Pool
    staging: Resource
    copies: list[tuple[int, int, int]]  # An offset, an address in `staging`, and a size.
    arrays: StateArrays  # Those that the new bytes refer to.
    is_update: bool
    after: int | None = None  # Once they are queued, the generation that they come after.


class KernelMemory:
    def __init__(self, pool: Pool, placement: Placement, arrays: StateArrays) -> None:
        # Held, briefly, while the state is read or written and while its memory is given back.
        self.lock = threading.Lock()
        self.updates = 0
        self.vacated = False
        self._channel = placement.channel
        self._offered: list[Write] = []  # There is no telling yet whether these were queued.
        self._console: Console | None = None
        self._kept: list[object] = []
        self.settle(pool, placement, arrays)

    def settle(self, pool: Pool, placement: Placement, arrays: StateArrays) -> None:
        """On its first device, or with the lock on another."""
        self.placement, self._arrays = placement, arrays
        self._queued: list[tuple[int, Resource]] = []  # Staging memory, by `Write.after`.
        self.pool = pool
        self._channel.borrow_from(pool, pool.backend.dlpack_device)

    def on_device(self) -> list[Resource]:
        """All that a move to another device leaves behind."""
        placement = self.placement
        return [placement.resources[0], *placement.code, *(each for _, each in self._queued)]

    def address(self, offset: int) -> int:
        """Offsets are from the resume state, which starts the kernel's memory on any device."""
        return self.placement.addresses["resume_state"] + offset

    def read(self, offset: int, size: int) -> memoryview:
        return self.pool.backend.read(self.address(offset), size)

    @property
    def has_arrays(self) -> bool:
        return bool(self._arrays)

    def arrays(self) -> list[StateArrays]:
        """Every array that the state may refer to."""
        return [dict(self._arrays), *(write.arrays for write in list(self._offered))]

    def keep(self, memory: object) -> None:
        """For memory that the device may write until it has left."""
        self._kept.append(memory)

    def try_to_queue(self, write: Write, timeout: float) -> None:
        """With the lock. It sets `write.after`, unless the kernel is in the middle of a message."""
        copies = [(self.address(offset), source, size) for offset, source, size in write.copies]
        # If an interrupt hides whether they were queued, both sets of arrays stay.
        self._offered.append(write)
        write.after = self._channel.copy_between_messages(copies, timeout)
        if write.after is not None:
            self._queued.append((write.after, write.staging))
            self.updates += write.is_update
            if not self._channel.ended:
                self._arrays.update(write.arrays)
        self._offered.remove(write)

    def abandon(self, write: Write) -> None:
        """After an error. Its staging memory goes back once no copy can be reading it."""
        with self.lock:
            if write.after is None and (self._channel.ended or self.pool is not write.pool):
                write.pool.backend.give_back([write.staging])
            elif write.after is None:
                # An interrupt may have come just after the copies were queued.
                self._queued.append((Counts(*self._channel.counts()).launches, write.staging))
        self.reclaim_stagings()

    def reclaim_stagings(self) -> bool:
        """Gives back the staging memory whose copies have run. True unless some is still in use."""
        channel = self._channel
        with self.lock:
            if channel.ended:
                return True  # The rest goes back with the kernel's own memory.
            copied_before = math.inf if channel.is_quiet() else channel.entered
            spent = [staging for after, staging in self._queued if after < copied_before]
            self._queued = [entry for entry in self._queued if entry[0] >= copied_before]
            backend = self.pool.backend
        backend.give_back(spent)
        return not self._queued

    def open_console(self, name: str, plan: Plan) -> None:
        """While the kernel is away, before it runs code that may print."""
        if not self._console and Uses.PRINTF in plan.usage.in_all:
            self._console = Console(name, self.pool, self.placement.addresses["console"])

    def flush_console(self) -> None:
        if console := self._console:
            console.flush()

    def forget_device(self) -> None:
        """With the lock, for a device that will write no more."""
        self.flush_console()
        self._console, self._kept = None, []

    def vacate(self) -> None:
        """With the lock, for a kernel that has ended and left."""
        self.vacated = True
        self.placement.resources.extend(staging for _, staging in self._queued)
        self._queued, self._arrays, self._offered = [], {}, []
        self._console, self._kept = None, []
        self._channel.borrowed.clear()
        self.pool.backend.vacate(self.placement)
