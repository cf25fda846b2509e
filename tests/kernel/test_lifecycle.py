import dataclasses
import threading
import time

import numpy as np
import pytest
from actors import amplifier, counter
from helpers import PATIENCE, eventually

import ringkernel as rk


def stays_away(kernel):
    launches = kernel.status().launches
    time.sleep(0.1)
    return kernel.status().launches == launches and not kernel.status().resident


def test_a_deactivated_kernel_keeps_its_state_and_queues(launch):
    kernel = launch(counter, state={"total": 5})
    assert kernel.call("add", 1) == 6
    kernel.deactivate()
    kernel.deactivate()
    future = kernel.submit("add", 1)
    time.sleep(0.05)
    status = kernel.status()
    assert (status.state, status.resident, status.queued) == ("deactivated", False, 1)
    kernel.activate()
    kernel.activate()
    assert future.result() == 7
    kernel.deactivate()
    assert not kernel.status().resident


def test_status_is_a_frozen_record(launch, mode):
    kernel = launch(counter, active=False)
    reason = f"mode={mode!r} was asked for"
    assert kernel.status() == rk.Status(
        "deactivated", mode, reason, False, 0, 0, 0, 0, 0, "cooperative", 0, 0, 0
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        kernel.status().handled = 1


def test_terminate_drains_even_a_deactivated_kernel(launch):
    kernel = launch(counter, active=False)
    futures = [kernel.submit("add", 1) for _ in range(30)]
    kernel.send("tick", 2)
    kernel.terminate()
    kernel.terminate()
    assert [future.result(0) for future in futures] == list(range(1, 31))
    assert [kernel.receive(0), kernel.receive(0)] == [("tick", 30), ("tick", 31)]
    assert (kernel.status().state, kernel.status().handled) == ("terminated", 31)


def test_terminate_without_draining_fails_what_is_queued(launch, caplog):
    kernel = launch(counter, active=False)
    future = kernel.submit("add", 1)
    kernel.send("add", 1)
    kernel.terminate(drain=False)
    with pytest.raises(rk.KernelTerminatedError, match="terminated before it replied"):
        future.result()
    assert (kernel.status().handled, kernel.status().failed, kernel.status().queued) == (0, 2, 0)
    eventually(lambda: "terminated before it replied" in caplog.text)


def test_use_after_terminate_is_a_clear_error(launch):
    kernel = launch(counter, name="gone")
    kernel.terminate()
    successor = launch(counter)  # It is given the same memory.
    assert successor.call("tick", 1) == 1
    for use in (
        lambda: kernel.call("add", 1),
        lambda: kernel.submit("add", 1),
        lambda: kernel.send("add", 1),
        lambda: kernel.update({"total": 1}),
        kernel.receive,
        kernel.snapshot,
        kernel.activate,
        kernel.deactivate,
    ):
        with pytest.raises(rk.KernelTerminatedError, match="'gone' has been terminated"):
            use()
    kernel.terminate()
    assert successor.call("add", 0) == 1
    assert not kernel.status().resident


def test_the_lease_is_renewed_and_state_survives(runtime):
    kernel = runtime.launch(counter, mode="persistent", lease=0.001, idle=None)
    total = 0
    while kernel.status().launches < 50:
        total += 1
        assert kernel.call("add", 1, timeout=PATIENCE) == total


def test_an_idle_kernel_parks_and_a_message_wakes_it(runtime):
    kernel = runtime.launch(counter, mode="persistent", lease=0.002, idle=0.02)
    for total in range(2):
        eventually(lambda: stays_away(kernel))
        kernel.send("tick", 1)
        assert kernel.receive(PATIENCE) == ("tick", total)


def test_without_lease_and_idle_a_kernel_never_leaves(runtime):
    kernel = runtime.launch(counter, mode="persistent", lease=None, idle=None)
    assert kernel.call("add", 1) == 1
    time.sleep(0.25)
    assert (kernel.status().launches, kernel.status().resident) == (1, True)


def test_an_event_driven_kernel_is_launched_only_for_messages(runtime):
    kernel = runtime.launch(counter, mode="event")
    assert kernel.status().launches == 0
    assert kernel.call("add", 1) == 1
    eventually(lambda: not kernel.status().resident)


def test_the_shortest_lease_still_lets_a_kernel_answer_and_park(runtime):
    kernel = runtime.launch(counter, mode="persistent", lease=0.0001, idle=0.01, threads=1024)
    assert [kernel.call("add", 1, timeout=PATIENCE) for _ in range(20)] == list(range(1, 21))
    eventually(lambda: stays_away(kernel))


@pytest.mark.parametrize("idle", [0, 5e-6, 1e-4])
def test_a_message_sent_while_parking_wakes_the_kernel(runtime, idle):
    kernel = runtime.launch(counter, mode="persistent", idle=idle)
    pauses = np.random.default_rng(0).uniform(0, 2 * idle + 1e-5, 1500)
    for total, pause in enumerate(pauses, 1):
        until = time.perf_counter() + pause
        while time.perf_counter() < until:
            pass
        assert kernel.call("add", 1, timeout=PATIENCE) == total
    assert kernel.status().launches > 1


@pytest.mark.parametrize("options", [{}, {"lease": None, "idle": None}], ids=["leased", "unleased"])
def test_kernels_come_and_go_beside_busy_ones(runtime, options):
    residents = [runtime.launch(counter, **options) for _ in range(3)]
    stop, totals = threading.Event(), []

    def traffic():
        while not stop.is_set():
            totals.append([kernel.call("add", 1) for kernel in residents])

    thread = threading.Thread(target=traffic)
    thread.start()
    try:
        for gain in range(5):
            visitor = runtime.launch(
                amplifier, state={"gain": gain}, capacity=40 << gain, **options
            )
            visitor.update({"calls": 3})
            assert visitor.call("scale", np.ones(16))[0] == gain
            assert visitor.snapshot()["calls"] == 4
            visitor.terminate()
            runtime._backend.trim()
    finally:
        stop.set()
        thread.join()
    assert totals == [[n] * 3 for n in range(1, len(totals) + 1)]
