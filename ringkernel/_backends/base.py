"""What a backend provides, and the placing of a kernel with it, which is the same for all."""

import abc
import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._errors import KernelTimeoutError, LaunchError
from .._native import Channel
from .._plan import Plan, nanoseconds
from .._types import round_up
from .stock import Resource, Stock
from .tenants import Tenant, Tenants

MAX_KERNELS = 128  # As many as a GPU runs at once; one more would wait for ever.
STALL_SECONDS = 1.0


@dataclass(frozen=True)
class Program:
    """A plan's code, loaded and checked against the device."""

    stream: object  # For a Channel.
    multiprocessors: float


@dataclass(frozen=True)
class Placement:
    channel: Channel
    state_address: int
    resources: list[Resource]


class Backend(abc.ABC):
    name: ClassVar[str]
    multiprocessors: int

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
    def write(self, address: int, data: bytes) -> None: ...

    @abc.abstractmethod
    def read(self, address: int, size: int) -> memoryview: ...

    @abc.abstractmethod
    def _zero(self, address: int, size: int) -> None: ...

    @abc.abstractmethod
    def _new_memory(self, size: int) -> Resource: ...

    @abc.abstractmethod
    def _new_region(self, size: int) -> Resource:
        """Mapped host memory. Its handle is the address that the device uses."""

    @abc.abstractmethod
    def _load(self, plan: Plan, resources: list[Resource]) -> Program:
        """Compiles and loads. Whatever it takes goes into `resources` at once."""

    def allocate(self, size: int) -> Resource:
        # Sizes are rounded to three significant bits, so that a spare is likely to fit.
        size = round_up(size or 1, 1 << max(12, size.bit_length() - 3))
        return self._stock.take(("memory", size)) or self._new_memory(size)

    def place(
        self, name: str, plan: Plan, state: list[tuple[int, bytes]], replacing: Channel | None
    ) -> Placement:
        """Makes a kernel that is held. `state` is the offset and bytes of each initial field."""
        resources: list[Resource] = []
        channel = None
        try:
            program = self._load(plan, resources)
            resources.append(memory := self.allocate(plan.memory_bytes))
            addresses = {part: memory.handle + offset for part, offset in plan.offsets.items()}
            self._zero(memory.handle, plan.memory_bytes)
            for offset, data in state:
                self.write(addresses["state"] + offset, data)

            spare = self._stock.take(("region", plan.region_bytes))
            resources.append(region := spare or self._new_region(plan.region_bytes))
            assert region.mapping is not None
            if spare:
                np.frombuffer(region.mapping, "u1").fill(0)
            channel = Channel(
                region=region.mapping,
                geometry=plan.geometry,
                inline_request_bytes=plan.inline_request_bytes,
                stream=program.stream,
                address=region.handle,
                lease_ns=nanoseconds(plan.lease),
                idle_ns=nanoseconds(plan.idle),
                **addresses,
            )
            tenant = Tenant(name, channel, program.multiprocessors if plan.persistent else 0)
            self.tenants.add(tenant, lambda others: self._admit(tenant, others, replacing))
        except BaseException:
            if channel:  # It must not touch its region once another kernel has that.
                channel.retire()
                self.tenants.remove(channel)
            self.give_back(resources)
            raise
        return Placement(channel, addresses["state"], resources)

    def _admit(self, tenant: Tenant, others: list[Tenant], replacing: Channel | None) -> None:
        if not tenant.multiprocessors:
            return
        shares = [
            t.multiprocessors for t in others if t.multiprocessors and t.channel is not replacing
        ]
        if len(shares) >= MAX_KERNELS:
            raise LaunchError(
                f"{len(shares)} persistent kernels are on this device, and no more than "
                f"{MAX_KERNELS} can be resident together: terminate one, or use mode='event'"
            )
        if sum(shares) + tenant.multiprocessors > self.multiprocessors + 1e-6:
            raise LaunchError(
                f"its blocks need {tenant.multiprocessors:.3g} of the device's "
                f"{self.multiprocessors} multiprocessors, and {len(shares)} other kernels keep "
                f"{sum(shares):.3g}: use fewer blocks, threads or less shared memory"
            )

    def vacate(self, placement: Placement) -> None:
        """For a kernel that has ended and whose stream is empty."""
        placement.channel.retire()
        self.tenants.remove(placement.channel)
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
