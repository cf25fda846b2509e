"""Traces a copy of a PyTorch module, and checks that the trace answers as the module does."""

import copy
import inspect
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.fx

from .._core.errors import CompileError, MessageError
from ._compare import compare
from ._graph import as_floats
from ._model import flatten
from ._network import Network
from ._translator import Translator, about

_CALLS = 3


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
    if (
        torch.nn.modules.module._global_forward_hooks
        or torch.nn.modules.module._global_forward_pre_hooks
    ):
        raise CompileError("a forward hook is registered for all modules: remove it first")
    if isinstance(example, tuple) and any(hasattr(part, "shape") for part in example):
        raise MessageError("the example input must be one array, not a tuple of arguments")
    shape, name = as_floats(example, "the example input").shape, type(module).__name__
    if not shape or 0 in shape:
        raise MessageError(f"the example input needs an axis and elements, not {list(shape)}")
    # An example of zeroes could hide a difference between the module and its trace.
    generator = torch.Generator().manual_seed(0)
    xs = torch.randn((_CALLS, *shape), generator=generator, dtype=torch.float32, device="cpu")
    root, reference = _copies(module)
    try:
        traced = torch.fx.GraphModule(root, _Tracer().trace(root))
    except Exception as error:  # The module's own code has run, with stand-ins for tensors.
        raise CompileError(f"torch.fx cannot trace {name}: {error}") from error

    keys = frozenset(module.state_dict())
    with torch.no_grad():
        try:
            output, result = (made := Translator(traced, keys, xs[0], as_one_row=False)).translate()
        except CompileError as error:
            try:  # It may be an image, which is flattened after its first layers.
                made = Translator(traced, keys, xs[0], as_one_row=True)
                output, result = made.translate()
            except CompileError:
                raise error from error.__cause__
        doubts = compare(reference, traced, xs, name) + _doubts(
            module, example, made, reference.extras
        )
    for doubt in doubts:
        warnings.warn(f"{name} {doubt}", stacklevel=3)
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


def _doubts(module: Any, example: Any, made: Translator, extras: int) -> list[str]:
    """Ways in which the network may not answer as its user expects the module to."""
    own = [*module.parameters(), *module.buffers()]
    floats = [each for each in own if each.is_floating_point()] or [example]
    memory = {each.untyped_storage().data_ptr() for each in own}
    kept = (each for part in module.modules() for each in vars(part).values())
    takes_state = len(inspect.signature(module.forward).parameters) > 1
    doubts = {
        "has float64 values, and a network works in float32": any(
            getattr(each, "dtype", None) is torch.float64 for each in floats
        ),
        "starts from zeroes at every call, and a network keeps its hidden state from one message "
        "to the next: if each is a window of its own, call 'reset' before it": made.has_own_start
        and made.rows > 1,
        "has several results, and a network replies with the first alone": made.has_more_results
        and not takes_state,
        "is given hidden state and returns none; a network keeps each recurrent layer's own, so "
        "it answers otherwise if the result is to be fed back": extras and not made.returns_state,
        "keeps a view of a weight in a plain attribute, which `update` will not change": any(
            torch.is_tensor(each) and each.numel() and each.untyped_storage().data_ptr() in memory
            for each in kept
        ),
    }
    return [doubt for doubt, applies in doubts.items() if applies]
