"""Measurements that each need a fresh process. They start up together, and measure one by one."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, TypeAlias

PATIENCE = 120
Run: TypeAlias = tuple[list[str], dict[str, str]]  # Its arguments, and its environment's additions.


def in_fresh_processes(module: str, runs: list[Run], needs: str) -> list[Any]:
    """What each run of the module prints as JSON, after its `await_turn`."""
    with contextlib.ExitStack() as stack:
        processes = []
        for arguments, variables in runs:
            process = subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                cwd=Path(__file__).resolve().parent.parent,
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.callback(process.kill)
            processes.append(process)
        if any(p.stdout is None or p.stdout.readline() != "ready\n" for p in processes):
            raise SystemExit(f"this benchmark needs {needs}")
        return [json.loads(process.communicate("\n", PATIENCE)[0]) for process in processes]


def await_turn() -> None:
    print("ready", flush=True)
    sys.stdin.readline()
