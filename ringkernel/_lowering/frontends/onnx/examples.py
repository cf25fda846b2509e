"""Gives each input of a model its shape, from the file or from an example."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...._core.code import RefusalError, require
from ...._core.convert import Array, as_array
from ...._core.errors import CompileError
from ...._core.halves import Half, to_bits
from ...._core.types import DType
from ...graph import UINT16, Node, placeholder
from .files import dtype_of, half_of


def by_name(
    names: Sequence[str], examples: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    inputs = f"the model's inputs are {list(names)}"
    if len(examples) > len(names):
        raise CompileError(f"there are {len(examples)} examples, but {inputs}")
    given = dict(zip(names, examples, strict=False))
    for name in keywords:
        if name in given:
            raise CompileError(f"there are two examples of input {name!r}")
        if name not in names:
            raise CompileError(f"there is an example of {name!r}, but {inputs}")
    return {**given, **keywords}


def read_input(declared: Any, example: Any) -> tuple[Node, Array | None, Half | None]:
    """`declared` is a TypeProto, and `example` may be None. A half is given as its bits."""
    kind = str(declared.WhichOneof("value")).removesuffix("_type")
    require(kind == "tensor", f"only tensors can be inputs, and its type is {kind}")
    tensor = declared.tensor_type
    dtype, half = dtype_of(tensor.elem_type), half_of(tensor.elem_type)
    stored = UINT16 if half else dtype
    lengths = [_length_of(each) for each in tensor.shape.dim] if tensor.HasField("shape") else None
    wanted = f"{half or dtype}[{'...' if lengths is None else ', '.join(map(str, lengths))}]"
    if example is None:
        if lengths is None or any(isinstance(each, str) for each in lengths):
            raise RefusalError(f"it is {wanted}, so give an example to fix its shape")
        return placeholder(lengths, stored), None, half
    try:
        array = as_array(example)
    except (TypeError, ValueError, RuntimeError) as error:
        raise RefusalError(f"its example is not an array: {error}") from None
    has_shape = lengths is None or (
        len(lengths) == array.ndim
        and all(isinstance(a, str) or a == b for a, b in zip(lengths, array.shape, strict=True))
    )
    require(
        has_shape and _fits(array, dtype, is_typed=hasattr(example, "dtype")),
        f"its example must be {wanted}, not {array.dtype.name}{list(array.shape)}",
    )
    array = array.astype(dtype)
    return placeholder(array.shape, stored), to_bits(half, array) if half else array, half


def _length_of(dimension: Any) -> Any:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return str(dimension.dim_param or "?")


def _fits(array: Array, dtype: DType, *, is_typed: bool) -> bool:
    """The file says how wide a type is, so an example need only be of the same kind."""
    if dtype.kind in "iu":
        return array.dtype.kind in "iu" and np.array_equal(array.astype(dtype), array)
    return array.dtype.kind in (dtype.kind if is_typed or dtype.kind == "b" else "iuf")
