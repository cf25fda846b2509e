"""Shadows are NumPy's own arrays of zeros, laid out as traced ones are. What NumPy makes of them
tells a result's type, shape and order in memory, whether it is a view, and what is an error."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ....._core.code import RefusalError
from ....._core.convert import Array
from .... import graph as g
from .array import Kind, Traced
from .context import Memory
from .layouts import Layout
from .numbers import PYTHON_TYPES, Parts, cast_parts, type_of


def shadow(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(shadow, value))
    if not isinstance(value, Traced):
        return value
    if value.kind != "array":
        return value.python_type(0)
    shape, dtype = value.shape, type_of(value.memory.parts)
    strides = [stride * dtype.itemsize for stride in value.layout.strides]
    spans = [step * (n - 1) for step, n in zip(strides, shape, strict=True) if value.size]
    room = np.zeros(sum(map(abs, spans)) // dtype.itemsize + 1, dtype)
    array: Array = np.ndarray(shape, dtype, room, -sum(min(span, 0) for span in spans), strides)
    array = array if value.part is None else (array.real, array.imag)[value.part]
    array.flags.writeable = value.is_writable
    return array


def ask(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What it gives for the shadows of the arguments. What it raises is refused."""
    args, kwargs = shadow(args), {name: shadow(each) for name, each in kwargs.items()}
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*args, **kwargs)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise RefusalError(f"this raises {type(error).__name__}: {str(error).strip()}") from None


def kind_of(value: Any) -> Kind:
    if isinstance(value, Traced):
        return value.kind
    if type(value) in PYTHON_TYPES.values():
        return "python"
    return "scalar" if isinstance(value, np.generic) else "array"


def is_writable(model: Array) -> bool:
    with warnings.catch_warnings(action="ignore"):
        return model.flags.writeable


def memory_order(model: Array) -> list[int]:
    """Its axes, from the slowest."""
    if model.flags.c_contiguous:
        return list(range(model.ndim))
    return sorted(range(model.ndim), key=lambda axis: -abs(model.strides[axis]))


def like(model: Any, parts: Parts) -> Traced:
    """These elements in new memory, with the model's type, shape, kind and order."""
    array = np.asarray(model)
    parts = tuple(g.broadcast_to(part, array.shape) for part in cast_parts(parts, array.dtype))
    if array.flags.c_contiguous:
        return Traced.of(*parts, kind=kind_of(model))
    order = memory_order(array)
    memory = Memory(g.transpose(part, order) for part in parts)
    strides = g.strides_of(memory.parts[0].shape)
    steps = tuple(strides[order.index(axis)] for axis in range(array.ndim))
    return Traced(memory, Layout(array.shape, steps))


def view_like(x: Traced, source: Array, model: Array) -> Traced | None:
    """The view that is to `x` what the model is to `source`, its shadow. None if it is a copy."""
    if model.size and not np.may_share_memory(source, model):
        return None
    unit = type_of(x.memory.parts).itemsize
    moved = (model.ctypes.data - source.ctypes.data) // unit if model.size else 0
    strides = tuple(stride // unit for stride in model.strides)
    layout = Layout(model.shape, strides, x.layout.offset + moved, x.layout.shifts)
    return x.viewed(layout, not layout.may_overlap() and is_writable(model))
