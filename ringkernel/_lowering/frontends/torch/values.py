"""What a tensor is in the graph: a node, or two of them if it is complex."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from ...._core.code import RefusalError
from ...._core.convert import Array
from ...._core.halves import Half
from ...._core.types import DType
from ...graph import FLOAT32, TYPES, UINT16, Node, full, narrow, placeholder, widen

Tensor: TypeAlias = Any

_DTYPES = {getattr(torch, each.name): each for each in TYPES}
_HALVES: dict[Any, Half] = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


class Pair(NamedTuple):
    real: Node
    imag: Node


Value: TypeAlias = Node | Pair


def has_dtype(dtype: Any) -> bool:
    return dtype.to_real() in _DTYPES if dtype.is_complex else dtype in _DTYPES or dtype in _HALVES


def half_of(dtype: Any) -> Half | None:
    return _HALVES.get(dtype)


def dtype_of(dtype: Any) -> DType:
    """Of a complex type, that of its parts. Of a half, that in which it is worked on."""
    if not has_dtype(dtype):
        name = str(dtype).removeprefix("torch.")
        raise RefusalError(f"{name} is not supported. Use float32, as `model.float()` gives")
    return _DTYPES.get(dtype.to_real() if dtype.is_complex else dtype, FLOAT32)


def array_of(tensor: Tensor) -> Array:
    """It may share the tensor's memory. A complex one gets a last axis of two."""
    return stored_array_of(tensor.float() if half_of(tensor.dtype) else tensor)


def stored_array_of(tensor: Tensor) -> Array:
    """Likewise, with a half as its bits."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    tensor = tensor.view(torch.uint16) if half_of(tensor.dtype) else tensor
    return np.asarray((torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy())


def input_for(tensor: Tensor) -> Node:
    """For a real tensor as it is stored."""
    return placeholder(tensor.shape, UINT16 if half_of(tensor.dtype) else dtype_of(tensor.dtype))


def loaded(stored: Node, dtype: Any) -> Node:
    return widen(stored, half) if (half := half_of(dtype)) else stored


def as_stored(x: Node, dtype: Any) -> Node:
    return narrow(x, half) if (half := half_of(dtype)) else x


def rounded_to(x: Node, dtype: Any) -> Node:
    return loaded(as_stored(x, dtype), dtype)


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
