"""What a backend provides, and the placing of a kernel with it, which is the same for all."""

import abc
import contextlib
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._code import Binary, Code
from .._compiler.source import Unit
from .._convert import Array
from .._definitions import Room
from .._errors import KernelTimeoutError, LaunchError
from .._native import Channel
from .._plan import Plan, Sync, nanoseconds
from .._types import round_up
from .image import Image
from .queue import Queue
from .stock import Resource, Stock
from .tenants import Deadline, Tenant, Tenants

MAX_KERNELS = 128  # As many as a GPU runs at once; one more would wait for ever.
STALL_SECONDS = 1.0
CPU_DEVICE = (1, 0)  # As DLPack numbers it.


class TooManyBlocksError(LaunchError):
    """More than can be resident together."""


@dataclass(frozen=True)
class Program:
    """A plan's code, loaded and checked against the device."""

    stream: object  # For a Channel.
    blocks_per_multiprocessor: int


@dataclass(frozen=True)
class Placement:
    channel: Channel
    addresses: dict[str, int]  # Of the parts that the plan has offsets for.
    resources: list[Resource]
    code: list[Resource]  # What the program took.


class Backend(abc.ABC):
    name: ClassVar[str]
    multiprocessors: int
    room: Room
    automatic_sync: Sync
    dlpack_device: tuple[int, int]

    def __init__(self) -> None:
        self.tenants = Tenants()
        self._stock = Stock()

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """Facts about the device, for `ringkernel doctor`."""

    @abc.abstractmethod
    def automatic_mode(self) -> tuple[str, str]:
        """The mode that "auto" stands for, and why."""

    @abc.abstractmethod
    def explain_fault(self, error: int) -> str:
        """Words for an error number from this backend's stream."""

    @abc.abstractmethod
    def write(self, address: int, data: Array) -> None:
        """Copies a C-contiguous array."""

    @abc.abstractmethod
    def read(self, address: int, size: int) -> memoryview: ...

    @abc.abstractmethod
    def zero(self, address: int, size: int) -> None: ...

    @abc.abstractmethod
    def spare_stream(self) -> AbstractContextManager[int | None]:
        """A stream with nothing in it, for another library to order behind its own work."""

    @abc.abstractmethod
    def is_idle(self, stream: int) -> bool:
        """A quick look at any library's stream. It is False on an error too."""

    @abc.abstractmethod
    def await_stream(self, stream: int, deadline: Deadline) -> bool:
        """Waits for what is in any library's stream now. False if time ran out."""

    @abc.abstractmethod
    def cuda_device_of(self, address: int) -> int:
        """The GPU that an address from the CUDA array interface is on."""

    @abc.abstractmethod
    def load_image(self, parts: Sequence[Code | Binary], debug: bool) -> Image: ...

    @abc.abstractmethod
    def load_routine(self, unit: Unit) -> int:
        """The RK_ENTRY of a unit, for a Queue. It stays for as long as the process."""

    @abc.abstractmethod
    def queue(self) -> Queue: ...

    @abc.abstractmethod
    def _new_memory(self, size: int) -> Resource: ...

    @abc.abstractmethod
    def _new_mapped(self, kind: str, size: int) -> Resource:
        """A ring's "region" or a "buffer", in host memory. Its handle is the device's address."""

    @abc.abstractmethod
    def load(self, plan: Plan, resources: list[Resource]) -> Program:
        """Compiles and loads. Whatever it takes goes into `resources` at once."""

    def allocate(self, size: int, *, mapped: bool = False) -> Resource:
        # Sizes are rounded to three significant bits, so that a spare is likely to fit.
        size = round_up(size or 1, 1 << max(12, size.bit_length() - 3))
        if spare := self._stock.take(("buffer" if mapped else "memory", size)):
            return spare
        if self._stock.is_overfull():
            self.trim()
        return self._new_mapped("buffer", size) if mapped else self._new_memory(size)

    def shelve(self, resource: Resource) -> None:
        """Unlike `give_back`, this never frees anything."""
        self._stock.put(resource)

    def spare_bytes(self) -> int:
        return self._stock.bytes()

    def place(
        self, name: str, plan: Plan, state: list[tuple[int, Array]], replacing: Channel | None
    ) -> Placement:
        """Makes a kernel that is held. `state` is offsets, and the bytes to put at each."""
        resources: list[Resource] = []
        code: list[Resource] = []
        channel = None
        try:
            program = self.load(plan, code)
            resources.append(memory := self.allocate(plan.memory_bytes))
            addresses = {part: memory.handle + offset for part, offset in plan.offsets.items()}
            self.zero(memory.handle, plan.memory_bytes)
            for offset, data in state:
                self.write(addresses["state"] + offset, data)

            spare = self._stock.take(("region", plan.region_bytes))
            resources.append(region := spare or self._new_mapped("region", plan.region_bytes))
            assert region.mapping is not None
            if spare:
                np.frombuffer(region.mapping, "u1").fill(0)
            channel = Channel(
                region=region.mapping,
                geometry=plan.geometry,
                format=(plan.inline_request_bytes, plan.instances > 1, plan.clock),
                stream=program.stream,
                address=region.handle,
                lease_ns=nanoseconds(plan.lease),
                idle_ns=nanoseconds(plan.idle),
                **{part: at for part, at in addresses.items() if part != "console"},
            )
            tenant = _tenant(name, channel, plan, program)
            self.tenants.add(tenant, lambda others: self._admit(tenant, others, replacing))
        except BaseException:
            if channel:  # It must not touch its region once another kernel has that.
                channel.retire()
                self.tenants.remove(channel)
            self.give_back(resources + code)
            raise
        return Placement(channel, addresses, resources, code)

    def swap(
        self, placement: Placement, name: str, plan: Plan, program: Program, code: list[Resource]
    ) -> None:
        """For a kernel that is held and quiet. `code` goes in as the new, and comes out the old."""
        channel, old = placement.channel, list(placement.code)
        tenant = _tenant(name, channel, plan, program)
        self.tenants.add(tenant, lambda others: self._admit(tenant, others, channel))
        # In between the kernel has both, so an interrupt frees neither too soon.
        new = list(code)
        code.clear()
        placement.code.extend(new)
        channel.replace_stream(program.stream)
        placement.code[:] = new
        code.extend(old)

    def _admit(self, tenant: Tenant, others: list[Tenant], replacing: Channel | None) -> None:
        if not tenant.blocks:
            return
        others = [other for other in others if other.blocks and other.channel is not replacing]
        if len(others) >= MAX_KERNELS:
            raise LaunchError(
                f"{len(others)} persistent kernels are on this device, and no more than "
                f"{MAX_KERNELS} can be resident together: terminate one, or use mode='event'"
            )
        # The GPU spreads blocks out, so a small one can spoil a whole place for a large one.
        everyone = [*others, tenant]
        for each in {member.blocks_per_multiprocessor for member in everyone}:
            kept = sum(t.blocks * math.ceil(each / t.blocks_per_multiprocessor) for t in others)
            needed = tenant.blocks * math.ceil(each / tenant.blocks_per_multiprocessor)
            if kept + needed > each * self.multiprocessors:
                raise LaunchError(
                    f"its blocks need {needed / each:.3g} of the device's "
                    f"{self.multiprocessors} multiprocessors, and {len(others)} other kernels keep "
                    f"{kept / each:.3g}: use fewer blocks, threads or less shared memory"
                )

    def vacate(self, placement: Placement) -> None:
        """For a kernel that has ended and whose stream is empty."""
        placement.channel.retire()
        self.tenants.remove(placement.channel)
        self.give_back(placement.code)
        self.give_back(placement.resources)

    def give_back(self, resources: list[Resource]) -> None:
        while resources:
            self._stock.put(resources.pop())
        if self._stock.is_overfull():
            self.trim()

    def _busy_tenants(self) -> list[str]:
        """The kernels that a pause would wait for, while it kept all the others away."""
        tenants = self.tenants.all()
        return [t.name for t in tenants if t.channel.ended or t.channel.stalled_for > STALL_SECONDS]

    def trim(self) -> None:
        """Frees the spares, unless some kernel would not step aside for that."""
        if not self._stock or self._busy_tenants():
            return
        with contextlib.suppress(KernelTimeoutError), self.tenants.paused(0.1):
            self._stock.free_all()


def _tenant(name: str, channel: Channel, plan: Plan, program: Program) -> Tenant:
    # Two grids that were not launched cooperatively could each get half of their blocks.
    needs_room = plan.persistent or (plan.sync == "software" and plan.blocks > 1)
    return Tenant(name, channel, plan.blocks * needs_room, program.blocks_per_multiprocessor)
