"""Both sides of sharing a GPU: what kernels cost their neighbours, and the pauses that they get."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ringkernel as rk

from .targets import verdict

SETTINGS = [(0, "idle"), (1, "idle"), (1, "busy"), (32, "idle"), (32, "busy")]
ALLOWANCE_MS = 500
PATIENCE = 120


def measure(settings: list[tuple[int, str]]) -> list[dict[str, dict[str, float]]]:
    """A first use needs a fresh process. They start up together and then measure one by one."""
    with contextlib.ExitStack() as stack:
        processes = []
        for count, traffic in settings:
            process = subprocess.Popen(
                [sys.executable, "-m", "bench.neighbour_calls", str(count), traffic],
                cwd=Path(__file__).resolve().parent.parent,
                env=os.environ
                | {"CUPY_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.callback(process.kill)
            processes.append(process)
        if any(p.stdout is None or p.stdout.readline() != "ready\n" for p in processes):
            raise SystemExit("this benchmark needs PyTorch, CuPy and JAX, each with CUDA")
        return [json.loads(process.communicate("\n", PATIENCE)[0]) for process in processes]


def run(scale: float, out: Path) -> dict[str, Any]:
    card = rk.Runtime("cuda")._backend.describe()["name"]
    columns = measure(SETTINGS)
    labels = [f"{count} {traffic}" if count else "alone" for count, traffic in SETTINGS]
    busy = [index for index, (_, traffic) in enumerate(SETTINGS) if traffic == "busy"]
    print(f"{card}: the call's time in ms beside kernels | the longest that a kernel was away")
    print(
        " " * 40 + "".join(f"{label:>9}" for label in labels),
        "|",
        *(f"{labels[i]:>8}" for i in busy),
    )
    for name in columns[0]:
        times = "".join(f"{column[name]['ms']:9.1f}" for column in columns)
        print(f"{name:40}{times}", "|", *(f"{columns[i][name]['away_ms']:8.3f}" for i in busy))
    worst = max(
        column[name]["ms"] - columns[0][name]["ms"] for column in columns for name in column
    )
    verdict("the longest delay, ms", worst, at_most=ALLOWANCE_MS)
    return {"card": card, "columns": dict(zip(labels, columns, strict=True)), "worst_ms": worst}
