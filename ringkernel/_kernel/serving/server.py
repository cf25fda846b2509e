"""Server: accepts clients, and gives each a ring. The native Forwarder moves their messages."""

import atexit
import contextlib
import errno
import functools
import os
import select
import socket
import stat
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from ..._compiler.plan import nanoseconds, seconds_or_none
from ..._core.errors import LaunchError
from ..._device.resource_cache import new_file
from ..._native import Forwarder
from ..lifecycle import Lifecycle
from ..recipient import DRAIN_PATIENCE, log
from .handshake import (
    GREETING,
    handshake_for,
    new_socket,
    news_of,
    plan_for,
    socket_path,
    to_bytes,
    user_of,
)
from .offer import offer_for

MAX_CLIENTS = 256
_LOOK_MILLISECONDS = 50

_servers: set["Server"] = set()


class Server:
    """A kernel's socket for other processes, open until `close` or the kernel's end.

    `Kernel.serve` makes one. As a context manager it closes at the end.
    """

    def __init__(self, kernel: Any, path: Any, handlers: Iterable[str] | None, idle: Any) -> None:
        life: Lifecycle = kernel._life
        life.check_usable()
        self._kernel, self._life, self._path = kernel, life, socket_path(path)
        plan = plan_for(handshake := handshake_for(life, handlers))
        self._handshake = handshake | {"geometry": plan.geometry.hex()}
        self._plan = plan
        table = [
            (life.plan.tag_of(name), 0 if handler._request is None else handler._request.itemsize)
            for name, handler in plan.handlers.items()
        ]
        idle_ns = nanoseconds(seconds_or_none(idle, "idle", 0))
        self._forwarder = Forwarder(life.channel, plan.geometry, plan.instances, table, idle_ns)
        self._clients: set[socket.socket] = set()
        self._lock = threading.RLock()
        self._is_closing = False
        self._listener = _listen(self._path)
        self._inode: int | None = os.stat(self._path).st_ino
        _servers.add(self)
        life.at_end(functools.partial(_free_if_ended, self._path))
        self._forwarding = self._start(self._forwarder.run)
        self._accepting = self._start(self._run)

    @property
    def path(self) -> Path:
        return Path(self._path)

    @property
    def clients(self) -> int:
        """How many are connected."""
        return len(self._clients)

    def close(self) -> None:
        """Refuse further messages, and answer those that the kernel has accepted."""
        if self._life.channel.is_local:
            self._is_closing = True
            self._accepting.join()

    def _start(self, work: Any, *arguments: Any) -> threading.Thread:
        name = f"ringkernel {self._life.name} server"
        (thread := threading.Thread(target=work, args=arguments, name=name, daemon=True)).start()
        return thread

    def _run(self) -> None:
        (waiting := select.poll()).register(self._listener, select.POLLIN)
        try:
            while not self._is_closing and not self._life.channel.ended:
                if waiting.poll(_LOOK_MILLISECONDS):
                    self._accept()
        finally:
            self._unlink()
            self._listener.close()
            self._forwarder.stop(nanoseconds(DRAIN_PATIENCE))
            self._forwarding.join()
            with self._lock:
                for client in self._clients:
                    with contextlib.suppress(OSError):
                        client.shutdown(socket.SHUT_RDWR)
            self._kernel = None
            _servers.discard(self)

    def _accept(self) -> None:
        try:
            client, _ = self._listener.accept()
        except OSError as error:
            log.error("%s could not let a client in: %s", self._life.about(), error)
            select.poll().poll(_LOOK_MILLISECONDS)
            return
        client.setblocking(True)
        with self._lock:
            self._clients.add(client)
        try:
            self._start(self._attend, client)
        except RuntimeError:  # There are no threads left.
            self._disconnect(client)

    def _attend(self, client: socket.socket) -> None:
        try:
            if user_of(client) != os.geteuid():
                client.send(GREETING + b"it serves only the user who runs it")
            elif len(self._clients) > MAX_CLIENTS:
                client.send(GREETING + b"it has %d clients already" % MAX_CLIENTS)
            else:
                with open(new_file(self._plan.region_bytes), "rb+") as region:
                    self._greet(client, region.fileno())
                    self._forwarder.attend(region.fileno(), client.fileno())
        except (MemoryError, OSError) as error:
            log.debug("%s has lost a client: %s", self._life.about(), error)
        finally:
            self._disconnect(client)

    def _greet(self, client: socket.socket, region: int) -> None:
        handshake, files = self._handshake | news_of(self._life), []
        with contextlib.ExitStack() as stack:
            for data in (to_bytes(handshake), offer_for(handshake, self._plan)):
                (file := stack.enter_context(open(new_file(len(data)), "rb+"))).write(data)
                file.flush()
                files.append(file.fileno())
            socket.send_fds(client, [GREETING], [files[0], region, files[1]])

    def _disconnect(self, client: socket.socket) -> None:
        with self._lock:
            self._clients.discard(client)
            client.close()

    def _unlink(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            inode, self._inode = self._inode, None
            if os.stat(self._path).st_ino == inode:
                os.unlink(self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = f"{self.clients} clients" if self in _servers else "closed"
        return f"<Server of kernel {self._life.name!r} at {self._path}, {state}>"


def _free_if_ended(path: str) -> None:
    """A server's own thread takes a moment to notice that its kernel has ended."""
    for server in list(_servers):
        if server._path == path and server._life.channel.ended:
            server._unlink()


def _listen(path: str) -> socket.socket:
    _free_if_ended(path)
    if os.path.lexists(path):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise LaunchError(f"cannot serve at {path}: a file that is no socket is there")
        with new_socket() as probe:
            probe.setblocking(False)
            if probe.connect_ex(path) != errno.ECONNREFUSED:
                raise LaunchError(f"cannot serve at {path}: another server is there")
        os.unlink(path)  # Its server was killed.
    listener = new_socket()
    try:
        listener.bind(path)
        os.chmod(path, 0o600)  # Nobody can connect until `listen`.
        listener.listen(MAX_CLIENTS)
    except OSError as error:
        listener.close()
        raise LaunchError(f"cannot serve at {path}: {error.strerror}") from None
    return listener


@atexit.register
def _unlink_all() -> None:
    for server in list(_servers):
        server._unlink()


def _close_in_child() -> None:
    """Or else clients would not notice the server's death for as long as this process lived."""
    for server in _servers:
        for end in (server._listener, *server._clients):
            end.close()
    _servers.clear()


os.register_at_fork(after_in_child=_close_in_child)
