"""What an ATen op's schema says about it."""

import functools
from typing import Any

import torch

from .values import Tensor, tensors_in

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
EXPLICIT = torch._C.DispatchKey.CompositeExplicitAutograd

# They share their argument's storage, though their schemas do not say so.
_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "lift")


@functools.cache
def name_of(op: Any) -> str:
    """The same for all overloads."""
    return str(op._schema.name).removeprefix("aten::")


def has_kernel(op: Any, key: Any) -> bool:
    try:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))
    except RuntimeError:  # It is TorchScript's alone.
        return False


def is_view(op: Any) -> bool:
    return (op.is_view and op.namespace in ("aten", "prims")) or name_of(op) in _UNDECLARED_VIEWS


def by_name(op: Any, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of its arguments, in order, with the defaults."""
    return {
        each.name: args[n] if n < len(args) else kwargs.get(each.name, each.default_value)
        for n, each in enumerate(op._schema.arguments)
    }


def written_by(op: Any, args: list[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    if not op._schema.is_mutable:
        return []
    given = by_name(op, args, kwargs)
    return tensors_in([given[each.name] for each in op._schema.arguments if _is_written(each)])


def _is_written(argument: Any) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


@functools.cache
def without_writes(op: Any) -> Any:
    """The op that returns what this one writes to its first argument or to `out`, or None."""
    name, arguments = name_of(op), op._schema.arguments
    if not any(each.is_out for each in arguments):
        if not name.endswith("_") or any(map(_is_written, arguments[1:])):
            return None
        name = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
    wanted = [(str(each.type), each.kwarg_only) for each in arguments if not each.is_out]
    packet = getattr(torch.ops.aten, name, None) if op.namespace == "aten" else None
    for overload in packet.overloads() if packet else ():
        other = getattr(packet, overload)
        found = [(str(each.type), each.kwarg_only) for each in other._schema.arguments]
        is_same = found == wanted or [each for each in found if not each[1]] == wanted
        if is_same and not other._schema.is_mutable and torch._C._dispatch_has_kernel(other.name()):
            return other
    return None
