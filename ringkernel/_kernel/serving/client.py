"""Client: a kernel of another process. It has a ring of its own, and needs no GPU or driver."""

import contextlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from ... import _native
from ..._compiler.checks import CHECK_CODES, explain_check
from ..._core.deadline import Deadline
from ..._core.errors import (
    DeviceFaultError,
    HandlerError,
    KernelTerminatedError,
    KernelTimeoutError,
    LaunchError,
    MessageError,
    RingKernelError,
)
from ..._definitions.handler import Handler
from ..._device.backend import channel_for
from ..._device.resource_cache import map_file
from ..._native import WIRE
from ..endpoint import AllInstances, OneInstance
from ..map.mapper import Mapper
from ..recipient import DRAIN_PATIENCE, Recipient
from .handshake import GREETING, PROTOCOL, from_bytes, new_socket, plan_for, socket_path, user_of
from .offer import is_of_this_release

_NOT_THERE = BlockingIOError, ConnectionRefusedError, ConnectionResetError, FileNotFoundError


class _Connection(Recipient):
    def __init__(
        self, path: str, handshake: dict[str, Any], region: int, end: socket.socket
    ) -> None:
        plan = plan_for(handshake)
        channel = channel_for(plan, map_file(os.dup(region), plan.region_bytes))
        channel.replace_stream(_native.remote_stream(end.detach()))
        super().__init__(handshake["name"], plan, channel)
        self.path, self.handshake = path, handshake

    def check_locations(self) -> list[str]:
        return list(self.handshake["sites"])

    def handler_error(self, handler: int, code: int) -> HandlerError:
        is_a_check = self.handshake["checked"] and int(code) in CHECK_CODES
        if is_a_check and not explain_check(code, self.check_locations()):
            return HandlerError(
                f"{self.about(handler)}: an index is out of bounds in code that was reloaded after "
                "this client connected, or two threads race there; connect again for the line"
            )
        return super().handler_error(handler, code)

    def vacate(self, deadline: Deadline) -> bool:
        """The server has a mapping of its own, so there is nothing to wait for."""
        self.channel.retire()
        return True

    def refusal(self) -> RingKernelError:
        if not self.channel.is_local:
            return KernelTerminatedError(
                f"this client of {self.about()} belongs to the process that this one was forked "
                "from; connect in this process"
            )
        if self.channel.error:
            return KernelTerminatedError(f"the server of {self.about()} at {self.path} has gone")
        return KernelTerminatedError(f"this client of {self.about()} has been closed")

    def failure(self, handler: int, verdict: int, code: int) -> RingKernelError:
        about = self.about(handler)
        if verdict == WIRE["kLost"]:
            return DeviceFaultError(f"{about}: no reply, because the server has lost its device")
        if verdict == WIRE["kUnhandled"] and self.channel.ended:
            return KernelTerminatedError(f"{about}: no reply, because {self.refusal()}")
        return super().failure(handler, verdict, code)

    def timed_out(self, what: str, timeout: float | None) -> str:
        queued = f"{self.counts().queued} of {self.plan.capacity}"
        return f"{what} within {timeout:g} s: this client has {queued} messages queued"


class _ClientsInstance(OneInstance):
    def _unknown_handler(self, name: object) -> MessageError:
        error: MessageError = self._kernel._unknown_handler(name)
        return error


class Client(AllInstances):
    """A kernel that another process serves. `connect` makes one, and threads may share it.

    It has a kernel's `call`, `acall`, `methods`, `submit`, `send`, `map`, `broadcast` and
    `[index]`. As a context manager it closes at the end.
    """

    _life: _Connection

    def __init__(self, life: _Connection) -> None:
        self._open(life, _ClientsInstance, Mapper)
        life.activate()

    @property
    def name(self) -> str:
        return self._life.name

    @property
    def path(self) -> Path:
        return Path(self._life.path)

    @property
    def handlers(self) -> Mapping[str, Handler]:
        """Those that it may call, with their types and no code."""
        return self._life.plan.actor.handlers

    def close(self, *, timeout: float | None = DRAIN_PATIENCE) -> None:
        """Wait for its messages, unless `timeout` passes with none finishing, and disconnect."""
        if self._life.channel.is_local:
            self._life.terminate(True, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(timeout=0 if isinstance(error, KeyboardInterrupt) else DRAIN_PATIENCE)

    def __repr__(self) -> str:
        channel = self._life.channel
        state = ", closed" * (not channel.is_local or channel.ended)
        return f"<Client of kernel {self.name!r} at {self.path}{state}>"

    def _unknown_handler(self, name: object) -> MessageError:
        if isinstance(name, str) and (reason := self._life.handshake["withheld"].get(name)):
            return MessageError(f"{self._life.about()} does not serve {name!r}: {reason}")
        return super()._unknown_handler(name)


def connect(path: str | os.PathLike[str], *, timeout: float | None = 10) -> Client:
    """Connect to the kernel that `Kernel.serve` offers at `path`.

    It waits up to `timeout` seconds for a server to be there.
    """
    deadline, name = Deadline(timeout), socket_path(path)
    try:
        end, greeting, files = _await_greeting(name, deadline)
    except TimeoutError:
        raise KernelTimeoutError(f"no server answered at {name} within {timeout:g} s") from None
    except OSError as error:
        raise LaunchError(f"cannot connect to {name}: {error.strerror}") from None
    with end, contextlib.ExitStack() as stack:
        for file in files:
            stack.callback(os.close, file)
        if greeting != GREETING or not files:
            reason = greeting.partition(GREETING)[2].decode(errors="replace")
            raise LaunchError(f"cannot connect to {name}: {reason or 'no kernel is served there'}")
        if (
            len(files) < 3
            or not is_of_this_release(_contents(files[2]))
            or (handshake := from_bytes(_contents(files[0])))["protocol"] != PROTOCOL
            or handshake["geometry"] != plan_for(handshake).geometry.hex()
        ):
            raise LaunchError(f"cannot connect to {name}: it is served by another release")
        return Client(_Connection(name, handshake, files[1], end))


def _await_greeting(name: str, deadline: Deadline) -> tuple[socket.socket, bytes, list[int]]:
    heard: list[tuple[socket.socket, bytes, list[int]]] = []

    def is_greeted() -> bool:
        """A server that is ending hangs up on those who wait, and another may take its place."""
        with contextlib.ExitStack() as attempt, contextlib.suppress(*_NOT_THERE):
            (end := attempt.enter_context(new_socket())).setblocking(False)
            end.connect(name)
            if user_of(end) != os.geteuid():
                raise PermissionError(None, "its server is another user's")
            end.settimeout(None if deadline.timeout is None else max(1, deadline.remaining(1e6)))
            greeting, files, _, _ = socket.recv_fds(end, 256, 3)
            end.setblocking(True)
            if greeting:
                heard.append((end, greeting, files))
                attempt.pop_all()
        return bool(heard)

    if not deadline.poll(is_greeted):
        raise TimeoutError
    return heard[0]


def _contents(file: int) -> bytes:
    return os.pread(file, os.fstat(file).st_size, 0)
