"""What a backend provides, and the placing of a kernel with it, which is the same for all."""

import abc
import contextlib
import math
import mmap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._compiler.generate import Unit
from .._compiler.plan import Plan, Sync, nanoseconds
from .._core.code import Binary, Code
from .._core.convert import Array
from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError, LaunchError
from .._core.types import round_up
from .._definitions.definition import DeviceLimits
from .._native import Channel
from .activity import Activity, Work
from .image import Image
from .load_spec import LoadSpec
from .queue import Queue
from .residents import Residents
from .resource_cache import Resource, ResourceCache
from .room import MAX_KERNELS, Occupancy, Resident
from .stopwatch import Stopwatch

STALL_SECONDS = 1.0
CPU_DEVICE = (1, 0)  # As DLPack numbers it.


class TooManyBlocksError(LaunchError):
    """More than can be resident together."""


class NoRoomError(LaunchError):
    """Other kernels keep too much of the device. `blocks` is how many to try, if any fit."""

    def __init__(self, message: str, blocks: int = 0) -> None:
        super().__init__(message)
        self.blocks = blocks


@dataclass(frozen=True)
class LoadedCode:
    """A plan's code, loaded and checked against the device."""

    stream: object  # For a Channel.
    blocks_per_multiprocessor: int
    spec: LoadSpec


@dataclass
class Placement:
    channel: Channel
    addresses: dict[str, int]  # Of the parts that the plan has offsets for.
    resources: list[Resource]  # Its device memory, and then its region.
    code: list[Resource]  # What loading its code took.
    spec: LoadSpec | None = None


class Backend(abc.ABC):
    name: str
    multiprocessors: int
    limits: DeviceLimits
    automatic_sync: Sync
    dlpack_device: tuple[int, int]
    shares_arrays = True  # Whether other libraries of this process can reach the device.
    has_successor = False  # Whether this process is a child, which is replaced after a fault.

    def __init__(self) -> None:
        self.residents = Residents()
        self.activity = Activity()
        self.spares = ResourceCache()
        self._routines: dict[str, int] = {}

    @property
    def loss(self) -> str | None:
        """Why the device is no more, if it is of a kind that gets replaced."""
        return None

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """Facts about the device, for `ringkernel doctor`."""

    @abc.abstractmethod
    def automatic_mode(self) -> tuple[str, str]:
        """The mode that "auto" stands for, and why."""

    @abc.abstractmethod
    def explain_fault(self, error: int) -> str:
        """Words for an error number from this backend's stream."""

    def write(self, address: int, data: Array) -> None:
        """Copies a C-contiguous array."""
        with self.activity.during(Work("copy", "host to device", data.nbytes)):
            self._write(address, data)

    def read(self, address: int, size: int) -> memoryview:
        with self.activity.during(Work("copy", "device to host", size)):
            return self._read(address, size)

    @abc.abstractmethod
    def _write(self, address: int, data: Array) -> None: ...

    @abc.abstractmethod
    def _read(self, address: int, size: int) -> memoryview: ...

    @abc.abstractmethod
    def zero(self, address: int, size: int) -> None: ...

    @abc.abstractmethod
    def reaches(self, other: "Backend") -> bool:
        """Whether this device's kernels can use the other's memory. If so, they now may."""

    # The next five are for other libraries' streams and arrays. By default there are no streams.

    def spare_stream(self) -> AbstractContextManager[int | None]:
        """A stream with nothing in it, for another library to order behind its own work."""
        return contextlib.nullcontext()

    def is_idle(self, stream: int) -> bool:
        """A quick look at any library's stream. It is False on an error too."""
        return True

    def await_stream(self, stream: int, deadline: Deadline) -> bool:
        """Waits for what is in any library's stream now. False if time ran out."""
        return True

    def stopwatch(self, stream: int) -> Stopwatch:
        return Stopwatch()

    def cuda_device_of(self, address: int) -> int:
        """The GPU that an address from the CUDA array interface is on."""
        return 0  # Any GPU is the wrong device.

    @abc.abstractmethod
    def load_image(self, parts: Sequence[Code | Binary], debug: bool) -> Image: ...

    def load_routine(self, unit: Unit) -> int:
        """The RK_ENTRY of a unit, for a Queue. It stays for as long as the backend."""
        if unit.text not in self._routines:
            self._routines[unit.text] = self._load_routine(unit)
        return self._routines[unit.text]

    @abc.abstractmethod
    def _load_routine(self, unit: Unit) -> int: ...

    @abc.abstractmethod
    def queue(self) -> Queue: ...

    @abc.abstractmethod
    def _new_memory(self, size: int) -> Resource: ...

    @abc.abstractmethod
    def _new_mapped(self, kind: str, size: int, file: int | None = None) -> Resource:
        """A ring's "region" or a "buffer", in host memory. Its handle is the device's address.

        It is the memory of `file`, which it takes over, or else zeroes.
        """

    def adopt(self, region: Resource) -> Resource:
        """A region of a backend that has been lost, as this one's."""
        raise NotImplementedError

    def load(
        self, plan: Plan, resources: list[Resource], earlier: LoadSpec | None = None
    ) -> LoadedCode:
        """Compiles, unless the plan has an `earlier` spec, and loads.

        Whatever it takes goes into `resources` at once.
        """
        with self.activity.span("compile and load"):
            return self._load(earlier or LoadSpec.of(plan), resources)

    @abc.abstractmethod
    def _load(self, spec: LoadSpec, resources: list[Resource]) -> LoadedCode: ...

    def allocate(self, size: int, kind: str, *, mapped: bool = False) -> Resource:
        """`kind` is what a profile counts it as."""
        # Sizes are rounded to three significant bits, so that a spare is likely to fit.
        size = round_up(size or 1, 1 << max(12, size.bit_length() - 3))
        if not (memory := self.spares.take(("buffer" if mapped else "memory", size))):
            if self.spares.is_overfull():
                self.trim()
            memory = self._new_mapped("buffer", size) if mapped else self._new_memory(size)
        self.activity.allocated(memory, kind)
        return memory

    def shelve(self, resource: Resource) -> None:
        """Unlike `give_back`, this never frees anything."""
        self.activity.released(resource)
        self.spares.put(resource)

    def spare_bytes(self) -> int:
        return self.spares.bytes()

    def allocate_state(
        self, plan: Plan, state: list[tuple[int, Array]], resources: list[Resource]
    ) -> dict[str, int]:
        """A kernel's device memory. `state` is offsets, and the bytes to put at each."""
        resources.append(memory := self.allocate(plan.memory_bytes, "kernel"))
        addresses = {part: memory.handle + offset for part, offset in plan.offsets.items()}
        self.zero(memory.handle, plan.memory_bytes)
        for offset, data in state:
            self.write(addresses["state"] + offset, data)
        return addresses

    def place(
        self,
        name: str,
        plan: Plan,
        state: list[tuple[int, Array]],
        replacing: Channel | None,
        *,
        leaves_room: bool = False,
    ) -> Placement:
        """Makes a kernel that is held. With `leaves_room` it may not fill the device."""
        resources: list[Resource] = []
        code: list[Resource] = []
        channel = None
        try:
            addresses = self.allocate_state(plan, state, resources)  # Quick to be refused.
            loaded = self.load(plan, code)
            spare = self.spares.take(("region", plan.region_bytes))
            resources.append(region := spare or self._new_mapped("region", plan.region_bytes))
            self.activity.allocated(region, "ring")
            assert region.mapping is not None
            if spare:
                np.frombuffer(region.mapping, "u1").fill(0)
            channel = channel_for(plan, region.mapping)
            placement = Placement(channel, addresses, resources, code)
            attach(placement, loaded)
            self.admit(name, channel, plan, loaded, replacing, leaves_room=leaves_room)
        except BaseException:
            if channel:  # It must not touch its region once another kernel has that.
                channel.retire()
                self.residents.remove(channel)
            self.give_back(resources + code)
            raise
        return placement

    def admit(
        self,
        name: str,
        channel: Channel,
        plan: Plan,
        loaded: LoadedCode,
        replacing: Channel | None,
        *,
        leaves_room: bool = False,
    ) -> None:
        """Raises unless there is room for the kernel beside all but the one that it replaces."""
        blocks, each = _blocks_that_stay(plan, channel), loaded.blocks_per_multiprocessor
        self._add(Resident(name, channel, blocks, each, plan.why_in_turn, leaves_room), replacing)

    def check_may_stay(self, plan: Plan) -> None:
        """Raises if a kernel that never parks would hang whoever launches it."""
        if plan.lease is None and self.describe().get("launches_block"):
            raise LaunchError("with CUDA_LAUNCH_BLOCKING and lease=None it would never return")

    def readmit(self, channel: Channel, plan: Plan) -> None:
        """For a kernel that is to stay for its timers, or no longer is."""
        for resident in self.residents.all():
            blocks = _blocks_that_stay(plan, channel)
            if resident.channel is channel and resident.blocks != blocks:
                self._add(replace(resident, blocks=blocks, leaves_room=False), channel)

    def _add(self, resident: Resident, replacing: Channel | None) -> None:
        residents = self.residents
        was_crowded = residents.arrangement.is_crowded
        residents.add(
            resident, self.multiprocessors, lambda others: self._admit(resident, others, replacing)
        )
        if residents.arrangement.is_crowded and not was_crowded:
            # Only an empty multiprocessor can find more shared memory, for a second kernel.
            with contextlib.suppress(KernelTimeoutError), residents.paused(STALL_SECONDS):
                pass

    def swap(
        self, placement: Placement, name: str, plan: Plan, loaded: LoadedCode, code: list[Resource]
    ) -> None:
        """For a kernel that is held and quiet. `code` goes in as the new, and comes out the old."""
        channel, old = placement.channel, list(placement.code)
        self.admit(name, channel, plan, loaded, channel)
        # In between the kernel has both, so an interrupt frees neither too soon.
        new = list(code)
        code.clear()
        placement.code.extend(new)
        channel.replace_stream(loaded.stream)
        placement.code[:], placement.spec = new, loaded.spec
        code.extend(old)

    def leaving_room(self, room: int, blocks_per_multiprocessor: int = 1) -> int:
        """The default for a grid, if so many blocks fit. The rest is for other kernels and work."""
        spare = (4 if self.multiprocessors >= 96 else 8) * blocks_per_multiprocessor
        return max(min(room, 1), room - min(spare, math.ceil(room / 3)))

    def _admit(self, resident: Resident, others: list[Resident], replacing: Channel | None) -> None:
        if not resident.blocks:
            return
        others = [other for other in others if other.blocks and other.channel is not replacing]
        if len(others) >= MAX_KERNELS:
            raise LaunchError(
                f"{len(others)} persistent kernels are on this device, and no more than "
                f"{MAX_KERNELS} can be resident together: terminate one, or use mode='event'"
            )
        own = resident.blocks_per_multiprocessor
        room, share, of_a_block = Occupancy(self.multiprocessors, others).room_for(resident)
        if resident.blocks + resident.leaves_room * own > room:
            raise NoRoomError(
                f"its blocks need {resident.blocks * of_a_block:.3g} of the device's "
                f"{self.multiprocessors} multiprocessors, and {len(others)} other kernels keep "
                f"{share:.3g}: use fewer blocks, threads or less shared memory",
                self.leaving_room(room, own),
            )

    def vacate(self, placement: Placement) -> None:
        """For a kernel that has ended and whose stream is empty."""
        placement.channel.retire()
        self.residents.remove(placement.channel)
        self.give_back(placement.code)
        self.give_back(placement.resources)

    def give_back(self, resources: list[Resource]) -> None:
        while resources:
            self.shelve(resources.pop())
        if self.spares.is_overfull():
            self.trim()

    def _busy_residents(self) -> list[str]:
        """The kernels that a pause would wait for, while it kept all the others away."""
        residents = self.residents.all()
        return [
            t.name for t in residents if t.channel.ended or t.channel.stalled_for > STALL_SECONDS
        ]

    def trim(self) -> None:
        """Frees the spares, unless some kernel would not step aside for that."""
        if not self.spares or self._busy_residents():
            return
        with contextlib.suppress(KernelTimeoutError), self.residents.paused(0.1):
            self.spares.free_all()


def channel_for(plan: Plan, region: mmap.mmap) -> Channel:
    return Channel(
        region=region,
        geometry=plan.geometry,
        format=(plan.inline_request_bytes, plan.instances > 1, plan.clock),
        lease_ns=nanoseconds(plan.lease),
        idle_ns=nanoseconds(plan.idle),
    )


def attach(placement: Placement, loaded: LoadedCode) -> None:
    """Tells a channel, which is held and quiet, what to launch."""
    parts = ("resume_state", "state", "request_staging", "reply_staging")
    placement.channel.relocate(
        placement.resources[1].handle, *map(placement.addresses.__getitem__, parts)
    )
    placement.channel.replace_stream(loaded.stream)
    placement.spec = loaded.spec


def _blocks_that_stay(plan: Plan, channel: Channel) -> int:
    has_timers = bool(channel.timers) and plan.sync != "launches"
    # Two grids that were not launched cooperatively could each get half of their blocks.
    needs_room = plan.persistent or has_timers or (plan.sync == "software" and plan.blocks > 1)
    return plan.blocks * needs_room
