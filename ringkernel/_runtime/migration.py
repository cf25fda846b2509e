"""Puts a kernel on another device: by choice, or from a checkpoint when its own has been lost.

The channel and its region stay, and with them every handle, future and queued message. The code
and the device memory are new.
"""

import contextlib
import threading
from collections.abc import Callable

import numpy as np

from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError, LaunchError
from .._device.backend import LoadedCode, Placement, attach
from .._device.buffers import Pool
from .._device.residents import wait_until_away
from .._device.resource_cache import Resource
from .._kernel import checkpoints
from .._kernel.lifecycle import BRIEF_PAUSE, Lifecycle
from .._kernel.memory import StateArrays
from .._kernel.recipient import SLICE, log
from .._kernel.state import MovedError, at_home, between_messages, wait_for_copies
from .._native import WIRE
from .devices import Devices

_WHAT = "no migration"


def migrate(life: Lifecycle, devices: Devices, device: int, timeout: float | None) -> None:
    deadline = Deadline(timeout)
    life.check_usable()

    def attempt() -> None:
        pool = devices.pool(device, deadline)
        with devices.router.changing(deadline, f"{life.about()}: {_WHAT}"):
            if pool is not life.pool:
                with pool.backend.activity.span("migrate"):
                    _migrate(life, devices, pool, deadline)

    try:
        if device is None:
            raise LaunchError(f"device must be one of {list(devices.pools)}, not None")
        at_home(life, deadline, _WHAT, attempt)
    except (LaunchError, MemoryError) as error:
        raise LaunchError(f"cannot migrate {life.about()}: {error}") from error.__cause__


def _migrate(life: Lifecycle, devices: Devices, pool: Pool, deadline: Deadline) -> None:
    with life.memory.lock:
        plan, spec = life.plan, life.memory.placement.spec
    backend, channel = pool.backend, life.channel
    code: list[Resource] = []
    memory: list[Resource] = []
    with contextlib.ExitStack() as stack:
        stack.callback(backend.give_back, code)
        stack.callback(backend.give_back, memory)
        # The slow part comes first, while the kernel goes on working.
        loaded = backend.load(plan, code, spec)
        addresses = backend.allocate_state(plan, [], memory)
        stack.callback(channel.bar_borrowing, False)
        _await_borrowers(life, channel.bar_borrowing(True), deadline)
        neighbours = devices.router.neighbours(life)
        for each in (life, *neighbours):
            stack.enter_context(between_messages(each, deadline, _WHAT, after_earlier=False))
        for each in neighbours:  # One that has ended may still have a handler at work.
            if each.channel.ended and not wait_until_away(each.channel, deadline):
                raise KernelTimeoutError(f"{life.about()}: {_WHAT}: {each.about()} has not left")
        for each in (life, *neighbours):
            stack.enter_context(each.memory.lock)
        wait_for_copies(life)
        if life.plan is not plan:
            raise MovedError

        # All that comes before the state says where the kernel is in its rings.
        resume_state = life.memory.read(0, plan.offsets["state"])
        backend.write(addresses["resume_state"], np.frombuffer(resume_state, "u1"))
        life.timers.copy_to(backend, addresses["resume_state"])
        state, borrowed = checkpoints.carry(life, pool)
        backend.write(addresses["state"], state)
        switch_links = stack.enter_context(devices.router.moving_links(life, pool))

        def commit() -> None:
            old, before = life.memory.placement, life.backend
            backend.admit(life.name, channel, plan, loaded, channel)
            if before.residents is not backend.residents:
                before.residents.remove(channel)
            spent = life.memory.on_device()
            resources = [memory.pop(), *old.resources[1:]]
            _settle(
                life,
                devices,
                pool,
                Placement(channel, addresses, resources, code[:]),
                loaded,
                borrowed,
            )
            code.clear()
            switch_links()
            for resource in spent:
                before.shelve(resource)

        _uninterrupted(commit)
    log.info("%s has moved to device %d", life.about(), pool.device)


def _await_borrowers(life: Lifecycle, count: int, deadline: Deadline) -> None:
    """A message that refers to arrays can be handled only where those are."""
    while not life.channel.wait_finished(count, deadline.remaining(SLICE)):
        if life.is_kept_waiting(BRIEF_PAUSE):
            raise LaunchError(
                "messages with Tensors, or a map's batches, must be handled before it moves, and "
                "it is deactivated or paused"
            )
        if deadline.remaining() == 0:
            raise KernelTimeoutError(life.timed_out(f"{life.about()}: {_WHAT}", deadline.timeout))


def revive(life: Lifecycle, devices: Devices, pool: Pool) -> None:
    """For a kernel that is held and whose channel has been reset."""
    plan, backend, channel = life.plan, pool.backend, life.channel
    if channel.ended or not (fallback := life.restarts.fallback):
        return
    code: list[Resource] = []
    resources: list[Resource] = []
    try:
        # Not with the memory lock: loading waits until every kernel that has ended is vacated.
        loaded = backend.load(plan, code, life.memory.placement.spec)
        state, borrowed = checkpoints.unpack(fallback, plan.definition, pool)
        addresses = backend.allocate_state(plan, state, resources)
        next_message = np.array([channel.accepted], "u8")
        backend.write(addresses["resume_state"] + WIRE["ResumeState.next.sequence"], next_message)
        with life.memory.lock:
            if channel.ended:
                return
            life.timers.copy_to(backend, addresses["resume_state"])
            region = backend.adopt(life.memory.placement.resources[1])
            placement = Placement(channel, addresses, [resources.pop(), region], code[:])
            code.clear()
            life.memory.forget_device()
            _settle(life, devices, pool, placement, loaded, borrowed)
            life.memory.open_console(life.name, plan)
    finally:
        backend.give_back(resources + code)


def _settle(
    life: Lifecycle,
    devices: Devices,
    pool: Pool,
    placement: Placement,
    loaded: LoadedCode,
    borrowed: StateArrays,
) -> None:
    life.channel.trace_device(0)
    attach(placement, loaded)
    life.memory.settle(pool, placement, borrowed)
    devices.announce(life)


def _uninterrupted(work: Callable[[], None]) -> None:
    """Signal handlers run in the main thread only. Here one would leave a kernel in two places."""
    errors: list[BaseException] = []
    claimed, finished = threading.Lock(), threading.Event()

    def run() -> None:
        try:
            if claimed.acquire(blocking=False):
                work()
        except BaseException as error:
            errors.append(error)
        finally:
            finished.set()

    try:
        threading.Thread(target=run).start()
        finished.wait()
    except BaseException:
        if not claimed.acquire(blocking=False):
            while not finished.is_set():
                with contextlib.suppress(KeyboardInterrupt):
                    finished.wait()
        raise
    if errors:
        raise errors[0]
