"""Existing CUDA code: its functions, launched in the ordinary way, and its variables."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._core.deadline import Deadline
from .._core.errors import DeviceFaultError, KernelTimeoutError, LaunchError, MessageError
from .._core.types import SCALARS, scalar_type
from .._definitions.launch_config import LaunchConfig
from .activity import Work
from .backend import Backend
from .borrow import Borrower
from .buffers import Buffer, Pool, check_shape
from .image import Entry, Image
from .queue import Queue

_POINTER_BYTES = 8


class Module:
    """Code that `Runtime.load` has loaded. It stays for as long as anything refers to it."""

    def __init__(self, image: Image, pool: Pool) -> None:
        self._image = image
        self._pool = pool
        self._entries: dict[str, Entry] = {}

    @property
    def log(self) -> str:
        """What the linker said, if it was needed."""
        return self._image.log

    def function(self, name: str) -> "Function":
        """A __global__ function by its symbol, which is its name if it is `extern "C"`."""
        self._check_name(name)
        if not (entry := self._entries.get(name) or self._image.function(name)):
            raise KeyError(f'the module has no __global__ function {name!r}; is it extern "C"?')
        self._entries[name] = entry
        return Function(self, name, entry)

    def variable(self, name: str, dtype: Any, shape: Any = None) -> Buffer:
        """A __device__ or __constant__ variable as a buffer, by default with one axis."""
        self._check_name(name)
        dtype = scalar_type(dtype, f"the variable {name!r}")
        if not (found := self._image.variable(name)):
            raise KeyError(f"the module has no global variable {name!r}")
        address, size, is_writable = found
        axes = check_shape(size // dtype.itemsize if shape is None else shape)
        if math.prod(axes) * dtype.itemsize != size:
            raise MessageError(
                f"the variable {name!r} has {size:,} bytes, so it is not {dtype}{list(axes)}"
            )
        if not is_writable:  # A copy, so that a write cannot fault the process.
            values = np.frombuffer(self._pool.backend.read(address, size), dtype)
            return self._pool.array(values.reshape(axes), dtype, mapped=False)
        return self._pool.window(address, size, self, dtype, axes)

    def __repr__(self) -> str:
        return f"<Module on {self._pool.backend.name}:{self._pool.device}>"

    def _check_name(self, name: str) -> None:
        self._check_process()
        if not isinstance(name, str) or "\0" in name:
            raise TypeError(f"a name in a module must be a str, not {name!r}")

    def _check_process(self) -> None:
        if os.getpid() != self._pool.process:
            raise LaunchError("this module belongs to the process that this one was forked from")


class Function:
    """A __global__ function. Calling it launches it, and waits until it has finished."""

    def __init__(self, module: Module, name: str, entry: Entry) -> None:
        self._module = module
        self._name = name
        self._entry = entry

    def __call__(self, config: LaunchConfig, *arguments: Any, timeout: float | None = None) -> None:
        """An array goes as a pointer, and a NumPy scalar as it is."""
        deadline, sizes, about = Deadline(timeout), self._entry.sizes, f"function {self._name!r}"
        self._module._check_process()
        if not isinstance(config, LaunchConfig):
            raise TypeError(f"{about} takes a LaunchConfig first, not {type(config).__name__}")
        if len(arguments) != len(sizes):
            raise MessageError(f"{about} takes {len(sizes)} arguments, not {len(arguments)}")
        borrower = Borrower(self._module._pool, timeout)
        encoded = [
            _encode(value, size, borrower, f"{about}: argument {number}")
            for number, (value, size) in enumerate(zip(arguments, sizes, strict=True), 1)
        ]
        if 0 in config.grid:
            return
        backend = self._module._pool.backend
        with recorded(backend, queue := backend.queue(), self._name):
            try:
                self._entry.start(queue, config, encoded)
            except LaunchError as error:
                raise LaunchError(f"cannot launch {about}: {error}") from None
            finally:
                see_through(queue.wait, deadline, about, (self, borrower))

    def __repr__(self) -> str:
        return f"<Function {self._name!r} with parameters of {self._entry.sizes} bytes>"


def recorded(backend: Backend, queue: Queue, name: str) -> AbstractContextManager[object]:
    """For around a queue's launches and the wait for them. It tells any profile."""
    return _timed(backend, queue, name) if backend.activity.watchers else contextlib.nullcontext()


@contextlib.contextmanager
def _timed(backend: Backend, queue: Queue, name: str) -> Iterator[None]:
    with backend.activity.during(work := Work("launch", name)):
        queue.start_timing()
        yield
        work.device_seconds = queue.seconds


def see_through(
    wait: Callable[[Deadline], bool], deadline: Deadline, about: str, in_use: object
) -> None:
    """Waits for a launch. If that is given up, `in_use` is still kept until the launch ends."""

    def outlast(in_use: object) -> None:
        with contextlib.suppress(DeviceFaultError):
            wait(Deadline(None))

    try:
        if not wait(deadline):
            raise KernelTimeoutError(f"{about} was still running after {deadline.timeout:g} s")
    except DeviceFaultError as error:
        raise DeviceFaultError(f"{about} faulted: {error}") from None
    except BaseException:
        threading.Thread(target=outlast, args=(in_use,), daemon=True).start()
        raise


def _encode(value: Any, size: int, borrower: Borrower, what: str) -> bytes:
    if isinstance(value, np.generic) and value.dtype in SCALARS:
        data = value.tobytes()
    elif isinstance(value, int | float | complex):
        example = f"np.{'int' if isinstance(value, int) else type(value).__name__}{8 * size}"
        raise MessageError(
            f"{what} needs its parameter's exact type, which a binary does not record: "
            f"give a NumPy scalar, such as {example}({value})"
        )
    elif value is None:
        data = bytes(_POINTER_BYTES)
    elif (lent := borrower.borrow(value, what)).readonly:
        raise MessageError(f"{what} is read-only, and the function might write to it")
    else:
        data = lent.view[:_POINTER_BYTES]
    if len(data) != size:
        raise MessageError(f"{what} has {size} bytes, and this {type(value).__name__} {len(data)}")
    return data
