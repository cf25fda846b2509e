"""What a body can do, and that it does the same on every backend."""

import numpy as np
import pytest

import ringkernel as rk


def block(body, request=None, reply=None):
    return rk.Handler(body, request=request, reply=reply, scope="block")


CONTEXT = """
    atomicAdd(&reply.threads, 1);
    atomicAdd(&reply.leaders, ctx.leader());
    atomicMax(&reply.last_rank, ctx.rank());
    atomicMax(&reply.size, ctx.size());
    ctx.sync();
    for (int i : ctx.range(request)) atomicAdd(&reply.visits[i], 1);
"""
COUNTS = [
    ("threads", "i4"),
    ("leaders", "i4"),
    ("last_rank", "i4"),
    ("size", "i4"),
    ("visits", "i4", 300),
]

toolbox = rk.Actor(
    state=[("lock", "i4"), ("guarded", "i4")],
    handlers={
        "as_thread": rk.Handler(CONTEXT, request="i4", reply=COUNTS),
        "as_block": block(CONTEXT, "i4", COUNTS),
        "reverse": block(
            """
            __shared__ float stage[96];
            if (threadIdx.x < 96) stage[threadIdx.x] = request[threadIdx.x];
            __syncthreads();
            if (threadIdx.x < 96) reply[threadIdx.x] = stage[95 - threadIdx.x];
            """,
            ("f4", 96),
            ("f4", 96),
        ),
        "warp": block(
            """
            const int lane = ctx.rank();
            if (lane >= 32) return;
            const int mine = request[lane];
            reply[0][lane] = __shfl_sync(~0u, mine, 3, 8);
            reply[1][lane] = __shfl_up_sync(~0u, mine, 2, 16);
            reply[2][lane] = __shfl_down_sync(~0u, mine, 5);
            reply[3][lane] = __shfl_xor_sync(~0u, mine, 9);
            reply[4][lane] = __popc(__ballot_sync(~0u, mine % 3 == 0));
            if (lane % 2) reply[5][lane] = __shfl_sync(0xAAAAAAAA, mine, 31);
            """,
            ("i4", 32),
            ("i4", (6, 32)),
        ),
        "early_return": block(
            """
            if (ctx.rank() / request == 1) return;
            atomicAdd(&reply[0], 1);
            ctx.sync();
            if (ctx.rank() >= 64) return;
            __syncthreads();
            if (ctx.leader()) reply[1] = reply[0];
            """,
            "i4",
            ("i4", 2),
        ),
        "spin_lock": block(
            """
            while (atomicCAS(&state.lock, 0, 1)) {}
            __threadfence();
            *(volatile int*)&state.guarded = *(volatile int*)&state.guarded + 1;
            __threadfence();
            atomicExch(&state.lock, 0);
            """
        ),
        "math": rk.Handler(
            """
            const float x = request;
            const float all[] = {expf(x), __expf(x), rsqrtf(x), tanhf(x), min(x, 1.0f), cospif(x),
                                 float(M_PI) * erff(x), float(uint64_t(1) << 40),
                                 fminf(x, INFINITY)};
            for (int i = 0; i < 9; ++i) reply[i] = all[i];
            """,
            request="f4",
            reply=("f4", 9),
        ),
    },
)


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


with_headers = rk.Actor(
    preamble="""
        #include <cooperative_groups.h>
        #include <cuda/atomic>
        #include <cuda_fp16.h>
        namespace cg = cooperative_groups;
    """,
    state=[("total", "i4")],
    handlers={
        "sum": block(
            """
            const auto all = cg::this_thread_block();
            const auto tile = cg::tiled_partition<8>(all);
            int sum = __half2float(__float2half(float(all.thread_rank())));
            for (int by = 4; by; by /= 2) sum += tile.shfl_down(sum, by);
            cuda::atomic_ref<int, cuda::thread_scope_device> total(state.total);
            if (tile.thread_rank() == 0) total.fetch_add(sum, cuda::memory_order_relaxed);
            all.sync();
            if (ctx.leader()) reply = total.load();
            """,
            reply="i4",
        )
    },
)


def test_cudas_own_headers_can_be_included(runtime):
    assert runtime.launch(with_headers, threads=64).call("sum") == sum(range(64))


def test_a_large_shared_cache_fits(launch):
    actor = rk.Actor(
        {"last": rk.Handler("reply = shared[14999];", reply="i4")},
        shared=("i4", 15000),
        resume="for (int i : ctx.range(15000)) shared[i] = i;",
    )
    assert launch(actor).call("last") == 14999
