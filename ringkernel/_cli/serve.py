"""Serve an actor's file to other processes, until SIGTERM or Ctrl-C."""

import argparse
import contextlib
import hashlib
import logging
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core import progress
from .._core.atomic import replace_file
from .._core.errors import CheckpointError
from .._kernel.autosave import check_autosave
from .._kernel.kernel import Kernel
from .._kernel.serving.handshake import socket_path
from .._loading import load
from .._runtime.runtime import Runtime
from . import options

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

    def __call__(self, *_: object) -> None:
        was_asked, self.is_asked = self.is_asked, True
        if self.interrupts and not was_asked:
            raise KeyboardInterrupt


def run(arguments: argparse.Namespace) -> None:
    logging.basicConfig(format="ringkernel: %(message)s")
    stop = _Stop()
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, stop))
        _serve(arguments, stop)


def _serve(arguments: argparse.Namespace, stop: _Stop) -> None:
    path, checkpoint = socket_path(arguments.socket), arguments.checkpoint
    every = arguments.checkpoint_every
    if every is not None and not (checkpoint or arguments.isolation):
        raise ValueError("--checkpoint-every needs --checkpoint or --isolation")
    if checkpoint:
        check_autosave(1, checkpoint, False)
    actor = load(arguments.file)
    owner = _Owner(checkpoint, arguments.file) if checkpoint else None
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
            if owner:
                owner.record()
            device = runtime._backend.describe()["name"]
            origin = f", from the checkpoint {restore}" * bool(restore)
            print(f"serving {arguments.file} on {device} at {path}{origin}", flush=True)
            _wait(kernel, stop)
        if checkpoint:
            kernel.checkpoint(checkpoint, timeout=_CHECKPOINT_PATIENCE)
        status = kernel.status()
    print(f"stopped after {status.handled:,} messages, of which {status.failed:,} failed")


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


class _Owner:
    """Which actor's file a checkpoint is of. Its weights would replace those of any other."""

    def __init__(self, checkpoint: Path, file: Path) -> None:
        self._path = checkpoint.with_name(f"{checkpoint.name}.actor")
        with file.open("rb") as opened:
            self._digest = hashlib.file_digest(opened, "sha256").hexdigest().encode()
        is_known = checkpoint.exists() and self._path.exists()
        if is_known and self._path.read_bytes().strip() != self._digest:
            raise CheckpointError(
                f"the checkpoint {checkpoint} is of another actor than {file}, and would bring "
                "back that one's weights and attributes: remove it to start afresh, or remove "
                f"{self._path} to restore it all the same"
            )

    def record(self) -> None:
        replace_file(self._path.resolve(), lambda out: out.write(self._digest + b"\n"))


@contextlib.contextmanager
def _metrics(runtime: Runtime, address: tuple[str, int] | None) -> Iterator[None]:
    if address is None:
        yield
        return
    from ..prometheus import Collector  # Its error names the extra.

    import prometheus_client  # isort: skip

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
