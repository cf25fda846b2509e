"""The actors that `Runtime.launch` knows by name."""

from .._core.paths import PTX
from .actor import Actor
from .built_in_handlers import BUILT_IN_HANDLERS

RING_KERNEL_PTX_TEMPLATE = (PTX / "ring_kernel.ptx").read_text(encoding="utf-8")

# Each actor, and the PTX that serves it if it is not compiled from its handlers.
BUILT_IN: dict[str, tuple[Actor, str | None]] = {
    "echo": (Actor({"echo": BUILT_IN_HANDLERS["echo"]}), None),
    "vector_add": (Actor({"vector_add": BUILT_IN_HANDLERS["vector_add"]}), None),
    "ptx_echo": (Actor({"echo": BUILT_IN_HANDLERS["ptx_echo"]}), RING_KERNEL_PTX_TEMPLATE),
}
