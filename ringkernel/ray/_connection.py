"""Finds a Ray, or starts one that keeps to this machine."""

import collections
import contextlib
import os
import threading
from collections.abc import Iterator
from unittest import mock

import ray

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name this works on Linux. With it a node's address is loopback, and so is that of
    # its servers. Without it Ray finds the address by connecting a socket to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}

# A node that finds a TPU asks the cloud's metadata server about it.
NO_TPU = {"TPU": 0}

_lock = threading.Lock()
# Runtimes that share a connection which one of them made.
_users: collections.Counter[str | None] = collections.Counter()


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """Nodes started in here listen on loopback alone, and contact no other address.

    Ray has no options for most of this. If a release renames what is patched, this raises.
    """
    with (
        mock.patch.dict(os.environ, _ENVIRONMENT),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, the dashboard's process starts, asks three
        # clouds' metadata servers where it is, and may report that reports are off.
        mock.patch("ray._private.node.Node.start_api_server"),
        # The autoscaler has nothing to scale, and serves its metrics on a fixed port.
        mock.patch("ray._private.node.Node.start_monitor"),
    ):
        yield


def current() -> str | None:
    """Tells one connection from the next, for a program may shut Ray down and start it again."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return f"{context.get_node_id()} {context.get_job_id()}"


def connect(cpus: int, gpus: int | None) -> str | None:
    """None if the connection is the program's own. Otherwise `disconnect` must follow."""
    with _lock:
        if ray.is_initialized():
            if not _users[current()]:
                return None
        elif os.environ.get("RAY_ADDRESS", "") not in ("", "local"):
            ray.init()
        else:
            with on_loopback():
                ray.init(
                    "local",
                    num_cpus=max(cpus, os.cpu_count() or 1),
                    num_gpus=gpus,
                    resources=dict(NO_TPU),
                    include_dashboard=False,
                )
        _users[connection := current()] += 1
        return connection


def disconnect(connection: str) -> None:
    """Ray ends only the processes that this one started."""
    with _lock:
        _users[connection] -= 1
        if not _users[connection] and current() == connection:
            ray.shutdown()
