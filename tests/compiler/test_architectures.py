"""All device code compiles for every kind of GPU, with the NVRTC and the headers installed."""

import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from actors import (
    algebra,
    batcher,
    cached,
    careless,
    counter,
    halver,
    many,
    node,
    printer,
    python_toolbox,
    reducer,
    stepper,
    toolbox,
    whole,
    with_headers,
)
from helpers import ROOT
from nn_helpers import SMALL, mlp, recurrent
from ops_helpers import every_op

import ringkernel as rk
from ringkernel._compiler import nvrtc
from ringkernel._compiler.generate import ENTRY, generate
from ringkernel._compiler.plan import plan_launch
from ringkernel._core.paths import CUDA_SRC
from ringkernel._core.types import SCALARS
from ringkernel._definitions.builtins import BUILT_IN
from ringkernel.ops._launch import unit_for
from ringkernel.ops._routines import find

EVERY_TYPE = [
    *((f"a_{code}", code, 2) for code in SCALARS),
    ("ragged", rk.Vector([("x", "c8", 2)], 900)),
    ("after", "u1"),
]


class Sensor:
    """It has methods on one block and on all, a branch, an emit, and a loop that gives way."""

    def __init__(self):
        self.random, self.level = np.random.default_rng(0), np.zeros(96)
        self.mixing, self.alarm = np.eye(96), rk.Emit("f8")

    def shake(self, by: float):
        self.level += self.random.normal(0, by, 96)
        if self.level[0] > 1:
            self.mixing = self.mixing @ self.mixing
            self.alarm(self.level[0])

    def settle(self):
        while abs(self.level).max() > 1:
            self.level = np.tanh(self.mixing @ self.level)

    def read(self, at: int):
        return self.level[at]


ACTORS = {
    "echo": BUILT_IN["echo"][0],
    "vector_add": BUILT_IN["vector_add"][0],
    "digits": runpy.run_path(ROOT / "examples" / "digits_in_cuda.py")["network"],
    "counter": counter,
    "cached": cached,
    "toolbox": toolbox,
    "whole": whole,
    "reducer": reducer("f8"),
    "stepper": stepper,
    "halver": halver,
    "launch_per_phase": halver,
    "algebra": algebra,
    "batcher": batcher,
    "many": many,
    "node": node,
    "tiled": rk.Stencil("u(1, -1) - previous", shape=(40, 40), edges=("fixed", "reflecting")),
    "streamed": rk.Stencil("u(1, -1, 2)", shape=(9, 9, 10), dtype="f8", edges="periodic"),
    "python": python_toolbox,
    "printer": printer,
    "careless": careless,
    "mlp": mlp(SMALL),
    "lstm": recurrent,
    "object": rk.compile(Sensor()),
    "with_headers": with_headers,
    "every_type": rk.Actor(
        {
            "copy": rk.Handler(
                "reply = request; reply.a_c8[0] /= abs(reply.a_c8[1]); emit.copy(reply);",
                request=EVERY_TYPE,
                reply=EVERY_TYPE,
            ),
            "ping": rk.Handler(
                CUDA_SRC / "builtins" / "ping.cu", request=("u1", 4096), reply=("u1", 4096)
            ),
        },
        emits={"copy": EVERY_TYPE},
    ),
}
OPTIONS = {
    "launch_per_phase": {"sync": "launches"},
    "python": {"blocks": 2},
    "careless": {"checked": True},
    "lstm": {"blocks": 3, "instances": 2},
    "object": {"blocks": 3},
    "many": {"instances": 9},
    "node": {"instances": 9, "clock": True},
}


@pytest.mark.parametrize("architecture", [75, 89, 90, 120])
@pytest.mark.parametrize("name", ACTORS)
def test_an_actor_compiles_to_a_cubin(name, architecture):
    plan = plan_launch(ACTORS[name], **OPTIONS.get(name, {}))
    cubin = nvrtc.compile_cubin(generate(plan), architecture)
    assert cubin.startswith(b"\x7fELF")
    assert ENTRY.encode() in cubin


# The ops have one path before sm_80, and one from there on.
@pytest.mark.parametrize("architecture", [75, 120])
def test_the_ops_compile_for_a_handler_a_worker_and_a_launch(architecture):
    worker = rk.ops.Worker(rk.ops.gemm, rk.ops.flash_attention, rk.ops.sum, rk.blas.ger)
    units = [generate(plan_launch(actor)) for actor in (every_op("block", True), worker)]
    units.append(unit_for(find("flash_backward", np.dtype("f2"), 64, True), 48 << 10))
    for unit in units:
        assert ENTRY.encode() in nvrtc.compile_cubin(unit, architecture)


@pytest.mark.skipif("RINGKERNEL_EXPECT_CUDA" not in os.environ, reason="for CI's own environments")
def test_nvrtc_and_its_headers_come_from_the_extras_wheels():
    found = nvrtc.load()
    assert found.version[0] == int(os.environ["RINGKERNEL_EXPECT_CUDA"])
    for path in (found.library, *found.include_dirs):
        assert path.is_relative_to(Path(sys.prefix).resolve()), "an installed toolkit is in use"
