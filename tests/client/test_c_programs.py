"""Programs in C and C++, built as users build them against the installed package."""

import re
import shlex
import signal
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from actors import counter
from client_helpers import (
    IS_INSTRUMENTED,
    IS_THREAD_SANITIZED,
    SANITIZERS,
    STRICT,
    Error,
    Handler,
    library,
    need,
    ringkernel,
    run_tool,
    serving,
    start_sanitized,
    start_tool,
)
from helpers import finish

import ringkernel as rk
from ringkernel._cli import main
from ringkernel._cli.header import header_for
from ringkernel._cli.prefix import CLIENT
from ringkernel._core.types import SCALARS, fields_of, vector_of

HERE = Path(__file__).parent


class Filter:
    def __init__(self):
        self.weights = np.sin(np.arange(16, dtype="f4")).reshape(2, 8)
        self.level, self.calls = np.zeros(2, "f4"), 0

    def step(self, samples: Annotated[np.ndarray, ("f4", 8)], gain: float = 0.5):
        assert gain >= 0, "the gain is negative"
        self.level += gain * (np.tanh(self.weights @ samples) - self.level)
        self.calls += 1
        return {"level": self.level, "calls": self.calls}


@pytest.fixture
def model(tmp_path):
    rk.compile(Filter()).save(file := tmp_path / "filter.rk")
    assert main(["header", str(file), "-o", str(tmp_path / "filter.h")]) == 0
    return file


def build_with_pkg_config(source, folder, *flags):
    found = ringkernel("prefix", "--pkg-config").strip()
    more = run_tool(need("pkg-config"), "--cflags", "--libs", "ringkernel", PKG_CONFIG_PATH=found)
    flags = [*STRICT, *flags, f"-I{folder}", *shlex.split(more)]
    run_tool(need("gcc"), "-std=c99", "-g", source, *flags, "-o", program := folder / source.stem)
    return program


def test_a_c_program_gets_a_models_answers_and_outlives_its_server(backend, model, socket_path):
    program = build_with_pkg_config(HERE / "stream.c", model.parent, *SANITIZERS)
    process = start_sanitized(backend, program, socket_path)

    def ask(samples, gain):
        print(*samples, gain, file=process.stdin, flush=True)
        return process.stdout.readline()

    for _ in range(2):
        with serving(backend, model, socket_path) as server:
            original = Filter()
            for samples in np.random.default_rng(0).normal(size=(4, 8)).astype("f4"):
                *level, calls = map(float, ask(samples, 0.25).split())
                expected = original.step(samples, 0.25)
                np.testing.assert_allclose([*level, calls], np.hstack([*expected.values()]), 1e-4)
            assert re.match(r"RK_FAILED .*gain is negative.*test_c_programs.py", ask(samples, -1))
            server.kill()
            server.wait()
        assert ask(samples, 1).startswith("RK_GONE kernel 'filter', handler 'step'")
    with serving(backend, model, socket_path):
        assert finish(process) == ("", "")


def test_a_cpp_programs_threads_all_learn_of_the_servers_death(backend, model, socket_path):
    folder, prefix = model.parent, ringkernel("prefix").strip()
    options = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_FLAGS={' '.join(STRICT + SANITIZERS)}"
    run_tool(need("cmake"), "-S", HERE, "-B", folder, *options, CXX="g++")
    run_tool("cmake", "--build", folder)
    # Under ThreadSanitizer the kernel is too slow to drain in the time that a server allows.
    for stop in [signal.SIGKILL] + [signal.SIGTERM] * (not IS_THREAD_SANITIZED):
        with serving(backend, model, socket_path) as server:
            process = start_sanitized(backend, folder / "threads", socket_path)
            assert process.stdout.readline() == "under way\n", finish(process)
            server.send_signal(stop)
            answers = int(finish(process)[0].removesuffix(" answers, in order\n"))
            if stop == signal.SIGTERM:  # It answers all that it has accepted.
                assert f"stopped after {answers:,} messages" in finish(server)[0]


@pytest.mark.skipif(IS_INSTRUMENTED, reason="a sanitizer allocates, and makes system calls")
def test_a_call_to_a_busy_server_allocates_nothing_and_makes_no_system_call(
    runtime, tmp_path, socket_path
):
    data = rk.Vector("u1", 20_000)
    handlers = {name: counter.handlers[name] for name in ("add", "fail")}
    handlers["echo"] = rk.Handler("reply = request;", request=data, reply=data)
    actor = rk.Actor(handlers, state=counter.state)
    (tmp_path / "quiet.h").write_text(header_for(actor, "quiet"))
    program = build_with_pkg_config(HERE / "quiet.c", tmp_path)
    with runtime.launch(actor).serve(socket_path, idle=None):
        run_tool(program, socket_path, 0)
    with runtime.launch(actor).serve(socket_path, idle=0):  # It must be woken, which shows.
        finish(start_tool(program, socket_path, 100), -signal.SIGSYS)


def test_a_headers_structs_are_laid_out_as_the_messages_are(tmp_path):
    point = [("x", "u1"), ("at", "f8", (2, 3)), ("z", "c8")]
    taken = "restrict", "errno", "I", "linux", "int8_t", "SIZE_MAX", "actor_3_odd_name_tail_TYPES"
    types = {
        "scalars": [(f"a_{code}", code) for code in SCALARS],
        "nested": [("flag", "?"), ("points", point, 3), ("inner", [("deep", point)]), ("y", "i2")],
        "vectors": [("a", "u1"), ("b", rk.Vector(point, 3)), ("c", [("d", rk.Vector("f2", 3))])],
        "tail": [("b", rk.Vector(("i2", 3), 5)), ("c", "u1")],
        "vector": rk.Vector("u1", 17),
        "array": ("c16", (2, 2)),
        "records": (point, 2),
        "names": [(name, "i4") for name in taken],
    }
    handlers = {name: rk.Handler("", request=each, reply=each) for name, each in types.items()}
    handlers |= {"int": rk.Handler(""), "device": rk.Handler("", request=rk.Tensor("f4", 1))}
    rk.Actor(handlers).save(file := tmp_path / "3 odd*name.rk")
    assert main(["header", str(file), "-o", str(tmp_path / "odd.h")]) == 0

    def members(dtype, path, offset):
        if dtype.shape:  # Its last element.
            path += "".join(f"[{length - 1}]" for length in dtype.shape)
            offset, dtype = offset + dtype.itemsize - dtype.base.itemsize, dtype.base
        yield path, offset, dtype.itemsize
        for name, field, at in fields_of(dtype):
            yield from members(field, f"{path}.{name}", offset + at)

    lines = []
    for name in types:
        dtype, struct = handlers[name]._request, f"actor_3_odd_name_{name}_request"
        start = "" if dtype.names or vector_of(dtype) else ".value"
        for path, offset, size in list(members(dtype, start, 0))[not start :]:
            path = path[1:] + "_" * (name == "names")
            lines.append(f"offsetof({struct}, {path}) != {offset}")
            lines.append(f"sizeof((({struct}*)0)->{path}) != {size}")
    checks = "".join(f'  if ({line}) puts("{line}");\n' for line in lines)
    includes = "".join(f"#include <{name}.h>\n" for name in ("errno", "stddef", "stdio"))
    source = f'{includes}#include "odd.h"\n#include "odd.h"\nint main(void) {{\n{checks}}}\n'
    (tmp_path / "odd.c").write_text(source)
    for compiler in (["gcc", "-std=c99"], ["gcc", "-std=gnu11"], ["g++", "-xc++", "-std=c++11"]):
        run_tool(
            need(compiler[0]), *compiler[1:], *STRICT, tmp_path / "odd.c", "-o", tmp_path / "odd"
        )
        assert run_tool(tmp_path / "odd") == ""
    assert len(lines) > 100


def test_the_numbers_and_layouts_that_built_programs_have_in_them_stay(tmp_path):
    statuses = "OK PENDING INVALID NO_SERVER REFUSED MISMATCH NO_HANDLER FULL TIMEOUT FAILED "
    statuses += "DEVICE_LOST GONE SYSTEM"
    facts = {f"RK_{name}": number for number, name in enumerate(statuses.split())}
    facts |= {"sizeof(rk_error)": 512, "sizeof(rk_ticket)": 8, "RK_FOREVER": -1}
    for struct, twin in (("rk_error", Error), ("rk_handler", Handler)):
        facts |= {f"offsetof({struct}, {x})": getattr(twin, x).offset for x, _ in twin._fields_}
    lines = [f'static_assert({fact} == {value}, "");' for fact, value in facts.items()]
    (source := tmp_path / "pins.cpp").write_text("\n".join(["#include <ringkernel.h>", *lines]))
    run_tool(need("g++"), "-fsyntax-only", f"-I{CLIENT / 'include'}", source)
    assert [library().rk_status_name(n).decode() for n in range(13)] == list(facts)[:13]


@pytest.mark.skipif(IS_INSTRUMENTED, reason="it then needs the sanitizer's library")
def test_the_library_has_only_its_own_functions_and_needs_neither_python_nor_cuda():
    file = CLIENT / "lib" / "libringkernel.so"
    symbols = run_tool(need("nm"), "--dynamic", "--defined-only", file).split()[2::3]
    declared = re.findall(r"^\w.* (rk_\w+)\(", (CLIENT / "include/ringkernel.h").read_text(), re.M)
    assert sorted(symbols) == sorted(declared)
    needed = re.findall(r"NEEDED +(\S+?)\.so", run_tool(need("objdump"), "-p", file))
    assert {name for name in needed if not name.startswith("ld-")} <= {
        *("libc", "libm", "libpthread", "libstdc++", "libgcc_s")
    }
