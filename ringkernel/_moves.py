"""Puts a kernel on another device: by choice, or from a checkpoint when its own has been lost.

The channel and its region stay, and with them every handle, future and queued message. The code
and the device memory are new.
"""

import contextlib
import threading
from collections.abc import Callable

import numpy as np

from . import _checkpoints
from ._backends.base import Placement, Program, attach
from ._backends.stock import Resource
from ._backends.tenants import wait_until_away
from ._buffers import Pool
from ._deadline import Deadline
from ._errors import KernelTimeoutError, LaunchError
from ._lifecycle import SLICE, Lifecycle, Loans, log
from ._native import WIRE
from ._site import Site
from ._state import MovedError, at_home, between_messages, wait_for_copies

_WHAT = "no migration"


def migrate(life: Lifecycle, site: Site, device: int, timeout: float | None) -> None:
    deadline = Deadline(timeout)
    life.check_usable()

    def attempt() -> None:
        pool = site.pool(device, deadline)
        with site.network.changing(deadline, f"{life.about()}: {_WHAT}"):
            if pool is not life.pool:
                with pool.backend.activity.span("migrate"):
                    _migrate(life, site, pool, deadline)

    try:
        if device is None:
            raise LaunchError(f"device must be one of {list(site.pools)}, not None")
        at_home(life, deadline, _WHAT, attempt)
    except (LaunchError, MemoryError) as error:
        raise LaunchError(f"cannot migrate {life.about()}: {error}") from error.__cause__


def _migrate(life: Lifecycle, site: Site, pool: Pool, deadline: Deadline) -> None:
    with life.memory_lock:
        plan, blueprint = life.plan, life.placement.blueprint
    backend, channel = pool.backend, life.channel
    code: list[Resource] = []
    memory: list[Resource] = []
    with contextlib.ExitStack() as stack:
        stack.callback(backend.give_back, code)
        stack.callback(backend.give_back, memory)
        # The slow part comes first, while the kernel goes on working.
        program = backend.load(plan, code, blueprint)
        addresses = backend.furnish(plan, [], memory)
        stack.callback(channel.bar_loans, False)
        _await_loans(life, channel.bar_loans(True), deadline)
        neighbours = site.network.neighbours(life)
        for each in (life, *neighbours):
            stack.enter_context(between_messages(each, deadline, _WHAT, after_earlier=False))
        for each in neighbours:  # One that has ended may still have a handler at work.
            if each.channel.ended and not wait_until_away(each.channel, deadline):
                raise KernelTimeoutError(f"{life.about()}: {_WHAT}: {each.about()} has not left")
        for each in (life, *neighbours):
            stack.enter_context(each.memory_lock)
        wait_for_copies(life)
        if life.plan is not plan:
            raise MovedError

        # All that comes before the state says where the kernel is in its rings.
        ledger = life.backend.read(life.placement.addresses["ledger"], plan.offsets["state"])
        backend.write(addresses["ledger"], np.frombuffer(ledger, "u1"))
        state, loans = _checkpoints.carry(life, pool)
        backend.write(addresses["state"], state)
        relay = stack.enter_context(site.network.relaying(life, pool))

        def commit() -> None:
            old, before = life.placement, life.backend
            backend.admit(life.name, channel, plan, program, channel)
            if before.tenants is not backend.tenants:
                before.tenants.remove(channel)
            spent = [old.resources[0], *old.code, *(each for _, each in life.stagings)]
            resources = [memory.pop(), *old.resources[1:]]
            _settle(
                life, site, pool, Placement(channel, addresses, resources, code[:]), program, loans
            )
            code.clear()
            relay()
            for resource in spent:
                before.shelve(resource)

        _uninterrupted(commit)
    log.info("%s has moved to device %d", life.about(), pool.device)


def _await_loans(life: Lifecycle, count: int, deadline: Deadline) -> None:
    """A message that refers to arrays can be handled only where those are."""
    while not life.channel.wait_finished(count, deadline.remaining(SLICE)):
        if life.is_kept_waiting():
            raise LaunchError(
                "messages with Tensors, or a map's batches, must be handled before it moves, and "
                "it is deactivated or paused"
            )
        if deadline.remaining() == 0:
            raise KernelTimeoutError(life.timed_out(f"{life.about()}: {_WHAT}", deadline.timeout))


def revive(life: Lifecycle, site: Site, pool: Pool) -> None:
    """For a kernel that is held and whose channel has been reset."""
    plan, backend, channel = life.plan, pool.backend, life.channel
    if channel.ended or not (fallback := life.restarts.fallback):
        return
    code: list[Resource] = []
    resources: list[Resource] = []
    try:
        # Not with the memory lock: loading waits until every kernel that has ended is vacated.
        program = backend.load(plan, code, life.placement.blueprint)
        state, loans = _checkpoints.unpack(fallback, plan.actor, pool)
        addresses = backend.furnish(plan, state, resources)
        next_message = np.array([channel.accepted], "u8")
        backend.write(addresses["ledger"] + WIRE["Ledger.next.sequence"], next_message)
        with life.memory_lock:
            if channel.ended:
                return
            region = backend.adopt(life.placement.resources[1])
            placement = Placement(channel, addresses, [resources.pop(), region], code[:])
            code.clear()
            life.flush_console()
            life.console, life.kept = None, []
            _settle(life, site, pool, placement, program, loans)
            life.open_console(plan)
    finally:
        backend.give_back(resources + code)


def _settle(
    life: Lifecycle, site: Site, pool: Pool, placement: Placement, program: Program, loans: Loans
) -> None:
    life.channel.trace_device(0)
    attach(placement, program)
    life.placement, life.loans, life.stagings = placement, loans, []
    life.lend_from(pool)
    site.announce(life)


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
