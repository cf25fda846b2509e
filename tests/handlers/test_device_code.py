"""What a body can do, and that it does the same on every backend."""

import numpy as np
import pytest
from actors import toolbox, with_headers

import ringkernel as rk


@pytest.mark.parametrize("threads", [96, 1024])
def test_ctx_follows_the_scope(runtime, threads):
    kernel = runtime.launch(toolbox, threads=threads)
    for handler, size in (("as_thread", 1), ("as_block", threads)):
        for count in (0, 1, 97, 300):
            reply = kernel.call(handler, count)
            assert reply.tolist()[:4] == (size, 1, size - 1, size)
            assert np.array_equal(reply["visits"], np.arange(300) < count)


@pytest.fixture
def kernel(launch):
    return launch(toolbox, threads=96)


def test_shared_memory_and_barriers(kernel):
    x = np.arange(96, dtype="f4")
    assert np.array_equal(kernel.call("reverse", x), x[::-1])


def test_warp_functions(kernel):
    x, lane = np.random.default_rng(0).integers(0, 1000, 32), np.arange(32)
    expected = [
        x[lane // 8 * 8 + 3],
        x[np.where(lane % 16 >= 2, lane - 2, lane)],
        x[np.where(lane < 27, lane + 5, lane)],
        x[lane ^ 9],
        np.full(32, (x % 3 == 0).sum()),
        np.where(lane % 2, x[31], 0),
    ]
    assert np.array_equal(kernel.call("warp", x), expected)


def test_warps_that_return_early_do_not_hold_up_a_barrier(kernel):
    for group, stayed in ((32, 64), (64, 64), (96, 96)):
        assert kernel.call("early_return", group, timeout=10).tolist() == [stayed, stayed]


def test_threads_can_share_a_lock(kernel):
    kernel.call("spin_lock", timeout=10)
    assert kernel.snapshot() == {"lock": 0, "guarded": 96}


def test_math_and_the_usual_constants_are_built_in(kernel):
    from scipy.special import erf

    x = 1.3
    expected = [
        np.exp(x),
        np.exp(x),
        x**-0.5,
        np.tanh(x),
        1,
        np.cos(np.pi * x),
        np.pi * erf(x),
        2**40,
        x,
    ]
    np.testing.assert_allclose(kernel.call("math", x), expected, rtol=1e-5)


def test_cudas_own_headers_can_be_included(runtime):
    assert runtime.launch(with_headers, threads=64).call("sum") == sum(range(64))


def test_a_large_shared_cache_fits(launch):
    actor = rk.Actor(
        {"last": rk.Handler("reply = shared[14999];", reply="i4")},
        shared=("i4", 15000),
        resume="for (int i : ctx.range(15000)) shared[i] = i;",
    )
    assert launch(actor).call("last") == 14999
