"""Reading and replacing a kernel's state.

Both make the kernel leave between two messages, which runs `suspend`, and let it come back, which
runs `resume`. The device's copy engines move the bytes, so neither needs room in the ring.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._backends.tenants import Deadline, wait_until_away
from ._codec import pack, unpack
from ._errors import KernelTimeoutError, MessageError
from ._lifecycle import Lifecycle
from ._types import UNIT, DType, fields_of, round_up


def _fields(
    state: DType | None, names: Iterable[str] | None, about: str
) -> dict[str, tuple[DType, int]]:
    known = {} if state is None else {name: (t, at) for name, t, at in fields_of(state)}
    wanted = list(known if names is None else names)
    for name in wanted:
        if name not in known:
            raise MessageError(f"{about}: the state has no field {name!r}; it has {list(known)}")
    return {name: known[name] for name in wanted}


def encode_state(state: DType | None, values: Any, about: str) -> list[tuple[int, bytes]]:
    """The offset and the bytes of each field that `values` gives."""
    if isinstance(values, np.void | np.ndarray) and values.dtype.names:
        values = {name: values[name] for name in values.dtype.names}
    if not isinstance(values, Mapping):
        raise MessageError(f"{about}: state must be a dict by field, not {type(values).__name__}")
    return [
        (offset, pack(dtype, values[name], f"{about}: the state's field {name!r}", cut=False))
        for name, (dtype, offset) in _fields(state, values, about).items()
    ]


def snapshot(life: Lifecycle, names: Iterable[str] | None, timeout: float | None) -> dict[str, Any]:
    fields = _fields(
        life.plan.actor.state, [names] if isinstance(names, str) else names, life.about()
    )
    deadline, address = Deadline(timeout), life.placement.state_address
    with _turn(life, deadline, "no snapshot"):
        life.channel.hold()
        try:
            if not wait_until_away(life.channel, deadline):
                raise _late(life, deadline, "no snapshot")
            life.check_usable()
            data = [life.backend.read(address + at, t.itemsize) for t, at in fields.values()]
        finally:
            life.channel.release(False)
    return {
        name: unpack(dtype, raw, cut=False)[0]
        for (name, (dtype, _)), raw in zip(fields.items(), data, strict=True)
    }


def update(life: Lifecycle, values: Any, timeout: float | None) -> None:
    pieces = encode_state(life.plan.actor.state, values, life.about())
    deadline, channel, backend = Deadline(timeout), life.channel, life.backend
    with _turn(life, deadline, "no update"):
        # The slow copy, from the host, is made while the kernel goes on working.
        staging = backend.allocate(sum(round_up(len(data), UNIT) for _, data in pieces))
        life.placement.resources.append(staging)  # It stays the kernel's if this is interrupted.
        copies, at = [], staging.handle
        for offset, data in pieces:
            backend.write(at, data)
            copies.append((life.placement.state_address + offset, at, len(data)))
            at += round_up(len(data), UNIT)
        before = channel.copy_between_messages(copies, deadline.remaining())
        if before is None or deadline.poll(
            lambda: channel.ended or channel.entered > before or channel.is_quiet()
        ):
            life.check_usable()
            life.placement.resources.remove(staging)
            backend.give_back([staging])
        if before is None:
            raise _late(life, deadline, "no update")


@contextlib.contextmanager
def _turn(life: Lifecycle, deadline: Deadline, what: str) -> Iterator[None]:
    """Comes after the messages accepted so far, if the kernel is running to handle them."""
    life.check_usable()
    earlier = life.channel.accepted
    while life.active and not life.backend.tenants.paused_by_user:
        if life.channel.wait_finished(earlier, deadline.remaining(0.01)):
            break
        if deadline.remaining() == 0:
            raise _late(life, deadline, what)
    if not life.memory_lock.acquire(timeout=deadline.remaining(threading.TIMEOUT_MAX)):
        raise _late(life, deadline, what)
    try:
        life.check_usable()
        yield
    finally:
        life.memory_lock.release()


def _late(life: Lifecycle, deadline: Deadline, what: str) -> KernelTimeoutError:
    return KernelTimeoutError(life.timed_out(f"{life.about()}: {what}", deadline.timeout))
