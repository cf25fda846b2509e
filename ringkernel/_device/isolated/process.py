"""The process that owns an isolated runtime's devices, as its parent sees it.

A request is a method of `Service` in main.py and its arguments. Each thread that is making one
has a connection to itself, so a long request holds up no other.
"""

import collections
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection
from typing import Any

from ..._core.errors import DeviceFaultError, KernelTimeoutError

_MAIN = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from ringkernel._device.isolated.main import main; main(*map(int, sys.argv[2:]))"
)

_PULSE_SECONDS, _START_SECONDS, _SETTLING_SECONDS = 0.25, 30, 1
_EXIT_SECONDS = 5  # A dying process hangs up first, and may then be slow to give up its GPU.

Pauser = Callable[[float], AbstractContextManager[object]]


class Child:
    def __init__(self) -> None:
        self.loss: str | None = None  # Why it is no more use.
        self._door, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        weakref.finalize(self, self._door.close).atexit = False  # Kernels still drain at exit.
        path = json.dumps([os.fspath(entry) for entry in sys.path])
        flags = ["-S"] * sys.flags.no_site
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-c", _MAIN, path, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent.
            )
        self._idle: list[Connection] = []
        self._dropped: collections.deque[int] = collections.deque()

    @property
    def pid(self) -> int:
        return self._process.pid

    def lose(self, cause: str) -> None:
        self.loss = self.loss or cause

    def has_exited(self) -> bool:
        if (code := self._process.poll()) is not None:
            how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
            self.lose(f"the process that owns the device {how}")
        return code is not None

    def await_exit(self) -> None:
        """For one that has hung up, to learn why."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.has_exited()
        self.lose("the process that owns the device has gone")

    def kill(self, cause: str) -> None:
        """Once this returns, neither the process nor its device writes shared memory again."""
        self.lose(cause)
        self._process.kill()
        self._process.wait()
        self._idle.clear()

    def watch(self, patience: float) -> None:
        """Kills it if it ever takes this long to answer, which ends every wait for it."""

        def run() -> None:
            limit = max(patience, _START_SECONDS)
            with contextlib.suppress(EOFError, OSError), self._connect() as pulse:
                while not self.loss:
                    pulse.send(("pulse", (), [], False))
                    # It gets a last look, since it may have been this process that was stopped.
                    if not pulse.poll(limit) and not pulse.poll(_PULSE_SECONDS):
                        return self.kill(
                            f"the process that owns the device stalled for {limit:g} s"
                        )
                    pulse.recv()
                    time.sleep(_PULSE_SECONDS)
                    limit = patience
            return None

        threading.Thread(target=run, name="ringkernel watchdog", daemon=True).start()

    def forget_with(self, owner: object, handle: int) -> None:
        """The child drops the object that it keeps as `handle`, some time after `owner` goes."""
        weakref.finalize(owner, self._dropped.append, handle).atexit = False

    def ask(self, method: str, *arguments: Any, pause: Pauser, file: int | None = None) -> Any:
        """A copy of `file` becomes the last argument. The child may ask for a pause meanwhile."""
        if self.loss:
            raise DeviceFaultError(self.loss)
        dropped = []
        with contextlib.suppress(IndexError):
            while True:
                dropped.append(self._dropped.popleft())
        try:
            connection = self._take_connection()
            with contextlib.ExitStack() as stack:
                stack.callback(connection.close)  # After an interrupt it has an answer in it.
                if method in ("write", "zero"):  # Nor may its memory be reused too soon.
                    stack.callback(connection.poll, _SETTLING_SECONDS)
                connection.send((method, arguments, dropped, file is not None))
                if file is not None:
                    with socket.fromfd(
                        connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM
                    ) as end:
                        end.setblocking(True)
                        socket.send_fds(end, [b"\1"], [file])
                kind, value = _converse(connection, pause)
                stack.pop_all()
        except (EOFError, ConnectionError):
            self.await_exit()
            raise DeviceFaultError(self.loss) from None
        self._idle.append(connection)
        if kind == "result":
            return value
        if isinstance(value, DeviceFaultError):
            self.lose(str(value))
        raise value

    def _take_connection(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return self._connect()

    def _connect(self) -> Connection:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            socket.send_fds(self._door, [b"!"], [theirs.fileno()])
            return Connection(ours.detach())


def _converse(connection: Connection, pause: Pauser) -> tuple[str, Any]:
    """Returns at an answer, or at the end of the pause that this is within."""
    while True:
        kind, value = connection.recv()
        if kind != "pause":
            return kind, value
        try:
            with pause(value):
                connection.send(None)
                _converse(connection, pause)
        except KernelTimeoutError as error:
            connection.send(error)
