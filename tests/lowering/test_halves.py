"""Floats of two bytes in a graph: their bits, and what moves them without converting."""

import numpy as np
import pytest
from graphs import program_of

from ringkernel._compiled import Compiled
from ringkernel._core.halves import HALVES, from_bits, to_bits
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
