"""Ops as requests and inside handlers: checks, lifetimes, streams and giving way."""

import asyncio
import gc
import pickle

import numpy as np
import pytest
from helpers import eventually, shared_array, to_numpy
from ops_helpers import assert_close, draw, every_op, normal, reference
from scipy import special

import ringkernel as rk

ops = rk.ops
worker = ops.Worker(ops.add, ops.sum, ops.attention)


def test_bad_arrays_are_refused_by_name_and_nothing_of_their_chain_runs(runtime):
    zeros, kernel = runtime.zeros, runtime.launch(worker)
    x, row, mark = zeros((2, 3)), zeros(3), zeros(1)
    flat, freed, wide = shared_array(runtime, np.zeros(8, "f4")), zeros(3), zeros((1, 129))
    freed.free()
    for op, words in [
        (ops.add(x, zeros(2), x), r"add: `b` must be float32\[3\], not float32\[2\]"),
        (ops.add(row, x, row), r"`b` must be float32\[3\], not float32\[2, 3\]"),
        (ops.add(x, x, zeros((2, 3), "f2")), r"`out` must be float32\[2, 3\], not float16"),
        (ops.relu(zeros(3, "i4"), row), "`x` must be float32 or float16, not int32"),
        (ops.relu(flat[:4], flat[2:6]), "`out` overlaps `x`"),
        (ops.relu(row, None), "`out` must be a Buffer, or an array"),
        (ops.relu([1.0, 2, 3], row), "`x` must be a Buffer, or an array"),
        (ops.relu(freed, row), "has been freed"),
        (ops.relu(flat[::2], flat[:4]), "C-contiguous"),
        (ops.sum(x, row), r"`out` must be float32\[2\]"),
        (ops.max(zeros((2, 0))), "there is no maximum"),
        (ops.softmax(zeros(()), zeros(())), "at least one axis"),
        (ops.layer_norm(row, row, weight=row), "`out` overlaps `weight`"),
        (ops.rms_norm(x, x, eps=-1), "`eps` must be zero or more"),
        (ops.batch_norm(x, x, mean=row), "both `mean` and `variance`"),
        (ops.batch_norm(row, row), "a batch and channels"),
        (ops.gemm(x, x, x), r"`b` must be float32\[3, 3\]"),
        (ops.gemm(x, zeros((3, 3)), x), "`out` overlaps `a`"),
        (ops.gemm(x, row, x), "it takes matrices"),
        (ops.attention(x, row, row, x), "same number of axes"),
        (ops.attention(x, zeros((0, 3)), zeros((0, 3)), x), "nothing to attend to"),
        (
            ops.attention(zeros((1, 1)), *[zeros((70_000, 1))] * 2, zeros((1, 1))),
            "flash_attention needs less",
        ),
        (ops.flash_attention(wide, wide, wide, zeros((1, 129))), "the limit is 128"),
        (np.zeros(8, "u8"), "takes an Op or a list of them, not ndarray"),
    ]:
        for run in (kernel.call, lambda _, chain: ops.launch(runtime, chain)):
            with pytest.raises(rk.MessageError, match=words):
                run("run", [ops.add(mark, 1, mark), op])
    assert mark.read() == 0
    assert kernel.status().handled == 0


def test_a_worker_refuses_what_it_was_not_made_for(runtime):
    kernel, x = runtime.launch(worker), runtime.zeros(3)
    with pytest.raises(rk.MessageError, match=r"this worker has .* and no relu"):
        kernel.call("run", ops.relu(x, x))
    with pytest.raises(rk.MessageError, match="up to 32 ops"):
        kernel.call("run", [ops.sum(x)] * 33)
    with pytest.raises(rk.MessageError, match="takes an Op"):
        kernel.map("run", [ops.add(x, 1, x), [1, 2, 3]])
    with (
        pytest.raises(rk.MessageError, match="another runtime"),
        rk.Runtime(runtime.backend) as other,
    ):
        kernel.call("run", ops.sum(other.zeros(3)))
    with pytest.raises(rk.LaunchError, match="256 threads"):
        runtime.launch(worker, threads=64)
    with pytest.raises(rk.LaunchError, match="only code can change"):
        kernel.reload(ops.Worker(ops.add))
    with pytest.raises(TypeError, match=r"functions such as rk\.ops\.add"):
        ops.Worker(sum)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(ops.sum(x))
    assert kernel.call("run", [ops.add(x, 1, x), ops.sum(x)] * 16).tolist() == list(range(3, 51, 3))


def test_an_op_goes_by_every_kind_of_sending(launch, runtime):
    kernel, x = launch(pickle.loads(pickle.dumps(worker))), runtime.zeros(2)
    step = [ops.add(x, 1, x), ops.sum(x)]
    kernel.send("run", step)
    assert kernel.submit("run", step).result() == [4]
    assert asyncio.run(kernel.acall("run", step)) == [6]
    assert np.concatenate(kernel.map("run", [step, step])).tolist() == [8, 10]


def test_a_queued_op_keeps_its_arrays_until_it_has_run(runtime):
    kernel = runtime.launch(worker, active=False)
    future = kernel.submit("run", ops.sum(runtime.array(np.ones(40_000), "f4")))
    gc.collect()
    assert (runtime.memory().buffers, runtime._pool.scratch.usage().buffers) == (1, 1)
    kernel.activate()
    assert future.result() == [40_000]
    eventually(lambda: runtime.memory().buffers + runtime._pool.scratch.usage().buffers == 0)


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_long_message_gives_way_and_does_each_part_once(runtime, blocks):
    kernel = runtime.launch(worker, lease=1e-4, blocks=blocks)
    x = runtime.zeros(1 << (23 if runtime.backend == "cuda" else 18))
    before = kernel.status().launches
    totals = kernel.call("run", [ops.add(x, 1, x), ops.sum(x)] * 2)
    assert totals.tolist() == [x.size, 2 * x.size]
    assert kernel.status().launches > before + 1


@pytest.mark.gpu
def test_every_run_of_an_op_waits_for_pytorchs_current_stream():
    import torch

    with rk.Runtime("cuda") as runtime, torch.cuda.stream(torch.cuda.Stream()):
        kernel, x = runtime.launch(worker), torch.zeros(8, device="cuda")
        op = ops.sum(x)
        for turn in range(1, 5):
            torch.cuda._sleep(20_000_000)
            x += 1
            assert (kernel.call("run", op) if turn % 2 else ops.launch(runtime, op)) == [8 * turn]


ROWS, SIZE = 5, 12


@pytest.mark.parametrize(("scope", "threads"), [("grid", 256), ("block", 96)])
def test_every_op_works_inside_a_handler(runtime, scope, threads):
    if threads == 256 and runtime._backend.limits.shared_bytes < 103 << 10:
        pytest.skip("flash attention's backward pass, in a handler, needs 103 KiB of shared memory")
    values, weights = draw(0, (), ROWS, SIZE, SIZE, "f4")[0], normal(9, (SIZE, SIZE))
    kernel = runtime.launch(every_op(scope, threads == 256), threads=threads)
    out = shared_array(runtime, np.zeros((18, ROWS * SIZE), "f4"))
    reply = kernel.call("all", (runtime.array(values), runtime.array(weights), out))
    x = values.astype("f8")
    attended = reference(x, x, x, x, True)
    expected = [
        *(
            2 * x,
            x * x,
            np.maximum(x, 0),
            x * special.ndtr(x),
            special.expit(x),
            special.softmax(x, 1),
        ),
        (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5) * weights[0],
        x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5),
        (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5),
        x @ weights,
        np.vstack([x[0] @ weights, 2 * np.outer(x[:-1, 0], weights[0])]),
        attended[0],
        *[x @ weights, *attended] * (threads == 256),
    ]
    assert_close(to_numpy(out)[: len(expected)].reshape(-1, ROWS, SIZE), np.array(expected), 5)
    assert_close(reply, np.array([x.sum(), x.max(), 0]), 5)


def test_a_workspace_that_is_misaligned_or_too_small_is_refused(runtime):
    def actor(padding, size):
        body = "rk::ops::gemm_tiled(ctx, shared.room, &reply, &reply, &reply, 0, 0, 0);"
        return rk.Actor(
            {"gemm": rk.Handler(body, reply="f4", scope="block")},
            preamble='#include "ringkernel/ops.cuh"',
            shared=[("padding", "u1", padding), ("room", "u1", size)],
        )

    with pytest.raises(rk.HandlerError, match="code -1"):
        runtime.launch(actor(4, 36 << 10)).call("gemm")
    with pytest.raises(rk.CompileError, match="the workspace is too small"):
        runtime.launch(actor(16, 1024))
