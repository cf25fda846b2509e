"""Runtime: launches kernels on its devices and keeps track of them."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, Literal, Self

from .. import _native
from .._compiler.plan import DEFAULT_IDLE, DEFAULT_LEASE, Sync
from .._core.code import Linkable, read_linkables
from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError, LaunchError, MessageError
from .._core.signature import Interface
from .._definitions.actor import Actor
from .._device.backend import Backend
from .._device.buffers import Buffer, MemoryUsage, Pool
from .._device.modules import Module
from .._device.select import check_choice, select_backend
from .._kernel import aio, checkpoints
from .._kernel.autosave import check_autosave, start_autosave
from .._kernel.checkpoint_file import File
from .._kernel.endpoint import Endpoint
from .._kernel.kernel import Kernel
from .._kernel.lifecycle import Lifecycle
from .._kernel.recipient import DRAIN_PATIENCE, log
from .._kernel.restarts import Policy
from .._kernel.status import Status
from .devices import Devices
from .launcher import Launcher, origin_of
from .links import DeadLetter
from .migration import migrate
from .profile import Profile, Timer
from .registry import Registry
from .supervisor import Supervisor


class Runtime:
    """Launches kernels on a `device`, or on several `devices`. It is a context manager.

    `backend` is "cuda", "cpu", or "auto" for a GPU if there is one. The default is the environment
    variable RINGKERNEL_BACKEND, and without it "auto". Without `peer_access`, routes between
    devices go through host memory.

    With isolation="process" a child process owns the devices. It is replaced, up to `max_restarts`
    times in `restart_window` seconds, if it faults, dies or stalls for `stall_timeout` seconds.
    """

    def __init__(
        self,
        backend: Literal["auto", "cuda", "cpu"] | None = None,
        *,
        device: int | None = None,
        devices: Iterable[int] | None = None,
        peer_access: bool = True,
        isolation: Literal["process"] | None = None,
        max_restarts: int = 3,
        restart_window: float | None = 60,
        stall_timeout: float | None = 10,
    ) -> None:
        numbers = _numbers_of(device, devices)
        check_choice(backend, numbers)
        (policy := Policy(max_restarts, restart_window, stall_timeout)).check()
        self._supervisor = None
        if isolation == "process":
            self._supervisor = Supervisor(backend, numbers, policy, peer_access=peer_access)
            self._devices = self._supervisor.devices
            weakref.finalize(self, self._supervisor.abandon).atexit = False
        elif isolation is None:
            backends = {numbers[0]: (first := select_backend(backend, numbers[0]))}
            backends |= {number: select_backend(first.name, number) for number in numbers[1:]}
            self._devices = Devices(backends, peer_access=peer_access, is_supervised=False)
        else:
            raise ValueError(f"isolation must be None or 'process', not {isolation!r}")
        self._kernels = Registry[Kernel](self._devices.lock, lambda kernel: kernel._life.terminated)

    @property
    def backend(self) -> str:
        """Either "cuda" or "cpu"."""
        return self._backend.name

    @property
    def device(self) -> int:
        """The first of `devices`, which is the default for buffers and modules."""
        return self.devices[0]

    @property
    def devices(self) -> tuple[int, ...]:
        return tuple(self._devices.pools)

    @property
    def _pool(self) -> Pool:
        return self._devices.pools[self.device]

    @property
    def _backend(self) -> Backend:
        return self._pool.backend

    def launch(
        self,
        actor: Actor[Interface] | str,
        *,
        name: str | None = None,
        replace: bool = False,
        state: Mapping[str, Any] | None = None,
        restore: File | None = None,
        checkpoint_every: float | None = None,
        checkpoint_to: str | os.PathLike[str] | None = None,
        device: int | None = None,
        mode: Literal["auto", "persistent", "event"] = "auto",
        sync: Literal["auto"] | Sync = "auto",
        active: bool = True,
        threads: int | None = None,
        blocks: int | None = None,
        instances: int | None = None,
        clock: bool = False,
        checked: bool = False,
        capacity: int | None = None,
        lease: float | None = DEFAULT_LEASE,
        idle: float | None = DEFAULT_IDLE,
        overlap: bool = True,
    ) -> Kernel[Interface]:
        """Compile an actor, or a built-in one given by name, and start it.

        State fields that `state` leaves out start at zero. A `name` in use is refused, unless
        `replace` says to terminate its kernel. `capacity` is how many messages the ring holds. The
        kernel steps aside for other users of the GPU every `lease` seconds, and parks after `idle`
        seconds without a message; None turns either off. With `overlap`, each lease is placed
        before the last one ends. `sync` is how the blocks of a grid wait for each other.
        `instances` is how many copies of the state it has. With `clock`, its messages carry a
        hybrid logical clock. With `checked`, an index that is out of bounds fails its message.

        `restore` is a checkpoint to start from. One is taken every `checkpoint_every` seconds, for
        a restart to go back to, and written to `checkpoint_to`. The default `device` is the least
        loaded.
        """
        self._devices.check_open()
        label = self._kernels.name_for(actor, name)
        try:
            rival = self._kernels.rival(label, replace)
            check_autosave(checkpoint_every, checkpoint_to, self._devices.is_supervised)
            launcher = Launcher(
                label,
                origin_of(actor, state, restore, instances),
                mode,
                sync,
                threads=threads,
                blocks=blocks,
                capacity=capacity,
                clock=clock,
                checked=checked,
                lease=lease,
                idle=idle,
                overlap=overlap,
            )
            # The kernel that is replaced goes last, so that a launch that fails leaves it running.
            life = launcher.place(self._devices, device, rival._life.channel if rival else None)
            kernel = self._install(life, replace, was_named=bool(name))
        except (LaunchError, MemoryError) as error:
            reason = str(error) or "the host is out of memory"
            raise LaunchError(f"cannot launch kernel {label!r}: {reason}") from error.__cause__
        if checkpoint_every is not None:
            start_autosave(life, checkpoint_every, checkpoint_to)
        if active:
            kernel.activate()
            kernel._life.check_usable()
        log.debug("launched %r", kernel)
        return kernel

    async def alaunch(self, actor: Actor[Interface] | str, **options: Any) -> Kernel[Interface]:
        """As `launch`, without blocking the event loop. If cancelled, it leaves no kernel."""

        def end(kernel: Kernel) -> None:
            threading.Thread(target=kernel.terminate, daemon=True).start()

        return await aio.in_thread(functools.partial(self.launch, actor, **options), end)

    def _install(self, life: Lifecycle, replace: bool, *, was_named: bool) -> Kernel:
        devices = self._devices
        try:
            life.memory.open_console(life.name, life.plan)
            fallback = checkpoints.take(life, None) if devices.is_supervised else None
            kernel = Kernel(life, functools.partial(migrate, life, devices))
            with devices.lock:
                devices.check_open()
                rival = self._kernels.rival(life.name, replace)
                devices.add(life, fallback)
                self._kernels.add(life.name, kernel, was_named=was_named)
            with life.memory.lock:
                devices.announce(life)
        except BaseException:
            life.terminate(drain=False, timeout=0)
            raise
        if rival:
            rival.terminate()
        return kernel

    def get_kernel(self, name: str) -> Kernel:
        """The kernel with this name. Raises KeyError if there is none."""
        return self._kernels.get(name)

    def list_kernels(self) -> list[str]:
        """The names of the kernels that have not been terminated."""
        return list(self._kernels.all())

    def metrics(self) -> dict[str, Status]:
        """The status of each kernel, by name."""
        return {name: kernel.status() for name, kernel in self._kernels.all().items()}

    def connect(
        self,
        sender: Endpoint,
        outlet: str,
        receiver: Endpoint,
        handler: str,
        *,
        timeout: float | None = None,
    ) -> None:
        """Route what `sender` sends through `outlet` to a handler of `receiver`.

        Each is a kernel or an instance. This comes after the messages that the sender has accepted.
        """
        self._check_own(sender, receiver)
        self._devices.router.connect(sender, outlet, receiver, handler, Deadline(timeout))

    def disconnect(
        self,
        sender: Endpoint,
        outlet: str,
        receiver: Endpoint,
        handler: str,
        *,
        timeout: float | None = None,
    ) -> None:
        """Undo `connect`. What has been sent is still delivered."""
        self._check_own(sender, receiver)
        self._devices.router.disconnect(sender, outlet, receiver, handler, Deadline(timeout))

    def _check_own(self, *endpoints: Endpoint) -> None:
        self._devices.check_open()
        for endpoint in endpoints:
            if not isinstance(endpoint, Endpoint):
                raise TypeError(f"a route joins kernels or instances, not {endpoint!r}")
            if not self._devices.owns(endpoint._life):
                raise MessageError(f"{endpoint._life.about()} belongs to another runtime")

    def dead_letters(self) -> list[DeadLetter]:
        """Take the messages between kernels that will never be handled."""
        return self._devices.router.dead_letters() if os.getpid() == self._devices.process else []

    def drain(self, *, timeout: float | None = None) -> None:
        """Wait until no kernel has a message queued, from the host or from another kernel."""
        self._devices.check_open()
        seen: list[tuple[int, int, int]] = []

        # Kernels are read one after another, so a message could slip by a single round.
        def is_drained() -> bool:
            before, counts = list(seen), [life.counts() for life in self._devices.lives()]
            seen[:] = [(each.queued, each.handled, each.failed) for each in counts]
            return seen == before and not any(each.queued for each in counts)

        if not Deadline(timeout).poll(lambda: is_drained() or is_drained(), spin=True):
            busy = {
                life.name: life.status().state
                for life in self._devices.lives()
                if life.counts().queued
            }
            raise KernelTimeoutError(f"after {timeout:g} s there are still messages for {busy}")

    def clock(self) -> int:
        """A stamp from the hybrid logical clock, later than that of any reply or emit so far."""
        return _native.tick()

    def zeros(
        self, shape: Any, dtype: Any = "f4", *, mapped: bool = False, device: int | None = None
    ) -> Buffer:
        """A buffer of zeroes, in device memory or with `mapped` in host memory."""
        return self._devices.pool(device).zeros(shape, dtype, mapped)

    def array(
        self, values: Any, dtype: Any = None, *, mapped: bool = False, device: int | None = None
    ) -> Buffer:
        """A buffer with a copy of `values`, which are on the host."""
        return self._devices.pool(device).array(values, dtype, mapped)

    def load(
        self, code: Linkable | Iterable[Linkable], *, debug: bool = False, device: int | None = None
    ) -> Module:
        """Load PTX, a cubin, a fatbin or CUDA C++, or link a list of those and object files.

        Each is text, bytes or a Path. `debug` keeps debug information, and turns optimisation off.
        """
        pool = self._devices.pool(device)
        if not (parts := read_linkables(code)):
            raise ValueError("there is no code to load")
        with pool.backend.activity.span("compile and load"):
            return Module(pool.backend.load_image(parts, debug), pool)

    def memory(self, *, device: int | None = None) -> MemoryUsage:
        return self._devices.pools[self._devices.check_device(device)].usage()

    def trim(self) -> None:
        """Give the pool's spare memory back to the driver. Kernels step aside briefly for that."""
        if os.getpid() == self._devices.process:
            for backend in self._devices.backends():
                backend.trim()

    def profile(self, *, max_events: int = 100_000, nvtx: bool = False) -> Profile:
        """Record messages, leases, launches, copies and allocations inside a `with` block.

        Each kernel keeps its first `max_events`, and counts the rest. With `nvtx`, calls and the
        host's work are also NVTX ranges.
        """
        return Profile(self._devices, max_events, nvtx)

    def timer(self, stream: Any = None, *, device: int | None = None) -> Timer:
        """Time what a `with` block gives to a stream of any library, by default the default one."""
        return Timer(self._devices.pool(device).backend, stream)

    def paused(self, *, timeout: float | None = None) -> AbstractContextManager[None]:
        """Keep all of this process's kernels off the device for the length of a `with` block.

        With `lease=None`, whatever waits for an idle GPU belongs in such a block: freeing memory,
        loading code, synchronising the device. Messages queue meanwhile.
        """
        self._devices.check_open()
        backends = list(self._devices.backends())
        if len(self.devices) == 1:
            return backends[0].residents.paused(timeout, by_user=True)
        return _all_paused(backends, timeout)

    def shutdown(self, *, drain: bool = True) -> None:
        """Terminate every kernel. Repeating it is harmless."""
        if os.getpid() != self._devices.process:
            return
        with self._devices.lock:
            self._devices.is_closed = True
            lives = self._devices.router.upstream_first(self._devices.lives())
        for life in lives:
            # Or else it would push back on those that drain first.
            if drain and life.links.inlets and not life.channel.ended:
                life.channel.activate(False)
        for index, life in enumerate(lives):
            try:
                life.terminate(drain, DRAIN_PATIENCE)
            except BaseException:  # After Ctrl-C the rest end at once.
                for other in lives[index:]:
                    other.terminate(drain=False, timeout=0)
                if self._supervisor:
                    self._supervisor.abandon()
                raise
        self._devices.lives()  # Each of these two lets go of the terminated kernels.
        self._kernels.all()
        self._devices.router.sweep()
        if self._supervisor:
            self._supervisor.stop()
        for backend in self._devices.backends():
            if not backend.residents.all():
                backend.trim()

    async def ashutdown(self, *, drain: bool = True) -> None:
        await aio.in_thread(functools.partial(self.shutdown, drain=drain))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.ashutdown(drain=not isinstance(error, KeyboardInterrupt))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.shutdown(drain=not isinstance(error, KeyboardInterrupt))

    def __repr__(self) -> str:
        where = f"{self.backend}:{','.join(map(str, self.devices))}"
        isolated = " in a child process" * bool(self._supervisor)
        return f"<Runtime on {where}{isolated}, kernels {self.list_kernels()}>"


def _numbers_of(device: int | None, devices: Iterable[int] | None) -> list[int]:
    if devices is None:
        return [0 if device is None else device]
    if device is not None:
        raise ValueError("give `device` or `devices`, not both")
    if not isinstance(devices, Iterable) or isinstance(devices, str):
        raise TypeError(f"devices must be a list of numbers, not {devices!r}")
    numbers = list(devices)
    if not numbers or any(numbers.count(number) > 1 for number in numbers):
        raise ValueError(f"devices must name at least one device, and none twice, not {numbers}")
    return numbers


@contextlib.contextmanager
def _all_paused(backends: Iterable[Backend], timeout: float | None) -> Iterator[None]:
    deadline = Deadline(timeout)
    with contextlib.ExitStack() as stack:
        for backend in backends:
            left = None if timeout is None else round(deadline.remaining(), 3)
            try:
                stack.enter_context(backend.residents.paused(left, by_user=True))
            except KernelTimeoutError as error:
                raise KernelTimeoutError(f"no pause within {timeout:g} s in all: {error}") from None
        yield
