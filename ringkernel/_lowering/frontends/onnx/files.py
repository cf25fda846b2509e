"""Reads ONNX's files, tensors and types, any of which may be damaged."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from ...._core.code import RefusalError, require
from ...._core.convert import Array
from ...._core.errors import CompileError
from ...._core.halves import Half, from_bits
from ...._core.types import DType
from ...graph import FLOAT32, TYPES

_DTYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in TYPES}
_HALVES: dict[int, Half] = {
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
}


def read_model(source: Any) -> Any:
    if isinstance(source, onnx.ModelProto):
        model, name = source, "the ModelProto"
    else:
        model, name = _read_file(Path(source)), os.fspath(source)
    for part, has_it in (("outputs", model.graph.output), ("opset", model.opset_import)):
        if not has_it:
            raise CompileError(f"{name} is not an ONNX model, or is cut short: it has no {part}")
    return model


def _read_file(path: Path) -> Any:
    content = path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise CompileError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`")
    # Each version of protobuf and of onnx has its own exceptions for these.
    try:
        model = onnx.load_model_from_string(content)
    except Exception as error:
        raise CompileError(f"{path} is not an ONNX model, or is damaged: {error}") from None
    try:
        external_data_helper.load_external_data_for_model(model, str(path.absolute().parent))
    except Exception as error:
        raise CompileError(f"the external data of {path} cannot be read: {error}") from None
    return model


def half_of(code: int) -> Half | None:
    return _HALVES.get(code)


def dtype_of(code: int) -> DType:
    """Of a half, that in which it is worked on."""
    if code in _DTYPES or code in _HALVES:
        return _DTYPES.get(code, FLOAT32)
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    raise RefusalError(f"{names.get(code, f'type {code}').lower()} values are not supported")


def array_of(tensor: Any) -> Array:
    """Of a TensorProto or a SparseTensorProto."""
    array, half = stored_of(tensor)
    return from_bits(half, array) if half else array


def stored_of(tensor: Any) -> tuple[Array, Half | None]:
    """Likewise, with a half as its bits."""
    try:
        if isinstance(tensor, onnx.SparseTensorProto):
            return _dense(tensor)
        dtype = dtype_of(tensor.data_type)
        require(
            not external_data_helper.uses_external_data(tensor),
            "the model's external data was not loaded. Give the path of its file",
        )
        require(min(tensor.dims, default=0) >= 0, f"tensor {tensor.name!r} has a negative length")
        array, half = numpy_helper.to_array(tensor), half_of(tensor.data_type)
        return array.view("u2") if half else np.asarray(array, dtype), half
    except (ValueError, IndexError) as error:
        name = getattr(tensor, "name", "")
        raise RefusalError(f"tensor {name!r} is damaged: {error}") from None


def _dense(sparse: Any) -> tuple[Array, Half | None]:
    (values, half), places = stored_of(sparse.values), array_of(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if places.ndim == 1:
        dense.flat[places] = values
    else:
        dense[tuple(places.T)] = values
    return dense, half


def value_of(attribute: Any) -> Any:
    """With text as str."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [each.decode(errors="replace") for each in value]
    return value.decode(errors="replace") if attribute.type == attribute.STRING else value
