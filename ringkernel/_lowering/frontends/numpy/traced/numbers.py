"""Types, and the nodes of concrete values. A complex value is two nodes, its parts."""

from typing import Any, TypeAlias

import numpy as np

from ....._core.code import require
from ....._core.convert import Array
from ....._core.types import DType
from .... import graph as g
from ....graph import Node
from .context import current_hooks

Parts: TypeAlias = tuple[Node, ...]

PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
_COMPLEX = frozenset(map(np.dtype, ("c8", "c16")))


def supported(dtype: Any) -> DType:
    found: DType = np.dtype(dtype)
    require(
        found != np.float16,
        "float16 is not supported, and NumPy gives it for functions of 8-bit integers and bools "
        "too: convert with `.astype(np.float32)` first",
    )
    require(found in g.TYPES | _COMPLEX, f"{found} values are not supported: use numbers or bools")
    return found


def part_type(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def type_of(parts: Parts) -> DType:
    return np.dtype(f"c{2 * parts[0].dtype.itemsize}") if parts[1:] else parts[0].dtype


def constant_parts(array: Array) -> Parts:
    sides = (array.real, array.imag) if supported(array.dtype).kind == "c" else (array,)
    constant = current_hooks().constant if array.size > 1 else g.constant
    return tuple(constant(np.asarray(side, order="C")) for side in sides)


def cast(x: Node, dtype: DType) -> Node:
    """Ahead of a broadcast, so that each element is converted once."""
    if x.dtype == dtype:
        return x
    if x.size == 1 and (value := g.known(x)) is not None:
        with np.errstate(all="ignore"):
            return g.constant(value.astype(dtype))
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4 + (dtype.kind == "u"):
        # A GPU would saturate, where NumPy goes by way of a wider integer and wraps.
        return g.cast(cast(x, g.INT64 if dtype.itemsize == 4 else g.INT32), dtype)
    if x.kind == "view" and x.inputs[0].size < x.size:
        return g.as_strided(cast(x.inputs[0], dtype), x.shape, *x.detail)
    if x.kind == "map" and x.detail == "cast" and _loses_nothing(x.inputs[0].dtype, x.dtype):
        return (
            cast(x.inputs[0], dtype)
            if _loses_nothing(x.inputs[0].dtype, dtype)
            else g.cast(x, dtype)
        )
    return g.cast(x, dtype)


def _loses_nothing(old: DType, new: DType) -> bool:
    is_rounded = old.kind in "iu" and old.itemsize == 8 and new.kind == "f"
    return bool(np.can_cast(old, new)) and not is_rounded


def cast_parts(parts: Parts, dtype: Any) -> Parts:
    """As `astype`."""
    dtype = supported(dtype)
    if dtype.kind == "b" and parts[1:]:
        return (g.apply("bitwise_or", *(cast(part, dtype) for part in parts)),)
    real = cast(parts[0], part_type(dtype))
    if dtype.kind != "c":
        return (real,)
    return real, cast(parts[1], real.dtype) if parts[1:] else g.full(real.shape, 0, real.dtype)
