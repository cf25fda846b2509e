"""From the options of a launch to a kernel's life on some device, not yet running."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from . import _checkpoints
from ._backends.base import Backend, TooManyBlocksError
from ._buffers import Pool
from ._builtins import BUILT_IN
from ._checkpoint_file import Checkpoint, File, load
from ._definitions import Actor
from ._errors import LaunchError, MessageError
from ._lifecycle import Lifecycle
from ._native import Channel
from ._plan import Plan, Sync, can_relay, plan_launch
from ._site import Site
from ._state import initial_state


class Origin(NamedTuple):
    """What a kernel is made from, here or on a cluster."""

    actor: Actor
    ptx: str | None
    state: Any  # Values by field, or a Checkpoint.
    instances: int


def origin_of(
    actor: Actor | str, state: Any, restore: File | None, instances: int | None
) -> Origin:
    definition, ptx = _look_up(actor)
    if restore is None:
        count = 1 if instances is None else instances
        return Origin(definition, ptx, {} if state is None else state, count)
    if state is not None:
        raise LaunchError("give `state` or `restore`, and `update` the rest afterwards")
    _checkpoints.check_fits(checkpoint := load(restore), definition, instances)
    return Origin(definition, ptx, checkpoint, len(checkpoint.state))


class Launcher:
    def __init__(
        self, name: str, origin: Origin, mode: str, sync: Literal["auto"] | Sync, **options: Any
    ) -> None:
        """`options` are for `plan_launch`."""
        self._name, self._mode, self._sync = name, mode, sync
        self._actor, self._state = origin.actor, origin.state
        self._plan: Callable[..., Plan] = functools.partial(
            plan_launch, origin.actor, ptx=origin.ptx, instances=origin.instances, **options
        )

    def place(self, site: Site, device: int | None, replacing: Channel | None) -> Lifecycle:
        """With no device, on the least loaded that has room for it and has its state's arrays."""
        errors: list[Exception] = []
        for number in site.by_load() if device is None else [device]:
            try:
                return self._place_on(site.pool(number), replacing)
            except (LaunchError, MemoryError, MessageError) as error:
                errors.append(error)
        try:
            raise errors[0]
        finally:
            errors.clear()  # A cycle would keep the state's arrays until the next collection.

    def _place_on(self, pool: Pool, replacing: Channel | None) -> Lifecycle:
        persistent, sync, reason = self._choose_mode(pool.backend)
        plan = functools.partial(self._plan, room=pool.backend.room)
        try:
            return self._install(pool, plan(persistent=persistent, sync=sync), reason, replacing)
        except TooManyBlocksError as error:
            if self._sync != "auto" or self._mode == "persistent" or not can_relay(self._actor):
                raise
            return self._install(
                pool, plan(persistent=False, sync="launches"), str(error), replacing
            )

    def _install(self, pool: Pool, plan: Plan, reason: str, replacing: Channel | None) -> Lifecycle:
        if isinstance(self._state, Checkpoint):
            pieces, loans = _checkpoints.unpack(self._state, plan.actor, pool)
        else:
            pieces, loans = initial_state(plan, self._state, f"kernel {self._name!r}", pool)
        placement = pool.backend.place(self._name, plan, pieces, replacing)
        life = Lifecycle(self._name, plan, reason, pool, placement)
        life.loans = loans
        return life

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
