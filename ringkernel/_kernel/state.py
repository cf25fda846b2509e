"""Reading and replacing a kernel's state.

Both make the kernel leave between two messages, which runs `suspend`, and let it come back, which
runs `resume`. The device's copy engines move the bytes, so neither needs room in the ring.
"""

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from .._compiler.plan import Plan
from .._core.convert import Array, to_array
from .._core.deadline import Deadline
from .._core.errors import DeviceFaultError, KernelTimeoutError, MessageError
from .._core.types import UNIT, DType, is_plain, round_up
from .._definitions.definition import Definition, Occasion
from .._definitions.job import Job
from .._device.activity import Work
from .._device.borrow import BorrowedArray, Borrower
from .._device.buffers import Pool
from .._native import LAYOUTS, Holds
from .arguments import state_fields
from .codec import packer_for, unpack
from .lifecycle import BRIEF_PAUSE, Lifecycle
from .memory import StateArrays, Write
from .recipient import SLICE

T = TypeVar("T")

_UNSEEN_BY_AUTOGRAD = (
    "is a tensor that requires a gradient, and autograd cannot see when handlers write it: "
    "declare it with readonly=True, or give a detached copy"
)


class MovedError(Exception):
    """The kernel has changed device or code under an operation, which has done nothing."""


def at_home(life: Lifecycle, deadline: Deadline, what: str, operation: Callable[[], T]) -> T:
    """Runs it once the kernel has a device, and again if that changes meanwhile."""
    while True:
        life.await_home(deadline, what)
        backend = life.backend
        try:
            return operation()
        except MovedError:
            pass
        except DeviceFaultError:
            if not (life.restarts.is_supervised and backend.loss):
                raise


class Values(NamedTuple):
    """State fields, ready for the device."""

    pieces: list[tuple[int, Array]]  # The offset and the bytes of each.
    borrowed: dict[str, list[BorrowedArray]]


def encode_state(
    definition: Definition,
    values: Any,
    about: str,
    pool: Pool,
    occasion: Occasion,
    timeout: float | None = None,
) -> Values:
    if isinstance(values, np.void | np.ndarray) and values.dtype.names:
        values = {name: values[name] for name in values.dtype.names}
    if not isinstance(values, Mapping):
        raise MessageError(f"{about}: state must be a dict by field, not {type(values).__name__}")
    upload = functools.partial(pool.array, dtype=None, mapped=False)
    values = definition.state_format.to_fields(values, upload, about, occasion)
    encoded = Values([], {})
    for name, (dtype, offset) in state_fields(about, definition.state, values).items():
        what = f"{about}: the state's field {name!r}"
        if is_plain(dtype):  # Not by way of bytes: making those would hold the GIL for a copy.
            data = to_array(dtype, values[name], what)
        else:
            borrower = Borrower(pool, timeout, optional=True)
            data = np.frombuffer(packer_for(dtype, what, cut=False)(values[name], borrower), "u1")
            encoded.borrowed[name] = borrower.borrowed
            if any(getattr(array, "requires_grad", False) for array in borrower.writable):
                warnings.warn(f"{what} {_UNSEEN_BY_AUTOGRAD}", stacklevel=2)
        encoded.pieces.append((offset, data))
    return encoded


class Contents(NamedTuple):
    """What a kernel starts with, for all of its instances."""

    pieces: list[tuple[int, Array]]
    borrowed: StateArrays


def initial_state(plan: Plan, values: Any, about: str, pool: Pool) -> Contents:
    pieces, borrowed = encode_state(plan.definition, values, about, pool, "launch")
    if plan.instances > 1 and plan.definition.state is not None and pieces:
        image = np.zeros((plan.instances, plan.definition.state.itemsize), "u1")
        for offset, data in pieces:
            image[:, offset : offset + data.nbytes] = data.reshape(-1).view("u1")
        pieces = [(0, image)]
    return Contents(pieces, for_instances(borrowed, range(plan.instances)))


def _instances(life: Lifecycle, index: int | None) -> range:
    return range(life.plan.instances) if index is None else range(index, index + 1)


def _offset_of(life: Lifecycle, instance: int) -> int:
    state = life.plan.definition.state
    return life.plan.offsets["state"] + instance * (0 if state is None else state.itemsize)


def snapshot(
    life: Lifecycle, index: int | None, names: Iterable[str] | None, timeout: float | None
) -> dict[str, Any]:
    """Of one instance, or with None of all. Several give each field a first axis, or a list."""
    fields = state_fields(life.about(), life.plan.definition.state, names)
    instances = _instances(life, index)
    first, last = _offset_of(life, instances[0]), _offset_of(life, instances[-1])
    stride = _offset_of(life, 1) - _offset_of(life, 0)

    def read() -> tuple[list[memoryview], list[StateArrays]]:
        spans = [(first + at, last - first + dtype.itemsize) for dtype, at in fields.values()]
        return [life.memory.read(*span) for span in spans], life.memory.arrays()

    data, arrays = while_still(life, Deadline(timeout), "snapshot", read)

    def value(name: str, dtype: DType, raw: memoryview, instance: int) -> Any:
        borrowed = [lent for by in arrays for lent in by.get((name, instance), ())]
        return unpack(
            dtype, raw[(instance - instances[0]) * stride :], cut=False, borrowed=borrowed
        )[0]

    state = {}
    for (name, (dtype, _)), raw in zip(fields.items(), data, strict=True):
        values = [value(name, dtype, raw, instance) for instance in instances]
        several = np.array(values, dtype.base) if is_plain(dtype) and len(values) > 1 else values
        state[name] = several if len(values) > 1 else values[0]
    return life.plan.definition.state_format.from_fields(state)


class PhaseTime(NamedTuple):
    runs: int
    seconds: float  # Of all the runs, each up to the start of the next phase.


def phase_times(life: Lifecycle, name: str, timeout: float | None) -> dict[str, PhaseTime]:
    job = life.plan.own_handlers.get(name)
    if not isinstance(job, Job):
        raise MessageError(f"{life.about()} has no job {name!r}; it has {list(life.plan.jobs)}")
    span = life.plan.jobs[name][0], LAYOUTS["PhaseTime"].itemsize * len(job._phases)
    raw = while_still(life, Deadline(timeout), "phase times", lambda: life.memory.read(*span))
    return {
        phase: PhaseTime(int(time["runs"]), int(time["nanoseconds"]) / 1e9)
        for (phase, _), time in zip(
            job._phases, np.frombuffer(raw, LAYOUTS["PhaseTime"]), strict=True
        )
    }


def while_still(
    life: Lifecycle,
    deadline: Deadline,
    name: str,
    work: Callable[[], T],
    *,
    after_earlier: bool = True,
) -> T:
    """Runs `work` between two messages, with the memory lock."""

    def attempt() -> T:
        hold = between_messages(life, deadline, f"no {name}", after_earlier=after_earlier)
        with life.backend.activity.span(f"{name} of {life.name}"), hold, life.memory.lock:
            wait_for_copies(life)
            return work()

    return at_home(life, deadline, f"no {name}", attempt)


def between_messages(
    life: Lifecycle, deadline: Deadline, what: str, *, after_earlier: bool = True
) -> Holds:
    """Inside a `with`, the kernel is away and has no message half done."""
    channel = life.channel

    def wait() -> None:
        while not channel.wait_still(deadline.remaining(SLICE)):
            life.check_may_wait(deadline, what)
        if not deadline.poll(lambda: channel.ended or channel.is_quiet()):
            raise _late(life, deadline, what)

    if after_earlier:
        await_earlier_messages(life, deadline, what)
    return Holds([channel], wait, urgent=False)


def wait_for_copies(life: Lifecycle) -> None:
    """With the memory lock: another thread's update may have queued some during a hold."""
    Deadline(None).poll(lambda: life.channel.ended or life.channel.is_quiet())
    life.check_usable()
    if life.is_away():
        raise MovedError


def update(life: Lifecycle, index: int | None, values: Any, timeout: float | None) -> None:
    """Of one instance, or with None of all."""
    deadline, instances = Deadline(timeout), _instances(life, index)
    is_all = len(instances) == life.plan.instances
    occasion: Occasion = "update" if is_all else "update of an instance"
    starts = [_offset_of(life, instance) for instance in instances]

    def attempt() -> None:
        pool, definition = life.pool, life.plan.definition
        pieces, borrowed = encode_state(definition, values, life.about(), pool, occasion, timeout)
        placed = [([start + offset for start in starts], data) for offset, data in pieces]
        with pool.backend.activity.span(f"update of {life.name}"):
            write(life, pool, placed, for_instances(borrowed, instances), deadline, "update", True)

    at_home(life, deadline, "no update", attempt)


def for_instances(borrowed: dict[str, list[BorrowedArray]], instances: range) -> StateArrays:
    return {(name, n): some for name, some in borrowed.items() for n in instances}


def write(
    life: Lifecycle,
    pool: Pool,
    pieces: list[tuple[list[int], Array]],
    borrowed: StateArrays,
    deadline: Deadline,
    kind: Literal["update", "route"],
    after_earlier: bool,
) -> None:
    """Puts each array at its offsets on the pool's device, all between the same two messages."""
    backend, what = pool.backend, f"no {kind}"
    staging = backend.allocate(sum(round_up(data.nbytes, UNIT) for _, data in pieces), "staging")
    write = Write(pool, staging, [], borrowed, is_update=kind == "update")
    try:
        # The slow copy, from the host, is made while the kernel goes on working.
        at = staging.handle
        for offsets, data in pieces:
            backend.write(at, data)
            write.copies += [(offset, at, data.nbytes) for offset in offsets]
            at += round_up(data.nbytes, UNIT)
        if after_earlier:
            await_earlier_messages(life, deadline, what)
        work = Work("copy", "device to device", sum(size for _, _, size in write.copies))
        with backend.activity.during(work):
            while write.after is None:
                with life.memory.lock:
                    life.check_usable()
                    if life.pool is not pool or life.is_away():
                        raise MovedError
                    life.memory.try_to_queue(write, deadline.remaining(SLICE))
                if write.after is None:
                    life.check_may_wait(deadline, what)
            deadline.poll(life.memory.reclaim_stagings)
    except BaseException:
        life.memory.abandon(write)
        raise
    life.check_usable()
    if backend.loss:  # The copies may have gone with the device.
        raise MovedError


def await_earlier_messages(life: Lifecycle, deadline: Deadline, what: str) -> None:
    """Waits for the messages accepted so far, from kernels too, if it is able to handle them."""
    life.check_usable()
    earlier, count_left = life.channel.accepted, life.mark_inbox()
    while not life.is_kept_waiting(BRIEF_PAUSE) and not life.is_away():
        patience = Deadline(deadline.remaining(SLICE))
        has_finished = life.channel.wait_finished(earlier, patience.timeout)
        if has_finished and patience.poll(lambda: not count_left()):
            return
        if deadline.remaining() == 0 and not life.is_kept_waiting():
            raise _late(life, deadline, what)
        if deadline.remaining() == 0:
            return


def _late(life: Lifecycle, deadline: Deadline, what: str) -> KernelTimeoutError:
    return KernelTimeoutError(life.timed_out(f"{life.about()}: {what}", deadline.timeout))
