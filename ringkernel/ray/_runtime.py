"""Runtime: launches kernels over the workers of a Ray cluster and keeps track of them."""

import atexit
import contextlib
import itertools
import math
import numbers
import os
import threading
import warnings
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Literal, Self

import ray

from .._compiler.plan import DEFAULT_IDLE, DEFAULT_LEASE, MAX_INSTANCES, Sync
from .._core.errors import BackendUnavailableError, LaunchError
from .._core.signature import Interface
from .._core.uses import Uses
from .._definitions.actor import Actor
from .._device.select import check_choice
from .._kernel.autosave import check_autosave
from .._kernel.checkpoint_file import Checkpoint, File
from .._kernel.recipient import DRAIN_PATIENCE
from .._kernel.restarts import Policy
from .._kernel.status import Status
from .._runtime.launcher import Origin, origin_of
from .._runtime.registry import Registry
from . import _connection
from ._checkpoints import part_of
from ._crew import Crew, resource_of
from ._kernel import Kernel, pickled
from ._shard import Shard, Spread
from ._status import terminate


class Runtime:
    """Launches kernels on a Ray cluster. As a context manager it shuts down at the end.

    It uses the Ray that this process is connected to, or the one at RAY_ADDRESS, or else starts one
    on this machine. There is one worker for each GPU, or on the CPU backend for each node, unless
    `workers` says how many. A worker is lost if it dies or faults, or if a handler has not returned
    in `stall_timeout` seconds. Its part of a kernel then restarts, at most `max_restarts` times in
    `restart_window` seconds.
    """

    def __init__(
        self,
        backend: Literal["auto", "cuda", "cpu"] | None = None,
        *,
        workers: int | None = None,
        max_restarts: int = 3,
        restart_window: float | None = 60,
        stall_timeout: float | None = 10,
    ) -> None:
        asked = check_choice(backend, ())
        if workers is not None and not _is_count(workers, 1):
            raise ValueError(f"workers must be a number from 1, not {workers!r}")
        (policy := Policy(max_restarts, restart_window, stall_timeout)).check()

        self._lock = threading.RLock()
        self._closed = False
        self._spreads: list[Spread] = []
        self._kernels = Registry[Kernel](
            self._lock, lambda kernel: kernel._spread.is_terminated or self._closed
        )
        with contextlib.ExitStack() as undo:
            if connection := _connection.connect(workers or 1, 0 if asked == "cpu" else None):
                undo.callback(_connection.disconnect, connection)
            chosen, count = _choose_workers(asked, workers)
            self._crew = Crew(chosen, count, policy)
            undo.callback(self._crew.close)
            atexit.register(self._at_exit)  # After Ray's own, so it runs before that.
            undo.callback(atexit.unregister, self._at_exit)
            self._undo = undo.pop_all()

    @property
    def backend(self) -> str:
        """Either "cuda" or "cpu"."""
        return self._crew.backend

    @property
    def workers(self) -> int:
        """How many there are now. It falls when one is lost and cannot be replaced."""
        return len(self._crew.links)

    def launch(
        self,
        actor: Actor[Interface] | str,
        *,
        name: str | None = None,
        replace: bool = False,
        state: Mapping[str, Any] | None = None,
        restore: File | None = None,
        checkpoint_every: float | None = None,
        mode: Literal["auto", "persistent", "event"] = "auto",
        sync: Literal["auto"] | Sync = "auto",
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
        """As the local `launch`, with the instances shared out among the workers.

        With `checkpoint_every`, a state that has changed is saved within that many seconds.
        """
        self._check_open()
        label = self._kernels.name_for(actor, name)
        try:
            self._kernels.rival(label, replace)
            origin = origin_of(actor, state, restore, instances)
            _check_launch(origin, checkpoint_every)
        except LaunchError as error:
            raise LaunchError(f"cannot launch kernel {label!r}: {error}") from None
        options = {"name": label, "mode": mode, "sync": sync, "threads": threads, "blocks": blocks}
        options |= {"clock": clock, "checked": checked, "capacity": capacity}
        values = dict(state) if isinstance(state, Mapping) else state
        launch = (actor, values, {**options, "lease": lease, "idle": idle, "overlap": overlap})
        data = pickled(launch, f"kernel {label!r}: its actor, state or options")
        spread = Spread(self._crew, label, origin.actor, data, checkpoint_every)
        try:
            self._place(spread, origin)
            orders = [shard.launch_order() for shard in spread.shards]
            spread.first_status = spread.ask(orders, "no launch", None)[0][0]
            with self._lock:
                self._check_open()
                rival = self._kernels.rival(label, replace)
                self._kernels.add(label, kernel := Kernel(spread), was_named=bool(name))
        except BaseException:
            with self._crew.lock:
                spread.end()
            raise
        if rival:
            rival.terminate()
        return kernel

    def _place(self, spread: Spread, origin: Origin) -> None:
        instances = int(origin.instances)
        with self._lock, self._crew.lock:
            self._check_open()
            if not (links := self._crew.least_loaded()):
                raise LaunchError(f"cannot launch {spread.about}: every worker has been lost")
            count = 1 if _asks_its_number(spread.actor) else min(instances, len(links))
            bounds = [instances * index // count for index in range(count + 1)]
            for link, (first, end) in zip(links, itertools.pairwise(bounds), strict=False):
                shard = Shard(spread, range(first, end), link)
                if isinstance(origin.state, Checkpoint):
                    shard.saved = part_of(origin.state, shard.instances)
                spread.shards.append(shard)
            self._spreads = [other for other in (*self._spreads, spread) if not other.is_gone()]

    def _check_open(self) -> None:
        if os.getpid() != self._crew.process:
            raise LaunchError(
                "this runtime belongs to the parent process; make one in this process"
            )
        if self._closed:
            raise LaunchError("the runtime has been shut down")

    def get_kernel(self, name: str) -> Kernel:
        """The kernel with this name. Raises KeyError if there is none."""
        return self._kernels.get(name)

    def list_kernels(self) -> list[str]:
        """The names of the kernels that have not been terminated."""
        return list(self._kernels.all())

    def metrics(self) -> dict[str, Status]:
        """The status of each kernel, by name."""
        return {name: kernel.status() for name, kernel in self._kernels.all().items()}

    def shutdown(self, *, drain: bool = True) -> None:
        """Terminate every kernel and worker, and Ray if it was started for this runtime."""
        self._shut_down(drain, DRAIN_PATIENCE)

    def _at_exit(self) -> None:
        self._shut_down(True, 1)

    def _shut_down(self, drain: bool, patience: float) -> None:
        if os.getpid() != self._crew.process:
            return
        with self._lock:
            self._closed, spreads, self._spreads = True, self._spreads, []
            undo = self._undo.pop_all()
        with undo:
            try:
                for spread in spreads:
                    terminate(spread, drain, patience)
            finally:  # After Ctrl-C the rest end at once.
                with self._crew.lock:
                    for spread in spreads:
                        spread.end()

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
        return f"<Runtime on Ray, {self.workers} × {self.backend}, kernels {self.list_kernels()}>"


def _is_count(value: object, least: int, most: float = math.inf) -> bool:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_integer and least <= int(value) <= most  # type: ignore[call-overload]


def _choose_workers(asked: str, workers: int | None) -> tuple[Literal["cuda", "cpu"], int]:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    has_gpus = any(node.get("GPU", 0) >= 1 for node in nodes)
    if asked == "auto" and not has_gpus:
        warnings.warn(
            "ringkernel found no GPU in Ray's cluster, so kernels run on the CPU backend, which is "
            "for development and not for speed; choose it with backend='cpu' to silence this",
            RuntimeWarning,
            stacklevel=3,
        )
    backend: Literal["cuda", "cpu"] = (
        "cuda" if asked == "cuda" or (asked == "auto" and has_gpus) else "cpu"
    )
    resource = resource_of(backend)
    rooms = [room for node in nodes if (room := int(node.get(resource, 0)))]
    count = int(workers or (sum(rooms) if backend == "cuda" else len(rooms)))
    if not 0 < count <= sum(rooms):
        raise BackendUnavailableError(
            f"each worker needs a {resource}, and Ray's cluster has {sum(rooms)} for {count or 1}"
        )
    return backend, count


def _check_launch(origin: Origin, checkpoint_every: float | None) -> None:
    for name, handler in origin.actor.handlers.items():
        if handler._refers_to_arrays():
            raise LaunchError(
                f"handler {name!r} takes a Tensor, which refers to one device's memory and cannot "
                "travel to a worker; send the values, or keep the Tensor in the state"
            )
    if not _is_count(instances := origin.instances, 1, MAX_INSTANCES):
        raise LaunchError(f"instances must be from 1 to {MAX_INSTANCES:,}, not {instances!r}")
    check_autosave(checkpoint_every, None, is_supervised=True)


def _asks_its_number(actor: Actor) -> bool:
    """`ctx.instance()` counts from 0 on each worker, so it is right only if there is just one."""
    return Uses.INSTANCE in actor._definition.usage().in_all
