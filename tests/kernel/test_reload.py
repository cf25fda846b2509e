import threading

import numpy as np
import pytest
from helpers import PATIENCE

import ringkernel as rk


def adder(factor, *, extra=None, request="i8", **options):
    handlers = {
        "add": rk.Handler(
            f"reply = state.total += {factor} * request;", request=request, reply="i8"
        ),
        "factor": rk.Handler(f"reply = {factor};", reply="i4"),
    }
    return rk.Actor(handlers | (extra or {}), **{"state": [("total", "i8")]} | options)


def test_state_and_queued_messages_survive_new_code(launch):
    kernel = launch(adder(1))
    before = [kernel.submit("add", 1) for _ in range(3)]
    kernel.reload(adder(10))
    assert [future.result(0) for future in before] == [1, 2, 3]
    kernel.deactivate()
    queued = kernel.submit("add", 1)
    backwards = rk.Actor(dict(reversed(adder(100).handlers.items())), state=[("total", "i8")])
    kernel.reload(backwards)
    assert not queued.done()
    kernel.activate()
    assert (queued.result(PATIENCE), kernel.map("add", [1, 1]).tolist()) == (103, [203, 303])
    assert kernel.actor.handlers["factor"].body == "reply = 100;"


def test_the_old_suspend_and_the_new_resume_run(launch):
    def cached(step):
        return rk.Actor(
            {"next": rk.Handler(f"reply = shared[0] += {step};", reply="i4")},
            state=[("saved", "i4")],
            shared=("i4", step * 1000),
            resume="if (ctx.leader()) shared[0] = state.saved;",
            suspend="if (ctx.leader()) state.saved = shared[0];",
        )

    kernel = launch(cached(1), threads=32)
    assert kernel.call("next") == 1
    kernel.reload(cached(20))
    assert kernel.call("next") == 21


def test_a_reload_that_fails_leaves_the_old_code_running(runtime):
    kernel = runtime.launch(adder(1))
    for actor, error, complaint in [
        (adder("oops"), rk.CompileError, "oops"),
        (adder(2, request="i4"), rk.LaunchError, "handler 'add' is .*int64.* and .*int32"),
        (adder(2, state=[("total", "f8")]), rk.LaunchError, "the state is"),
        (adder(2, extra={"new": rk.Handler("")}), rk.LaunchError, "'new' is absent in the old"),
        (adder(2, emits={"x": "i4"}), rk.LaunchError, "the emit 'x'"),
        (adder(2, shared=("u1", 10**6)), rk.LaunchError, "shared memory"),
        ("echo", TypeError, "an Actor"),
    ]:
        with pytest.raises(error, match=complaint):
            kernel.reload(actor)
        assert kernel.call("factor") == 1
    kernel.terminate()
    with pytest.raises(rk.KernelTerminatedError):
        kernel.reload(adder(1))


def test_no_message_is_lost_to_reloads_under_traffic(launch):
    kernel, stop, totals = launch(adder(1)), threading.Event(), [0]

    def keep_adding():
        while not stop.is_set():
            totals.extend([f.result(PATIENCE) for f in [kernel.submit("add", 1) for _ in range(9)]])

    sender = threading.Thread(target=keep_adding)
    sender.start()
    try:
        for factor in (10, 1) * 4:
            kernel.reload(adder(factor))
            assert kernel.call("factor") == factor
    finally:
        stop.set()
        sender.join()
    assert set(np.diff(totals)) == {1, 10}
    assert kernel.snapshot()["total"] == totals[-1]


def test_a_job_can_gain_phases(runtime):
    def job(count):
        phases = {
            f"p{n}": rk.Phase(
                f"if (ctx.leader()) reply = part.x{n} = {n};", reduces={f"x{n}": ("sum", "i8")}
            )
            for n in range(count)
        }
        return rk.Actor({"run": rk.Job(phases, reply="i4")})

    kernel = runtime.launch(job(1), threads=32)
    kernel.reload(job(32))
    assert (kernel.call("run"), len(kernel.phase_times("run"))) == (31, 32)
