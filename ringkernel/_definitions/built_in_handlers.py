"""The handlers of the built-in actors. An actor's file has only their names."""

from .._core.paths import CUDA_SRC
from .._core.types import Vector
from .handler import MAX_PAYLOAD_BYTES, Handler

PTX_ECHO_BYTES = 112  # With its Vector's head, one cell for each lane of a warp.


def _echo(max_bytes: int) -> Handler:
    data = Vector("u1", max_bytes)
    return Handler(CUDA_SRC / "builtins" / "echo.cu", request=data, reply=data, scope="block")


def _vector_add() -> Handler:
    floats = Vector("f4", MAX_PAYLOAD_BYTES // 8)
    body = CUDA_SRC / "builtins" / "vector_add.cu"
    return Handler(body, request=[("a", floats), ("b", floats)], reply=floats, scope="block")


BUILT_IN_HANDLERS = {
    "echo": _echo(MAX_PAYLOAD_BYTES),
    "vector_add": _vector_add(),
    "ptx_echo": _echo(PTX_ECHO_BYTES),
}
