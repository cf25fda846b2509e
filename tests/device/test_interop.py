"""Buffers and Tensors with PyTorch, CuPy and JAX on a GPU."""

import asyncio

import numpy as np
import pytest
from actors import algebra

import ringkernel as rk

pytestmark = pytest.mark.gpu
SLEEP_CYCLES = 200_000_000  # About a tenth of a second.

spreader = rk.Actor(
    {"double": rk.Handler("reply = 2 * request;", request="f4", reply="f4", concurrent=True)}
)


@pytest.fixture
def runtime():
    with rk.Runtime("cuda") as runtime:
        yield runtime


@pytest.fixture
def kernel(runtime):
    return runtime.launch(algebra, threads=64)


class OnlyInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("mapped", [False, True])
def test_pytorch_and_cupy_share_a_buffers_memory(runtime, mapped):
    import cupy
    import torch

    buffer = runtime.array(np.arange(6).reshape(2, 3), "f4", mapped=mapped)
    views = [
        torch.from_dlpack(buffer),
        torch.as_tensor(OnlyInterface(buffer), device="cuda"),
        cupy.from_dlpack(buffer),
        cupy.asarray(OnlyInterface(buffer)),
    ]
    for view in views:
        view += 1
    torch.cuda.synchronize()
    assert buffer.read().tolist() == [[4, 5, 6], [7, 8, 9]]
    buffer.free()
    runtime.zeros((2, 3), mapped=mapped)
    assert [float(view.sum()) for view in views] == [39] * 4


def test_memory_with_another_librarys_work_queued_is_not_reused(runtime):
    import torch

    view = torch.from_dlpack(runtime.zeros(1000))
    view.fill_(1)
    torch.cuda._sleep(SLEEP_CYCLES)
    view.fill_(7)
    del view
    fresh = runtime.zeros(1000)
    torch.cuda.synchronize()
    assert not fresh.read().any()


def test_a_message_waits_for_pytorchs_stream_and_others_see_its_writes(kernel):
    import torch

    x, y = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda", requires_grad=True)
    for value, stream in enumerate([torch.cuda.current_stream(), *[torch.cuda.Stream()] * 2], 1):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLEEP_CYCLES)
            x.fill_(value)
            kernel.call("grid", (1.0, x, y))
        with torch.cuda.stream(torch.cuda.Stream()):
            assert y.detach().cpu().tolist() == [value * (value + 1) / 2] * 1000
    torch.cuda._sleep(5 * SLEEP_CYCLES)
    with pytest.raises(rk.KernelTimeoutError, match="stream was still busy"):
        kernel.call("grid", (1.0, x, y), timeout=0.01)
    assert kernel.status().handled == 3


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyInterface])
def test_a_message_waits_for_cupys_stream(kernel, wrap):
    import cupy
    import torch

    x, y = cupy.zeros(1000, "f4"), cupy.zeros(1000, "f4")
    x += 1
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(SLEEP_CYCLES)
        x += 1
        kernel.call("grid", (3, wrap(x), wrap(y)))
    assert y.tolist() == [6] * 1000
    with pytest.raises(rk.MessageError, match="C-contiguous"):
        kernel.call("grid", (3, wrap(x[::2]), y))


def test_jax_arrays_go_in_and_buffers_come_out(runtime, kernel, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax.numpy as jnp

    y = runtime.zeros(1000)
    kernel.call("grid", (2, jnp.arange(1000, dtype="float32") + 1, y))
    assert jnp.from_dlpack(y).tolist() == list(range(2, 2002, 2))
    kernel.update({"weights": jnp.ones((20, 30))})
    assert kernel.call("sum") == 600


def test_arrays_on_the_host_and_of_other_dtypes_are_refused(kernel):
    import torch

    for value in (np.ones((2, 2), "f4"), torch.ones(2, 2), torch.ones(2, 2).pin_memory()):
        with pytest.raises(rk.MessageError, match="must be on GPU 0, not the CPU"):
            kernel.call("corner", value)
    with pytest.raises(rk.MessageError, match="bfloat16"):
        kernel.call("corner", torch.ones(2, 2, device="cuda", dtype=torch.bfloat16))


def test_map_reads_and_writes_pytorch_tensors_in_place(runtime):
    import torch

    kernel = runtime.launch(spreader)
    x = torch.arange(100_000, dtype=torch.float32, device="cuda")
    out = torch.empty_like(x)
    assert kernel.map("double", x, out=out) is out
    assert torch.equal(out, 2 * x)
    with pytest.raises(rk.MessageError, match="overlaps"):
        kernel.map("double", x[1:], out=x[:-1])


def test_acall_waits_for_a_busy_stream_while_the_loop_turns(kernel):
    import torch

    x, y = torch.ones(10, device="cuda"), torch.zeros(10, device="cuda")

    async def main():
        torch.cuda._sleep(3 * SLEEP_CYCLES)
        x.fill_(5)
        task = asyncio.create_task(kernel.acall("block", (1.0, x, y)))
        await asyncio.sleep(0.01)
        assert not task.done()
        await task

    x.fill_(1)  # The first use of an op would wait for the stream.
    asyncio.run(main())
    assert y.tolist() == [5] * 10


def test_pytorch_works_beside_a_grid_that_is_busy_with_one_long_message(runtime):
    import torch

    kernel = runtime.launch(rk.Stencil("u(0, -1)", shape=(512, 512), edges="periodic"))
    endless = kernel.submit("step", 2**60)
    ones = torch.ones(2048, 2048, device="cuda", dtype=torch.float16)
    assert (ones @ ones).min().item() == 2048
    assert ones.float().cumsum(0)[-1, 0].item() == 2048
    del ones
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert not endless.done()
    kernel.terminate(drain=False)
