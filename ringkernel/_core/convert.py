"""Values as people have them, to arrays of exactly one type. Nothing but rounding is ever lost."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .errors import MessageError
from .types import DType, Vector, describe

Array: TypeAlias = np.ndarray[Any, DType]

_ACCEPTED_KINDS = {"b": "biu", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}
_PYTHON_NUMBERS = {"f": numbers.Real, "c": numbers.Complex}


def to_array(dtype: DType, value: Any, what: str, shape: tuple[int, ...] = ()) -> Array:
    """A C-contiguous array of `shape` values of `dtype`. `what` names the value in errors."""
    return _convert(dtype.base, shape + dtype.shape, value, what)


class _AnyCount(int):
    """A length that the caller was free to choose, which errors show as `n`."""

    def __repr__(self) -> str:
        return "n"


def to_batch(dtype: DType, values: Any, what: str, count: int) -> Array:
    """As `to_array`, for all `count` of a sequence of values."""
    return to_array(dtype, values, what, (_AnyCount(count),))


def to_elements(vector: Vector, value: Any, what: str) -> Array:
    if isinstance(value, memoryview) and value.format == "B":
        value = value.tobytes()
    try:
        length = None if isinstance(value, str | Mapping) else len(value)
    except TypeError:
        length = None
    if length is None:
        raise MessageError(f"{what} must be a sequence for {vector!r}, not {_found(value)}")
    if length > vector.max_length:
        raise MessageError(
            f"{what} has {length:,} elements, too many for {vector!r}; the limit is "
            f"{vector.max_length:,}"
        )
    shape = (length, *vector.dtype.shape)
    if length == 0:
        return np.empty(shape, vector.dtype.base)
    return _convert(vector.dtype.base, shape, value, what)


def split_record(dtype: DType, value: Any, what: str) -> list[Any]:
    """The value of each field in turn, from a mapping, a structured value or a sequence."""
    names = list(dtype.names or ())
    if isinstance(value, tuple) and sorted(getattr(value, "_fields", ())) == sorted(names):
        return [getattr(value, name) for name in names]
    if isinstance(value, tuple | list):
        if len(value) != len(names):
            raise MessageError(f"{what} must have the fields {names}, not {len(value)} values")
        return list(value)
    if isinstance(value, Mapping):
        given = list(value)
    elif isinstance(value, np.ndarray | np.void) and value.dtype.names:
        given = list(value.dtype.names)
    else:
        raise MessageError(f"{what} must be {describe(dtype)}, not {_found(value)}")
    if set(given) != set(names):
        raise MessageError(f"{what} must have the fields {names}, not {given}")
    return [value[name] for name in names]


def is_masked(value: Any) -> bool:
    """The first use of `np.ma` imports it, which would hold a first message up for milliseconds."""
    return hasattr(value, "_mask") and bool(np.ma.is_masked(value))


def _convert(base: DType, shape: tuple[int, ...], value: Any, what: str) -> Array:
    if is_masked(value):
        raise MessageError(f"{what} has masked elements; fill them first")
    if base.names is None:
        return _numbers(base, shape, value, what)
    records = np.zeros(shape, base)
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    if shape and is_list:
        if len(value) != shape[0]:
            raise MessageError(f"{what} must have {shape[0]} elements, not {len(value)}")
        for index, element in enumerate(value):
            records[index] = _convert(base, shape[1:], element, f"{what}[{index}]")
        return records
    for name, part in zip(base.names, split_record(base, value, what), strict=True):
        field = base[name]
        records[name] = _convert(field.base, shape + field.shape, part, f"{what}'s field {name!r}")
    return records


def _numbers(base: DType, shape: tuple[int, ...], value: Any, what: str) -> Array:
    def mismatch(found: str) -> MessageError:
        return MessageError(f"{what} must be {base.name}{list(shape) or ''}, not {found}")

    if isinstance(value, bytes | bytearray):
        if base.itemsize != 1 or base.kind == "b":
            raise mismatch(f"{len(value)} bytes")
        value = np.frombuffer(value, base)
    try:
        array = as_array(value) if base.kind in "fc" else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise mismatch(f"this {type(value).__name__}: {error}") from None
    if array.shape != shape:
        raise mismatch(_found(value, array))
    if array.size == 0:
        return np.empty(shape, base)

    # NumPy makes floats or objects of a list of integers that no one integer type holds.
    wide = array.dtype.kind == "f" and base.kind in "iu" and isinstance(value, list | tuple)
    if wide or array.dtype.kind == "O":
        objects = np.array(value, dtype=object)
        wanted = _PYTHON_NUMBERS.get(base.kind, numbers.Integral)
        if not all(isinstance(item, wanted) for item in objects.flat):
            raise mismatch(_found(value, array))
        array = objects
    elif array.dtype.kind not in _ACCEPTED_KINDS[base.kind]:
        raise mismatch(_found(value, array))

    if base.kind in "biu" and array.dtype.kind != "b" and not np.can_cast(array.dtype, base):
        low, high = (0, 1) if base.kind == "b" else (np.iinfo(base).min, np.iinfo(base).max)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise MessageError(
                    f"{what} has {extreme}, which is out of range for {base.name} ({low} to {high})"
                )
    try:
        with np.errstate(over="raise", under="ignore", invalid="ignore"):
            return array.astype(base, order="C", copy=False)
    except (FloatingPointError, OverflowError):
        raise MessageError(f"{what} has a value that is out of range for {base.name}") from None


def as_array(value: Any) -> Array:
    """With bfloat16, of PyTorch or of ml_dtypes, as the float32 that holds it exactly."""
    try:
        array = np.asarray(value)
    except TypeError:
        if isinstance(value, list | tuple):
            return np.asarray([as_array(each) for each in value])
        if str(getattr(value, "dtype", "")) != "torch.bfloat16":
            raise
        return np.asarray(value.float())
    is_bfloat16 = array.dtype.kind == "V" and array.dtype.name == "bfloat16"
    return array.astype("f4") if is_bfloat16 else array


def _found(value: Any, array: Array | None = None) -> str:
    array = value if isinstance(value, np.ndarray) else array
    if array is not None and (array.ndim or array.dtype.kind in "biufc"):
        return f"{describe(array.dtype)}{list(array.shape) or ''}"
    return "None" if value is None else f"a {type(value).__name__}"
