"""A device that a child process owns. This process never loads the driver.

The rings lie in memory that both map, so a message goes to the device as directly as ever. Only
launches, copies and allocations go by way of the child.
"""

import contextlib
import functools
import mmap
import os
import socket
import warnings
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, cast

from ... import _native
from ..._compiler.generate import Unit
from ..._core.code import Binary, Code
from ..._core.convert import Array
from ..._core.deadline import Deadline
from ..._core.errors import DeviceFaultError, KernelTimeoutError, LaunchError
from ..._definitions.launch_config import LaunchConfig
from ..backend import Backend, LoadedCode
from ..image import Entry, Image
from ..load_spec import LoadSpec
from ..queue import BlasCall, Queue
from ..resource_cache import Resource, map_file, new_file
from .process import Child

_PIECE_BYTES = 8 << 20
_WAIT_SECONDS = 0.05
_OTHER_DEVICE = 12  # As DLPack numbers it.


def open_backends(
    child: Child, name: str | None, devices: Sequence[int], earlier: Sequence[Backend] = ()
) -> list[Backend]:
    """One for each device. They take over the kernels of the `earlier` ones, of a lost child."""
    opened: dict[int, RemoteBackend] = {}
    backends: list[Backend] = []
    for index, device in enumerate(devices):
        number, facts, said = child.ask("open", name, device, pause=contextlib.nullcontext)
        for words in said:
            warnings.warn(words, RuntimeWarning, stacklevel=4)
        name = facts["name"]
        backends.append(opened.setdefault(number, RemoteBackend(child, number, facts)))
        if earlier:
            backends[-1].residents = earlier[index].residents
            backends[-1].activity = earlier[index].activity
    return backends


class RemoteBackend(Backend):
    shares_arrays = False

    def __init__(self, child: Child, number: int, facts: dict[str, Any]) -> None:
        super().__init__()
        self.child, self._number, self._facts = child, number, facts
        self.name, self.limits = facts["name"], facts["limits"]
        self.multiprocessors = facts["multiprocessors"]
        self.automatic_sync = facts["automatic_sync"]
        self.dlpack_device = (_OTHER_DEVICE, number)

    @property
    def loss(self) -> str | None:
        return self.child.loss

    def ask(self, method: str, *arguments: Any, file: int | None = None) -> Any:
        return self.child.ask(method, *arguments, pause=self._pause, file=file)

    def _pause(self, timeout: float) -> AbstractContextManager[None]:
        if not Deadline(timeout).poll(lambda: bool(self.loss) or not self._busy_residents()):
            raise KernelTimeoutError(
                f"a handler has not returned in each of the kernels {self._busy_residents()}"
            )
        return self.residents.paused(timeout)

    def _call(self, method: str, *arguments: Any) -> Any:
        return self.ask("call", self._number, method, *arguments)

    def make(self, owner: object, method: str, *arguments: Any) -> int:
        """An object of the child's, which lasts as long as `owner`."""
        self.child.forget_with(owner, number := self.ask("make", self._number, method, *arguments))
        return int(number)

    def describe(self) -> dict[str, Any]:
        return dict(self._facts["description"])

    def automatic_mode(self) -> tuple[str, str]:
        mode, reason = self._facts["automatic_mode"]
        return mode, reason

    def explain_fault(self, error: int) -> str:
        with contextlib.suppress(DeviceFaultError):
            if error != _native.WIRE["kGone"]:
                return str(self._call("explain_fault", error))
        return self.loss or "the process that owns the device has gone"

    def reaches(self, other: Backend) -> bool:
        assert isinstance(other, RemoteBackend)
        return bool(self.ask("reaches", self._number, other._number))

    def _write(self, address: int, data: Array) -> None:
        raw = data.reshape(-1).view("u1")
        for at in range(0, len(raw), _PIECE_BYTES):
            self.ask("write", self._number, address + at, raw[at : at + _PIECE_BYTES].tobytes())

    def _read(self, address: int, size: int) -> memoryview:
        data = bytearray()
        for at in range(0, size, _PIECE_BYTES):
            data += self.ask("read", self._number, address + at, min(_PIECE_BYTES, size - at))
        return memoryview(data)

    def zero(self, address: int, size: int) -> None:
        self.ask("zero", self._number, address, size)

    def stopwatch(self, stream: int) -> NoReturn:
        raise LaunchError("with isolation='process', this process has no stream to time")

    def _free(self, number: int) -> None:
        with contextlib.suppress(DeviceFaultError):
            self.ask("free", number)

    def _new_memory(self, size: int) -> Resource:
        try:
            number, address = self.ask("new_memory", self._number, size)
        except MemoryError:
            self.trim()
            number, address = self.ask("new_memory", self._number, size)
        return Resource(("memory", size), address, size, functools.partial(self._free, number))

    def _new_mapped(self, kind: str, size: int, file: int | None = None) -> Resource:
        file = new_file(size) if file is None else file
        is_region = kind == "region"  # Only a region is shared again, after a restart.
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, file)
            mapping = map_file(os.dup(file), size, forks=not is_region)
            memory = self._share(kind, size, mapping, file)
            if is_region:
                weakref.finalize(mapping, stack.pop_all().close).atexit = False
        return memory

    def adopt(self, region: Resource) -> Resource:
        assert region.mapping is not None
        assert region.file is not None
        return self._share("region", region.size, region.mapping, region.file)

    def _share(self, kind: str, size: int, mapping: mmap.mmap, file: int) -> Resource:
        number, address = self.ask("share", self._number, kind, size, file=file)
        free, kept = functools.partial(self._free, number), file if kind == "region" else None
        return Resource((kind, size), address, size, free, mapping, kept)

    def trim(self) -> None:
        if not self.loss:
            super().trim()
            with contextlib.suppress(DeviceFaultError):
                self._call("trim")

    def _load(self, spec: LoadSpec, resources: list[Resource]) -> LoadedCode:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)
            loaded = self.ask("load", self._number, spec, file=theirs.fileno())
            return LoadedCode(_native.remote_stream(ours.detach()), *loaded)

    def load_image(self, parts: Sequence[Code | Binary], debug: bool) -> Image:
        return RemoteImage(self, parts, debug)

    def _load_routine(self, unit: Unit) -> int:
        return int(self._call("load_routine", unit))

    def queue(self) -> Queue:
        return RemoteQueue(self)


class RemoteImage(Image):
    def __init__(self, backend: RemoteBackend, parts: Sequence[Code | Binary], debug: bool) -> None:
        self._backend = backend
        self._number = backend.make(self, "load_image", parts, debug)
        self.log = backend.ask("log_of", self._number)

    def function(self, name: str) -> Entry | None:
        if not (found := self._backend.ask("function", self._number, name)):
            return None
        number, sizes = found
        self._backend.child.forget_with(self, number)

        def start(queue: Queue, config: LaunchConfig, arguments: list[bytes]) -> None:
            assert isinstance(queue, RemoteQueue)
            self._backend.ask("start", number, queue.number, config, arguments)

        return Entry(sizes, start)

    def variable(self, name: str) -> tuple[int, int, bool] | None:
        found = self._backend.ask("call", self._number, "variable", name)
        return cast(tuple[int, int, bool] | None, found)


class RemoteQueue(Queue):
    def __init__(self, backend: RemoteBackend) -> None:
        self._backend = backend
        self.number = backend.make(self, "queue")

    def start_timing(self) -> None:
        self._backend.ask("call", self.number, "start_timing")

    def launch(self, routine: int, shape: tuple[int, int, int], parameter: bytes) -> None:
        self._backend.ask("call", self.number, "launch", routine, shape, parameter)

    def launch_blas(self, call: BlasCall) -> bool:
        return bool(self._backend.ask("call", self.number, "launch_blas", call))

    def wait(self, deadline: Deadline) -> bool:
        while True:
            patience = deadline.remaining(_WAIT_SECONDS)
            has_finished, self.seconds = self._backend.ask("wait", self.number, patience)
            if has_finished or deadline.remaining() == 0:
                return bool(has_finished)
