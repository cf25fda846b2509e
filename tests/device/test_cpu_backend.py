"""The CPU backend is harsh: what would go wrong on some GPU some day goes wrong here."""

import numpy as np
import pytest
from actors import block, toolbox
from helpers import PATIENCE

import ringkernel as rk

careless = rk.Actor(
    shared=[("word", "u4")],
    local=[("word", "u4")],
    handlers={
        "leftovers": rk.Handler(
            """
            __shared__ unsigned word;
            reply[0] = shared.word, reply[1] = local.word, reply[2] = word;
            shared.word = local.word = word = 1;
            """,
            reply=("u4", 3),
        ),
        "order": block(
            "__shared__ int n; n = 0; ctx.sync(); reply[n++] = ctx.rank();", None, ("i4", 32)
        ),
        "deadlock": block("if (ctx.rank() < 5) __syncwarp(); else ctx.sync();"),
        "stray": rk.Handler("reply[50] = 1; reply.resize(4);", reply=rk.Vector("i4", 100)),
        "divide": rk.Handler("reply = 7 / request;", request="i4", reply="i4"),
    },
)


@pytest.fixture
def runtime():
    with rk.Runtime("cpu") as runtime:
        yield runtime


def test_on_chip_storage_is_poisoned_at_each_launch(runtime):
    kernel = runtime.launch(careless, threads=32, lease=None, idle=None)
    kernel.call("leftovers")
    assert (kernel.call("leftovers") == 1).all()
    kernel.deactivate()
    kernel.activate()
    assert (kernel.call("leftovers") == 0xCDCDCDCD).all()


def test_threads_take_their_turns_in_a_shuffled_order(runtime):
    kernel = runtime.launch(careless, threads=32)
    orders = [kernel.call("order") for _ in range(5)]
    assert all(np.array_equal(np.sort(order), np.arange(32)) for order in orders)
    assert len({order.tobytes() for order in orders}) == 5


def test_what_would_hang_a_gpu_is_a_fault_with_a_cause(runtime):
    with pytest.raises(rk.DeviceFaultError, match="deadlocked"):
        runtime.launch(careless, threads=32).call("deadlock", timeout=PATIENCE)
    with pytest.raises(rk.DeviceFaultError, match="part of a warp reached a barrier"):
        runtime.launch(toolbox, threads=96).call("early_return", 5, timeout=PATIENCE)
    assert runtime.launch(careless, threads=32).call("divide", 2) == 3


def test_writing_past_the_size_of_a_reply_is_a_fault(runtime):
    with pytest.raises(rk.DeviceFaultError, match="resize it first"):
        runtime.launch(careless, threads=32).call("stray", timeout=PATIENCE)
