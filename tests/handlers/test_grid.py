"""Handlers of grid scope: the request, the reply, barriers and reductions."""

import numpy as np
import pytest
from actors import OPERATIONS, grid, reducer, whole
from hypothesis import given, settings
from hypothesis import strategies as st

import ringkernel as rk

THREADS = 64
TYPES = ["i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.fixture(params=["cooperative", "software"])
def kernel(launch, request):
    return launch(whole, threads=THREADS, sync=request.param)


@pytest.mark.parametrize("blocks", [1, 2, 7])
def test_ctx_covers_the_grid(runtime, blocks):
    kernel, size = runtime.launch(whole, threads=THREADS, blocks=blocks), blocks * THREADS
    for n in (0, 1, 1001):
        assert kernel.call("count", n).tolist() == [size, 1, size - 1, n * (n - 1) // 2, size]


def test_the_default_grid_has_several_blocks_and_leaves_room(runtime):
    kernel = runtime.launch(whole, threads=THREADS)
    assert 1 < kernel.blocks < runtime._backend.multiprocessors
    assert kernel.call("count", 0)[0] == kernel.blocks * kernel.threads
    assert runtime.launch("echo").call("echo", b"room").tobytes() == b"room"


def test_requests_and_replies_of_every_size_reach_every_block(kernel):
    sizes = {"tiny": (0, 1, 20), "medium": (0, 29, 900), "large": (1, 1029, 30_000)}
    sent = [(name, np.arange(n, dtype="i4") + n) for name, some in sizes.items() for n in some]
    futures = [kernel.submit(name, x) for name, x in sent]
    for (name, x), future in zip(sent, futures, strict=True):
        assert np.array_equal(future.result(), 2 * x)
        assert np.array_equal(kernel.call(name, x), 2 * x)
    assert kernel.call("two", ([9], [1, 2])) == 7


def test_blocks_see_each_others_writes_after_a_barrier_and_earlier_messages(kernel):
    for offset, turns in enumerate((1, 2, 7, 20)):
        kernel.send("set_offset", offset)
        expected = np.roll(np.arange(1000) + offset, -333 * turns)
        assert np.array_equal(kernel.call("rotate", turns), expected)


def test_blocks_that_run_ahead_through_reductions_spoil_none(kernel):
    for n in (1, 2, 3, 40):
        assert kernel.call("in_a_row", n) == kernel.blocks * THREADS * n * (n + 1) // 2


def test_any_block_can_fail_a_message_and_emit(kernel):
    with pytest.raises(rk.HandlerError) as caught:
        kernel.call("fail", -5)
    assert caught.value.code == -5
    kernel.call("emit")
    assert sorted(kernel.receive(0)[1] for _ in range(kernel.blocks)) == list(range(kernel.blocks))


@pytest.mark.parametrize("loosely", [False, True])
def test_threads_that_skip_a_barrier_fail_the_message_and_hang_nothing(runtime, loosely):
    kernel = runtime.launch(whole, threads=THREADS)
    for first, end in ((0, 1), (1, 2), (0, 2), (2, 3), (2, 4), (1, 10**6)):
        for rounds in (1, 5):
            with pytest.raises(rk.HandlerError, match="others did not"):
                kernel.call("stray", (first, end, rounds, loosely), timeout=30)
            assert kernel.call("in_a_row", 3, timeout=30) == 6 * kernel.blocks * THREADS
    kernel.call("stray", (0, 10**6, 5, loosely))
    with pytest.raises(rk.HandlerError, match="others did not"):
        kernel.call("lopsided", timeout=30)
    assert kernel.call("in_a_row", 3, timeout=30) == 6 * kernel.blocks * THREADS


def test_a_cache_that_every_block_would_save_needs_blocks_to_be_given(runtime):
    actor = rk.Actor({"go": grid("")}, suspend="")
    with pytest.raises(rk.LaunchError, match="by giving `blocks`"):
        runtime.launch(actor)
    assert runtime.launch(actor, blocks=2, threads=32).call("go") is None


def reference(name, x):
    if name.startswith("bit"):
        return OPERATIONS[name].reduce(x.view(f"u{x.itemsize}")).view(x.dtype)
    with np.errstate(all="ignore"):
        return OPERATIONS[name].reduce(x, dtype=x.dtype)


@pytest.mark.parametrize("code", TYPES)
def test_reductions_equal_numpys(runtime, code):
    kernel = runtime.launch(reducer(code), threads=THREADS)
    size, dtype = kernel.blocks * THREADS, np.dtype(code)

    @settings(max_examples=12)
    @given(st.sampled_from([1, 2, 63, 191, 9999]), st.integers(0, 2**32), st.sampled_from([1, -1]))
    def check(length, seed, sign):
        draw = np.random.default_rng(seed)
        if dtype.kind == "f":
            x = (sign * draw.uniform(0.99, 1.01, length)).astype(code)
        else:
            limits = np.iinfo(code)
            x = draw.integers(limits.min, limits.max, length, code, endpoint=True) | dtype.type(1)
            x = -abs(x) if sign < 0 and dtype.kind == "i" else x
        reply = kernel.call("reduce", x)
        first_block = x[np.arange(length) % size < THREADS]
        for row, name in zip(reply, OPERATIONS, strict=True):
            expected = np.array([reference(name, x)] * 2 + [reference(name, first_block)])
            if dtype.kind == "f" and name in ("sum", "product"):
                np.testing.assert_allclose(row, expected, rtol=1000 * np.finfo(code).eps)
            else:
                assert row.tobytes() == expected.tobytes()

    check()


def test_an_empty_reduction_gives_the_identity_and_a_nan_wins(runtime):
    kernel = runtime.launch(reducer("f4"), threads=THREADS)
    assert kernel.call("reduce", [])[:4, 1].tolist() == [0, 1, np.inf, -np.inf]
    for at in (0, 100):
        assert np.isnan(kernel.call("reduce", np.insert(np.ones(200), at, np.nan))[:4, :2]).all()


def test_a_float_sum_has_the_same_bits_on_every_run(launch, monkeypatch):
    x = np.random.default_rng(0).standard_cauchy(10_000).astype("f4")
    sums = set()
    for seed in "123":
        monkeypatch.setenv("RINGKERNEL_CPU_SEED", seed)
        kernel = launch(reducer("f4"), threads=THREADS)
        sums |= {total.tobytes() for _ in range(3) for total in kernel.call("reduce", x)[0, :2]}
        kernel.terminate()
    assert len(sums) == 1


@pytest.mark.parametrize("scope", ["thread", "block"])
def test_reductions_follow_the_scope(runtime, scope):
    x = np.arange(1, 300, 2)
    reply = runtime.launch(reducer("i8", scope), threads=THREADS).call("reduce", x)
    assert reply.tolist() == [[reference(name, x)] * 3 for name in OPERATIONS]


def test_a_reduction_of_another_type_does_not_compile(runtime):
    actor = rk.Actor({"go": grid("ctx.reduce(rk::sum, float4{});")})
    with pytest.raises(rk.CompileError):
        runtime.launch(actor)
