"""Where a runtime's kernels live: its devices, and the routes between them.

A kernel can outlast the Runtime that launched it, so what it needs of that is kept here.
"""

import os
import threading
from collections.abc import Callable, Mapping

from .._core.deadline import Deadline
from .._core.errors import DeviceFaultError, KernelTimeoutError, LaunchError
from .._device.backend import Backend
from .._device.buffers import Pool, PoolGroup
from .._kernel.checkpoint_file import Checkpoint
from .._kernel.lifecycle import Lifecycle
from .router import Router

_FOR_EVER = Deadline(None)


class Devices:
    def __init__(
        self, backends: Mapping[int, Backend], *, peer_access: bool, is_supervised: bool
    ) -> None:
        self.process = os.getpid()
        self.lock = threading.RLock()
        self.router = Router()
        # Called with a kernel's memory lock, before that first runs on a device.
        self.observer: Callable[[Lifecycle], None] | None = None
        self.is_supervised = is_supervised
        self.is_closed = False
        self.fatal_error: str | None = None  # Why its supervisor has given up.
        self._peer_access, self._identity = peer_access, object()
        self._lives: list[Lifecycle] = []
        self.pools = self.pools_for(backends)

    def pools_for(self, backends: Mapping[int, Backend]) -> dict[int, Pool]:
        group = PoolGroup(self._identity, self._peer_access)
        return {device: Pool(backend, device, group) for device, backend in backends.items()}

    def backends(self) -> list[Backend]:
        return list(dict.fromkeys(pool.backend for pool in self.pools.values()))

    def lives(self) -> list[Lifecycle]:
        """Those that have not been terminated."""
        with self.lock:
            self._lives = [life for life in self._lives if not life.terminated]
            return self._lives

    def add(self, life: Lifecycle, fallback: Checkpoint | None) -> None:
        """With a `fallback` to go back to, the supervisor answers for it from now on."""
        with self.lock:
            if cause := life.backend.loss:
                raise DeviceFaultError(f"{life.about()} was not launched: {cause}")
            if fallback:
                life.supervise(fallback)
            self._lives = [*self.lives(), life]

    def owns(self, life: Lifecycle) -> bool:
        return life.pool.group.runtime is self._identity

    def announce(self, life: Lifecycle) -> None:
        if observer := self.observer:
            observer(life)

    def check_open(self) -> None:
        if os.getpid() != self.process:
            raise LaunchError(
                "this runtime belongs to the parent process; make one in this process"
            )
        if self.is_closed:
            raise LaunchError("the runtime has been shut down")
        if self.fatal_error:
            raise DeviceFaultError(self.fatal_error)

    def check_device(self, device: int | None) -> int:
        """None is the first."""
        if device is None:
            return next(iter(self.pools))
        if isinstance(device, bool) or not hasattr(device, "__index__") or device not in self.pools:
            raise LaunchError(f"device must be one of {list(self.pools)}, not {device!r}")
        return int(device)

    def pool(self, device: int | None, deadline: Deadline = _FOR_EVER) -> Pool:
        """It waits for a restart that is under way."""
        number = self.check_device(device)

        def is_there() -> bool:
            self.check_open()
            return not self.pools[number].backend.loss

        if not deadline.poll(is_there):
            raise KernelTimeoutError(
                f"device {number} was still being restarted after {deadline.timeout:g} s"
            )
        return self.pools[number]

    def by_load(self) -> list[int]:
        """The devices, starting with that whose kernels take least of it and have least to do."""

        def load(device: int) -> tuple[float, int]:
            pool = self.pools[device]
            lives = [life for life in self.lives() if life.pool.device == device]
            blocks = sum(life.plan.blocks for life in lives)
            return blocks / pool.backend.multiprocessors, sum(
                life.counts().queued for life in lives
            )

        return sorted(self.pools, key=load) if len(self.pools) > 1 else list(self.pools)
