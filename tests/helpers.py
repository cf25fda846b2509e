"""Waits, processes and arrays that several test files use."""

import contextlib
import importlib
import itertools
import linecache
import math
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

PATIENCE = 30  # Only ever reached by a test that is failing.
ROOT = Path(__file__).resolve().parent.parent
# Files that earlier releases wrote. They are never made again: every release must open them.
STORED = ROOT / "tests" / "stored"


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)


def state_letter(task):
    """The scheduler's letter for a process or a thread. One that has gone counts as a zombie."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{task}/stat").read_text().rpartition(") ")[2][0]
    return "Z"


def freeze(pid):
    """Stops a process. Its threads can go on answering for a while after `kill` has returned."""
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: set(map(state_letter, os.listdir(f"/proc/{pid}/task"))) - {"Z"} == {"T"})


def start_python(code, backend=None, **environment):
    prelude = (
        "import faulthandler, signal; faulthandler.register(signal.SIGUSR2)\n"
        "import numpy as np, pytest, ringkernel as rk\nfrom helpers import *\n"
        "from actors import amplifier, counter\n"
        # A job that a shell starts in the background inherits an ignored SIGINT.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        # From 3.12 Python warns of a fork beside threads, which some tests make on purpose.
        "import warnings; warnings.filterwarnings('ignore', '.*use of fork', DeprecationWarning)\n"
    )
    if backend:
        environment["RINGKERNEL_BACKEND"] = backend
    return subprocess.Popen(
        [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, returncode=0, timeout=3 * PATIENCE):
    """Returns what the process printed, and its errors."""
    try:
        out, errors = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGUSR2)  # One from `start_python` prints its threads' stacks.
        time.sleep(1)
        process.kill()
        raise AssertionError("the process hung:\n" + "".join(process.communicate())) from None
    assert process.returncode == returncode, out + errors
    return out, errors


def run_python(code, backend=None, **environment):
    return finish(start_python(code, backend, **environment))[0]


def import_torch():
    """It is optional, but CI must not skip for want of it."""
    if "RINGKERNEL_EXPECT_TORCH" in os.environ:
        return importlib.import_module("torch")
    return pytest.importorskip("torch")


def shared_array(runtime, values):
    """An array of another library, on the runtime's device."""
    if runtime.backend == "cpu":
        return np.array(values)
    import torch

    return torch.from_numpy(np.array(values)).cuda()


def to_numpy(array):
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


_cells = itertools.count()


def define(text):
    """As a notebook does it: the source is in no file, and only in linecache."""
    name, names = f"<cell {next(_cells)}>", {"np": np, "math": math}
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), names)
    return names["body"]


def child_of(runtime):
    return runtime._supervisor.child.pid


def kill(runtime, kernel):
    before = kernel.status().restarts
    os.kill(child_of(runtime), signal.SIGKILL)
    eventually(lambda: kernel.status().restarts > before)


def is_running(pid):
    return state_letter(pid) != "Z"


def longest_lease(runtime):
    """None, unless a display watchdog forbids that."""
    return 1.0 if runtime._backend.describe().get("display_watchdog") else None
