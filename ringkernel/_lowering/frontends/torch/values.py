"""What a tensor is in the graph: a node, or two of them if it is complex."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from ...._core.code import RefusalError
from ...._core.convert import Array
from ...._core.types import DType
from ...graph import TYPES, Node, full

Tensor: TypeAlias = Any

_DTYPES = {getattr(torch, each.name): each for each in TYPES}


class Pair(NamedTuple):
    real: Node
    imag: Node


Value: TypeAlias = Node | Pair


def has_dtype(dtype: Any) -> bool:
    return dtype.to_real() in _DTYPES if dtype.is_complex else dtype in _DTYPES


def dtype_of(dtype: Any) -> DType:
    """Of a complex type, that of its parts."""
    if not has_dtype(dtype):
        name = str(dtype).removeprefix("torch.")
        raise RefusalError(f"{name} is not supported. Use float32, as `model.float()` gives")
    return _DTYPES[dtype.to_real() if dtype.is_complex else dtype]


def array_of(tensor: Tensor) -> Array:
    """It may share the tensor's memory. A complex one gets a last axis of two."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    return np.asarray((torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy())


def parts_of(value: Value) -> tuple[Node, ...]:
    return tuple(value) if isinstance(value, Pair) else (value,)


def by_parts(function: Callable[..., Node], *values: Value) -> Value:
    parts = [function(*each) for each in zip(*map(parts_of, values), strict=True)]
    return Pair(*parts) if len(parts) == 2 else parts[0]


def as_pair(value: Value) -> Pair:
    return value if isinstance(value, Pair) else Pair(value, full(value.shape, 0, value.dtype))


def mapped(function: Callable[[Tensor], Any], given: Any) -> Any:
    """An op's argument or result, with `function` applied to each tensor in it."""
    if isinstance(given, torch.Tensor):
        return function(given)
    if type(given) in (list, tuple):
        return type(given)(mapped(function, each) for each in given)
    if type(given) is dict:
        return {name: mapped(function, each) for name, each in given.items()}
    return given


def tensors_in(given: Any) -> list[Tensor]:
    if isinstance(given, list | tuple | dict):
        parts = given.values() if isinstance(given, dict) else given
        return [tensor for part in parts for tensor in tensors_in(part)]
    return [given] if isinstance(given, torch.Tensor) else []
