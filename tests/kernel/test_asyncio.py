import asyncio
import functools
import threading
import time

import numpy as np
import pytest
from actors import amplifier, counter
from helpers import PATIENCE, eventually

import ringkernel as rk


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), PATIENCE), debug=True)

    return run


@in_a_loop
async def test_many_tasks_share_a_small_ring(launch):
    kernel = launch(counter, capacity=2, active=False)
    tasks = [asyncio.create_task(kernel.acall("add", 1)) for _ in range(200)]
    await asyncio.sleep(0.02)  # The loop turns, although they all wait.
    assert not any(task.done() for task in tasks)
    await kernel.aactivate()
    assert await asyncio.gather(*tasks) == list(range(1, 201))


@in_a_loop
async def test_no_task_overtakes_one_that_waits_for_room(launch):
    kernel = launch(counter, capacity=8)
    replies = await asyncio.gather(*(kernel.acall("add", 1) for _ in range(500)))
    assert (replies, kernel._queues) == (list(range(1, 501)), {})


@in_a_loop
async def test_acall_takes_out_and_raises_as_call_does(launch):
    kernel, out = launch(amplifier, state={"gain": 2}, instances=3), np.zeros(16, "f4")
    assert await kernel[2].acall("scale", np.ones(16), out=out) is out
    assert (out == 2).all()
    for name, request, options in [("scale", 1, {}), ("no", 1, {}), ("scale", out, {"out": [1]})]:
        with pytest.raises(rk.MessageError):
            await kernel[0].acall(name, request, **options)
    with pytest.raises(rk.HandlerError, match="code 4"):
        await launch(counter).acall("fail", 4)
    assert (await kernel.asnapshot())["calls"].tolist() == [0, 0, 1]


@in_a_loop
async def test_a_timeout_or_a_cancellation_withdraws_only_what_was_not_accepted(launch):
    kernel = launch(counter, capacity=2, active=False)
    with pytest.raises(rk.KernelTimeoutError, match="no reply") as accepted:
        await kernel.acall("add", 1, timeout=0.01)
    tasks = [asyncio.create_task(kernel.acall("add", n)) for n in (10, 100, 1000)]
    await asyncio.sleep(0.01)
    for task in tasks[:2]:
        task.cancel()
    with pytest.raises(rk.KernelTimeoutError, match="no room") as refused:
        await kernel.acall("add", 10_000, timeout=0.01)
    with pytest.raises(rk.QueueFullError):
        await kernel.acall("add", 10_000, timeout=0)
    assert refused.value.future is None
    kernel.activate()
    assert (await accepted.value.future, await tasks[2]) == (1, 1011)


@in_a_loop
async def test_futures_work_with_wait(launch):
    kernel = launch(counter, active=False)
    futures = [kernel.submit("add", 1), kernel.submit("fail", 1), kernel.submit("add", 1)]
    assert await asyncio.wait(futures, timeout=0.01) == (set(), set(futures))
    assert not any(kernel._callbacks._watchers.values())
    asyncio.get_running_loop().call_later(0.01, kernel.activate)
    done, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_EXCEPTION)
    assert futures[1] in done
    assert await asyncio.wait(futures) == (set(futures), set())
    called = threading.Event()
    kernel.submit("add", 1).add_done_callback(lambda _: called.set())
    assert called.wait(PATIENCE)  # An ordinary callback needs no loop.


@in_a_loop
async def test_async_for_reads_every_emit_and_ends_with_the_kernel(launch):
    kernel = launch(counter)

    async def read():
        return [value async for _, value in kernel]

    with pytest.raises(rk.KernelTimeoutError, match="emitted nothing"):
        await kernel.areceive(0.01)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(kernel.areceive(), 0.01)
    readers = [asyncio.create_task(read()) for _ in range(2)]
    for _ in range(10):
        await asyncio.sleep(0.002)
        await kernel.acall("tick", 5)
    await kernel.aterminate()
    first, second = await asyncio.gather(*readers)
    assert sorted(first + second) == list(range(50))
    with pytest.raises(rk.MessageError, match="no `emits`"):
        await launch(amplifier).areceive()


@in_a_loop
async def test_terminate_wakes_every_task(launch):
    kernel = launch(counter, capacity=1, active=False)
    tasks = [asyncio.create_task(kernel.acall("add", 1)) for _ in range(3)]
    await asyncio.sleep(0.01)
    await kernel.aterminate(drain=False)
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [rk.KernelTerminatedError] * 3


@in_a_loop
async def test_the_lifecycle_runs_off_the_loop(backend):
    async with rk.Runtime(backend) as runtime:
        kernel = await runtime.alaunch(counter, state={"total": 1})
        await kernel.aupdate({"total": 2})
        await kernel.areload(counter)
        kernel.send("sleep", 0.3)
        waiting = asyncio.create_task(kernel.asnapshot())
        await asyncio.sleep(0.01)
        assert not waiting.done()
        assert await waiting == {"total": 2}
        await kernel.adeactivate()
        future = kernel.submit("add", 1)
    assert (future.result(0), kernel.status().state) == (3, "terminated")


def test_a_cancelled_launch_leaves_no_kernel(runtime):
    async def main():
        task = asyncio.create_task(runtime.alaunch(counter, name="late"))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    eventually(lambda: not runtime.list_kernels())


def test_a_loop_that_waits_sleeps(runtime):
    kernel, turns = runtime.launch(counter, capacity=1, active=False), []

    async def main():
        waits = kernel.acall("add", 1), kernel.acall("add", 1), kernel.areceive()
        tasks = [asyncio.create_task(wait) for wait in waits]
        await asyncio.sleep(0.05)
        selector = asyncio.get_running_loop()._selector
        select = selector.select
        selector.select = lambda timeout: turns.append(time.monotonic()) or select(timeout)
        await asyncio.sleep(0.2)
        assert len(turns) <= 3
        assert not any(task.done() for task in tasks)

    asyncio.run(main())
