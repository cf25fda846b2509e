import asyncio
import concurrent.futures
import threading

import numpy as np
import pytest
from actors import amplifier, counter
from helpers import PATIENCE

import ringkernel as rk


def test_a_future_has_the_standard_methods(launch):
    kernel = launch(counter, active=False)
    good, bad = kernel.submit("add", 4), kernel.submit("fail", 2)
    assert isinstance(good, concurrent.futures.Future)
    assert (good.done(), good.running(), good.cancel(), good.cancelled()) == (
        False,
        True,
        False,
        False,
    )
    with pytest.raises(TimeoutError) as caught:
        good.result(timeout=0.01)
    assert caught.value.future is good
    kernel.activate()
    assert (good.result(), good.exception(), good.done(), good.running()) == (4, None, True, False)
    assert bad.exception().code == 2
    assert "failed" in repr(bad)


def test_callbacks_run_in_order_without_anybody_waiting(launch):
    kernel = launch(counter, active=False)
    seen, finished = [], threading.Event()
    for _ in range(50):
        future = kernel.submit("add", 1)
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(lambda done: seen.append(done.result()))
    future.add_done_callback(lambda _: (seen.append(kernel.call("add", 1)), finished.set()))
    kernel.activate()
    assert finished.wait(PATIENCE)
    future.add_done_callback(lambda _: seen.append("at once"))
    assert seen == [*range(1, 52), "at once"]


def test_futures_work_with_wait_and_as_completed(launch):
    kernel = launch(counter, active=False)
    futures = [kernel.submit("add", 1) for _ in range(20)] + [kernel.submit("fail", 1)]
    assert not concurrent.futures.wait(futures[:10], timeout=0.01).done
    kernel.activate()
    assert set(concurrent.futures.as_completed(futures, PATIENCE)) == set(futures)


def test_futures_can_be_awaited_and_a_cancelled_wait_withdraws_nothing(launch):
    kernel = launch(counter, active=False)

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(kernel.submit("add", 100), 0.01)
        asyncio.get_running_loop().call_later(0.01, kernel.activate)
        replies = await asyncio.gather(*(kernel.submit("add", 1) for _ in range(5)))
        with pytest.raises(rk.HandlerError):
            await kernel.submit("fail", 1)
        return [*replies, await asyncio.wrap_future(kernel.submit("add", 0))]

    assert asyncio.run(main()) == [101, 102, 103, 104, 105, 106]


def test_a_timed_out_call_gives_its_reply_to_its_future_and_to_nobody_else(launch):
    kernel = launch(amplifier, state={"gain": 1}, active=False, capacity=2)
    out = np.zeros(16, "f4")
    with pytest.raises(rk.KernelTimeoutError, match=r"no reply within 0\.01 s") as caught:
        kernel.call("scale", np.full(16, 1), out=out, timeout=0.01)
    kernel.activate()
    assert [kernel.call("scale", np.full(16, n))[0] for n in range(2, 7)] == [2, 3, 4, 5, 6]
    assert (caught.value.future.result() == 1).all()
    assert not out.any()


def test_forgotten_and_unread_futures_do_not_block_the_ring(launch):
    kernel = launch(counter, capacity=2)
    kept = []
    for n in range(100):
        future = kernel.submit("add", 1, timeout=PATIENCE)
        if n % 3 == 0:
            kept.append(future)
    assert kernel.call("add", 0) == 100
    assert [future.result() for future in kept] == list(range(1, 101, 3))
