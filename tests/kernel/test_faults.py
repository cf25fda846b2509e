"""A fault ends CUDA for its whole process, so each test has a process of its own."""

import pytest
from actors import counter
from helpers import eventually, finish, run_python, start_python


@pytest.mark.parametrize(
    ("message", "cause", "options"),
    [
        ("'poke', 8", "illegal", ""),
        ("'poke', 8", "illegal", "mode='event'"),
        ("'trap'", "trap|launch fail|illegal", "lease=None, idle=None"),
    ],
)
def test_a_fault_fails_every_waiter(backend, message, cause, options):
    run_python(
        f"""
        from concurrent.futures import ThreadPoolExecutor, wait

        with rk.Runtime() as runtime, ThreadPoolExecutor(3) as pool:
            kernel = runtime.launch(counter, name="k", active=False, capacity=4, {options})
            before = kernel.submit("add", 1)
            waiters = [kernel.submit({message}), kernel.submit("add", 1)]
            waiters += [pool.submit(kernel.receive), pool.submit(kernel.call, "add", 1)]
            eventually(lambda: kernel.status().queued == 4)
            waiters.append(pool.submit(kernel.call, "add", 1))
            kernel.activate()
            assert not wait(waiters, PATIENCE).not_done
            assert before.result() == 1
            later = [kernel.snapshot, lambda: kernel.send("add", 1)]
            for use in [waiter.result for waiter in waiters] + later:
                with pytest.raises(rk.DeviceFaultError, match="kernel 'k'.*({cause})"):
                    use()
            assert runtime.metrics()["k"].state == "faulted"
            if runtime.backend == "cuda":
                with pytest.raises(rk.DeviceFaultError, match="new process"):
                    runtime.launch(counter)
        """,
        backend,
    )


def test_a_handler_that_never_returns_stalls_and_the_process_still_exits(backend):
    process = start_python(
        """
        runtime = rk.Runtime()
        kernel, neighbour = runtime.launch(counter), runtime.launch(counter)
        stuck, behind = kernel.submit("sleep", 1e6), kernel.submit("add", 1)
        eventually(lambda: kernel.status().state == "stalled")
        with pytest.raises(rk.KernelTimeoutError, match="stalled.*has not returned"):
            kernel.call("add", 1, timeout=0.05)
        update = lambda timeout: kernel.update({}, timeout=timeout)
        for wait in (kernel.snapshot, kernel.deactivate, update):
            with pytest.raises(rk.KernelTimeoutError):
                wait(timeout=0.05)
        with pytest.raises(rk.KernelTimeoutError, match="did not leave"):
            runtime.paused(timeout=0.05).__enter__()
        if runtime.backend == "cuda":
            rk._device.cuda.context.LOAD_PATIENCE = 0.1
            with pytest.raises(rk.LaunchError, match="has not returned"):
                runtime.launch(amplifier)
        assert neighbour.call("add", 1, timeout=PATIENCE) == 1
        from concurrent.futures import ThreadPoolExecutor
        reading = ThreadPoolExecutor(1).submit(kernel.snapshot)
        time.sleep(0.05)
        kernel.terminate(timeout=0.1)
        assert isinstance(reading.exception(PATIENCE), rk.KernelTerminatedError)
        assert isinstance(behind.exception(0), rk.KernelTerminatedError)
        runtime.shutdown()
        print("done")
        """,
        backend,
    )
    assert finish(process)[0] == "done\n"


def test_a_process_exits_without_terminating_a_stuck_kernel(backend):
    code = "kernel = rk.Runtime().launch(counter); kernel.send('sleep', 1e6); time.sleep(0.05)"
    assert "terminated before it replied" in finish(start_python(code, backend))[1]


def test_a_slow_handler_is_stalled_only_until_it_returns(runtime):
    kernel = runtime.launch(counter)
    future = kernel.submit("sleep", 2)
    eventually(lambda: kernel.status().state == "stalled")
    future.result()
    eventually(lambda: kernel.status().state == "active")


def test_a_crash_outside_the_cpu_backend_is_still_a_crash():
    code = "rk.Runtime().launch(counter).call('add', 1); import ctypes; ctypes.string_at(8)"
    _, errors = finish(start_python(code, "cpu", PYTHONFAULTHANDLER="1"), returncode=-11)
    assert "Segmentation fault" in errors
