"""All that a module holds: lists it by name, and copies it, so that the user's is never run."""

import collections
import copy
import enum
import functools
import queue
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from .memory import layout_of
from .numbers import of_the_same_kind
from .values import Tensor

_TABLES = ("_parameters", "_buffers", "_modules")
# What PyTorch keeps for itself, and rebuilds as it likes.
_BOOKKEEPING = ("_flat_weights", "_flat_weight_refs", "_compiled_call_impl", "_wrapped_call")
_SHARED = ("torch.fx", "torch.export", "torch.utils._pytree")  # No call changes their objects.
_SEQUENCES = (list, tuple, collections.deque)
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, enum.Enum)
_CONTAINERS = (types.SimpleNamespace, collections.UserList, collections.UserDict, queue.Queue)


class Attribute(NamedTuple):
    value: Any
    owner: Any  # The nearest object that has it, or has what it is in, under a name.
    name: str  # That name.


def _is_compiled(module: Any) -> bool:
    return isinstance(module, nn.Module) and type(module).__name__ == "OptimizedModule"


def _is_record(value: Any) -> bool:
    """Whether it is an object of the user's own, whose attributes may be the model's state."""
    if isinstance(value, (type, types.ModuleType, torch.Tensor, *_PLAIN)):
        return False
    if not hasattr(value, "__dict__") and not hasattr(type(value), "__slots__"):
        return False
    package = type(value).__module__.partition(".")[0]
    if package == "torch":
        return isinstance(value, torch.distributions.Distribution | torch.distributions.Transform)
    return isinstance(value, _CONTAINERS) or (
        package == "__main__" or package not in sys.stdlib_module_names
    )


def _cells(function: Any) -> dict[str, Any]:
    """What a closure has captured."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _children(value: Any) -> dict[Any, Any] | None:
    if _is_compiled(value):
        return {"_orig_mod": value._orig_mod}
    if isinstance(value, nn.Module):
        own = vars(value)
        listed = {name: each for table in _TABLES for name, each in own[table].items()}
        if isinstance(value, torch.jit.ScriptModule):
            return listed | _scripted_attributes(value)
        return listed | {k: v for k, v in own.items() if k not in (*_TABLES, *_BOOKKEEPING)}
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, types.MethodType):
        return {"__self__": value.__self__}
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, types.FunctionType):
        if (value.__module__ or "").startswith("torch."):
            return None
        defaults = {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
        return _cells(value) | vars(value) | {k: each for k, each in defaults.items() if each}
    return _slots(value) | getattr(value, "__dict__", {}) if _is_record(value) else None


def _slots(value: Any) -> dict[str, Any]:
    return {
        name: getattr(value, name, None)
        for kind in type(value).__mro__
        for name, each in vars(kind).items()
        if isinstance(each, types.MemberDescriptorType)
    }


def _scripted_attributes(module: Any) -> dict[str, Any]:
    kind = torch._C.ConcreteModuleType.from_jit_type(module._c._type())
    names = [name for name in kind.get_attributes() if name not in _BOOKKEEPING]
    return {name: module._c.getattr(name) for name in names}


def _walk(module: Any) -> Iterator[tuple[str, Attribute, bool]]:
    """Each path, what is there, and whether that holds nothing more. Short paths come first."""
    pending = collections.deque([("", Attribute(module, module, ""))])
    seen = {}
    while pending:
        path, found = pending.popleft()
        if id(found.value) in seen:
            continue
        children = _children(found.value)
        yield path, found, children is None
        if children is not None:
            seen[id(found.value)] = found.value
            has_names = isinstance(found.value, nn.Module) or _is_record(found.value)
            for key, child in children.items():
                place = (found.value, str(key)) if has_names else found[1:]
                pending.append((f"{path}.{key}" if path else str(key), Attribute(child, *place)))


def attributes_of(module: Any) -> dict[str, Attribute]:
    """The tensors, numbers and other leaves as they are now, by qualified name."""
    return {
        path: found._replace(value=found.value.copy())
        if isinstance(found.value, np.ndarray | set)
        else found
        for path, found, is_leaf in _walk(module)
        if is_leaf
    }


def arrays_of(module: Any) -> list[Any]:
    return [each.value for _, each, _ in _walk(module) if isinstance(each.value, np.ndarray)]


def is_same(old: Any, new: Any) -> bool:
    """Of two leaves that are not both tensors."""
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return old.shape == new.shape and old.tobytes() == new.tobytes()
    if isinstance(old, (*_PLAIN, set)) or isinstance(new, (*_PLAIN, set)):
        return type(old) is type(new) and bool(old == new or (old != old and new != new))
    return type(old) is type(new)


def place_of(tensor: Tensor) -> tuple[Any, ...]:
    """Equal for two tensors that are the same elements."""
    if tensor.layout != torch.strided or tensor.is_nested or not tensor.numel():
        return (id(tensor),)
    return tensor.untyped_storage()._cdata, tensor.dtype, layout_of(tensor)


def _claim(tensor: Tensor) -> tuple[bool, int]:
    """The least for the tensor that should own memory which several share."""
    is_dense = len(place_of(tensor)) > 1 and layout_of(tensor).is_dense()
    return not isinstance(tensor, nn.Parameter), -tensor.numel() if is_dense else 0


def _copy_tensors(tensors: list[Tensor]) -> dict[int, Tensor]:
    """On the CPU. One that lies inside another still does, and each of the rest has a storage."""
    copies, owners = {}, collections.defaultdict[Any, list[Any]](list)
    for tensor in sorted(tensors, key=_claim):
        place, made = place_of(tensor), None
        for layout, owner in owners[place[:2]] if len(place) > 1 else ():
            if layout == place[2]:
                made = owner.detach()
            elif (
                layout.is_dense()
                and layout.offset <= place[2].offset < place[2].end() <= layout.end()
            ):
                made = owner.as_strided(*place[2][:2], place[2].offset - layout.offset)
        if made is None:
            made = tensor.detach().to("cpu", copy=True)
            owners[place[:2]].append((place[-1], made))
        is_parameter, made = isinstance(tensor, nn.Parameter), of_the_same_kind(made, tensor)
        copies[id(tensor)] = nn.Parameter(made, requires_grad=False) if is_parameter else made
    return copies


def copy_of(module: Any) -> Any:
    """On the CPU, and without `torch.compile`.

    `deepcopy` alone fails on a pruned module or a lock, and leaves a closure with the original.
    """
    if isinstance(module, torch.jit.ScriptModule):
        return copy.deepcopy(module).cpu()
    found = list({id(each.value): each.value for _, each, _ in _walk(module)}.values())
    memo: dict[int, Any] = _copy_tensors([x for x in found if isinstance(x, torch.Tensor)])
    modules = [each for each in found if isinstance(each, nn.Module)]
    for each in modules:
        if isinstance(each, torch.jit.ScriptModule):
            memo[id(each)] = copy_of(each)
    shells = [each for each in modules if id(each) not in memo]
    shells += [each for each in found if _is_record(each) and _is_plain_object(each)]
    closures = [each for each in found if isinstance(each, types.FunctionType) and _children(each)]
    for each in shells:
        memo[id(each)] = object.__new__(_Uncompiled if _is_compiled(each) else type(each))
    for each in closures:
        cells = tuple(types.CellType() for _ in each.__closure__ or ())
        made = types.FunctionType(each.__code__, each.__globals__, None, None, cells)
        memo[id(each)] = functools.update_wrapper(made, each)
    for each in closures:
        made = memo[id(each)]
        made.__defaults__ = _copied(each.__defaults__, memo)
        made.__kwdefaults__ = _copied(each.__kwdefaults__, memo)
        vars(made).update(_copied(vars(each), memo))
        for name, value in _cells(each).items():
            cell = made.__closure__[each.__code__.co_freevars.index(name)]
            cell.cell_contents = _copied(value, memo)
    for each in shells:
        own = {k: v for k, v in vars(each).items() if k != "_compiled_call_impl"}
        if _is_compiled(each):
            own = {k: v for k, v in own.items() if k in vars(nn.Module())}
        vars(memo[id(each)]).update({name: _copied(value, memo) for name, value in own.items()})
    return memo[id(module)]


def _is_plain_object(value: Any) -> bool:
    is_other = isinstance(value, nn.Module) or hasattr(type(value), "__slots__")
    return not is_other and not any("__new__" in vars(kind) for kind in type(value).__mro__[:-1])


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    if type(value) in (dict, collections.OrderedDict) and not value:
        return memo.setdefault(id(value), type(value)())
    if type(value).__module__.startswith(_SHARED) and id(value) not in memo:
        return value
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # Such as a lock or a file, which the two may as well share.
        return value


class _Uncompiled(nn.Module):  # type: ignore[misc]
    """In place of what `torch.compile` returns, so that the weights keep their names."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        inner = self._modules["_orig_mod"]
        return inner if name == "_orig_mod" else getattr(inner, name)
