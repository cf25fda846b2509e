"""Ops as ordinary launches, on the whole device."""

import contextlib
import functools
from typing import Any

import numpy as np

from .._compiler.generate import Unit
from .._core.convert import Array
from .._core.deadline import Deadline
from .._core.layouts import struct_for
from .._device.backend import Backend
from .._device.modules import recorded, see_through
from .._device.queue import Queue
from .._runtime.runtime import Runtime
from ._claims import claim
from ._op import Bound, ready
from ._routines import ROUTINES, THREADS, Routine

_LAUNCH = struct_for("StepLaunch", "total", "words")


def launch(
    runtime: Runtime,
    ops: Any,
    *,
    device: int | None = None,
    cublas: bool | None = None,
    timeout: float | None = None,
) -> Array:
    """Run an Op, or a list of them in order, and return when they have finished.

    The result is an array with that of each `sum` or `max` that has no `out`. Large products
    go to cuBLAS, if it is installed, where that is faster. With `cublas=True` all large products
    do, and with False none. A timeout does not stop a launch.
    """
    if not isinstance(runtime, Runtime):
        raise TypeError(f"launch takes a Runtime first, not {type(runtime).__name__}")
    deadline = Deadline(timeout)
    pool = runtime._devices.pool(device, deadline)
    backend = pool.backend
    chain = ready(ops, pool, timeout, "launch")
    for bound in chain:
        for step in bound.program.steps:
            room = step.routine.room_in_a_launch(backend.limits.shared_bytes)
            bound.program.check_room(step.workspace, room, "this device")
    count = sum(step.has_total for bound in chain for step in bound.program.steps)
    totals = pool.scratch.empty((count,), np.dtype("f4"), mapped=True) if count else None
    total = totals._address if totals else 0
    writing = claim(chain, None)  # First, since only a wait gives the queue's stream back.
    try:
        queue = backend.queue()
    except BaseException:
        writing.release()
        raise

    def wait(by: Deadline) -> bool:
        if has_finished := queue.wait(by):
            writing.release()
        return has_finished

    with (
        recorded(backend, queue, " + ".join(bound.program.name for bound in chain))
        if backend.activity.watchers
        else contextlib.nullcontext()
    ):
        try:
            _enqueue(backend, queue, chain, total, cublas)
        finally:
            see_through(wait, deadline, "the launch of ops", (chain, totals))
    return totals.read() if totals else np.empty(0, "f4")


def _enqueue(
    backend: Backend, queue: Queue, chain: list[Bound], total: int, cublas: bool | None
) -> None:
    for bound in chain:
        program = bound.program
        wants_blas = program.is_blas_faster if cublas is None else cublas
        if wants_blas and program.by_blas and queue.launch_blas(program.by_blas):
            continue
        for step, words in zip(program.steps, bound.words.arguments, strict=True):
            room = step.routine.room_in_a_launch(backend.limits.shared_bytes)
            routine = backend.load_routine(_unit(step.routine.tag, room))
            shared = max(step.workspace, min(step.routine.best_bytes, room))
            queue.launch(routine, (step.parts, THREADS, shared), _LAUNCH.pack(total, words))
            total += 4 * step.has_total


def unit_for(routine: Routine, room: int) -> Unit:
    macros = {
        "RK_ROUTINE": routine.code,
        "RK_WORKSPACE_BYTES": min(routine.best_bytes, room),
        "RK_BLOCKS_TOGETHER": routine.together,
    }
    lines = [
        *(f"#define {name} {value}" for name, value in macros.items()),
        '#include "ops/launch.cu"',
    ]
    return Unit("\n".join(lines) + "\n", (), (), {})


@functools.cache
def _unit(tag: int, room: int) -> Unit:
    return unit_for(ROUTINES[tag], room)
