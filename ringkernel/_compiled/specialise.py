"""From a graph to the definition of one launch. cuda_src/graph/handlers.cuh has the other side."""

from dataclasses import replace
from typing import Any

from .._core.code import Code
from .._core.types import resolve, round_up
from .._definitions.definition import Definition, Target
from .._definitions.handler import Handler
from .._lowering.emit import write
from .._lowering.schedule import Boundary, schedule
from .._lowering.schedule.explain import explain

THREADS = 256
RESUME = "rk::graph::resume(local, ctx);"

_FORWARD = "rk::graph::forward(&request, &reply, state, shared, local, ctx);"
_RESET = "rk::graph::reset(state, shared, local);"
_PRELOAD = "rk::graph::preload(state, shared, local, ctx);"
_ASSIST = "rk::graph::assist(state, shared, local, ctx);"
# In cycles. A batch would save little of such a message, and its code is compiled all over again.
_LONG_MESSAGE = 9000
_SCRATCH_UNIT = 64 << 10  # Leaves room for the code of a `reload`.
_STATIC_BYTES = 24 << 10  # The dispatch loop's shared memory, at the most.


def handlers_for(request: Any, reply: Any) -> dict[str, Handler]:
    return {
        "forward": Handler(_FORWARD, request=request, reply=reply, scope="block"),
        "reset": Handler(_RESET, scope="block"),
    }


def specialise(
    definition: Definition, boundary: Boundary, target: Target, digest: str
) -> Definition:
    """`digest` stands for the actor's own weights."""
    threads, room = target.threads or THREADS, max(0, target.limits.shared_bytes - _STATIC_BYTES)
    scheduled = schedule(boundary, room, target.limits.grid_blocks, threads, target.blocks)
    written, plan = write(scheduled), scheduled.plan
    shared = [
        ("values", "f4", written.shared_bytes // 4 or 4),
        ("weights", "u8"),
        ("failure", "u4"),
        ("instance", "u4"),
    ]
    local = [("held", "f4", written.registers or 1), ("message", "u4"), ("instance", "i4")]
    handlers = dict(definition.handlers)
    handlers["forward"] = handlers["forward"]._described(
        handlers["forward"]._signature, tuple(scheduled.problems)
    )
    return replace(
        definition,
        handlers=tuple(handlers.items()),
        preamble=(Code(written.code),),
        shared=resolve(shared, "shared"),
        local=resolve(local, "local"),
        threads=threads,
        blocks=plan.blocks,
        preload=Code(_PRELOAD),
        assist=Code(_ASSIST) if plan.is_spread else None,
        has_batches=plan.cycles < _LONG_MESSAGE,
        scratch_bytes=round_up(written.scratch_bytes, _SCRATCH_UNIT),
        facts=(("the set of weights, which `update` replaces,", digest),),
        explanation=explain(scheduled.levels, plan, threads, *scheduled.memory),
    ).with_defines(written.defines)
