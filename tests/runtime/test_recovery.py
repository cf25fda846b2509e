import asyncio
import contextlib
import gc
import os
import signal
import threading
import time

import numpy as np
import pytest
from actors import FILL, TABLE, archive, counter, forwarder, spinner, summer
from helpers import (
    PATIENCE,
    child_of,
    eventually,
    finish,
    freeze,
    is_running,
    kill,
    run_python,
    shared_array,
    start_python,
)
from nn_helpers import assert_close, mlp, mlp_weights, run_mlp

import ringkernel as rk


@pytest.fixture
def isolate(backend):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            rk.Runtime(backend, isolation="process", **options)
        )


def test_all_that_a_runtime_does_works_through_a_child(isolate, mode):
    runtime, weights = isolate(), mlp_weights(0, 4, 8, 2)
    kernel = runtime.launch(counter, mode=mode, state={"total": 5})
    assert kernel.map("add", np.ones(1000, "i8")).tolist() == list(range(6, 1006))
    kernel.update({"total": 1})
    assert (kernel.call("tick", 1), kernel.receive(PATIENCE)) == (1, ("tick", 1))
    kernel.reload(
        rk.Actor(counter.handlers, state=counter.state, emits=counter.emits, preamble=" ")
    )
    assert kernel.snapshot() == {"total": 2}
    network = runtime.launch(mlp(weights), mode=mode)
    assert_close(network.call("forward", np.ones(4)), run_mlp(weights, np.ones(4)))

    values = np.random.default_rng(0).normal(size=3 << 20).astype("f4")
    buffer, small = runtime.array(values), runtime.array(values[:64], mapped=True)
    np.testing.assert_array_equal(buffer.read(), values)
    with runtime.profile() as profile:
        rk.ops.launch(runtime, rk.ops.relu(small, out=small))
        runtime.load(FILL).function("fill")(rk.LaunchConfig(1, 32), small)
        kernel.call("add", 1)
    np.testing.assert_array_equal(np.from_dlpack(small), [1] * 32 + [*values[32:64].clip(0)])
    assert (profile.launches["device_seconds"] > 0).tolist() == [True, True]
    assert profile.messages["handled"][0] > 0
    with pytest.raises(rk.CompileError, match="nonsense"):
        runtime.launch(rk.Actor({"h": rk.Handler("nonsense;")}))
    with pytest.raises(MemoryError):
        runtime.zeros(2**60, "u1")
    buffer.free()
    runtime.trim()
    assert (runtime.memory().spare_bytes, kernel.status().restarts) == (0, 0)


def test_the_parent_never_loads_the_driver(backend):
    code = """
        with rk.Runtime(isolation="process") as runtime:
            assert runtime.launch(counter, lease=None).call("add", 2) == 2
        print("libcuda" in open("/proc/self/maps").read())
    """
    assert run_python(code, backend) == "False\n"


def test_a_fault_fails_what_is_in_flight_and_goes_back_to_the_checkpoint(isolate, mode, tmp_path):
    runtime = isolate()
    kernel, other = (runtime.launch(counter, name=n, mode=mode, state={"total": 7}) for n in "ab")
    kernel.call("add", 3)
    kernel.checkpoint(tmp_path / "state")
    for each in (kernel, kernel, other):
        each.call("add", 100)
    kernel.call("tick", 2)
    other.deactivate()
    queued = other.submit("add", 1)
    kernel.deactivate()
    futures = [kernel.submit("trap"), kernel.submit("add", 1)]
    kernel.activate()
    for future in futures:
        with pytest.raises(rk.DeviceFaultError, match=r"faulted.*lacks 3 handled messages"):
            future.result(PATIENCE)
    with pytest.raises(rk.DeviceFaultError, match=r"lacks 1 handled message$"):
        queued.result(PATIENCE)
    # Whatever comes next waits for the restart.
    assert kernel.snapshot() == {"total": 10}
    assert (kernel.call("add", 1), other.snapshot()) == (11, {"total": 7})
    status = kernel.status()
    assert (status.state, status.restarts, status.lost, status.failed) == ("active", 1, 3, 2)
    assert (other.status().state, other.status().lost) == ("deactivated", 1)
    kernel.call("tick", 1)
    assert [kernel.receive(PATIENCE)[1] for _ in range(3)] == [210, 211, 11]

    kill(runtime, kernel)
    assert (kernel.call("add", 0), kernel.status().lost) == (10, 5)


def test_an_illegal_address_is_survived(isolate):
    kernel = isolate().launch(counter, state={"total": 4})
    kernel.send("poke", 8)
    eventually(lambda: kernel.status().restarts == 1)
    assert asyncio.run(kernel.acall("add", 1, timeout=PATIENCE)) == 5


def test_a_handler_that_never_returns_is_ended(isolate):
    runtime = isolate(stall_timeout=0.5)
    kernel = runtime.launch(counter, name="k")
    with pytest.raises(rk.DeviceFaultError, match=r"kernel 'k' stalled for 0\.5 s"):
        kernel.call("sleep", 1e6, timeout=PATIENCE)
    assert kernel.call("add", 1, timeout=PATIENCE) == 1


def test_a_child_that_has_stopped_is_replaced(isolate):
    runtime = isolate(stall_timeout=0.5)
    freeze(stopped := child_of(runtime))
    with pytest.raises(rk.DeviceFaultError, match="stalled"):
        runtime.zeros(1)
    assert (runtime.zeros(1).read(), is_running(stopped)) == (0, False)


def test_no_message_is_repeated_or_lost_in_silence_when_the_child_is_killed(isolate):
    runtime = isolate(max_restarts=10)
    kernel, stop = runtime.launch(counter, checkpoint_every=0.01, capacity=8), threading.Event()
    replies, failures = [], []

    def add():
        while not stop.is_set():
            for future in [kernel.submit("add", 1) for _ in range(5)]:
                error = future.exception(PATIENCE)
                failures.append(error) if error else replies.append(future.result())

    senders = [threading.Thread(target=add) for _ in range(2)]
    for sender in senders:
        sender.start()
    try:
        for _ in range(3):
            goal = len(replies) + 200
            eventually(lambda goal=goal: kernel._life.restarts.fallback.handled > goal)
            kill(runtime, kernel)
    finally:
        stop.set()
        for sender in senders:
            sender.join(PATIENCE)
    status = kernel.status()
    assert all(isinstance(error, rk.DeviceFaultError) for error in failures)
    assert (status.handled, status.failed, status.restarts) == (len(replies), len(failures), 3)
    assert 600 < kernel.call("add", 0) == len(replies) - status.lost


def test_instances_tensors_routes_and_printing_come_back(isolate, capsys, tmp_path):
    runtime = isolate()
    store = runtime.launch(archive, instances=2, state={"table": runtime.array(TABLE)})
    source, sink, talker = map(runtime.launch, (forwarder, counter, summer))
    runtime.connect(source, "out", sink, "add")
    source.call("on", 1)
    sink.checkpoint(tmp_path / "sink")
    sink.deactivate()
    source.call("on", 10)
    kill(runtime, store)
    assert store.broadcast("sum").tolist() == [TABLE.sum()] * 2
    sink.activate()
    source.call("on", 100)
    assert (sink.snapshot()["total"], sink.status().failed) == (101, 1)
    talker.call("sum", runtime.array([-1], "f4"))
    talker.terminate()
    assert capsys.readouterr().out == "below\n"


def test_arrays_of_the_parent_and_buffers_from_before_a_restart_are_refused(isolate):
    runtime = isolate()
    kernel, module = runtime.launch(summer), runtime.load(FILL)
    old, mapped = runtime.array([1, 2], "f4"), runtime.array([3], "f4", mapped=True)
    assert kernel.call("sum", old) == 3
    with pytest.raises(rk.MessageError, match=r"the request .* another process owns the device"):
        kernel.call("sum", shared_array(runtime, np.ones(2, "f4")))
    with pytest.raises(BufferError, match="process that owns the device"):
        old.__dlpack__()
    kill(runtime, kernel)
    for use in (lambda: kernel.call("sum", old), lambda: kernel.call("sum", mapped), old.read):
        with pytest.raises(rk.MessageError, match=r"before a restart.*was killed"):
            use()
    with pytest.raises(rk.DeviceFaultError, match="was killed"):
        module.function("fill")
    assert kernel.call("sum", runtime.array(mapped.read())) == 3


def test_the_budget_of_restarts_runs_out(isolate):
    runtime = isolate(max_restarts=1)
    kernel = runtime.launch(counter)
    with pytest.raises(rk.DeviceFaultError, match="being restarted"):
        kernel.call("trap")
    with pytest.raises(rk.DeviceFaultError, match="used its 1 restarts within 60 s"):
        kernel.call("trap")
    for use in (kernel.snapshot, lambda: kernel.send("add", 1), lambda: runtime.launch(counter)):
        with pytest.raises(rk.DeviceFaultError, match="used its 1 restarts"):
            use()
    assert kernel.status().state == "faulted"
    eventually(lambda: not is_running(child_of(runtime)))


def test_restarts_outside_the_window_do_not_count(isolate):
    runtime = isolate(max_restarts=1, restart_window=0.01)
    kernel = runtime.launch(counter)
    for _ in range(2):
        kill(runtime, kernel)
        assert kernel.call("add", 1) == 1
        time.sleep(0.02)


def test_a_profile_follows_a_kernel_through_a_restart(isolate):
    runtime = isolate()
    kernel = runtime.launch(counter)
    with runtime.profile() as profile:
        kernel.call("add", 1)
        kill(runtime, kernel)
        kernel.call("add", 1)
    assert np.isnan(profile.messages["handled"]).tolist() == [True, False]
    assert profile.dropped == {"traces that the device could not give": 1}


def test_the_child_ends_with_its_runtime_and_with_its_parent(backend):
    runtime = rk.Runtime(backend, isolation="process")
    kernel, child = runtime.launch(counter), child_of(runtime)
    del runtime
    gc.collect()
    assert kernel.call("add", 1) == 1
    kernel.terminate()
    eventually(lambda: not is_running(child))

    code = """
        import os
        runtime = rk.Runtime(isolation="process")
        runtime.launch(counter, name="k", lease=None).send("sleep", 1e6)
        eventually(lambda: runtime._supervisor._spare)
        if not (forked := os.fork()):  # It has every socket open.
            os.close(1), os.close(2), time.sleep(PATIENCE), os._exit(0)
        print(forked, runtime._supervisor.child.pid, runtime._supervisor._spare.pid)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    forked, *children = map(int, finish(start_python(code, backend), -signal.SIGKILL)[0].split())
    try:
        eventually(lambda: not any(map(is_running, children)))
        assert is_running(forked)
    finally:
        os.kill(forked, signal.SIGKILL)


def test_checkpoints_at_intervals_reach_a_file_with_no_isolation(runtime, tmp_path):
    kernel = runtime.launch(counter, checkpoint_every=0.01, checkpoint_to=(path := tmp_path / "k"))

    def stored():
        return path.exists() and runtime.launch(counter, restore=path).call("add", 0)

    kernel.call("add", 5)
    eventually(lambda: stored() == 5)
    kernel.update({"total": 9})
    eventually(lambda: stored() == 9)


def test_bad_options_are_refused(runtime, tmp_path):
    for options, words in [
        ({"checkpoint_every": 1}, "needs checkpoint_to, or isolation"),
        ({"checkpoint_every": 0, "checkpoint_to": tmp_path / "k"}, "over 0 seconds"),
        ({"checkpoint_every": 1, "checkpoint_to": tmp_path / "no" / "k"}, "can be written"),
        ({"checkpoint_to": tmp_path / "k"}, "needs checkpoint_every"),
    ]:
        with pytest.raises(rk.LaunchError, match=words):
            runtime.launch(counter, **options)
    for options in ({"isolation": "thread"}, {"max_restarts": -1}, {"stall_timeout": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            rk.Runtime(runtime.backend, **options)
    with pytest.raises(rk.BackendUnavailableError, match="99"):
        rk.Runtime(runtime.backend, isolation="process", device=99)


def test_a_restart_does_not_wait_for_a_connect_that_waits_for_it(isolate):
    runtime = isolate()
    source, middle, sink = map(runtime.launch, (spinner, spinner, spinner))
    runtime.connect(source, "out", middle, "spin")
    middle.send("spin", 1)
    source.call("pass_on", 1_000_000_000)
    connecting = threading.Thread(target=runtime.connect, args=(middle, "out", sink, "spin"))
    connecting.start()
    eventually(lambda: middle._life.links.outlets)
    kill(runtime, sink)
    connecting.join(PATIENCE)
    middle.call("pass_on", 1, timeout=PATIENCE)
    eventually(lambda: sink.status().handled == 1)


@pytest.mark.parametrize("is_looked_at", [False, True], ids=["any time", "in the restart"])
def test_a_route_to_a_terminated_kernel_still_gives_dead_letters_after_a_restart(
    isolate, monkeypatch, is_looked_at
):
    runtime = isolate()
    source, sink = runtime.launch(forwarder), runtime.launch(counter)
    router = runtime._devices.router
    if is_looked_at:  # Only once the sender is back, when a value is still in the lost queue.
        sweep, renew = router.sweep, router.renew
        monkeypatch.setattr(router, "_watch", lambda: None)
        monkeypatch.setattr(router, "renew", lambda: (sweep(), renew()))
    runtime.connect(source, "out", sink, "add")
    sink.terminate()
    source.call("on", 1)
    kill(runtime, source)
    source.call("on", 2)
    assert [letter.value for letter in runtime.dead_letters()][-1:] == [2]


def test_a_restart_keeps_the_code_and_leaks_no_files(isolate, tmp_path):
    (header := tmp_path / "answer.h").write_text("#define ANSWER 2")
    handlers = {"ask": rk.Handler("reply = ANSWER;", reply="i4")}
    runtime, files = isolate(max_restarts=9), []
    kernel = runtime.launch(
        rk.Actor(handlers, preamble='#include "answer.h"', include_dirs=tmp_path)
    )
    header.unlink()
    for _ in range(5):
        kill(runtime, kernel)
        assert kernel.call("ask") == 2
        eventually(lambda: runtime._supervisor._spare)
        gc.collect()
        files.append(len(os.listdir("/proc/self/fd")))
    assert files[-1] <= files[0] + 4  # A watchdog may not have seen its child's end yet.


def test_a_kernel_that_cannot_be_restored_takes_no_other_with_it(isolate):
    runtime = isolate()
    kernel, other = (
        runtime.launch(archive, state={"table": runtime.array(TABLE)}),
        runtime.launch(counter),
    )
    kernel._life.restarts.fallback.stretches.clear()
    kill(runtime, other)
    assert other.call("add", 1) == 1
    with pytest.raises(rk.DeviceFaultError, match="could not be restored"):
        kernel.call("sum")


def test_what_is_lost_is_counted_through_a_map_and_updates(isolate):
    runtime = isolate()
    kernel, covered = runtime.launch(counter), []

    def save(_):
        covered.append((kernel.checkpoint(), kernel.snapshot()["total"]))

    kernel.map("add", np.ones(1000, "i8"), progress=save)
    assert [handled for handled, _ in covered] == [total for _, total in covered]
    kernel.update({"total": 0})
    with pytest.raises(rk.DeviceFaultError, match="lacks 0 handled messages and 1 update"):
        kernel.call("trap")
    with pytest.raises(rk.DeviceFaultError, match="was killed"):
        kernel.map("add", np.ones(10**6, "i8"), progress=lambda _: kill(runtime, kernel))


def test_a_timeout_that_passes_during_a_restart_is_a_timeout(isolate, monkeypatch):
    runtime, go_on = isolate(), threading.Event()
    kernel, x = runtime.launch(counter), runtime.zeros(4)
    restart = runtime._supervisor._restart
    monkeypatch.setattr(
        runtime._supervisor, "_restart", lambda lives: go_on.wait(PATIENCE) and restart(lives)
    )
    kill(runtime, kernel)
    for wait in (
        lambda: rk.ops.launch(runtime, rk.ops.relu(x, x), timeout=0.02),
        lambda: kernel.call("add", 1, timeout=0.02),
        lambda: kernel.map("add", [1], timeout=0.02),
        lambda: kernel.snapshot(timeout=0.02),
        lambda: kernel.migrate(0, timeout=0.02),
    ):
        with pytest.raises(rk.KernelTimeoutError, match="restart"):
            wait()
    go_on.set()
    assert kernel.call("add", 1) == 1


def test_at_exit_an_isolated_kernel_finishes_what_it_has_accepted(backend):
    code = """
        kernel = rk.Runtime(isolation="process").launch(counter)
        kernel.send("sleep", 0.1), kernel.send("add", 1)
    """
    assert finish(start_python(code, backend)) == ("", "")


def test_ctrl_c_at_the_terminal_reaches_only_the_parent(backend):
    code = """
        import os
        os.setpgid(0, 0)
        kernel = rk.Runtime(isolation="process").launch(counter, state={"total": 1})
        with pytest.raises(KeyboardInterrupt):
            os.killpg(0, signal.SIGINT), time.sleep(PATIENCE)
        print(kernel.call("add", 1), kernel.status().restarts)
    """
    assert finish(start_python(code, backend)) == ("2 0\n", "")
