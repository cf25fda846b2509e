"""The process that owns an isolated runtime's devices: real backends, run for process.py."""

import contextlib
import itertools
import os
import socket
import threading
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from ... import _native
from ..._core.deadline import Deadline
from ..backend import Backend
from ..load_spec import LoadSpec
from ..residents import Residents
from ..resource_cache import Resource
from ..select import select_backend

_ORPHAN_SECONDS = 0.05

_this_thread = threading.local()


class _ParentsResidents(Residents):
    """The kernels are the parent's to launch, and so to keep off the device."""

    @contextlib.contextmanager
    def paused(self, timeout: float | None, *, by_user: bool = False) -> Iterator[None]:  # type: ignore[override]
        _this_thread.connection.send(("pause", timeout))
        if error := _this_thread.connection.recv():
            raise error
        try:
            yield
        finally:
            _this_thread.connection.send(("resume", None))


class Service:
    """What the parent may ask for. It knows this process's objects by number."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        self._numbers = itertools.count(1)

    def _keep(self, value: object) -> int:
        self.objects[number := next(self._numbers)] = value
        return number

    def pulse(self) -> None:
        pass

    def open(self, name: str | None, device: int) -> tuple[int, dict[str, Any], list[str]]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            backend = select_backend(name, device)
        backend.residents, backend.has_successor = _ParentsResidents(), True
        known = (number for number, other in list(self.objects.items()) if other is backend)
        facts = {
            "name": backend.name,
            "multiprocessors": backend.multiprocessors,
            "limits": backend.limits,
            "automatic_sync": backend.automatic_sync,
            "automatic_mode": backend.automatic_mode(),
            "description": backend.describe(),
        }
        said = [str(each.message) for each in caught if each.category is RuntimeWarning]
        return next(known, None) or self._keep(backend), facts, said

    def call(self, number: int, method: str, *arguments: Any) -> Any:
        return getattr(self.objects[number], method)(*arguments)

    def make(self, number: int, method: str, *arguments: Any) -> int:
        return self._keep(self.call(number, method, *arguments))

    def reaches(self, backend: int, other: int) -> bool:
        return bool(self.objects[backend].reaches(self.objects[other]))

    def write(self, backend: int, address: int, data: bytes) -> None:
        self.objects[backend].write(address, np.frombuffer(data, "u1"))

    def zero(self, backend: int, address: int, size: int) -> None:
        self.objects[backend].zero(address, size)

    def read(self, backend: int, address: int, size: int) -> bytearray:
        return bytearray(self.objects[backend].read(address, size))

    def new_memory(self, backend: int, size: int) -> tuple[int, int]:
        memory = self.objects[backend]._new_memory(size)
        return self._keep(memory), memory.handle

    def share(self, backend: int, kind: str, size: int, file: int) -> tuple[int, int]:
        memory = self.objects[backend]._new_mapped(kind, size, file)
        return self._keep(memory), memory.handle

    def free(self, number: int) -> None:
        self.objects.pop(number).free()

    def load(self, number: int, spec: LoadSpec, end: int) -> tuple[int, LoadSpec]:
        """Runs the code's stream for as long as the other end of the socket is open."""
        backend: Backend = self.objects[number]
        resources: list[Resource] = []

        def finish() -> None:
            os.close(end)
            for resource in resources:
                backend.shelve(resource)

        def run() -> None:
            _native.serve_stream(loaded.stream, end)
            finish()

        try:
            backend.give_back([])  # This thread can ask for a pause, and the stream's cannot.
            loaded = backend._load(spec, resources)
        except BaseException:
            finish()
            raise
        threading.Thread(target=run, daemon=True).start()
        return loaded.blocks_per_multiprocessor, spec

    def log_of(self, image: int) -> str:
        return str(self.objects[image].log)

    def function(self, image: int, name: str) -> tuple[int, list[int]] | None:
        entry = self.objects[image].function(name)
        return (self._keep(entry), entry.sizes) if entry else None

    def start(self, entry: int, queue: int, *arguments: Any) -> None:
        self.objects[entry].start(self.objects[queue], *arguments)

    def wait(self, number: int, timeout: float) -> tuple[bool, float | None]:
        queue = self.objects[number]
        return queue.wait(Deadline(timeout)), queue.seconds


def _receive_file(connection: Connection) -> int:
    """Not multiprocessing's `recv_handle`, which in newer Pythons also sends a byte back."""
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as end:
        end.setblocking(True)
        if not (files := socket.recv_fds(end, 1, 1)[1]):
            raise EOFError
        return files[0]


def _attend(service: Service, connection: Connection) -> None:
    _this_thread.connection = connection
    with connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments, dropped, has_file = connection.recv()
            for number in dropped:
                service.objects.pop(number, None)
            files = [_receive_file(connection)] if has_file else []
            try:
                answer = "result", getattr(service, method)(*arguments, *files)
            except Exception as error:
                answer = "error", error
            connection.send(answer)


def main(door: int, parent: int) -> None:
    # A process that the parent has forked may keep the door open after the parent has died.
    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_ORPHAN_SECONDS)
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    service, entrance = Service(), socket.socket(fileno=door)
    entrance.setblocking(True)
    entrance.set_inheritable(False)
    while files := socket.recv_fds(entrance, 1, 1)[1]:
        os.set_inheritable(files[0], False)
        threading.Thread(target=_attend, args=(service, Connection(files[0])), daemon=True).start()
    os._exit(0)  # Nothing is left to save, and a kernel that never leaves must not delay this.
