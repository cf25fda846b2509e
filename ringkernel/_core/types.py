"""Message and state types: from what a user writes to a NumPy dtype that is laid out as in C."""

import math
import operator
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Number
from typing import Any, TypeAlias

import numpy as np

from .._native import WIRE
from .cpp_names import check_cpp_name
from .errors import MessageError

DType: TypeAlias = np.dtype[Any]

UNIT = WIRE["kUnitBytes"]
MAX_BYTES = 2**31 - 1  # NumPy's limit for a dtype.
MAX_DEPTH = 8
MAX_AXES = 8
MAX_FIELDS = 1024
_CPP_SCALARS = {
    "b1": "bool",
    "i1": "signed char",
    "i2": "short",
    "i4": "int",
    "i8": "long long",
    "u1": "unsigned char",
    "u2": "unsigned short",
    "u4": "unsigned int",
    "u8": "unsigned long long",
    "f2": "__half",
    "f4": "float",
    "f8": "double",
    "c8": "::rk::complex<float>",
    "c16": "::rk::complex<double>",
}
SCALARS = tuple(_CPP_SCALARS)
_VECTOR = "ringkernel.vector"
_TENSOR = "ringkernel.tensor"
HOW_TO_WRITE = "write a dtype or (dtype, shape), as in 'f4' or ('f4', (4, 4))"
USE_A_TENSOR = "keep a larger array on the device, and refer to it with a Tensor"


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


@dataclass(frozen=True, init=False)
class Vector:
    """A type of variable length: up to `max_length` elements of `dtype`."""

    dtype: DType
    max_length: int

    def __init__(self, dtype: Any, max_length: int) -> None:
        element = resolve(dtype, "a Vector's element")
        if not is_plain(element):
            raise MessageError("a Vector's element must have a fixed size, and no Tensor")
        (length,) = to_shape((max_length,), "a Vector's max_length")
        _check_size(UNIT + round_up(length * element.itemsize, UNIT), "a Vector")
        vars(self).update(dtype=element, max_length=length)

    def __repr__(self) -> str:
        return f"Vector({describe(self.dtype)}, {self.max_length})"


@dataclass(frozen=True, init=False)
class Tensor:
    """A type that refers to a C-contiguous array on the device, of any shape with `ndim` axes."""

    dtype: DType
    ndim: int
    readonly: bool

    def __init__(self, dtype: Any, ndim: int, *, readonly: bool = False) -> None:
        if not isinstance(ndim, int | np.integer) or not 1 <= ndim <= MAX_AXES:
            raise MessageError(f"a Tensor has from 1 to {MAX_AXES} axes, not {ndim!r}")
        vars(self).update(
            dtype=scalar_type(dtype, "a Tensor"), ndim=int(ndim), readonly=bool(readonly)
        )

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.ndim}{', readonly=True' * self.readonly})"


def cpp_type(scalar: DType) -> str:
    return _CPP_SCALARS[f"{scalar.kind}{scalar.itemsize}"]


def scalar_type(spec: Any, what: str) -> DType:
    dtype = resolve(spec, what, "write a dtype, such as 'f4'")
    if dtype.kind == "V":
        raise MessageError(f"{what} holds plain numbers, not {describe(dtype)}")
    return dtype


def _view_of(tensor: Tensor) -> DType:
    """The layout of rk::Tensor. A field has the type in its name, since == ignores metadata."""
    fields = [(repr(tensor), "u8"), ("shape", "i8", (tensor.ndim,))]
    return np.dtype(fields, align=True, metadata={_TENSOR: tensor})


def tensor_of(dtype: DType) -> Tensor | None:
    return dtype.metadata.get(_TENSOR) if dtype.metadata else None


def tensors_in(dtype: DType | None, offset: int = 0) -> dict[int, Tensor]:
    """By their offsets."""
    if dtype is None:
        return {}
    if tensor := tensor_of(dtype):
        return {offset: tensor}
    found = (tensors_in(field, offset + at) for _, field, at in fields_of(dtype))
    return {at: tensor for some in found for at, tensor in some.items()}


def is_plain(dtype: DType) -> bool:
    """Whether NumPy's own values of the dtype are the values that users see."""
    return not has_vectors(dtype) and not tensors_in(dtype)


def storage_of(vector: Vector) -> DType:
    """The layout of rk::Vector, as a dtype that remembers what it stands for."""
    return np.dtype(
        {
            "names": ["length", "data"],
            "formats": ["u4", (vector.dtype.base, (vector.max_length, *vector.dtype.shape))],
            "offsets": [0, UNIT],
            "itemsize": UNIT + round_up(vector.max_length * vector.dtype.itemsize, UNIT),
        },
        metadata={_VECTOR: vector},
    )


def vector_of(dtype: DType) -> Vector | None:
    return dtype.metadata.get(_VECTOR) if dtype.metadata else None


def public(dtype: DType | None) -> DType | Vector | Tensor | None:
    return None if dtype is None else vector_of(dtype) or tensor_of(dtype) or dtype


def fields_of(dtype: DType) -> list[tuple[str, DType, int]]:
    """Name, type and offset of each field of a record."""
    fields: Mapping[str, Any] = dtype.fields or {}
    return [(name, fields[name][0], fields[name][1]) for name in dtype.names or ()]


def vectors_in(dtype: DType, offset: int = 0) -> Iterator[tuple[int, Vector]]:
    if vector := vector_of(dtype):
        yield offset, vector
        return
    for _, field, at in fields_of(dtype):
        yield from vectors_in(field, offset + at)


def has_vectors(dtype: DType) -> bool:
    return next(vectors_in(dtype), None) is not None


def parts_of(dtype: DType) -> Iterator[DType]:
    """Every record and scalar in a type, inner ones first."""
    if container := vector_of(dtype) or tensor_of(dtype):
        yield from parts_of(container.dtype)
        return
    for _, field, _ in fields_of(dtype.base):
        yield from parts_of(field)
    yield dtype.base


def describe(dtype: DType) -> str:
    if container := vector_of(dtype) or tensor_of(dtype):
        return repr(container)
    if dtype.shape:
        return f"{describe(dtype.base)}{list(dtype.shape)}"
    if dtype.names:
        return "{" + ", ".join(f"{n}: {describe(t)}" for n, t, _ in fields_of(dtype)) + "}"
    return dtype.name


def describe_or_none(dtype: DType | None) -> str:
    """C programs have this text built in, so it must stay."""
    return "None" if dtype is None else describe(dtype)


def resolve(spec: Any, what: str, advice: str = HOW_TO_WRITE) -> DType:
    """The native, aligned dtype for `spec`. Errors name it `what`; `advice` is for a non-type."""
    return _Resolver(what, advice).resolve(spec, 0)


def to_shape(shape: Any, what: str) -> tuple[int, ...]:
    try:
        axes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    except TypeError:
        raise MessageError(f"{what}: {shape!r} is not a shape of whole numbers") from None
    if any(axis < 1 for axis in axes):
        raise MessageError(f"{what}: every length must be at least 1, not {list(axes)}")
    return axes


def _check_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise MessageError(
            f"{what} would take {size:,} bytes; the limit is {MAX_BYTES:,}: {USE_A_TENSOR}"
        )


class _Resolver:
    def __init__(self, what: str, advice: str) -> None:
        self._what, self._advice = what, advice
        self._fields_seen = 0

    def resolve(self, spec: Any, depth: int) -> DType:
        if depth > MAX_DEPTH:
            raise MessageError(f"{self._what} is nested more than {MAX_DEPTH} deep")
        if isinstance(spec, Vector):
            return self._vector(spec, depth)
        if isinstance(spec, Tensor):
            return _view_of(spec)
        if isinstance(spec, tuple) and len(spec) == 2 and not _is_flexible(spec[0]):
            if isinstance(spec[0], Number):
                raise self._not_a_type(spec)
            return self._array(self.resolve(spec[0], depth + 1), spec[1])
        if isinstance(spec, Mapping) and not {"names", "formats"} <= spec.keys():
            return self._record(list(spec.items()), depth)
        if isinstance(spec, list):
            return self._record(spec, depth)

        dtype = self._parse(spec)
        if vector := vector_of(dtype):
            return self._vector(vector, depth)
        if tensor := tensor_of(dtype):
            return _view_of(tensor)
        if dtype.shape:
            return self._array(self.resolve(dtype.base, depth), dtype.shape)
        if dtype.names is not None:
            return self._record([(name, field) for name, field, _ in fields_of(dtype)], depth)
        if (code := f"{dtype.kind}{dtype.itemsize}") not in SCALARS:
            raise MessageError(
                f"{self._what} cannot hold {dtype.name} ({dtype.str}): use bool, an integer, "
                "float16, float32, float64, complex64 or complex128"
            )
        return np.dtype(code)

    def _parse(self, spec: Any) -> DType:
        try:
            # NumPy would take None for float64, and one of its numbers for that number's type.
            if spec is None or isinstance(spec, np.number | np.bool_):
                raise TypeError
            dtype: DType = np.dtype(spec)
        except (TypeError, ValueError, SyntaxError):
            raise self._not_a_type(spec) from None
        return dtype

    def _not_a_type(self, spec: Any) -> MessageError:
        return MessageError(f"{self._what}: {reprlib.repr(spec)} is not a type; {self._advice}")

    def _vector(self, vector: Vector, depth: int) -> DType:
        self.resolve(vector.dtype, depth + 1)  # Its depth and fields count here too.
        return storage_of(vector)

    def _array(self, element: DType, shape: Any) -> DType:
        for axis in shape if isinstance(shape, tuple | list) else [shape]:
            if axis is None or axis is ... or (isinstance(axis, Integral) and int(axis) < 0):
                raise MessageError(
                    f"{self._what}: a shape has fixed lengths of at least 1, not {axis!r}; for a "
                    "length that varies, write Vector(dtype, max_length)"
                )
        axes = (*to_shape(shape, self._what), *element.shape)
        if axes and not is_plain(element):
            raise MessageError(f"{self._what} cannot hold an array of Vectors or Tensors")
        if len(axes) > MAX_AXES:
            raise MessageError(f"{self._what} has {len(axes)} axes; the limit is {MAX_AXES}")
        _check_size(math.prod(axes) * element.base.itemsize, self._what)
        return np.dtype((element.base, axes)) if axes else element

    def _record(self, entries: list[Any], depth: int) -> DType:
        self._fields_seen += len(entries)
        if not entries or self._fields_seen > MAX_FIELDS:
            raise MessageError(f"{self._what} must have from 1 to {MAX_FIELDS:,} fields")
        fields: dict[str, DType] = {}
        for entry in entries:
            if isinstance(entry, Number):
                raise self._not_a_type(entries)
            if not isinstance(entry, tuple | list) or len(entry) not in (2, 3):
                raise MessageError(
                    f"{self._what}: a field is (name, type) or (name, type, shape), not {entry!r}"
                )
            name = check_cpp_name(entry[0], f"a field of {self._what}")
            if name in fields:
                raise MessageError(f"{self._what} has two fields named {name!r}")
            field = self.resolve(entry[1], depth + 1)
            fields[name] = self._array(field, entry[2]) if len(entry) == 3 else field
        _check_size(sum(round_up(field.itemsize, UNIT) for field in fields.values()), self._what)
        if not any(map(has_vectors, fields.values())):
            return np.dtype(list(fields.items()), align=True)

        # No dtype is aligned to 16 bytes as a Vector is, so NumPy has to be told the offsets.
        offsets, end = [], 0
        for field in fields.values():
            offsets.append(round_up(end, UNIT if has_vectors(field) else field.alignment))
            end = offsets[-1] + field.itemsize
        return np.dtype(
            {
                "names": list(fields),
                "formats": list(fields.values()),
                "offsets": offsets,
                "itemsize": round_up(end, UNIT),
            }
        )


def _is_flexible(spec: Any) -> bool:
    """Whether NumPy reads (spec, n) as one string of n characters."""
    return isinstance(spec, str | type) and spec in ("S", "U", "V", str, bytes)
