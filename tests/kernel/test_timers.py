"""Handlers that run by the device's clock."""

import gc
import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from actors import adder, counter
from helpers import PATIENCE, eventually, kill, run_python

import ringkernel as rk

ROOM = 4096


def stamp(state, ctx):
    if state.count < len(state.times):
        state.times[state.count] = ctx.now()
    state.count += 1


def control(state):
    state.level += (state.io[0] - state.level) // 2 + (state.io[0] > state.level)
    state.io[1] = state.level


def linger(state, ctx):
    until = ctx.now() + state.nanoseconds
    while ctx.now() < until:
        pass
    state.count += 1


ticker = rk.Actor(
    state=[
        *((name, "i8") for name in ("count", "level", "nanoseconds", "ahead", "behind")),
        ("times", "i8", ROOM),
        ("io", rk.Tensor("i8", 1)),
    ],
    emits={"tick": "i8"},
    sends={"out": "i8"},
    handlers={
        "stamp": rk.Handler(stamp),
        "control": rk.Handler(control),
        "linger": rk.Handler(linger),
        "read": rk.Handler("reply = state.count;", reply="i8"),
        "take": rk.Handler("state.level += request;", request="i8"),
        "tell": rk.Handler("send.out(++state.count);"),
        "shout": rk.Handler("emit.tick(state.count++);"),
        "fail": rk.Handler("if (++state.count % 2) ctx.fail(7);"),
        "steps": rk.Handler(
            """
            if (!ctx.resumed_at()) ++state.ahead;
            for (auto step = ctx.resumed_at(); step < 20; ++step) {
              for (const auto until = ctx.now() + 100'000; ctx.now() < until;) {}
              ++state.count;
              if (ctx.give_way(step + 1)) return;
            }
            ++state.behind;
            """
        ),
    },
)
tally = rk.Actor(
    {"count": rk.Handler("reply = ++state.count;", reply="i8")}, state=[("count", "i8")]
)


def wait_for_runs(timer, count):
    goal = timer.runs + count
    eventually(lambda: timer.runs >= goal)


def test_runs_keep_to_their_ticks_across_leases(launch):
    kernel, period = launch(ticker, lease=0.002), 1e9 / 3000
    with kernel.every(1 / 3000, "stamp") as timer:
        wait_for_runs(timer, 300)
    state = kernel.snapshot()
    assert (state["count"], timer.failed, timer.error) == (timer.runs, 0, None)
    assert kernel.status().launches > 10
    assert kernel.status().handled == 0

    # The clock on the device says which tick the last run was for.
    table = kernel._life.memory.read(rk._native.WIRE["kTimersAt"], 8)
    times = state["times"][: timer.runs] - np.frombuffer(table, "i8")[0]
    ticks = (times + 1) // period
    assert (ticks >= np.arange(1, len(ticks) + 1)).all()
    assert (ticks[2:] > ticks[:-2]).all()  # No burst makes up for lost time.
    assert timer.runs > ROOM or ticks[-2] <= timer.runs + timer.overruns <= ticks[-1] + 1


def test_a_pause_is_counted_as_overruns_and_not_made_up_for(runtime, launch):
    kernel = launch(ticker)
    timer = kernel.every(0.01, "stamp")
    wait_for_runs(timer, 2)
    kernel.deactivate()
    runs, overruns = timer.runs, timer.overruns
    time.sleep(0.3)
    assert (timer.runs, kernel.status().resident, timer.running) == (runs, False, True)
    kernel.activate()
    wait_for_runs(timer, 4)
    timer.stop()
    assert timer.overruns >= overruns + 28
    assert np.ptp(kernel.snapshot()["times"][runs : runs + 4]) > 0.01e9


def test_a_timer_keeps_its_kernel_from_parking_until_it_is_stopped(launch):
    kernel = launch(ticker, idle=0.001)
    eventually(lambda: not kernel.status().resident)
    timer = kernel.every(3600, "stamp")
    launches = kernel.status().launches
    eventually(lambda: kernel.status().launches > launches + 5)
    assert (
        repr(timer)
        == f"<Periodic 'stamp' of kernel {kernel.name!r} every 3600 s, 0 runs, 0 overruns>"
    )
    timer.stop()
    timer.stop()
    assert (timer.running, timer.runs, timer.seconds, timer.handler) == (False, 0, 3600, "stamp")

    def has_parked():
        launches = kernel.status().launches
        time.sleep(0.05)
        return (kernel.status().launches, kernel.status().resident) == (launches, False)

    eventually(has_parked)


def test_a_control_loop_follows_a_mapped_buffer(runtime, launch):
    io = runtime.zeros(2, "i8", mapped=True)
    kernel, words = launch(ticker, state={"io": io}), np.asarray(io)
    kernel.every(0.0002, "control")
    gc.collect()  # Its handle need not be kept.
    for goal in (1000, 5, 77):
        words[0] = goal
        eventually(lambda: words[1] == goal)  # noqa: B023
    assert kernel.status().handled == 0


def test_a_timer_sends_to_other_kernels_and_is_pushed_back(runtime, launch):
    sender, receiver = launch(ticker), launch(adder, active=False)
    runtime.connect(sender, "out", receiver, "take")
    timer = sender.every(0.0001, "tell")
    eventually(lambda: receiver.status().queued == 256)
    time.sleep(0.05)
    assert (timer.runs, sender.call("read")) == (256, 256)
    receiver.activate()
    wait_for_runs(timer, 300)
    timer.stop()
    runtime.drain(timeout=PATIENCE)
    assert receiver.snapshot()["total"] == timer.runs * (timer.runs + 1) // 2
    assert timer.overruns > 400


def test_a_timer_emits(launch):
    kernel = launch(ticker)
    with kernel.every(0.001, "shout"):
        assert [kernel.receive(PATIENCE) for _ in range(20)] == [("tick", n) for n in range(20)]


@pytest.mark.parametrize("lease", [0.0005, 0.1])
def test_a_handler_that_outlasts_its_period_shuts_nobody_out(runtime, launch, lease):
    kernel, sender = launch(ticker, state={"nanoseconds": 1_000_000}, lease=lease), launch(ticker)
    runtime.connect(sender, "out", kernel, "take")
    slow, other = kernel.every(1e-5, "linger"), kernel.every(1e-5, "stamp")
    for _ in range(5):
        sender.send("tell")
        kernel.call("take", 100, timeout=PATIENCE)
    wait_for_runs(slow, 3)
    wait_for_runs(other, 3)
    assert kernel.snapshot(["level"], timeout=PATIENCE)["level"] >= 500
    runtime.drain(timeout=PATIENCE)
    assert kernel.snapshot(["level"])["level"] == 515
    slow.stop()
    assert slow.overruns > 50 * (slow.runs - 2)


def test_a_run_that_gives_way_is_finished_before_anything_else(launch):
    kernel = launch(ticker, lease=0.0005)
    with kernel.every(0.001, "steps") as timer:
        for _ in range(10):
            wait_for_runs(timer, 1)
            state = kernel.snapshot(["count", "ahead", "behind"])
            assert 20 * state["ahead"] == 20 * state["behind"] == state["count"]
            assert kernel.call("read") % 20 == 0
    assert kernel.call("read") == 20 * timer.runs


@pytest.mark.parametrize("sync", ["cooperative", "software", "launches"])
def test_a_job_runs_on_a_timer(runtime, sync):
    phases = {
        "add": rk.Phase("for (int i : ctx.range(96)) state.values[i] += 1;"),
        "copy": rk.Phase("for (int i : ctx.range(96)) state.copies[i] = state.values[95 - i];"),
    }
    actor = rk.Actor({"job": rk.Job(phases)}, state=[("values", "i4", 96), ("copies", "i4", 96)])
    kernel = runtime.launch(actor, sync=sync, blocks=3, threads=32)
    with kernel.every(0.002, "job") as timer:
        wait_for_runs(timer, 5)
        kernel.call("job", timeout=PATIENCE)
        wait_for_runs(timer, 5)
    assert kernel.snapshot()["copies"].tolist() == [timer.runs + 1] * 96


def test_failed_runs_are_counted_and_logged_without_a_flood(launch, caplog):
    kernel = launch(ticker)
    with caplog.at_level(logging.ERROR, "ringkernel"), kernel.every(0.0002, "fail") as timer:
        eventually(lambda: "failed with code 7" in caplog.text)
        wait_for_runs(timer, 400)
    assert timer.failed == kernel.status().failed == (timer.runs + 1) // 2
    assert (type(timer.error), timer.error.code) == (rk.HandlerError, 7)
    assert f"{timer.failed:,} of the runs every 0.0002 s failed" in caplog.text
    assert len(caplog.records) <= timer.failed.bit_length() + 1


def test_each_instance_has_timers_of_its_own_up_to_the_limit(launch):
    kernel = launch(tally, instances=33, clock=True)
    timers = [kernel[n].every(0.001 + n / 5000, "count") for n in range(32)]
    with pytest.raises(rk.LaunchError, match="32 timers, which is the limit"):
        kernel[32].every(1, "count")
    wait_for_runs(timers[5], 3)
    timers[5].stop()
    timers.append(kernel[32].every(0.001, "count"))
    for timer in timers[::-1]:
        if timer.running:
            wait_for_runs(timer, 1)
        timer.stop()
    assert kernel.snapshot()["count"].tolist() == [timer.runs for timer in timers]
    with pytest.raises(rk.MessageError, match=r"kernel\[index\]"):
        kernel.every(1, "count")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("stamp", 1), TypeError, "seconds and then a handler"),
        ((True, "stamp"), TypeError, "not True"),
        ((0, "stamp"), ValueError, "from 1e-06"),
        ((float("nan"), "stamp"), ValueError, "not nan"),
        ((float("inf"), "stamp"), ValueError, "not inf"),
        ((1, "stomp"), rk.MessageError, "no handler 'stomp'"),
        ((1, "take"), rk.MessageError, "takes int64, and a timer has no request"),
    ],
)
def test_bad_arguments_start_nothing(arguments, error, words):
    with rk.Runtime("cpu") as runtime:
        kernel = runtime.launch(ticker)
        with pytest.raises(error, match=words):
            kernel.every(*arguments)
        eventually(lambda: not kernel.status().resident)


def test_counts_outlast_the_kernel(runtime, launch):
    kernel = launch(tally)
    timer = kernel.every(0.001, "count")
    del kernel
    gc.collect()
    wait_for_runs(timer, 5)
    runtime.get_kernel(*runtime.list_kernels()).terminate()
    runs = timer.runs
    launch(tally).every(0.0001, "count")  # This one gets the same memory.
    time.sleep(0.02)
    timer.stop()
    assert (timer.runs, timer.running) == (runs, False)
    assert runs >= 5
    with pytest.raises(rk.KernelTerminatedError):
        timer._owner.every(1, "count")


def test_a_timer_goes_on_through_a_reload_and_a_migration(backend, monkeypatch):
    if backend == "cuda" and rk.cuda_device_count() == 1:
        monkeypatch.setenv("RINGKERNEL_GPUS", "0,0")
    falling = rk.Actor(
        {"count": rk.Handler("reply = --state.count;", reply="i8")}, state=tally.state
    )
    with rk.Runtime(backend, devices=[0, 1]) as runtime:
        kernel = runtime.launch(tally, device=0)
        with kernel.every(0.001, "count") as timer:
            wait_for_runs(timer, 5)
            kernel.migrate(1)
            wait_for_runs(timer, 5)
            kernel.deactivate()
            rising = timer.runs
            kernel.reload(falling)
            kernel.activate()
            wait_for_runs(timer, 5)
        assert kernel.snapshot()["count"] == rising - (timer.runs - rising)


def test_a_timer_goes_on_after_a_restart(backend):
    with rk.Runtime(backend, isolation="process") as runtime:
        kernel = runtime.launch(tally)
        with kernel.every(0.001, "count") as timer:
            wait_for_runs(timer, 20)
            kill(runtime, kernel)
            wait_for_runs(timer, 20)
        assert 19 <= kernel.snapshot()["count"] <= timer.runs - 20


def test_checkpoints_at_intervals_keep_up_with_a_timer(runtime, tmp_path):
    path = tmp_path / "state"
    kernel = runtime.launch(tally, checkpoint_every=0.01, checkpoint_to=path)
    eventually(path.exists)
    with kernel.every(0.001, "count") as timer:
        wait_for_runs(timer, 5)
    eventually(lambda: runtime.launch(tally, restore=path).snapshot()["count"] == timer.runs)


def test_a_profile_shows_each_run(runtime, launch):
    kernel = launch(ticker)
    with runtime.profile() as profile:
        for _ in range(2):
            with kernel.every(0.001, "stamp") as timer:
                wait_for_runs(timer, 5)
        runs = kernel.call("read")
    rows = profile.messages[["sender", "handler"]].tolist()
    assert sorted(rows) == [("a timer", "stamp")] * runs + [("host", "read")]
    assert "stamp" in str(profile)


def test_an_event_driven_kernel_needs_room_to_stay_for_a_timer(monkeypatch):
    with rk.Runtime("cpu") as runtime:
        eventually(lambda: not runtime._backend.residents.all())
        monkeypatch.setattr(runtime._backend, "multiprocessors", 1)
        kernel, other = runtime.launch(tally, mode="event"), runtime.launch(counter)
        with pytest.raises(rk.LaunchError, match=r"cannot stay for a timer.*1 other kernels"):
            kernel.every(0.001, "count")
        assert kernel.call("count") == 1
        other.terminate()
        with kernel.every(0.001, "count"), pytest.raises(rk.LaunchError, match="1 other kernels"):
            runtime.launch(counter)
        assert runtime.launch(counter).call("add", 1) == 1


def test_a_process_ends_with_a_timer_running(backend):
    printed = run_python(
        """
        from kernel.test_timers import tally, wait_for_runs

        wait_for_runs(rk.Runtime().launch(tally, name="k").every(0.001, "count"), 3)
        print("ran")
        """,
        backend,
    )
    assert printed == "ran\n"


def noting(digit, steps):
    """A handler that takes `steps` leases, and then adds its digit to the log."""
    return rk.Handler(
        f"""
        for (auto step = ctx.resumed_at(); step < {steps}; ++step) {{
          for (const auto until = ctx.now() + 600'000; ctx.now() < until;) {{}}
          if (step + 1 < {steps} && ctx.give_way(step + 1)) return;
        }}
        if (state.count < 100) state.log[state.count++] = {digit};
        """
    )


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("lease", [0.0005, 0.001, 0.1])
def test_a_slow_timer_and_a_backlog_of_slow_messages_take_turns(launch, lease, steps):
    handlers = {"run": noting(1, steps), "message": noting(2, steps)}
    actor = rk.Actor(handlers, state=[("count", "i4"), ("log", "i4", 100)])
    kernel = launch(actor, lease=lease, active=False)
    futures = [kernel.submit("message") for _ in range(8)]
    with kernel.every(1e-5, "run"):
        kernel.activate()
        futures[-1].result(PATIENCE)
    log = "".join(map(str, kernel.snapshot()["log"]))
    assert log.lstrip("1").startswith("21" * 7 + "2")


def test_a_timer_runs_between_jobs_that_take_a_launch_for_each_phase(runtime):
    job = rk.Job({"count": "if (ctx.leader()) ++state.jobs;"})
    look = rk.Handler("state.seen |= 1ull << state.jobs;")
    actor = rk.Actor({"job": job, "look": look}, state=[("jobs", "u8"), ("seen", "u8")])
    kernel = runtime.launch(actor, sync="launches", blocks=2, threads=32, active=False)
    futures = [kernel.submit("job") for _ in range(20)]
    with kernel.every(1e-6, "look"):
        kernel.activate()
        futures[-1].result(PATIENCE)
    assert f"{kernel.snapshot()['seen']:021b}"[1:-1] == "1" * 19


def test_a_stop_during_another_threads_terminate_is_the_end_of_the_runs(launch):
    kernel = launch(ticker, state={"nanoseconds": 20_000_000})
    timer = kernel.every(0.001, "stamp")
    for _ in range(10):
        kernel.send("linger")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kernel.terminate)
        eventually(lambda: kernel._life.is_closing or not timer.running)
        timer.stop()
        runs = timer.runs
        assert not timer.running
    assert timer.runs == runs


def test_a_run_that_never_returns_is_a_stall_even_with_no_lease(backend, caplog):
    with rk.Runtime(backend, isolation="process", stall_timeout=1.5) as runtime:
        kernel = runtime.launch(ticker, lease=None, state={"nanoseconds": 10**12})
        wait_for_runs(kernel.every(0.001, "stamp"), 5)
        with kernel.every(0.001, "linger"):
            eventually(lambda: kernel.status().restarts)
            kernel.terminate(drain=False, timeout=0)
    assert re.search(r"stalled.* and [\d,]+ runs of timers", caplog.text)
