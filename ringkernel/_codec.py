"""Values to payloads and back, for whatever the extension does not recognise as already right."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._convert import split_record, to_array, to_elements
from ._errors import MessageError
from ._types import UNIT, DType, fields_of, has_vectors, round_up, vector_of


class Kind(enum.IntEnum):
    """As Codec::Kind in codec.h."""

    NOTHING = 0
    FIXED = 1
    VECTOR = 2
    PACKED = 3


class Codec(NamedTuple):
    """What Codec::init in codec.cpp reads."""

    name: str
    kind: Kind
    dtype: DType
    shape: tuple[int, ...]
    max_length: int
    encode: Callable[[Any], Any]
    decode: Callable[[bytes], Any]


def codec_for(name: str, dtype: DType | None, what: str) -> Codec:
    if dtype is None:

        def refuse(value: Any) -> None:
            raise MessageError(f"{what} must be None, because the handler takes none")

        return Codec(name, Kind.NOTHING, np.dtype("u1"), (), 0, refuse, lambda _: None)

    def decode(payload: bytes) -> Any:
        return unpack(dtype, memoryview(payload), cut=True)[0]

    def encode(value: Any) -> Any:
        if vector:
            return to_elements(vector, value, what)
        return pack(dtype, value, what, cut=True) if packed else to_array(dtype, value, what)

    vector, packed = vector_of(dtype), has_vectors(dtype)
    if vector:
        element = vector.dtype
        return Codec(
            name, Kind.VECTOR, element.base, element.shape, vector.max_length, encode, decode
        )
    kind = Kind.PACKED if packed else Kind.FIXED
    return Codec(name, kind, dtype.base, dtype.shape, 0, encode, decode)


def pack(dtype: DType, value: Any, what: str, *, cut: bool) -> bytes:
    """The bytes of a value's C struct. With `cut`, less the unused elements of its Vectors."""
    if vector := vector_of(dtype):
        elements = to_elements(vector, value, what)
        size = round_up(elements.nbytes, UNIT) if cut else dtype.itemsize - UNIT
        return len(elements).to_bytes(UNIT, "little") + elements.tobytes().ljust(size, b"\0")
    if not has_vectors(dtype):
        return to_array(dtype, value, what).tobytes()
    pieces, end = [], 0
    parts = split_record(dtype, value, what)
    for (name, field, offset), part in zip(fields_of(dtype), parts, strict=True):
        pieces += [bytes(offset - end), pack(field, part, f"{what}'s field {name!r}", cut=cut)]
        end = offset + field.itemsize
    return b"".join([*pieces, bytes(dtype.itemsize - end)])


def unpack(dtype: DType, data: memoryview, *, cut: bool) -> tuple[Any, int]:
    """The reverse of `pack`. Returns the value and how many bytes it took."""
    if vector := vector_of(dtype):
        length = min(int.from_bytes(data[:4], "little"), vector.max_length)
        elements = np.frombuffer(data, vector.dtype, length, UNIT).copy()
        return elements, UNIT + round_up(elements.nbytes, UNIT) if cut else dtype.itemsize
    if not has_vectors(dtype):
        return np.frombuffer(data, dtype, 1).copy()[0], dtype.itemsize
    record, missing = {}, 0
    for name, field, offset in fields_of(dtype):
        record[name], size = unpack(field, data[offset - missing :], cut=cut)
        missing += field.itemsize - size
    return record, dtype.itemsize - missing
