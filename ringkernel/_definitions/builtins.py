"""The actors that `Runtime.launch` knows by name."""

from .._core.paths import CUDA_SRC, PTX
from .._core.types import Vector
from .actor import Actor
from .handler import MAX_PAYLOAD_BYTES, Handler

RING_KERNEL_PTX_TEMPLATE = (PTX / "ring_kernel.ptx").read_text(encoding="utf-8")

PTX_ECHO_BYTES = 112  # With its Vector's head, one cell for each lane of a warp.


def _echo(max_bytes: int) -> Actor:
    data = Vector("u1", max_bytes)
    body = CUDA_SRC / "builtins" / "echo.cu"
    return Actor({"echo": Handler(body, request=data, reply=data, scope="block")})


def _vector_add() -> Actor:
    floats = Vector("f4", MAX_PAYLOAD_BYTES // 8)
    body = CUDA_SRC / "builtins" / "vector_add.cu"
    handler = Handler(body, request=[("a", floats), ("b", floats)], reply=floats, scope="block")
    return Actor({"vector_add": handler})


# Each actor, and the PTX that serves it if it is not compiled from its handlers.
BUILT_IN: dict[str, tuple[Actor, str | None]] = {
    "echo": (_echo(MAX_PAYLOAD_BYTES), None),
    "vector_add": (_vector_add(), None),
    "ptx_echo": (_echo(PTX_ECHO_BYTES), RING_KERNEL_PTX_TEMPLATE),
}
