"""ptxas can lose a warp's reconvergence in the followers' loop: see `assist` in handlers.cuh."""

import importlib.metadata

import pytest
from graphs import program_of
from machine_code import split_warps

from ringkernel._compiled import CompiledObject
from ringkernel._compiler import nvrtc
from ringkernel._compiler.generate import generate
from ringkernel._compiler.plan import plan_launch
from ringkernel._lowering import graph as g
from ringkernel._lowering.emit import method


@pytest.fixture
def nvdisasm():
    try:
        package = importlib.metadata.distribution("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the nvidia-cuda-nvdisasm package")
    return next(file.locate() for file in package.files if file.name == "nvdisasm")


@pytest.mark.parametrize("blocks", [3, 40])  # Many blocks wait a little before they poll.
def test_no_warp_of_a_method_that_gives_way_reaches_a_barrier_split(
    nvdisasm, tmp_path, monkeypatch, blocks
):
    monkeypatch.setattr(method, "LONG_MESSAGE", 0)
    inputs = {name: g.placeholder((n,), "i4") for name, n in (("x", 2100), ("y", 101))}
    exponents = g.apply("maximum", inputs["y"], 1)
    sums = g.reduce("add", g.apply("power", g.expand_dims(inputs["x"], 1), exponents), [0])
    methods = g.Methods(dict.fromkeys(("first", "second"), program_of(inputs, [sums])))
    plan = plan_launch(CompiledObject(methods), blocks=blocks, threads=64)
    assert plan.definition.assist
    (cubin := tmp_path / "kernel.cubin").write_bytes(nvrtc.compile_cubin(generate(plan), 89))
    assert not split_warps(nvdisasm, cubin)
