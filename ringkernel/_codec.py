"""Values to payloads and back, for whatever the extension does not recognise as already right."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ._arguments import unfit_request
from ._buffers import DLPACK_CODES, Buffer, Pool
from ._convert import split_record, to_array, to_elements
from ._errors import MessageError
from ._loans import Lender, Loan
from ._types import (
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


class Kind(enum.IntEnum):
    """As Codec::Kind in codec.h."""

    NOTHING = 0
    FIXED = 1
    VECTOR = 2
    PACKED = 3
    LENDING = 4


class Codec(NamedTuple):
    """What Codec::init in codec.cpp reads."""

    name: str
    kind: Kind
    dtype: DType
    shape: tuple[int, ...]
    max_length: int
    encode: Callable[..., Any]
    decode: Callable[[bytes], Any]


def codec_for(name: str, dtype: DType | None, what: str, pool: Callable[[], Pool]) -> Codec:
    """`pool` gives that of the kernel's present device."""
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

    def lend(value: Any, timeout: float | None) -> tuple[bytes, list[Loan]]:
        lender = Lender(pool(), timeout)
        return packer(value, lender), lender.loans

    packer = packer_for(dtype, what, cut=True)
    if tensors_in(dtype):
        return Codec(name, Kind.LENDING, dtype, (), 0, lend, decode)
    vector, packed = vector_of(dtype), has_vectors(dtype)
    if vector:
        element = vector.dtype
        return Codec(
            name, Kind.VECTOR, element.base, element.shape, vector.max_length, encode, decode
        )
    kind = Kind.PACKED if packed else Kind.FIXED
    return Codec(name, kind, dtype.base, dtype.shape, 0, encode, decode)


class Shortcut(NamedTuple):
    """What Lending::init in lending.cpp reads."""

    # Name, offset, codec, and a Tensor's axes, whether it is read-only, and its DLPack code.
    fields: list[tuple[str | None, int, Codec, int, bool, int]]
    size: int
    buffer_type: type


def shortcut_for(dtype: DType | None, pool: Callable[[], Pool]) -> Shortcut | None:
    """For a request that is a Tensor, or a record of Tensors and plain fields."""
    if dtype is None or not tensors_in(dtype):
        return None
    shortcut = Shortcut([], dtype.itemsize, Buffer)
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
        shortcut.fields.append((name, offset, codec_for("", field, "", pool), *facts))
    return shortcut


Packer: TypeAlias = Callable[[Any, Lender | None], bytes]


def packer_for(dtype: DType, what: str, *, cut: bool) -> Packer:
    """Makes the bytes of a value's C struct. With `cut`, less the unused elements of Vectors."""
    if is_plain(dtype):
        return lambda value, _: to_array(dtype, value, what).tobytes()

    def pack_tensor(value: Any, lender: Lender | None) -> bytes:
        assert tensor
        assert lender
        return lender(tensor, value, what)

    def pack_vector(value: Any, _: object) -> bytes:
        assert vector
        elements = to_elements(vector, value, what)
        size = round_up(elements.nbytes, UNIT) if cut else dtype.itemsize - UNIT
        return len(elements).to_bytes(UNIT, "little") + elements.tobytes().ljust(size, b"\0")

    def pack_record(value: Any, lender: Lender | None) -> bytes:
        parts = zip(fields, split_record(dtype, value, what), strict=True)
        return b"".join([*(gap + pack(part, lender) for (gap, pack), part in parts), tail])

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
    dtype: DType, data: memoryview, *, cut: bool, loans: Sequence[Loan] = ()
) -> tuple[Any, int]:
    """Returns the value and how many bytes it took. A Tensor's is the array that was lent."""
    if tensor := tensor_of(dtype):
        view = (data[: dtype.itemsize].tobytes(), tensor.dtype)
        arrays = (loan.array for loan in loans if (loan.view, loan.dtype) == view)
        return next(arrays, None), dtype.itemsize
    if vector := vector_of(dtype):
        length = min(int.from_bytes(data[:4], "little"), vector.max_length)
        elements = np.frombuffer(data, vector.dtype, length, UNIT).copy()
        return elements, UNIT + round_up(elements.nbytes, UNIT) if cut else dtype.itemsize
    if is_plain(dtype):
        return np.frombuffer(data, dtype, 1).copy()[0], dtype.itemsize
    record, missing = {}, 0
    for name, field, offset in fields_of(dtype):
        record[name], size = unpack(field, data[offset - missing :], cut=cut, loans=loans)
        missing += field.itemsize - size
    return record, dtype.itemsize - missing
