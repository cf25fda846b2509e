"""Several devices in one runtime. On a GPU they are two numbers for the same card."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from actors import TABLE, archive, counter, forwarder, spinner, summer
from helpers import PATIENCE, eventually, kill, shared_array

import ringkernel as rk

LONG = ("i8", 100)
fanner = rk.Actor(
    {
        "on": rk.Handler(
            "rk::sends::out v; for (auto& x : v) x = request; send.out(v);", request="i8"
        )
    },
    sends={"out": LONG},
)
orderly = rk.Actor(
    {
        "take": rk.Handler(
            "for (auto x : request) state.wrong += x != state.next; ++state.next;", request=LONG
        )
    },
    state=[("next", "i8"), ("wrong", "i8")],
)


@pytest.fixture
def pair(backend, monkeypatch):
    if backend == "cuda" and rk.cuda_device_count() == 1:
        monkeypatch.setenv("RINGKERNEL_GPUS", "0,0")
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(rk.Runtime(backend, devices=[0, 1], **options))


@contextlib.contextmanager
def shuttling(*kernels):
    """Moves the kernels back and forth meanwhile. It gives the list of their moves."""
    stop, moves = threading.Event(), []

    def shuttle():
        while not stop.wait(0.002):
            for kernel in kernels:
                kernel.migrate(1 - kernel.device, timeout=PATIENCE)
                moves.append(kernel.device)

    (thread := threading.Thread(target=shuttle)).start()
    try:
        yield moves
    finally:
        stop.set()
        thread.join(PATIENCE)


def test_kernels_are_placed_by_choice_by_load_and_with_their_arrays(pair):
    runtime = pair()
    wide = runtime.launch(counter, device=1, blocks=2)
    others = [runtime.launch(counter) for _ in range(4)]
    assert [kernel.status().device for kernel in (wide, *others)] == [1, 0, 0, 0, 1]
    for device in runtime.devices:
        table = runtime.array(TABLE, device=device)
        assert runtime.launch(archive, state={"table": table}).device == table.device == device
        assert runtime.memory(device=device).allocations == 1


def test_bad_devices_are_refused(pair, backend):
    runtime = pair()
    kernel = runtime.launch(summer, device=0)
    with pytest.raises(rk.MessageError, match="a buffer on device 1, not 0"):
        kernel.call("sum", runtime.zeros(1, device=1))
    assert kernel.call("sum", runtime.array([2], "f4", mapped=True, device=1)) == 2
    for device in (2, True, "0", None):
        with pytest.raises(rk.LaunchError, match=r"one of \[0, 1\]"):
            kernel.migrate(device)
    with pytest.raises(rk.LaunchError, match=r"one of \[0, 1\], not 2"):
        runtime.launch(counter, device=2)
    for options in ({"devices": []}, {"devices": [0, 0]}, {"devices": [0], "device": 0}):
        with pytest.raises(ValueError, match="devices"):
            rk.Runtime(backend, **options)


@pytest.mark.parametrize("peer_access", [True, False])
def test_a_route_crosses_devices_in_order_and_pushes_back(pair, mode, peer_access):
    runtime = pair(peer_access=peer_access)
    source = runtime.launch(fanner, device=0, mode=mode)
    sink = runtime.launch(orderly, device=1, mode=mode, active=False)
    runtime.connect(source, "out", sink, "take")
    (link,) = source._life.links.outlets
    assert (link.queue.mapped, link.queue.device) == (not peer_access, 1)
    futures = [source.submit("on", n) for n in range(1000)]
    eventually(link.is_full)
    assert not futures[-1].done()
    sink.activate()
    futures[-1].result(PATIENCE)
    assert sink.snapshot() == {"next": 1000, "wrong": 0}
    sink.terminate()
    source.call("on", 7)
    assert [letter.value[-1] for letter in runtime.dead_letters()] == [7]


def test_migrating_keeps_the_state_the_queue_and_what_was_emitted(pair, mode):
    kernel = pair().launch(counter, device=0, mode=mode, state={"total": 10})
    kernel.call("tick", 1)
    kernel.deactivate()
    futures = [kernel.submit("add", 1) for _ in range(5)]
    kernel.migrate(1)
    assert (kernel.device, kernel.status().state, kernel.status().queued) == (1, "deactivated", 5)
    kernel.activate()
    assert [future.result(PATIENCE) for future in futures] == [12, 13, 14, 15, 16]
    kernel.migrate(1)
    kernel.call("tick", 1)
    assert [kernel.receive(PATIENCE)[1] for _ in range(2)] == [10, 16]


def test_a_kernel_is_migrated_and_saved_from_asyncio(pair, tmp_path):
    runtime, path = pair(), tmp_path / "saved"
    kernel = runtime.launch(counter, device=0, state={"total": 10})
    kernel.call("add", 1)
    asyncio.run(kernel.amigrate(1, timeout=PATIENCE))
    assert (kernel.device, kernel.call("add", 1)) == (1, 12)
    assert asyncio.run(kernel.acheckpoint(path, timeout=PATIENCE)) == 2
    assert runtime.launch(counter, restore=path).call("add", 0) == 12


def test_arrays_in_the_state_move_with_it_and_mapped_ones_stay_shared(pair):
    runtime = pair()
    table, row = shared_array(runtime, TABLE), runtime.zeros(1, mapped=True)
    state = {"table": table, "inner": {"row": row, "unset": None}}
    kernel = runtime.launch(archive, device=0, instances=2, state=state)
    kernel.migrate(1)
    table[...] = 0
    kernel[1].call("bump", 3)
    assert (kernel[0].call("sum"), row.read()[0]) == (TABLE.sum(), 3)
    assert kernel[0].snapshot()["table"].device == 1
    kernel.migrate(0)
    eventually(lambda: runtime.memory(device=1).buffers == 0)


@pytest.mark.parametrize("isolation", [None, "process"])
def test_callers_see_only_a_pause(pair, mode, isolation):
    kernel, total = pair(isolation=isolation).launch(counter, mode=mode, capacity=16, threads=32), 0
    with shuttling(kernel) as moves:
        while len(moves) < 12:
            futures = [kernel.submit("add", 1) for _ in range(40)]
            replies = [future.result(PATIENCE) for future in futures]
            replies += [*kernel.map("add", np.ones(600, "i8"), timeout=PATIENCE)]
            assert replies == list(range(total + 1, total + 641))
            kernel.update({"total": (total := total + 1000)})
            assert kernel.snapshot() == {"total": total}
    assert kernel.status().failed == 0


@pytest.mark.parametrize("peer_access", [True, False])
def test_both_ends_of_a_busy_route_can_migrate(pair, peer_access):
    runtime, count = pair(peer_access=peer_access), 0
    source, sink = runtime.launch(fanner, capacity=64), runtime.launch(orderly)
    runtime.connect(source, "out", sink, "take")
    with shuttling(source, sink) as moves:
        while len(moves) < 16:
            source.send("on", count, timeout=PATIENCE)
            count += 1
    runtime.drain(timeout=PATIENCE)
    assert sink.snapshot() == {"next": count, "wrong": 0}


def test_no_request_takes_an_array_to_the_wrong_device(pair):
    runtime = pair()
    kernel = runtime.launch(summer, device=0, active=False, threads=32, capacity=16)
    buffers = [runtime.array([device], "f4", device=device) for device in runtime.devices]
    future = kernel.submit("sum", buffers[0])
    with pytest.raises(rk.LaunchError, match="messages with Tensors"):
        kernel.migrate(1)
    kernel.activate()
    assert (future.result(PATIENCE), kernel.device) == (0, 0)

    with runtime.profile() as profile, shuttling(kernel) as moves:
        sent = []
        while len(moves) < 12:
            for buffer in buffers:
                with contextlib.suppress(rk.MessageError):
                    sent.append(kernel.submit("sum", buffer))
    ran_on = profile._result.timeline.runs["device"].tolist()
    assert ran_on == [future.result(PATIENCE) for future in sent][: len(ran_on)]
    assert set(ran_on) == {0, 1}


def test_a_migration_that_fails_leaves_the_kernel_where_it_was(pair, monkeypatch):
    runtime = pair()
    kernel = runtime.launch(spinner, device=0)
    for device in (1, 0):  # On a GPU, loading its code later would wait for the handler.
        kernel.migrate(device)
    slow = kernel.submit("spin", 3_000_000_000)
    eventually(lambda: kernel.status().resident)
    time.sleep(0.5)  # To be resident is not yet to have taken the message.
    with pytest.raises(rk.KernelTimeoutError, match="no migration"):
        kernel.migrate(1, timeout=0)

    def refuse(*_):
        raise rk.LaunchError("no room")

    with monkeypatch.context() as patch:
        patch.setattr(runtime._devices.pools[1].backend, "_admit", refuse)
        with pytest.raises(rk.LaunchError, match=r"cannot migrate .*no room"):
            kernel.migrate(1)
    assert (slow.result(PATIENCE) > 0, kernel.call("spin", 1) > 0, kernel.device) == (True, True, 0)


def test_a_restart_puts_each_kernel_back_on_its_own_device(pair):
    runtime = pair(isolation="process", peer_access=False)
    source, sink = runtime.launch(forwarder, device=0), runtime.launch(counter, device=0)
    runtime.connect(source, "out", sink, "add")
    sink.migrate(1)
    kill(runtime, sink)
    source.call("on", 4)
    assert (sink.snapshot(), source.device, sink.device) == ({"total": 4}, 0, 1)


def test_a_pause_covers_every_device(pair):
    runtime = pair()
    kernels = [runtime.launch(counter, idle=None) for _ in runtime.devices]
    with runtime.paused():
        futures = [kernel.submit("add", 1) for kernel in kernels]
        assert not any(kernel.status().resident for kernel in kernels)
    assert [future.result(PATIENCE) for future in futures] == [1, 1]


def test_a_pauses_timeout_is_for_all_devices_together(pair):
    runtime = pair()
    kernels = [runtime.launch(spinner, device=device, idle=None) for device in (0, 1)]
    for kernel in kernels:
        kernel.call("spin", 0)
    futures = [kernel.submit("spin", n * 700_000_000) for n, kernel in enumerate(kernels, 1)]
    time.sleep(0.1)
    with pytest.raises(rk.KernelTimeoutError, match=r"within 0\.9 s in all"):
        runtime.paused(timeout=0.9).__enter__()
    for kernel, future in zip(kernels, futures, strict=True):
        future.result(PATIENCE)
        kernel.call("spin", 0, timeout=PATIENCE)


def test_a_migration_waits_for_a_terminated_sender_that_is_still_at_work(pair):
    runtime = pair()
    source, sink = runtime.launch(spinner, device=0), runtime.launch(spinner, device=0)
    runtime.connect(source, "out", sink, "spin")
    sink.migrate(1), sink.migrate(0)  # On a GPU, loading its code would wait for the sender.
    source.call("spin", 0)
    source.send("pass_on", 300_000_000)
    time.sleep(0.1)
    source.terminate(drain=False, timeout=0)
    sink.migrate(1)
    runtime.drain(timeout=PATIENCE)
    eventually(lambda: source._life.memory.vacated)
    assert sink.status().queued == 0


def test_a_restart_in_a_migration_lets_no_old_address_through(pair):
    runtime = pair(isolation="process")
    actor = rk.Actor({**summer.handlers, "spin": spinner.handlers["spin"]})
    kernel, buffer = runtime.launch(actor, device=0), runtime.array([1], "f4")
    kernel.submit("spin", 10**12)
    with ThreadPoolExecutor() as pool:
        moving = pool.submit(kernel.migrate, 1)
        time.sleep(0.3)
        calling = pool.submit(kernel.call, "sum", buffer)
        time.sleep(0.05)
        kill(runtime, kernel)
    assert isinstance(calling.exception(), rk.MessageError | rk.DeviceFaultError)
    assert moving.exception() is None or isinstance(moving.exception(), rk.DeviceFaultError)
    assert kernel.call("sum", runtime.array([2], "f4", mapped=True)) == 2
    assert (kernel.status().restarts, kernel.status().handled) == (1, 1)


def test_a_kernel_with_a_route_to_a_terminated_one_can_migrate_after_a_restart(pair):
    runtime = pair(isolation="process")
    source, sink = runtime.launch(forwarder, device=0), runtime.launch(counter)
    runtime.connect(source, "out", sink, "add")
    sink.terminate()
    kill(runtime, source)
    source.migrate(1)
    source.call("on", 3)
    assert [letter.value for letter in runtime.dead_letters()] == [3]


def test_a_profile_gives_back_the_memory_of_kernels_that_move_or_end(pair):
    runtime = pair()
    with runtime.profile(max_events=5) as profile:
        kernel = runtime.launch(counter, device=0)
        for _ in range(10):
            kernel.migrate(1 - kernel.device)
            kernel.call("add", 1)
        kernel.terminate()
        assert [pool.scratch.usage().buffers for pool in runtime._devices.pools.values()] == [0, 0]
    assert len(profile._result.timeline.runs) + len(profile.leases) == 5
