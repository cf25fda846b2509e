"""An HTTP service whose worker processes share one resident model.

    python examples/service.py --port 8000
    curl -d '[1, 2, 3, 4]' http://127.0.0.1:8000

The model is on the GPU once. The workers have no CUDA context, and a fault on the GPU costs only
the requests in flight. Any server with worker processes can do the same: connect in each worker.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

MAX_BODY_BYTES = 4096
HIDDEN, OUTPUT = (np.random.default_rng(0).normal(size=size) for size in [(32, 4), (3, 32)])


def model() -> rk.Actor:
    hidden = rk.nn.relu(rk.nn.linear(rk.nn.Input(4), HIDDEN))
    return rk.nn.Network(rk.nn.linear(hidden, OUTPUT))


def work(listener: socket.socket, path: Path) -> None:
    class Scorer(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                length = min(max(int(self.headers["Content-Length"] or 0), 0), MAX_BODY_BYTES)
                scores = client.call("forward", json.loads(self.rfile.read(length)), timeout=10)
                self.answer(HTTPStatus.OK, scores=scores.tolist())
            except ValueError as error:  # A MessageError is one.
                self.answer(HTTPStatus.BAD_REQUEST, error=str(error))
            except rk.RingKernelError as error:
                self.answer(HTTPStatus.SERVICE_UNAVAILABLE, error=str(error))

        def answer(self, status: HTTPStatus, **fields: Any) -> None:
            body = json.dumps(fields | {"worker": os.getpid()}).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with rk.connect(path) as client, contextlib.suppress(KeyboardInterrupt):
        server = ThreadingHTTPServer(listener.getsockname(), Scorer, bind_and_activate=False)
        server.socket.close()
        server.socket = listener
        server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description="Serves a model over HTTP, on loopback.")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (
        rk.Runtime(isolation="process") as runtime,
        tempfile.TemporaryDirectory() as folder,
        runtime.launch(model()).serve(Path(folder, "model"), handlers="forward") as server,
        socket.create_server(("127.0.0.1", options.port)) as listener,
        contextlib.suppress(KeyboardInterrupt),
    ):
        spawn = multiprocessing.get_context("spawn")
        for _ in range(options.workers):
            spawn.Process(target=work, args=(listener, server.path), daemon=True).start()
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
