"""A handshake in the form that the C client reads. client/src/offer.h has the format."""

from typing import Any

from ..._compiler.plan import Plan
from ..._core.types import DType, describe_or_none, vectors_in
from ..._native import WIRE, WIRE_ID
from ..recipient import mistake


def offer_for(handshake: dict[str, Any], plan: Plan) -> bytes:
    handlers = [
        (name, _type(each._request), _type(each._reply), list(handshake["problems"][name]))
        for name, each in plan.handlers.items()
    ]
    return _packed(
        (
            *(WIRE_ID, plan.geometry, plan.inline_request_bytes, plan.instances),
            f"kernel {handshake['name']!r}",
            [mistake(verdict) for verdict in range(WIRE["kUnhandled"])],
            handlers,
            list(handshake["withheld"].items()),
        )
    )


def is_of_this_release(offer: bytes) -> bool:
    return offer.startswith(_packed(WIRE_ID))


def _type(dtype: DType | None) -> tuple[str, int, list[tuple[int, int, int]]]:
    if dtype is None:
        return describe_or_none(dtype), 0, []
    vectors = [(at, each.dtype.itemsize, each.max_length) for at, each in vectors_in(dtype)]
    return describe_or_none(dtype), dtype.itemsize, vectors


def _packed(value: Any) -> bytes:
    """A tuple is a struct."""
    if isinstance(value, int):
        return value.to_bytes(4, "little")
    if isinstance(value, str):
        return _packed(value.encode(errors="replace"))
    if isinstance(value, bytes):
        return _packed(len(value)) + value
    parts = b"".join(map(_packed, value))
    return _packed(len(value)) + parts if isinstance(value, list) else parts
