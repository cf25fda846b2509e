"""Both sides of sharing a GPU: what kernels cost their neighbours, and the pauses that they get."""

import tempfile
from pathlib import Path
from typing import Any

import ringkernel as rk

from .fresh import in_fresh_processes
from .targets import verdict

SETTINGS = [(0, "idle"), (1, "idle"), (1, "busy"), (32, "idle"), (32, "busy")]
ALLOWANCE_MS = 500


def measure(settings: list[tuple[int, str]]) -> list[dict[str, dict[str, float]]]:
    """A first use needs a fresh process, and an empty cache."""
    with tempfile.TemporaryDirectory() as caches:
        runs = [
            ([str(count), traffic], {"CUPY_CACHE_DIR": f"{caches}/{index}"})
            for index, (count, traffic) in enumerate(settings)
        ]
        needs = "PyTorch, CuPy and JAX, each with CUDA"
        return in_fresh_processes("bench.neighbour_calls", runs, needs)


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
