"""Arrays in device memory or mapped host memory, from a pool."""

import functools
import math
import operator
import os
import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from .. import _native
from .._core.convert import Array, to_array
from .._core.errors import MessageError
from .._core.types import MAX_AXES, DType, scalar_type
from .backend import CPU_DEVICE, Backend
from .resource_cache import Resource

DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}


@dataclass(frozen=True)
class MemoryUsage:
    """A runtime's buffers at one moment. Sizes are as rounded up by the pool."""

    buffers: int
    device_bytes: int
    mapped_bytes: int
    peak_bytes: int  # The most that those two have been together.
    spare_bytes: int  # Kept for reuse, by all of this process's runtimes on the device.
    allocations: int
    reused: int  # The allocations that a spare served.


class Storage:
    """Memory that stays valid for as long as anything refers to this."""

    def __init__(self, resource: Resource, owner: object = None, *, in_host: bool = False) -> None:
        self.resource = resource
        self.owner = owner
        self.in_host = in_host or resource.mapping is not None  # So any device can reach it.


@dataclass(frozen=True, eq=False)
class PoolGroup:
    """What the pools of a runtime's devices share, from one restart to the next."""

    runtime: object
    peer_access: bool


class Pool:
    """A runtime's buffers on one device."""

    def __init__(
        self, backend: Backend, device: int, group: PoolGroup, *, is_scratch: bool = False
    ) -> None:
        self.backend, self.device, self.group = backend, device, group
        self.process = os.getpid()
        self._is_scratch = is_scratch
        self._lock = threading.RLock()  # The garbage collector may come in while it is held.
        self._bytes = {False: 0, True: 0}
        self._live = self._peak = self._allocations = self._reused = 0

    @functools.cached_property
    def scratch(self) -> "Pool":
        """For buffers that are not the user's, and are left out of `usage`."""
        return Pool(self.backend, self.device, self.group, is_scratch=True)

    def check_reaches(self, buffer: "Buffer", what: str) -> Storage:
        """Raises unless this device's kernels can use the buffer."""
        storage, other = buffer._storage, buffer._pool
        if storage is None:
            raise MessageError(f"{what} is a buffer that has been freed")
        if other.group.runtime is not self.group.runtime or os.getpid() != self.process:
            raise MessageError(f"{what} is a buffer of another runtime")
        if other.group is not self.group:
            raise MessageError(f"{what} is a buffer from before a restart: {other.backend.loss}")
        if other is not self and not storage.in_host:
            raise MessageError(f"{what} is a buffer on device {other.device}, not {self.device}")
        return storage

    def zeros(self, shape: Any, dtype: Any, mapped: bool) -> "Buffer":
        buffer = self.empty(check_shape(shape), scalar_type(dtype, "a buffer"), bool(mapped))
        if buffer.mapped:
            np.asarray(buffer).fill(0)
        else:
            self.backend.zero(buffer._address, buffer.nbytes)
        return buffer

    def array(self, values: Any, dtype: Any, mapped: bool) -> "Buffer":
        try:
            given = np.asarray(values)
        except (TypeError, ValueError, RuntimeError) as error:
            raise MessageError(f"a buffer's values must be an array on the host: {error}") from None
        dtype = scalar_type(given.dtype if dtype is None else dtype, "a buffer")
        buffer = self.empty(check_shape(given.shape), dtype, bool(mapped))
        buffer.write(values)
        return buffer

    def empty(self, shape: tuple[int, ...], dtype: DType, mapped: bool) -> "Buffer":
        kind = f"{'mapped' if mapped else 'device'} {'scratch' if self._is_scratch else 'buffer'}"
        resource = self.backend.allocate(math.prod(shape) * dtype.itemsize, kind, mapped=mapped)
        storage = Storage(resource)
        with self._lock:
            self._count(resource, 1)
            self._allocations += 1
            self._reused += resource.reused
            self._peak = max(self._peak, sum(self._bytes.values()))
        weakref.finalize(storage, self._take_back, resource).atexit = False
        return Buffer(self, storage, shape, dtype)

    def window(
        self,
        address: int,
        size: int,
        owner: object,
        dtype: Any = "u1",
        shape: tuple[int, ...] | None = None,
    ) -> "Buffer":
        """A buffer of `size` bytes that `owner` keeps alive, by default with one axis."""
        within = owner._storage if isinstance(owner, Buffer) else owner
        in_host, dtype = isinstance(within, Storage) and within.in_host, np.dtype(dtype)
        storage = Storage(Resource(None, address, size, lambda: None), owner, in_host=in_host)
        return Buffer(self, storage, (size // dtype.itemsize,) if shape is None else shape, dtype)

    def _count(self, resource: Resource, change: int) -> None:
        self._live += change
        self._bytes[resource.mapping is not None] += change * resource.size

    def _take_back(self, resource: Resource) -> None:
        """Makes no call to the driver, so it never waits for a kernel."""
        if os.getpid() == self.process:
            with self._lock:
                self._count(resource, -1)
            self.backend.shelve(resource)

    def usage(self) -> MemoryUsage:
        spare = self.backend.spare_bytes()
        with self._lock:
            device, mapped = self._bytes[False], self._bytes[True]
            counts = self._allocations, self._reused
            return MemoryUsage(self._live, device, mapped, self._peak, spare, *counts)


def check_shape(shape: Any) -> tuple[int, ...]:
    try:
        axes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    except TypeError:
        raise MessageError(f"a buffer's shape must be whole numbers, not {shape!r}") from None
    if len(axes) > MAX_AXES or not all(0 <= axis < 2**62 for axis in axes):
        raise MessageError(
            f"a buffer has up to {MAX_AXES} axes, each from 0 to 2**62 long, not {list(axes)}"
        )
    return axes


class Buffer:
    """A C-contiguous array that handlers reach as a Tensor. `Runtime.zeros` and `.array` make one.

    It speaks DLPack and the CUDA array interface. `np.asarray` gives a view of a mapped one.
    """

    def __init__(self, pool: Pool, storage: Storage, shape: tuple[int, ...], dtype: DType) -> None:
        self._pool = pool
        self._storage: Storage | None = storage
        self._shape = shape
        self._dtype = dtype
        self._address = storage.resource.handle
        self._mapped = storage.resource.mapping is not None
        self._view = tensor_bytes(self._address, shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def mapped(self) -> bool:
        """Whether it is in host memory, which the GPU reaches over its bus."""
        return self._mapped

    @property
    def device(self) -> int:
        """The number of the device that it was made for."""
        return self._pool.device

    def read(self) -> Array:
        """A copy of the contents."""
        if self._mapped:
            return np.array(self)
        storage = self._hold()
        data = self._pool.backend.read(storage.resource.handle, self.nbytes)
        return np.frombuffer(data, self._dtype).reshape(self._shape)

    def write(self, values: Any) -> None:
        """Replace the contents. The values are converted as a request's are."""
        storage = self._hold(even_if_mapped=True)
        array = to_array(self._dtype, values, "a buffer's values", self._shape)
        if self._mapped:
            np.asarray(self)[...] = array
        else:
            self._pool.backend.write(storage.resource.handle, array)

    def free(self) -> None:
        """Give the memory back, once no message, state or view uses it. It never waits."""
        self._storage = None

    def _hold(self, *, even_if_mapped: bool = False) -> Storage:
        """A mapped buffer outlasts its device, but what is written to it then reaches nobody."""
        if os.getpid() != self._pool.process:
            raise MessageError("this buffer belongs to the process that this one was forked from")
        if (storage := self._storage) is None:
            raise MessageError("this buffer has been freed")
        if (even_if_mapped or not self._mapped) and (cause := self._pool.backend.loss):
            raise MessageError(f"this buffer is from before a restart or a shutdown: {cause}")
        return storage

    def _part(self, offset: int, dtype: DType, shape: tuple[int, ...]) -> "Buffer":
        """Another view of its memory."""
        if offset == 0:
            return Buffer(self._pool, self._hold(), shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        return self._pool.window(self._address + offset, size, self._hold(), dtype, shape)

    def _hand_out(self) -> Storage:
        """For another library, whose queued work may outlive its view of the memory."""
        storage = self._hold()
        if self._pool.backend.dlpack_device != CPU_DEVICE:
            storage.resource.key = None  # Only the driver's own free waits for that work.
        return storage

    def _interface(self, address: int) -> dict[str, Any]:
        data = (address, False)
        return {"version": 3, "shape": self._shape, "typestr": self._dtype.str, "data": data}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        storage = self._hold()
        if not self._mapped:
            raise TypeError("a device buffer is not in host memory: use read(), or mapped=True")
        interface = self._interface(storage.resource.host_address)
        view = np.asarray(SimpleNamespace(__array_interface__=interface, storage=storage))
        if copy is False and dtype is not None and view.dtype != dtype:
            raise ValueError(f"a {view.dtype} buffer cannot be seen as {dtype} without a copy")
        return view.astype(dtype or view.dtype, copy=bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.__dlpack_device__() == CPU_DEVICE or not self._pool.backend.shares_arrays:
            raise AttributeError("only a buffer on this process's GPU has a CUDA array interface")
        # A consumer keeps the Buffer and not its storage, so after this `free` has to leave it.
        self._pinned = self._hand_out()
        return self._interface(self._address if self.size else 0) | {"stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        backend = self._pool.backend
        return CPU_DEVICE if self._mapped and not backend.shares_arrays else backend.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A buffer has no work of its own queued, so `stream` has nothing to wait for."""
        device = self.__dlpack_device__()
        is_for_host = CPU_DEVICE in (dl_device, device)
        if dl_device not in (None, device, CPU_DEVICE):
            raise BufferError("a buffer is handed out on its own device, or on the host")
        owner: object
        if copy and is_for_host:
            owner = values = self.read()
            device, address = CPU_DEVICE, values.ctypes.data
        elif self._mapped and is_for_host:
            owner = storage = self._hand_out()
            device, address = CPU_DEVICE, storage.resource.host_address
        elif not self._pool.backend.shares_arrays:
            raise BufferError("this buffer is in the process that owns the device; use read()")
        elif dl_device not in (None, device):
            raise BufferError("this buffer is not in host memory; use copy=True, or read()")
        else:
            source = self._pool.array(self.read(), self._dtype, mapped=False) if copy else self
            owner, address = source._hand_out(), source._address
        code = (DLPACK_CODES[self._dtype.kind], 8 * self._dtype.itemsize)
        versioned = max_version is not None and max_version[0] >= 1
        return _native.dlpack_export(
            owner, address, device, code, self._shape, versioned, bool(copy)
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a buffer cannot be pickled or copied; use read()")

    def __repr__(self) -> str:
        where = "freed" if self._storage is None else "mapped" if self._mapped else "device"
        return f"<Buffer {self._dtype}{list(self._shape)}, {where}>"


def tensor_bytes(address: int, shape: tuple[int, ...]) -> bytes:
    """An rk::Tensor."""
    return b"".join([word.to_bytes(8, "little") for word in (address, *shape)])
