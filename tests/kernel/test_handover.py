"""Leases that overlap. A handler that waits at a gate keeps the successor waiting too."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from actors import adder, counter, tenant
from helpers import PATIENCE, eventually, kill, run_python
from nn_helpers import assert_close, mlp, mlp_weights, normal, run_mlp

import ringkernel as rk
from ringkernel._device.room import Resident, arrange

SHAPE = {"mode": "persistent", "blocks": 3, "threads": 32}


def launch_tenant(runtime, **options):
    gate = runtime.zeros(2, "u8", mapped=True)
    options = SHAPE | {"state": {"gate": gate, "scale": 1}} | options
    return runtime.launch(tenant, **options), np.asarray(gate)


@contextlib.contextmanager
def successor_waiting(kernel, gate, traps=False):
    """Gives the pool of threads to act from. The gate opens at the end."""
    channel = kernel._life.channel
    gate[:] = 1, 0
    with ThreadPoolExecutor(2) as pool:
        try:
            kernel.send("wait", traps)
            eventually(lambda: gate[1] and kernel.status().launches > channel.entered)
            assert kernel.status().handover == "overlapped"
            yield pool
            time.sleep(0.03)
        finally:
            gate[0] = 0


def assert_undisturbed(kernel, count):
    state = kernel.snapshot(["counts", "inside", "intruded"])
    assert (state["inside"], state["intruded"]) == (0, 0)
    assert state["counts"].tolist() == [count] * 3 + [0]


@pytest.mark.parametrize("overlap", [True, False])
def test_each_lease_begins_with_what_the_last_one_saved(runtime, overlap):
    kernel, _ = launch_tenant(runtime, lease=0.0004, overlap=overlap)
    count = 0
    while kernel.status().launches < 100:
        futures = [kernel.submit("count") for _ in range(count % 5)]
        replies = [future.result() for future in futures] + [kernel.call("count")]
        assert replies == [count + 1 + n for n in range(len(replies))]
        count += len(replies)
    assert_undisturbed(kernel, count)


@pytest.mark.parametrize("overlap", [True, False])
def test_a_successor_ends_the_lease_that_it_follows(runtime, overlap):
    kernel = runtime.launch(counter, mode="persistent", lease=0.4, idle=None, overlap=overlap)
    with runtime.profile() as profile:
        first = kernel.status().launches
        eventually(lambda: kernel.status().launches > first + 3)
    # The keeper is never early, and other work can only make a lease longer.
    whole = profile.leases["seconds"][:-1]
    assert (whole.min() < 0.3) if overlap else (np.median(whole) > 0.3)


def test_an_update_comes_after_a_waiting_successor(runtime):
    kernel, gate = launch_tenant(runtime)
    assert kernel.call("count") == 1
    with successor_waiting(kernel, gate) as pool:
        deactivated = pool.submit(kernel.deactivate)
        eventually(lambda: kernel.status().state == "deactivated")
        updated = pool.submit(kernel.update, {"scale": 10})
        counted = kernel.submit("count")
    assert (deactivated.result(), updated.result(), counted.done()) == (None, None, False)
    kernel.activate()
    assert counted.result(PATIENCE) == 20
    assert_undisturbed(kernel, 2)


def test_a_pause_waits_for_the_successor_to_leave_too(runtime):
    kernel, gate = launch_tenant(runtime)
    with successor_waiting(kernel, gate):
        counted = kernel.submit("count")
        with pytest.raises(rk.KernelTimeoutError), runtime.paused(timeout=0.01):
            pass
    assert counted.result(PATIENCE) == 1

    def pause():
        with runtime.paused():
            return kernel.status().resident, kernel._life.channel.is_quiet()

    with successor_waiting(kernel, gate) as pool:
        paused = pool.submit(pause)
    assert (paused.result(), kernel.call("count")) == ((False, True), 2)
    assert_undisturbed(kernel, 2)


def test_code_is_reloaded_behind_a_waiting_successor(runtime):
    kernel, gate = launch_tenant(runtime)
    wait = rk.Handler("shared.scale = -1;", request="i4")
    parts = {name: getattr(tenant._definition, name) for name in ("resume", "suspend")}
    other = rk.Actor(
        {**tenant.handlers, "wait": wait},
        state=tenant.state,
        sends=tenant.sends,
        shared=tenant.shared,
        **{name: code.text for name, code in parts.items()},
    )
    runtime.launch(other, **SHAPE).terminate()  # So that its code is loaded.
    with successor_waiting(kernel, gate) as pool:
        reloaded = pool.submit(kernel.reload, other)
    reloaded.result()
    gate[:] = 1, 0
    kernel.call("wait", 0, timeout=PATIENCE)
    launches = kernel.status().launches
    eventually(lambda: kernel.call("wait", 0) or kernel.status().launches > launches + 3)
    assert (gate[1], kernel.status().handover) == (0, "overlapped")
    assert_undisturbed(kernel, 0)


@pytest.mark.parametrize("drain", [True, False])
def test_terminating_takes_a_waiting_successor_off_the_device(runtime, drain):
    kernel, gate = launch_tenant(runtime)
    with successor_waiting(kernel, gate) as pool:
        counted = kernel.submit("count")
        terminated = pool.submit(kernel.terminate, drain)
        eventually(lambda: kernel._life.is_closing or kernel._life.terminated)
    terminated.result()
    assert counted.result() == 1 if drain else counted.done()
    eventually(lambda: not runtime._backend.residents.all())


def test_a_fault_ends_a_waiting_successor(backend):
    run_python(
        """
        from kernel.test_handover import launch_tenant, successor_waiting

        with rk.Runtime() as runtime:
            kernel, gate = launch_tenant(runtime)
            with successor_waiting(kernel, gate, traps=True):
                counted = kernel.submit("count")
            with pytest.raises(rk.DeviceFaultError):
                counted.result(PATIENCE)
            eventually(lambda: not runtime._backend.residents.all())
        """,
        backend,
    )


def test_an_isolated_kernel_is_restarted_with_a_successor_waiting(backend):
    with rk.Runtime(backend, isolation="process") as runtime:
        kernel, gate = launch_tenant(runtime)
        assert (kernel.call("count"), kernel.checkpoint()) == (1, 1)
        with successor_waiting(kernel, gate):
            kill(runtime, kernel)
        count, launches = 1, kernel.status().launches
        while kernel.status().launches < launches + 5:
            count += 1
            assert kernel.call("count", timeout=PATIENCE) == count
        assert kernel.status().handover == "overlapped"
        assert_undisturbed(kernel, count)


def test_routes_lose_nothing_as_both_ends_hand_over(runtime):
    sender, _ = launch_tenant(runtime, lease=0.0004)
    receiver = runtime.launch(adder, mode="persistent", lease=0.0003)
    runtime.connect(sender, "out", receiver, "take")
    count = 0
    while min(sender.status().launches, receiver.status().launches) < 100:
        count = sender.map("count", 20)[-1]
    runtime.drain(timeout=PATIENCE)
    assert receiver.snapshot()["total"] == count * (count + 1) // 2


def test_a_kernel_that_parks_with_a_successor_waiting_is_woken(runtime):
    kernel = runtime.launch(counter, mode="persistent", lease=0.0006, idle=0.0003)
    for total, pause in enumerate(np.random.default_rng(0).uniform(0, 0.0008, 150), 1):
        time.sleep(pause)
        assert kernel.call("add", 1, timeout=PATIENCE) == total
    eventually(lambda: not kernel.status().resident)


def test_a_network_never_answers_with_weights_that_were_loaded_before_an_update(runtime):
    sets, x = [mlp_weights(seed, 16, 64, 8) for seed in (0, 1)], normal(0, (16,))
    kernel = runtime.launch(mlp(sets[0]), mode="persistent", lease=0.0004, blocks=2)
    for turn, pause in enumerate(np.random.default_rng(0).uniform(0, 0.001, 40)):
        kernel.update(sets[turn % 2])
        assert_close(kernel.call("forward", x), run_mlp(sets[turn % 2], x))
        time.sleep(pause)
        assert_close(kernel.call("forward", x), run_mlp(sets[turn % 2], x))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"overlap": False}, "overlap=False"),
        ({"mode": "event"}, "event-driven"),
        ({"lease": None}, "lease=None"),
    ],
)
def test_status_says_why_a_kernel_hands_over_in_turn(runtime, options, reason):
    status = runtime.launch(counter, **{"mode": "persistent"} | options).status()
    assert status.handover == "in turn"
    assert reason in status.handover_reason


def test_successors_give_their_room_to_kernels_and_get_it_back(monkeypatch):
    with rk.Runtime("cpu") as runtime:
        eventually(lambda: not runtime._backend.residents.all())
        monkeypatch.setattr(runtime._backend, "multiprocessors", 6)
        first, _ = launch_tenant(runtime, lease=0.001)
        assert first.status().handover == "overlapped"
        second, _ = launch_tenant(runtime)
        for kernel in (first, second):
            assert "beside the other kernels" in kernel.status().handover_reason
            assert (kernel.status().handover, kernel.call("count")) == ("in turn", 1)
        second.terminate()
        launches = first.status().launches
        eventually(lambda: first.call("wait", 0) or first.status().launches > launches + 5)
        assert (first.status().handover, first.call("count")) == ("overlapped", 2)
        assert_undisturbed(first, 2)


@pytest.mark.parametrize(
    ("kernels", "overlapping", "is_crowded"),
    [
        ([(66, 1)], [True], False),
        ([(128, 8)], [False], False),
        ([(64, 1), (1, 32), (1, 32), (1, 32)], [True, True, False, False], False),
        ([(128, 8), (1, 32), (1, 32), (1, 32)], [False, True, True, True], True),
        ([(1, 32)] * 100, [True] * 28 + [False] * 72, False),
        ([(1, 32)] * 100 + [(128, 2)], [True] * 27 + [False] * 74, True),
    ],
)
def test_room_for_successors_on_132_multiprocessors(kernels, overlapping, is_crowded):
    residents = [Resident("", n, *shape, None) for n, shape in enumerate(kernels)]
    arrangement = arrange(residents, 132)
    assert [reason is None for reason in arrangement.why_in_turn.values()] == overlapping
    assert arrangement.is_crowded == is_crowded


@pytest.mark.gpu
@pytest.mark.parametrize("lease", [0.01, None])
def test_a_grid_with_much_shared_memory_is_served_beside_many_small_kernels(lease):
    # In a process of its own, since a grid that found no place would keep the GPU for good.
    run_python(
        f"""
        body = "const int sum = ctx.reduce(rk::sum, 1); if (ctx.leader()) reply = shared[0] = sum;"
        go = rk.Handler(body, reply="i4", scope="grid")
        big = rk.Actor({{"go": go}}, shared=("i4", 20 << 10))
        with rk.Runtime("cuda") as runtime:
            options = dict(mode="persistent", lease={lease}, idle=None)
            runtime.launch(big, **options).terminate()  # Loading its code would empty the GPU.
            count = min(100, runtime._backend.multiprocessors * 3 // 4)
            small = [runtime.launch(counter, **options) for _ in range(count)]
            grid = runtime.launch(big, **options)
            for turn in range(1, 4):
                assert grid.call("go", timeout=PATIENCE) == grid.blocks * grid.threads
                assert [each.call("add", 1, timeout=PATIENCE) for each in small] == [turn] * count
                with runtime.paused():
                    pass
        """
    )


def test_the_longest_time_away_counts_a_pause_and_not_parking_or_deactivation(runtime):
    kernel = runtime.launch(counter, mode="persistent", idle=None)
    parking = runtime.launch(counter, mode="event")
    kernel.deactivate()
    time.sleep(1)
    kernel.activate()
    assert (kernel.call("add", 1), parking.call("add", 1)) == (1, 1)
    assert max(kernel.status().longest_away, parking.status().longest_away) < 1
    with runtime.paused():
        time.sleep(1)
    assert (kernel.call("add", 1), parking.call("add", 1)) == (2, 2)
    assert parking.status().longest_away < 1
    eventually(lambda: kernel.status().longest_away > 0.99)
    longest = kernel.status().longest_away
    kernel.terminate()
    runtime.launch(counter, mode="persistent").call("add", 1)
    assert longest <= kernel.status().longest_away < PATIENCE
