"""How a copy of a model is run: on the CPU, eagerly, and with PyTorch's settings put back."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .values import Tensor, mapped

_CPU = torch.device("cpu")
_KEYS, _exclude = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_cpu else tensor.cpu()


class OnCpu(TorchDispatchMode):  # type: ignore[misc]
    """Sees each ATen op, and runs it on the CPU even if the model names another device."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or PyTorch imports Dynamo to hide this class from it, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = [_CPU if isinstance(x, torch.device) else x for x in mapped(_on_cpu, args)]
        kwargs = mapped(_on_cpu, dict(kwargs or {}))
        if kwargs.get("device") is not None:
            kwargs["device"] = _CPU
        # Or a composite op would miss the flags on the conjugated views that it makes.
        with _exclude(_KEYS.Conjugate, False), _exclude(_KEYS.Negative, False):
            return self.run(op, args, kwargs)

    def run(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return op(*args, **kwargs)


@contextlib.contextmanager
def inference() -> Iterator[None]:
    """Without autograd, `linear`, `lstm` and the like reach a mode before they are taken apart."""
    distribution = torch.distributions.Distribution
    with contextlib.ExitStack() as stack:
        stack.callback(distribution.set_default_validate_args, distribution._validate_args)
        distribution.set_default_validate_args(False)
        attention = torch.backends.mha  # Its fast path is one opaque op.
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.jit.optimized_execution(False))
        stack.enter_context(torch.inference_mode())
        yield


@contextlib.contextmanager
def noting_padded_encoders() -> Iterator[list[Any]]:
    """Those that are called in a way for which PyTorch's fast path gives other results."""
    found: list[Any] = []

    def note(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], _: Any) -> None:
        if isinstance(module, torch.nn.TransformerEncoder):
            masks = dict(zip(("mask", "src_key_padding_mask"), args[1:], strict=False)) | kwargs
            is_padded = masks.get("src_key_padding_mask") is not None and masks.get("mask") is None
            found.extend([module] * (is_padded and module.use_nested_tensor))

    with torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True):
        yield found
