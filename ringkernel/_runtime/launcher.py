"""From the options of a launch to a kernel's life on some device, not yet running."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from .._compiler.plan import Plan, Sync, can_launch_each_phase, plan_launch
from .._core.errors import LaunchError, MessageError
from .._definitions.actor import Actor
from .._definitions.builtins import BUILT_IN
from .._device.backend import Backend, NoRoomError, TooManyBlocksError
from .._device.buffers import Pool
from .._kernel import checkpoints
from .._kernel.checkpoint_file import Checkpoint, File, load
from .._kernel.lifecycle import Lifecycle
from .._kernel.memory import KernelMemory
from .._kernel.state import initial_state
from .._native import Channel
from .devices import Devices


class Origin(NamedTuple):
    """What a kernel is made from, here or on a cluster."""

    actor: Actor
    ptx: str | None
    state: Any  # Values by field, or a Checkpoint.
    instances: int


def origin_of(
    actor: Actor | str, state: Any, restore: File | None, instances: int | None
) -> Origin:
    actor, ptx = _look_up(actor)
    if restore is None:
        count = 1 if instances is None else instances
        return Origin(actor, ptx, {} if state is None else state, count)
    if state is not None:
        raise LaunchError("give `state` or `restore`, and `update` the rest afterwards")
    checkpoints.check_fits(checkpoint := load(restore), actor._definition, instances)
    return Origin(actor, ptx, checkpoint, len(checkpoint.state))


class Launcher:
    def __init__(
        self, name: str, origin: Origin, mode: str, sync: Literal["auto"] | Sync, **options: Any
    ) -> None:
        """`options` are for `plan_launch`."""
        self._name, self._mode, self._sync = name, mode, sync
        self._actor, self._state = origin.actor, origin.state
        self._chooses_blocks = options.get("blocks") is None
        self._plan: Callable[..., Plan] = functools.partial(
            plan_launch, origin.actor, ptx=origin.ptx, instances=origin.instances, **options
        )

    def place(self, devices: Devices, device: int | None, replacing: Channel | None) -> Lifecycle:
        """With no device, on the least loaded that has room for it and has its state's arrays."""
        errors: list[Exception] = []
        for number in devices.by_load() if device is None else [device]:
            try:
                return self._place_on(devices.pool(number), replacing)
            except (LaunchError, MemoryError, MessageError) as error:
                errors.append(error)
        try:
            raise errors[0]
        finally:
            errors.clear()  # A cycle would keep the state's arrays until the next collection.

    def _place_on(self, pool: Pool, replacing: Channel | None) -> Lifecycle:
        persistent, sync, reason = self._choose_mode(pool.backend)
        plan = functools.partial(self._plan, limits=pool.backend.limits)
        try:
            return self._fit(
                pool, functools.partial(plan, persistent=persistent, sync=sync), reason, replacing
            )
        except TooManyBlocksError as error:
            if (
                self._sync != "auto"
                or self._mode == "persistent"
                or not can_launch_each_phase(self._actor._definition)
            ):
                raise
            return self._install(
                pool, plan(persistent=False, sync="launches"), str(error), replacing
            )

    def _fit(
        self, pool: Pool, plan_with: Callable[..., Plan], reason: str, replacing: Channel | None
    ) -> Lifecycle:
        """How many blocks fit beside the other kernels is known only of code that is loaded."""
        limits, plan = pool.backend.limits, plan_with()
        leaves_room = self._chooses_blocks and plan.blocks > 1
        while True:
            try:
                return self._install(pool, plan, reason, replacing, leaves_room=leaves_room)
            except NoRoomError as error:
                can_shrink = self._chooses_blocks and 0 < error.blocks < plan.blocks + leaves_room
                if not can_shrink:
                    raise LaunchError(str(error)) from None
                plan = plan_with(limits=limits._replace(grid_blocks=min(error.blocks, plan.blocks)))
                leaves_room = False

    def _install(
        self,
        pool: Pool,
        plan: Plan,
        reason: str,
        replacing: Channel | None,
        *,
        leaves_room: bool = False,
    ) -> Lifecycle:
        if isinstance(self._state, Checkpoint):
            pieces, borrowed = checkpoints.unpack(self._state, plan.definition, pool)
        else:
            pieces, borrowed = initial_state(plan, self._state, f"kernel {self._name!r}", pool)
        placement = pool.backend.place(self._name, plan, pieces, replacing, leaves_room=leaves_room)
        return Lifecycle(self._name, plan, reason, KernelMemory(pool, placement, borrowed))

    def _choose_mode(self, backend: Backend) -> tuple[bool, Sync, str]:
        """Whether the kernel is persistent, its sync, and the reason for the first."""
        mode, sync = self._mode, self._sync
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
            mode, reason = backend.automatic_mode()
        return mode == "persistent", backend.automatic_sync if sync == "auto" else sync, reason


def _look_up(actor: Actor | str) -> tuple[Actor, str | None]:
    if isinstance(actor, Actor):
        return actor, None
    if not isinstance(actor, str) or actor not in BUILT_IN:
        raise LaunchError(f"{actor!r} is neither an Actor nor one of {list(BUILT_IN)}")
    return BUILT_IN[actor]
