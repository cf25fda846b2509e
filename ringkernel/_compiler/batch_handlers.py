"""The hidden handlers that run many messages of another. Their bodies are in batch.cuh."""

from .._core.types import Tensor, fields_of, is_plain, resolve
from .._definitions.definition import Definition
from .._definitions.handler import Handler
from .._native import WIRE

IN_ORDER, SPREAD = "(a batch in order)", "(a concurrent batch)"
TILE_BYTES = {IN_ORDER: WIRE["kOrderedTileBytes"], SPREAD: WIRE["kSpreadTileBytes"]}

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


def runners_for(definition: Definition, *, may_spread: bool) -> dict[str, str]:
    """The runner of each handler that has one. `map` sends the others' messages one by one."""
    if len(definition.handlers) + len(RUNNERS) > WIRE["kMaxHandlers"]:
        return {}
    runners = {}
    for name, handler in definition.handlers:
        runner = SPREAD if handler.concurrent and may_spread else IN_ORDER
        dtypes = [dtype for dtype in (handler._request, handler._reply) if dtype is not None]
        fits = all(is_plain(dtype) and dtype.itemsize <= TILE_BYTES[runner] for dtype in dtypes)
        if fits and handler.scope != "grid" and not handler.sends:
            runners[name] = runner
    return runners
