"""Watches the child process of an isolated runtime, and replaces it when it is lost."""

import collections
import contextlib
import math
import threading
import time
from collections.abc import Sequence

from .._core.errors import RingKernelError
from .._device.isolated.backend import open_backends
from .._device.isolated.process import Child
from .._kernel.lifecycle import Lifecycle
from .._kernel.recipient import log
from .._kernel.restarts import Policy
from .._native import WIRE, Channel, Holds
from .devices import Devices
from .migration import revive

_LOOK_SECONDS = 0.005


class Supervisor:
    def __init__(
        self, backend: str | None, numbers: Sequence[int], policy: Policy, *, peer_access: bool
    ) -> None:
        self._policy, self._numbers = policy, numbers
        self._restarted_at: collections.deque[float] = collections.deque()
        self._overdue: dict[Channel, float] = {}  # Ended kernels that have not left, since when.
        self._is_abandoned = False
        self._spare: Child | None = None
        self.child = self._next_child()
        try:
            backends = open_backends(self.child, backend, numbers)
        except BaseException:
            self.child.kill("the runtime could not be made")
            raise
        self.devices = Devices(
            dict(zip(numbers, backends, strict=True)), peer_access=peer_access, is_supervised=True
        )
        self._name = backends[0].name
        self._thread = threading.Thread(target=self._run, name="ringkernel supervisor", daemon=True)
        self._thread.start()

    def _next_child(self) -> Child:
        spare, self._spare = self._spare, None
        child = spare if spare and not spare.has_exited() else Child()
        if patience := self._policy.stall_timeout:
            child.watch(min(patience, 1e6))
        return child

    def abandon(self) -> None:
        """The child ends with the last kernel. The garbage collector may call this anywhere."""
        self._is_abandoned = True

    def stop(self) -> None:
        """Once its devices have been closed."""
        self.abandon()
        self.child.kill("the runtime has been shut down")
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        devices = self.devices
        try:
            while not devices.fatal_error and not (self._is_abandoned and not self._running()):
                # Python takes longer to start than CUDA does. A spare has not touched the device.
                if self._policy.max_restarts and not self._spare:
                    with contextlib.suppress(OSError):
                        self._spare = Child()
                if cause := self._find_loss():
                    self._recover(cause)
                time.sleep(_LOOK_SECONDS)
        except Exception as error:  # Senders would wait for ever.
            log.exception("the supervisor failed")
            self._give_up(f"the supervisor failed: {error!r}")
        finally:
            for child in filter(None, (self.child, self._spare)):
                child.kill("the runtime has been shut down")

    def _running(self) -> list[Lifecycle]:
        return [life for life in self.devices.lives() if not life.channel.ended]

    def _find_loss(self) -> str | None:
        child, now, limit = self.child, time.monotonic(), self._policy.stall_timeout or math.inf
        if child.has_exited() or child.loss:
            return child.loss
        for life in self._running():
            if (error := life.channel.error) and error != WIRE["kGone"]:
                return f"{life.about()} faulted: {life.backend.explain_fault(error)}"
            if error:
                child.await_exit()
                return child.loss
            if life.channel.stalled_for > limit:
                return f"{life.about()} stalled for {limit:g} s"
        # Such a kernel would keep all new code off the device.
        residents = [
            resident for backend in self.devices.backends() for resident in backend.residents.all()
        ]
        ended = {
            resident.channel: resident.name for resident in residents if resident.channel.ended
        }
        self._overdue = {channel: self._overdue.get(channel, now) for channel in ended}
        for channel, since in self._overdue.items():
            if now - since > limit:
                return f"kernel {ended[channel]!r} was still running {limit:g} s after its end"
        return None

    def _recover(self, cause: str) -> None:
        devices = self.devices
        with devices.lock:  # No kernel joins a lost device after this.
            self.child.lose(cause)
            lives = self._running()
        if devices.is_closed:
            return self._give_up(cause)
        with Holds([life.channel for life in lives], lambda: None, urgent=True):
            while self._policy.spend_restart(self._restarted_at) and not devices.is_closed:
                for life in lives:
                    life.lose(cause)
                self.child.kill(cause)
                for life in lives:
                    life.channel.reset()
                try:
                    return self._restart(lives)
                except (MemoryError, OSError, RingKernelError) as error:
                    self.child.lose(cause := f"a restart failed: {error}")
            count, window = self._policy.max_restarts, self._policy.restart_window
            within = "" if window is None else f" within {window:g} s"
            self._give_up(f"{cause}, and the runtime has used its {count} restarts{within}")
        return None

    def _restart(self, lives: list[Lifecycle]) -> None:
        devices, self.child = self.devices, self._next_child()
        earlier = [pool.backend for pool in devices.pools.values()]
        backends = open_backends(self.child, self._name, self._numbers, earlier)
        pools = devices.pools_for(dict(zip(self._numbers, backends, strict=True)))
        with devices.router.changing():
            for life in lives:
                try:
                    revive(life, devices, pools[life.pool.device])
                except (MemoryError, RingKernelError) as error:
                    if self.child.loss:
                        raise
                    life.give_up(f"it could not be restored: {error}")
            devices.router.renew()
        devices.pools = pools
        for life in lives:
            life.channel.reopen()
        self._overdue = {}
        log.warning("the process that owns the devices has been replaced")

    def _give_up(self, cause: str) -> None:
        with self.devices.lock:
            self.devices.fatal_error = cause
            self.child.lose(cause)
        for life in self._running():
            life.give_up(cause)
