"""A real Ray of several nodes, all on this machine's loopback address."""

import contextlib
import importlib
import ipaddress
import os
import secrets
import shutil
import tempfile
from pathlib import Path

import pytest

# Ray reads these when it is imported. With a token here it writes none to the user's home.
os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(16))
os.environ.pop("RAY_ADDRESS", None)
# Ray lowers its workers' priority, and other tests that run at the same time then starve them.
os.environ.setdefault("RAY_worker_niceness", "0")


def import_ray():
    """It is optional, but CI must not skip for want of it."""
    if "RINGKERNEL_EXPECT_RAY" in os.environ:
        return importlib.import_module("ray")
    return pytest.importorskip("ray")


@contextlib.contextmanager
def two_nodes():
    """Yields the cluster and a function that adds a node. Each node has room for one worker."""
    import ray
    from ray.cluster_utils import Cluster

    from ringkernel.ray._connection import NO_TPU, on_loopback

    def add_node(**options):
        with on_loopback():
            return cluster.add_node(num_cpus=1, resources=dict(NO_TPU), **options)

    # The paths of Ray's sockets must be short, and pytest's folders are not.
    cluster, folder = Cluster(), tempfile.mkdtemp(prefix="ray")
    # Ray notes the cluster's address there, where other tests' processes must not find it.
    (environment := pytest.MonkeyPatch()).setenv("RAY_TMPDIR", folder)
    try:
        prompt = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        add_node(include_dashboard=False, _system_config=prompt)
        add_node()
        with on_loopback():
            ray.init(cluster.address, log_to_driver=False)
        yield cluster, add_node
    finally:
        ray.shutdown()
        cluster.shutdown()
        environment.undo()
        shutil.rmtree(folder, ignore_errors=True)


def reconnect(cluster):
    """As a program does that shuts its Ray down and goes on with a new connection."""
    import ray

    from ringkernel.ray._connection import on_loopback

    ray.shutdown()
    with on_loopback():
        ray.init(cluster.address, log_to_driver=False)


def family():
    """This process and its descendants, as psutil's. Ray brings psutil."""
    import psutil

    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def addresses():
    """Both ends of every TCP and UDP socket that the family has."""
    import psutil

    found = set()
    for process in family():
        with contextlib.suppress(psutil.NoSuchProcess):
            for socket in process.net_connections("inet"):
                found |= {end.ip for end in (socket.laddr, socket.raddr) if end}
    return {ipaddress.ip_address(text.removeprefix("::ffff:")) for text in found}


def scripts():
    """The names of the programs that the family runs."""
    import psutil

    found = set()
    for process in family():
        with contextlib.suppress(psutil.NoSuchProcess):
            found |= {Path(word).name for word in process.cmdline()[:3]}
    return found


def check_keeps_to_loopback():
    assert addresses()
    assert [address for address in addresses() if not address.is_loopback] == []
    assert "raylet" in scripts()
    assert not scripts() & {"dashboard.py", "monitor.py"}


def pid_of(kernel, shard):
    return int(kernel._spread.shards[shard].link._name.split()[1])
