import contextlib
import threading

import numpy as np
import pytest
from actors import amplifier, cached, counter

import ringkernel as rk


@pytest.mark.parametrize("blocks", [1, 4])
def test_resume_and_suspend_carry_caches_across_leases(launch, blocks):
    table = np.arange(64)
    kernel = launch(cached, state={"table": table}, threads=64, blocks=blocks, lease=0.0005)
    calls = 0
    while calls < 10 or kernel.status().launches < 10:
        calls += 1
        assert np.array_equal(kernel.call("look"), calls * table[::-1])
    state = kernel.snapshot()
    assert np.array_equal(state["sums"][0], calls * table[::-1])
    assert (state["sums"][1:blocks] == state["resumes"]).all()
    assert not state["sums"][blocks:].any()


def test_update_reruns_resume_and_is_not_undone_by_suspend(launch):
    kernel = launch(cached, state={"table": np.ones(64, int)}, threads=64, lease=None, idle=None)
    assert (kernel.call("look") == 1).all()
    kernel.update({"table": np.full(64, 10), "sums": np.full((4, 64), 100)})
    assert (kernel.call("look") == 110).all()


def test_snapshot_and_update_come_after_the_messages_before_them(launch):
    kernel = launch(counter)
    for _ in range(200):
        kernel.send("add", 1)
    assert kernel.snapshot("total") == {"total": 200}
    futures = [kernel.submit("add", 1) for _ in range(200)]
    kernel.update({"total": -5})
    assert (futures[-1].result(), kernel.call("add", 0)) == (400, -5)


def test_snapshot_and_update_work_on_a_deactivated_kernel_with_a_full_ring(launch):
    kernel = launch(counter, state={"total": 1}, active=False, capacity=2)
    futures = [kernel.submit("add", 1), kernel.submit("add", 1)]
    assert kernel.snapshot() == {"total": 1}
    kernel.update({"total": 50})
    assert kernel.snapshot(["total"]) == {"total": 50}
    assert kernel.status().queued == 2
    kernel.activate()
    assert [future.result() for future in futures] == [51, 52]


def test_large_state_is_read_and_replaced_whole_between_messages(launch):
    size = 1 << 21
    body = f"reply[0] = state.a[0]++; reply[1] = state.a[{size - 1}]++; reply[2] = state.b++;"
    handler = rk.Handler(body, reply=("i4", 3))
    kernel = launch(rk.Actor({"step": handler}, state=[("a", "i4", size), ("b", "i4")]))
    stop, torn = threading.Event(), []

    def traffic():
        while not stop.is_set():
            torn.extend(reply for reply in [kernel.call("step")] if len(set(reply)) > 1)

    thread = threading.Thread(target=traffic)
    thread.start()
    try:
        for value in range(0, 10**9, 10**8):
            kernel.update({"a": np.full(size, value, "i4"), "b": value})
            state = kernel.snapshot()
            assert state["a"][0] == state["a"][-1] == state["b"] >= value
            assert (state["a"][1:-1] == value).all()
    finally:
        stop.set()
        thread.join()
    assert not torn


def test_updates_that_time_out_keep_no_memory(launch):
    kernel = launch(counter)
    for total in range(100):
        with contextlib.suppress(rk.KernelTimeoutError):
            kernel.update({"total": total}, timeout=0)
    kernel.update({"total": 7})
    assert (kernel.call("add", 0), kernel._life.memory._queued) == (7, [])


def test_a_bad_update_changes_nothing(launch):
    kernel = launch(amplifier, state={"gain": 2})
    for values, complaint in [
        ({"gain": 5, "call": 1}, "no field 'call'"),
        ({"gain": 5, "calls": -1}, "field 'calls' has -1"),
        ({"gain": [5, 5]}, "field 'gain' must be float32, not"),
        ([5, 1], "must be a dict"),
    ]:
        with pytest.raises(rk.MessageError, match=complaint):
            kernel.update(values)
        with pytest.raises(rk.MessageError, match=complaint):
            launch(amplifier, state=values)
    with pytest.raises(rk.MessageError, match="no field 'g'"):
        kernel.snapshot(["g"])
    kernel.update({})
    assert kernel.snapshot() == {"gain": 2, "calls": 0}


def test_a_new_kernel_inherits_nothing_from_an_old_one(launch):
    actor = rk.Actor(
        {"next": rk.Handler("reply = 100 * ++state.n + ++hidden;", reply="i4")},
        state=[("n", "i4")],
        preamble="__device__ int hidden = 5;",
    )
    first, second = launch(actor), launch(actor)
    assert [first.call("next"), first.call("next"), second.call("next")] == [106, 207, 106]
    first.terminate()
    assert launch(actor).call("next") == 106
