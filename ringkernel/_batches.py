"""The hidden handlers that run many messages of another. Their bodies are in batch.cuh."""

from ._definitions import Actor, Handler
from ._native import WIRE
from ._types import Tensor, fields_of, is_plain, resolve

IN_ORDER, SPREAD = "(a batch in order)", "(a concurrent batch)"
# The largest request or reply that a tile takes. actor.cu.in asserts that batch.cuh agrees.
TILE_BYTES = {IN_ORDER: 2048, SPREAD: 8192}

_ORDER = [
    ("requests", Tensor("u1", 1, readonly=True)),
    ("replies", Tensor("u1", 1)),
    ("instances", Tensor("u4", 1, readonly=True)),  # Empty if all are for the one addressed.
    ("count", "u4"),
    ("handler", "u4"),
    ("to_all", "u4"),
    ("first_instance", "u4"),
]
COUNT_AT = next(at for name, _, at in fields_of(resolve(_ORDER, "a batch")) if name == "count")
_RESULT = [("first_failure", "u8"), ("failed", "u4"), ("claimed", "u4")]
RUNNERS = {
    IN_ORDER: Handler("", request=_ORDER, reply=_RESULT, scope="block"),
    SPREAD: Handler("", request=_ORDER, reply=_RESULT, scope="grid"),
}


def runners_for(actor: Actor, *, may_spread: bool) -> dict[str, str]:
    """The runner of each handler that has one. `map` sends the others' messages one by one."""
    if len(actor.handlers) + len(RUNNERS) > WIRE["kMaxHandlers"]:
        return {}
    runners = {}
    for name, handler in actor._handlers:
        runner = SPREAD if handler.concurrent and may_spread else IN_ORDER
        dtypes = [dtype for dtype in (handler._request, handler._reply) if dtype is not None]
        fits = all(is_plain(dtype) and dtype.itemsize <= TILE_BYTES[runner] for dtype in dtypes)
        if fits and handler.scope != "grid" and not handler.sends:
            runners[name] = runner
    return runners
