"""What the driver and a worker say to each other.

The driver sends a numbered batch of orders, and gets back the answers that are ready and the
worker's fault, if it has one. An exchange is brief: orders that take long are answered in a later
one. A worker has one exchange under way at a time. A batch that comes twice is carried out once
and gets the same answers, so the driver can ask again after a timeout or Ctrl-C.

Both travel as pickled bytes, which Ray passes on sooner than any other type.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core.convert import Array
from .._core.errors import HandlerError, MessageError
from .._core.types import DType, is_plain
from .._kernel.codec import packer_for, unpack

# Verbs. A shard carries out its orders in turn, but for STATUS and END, which do not wait.
MESSAGE, MAP, BROADCAST, SNAPSHOT, UPDATE, CHECKPOINT, LAUNCH, STATUS, END = range(9)

Entry: TypeAlias = tuple[int, int, int, tuple[Any, ...]]  # Order number, shard, verb, arguments.
Answer: TypeAlias = tuple[int, Exception | None, Any]  # Order number, error, value.


class Mapped(NamedTuple):
    """The answer to MAP and BROADCAST."""

    replies: Array | list[Any] | None
    failed: int
    first_failure: HandlerError | None  # Its words leave its index out.


class Format:
    """A request or a reply as bytes. Packing checks a value as a local kernel would."""

    def __init__(self, dtype: DType | None, what: str) -> None:
        self.dtype, self._what = dtype, what
        self._packer = None if dtype is None else packer_for(dtype, what, cut=True)
        self.plain = dtype if dtype is not None and is_plain(dtype) else None
        self._layout = None if self.plain is None else (self.plain.base, self.plain.shape)

    def pack(self, value: Any) -> bytes:
        if type(value) is np.ndarray and (value.dtype, value.shape) == self._layout:
            return value.tobytes()
        if self._packer:
            return self._packer(value, None)
        if value is not None:
            raise MessageError(f"{self._what} must be None, because the handler takes none")
        return b""

    def pack_checked(self, value: Any) -> bytes:
        """For a value that came from a kernel."""
        return self.pack(value) if self.plain is None else value.tobytes()

    def unpack(self, data: bytes) -> Any:
        if self.plain is not None:
            return np.frombuffer(bytearray(data), self.plain)[0]
        return None if self.dtype is None else unpack(self.dtype, memoryview(data), cut=True)[0]
