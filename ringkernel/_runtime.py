"""Runtime: launches kernels on one device and keeps track of them."""

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, Literal, Self

from . import _aio, _checkpoints, _native
from ._backends import select_backend
from ._backends.base import TooManyBlocksError
from ._backends.tenants import Deadline
from ._buffers import Buffer, MemoryUsage, Pool
from ._builtins import BUILT_IN
from ._checkpoint_file import Checkpoint, File, load
from ._code import Linkable, read_linkables
from ._definitions import Actor
from ._endpoint import Endpoint
from ._errors import KernelTimeoutError, LaunchError, MessageError
from ._kernel import Kernel
from ._lanes import DeadLetter
from ._lifecycle import DRAIN_PATIENCE, Lifecycle, Status, log
from ._modules import Module
from ._network import Network
from ._plan import DEFAULT_IDLE, DEFAULT_LEASE, Plan, Sync, can_relay, plan_launch
from ._state import initial_state


class Runtime:
    """Launches kernels on one device. As a context manager it shuts down at the end.

    `backend` is "cuda", "cpu", or "auto" for a GPU if there is one. The default is the environment
    variable RINGKERNEL_BACKEND, and without it "auto".
    """

    def __init__(
        self, backend: Literal["auto", "cuda", "cpu"] | None = None, *, device: int = 0
    ) -> None:
        self._backend = select_backend(backend, device)
        self._pool = Pool(self._backend)
        self._network = Network()
        self._device = device
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._closed = False
        self._lives: list[Lifecycle] = []
        # A kernel that was given a name stays until terminated. Any other ends with its handle.
        self._handles: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
        self._named: dict[str, Kernel] = {}

    @property
    def backend(self) -> str:
        """Either "cuda" or "cpu"."""
        return self._backend.name

    @property
    def device(self) -> int:
        return self._device

    def launch(
        self,
        actor: Actor | str,
        *,
        name: str | None = None,
        replace: bool = False,
        state: Mapping[str, Any] | None = None,
        restore: File | None = None,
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
    ) -> Kernel:
        """Compile an actor, or a built-in one given by name, and start it.

        State fields that `state` leaves out start at zero. A `name` in use is refused, unless
        `replace` says to terminate its kernel. `capacity` is how many messages the ring holds. The
        kernel steps aside for other users of the GPU every `lease` seconds, and parks after `idle`
        seconds without a message; None turns either off. `sync` is how the blocks of a grid wait
        for each other. `instances` is how many copies of the state it has. With `clock`, its
        messages carry a hybrid logical clock. With `checked`, an index that is out of bounds
        fails its message.
        """
        self._check_open()
        if name is not None and (not isinstance(name, str) or not name):
            raise LaunchError(f"name must be a string that is not empty, not {name!r}")
        stem = actor if isinstance(actor, str) else "kernel"
        label = name or self._unused_name(stem)
        try:
            self._find_rival(label, replace)
            definition, ptx = _look_up(actor)
            if restore is not None and state is not None:
                raise LaunchError("give `state` or `restore`, and `update` the rest afterwards")
            if checkpoint := None if restore is None else load(restore):
                _checkpoints.check_fits(checkpoint, definition, instances)
            if instances is None:
                instances = len(checkpoint.state) if checkpoint else 1
            plan = functools.partial(
                plan_launch,
                definition,
                ptx=ptx,
                threads=threads,
                blocks=blocks,
                room=self._backend.room,
                capacity=capacity,
                instances=instances,
                clock=clock,
                checked=checked,
                lease=lease,
                idle=idle,
            )
            install = functools.partial(
                self._install, label, checkpoint or ({} if state is None else state), replace
            )
            persistent, chosen, reason = self._choose_mode(mode, sync)
            try:
                kernel = install(plan(persistent=persistent, sync=chosen), reason)
            except TooManyBlocksError as error:
                if sync != "auto" or mode == "persistent" or not can_relay(definition):
                    raise
                kernel = install(plan(persistent=False, sync="launches"), str(error))
        except (LaunchError, MemoryError) as error:
            raise LaunchError(f"cannot launch kernel {label!r}: {error}") from error.__cause__
        if name:
            self._named[name] = kernel
        if active:
            kernel.activate()
            kernel._life.check_usable()
        log.debug("launched %r", kernel)
        return kernel

    async def alaunch(self, actor: Actor | str, **options: Any) -> Kernel:
        """As `launch`, without blocking the event loop. If cancelled, it leaves no kernel."""

        def end(kernel: Kernel) -> None:
            threading.Thread(target=kernel.terminate, daemon=True).start()

        return await _aio.in_thread(functools.partial(self.launch, actor, **options), end)

    def _install(self, name: str, state: Any, replace: bool, plan: Plan, reason: str) -> Kernel:
        if isinstance(state, Checkpoint):
            fields, loans = _checkpoints.unpack(state, plan.actor, self._pool)
        else:
            fields, loans = initial_state(plan, state, f"kernel {name!r}", self._pool)
        rival = self._find_rival(name, replace)
        # The kernel that is replaced goes last, so that a launch that fails leaves it running.
        placement = self._backend.place(name, plan, fields, rival._life.channel if rival else None)
        life = Lifecycle(name, plan, reason, self._pool, placement)
        life.loans = loans
        try:
            life.open_console(plan)
            kernel = Kernel(life)
            with self._lock:
                self._check_open()
                rival = self._find_rival(name, replace)
                self._lives = [other for other in (*self._lives, life) if not other.terminated]
                self._handles[name] = kernel
        except BaseException:
            life.terminate(drain=False, timeout=0)
            raise
        if rival:
            rival.terminate()
        return kernel

    def _check_open(self) -> None:
        if os.getpid() != self._process:
            raise LaunchError(
                "this runtime belongs to the parent process; make one in this process"
            )
        if self._closed:
            raise LaunchError("the runtime has been shut down")

    def _unused_name(self, stem: str) -> str:
        names = (f"{stem}-{number}" for number in self._numbers)
        return next(name for name in names if name not in self._handles)

    def _find_rival(self, name: str, replace: bool) -> Kernel | None:
        rival = self._kernels().get(name)
        if rival and not replace:
            raise LaunchError("that name is in use; pass replace=True to terminate its kernel")
        return rival

    def _choose_mode(self, mode: str, sync: Literal["auto"] | Sync) -> tuple[bool, Sync, str]:
        """Whether the kernel is persistent, its sync, and the reason for the first."""
        if mode not in ("auto", "persistent", "event"):
            raise LaunchError(f"mode must be 'auto', 'persistent' or 'event', not {mode!r}")
        if sync not in ("auto", "cooperative", "software", "launches"):
            raise LaunchError(
                f"sync must be 'auto', 'cooperative', 'software' or 'launches', not {sync!r}"
            )
        if sync == "launches":
            if mode == "persistent":
                raise LaunchError("with sync='launches' a kernel cannot be persistent")
            return False, sync, "sync='launches' was asked for"
        reason = f"mode={mode!r} was asked for"
        if mode == "auto":
            mode, reason = self._backend.automatic_mode()
        return (
            mode == "persistent",
            self._backend.automatic_sync if sync == "auto" else sync,
            reason,
        )

    def _kernels(self) -> dict[str, Kernel]:
        """Those that have not been terminated. One that has faulted stays until then."""
        with self._lock:
            for name, kernel in list(self._handles.items()):
                if kernel._life.terminated:
                    del self._handles[name]
                    self._named.pop(name, None)
            return dict(self._handles)

    def get_kernel(self, name: str) -> Kernel:
        """The kernel with this name. Raises KeyError if there is none."""
        kernels = self._kernels()
        if name not in kernels:
            raise KeyError(f"no kernel is named {name!r}; there are {list(kernels)}")
        return kernels[name]

    def list_kernels(self) -> list[str]:
        """The names of the kernels that have not been terminated."""
        return list(self._kernels())

    def metrics(self) -> dict[str, Status]:
        """The status of each kernel, by name."""
        return {name: kernel.status() for name, kernel in self._kernels().items()}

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
        self._network.connect(sender, outlet, receiver, handler, Deadline(timeout))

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
        self._network.disconnect(sender, outlet, receiver, handler, Deadline(timeout))

    def _check_own(self, *endpoints: Endpoint) -> None:
        self._check_open()
        for endpoint in endpoints:
            if not isinstance(endpoint, Endpoint):
                raise TypeError(f"a route joins kernels or instances, not {endpoint!r}")
            if endpoint._life.pool is not self._pool:
                raise MessageError(f"{endpoint._life.about()} belongs to another runtime")

    def dead_letters(self) -> list[DeadLetter]:
        """Take the messages between kernels that will never be handled."""
        return self._network.dead_letters() if os.getpid() == self._process else []

    def drain(self, *, timeout: float | None = None) -> None:
        """Wait until no kernel has a message queued, from the host or from another kernel."""
        self._check_open()
        seen: list[tuple[int, ...]] = []

        # Kernels are read one after another, so a message could slip by a single round.
        def is_drained() -> bool:
            before, seen[:] = list(seen), [life.counts()[:3] for life in self._lives]
            return seen == before and not any(queued for queued, _, _ in seen)

        if not Deadline(timeout).poll(lambda: is_drained() or is_drained(), spin=True):
            busy = {life.name: life.status().state for life in self._lives if life.counts()[0]}
            raise KernelTimeoutError(f"after {timeout:g} s there are still messages for {busy}")

    def clock(self) -> int:
        """A stamp from the hybrid logical clock, later than that of any reply or emit so far."""
        return _native.tick()

    def zeros(self, shape: Any, dtype: Any = "f4", *, mapped: bool = False) -> Buffer:
        """A buffer of zeroes, in device memory or with `mapped` in host memory."""
        self._check_open()
        return self._pool.zeros(shape, dtype, mapped)

    def array(self, values: Any, dtype: Any = None, *, mapped: bool = False) -> Buffer:
        """A buffer with a copy of `values`, which are on the host."""
        self._check_open()
        return self._pool.array(values, dtype, mapped)

    def load(self, code: Linkable | Iterable[Linkable], *, debug: bool = False) -> Module:
        """Load PTX, a cubin, a fatbin or CUDA C++, or link a list of those and object files.

        Each is text, bytes or a Path. `debug` keeps debug information, and turns optimisation off.
        """
        self._check_open()
        if not (parts := read_linkables(code)):
            raise ValueError("there is no code to load")
        return Module(self._backend.load_image(parts, debug), self._pool)

    def memory(self) -> MemoryUsage:
        return self._pool.usage()

    def trim(self) -> None:
        """Give the pool's spare memory back to the driver. Kernels step aside briefly for that."""
        if os.getpid() == self._process:
            self._backend.trim()

    def paused(self, *, timeout: float | None = None) -> AbstractContextManager[None]:
        """Keep all of this process's kernels off the device for the length of a `with` block.

        With `lease=None`, whatever waits for an idle GPU belongs in such a block: freeing memory,
        loading code, synchronising the device. Messages queue meanwhile.
        """
        self._check_open()
        return self._backend.tenants.paused(timeout, by_user=True)

    def shutdown(self, *, drain: bool = True) -> None:
        """Terminate every kernel. Repeating it is harmless."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed = True
            lives = self._network.upstream_first(self._lives)
        for life in lives:
            if drain and life.inlets and not life.channel.ended:
                life.channel.activate(
                    False
                )  # Or else it would push back on those that drain first.
        for index, life in enumerate(lives):
            try:
                life.terminate(drain, DRAIN_PATIENCE)
            except BaseException:  # After Ctrl-C the rest end at once.
                for other in lives[index:]:
                    other.terminate(drain=False, timeout=0)
                raise
        with self._lock:
            self._lives = [life for life in self._lives if not life.terminated]
        self._kernels()
        self._network.sweep()
        if not self._backend.tenants.all():
            self._backend.trim()

    async def ashutdown(self, *, drain: bool = True) -> None:
        await _aio.in_thread(functools.partial(self.shutdown, drain=drain))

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
        return f"<Runtime on {self.backend}:{self.device}, kernels {self.list_kernels()}>"


def _look_up(actor: Actor | str) -> tuple[Actor, str | None]:
    if isinstance(actor, Actor):
        return actor, None
    if not isinstance(actor, str) or actor not in BUILT_IN:
        raise LaunchError(f"{actor!r} is neither an Actor nor one of {list(BUILT_IN)}")
    return BUILT_IN[actor]
