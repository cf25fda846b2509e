"""Values to payloads and back, for whatever the extension does not recognise as already right."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core.convert import split_record, to_array, to_elements
from .._core.errors import MessageError
from .._core.types import (
    UNIT,
    DType,
    fields_of,
    has_vectors,
    is_plain,
    round_up,
    tensor_of,
    tensors_in,
    vector_of,
)
from .._device.borrow import BorrowedArray, Borrower, note_write
from .._device.buffers import DLPACK_CODES, Buffer, Pool
from .._native import WIRE
from .arguments import unfit_request


class Kind(enum.IntEnum):
    NOTHING = WIRE["Codec.kNothing"]
    FIXED = WIRE["Codec.kFixed"]
    VECTOR = WIRE["Codec.kVector"]
    PACKED = WIRE["Codec.kPacked"]
    BORROWING = WIRE["Codec.kBorrowing"]


class Codec(NamedTuple):
    """What Codec::init in codec.cpp reads."""

    name: str
    kind: Kind
    dtype: DType
    shape: tuple[int, ...]
    max_length: int
    encode: Callable[..., Any]
    decode: Callable[[bytes], Any]
    fields: tuple[Any, ...] = ()  # For a record of a fixed size, the Codec of each.
    offset: int = 0  # That of a field.


def codec_for(
    name: str, dtype: DType | None, what: str, pool: Callable[[], Pool] | None = None
) -> Codec:
    """`pool` gives that of the kernel's present device, for a dtype with Tensors."""
    if dtype is None:

        def refuse(value: Any) -> None:
            raise MessageError(f"{what} must be None, because the handler takes none")

        return Codec(name, Kind.NOTHING, np.dtype("u1"), (), 0, refuse, lambda _: None)

    def decode(payload: bytes) -> Any:
        return unpack(dtype, memoryview(payload), cut=True)[0]

    def convert(value: Any) -> Any:
        if vector:
            return to_elements(vector, value, what)
        return packer(value, None) if packed else to_array(dtype, value, what)

    def encode(value: Any) -> Any:
        try:
            return convert(value)
        except MessageError as error:
            raise unfit_request(error, value, convert) from None

    def borrow(value: Any, timeout: float | None) -> tuple[bytes, list[BorrowedArray]]:
        assert pool
        borrower = Borrower(pool(), timeout)
        return packer(value, borrower), borrower.borrowed

    packer = packer_for(dtype, what, cut=True)
    if tensors_in(dtype):
        return Codec(name, Kind.BORROWING, dtype, (), 0, borrow, decode)
    vector, packed = vector_of(dtype), has_vectors(dtype)
    if vector:
        element = vector.dtype
        return Codec(
            name, Kind.VECTOR, element.base, element.shape, vector.max_length, encode, decode
        )
    if packed:
        return Codec(name, Kind.PACKED, dtype, (), 0, encode, decode)
    fields = tuple(codec_for("", t, "")._replace(offset=at) for _, t, at in fields_of(dtype))
    return Codec(name, Kind.FIXED, dtype.base, dtype.shape, 0, encode, decode, fields)


class Shortcut(NamedTuple):
    """What TensorEncoder::init in tensor_encoder.cpp reads."""

    # Name, offset, codec, and a Tensor's axes, whether it is read-only, and its DLPack code.
    fields: list[tuple[str | None, int, Codec, int, bool, int]]
    size: int
    buffer_type: type
    note_write: Callable[[Any], None]


def shortcut_for(dtype: DType | None) -> Shortcut | None:
    """For a request that is a Tensor, or a record of Tensors and plain fields."""
    if dtype is None or not tensors_in(dtype):
        return None
    shortcut = Shortcut([], dtype.itemsize, Buffer, note_write)
    for name, field, offset in [(None, dtype, 0)] if tensor_of(dtype) else fields_of(dtype):
        if tensor := tensor_of(field):
            field, facts = (
                tensor.dtype,
                (tensor.ndim, tensor.readonly, DLPACK_CODES[tensor.dtype.kind]),
            )
        elif is_plain(field):
            facts = (0, False, 0)
        else:
            return None
        shortcut.fields.append((name, offset, codec_for("", field, ""), *facts))
    return shortcut


Packer: TypeAlias = Callable[[Any, Borrower | None], bytes]


def packer_for(dtype: DType, what: str, *, cut: bool) -> Packer:
    """Makes the bytes of a value's C struct. With `cut`, less the unused elements of Vectors."""
    if is_plain(dtype):
        return lambda value, _: to_array(dtype, value, what).tobytes()

    def pack_tensor(value: Any, borrower: Borrower | None) -> bytes:
        assert tensor
        assert borrower
        return borrower(tensor, value, what)

    def pack_vector(value: Any, _: object) -> bytes:
        assert vector
        elements = to_elements(vector, value, what)
        size = round_up(elements.nbytes, UNIT) if cut else dtype.itemsize - UNIT
        return len(elements).to_bytes(UNIT, "little") + elements.tobytes().ljust(size, b"\0")

    def pack_record(value: Any, borrower: Borrower | None) -> bytes:
        parts = zip(fields, split_record(dtype, value, what), strict=True)
        return b"".join([*(gap + pack(part, borrower) for (gap, pack), part in parts), tail])

    tensor, vector = tensor_of(dtype), vector_of(dtype)
    if tensor or vector:
        return pack_tensor if tensor else pack_vector
    fields, end = [], 0
    for name, field, offset in fields_of(dtype):
        fields.append((bytes(offset - end), packer_for(field, f"{what}'s field {name!r}", cut=cut)))
        end = offset + field.itemsize
    tail = bytes(dtype.itemsize - end)
    return pack_record


def unpack(
    dtype: DType, data: memoryview, *, cut: bool, borrowed: Sequence[BorrowedArray] = ()
) -> tuple[Any, int]:
    """Returns the value and how many bytes it took. A Tensor's is the array that was lent."""
    if tensor := tensor_of(dtype):
        view = (data[: dtype.itemsize].tobytes(), tensor.dtype)
        arrays = (lent.array for lent in borrowed if (lent.view, lent.dtype) == view)
        return next(arrays, None), dtype.itemsize
    if vector := vector_of(dtype):
        length = min(int.from_bytes(data[:4], "little"), vector.max_length)
        elements = np.frombuffer(data, vector.dtype, length, UNIT).copy()
        return elements, UNIT + round_up(elements.nbytes, UNIT) if cut else dtype.itemsize
    if is_plain(dtype):
        return np.frombuffer(data, dtype, 1).copy()[0], dtype.itemsize
    record, missing = {}, 0
    for name, field, offset in fields_of(dtype):
        record[name], size = unpack(field, data[offset - missing :], cut=cut, borrowed=borrowed)
        missing += field.itemsize - size
    return record, dtype.itemsize - missing
