"""Traces a copy of a PyTorch module, and checks that the trace answers as the module does."""

import contextlib
import copy
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.fx

from .._core.errors import CompileError, MessageError
from ._graph import as_floats
from ._model import flatten
from ._network import Network
from ._translator import Translator, about


class _Proxy(torch.fx.Proxy):  # type: ignore[misc]
    """The plain one records `x += y` as `x = x + y`, though other names for x see the change."""


def _recorded(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.tracer.create_proxy(
        "call_function", function, (self, other), {}
    )


for _function in (operator.iadd, operator.isub, operator.imul, operator.itruediv):
    setattr(_Proxy, f"__{_function.__name__}__", _recorded(_function))


class _Tracer(torch.fx.Tracer):  # type: ignore[misc]
    proxy_buffer_attributes = True

    def proxy(self, node: Any) -> Any:
        return _Proxy(node, self)


class _Caller(torch.nn.Module):  # type: ignore[misc]
    """Leaves a module's defaults as they are. Its other arguments are taken for hidden state."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module
        parameters = list(inspect.signature(module.forward).parameters.values())[1:]
        self.extras = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)

    def forward(self, x: Any, hidden: Any) -> Any:
        return self.module(x, *(hidden[n] for n in range(self.extras)))


def trace(module: Any, example: Any) -> Network:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}")
    for name, part in module.named_modules():
        if part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part):
            raise CompileError(f"{about(name, part)} has a forward hook, or a forward of its own")
    shape, name = as_floats(example, "the example input").shape, type(module).__name__
    if not shape or 0 in shape:
        raise MessageError(f"the example input needs an axis and elements, not {list(shape)}")
    # An example of zeroes could hide a difference between the module and its trace.
    x = torch.randn(
        shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu"
    )
    root, reference = _copies(module)
    try:
        traced = torch.fx.GraphModule(root, _Tracer().trace(root))
    except Exception as error:  # The module's own code has run, with stand-ins for tensors.
        raise CompileError(f"torch.fx cannot trace {name}: {error}") from error

    keys = frozenset(module.state_dict())
    with torch.no_grad():
        try:
            output, result = Translator(traced, keys, x, as_one_row=False).translate()
        except CompileError as error:
            try:  # It may be an image, which is flattened after its first layers.
                output, result = Translator(traced, keys, x, as_one_row=True).translate()
            except CompileError:
                raise error from error.__cause__
        _check_same(reference, x, result, name)
    network = Network.__new__(Network)
    network._set_up(flatten(output)[0], shape, tuple(result.shape), keys)
    return network


def _copies(module: Any) -> list[_Caller]:
    """Two, since a forward may change its module. They share new float32 tensors on the CPU."""

    def moved(tensor: Any) -> Any:
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        fresh = tensor.detach().to("cpu", dtype, copy=True)
        return torch.nn.Parameter(fresh, False) if isinstance(tensor, torch.nn.Parameter) else fresh

    kept = [each for part in module.modules() for each in vars(part).values()]
    kept += [each for several in kept if type(several) in (list, tuple) for each in several]
    tensors = {
        id(t): t for t in (*module.parameters(), *module.buffers(), *kept) if torch.is_tensor(t)
    }
    try:
        memo = {key: moved(tensor) for key, tensor in tensors.items()}
        return [_Caller(copy.deepcopy(module, dict(memo))) for _ in range(2)]
    except Exception as error:  # A module can hold anything.
        raise CompileError(f"{type(module).__name__} cannot be copied: {error}") from error


def _check_same(reference: _Caller, x: Any, result: Any, name: str) -> None:
    expected = None
    # One that must be given hidden state may not take None for it, and then cannot be checked.
    with contextlib.suppress(*[Exception] * bool(reference.extras)):
        expected = reference(x.clone(), [None] * reference.extras)
    while isinstance(expected, tuple | list):
        expected = expected[0]
    if expected is not None and not (
        expected.shape == result.shape and torch.allclose(expected, result, 1e-4, 1e-6, True)
    ):
        raise CompileError(
            f"{name} answers otherwise than its trace: it may draw random numbers, or choose its "
            "path by something that torch.fx cannot see, such as the type of its input"
        )
