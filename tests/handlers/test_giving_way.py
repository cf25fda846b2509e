"""Long handlers, which leave at a step boundary and carry on."""

import threading

import pytest
from actors import SCOPES, stepper
from helpers import PATIENCE, eventually

import ringkernel as rk

FOR_EVER = 2**60


@pytest.fixture(params=SCOPES)
def scope(request):
    return request.param


def test_a_long_message_keeps_to_the_lease_and_runs_each_step_once(launch):
    kernel = launch(stepper, threads=64, lease=0.001)
    futures = [kernel.submit(scope, 50) for scope in SCOPES * 2]
    for future in futures:
        assert future.result(PATIENCE)["sum"] == sum(range(50))
        assert future.result()["entries"] > 1
    assert kernel.snapshot() == {"ahead": 300, "behind": 300}
    assert kernel.status().handled == 6


def test_a_failure_before_giving_way_is_not_forgotten(launch, scope):
    kernel = launch(stepper, threads=64, lease=0.0003)
    with pytest.raises(rk.HandlerError, match="code 13"):
        kernel.call(scope, 13)
    assert kernel.call(scope, 3)["sum"] == 3


@pytest.mark.parametrize("lease", [0.01, None])
def test_an_endless_message_lets_a_pause_and_terminate_through(runtime, launch, scope, lease):
    kernel = launch(stepper, threads=64, lease=lease)
    future = kernel.submit(scope, FOR_EVER)

    def is_half_done():
        eventually(lambda: kernel._life.channel.entered)
        with runtime.paused(timeout=PATIENCE):
            assert not kernel.status().resident
            return kernel._life.channel.is_half_done

    eventually(is_half_done)
    for wait in (kernel.snapshot, kernel.deactivate):
        with runtime.paused(), pytest.raises(rk.KernelTimeoutError, match="middle of a message"):
            wait()
    kernel.terminate(drain=False)
    assert isinstance(future.exception(0), rk.KernelTerminatedError)
    eventually(lambda: kernel._life.memory.vacated)


def test_a_handler_that_gives_way_has_not_stalled_even_with_no_lease(runtime):
    kernel = runtime.launch(stepper, threads=64, lease=None)
    with pytest.raises(rk.KernelTimeoutError, match="the kernel is active"):
        kernel.call("thread", FOR_EVER, timeout=1.3)
    kernel.terminate(drain=False)


def test_state_is_never_seen_in_the_middle_of_a_message(launch, scope):
    kernel, stop = launch(stepper, threads=64, lease=0.001, capacity=2), threading.Event()

    def keep_busy():
        while not stop.is_set():
            kernel.send(scope, 20)

    sender = threading.Thread(target=keep_busy)
    sender.start()
    try:
        eventually(lambda: kernel.status().handled)
        for turn in range(6):
            kernel.update({"ahead": turn, "behind": turn}, timeout=PATIENCE)
            state = kernel.snapshot(timeout=PATIENCE)
            assert state["ahead"] == state["behind"]
            kernel.deactivate(timeout=PATIENCE)
            handled, state = kernel.status().handled, kernel.snapshot()
            assert state["ahead"] == state["behind"]
            assert kernel.status().handled == handled
            kernel.activate()
    finally:
        stop.set()
        kernel.activate()
        sender.join()
