"""The C client by way of ctypes, programs that are built against it, and `ringkernel serve`."""

import contextlib
import ctypes
import functools
import os
import shutil
import subprocess
import sys
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_double,
    c_int32,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)

import numpy as np
import pytest
from helpers import PATIENCE, finish

from ringkernel._cli.prefix import CLIENT

COMMAND = [sys.executable, *["-S"] * sys.flags.no_site, "-P", "-m", "ringkernel"]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic-errors"]
# A program must have the sanitizer that .ci/sanitize built the library with.
IS_INSTRUMENTED = "-fsanitize" in os.environ.get("CXX", "")
IS_THREAD_SANITIZED = "-fsanitize=thread" in os.environ.get("CXX", "")
SANITIZERS = [
    f"-fsanitize={'thread' if IS_THREAD_SANITIZED else 'address,undefined'}",
    "-fno-sanitize-recover=all",
]


class Error(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("status", "code", "was_sent")),
        ("reserved", c_int32 * 5),
        ("message", ctypes.c_char * 480),
    )


class Handler(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("name", "request_type", "reply_type")),
        *((name, c_size_t) for name in ("request_size", "reply_size")),
    )


class CError(Exception):
    pass


@functools.cache
def library():
    found, data = ctypes.CDLL(str(CLIENT / "lib" / "libringkernel.so")), [c_void_p, c_size_t]
    to = [c_void_p, c_void_p]
    for name, arguments in {
        "connect": [c_char_p, c_double, c_void_p],
        "find": [c_void_p, c_char_p, c_char_p, c_void_p],
        "call": [*to, *data, *data, c_double],
        "call_instance": [*to, c_uint32, *data, *data, c_double],
        "submit": [*to, *data, c_double, c_void_p],
        "submit_instance": [*to, c_uint32, *data, c_double, c_void_p],
        "poll": [c_void_p, c_uint64, *data, c_double],
        "close": [c_void_p],
        "set_spin": [c_void_p, c_double],
    }.items():
        getattr(found, f"rk_{name}").argtypes = [*arguments, c_void_p]
    found.rk_status_name.restype, found.rk_handler_at.restype = c_char_p, POINTER(Handler)
    found.rk_handler_at.argtypes = [c_void_p, c_size_t]
    return found


def c(function, *arguments):
    """Raises "RK_STATUS: message [sent]" unless it succeeds."""
    error = Error()
    if status := getattr(library(), f"rk_{function}")(*arguments, byref(error)):
        assert error.status == status
        name = library().rk_status_name(status).decode()
        raise CError(f"{name}: {error.message.decode()}{' [sent]' * error.was_sent}", error.code)


def fails(words):
    return pytest.raises(CError, match=words)


class CClient(contextlib.AbstractContextManager):
    """Requests are arrays or bytes, and replies are bytes."""

    def __init__(self, path, timeout=PATIENCE):
        self.it = c_void_p()
        c("connect", os.fsencode(path), timeout, byref(self.it))
        c("set_spin", self.it, 1e-4)  # There are more spinning threads than cores.

    def __exit__(self, *_):
        c("close", self.it)

    def find(self, name, types=None):
        c("find", self.it, name.encode(), types, byref(handler := POINTER(Handler)()))
        return handler

    def call(self, name, request=b"", *instance, timeout=PATIENCE):
        handler, data = self.find(name), _bytes_of(request)
        reply = ctypes.create_string_buffer(handler[0].reply_size)
        arguments = *instance, data, len(data), reply, len(reply), timeout
        c("call" + "_instance" * len(instance), self.it, handler, *arguments)
        return reply.raw

    def submit(self, name, request=b"", *instance, timeout=PATIENCE):
        data, ticket = _bytes_of(request), c_uint64()
        arguments = *instance, data, len(data), timeout, byref(ticket)
        c("submit" + "_instance" * len(instance), self.it, self.find(name), *arguments)
        return ticket.value

    def poll(self, ticket, size=8, timeout=PATIENCE):
        c("poll", self.it, ticket, reply := ctypes.create_string_buffer(size), size, timeout)
        return reply.raw


def _bytes_of(request):
    return request if isinstance(request, bytes) else np.asarray(request).tobytes()


def need(program):
    """CI must not skip for want of it."""
    if not shutil.which(program) and "CI" not in os.environ:
        pytest.skip(f"needs {program}")
    return program


def run_tool(*command, **environment):
    """Without the sanitizer that this process may have been given."""
    return finish(start_tool(*command, **environment))[0]


def start_tool(*command, **environment):
    inherited = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "CXX")}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        list(map(str, command)), env=inherited | environment, text=True, **pipes
    )


def start_sanitized(backend, *command):
    """Older sanitizers cannot start where addresses are very random. The leak check needs ptrace,
    which the sandbox of a machine with a GPU may lack."""
    can_fix = shutil.which("setarch") and not subprocess.call(["setarch", "-R", "true"])
    leaks = f"detect_leaks={int(backend == 'cpu')}"
    return start_tool(*["setarch", "-R"] * bool(can_fix), *command, ASAN_OPTIONS=leaks)


def ringkernel(*arguments):
    return subprocess.check_output([*COMMAND, *map(str, arguments)], text=True)


@contextlib.contextmanager
def serving(backend, file, path, *options):
    """Gives its process, whose `said` is what it printed until it was ready."""
    command = [
        "env",
        "--default-signal=HUP",
        *COMMAND,
        "serve",
        file,
        "--socket",
        path,
        "--backend",
        backend,
        *options,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, **pipes) as process:
        try:
            process.said = ""
            while "serving" not in process.said:
                process.said += (line := process.stdout.readline())
                assert line, process.stderr.read()
            yield process
        finally:
            process.kill()
