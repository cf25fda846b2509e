"""Actors and waits that several test files use. Sharing actors keeps compilations few."""

import contextlib
import importlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import ringkernel as rk

PATIENCE = 30  # Only ever reached by a test that is failing.

amplifier = rk.Actor(
    state=[("gain", "f4"), ("calls", "u8")],
    handlers={
        "scale": rk.Handler(
            request=("f4", 16),
            reply=("f4", 16),
            scope="block",
            body="""
                for (int i : ctx.range(16)) reply[i] = state.gain * request[i];
                if (ctx.leader()) state.calls += 1;
            """,
        ),
    },
)

counter = rk.Actor(
    state=[("total", "i8")],
    emits={"tick": "i8"},
    handlers={
        "add": rk.Handler("reply = state.total += request;", request="i8", reply="i8"),
        "fail": rk.Handler(
            "state.total += 1; reply = 7; ctx.fail(request);", request="i4", reply="i8"
        ),
        "tick": rk.Handler(
            "for (int i = 0; i < request; ++i) reply += emit.tick(state.total++);",
            request="i4",
            reply="i4",
        ),
        "sleep": rk.Handler(
            """
            const auto until = rk::clock_ns() + (unsigned long long)(request * 1e9);
            while (rk::clock_ns() < until) __nanosleep(1000);
            """,
            request="f8",
        ),
        "poke": rk.Handler("*(volatile int*)request = 1;", request="u8"),
        "trap": rk.Handler("__trap();"),
    },
)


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
        "import signal, numpy as np, pytest, ringkernel as rk\nfrom helpers import *\n"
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
        process.kill()
        raise AssertionError(f"the process hung: {process.communicate()}") from None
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
