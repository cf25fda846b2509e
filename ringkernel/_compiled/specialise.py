"""From graphs to the definition of one launch. cuda_src/graph/handlers.cuh has the other side."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._core.code import Code
from .._core.types import resolve, round_up
from .._core.uses import Uses
from .._definitions.definition import Definition, Target
from .._definitions.handler import Handler
from .._lowering.schedule import Boundary, Room
from .schedules import scheduled

THREADS = 256
RESUME = "rk::graph::resume(local, ctx);"

_CALL = (
    "rk::graph::call<rk::graph::Method{}>(&request, &reply, state, shared, local, emit, send, ctx);"
)
_RESET = "rk::graph::reset(state, shared, local);"
_PRELOAD = "rk::graph::preload(state, shared, local, ctx);"
_AFTER_REPLY = "rk::graph::after_reply(state, shared, local, ctx);"
_ASSIST = "rk::graph::assist(state, shared, local, ctx);"
# In cycles. A batch would save little of such a message, and its code is compiled all over again.
_LONG_MESSAGE = 9000
_SCRATCH_UNIT = 64 << 10  # Leaves room for the code of a `reload`.
_STATIC_BYTES = 24 << 10  # The dispatch loop's shared memory, at the most, with no outbox.


def handler_for(number: int, request: Any, reply: Any, sends: Mapping[str, int]) -> Handler:
    """It runs the boundary's graph of that number."""
    return Handler(_CALL.format(number), request=request, reply=reply, scope="block", sends=sends)


def handlers_for(request: Any, reply: Any) -> dict[str, Handler]:
    """Those of a model."""
    return {"forward": handler_for(0, request, reply, {}), "reset": Handler(_RESET, scope="block")}


def specialise(
    definition: Definition, boundary: Boundary, target: Target, digest: str
) -> Definition:
    """`digest` stands for the actor's own weights."""
    threads, limits = target.threads or THREADS, target.limits
    shared_bytes = max(0, limits.shared_bytes - _STATIC_BYTES - _outbox_bytes(definition))
    room = Room(threads, shared_bytes, limits.grid_blocks, limits.has_tensor_cores)
    schedule = scheduled(boundary._replace(instances=target.instances), room, target.blocks)
    written = schedule.written
    shared = [
        ("values", "f4", written.shared_bytes // 4 or 4),
        ("weights", "u8"),
        ("failure", "u4"),
        ("first_cell", "u4"),
    ]
    local = [
        ("held", "f4", written.registers or 1),
        *((name, "u4") for name in ("message", "exchange", "pending", "prepared")),
        *((name, "i4") for name in ("instance", "followers_instance")),
    ]
    handlers = dict(definition.handlers)
    for name, problems in schedule.problems.items():
        handlers[name] = handlers[name]._described(handlers[name]._signature, tuple(problems))
    return replace(
        definition,
        handlers=tuple(handlers.items()),
        preamble=(Code(written.code, uses=Uses(schedule.uses)),),
        shared=resolve(shared, "shared"),
        local=resolve(local, "local"),
        threads=threads,
        blocks=schedule.blocks,
        preload=Code(_PRELOAD),
        assist=Code(_ASSIST) if schedule.is_spread else None,
        after_reply=Code(_AFTER_REPLY) if written.works_after_reply else None,
        has_batches=not written.gives_way and schedule.cycles < _LONG_MESSAGE,
        scratch_bytes=round_up(written.scratch_bytes, _SCRATCH_UNIT),
        facts=(("the set of weights, which `update` replaces,", digest),),
        explanation=schedule.explanation,
    ).with_defines(written.defines)


def _outbox_bytes(definition: Definition) -> int:
    most = max(sum(handler.sends.values()) for _, handler in definition.handlers)
    largest = max((dtype.itemsize for _, dtype in definition.sends), default=0)
    return most and 4096 + most * (largest + 160)
