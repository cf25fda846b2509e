"""Floats of two bytes in a graph: their bits, and what moves them without converting."""

import numpy as np
import pytest
from graphs import program_of
from test_random_graphs import launched

from ringkernel._compiled import Compiled
from ringkernel._compiler.plan import plan_launch
from ringkernel._core.halves import HALVES, from_bits, to_bits
from ringkernel._definitions.definition import DeviceLimits
from ringkernel._lowering import arrays as a
from ringkernel._lowering import graph as g

EVERY = np.arange(1 << 16).astype("u2")


def hard_floats(half):
    """Each half, and the floats at and beside the middle between it and the next."""
    with np.errstate(invalid="ignore"):
        exact = np.sort(from_bits(half, EVERY).astype("f8"))
        middles = ((exact[1:] + exact[:-1]) / 2).astype("f4")
    beside = [np.nextafter(middles, np.float32(end)) for end in (-np.inf, np.inf)]
    edges = np.array([65519.99, 65520, 3.39e38, 3.4e38, 1e-45], "f4")
    return np.concatenate([exact.astype("f4"), middles, *beside, edges, -edges])


def assert_same_floats(got, wanted):
    np.testing.assert_array_equal(got, wanted)
    assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.mark.parametrize("half", HALVES)
def test_the_host_converts_as_pytorch_does(half):
    torch = pytest.importorskip("torch")
    dtype, floats = getattr(torch, half), hard_floats(half)
    every = torch.from_numpy(EVERY.view("i2")).view(dtype)
    assert_same_floats(from_bits(half, EVERY), every.float().numpy())
    wanted = torch.from_numpy(floats).to(dtype).float().numpy()
    assert_same_floats(from_bits(half, to_bits(half, floats)), wanted)


@pytest.mark.parametrize("half", HALVES)
def test_a_kernel_converts_as_the_host_does(runtime, half):
    floats = hard_floats(half)[::3]
    inputs = {"x": g.placeholder(floats.shape, "f4"), "bits": g.placeholder(EVERY.shape, "u2")}
    program = program_of(inputs, [g.narrow(inputs["x"], half), g.widen(inputs["bits"], half)])
    reply = runtime.launch(Compiled(program)).call("forward", {"x": floats, "bits": EVERY})
    narrowed, widened = (reply[name] for name in program.outputs)
    assert_same_floats(from_bits(half, narrowed), from_bits(half, to_bits(half, floats)))
    assert_same_floats(widened, from_bits(half, EVERY))


def test_a_write_into_halves_converts_only_what_is_new():
    bits, row = g.placeholder((100, 4), "u2"), g.placeholder((1, 4), "f4")
    places = g.reshape(g.add(g.iota(4), 8), (1, 4))
    written = g.scatter(g.reshape(g.widen(bits, "bfloat16"), (-1,)), places, row)
    result = g.narrow(g.reshape(written, (100, 4)), "bfloat16")
    assert [x.size for x in g.in_order([result]) if x.kind == "map" and x.dtype != "i4"] == [4]
    given = {bits: EVERY[16000:16400].reshape(100, 4), row: np.float32([[0.1, 0.2, 0.3, 0.4]])}
    wanted = given[bits].copy()
    wanted[2] = to_bits("bfloat16", given[row])
    np.testing.assert_array_equal(g.evaluate([result], given)[0], wanted)


def gated(rows, inputs, outputs, half, by_columns=False):
    """`(x @ U.T) * (x @ V.T) + b`, with that in float64."""
    rng, x = np.random.default_rng(rows), g.placeholder((rows, inputs), "f4")
    shape = (inputs, outputs) if by_columns else (outputs, inputs)
    weights = {
        name: g.Weight(
            g.placeholder(shape, "u2"), to_bits(half, rng.uniform(-1, 1, shape)), True, half
        )
        for name in "UV"
    }
    matrices = [g.widen(each.node, half) for each in weights.values()]
    products = [a.matmul(x, m if by_columns else g.transpose(m, [1, 0])) for m in matrices]
    weights["b"] = g.Weight(g.placeholder((outputs,), "f4"), np.arange(outputs, dtype="f4"))

    def exactly(x):
        u, v = (from_bits(half, weights[name].array).astype("f8") for name in "UV")
        u, v = (u, v) if by_columns else (u.T, v.T)
        return (x @ u) * (x @ v) + weights["b"].array

    return program_of({"x": x}, [g.add(g.multiply(*products), weights["b"].node)], weights), exactly


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "half", "by_columns", "blocks", "threads", "shared_kib", "where"),
    [
        (1, 67, 35, "float16", False, 1, 64, 99, "from registers"),
        (1, 256, 64, "bfloat16", True, 1, 64, 99, "from shared memory"),
        (3, 520, 129, "float16", True, 2, 64, 32, "from device memory"),
        (8, 64, 32, "bfloat16", False, 1, 64, 99, "on tensor cores, from registers"),
        (16, 128, 96, "float16", True, 1, 64, 99, "on tensor cores, from shared memory"),
        (8, 256, 192, "bfloat16", False, 2, 64, 48, "on tensor cores, from device memory"),
    ],
)
def test_products_with_halves_are_as_good_as_float32s_wherever_they_are_held(
    runtime, rows, inputs, outputs, half, by_columns, blocks, threads, shared_kib, where
):
    if "tensor" in where and runtime.backend == "cuda" and not runtime._backend.limits[2]:
        pytest.skip("needs tensor cores")
    program, exactly = gated(rows, inputs, outputs, half, by_columns)
    x = np.random.default_rng(1).uniform(-1, 1, (rows, inputs)).astype("f4")
    with launched(runtime, Compiled(program), blocks, threads, shared_kib, True) as kernel:
        assert where in kernel.explain()
        wanted = exactly(x)
        np.testing.assert_allclose(kernel.call("forward", x), wanted, atol=3e-6 * abs(wanted).max())
        x[0, 5] = np.inf
        np.testing.assert_array_equal(kernel.call("forward", x)[0], exactly(x)[0])


def test_twice_as_many_halves_stay_on_the_chip():
    def streams(program):
        plan = plan_launch(Compiled(program), limits=DeviceLimits(1, 227 << 10), blocks=1)
        return ", 0 read from device memory" not in plan.definition.explanation

    halves, _ = gated(1, 256, 176, "float16")
    wide = {name: g.placeholder(w.node.shape, "f4") for name, w in halves.weights.items()}
    x = halves.inputs["x"]
    y = g.multiply(a.linear(x, wide["U"], None), a.linear(x, wide["V"], None))
    weights = {name: g.Weight(wide[name], np.zeros(wide[name].shape, "f4")) for name in "UV"}
    assert streams(program_of({"x": x}, [y], weights))
    assert not streams(halves)
