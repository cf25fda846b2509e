"""What a server tells a client that connects, as JSON. Both lay the client's ring out from it.

The socket keeps messages whole. The server speaks first: a line of text, which is empty unless it
is a refusal, with two files that hold the handshake and the client's region. From then on the
socket is the client's stream, as in remote_stream.cpp.
"""

import dataclasses
import os
import socket
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._compiler.plan import Plan, plan_launch
from ..._core.errors import LaunchError, MessageError
from ..._core.signature import Signature, Tree
from ..._core.types import DType, Vector, fields_of, resolve, vector_of
from ..._definitions.actor import Actor
from ..._definitions.handler import Handler
from ..arguments import unknown_handler
from ..lifecycle import Lifecycle

PROTOCOL = 1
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
        "handlers": {
            n: [_spelled(handlers[n]._request), _spelled(handlers[n]._reply)] for n in names
        },
        "withheld": withheld,
        "checked": life.plan.checked,
        "signatures": {n: _spelled_signature(handlers[n]._signature) for n in names},
    }


def news_of(life: Lifecycle) -> dict[str, Any]:
    """The part of a handshake that a reload changes."""
    problems = {name: handler._problems for name, handler in life.plan.own_handlers.items()}
    return {"sites": life.check_locations(), "problems": problems}


def plan_for(handshake: dict[str, Any]) -> Plan:
    """That of a kernel which has the served handlers' types, and no code."""
    # The servers of earlier releases give neither.
    signatures, problems = handshake.get("signatures", {}), handshake.get("problems", {})
    handlers = {
        name: Handler("", request=_type(request), reply=_type(reply))._described(
            _signature(signatures.get(name)), problems.get(name, ())
        )
        for name, (request, reply) in handshake["handlers"].items()
    }
    actor = Actor(handlers)
    largest = max([1, *(dtype.itemsize for dtype in actor._definition.dtypes())])
    capacity = min(_MOST_IN_FLIGHT, _IN_FLIGHT_BYTES // largest)
    plan = plan_launch(actor, capacity=capacity, instances=handshake["instances"], lease=None)
    return dataclasses.replace(plan, runners={})  # A batch is sent as addresses.


def _spelled(dtype: DType | None) -> Any:
    if dtype is None:
        return None
    if vector := vector_of(dtype):
        return {"vector": _spelled(vector.dtype), "max_length": vector.max_length}
    if dtype.shape:
        return {"array": _spelled(dtype.base), "shape": dtype.shape}
    if dtype.names:
        return [[name, _spelled(field)] for name, field, _ in fields_of(dtype)]
    return dtype.name


def _type(spelled: Any) -> Any:
    if isinstance(spelled, list):
        return [(name, _type(field)) for name, field in spelled]
    if not isinstance(spelled, dict):
        return spelled
    if "vector" in spelled:
        return Vector(_type(spelled["vector"]), spelled["max_length"])
    return _type(spelled["array"]), tuple(spelled["shape"])


def _spelled_signature(signature: Signature | None) -> Any:
    return signature and _spelled_tree(signature)


def _signature(spelled: Any) -> Signature | None:
    return Signature(*_tree(spelled)) if spelled else None


def _spelled_tree(tree: Tree) -> Any:
    """JSON has no tuples, so those and dicts are tagged. So are the defaults that it lacks."""
    if isinstance(tree, np.ndarray | np.generic):
        array = np.asarray(tree).astype(resolve(tree.dtype, "a default"))
        return {"bytes": array.tobytes().hex(), "type": _spelled(array.dtype), "shape": tree.shape}
    if isinstance(tree, complex):
        return {"complex": [tree.real, tree.imag]}
    if isinstance(tree, dict):
        return {"dict": {key: _spelled_tree(branch) for key, branch in tree.items()}}
    if isinstance(tree, tuple):
        return {"tuple": list(map(_spelled_tree, tree))}
    return list(map(_spelled_tree, tree)) if isinstance(tree, list) else tree


def _tree(spelled: Any) -> Tree:
    if not isinstance(spelled, dict):
        return list(map(_tree, spelled)) if isinstance(spelled, list) else spelled
    if "bytes" in spelled:
        dtype = resolve(_type(spelled["type"]), "a default")
        return np.frombuffer(bytes.fromhex(spelled["bytes"]), dtype).reshape(spelled["shape"])[()]
    if "complex" in spelled:
        return complex(*spelled["complex"])
    if "tuple" in spelled:
        return tuple(map(_tree, spelled["tuple"]))
    return {key: _tree(branch) for key, branch in spelled["dict"].items()}
