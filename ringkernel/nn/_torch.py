"""Networks from PyTorch modules. Nothing imports PyTorch before `from_torch` is called."""

import importlib.util
from typing import Any

from ._network import Network


def from_torch(module: Any, example_input: Any) -> Network:
    """A network that does what `module` does to a float32 array shaped like `example_input`.

    The weights are copied, and keep their names from `module.state_dict()`. Recurrent layers keep
    their hidden state between messages. An unsupported layer is a CompileError that names it.
    """
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            "from_torch needs PyTorch: install the `torch` extra, as in "
            "pip install 'ringkernel[torch]'",
            name="torch",
        )
    from ._tracing import trace

    return trace(module, example_input)
