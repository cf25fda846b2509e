"""Networks from PyTorch modules. Nothing imports PyTorch before `from_torch` is called."""

from typing import Any

from ._network import Network


def from_torch(module: Any, example_input: Any) -> Network:
    """A network that does what `module` does to a float32 array shaped like `example_input`.

    The weights are copied, and keep their names from `module.state_dict()`. Recurrent layers keep
    their hidden state between messages. An unsupported layer is a CompileError that names it.
    """
    from ._tracing import trace

    return trace(module, example_input)
