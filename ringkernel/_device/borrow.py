"""Arrays of any library, lent to device code as Tensors with no copy."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._core.convert import is_masked
from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError, MessageError
from .._core.types import SCALARS, DType, Tensor
from .backend import CPU_DEVICE
from .buffers import DLPACK_CODES, Buffer, Pool, tensor_bytes

_DTYPES = {(DLPACK_CODES[code[0]], 8 * int(code[1:])): np.dtype(code) for code in SCALARS}
_CUDA, _MANAGED = 2, 13
_LEAST_PATIENCE = 0.0003  # Even an idle stream takes a moment to say so.


class BorrowedArray(NamedTuple):
    """An array that stays alive, and where it is, for as long as this does."""

    view: bytes
    dtype: DType
    readonly: bool
    array: Any
    keeper: object


class _Facts(NamedTuple):
    address: int
    device: tuple[int, int]
    code: tuple[int, int]
    shape: tuple[int, ...]
    contiguous: bool
    readonly: bool


def note_write(array: Any) -> None:
    """Tells PyTorch's autograd, so that it refuses a gradient that needs the old values."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor) and not array.is_inference():
        torch.autograd.graph.increment_version(array)


class Borrower:
    """Gathers the arrays of one message, update or launch."""

    def __init__(self, pool: Pool, timeout: float | None, *, optional: bool = False) -> None:
        """With `optional`, None stands for an empty Tensor."""
        self.borrowed: list[BorrowedArray] = []
        self.writable: list[Any] = []  # What was given for the Tensors that are not read-only.
        self._pool = pool
        self._timeout = timeout
        self._optional = optional
        self._awaited: set[int] = set()

    def __call__(self, tensor: Tensor, value: Any, what: str) -> bytes:
        if value is None and self._optional:
            return tensor_bytes(0, (0,) * tensor.ndim)
        lent = self.borrow(value, what)
        if lent.dtype != tensor.dtype or len(lent.view) != 8 + 8 * tensor.ndim:
            shape = np.frombuffer(lent.view, "i8")[1:].tolist()
            raise MessageError(f"{what} must be {tensor!r}, not {lent.dtype}{shape}")
        if lent.readonly and not tensor.readonly:
            raise MessageError(f"{what} is read-only: declare its Tensor with readonly=True")
        if not tensor.readonly:
            self.writable.append(value)
            note_write(value)
        return lent.view

    def borrow(self, value: Any, what: str) -> BorrowedArray:
        """Returns once the stream that produces the array has done so."""
        if type(value) is Buffer:
            storage = self._pool.check_reaches(value, what)
            lent = BorrowedArray(value._view, value._dtype, False, value, storage)
        else:
            lent = self._borrow_foreign(value, what)
        self.borrowed.append(lent)
        return lent

    def _await(self, stream: int) -> bool:
        timeout, backend = self._timeout, self._pool.backend
        if stream not in self._awaited and not backend.is_idle(stream):
            deadline = Deadline(None if timeout is None else max(timeout, _LEAST_PATIENCE))
            if not backend.await_stream(stream, deadline):
                return False
        self._awaited.add(stream)
        return True

    def _late(self, what: str) -> KernelTimeoutError:
        return KernelTimeoutError(f"{what}: its stream was still busy after {self._timeout:g} s")

    def _borrow_foreign(self, value: Any, what: str) -> BorrowedArray:
        if not self._pool.backend.shares_arrays:
            raise MessageError(
                f"{what} must be a Buffer of its runtime, not a {type(value).__name__} of this "
                "process: another process owns the device"
            )
        try:
            facts, keeper, ready = self._export(value, what)
        except MessageError:
            raise
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise MessageError(f"{what} cannot be shared with no copy: {reason}") from None
        if (dtype := _DTYPES.get(facts.code)) is None:
            raise MessageError(f"{what} has a dtype that NumPy lacks: {value.dtype}")
        if not facts.contiguous:
            raise MessageError(f"{what} must be C-contiguous, and has other strides")
        if facts.address % dtype.alignment and math.prod(facts.shape):
            raise MessageError(f"{what} is not aligned for {dtype}")
        if not ready:
            raise self._late(what)
        return BorrowedArray(
            tensor_bytes(facts.address, facts.shape), dtype, facts.readonly, value, keeper
        )

    def _export(self, value: Any, what: str) -> tuple[_Facts, object, bool]:
        """What the array is, what keeps it alive, and whether it is ready in time."""
        backend, kind = self._pool.backend, type(value)
        if hasattr(kind, "is_conj") and (value.is_conj() or value.is_neg()):
            raise BufferError("it is a lazily conjugated or negated view")
        if is_masked(value):
            raise BufferError("it has masked elements")
        if isinstance(value, np.ndarray):  # NumPy 1.26 exports no read-only array by DLPack.
            self._check_device(CPU_DEVICE, what)
            return _read_interface(value.__array_interface__), value.view(), True
        # A PyTorch tensor can be given other memory, as `module.double()` does. Its alias cannot.
        value = value.detach() if hasattr(kind, "detach") else value
        table = getattr(kind, "__dlpack_c_exchange_api__", None)
        if exchanged := _native.dlpack_exchange(table, value):
            capsule, current = exchanged
            facts = _Facts(*_native.dlpack_read(capsule))
            self._check_device(facts.device, what)
            return facts, capsule, self._await(current)

        if hasattr(value, "__dlpack__"):
            self._check_device(value.__dlpack_device__(), what)
            with backend.spare_stream() as stream:
                try:
                    capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
                except TypeError:
                    capsule = value.__dlpack__(stream=stream)
                self._awaited.discard(stream)  # It has been given more to wait for.
                ready = stream is None or self._await(stream)
            return _Facts(*_native.dlpack_read(capsule)), capsule, ready

        if interface := getattr(value, "__cuda_array_interface__", None):
            facts = _read_interface(interface)
            facts = facts._replace(device=(_CUDA, backend.cuda_device_of(facts.address)))
            self._check_device(facts.device, what)
            stream = interface.get("stream")
            return facts, value, stream is None or self._await(stream)
        raise MessageError(
            f"{what} must be a Buffer, or an array with DLPack or the CUDA array interface, "
            f"not {'None' if value is None else f'a {kind.__name__}'}"
        )

    def _check_device(self, device: tuple[int, int], what: str) -> None:
        found = (_CUDA if device[0] == _MANAGED else int(device[0]), int(device[1]))
        if found != (wanted := self._pool.backend.dlpack_device):
            advice = "" if found[0] == _CUDA else "; runtime.array(...) makes a Buffer of it"
            raise MessageError(f"{what} must be on {_name(wanted)}, not {_name(found)}{advice}")


def _read_interface(interface: dict[str, Any]) -> _Facts:
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    address, readonly = interface["data"]
    if not dtype.isnative or dtype not in SCALARS or interface.get("mask") is not None:
        raise BufferError(f"it is masked, or {dtype.str} is no number in native byte order")
    packed = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = zip(shape, interface.get("strides") or packed, packed, strict=True)
    contiguous = 0 in shape or all(n == 1 or got == want for n, got, want in strides)
    code = (DLPACK_CODES[dtype.kind], 8 * dtype.itemsize)
    return _Facts(address, CPU_DEVICE, code, shape, contiguous, readonly)


def _name(device: tuple[int, int]) -> str:
    names = {CPU_DEVICE[0]: "the CPU", 3: "the CPU", _CUDA: f"GPU {device[1]}"}
    return names.get(device[0], f"a device of DLPack's type {device[0]}")
