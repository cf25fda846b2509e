"""The test suite and then each benchmark, one at a time and each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import ringkernel as rk

from .targets import line_for

ROOT = Path(__file__).resolve().parent.parent
# More workers than this only take turns on the GPU.
WORKERS = min(14, len(os.sched_getaffinity(0)))
PATIENCE = 3600  # For each step, so that one that hangs does not cost the rest.


def passes(name: str, arguments: list[str], out: Path) -> bool:
    """Runs a module, and keeps what it prints in a log."""
    began = time.monotonic()
    print(f"{name:12}", end="", flush=True)
    with (out / f"{name}.log").open("w") as log:
        command = [sys.executable, "-u", "-m", *arguments]
        try:
            subprocess.run(command, cwd=ROOT, stdout=log, stderr=log, timeout=PATIENCE, check=True)
            failure = ""
        except subprocess.SubprocessError as error:
            failure = f"  FAILED: {error}"
    print(f"{time.monotonic() - began:5.0f} s{failure}", flush=True)
    return not failure


def run(benchmarks: list[str], scale: float, out: Path) -> str | None:
    """Returns what went wrong, if anything did. A missed target is only reported."""
    if not rk.is_cuda_available():
        return "this needs a GPU: `ringkernel doctor` says why there is none"
    out, failed, targets = out.resolve(), [], []
    print(f"Logs and results go to {out}")
    pytest = ["pytest", "--quiet", f"--numprocesses={WORKERS}", "--dist=worksteal"]
    if not passes("tests", pytest, out):
        failed.append("tests")
    for name in benchmarks:
        if passes(name, ["bench", name, f"--out={out}", f"--scale={scale}"], out):
            results = json.loads((out / f"{name}.json").read_text())
            targets += [(name, target) for target in results["targets"]]
        else:
            failed.append(name)
    missed = [f"{name:12}{line_for(target)}" for name, target in targets if not target["met"]]
    print(f"\n{len(targets) - len(missed)} of {len(targets)} targets met", *missed, sep="\n")
    return f"failed: {', '.join(failed)}" if failed else None
