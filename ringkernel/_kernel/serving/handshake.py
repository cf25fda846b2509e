"""What a server tells a client that connects, as JSON. Both lay the client's ring out from it.

The socket keeps messages whole. The server speaks first: a line of text, which is empty unless it
is a refusal, with three files: the handshake, the client's region, and the offer of offer.py. From
then on the socket is the client's stream, as in remote_stream.cpp.
"""

import dataclasses
import os
import socket
import struct
from collections.abc import Iterable
from typing import Any

from ..._compiler.plan import Plan, plan_launch
from ..._core.errors import LaunchError, MessageError
from ..._core.signature import Signature
from ..._core.spelling import from_json, to_json
from ..._definitions.actor import Actor
from ..._definitions.handler import Handler
from ..arguments import unknown_handler
from ..lifecycle import Lifecycle

PROTOCOL = 2
GREETING = b"ringkernel\n"
_MAX_PATH_BYTES = 107
# A server keeps the replies that a client has not made room for, so this bounds its memory too.
_IN_FLIGHT_BYTES, _MOST_IN_FLIGHT = 16 << 20, 256


def socket_path(path: Any) -> str:
    name = os.path.abspath(os.fsdecode(path))
    if "\0" in name or len(os.fsencode(name)) > _MAX_PATH_BYTES:
        raise ValueError(f"a socket's path is up to {_MAX_PATH_BYTES} bytes of text, not {name!r}")
    return name


def new_socket() -> socket.socket:
    end = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
    return end


def user_of(peer: socket.socket) -> int:
    credentials = struct.Struct("iII")
    data = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return int(credentials.unpack(data)[1])


def handshake_for(life: Lifecycle, chosen: Iterable[str] | None) -> dict[str, Any]:
    handlers = life.plan.own_handlers
    withheld = {
        name: "its request refers to arrays on the device, which only the server's process can send"
        for name, handler in handlers.items()
        if handler._refers_to_arrays()
    }
    if chosen is None:
        names = [name for name in handlers if name not in withheld]
    else:
        names = list(dict.fromkeys([chosen] if isinstance(chosen, str) else chosen))
    for name in names:
        if name not in handlers:
            raise unknown_handler(life.about(), name, handlers)
        if name in withheld:
            raise MessageError(f"{life.about()} cannot serve {name!r}: {withheld[name]}")
    if not names:
        raise LaunchError(f"{life.about()} has no handler that another process could call")
    return {
        "protocol": PROTOCOL,
        "name": life.name,
        "instances": life.plan.instances,
        "handlers": {n: [handlers[n]._request, handlers[n]._reply] for n in names},
        "withheld": withheld,
        "checked": life.plan.checked,
        "signatures": {n: handlers[n]._signature for n in names},
    } | news_of(life)


def news_of(life: Lifecycle) -> dict[str, Any]:
    """The part of a handshake that a reload changes."""
    problems = {name: handler._problems for name, handler in life.plan.own_handlers.items()}
    return {"sites": life.check_locations(), "problems": problems}


def plan_for(handshake: dict[str, Any]) -> Plan:
    """That of a kernel which has the served handlers' types, and no code."""
    signatures, problems = handshake["signatures"], handshake["problems"]
    handlers = {
        name: Handler("", request=request, reply=reply)._described(
            signatures[name] and Signature(*signatures[name]), problems[name]
        )
        for name, (request, reply) in handshake["handlers"].items()
    }
    actor = Actor(handlers)
    largest = max([1, *(dtype.itemsize for dtype in actor._definition.dtypes())])
    capacity = min(_MOST_IN_FLIGHT, _IN_FLIGHT_BYTES // largest)
    plan = plan_launch(actor, capacity=capacity, instances=handshake["instances"], lease=None)
    return dataclasses.replace(plan, runners={})  # A batch is sent as addresses.


def to_bytes(handshake: dict[str, Any]) -> bytes:
    return to_json(handshake, lambda data: data.tobytes().hex())


def from_bytes(data: bytes) -> dict[str, Any]:
    return dict(from_json(data, bytes.fromhex))
