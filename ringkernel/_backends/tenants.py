"""The kernels that share one device, and how they all step aside."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .._errors import KernelTimeoutError
from .._native import Channel


@dataclass(frozen=True)
class Tenant:
    name: str
    channel: Channel
    multiprocessors: float  # How much of the device it keeps while resident.


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be zero or more seconds, not {timeout!r}")
        self.timeout = timeout
        self._began = time.monotonic()

    def remaining(self, at_most: float = float("inf")) -> float:
        if self.timeout is None:
            return at_most
        return min(at_most, max(0.0, self._began + self.timeout - time.monotonic()))

    def poll(self, ready: Callable[[], bool]) -> bool:
        """Waits for something that has no wait of its own."""
        began = time.monotonic()
        while not ready():
            if self.remaining() == 0:
                return False
            time.sleep(self.remaining(min((time.monotonic() - began) / 8, 0.05)))
        return True


def wait_until_away(channel: Channel, deadline: Deadline) -> bool:
    """Waits until a held or ended kernel has left and its stream is empty."""
    return channel.wait_gone(deadline.remaining()) and deadline.poll(channel.is_quiet)


class Tenants:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tenants: list[Tenant] = []
        self._pauses = 0
        self.paused_by_user = 0  # The backend's own pauses are brief; these may not be.

    def all(self) -> list[Tenant]:
        with self._lock:
            return list(self._tenants)

    def add(self, tenant: Tenant, admit: Callable[[list[Tenant]], None]) -> None:
        """`admit` sees the present tenants, and raises to refuse the new one."""
        with self._lock:
            admit(self._tenants)
            self._tenants.append(tenant)
            for _ in range(self._pauses):
                tenant.channel.hold()

    def remove(self, channel: Channel) -> None:
        with self._lock:
            self._tenants = [tenant for tenant in self._tenants if tenant.channel is not channel]

    @contextlib.contextmanager
    def paused(self, timeout: float | None, *, by_user: bool = False) -> Iterator[None]:
        """No kernel is on the device inside this, including any that is launched meanwhile."""
        deadline = Deadline(timeout)
        with self._lock:
            self._pauses += 1
            self.paused_by_user += by_user
            tenants = list(self._tenants)
            for tenant in tenants:
                tenant.channel.hold()
        try:
            for tenant in tenants:
                if not wait_until_away(tenant.channel, deadline):
                    raise KernelTimeoutError(
                        f"kernel {tenant.name!r} did not leave the device within {timeout:g} s: "
                        "one of its handlers has not returned"
                    )
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                self.paused_by_user -= by_user
                tenants = list(self._tenants)
            for tenant in tenants:
                if tenant.channel.is_local:
                    tenant.channel.release(False)
