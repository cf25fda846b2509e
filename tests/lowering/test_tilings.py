"""Ways of sharing out a product that the cost model picks only for some shapes."""

import types

import numpy as np
import pytest
from graphs import program_of
from hypothesis import given
from hypothesis import strategies as st
from test_halves import gated
from test_random_graphs import launched

from ringkernel._compiled import Compiled
from ringkernel._lowering import arrays as a
from ringkernel._lowering import graph as g
from ringkernel._lowering.schedule import ahead, tiling


def code_of(kernel):
    return kernel._life.plan.definition.preamble[0].text


@pytest.fixture
def _tiles_of_three(monkeypatch):
    every = tiling._tiles

    def tiles(work, *others):
        found = list(every(work, *others))
        return [each for each in found if np.prod(each[0]) == 3] or found

    tiling.tilings.cache_clear()
    monkeypatch.setattr(tiling, "_tiles", tiles)
    yield
    tiling.tilings.cache_clear()


@pytest.mark.usefixtures("_tiles_of_three")
@pytest.mark.parametrize(
    ("inputs", "outputs", "blocks", "shared_kib", "where"),
    [
        (96, 24, 1, 99, "from registers"),
        (421, 21, 1, 99, "from shared memory"),
        (1096, 33, 4, 30, "from device memory"),
    ],
)
def test_lanes_share_out_a_tile_of_three(runtime, inputs, outputs, blocks, shared_kib, where):
    program, exactly = gated(1, inputs, outputs, "float16")
    x = np.random.default_rng(1).uniform(-1, 1, (1, inputs)).astype("f4")
    with launched(runtime, Compiled(program), blocks, 64, shared_kib, True) as kernel:
        assert where in kernel.explain()
        assert "[3] = s" in code_of(kernel)
        wanted = exactly(x)
        np.testing.assert_allclose(kernel.call("forward", x), wanted, atol=3e-6 * abs(wanted).max())


@given(st.integers(1, 700), st.sampled_from([1, 2, 4, 8, 16, 32]), st.sampled_from([0, 4, 8]))
def test_segments_take_each_term_once(length, lanes, pack):
    loads = (types.SimpleNamespace(pack=pack, strides=(1,)),) * bool(pack)
    site = types.SimpleNamespace(length=length, loads=loads, streamed=())
    done = 0
    for first, width, steps, active in tiling.segments(site, lanes, False):
        assert first == done
        assert active <= lanes
        done += width * steps * active
    assert done == length


def test_many_blocks_stream_weights_and_exchange_many_cells(runtime, monkeypatch):
    monkeypatch.setattr(ahead, "_OWN_CACHE", 0)
    rng, x = np.random.default_rng(0), g.placeholder((512,), "f4")
    arrays = [rng.uniform(-1, 1, shape).astype("f4") for shape in ((4200, 512), (40, 4200))]
    weights = {f"w{n}": g.Weight(g.placeholder(w.shape, "f4"), w) for n, w in enumerate(arrays)}
    y = a.linear(a.linear(x, weights["w0"].node, None), weights["w1"].node, None)
    blocks = 40 if runtime.backend == "cuda" else 3
    actor = Compiled(program_of({"x": x}, [y], weights))
    with launched(runtime, actor, blocks, 64, 48, True) as kernel:
        assert "stream<4>" in code_of(kernel)
        assert "gather<42" in code_of(kernel)
        for row in rng.uniform(-1, 1, (3, 512)).astype("f4"):
            wanted = arrays[1] @ (arrays[0] @ row.astype("f8"))
            np.testing.assert_allclose(kernel.call("forward", row), wanted, atol=2e-3)
