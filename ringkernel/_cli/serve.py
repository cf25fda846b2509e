"""Serve an actor's file to other processes, until SIGTERM or Ctrl-C."""

import argparse
import contextlib
import importlib.util
import logging
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from .._core import progress
from .._definitions.actor import Actor
from .._kernel.kernel import Kernel
from .._kernel.recipient import log
from .._kernel.serving.handshake import socket_path
from .._kernel.status import Status
from .._loading import load_with_digest
from .._runtime.runtime import Runtime
from . import options
from .checkpoint_claim import CheckpointClaim

_LOOK_SECONDS = 0.05
_CHECKPOINT_PATIENCE = 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    parser.add_argument("--socket", required=True, metavar="PATH", help="where clients connect")
    options.add_device(parser)
    options.add_blocks(parser)
    parser.add_argument("--instances", type=options.positive, help="copies of the state")
    parser.add_argument(
        "--handler", action="append", metavar="NAME", help="serve only this; it may be repeated"
    )
    parser.add_argument(
        "--idle",
        type=float,
        default=1.0,
        metavar="SECONDS",
        help="sleep after so long with no message: 1 by default, and inf for never",
    )
    parser.add_argument(
        "--isolation",
        choices=["process"],
        nargs="?",
        const="process",
        help="keep the GPU in a child process, which is restarted after a fault",
    )
    parser.add_argument(
        "--checkpoint",
        type=Path,
        metavar="PATH",
        help="start from this checkpoint if it exists, and write it when stopping",
    )
    parser.add_argument(
        "--checkpoint-every", type=float, metavar="SECONDS", help="take one at intervals too"
    )
    parser.add_argument(
        "--metrics",
        type=_address,
        metavar="[HOST:]PORT",
        help="answer Prometheus over HTTP; the default host is 127.0.0.1",
    )


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"must be PORT or HOST:PORT, not {text!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


class _Stop:
    """A signal interrupts the start. Once it is serving, a signal only asks it to stop."""

    def __init__(self) -> None:
        self.is_asked, self.interrupts = False, True

    def __enter__(self) -> Self:
        numbers = [signal.SIGTERM, signal.SIGINT]
        numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # nohup
        self._before = {each: signal.signal(each, self) for each in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        """A second signal must not spoil the exit status of a clean stop."""
        for number, before in self._before.items():
            signal.signal(number, signal.SIG_IGN if self.is_asked else before)

    def __call__(self, *_: object) -> None:
        was_asked, self.is_asked = self.is_asked, True
        if self.interrupts and not was_asked:
            raise KeyboardInterrupt


def run(arguments: argparse.Namespace) -> None:
    path, checkpoint = socket_path(arguments.socket), arguments.checkpoint
    if arguments.checkpoint_every is not None and not (checkpoint or arguments.isolation):
        raise ValueError("--checkpoint-every needs --checkpoint or --isolation")
    if arguments.metrics and not importlib.util.find_spec("prometheus_client"):
        raise ImportError("--metrics needs an extra, as in pip install 'ringkernel[prometheus]'")
    logging.basicConfig(format="ringkernel: %(message)s")
    with contextlib.suppress(KeyboardInterrupt), _Stop() as stop:
        actor, digest = load_with_digest(arguments.file)
        if lost := [*actor.emits, *actor.sends]:
            log.warning("clients get only replies, so what goes to %s is dropped", lost)
        claim = checkpoint and CheckpointClaim(checkpoint, arguments.file, digest)
        with claim or contextlib.nullcontext():
            status = _serve(actor, path, arguments, stop)
        line = f"stopped after {status.handled:,} messages, of which {status.failed:,} failed\n"
        with contextlib.suppress(OSError):  # Whoever read its output may have gone.
            os.write(1, line.encode())


def _serve(actor: Actor[Any], path: str, arguments: argparse.Namespace, stop: _Stop) -> Status:
    checkpoint, every = arguments.checkpoint, arguments.checkpoint_every
    restore = checkpoint if checkpoint and checkpoint.exists() else None
    with _runtime_for(arguments) as runtime, _metrics(runtime, arguments.metrics):
        with progress.step("starting the kernel"):
            kernel = runtime.launch(
                actor,
                name=arguments.file.stem,
                restore=restore,
                checkpoint_every=every,
                checkpoint_to=None if every is None else checkpoint,
                blocks=arguments.blocks,
                instances=arguments.instances,
                idle=arguments.idle,
            )
        stop.interrupts = False
        with kernel.serve(path, handlers=arguments.handler, idle=arguments.idle):
            device = runtime._backend.describe()["name"]
            origin = f", from the checkpoint {restore}" * bool(restore)
            print(f"serving {arguments.file} on {device} at {path}{origin}", flush=True)
            _wait(kernel, stop)
        if checkpoint:
            kernel.checkpoint(checkpoint, timeout=_CHECKPOINT_PATIENCE)
        return kernel.status()


def _runtime_for(arguments: argparse.Namespace) -> Runtime:
    """A service manager sends SIGTERM to the children of an isolated runtime too, and the last
    checkpoint needs them. They inherit this mask, as does the thread that replaces them."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        return Runtime(arguments.backend, device=arguments.device, isolation=arguments.isolation)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _wait(kernel: Kernel[Any], stop: _Stop) -> None:
    """Raises if the kernel is lost for good. `status` would take a lock that messages need."""
    while not stop.is_asked:
        kernel._life.check_usable()
        time.sleep(_LOOK_SECONDS)


@contextlib.contextmanager
def _metrics(runtime: Runtime, address: tuple[str, int] | None) -> Iterator[None]:
    if address is None:
        yield
        return
    import prometheus_client

    from ..prometheus import Collector

    (registry := prometheus_client.CollectorRegistry()).register(Collector(runtime))
    host, port = address
    try:
        server, _ = prometheus_client.start_http_server(port, host, registry)
    except OSError as error:
        raise OSError(f"cannot serve metrics at {host}:{port}: {error.strerror}") from None
    with server:
        try:
            print(f"metrics at http://{host}:{server.server_port}/metrics", flush=True)
            yield
        finally:
            server.shutdown()
