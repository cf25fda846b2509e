"""Signals, exit, fork and leaks. Each test has a process of its own."""

import signal
import sys

import pytest
from helpers import finish, run_python, start_python


def test_ctrl_c_interrupts_every_wait_and_leaves_the_kernel_usable(backend):
    run_python(
        """
        import os, signal, threading

        def interrupted(wait, *arguments):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                wait(*arguments)

        runtime = rk.Runtime()
        kernel = runtime.launch(counter, active=False, capacity=2)
        future = kernel.submit("add", 1)
        interrupted(kernel.call, "add", 10)  # Accepted, so it still counts.
        interrupted(kernel.call, "add", 100)
        interrupted(kernel.send, "add", 100)
        interrupted(future.result)
        interrupted(kernel.receive)
        kernel.activate()
        assert (future.result(), kernel.call("add", 0)) == (1, 11)

        pause = runtime.paused().__enter__
        for wait in (kernel.snapshot, kernel.terminate, pause, kernel.deactivate):
            kernel.send("sleep", 0.6)
            time.sleep(0.1)
            interrupted(wait)
            kernel.activate()
            assert kernel.call("add", 0, timeout=PATIENCE) == 11
        """,
        backend,
    )


BUSY = """
    import sys, threading
    lease = longest_lease(runtime := rk.Runtime())
    kernels = [runtime.launch(counter), runtime.launch(counter, lease=lease, idle=None)]
    asleep = runtime.launch(counter, active=False)

    def quietly(work):
        try:
            while True:
                work()
        except rk.KernelTerminatedError:
            pass

    for work in (lambda: kernels[0].call("add", 1), kernels[1].receive):
        threading.Thread(target=quietly, args=(work,), daemon=True).start()
    eventually(lambda: kernels[0].status().handled > 10)
"""


@pytest.mark.parametrize(
    ("ending", "returncode", "last_words"),
    [
        ("pass", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("1 / 0", 1, "ZeroDivisionError: division by zero"),
        ("asleep.send('add', 1)", 0, "the kernel was terminated before it replied"),
        ("[kernels[1].send('sleep', 0.2) for _ in range(1000)]", 0, "more such messages failed"),
    ],
)
def test_exit_with_live_kernels_is_clean(backend, ending, returncode, last_words):
    _, errors = finish(start_python(f"{BUSY}    {ending}", backend), returncode)
    assert errors.rstrip().endswith(last_words)
    assert last_words or not errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_process_with_live_kernels(backend, number):
    process = start_python(f"{BUSY}    print('ready'); asleep.receive()", backend)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    finish(process, -number)


def test_a_forked_child_gets_clear_errors_and_the_parent_goes_on(backend):
    run_python(
        """
        import gc, os, sys
        runtime = rk.Runtime()
        kernel = runtime.launch(counter, active=False)
        future = kernel.submit("add", 1)
        if (child := os.fork()) == 0:
            for use in (
                lambda: kernel.call("add", 5),
                lambda: kernel.send("add", 5),
                lambda: kernel.update({"total": 5}),
                *(future.result, future.done, kernel.receive, kernel.status, kernel.snapshot),
                *(kernel.activate, kernel.deactivate, kernel.terminate),
            ):
                with pytest.raises(rk.KernelTerminatedError, match="forked"):
                    use()
            with pytest.raises(rk.LaunchError, match="parent process"):
                runtime.launch(counter)
            if runtime.backend == "cuda":
                assert not rk.is_cuda_available()
                with pytest.raises(rk.BackendUnavailableError, match="spawn"):
                    rk.Runtime()
            else:
                assert rk.Runtime().launch(counter).call("add", 7) == 7
            runtime.shutdown()
            del runtime, kernel, future, use
            gc.collect()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        kernel.activate()
        assert (future.result(), kernel.call("add", 1)) == (1, 2)
        """,
        backend,
    )


def test_notebook_habits_leak_nothing(backend):
    run_python(
        """
        import gc, os, threading
        from ringkernel._device.select import select_backend

        def run_the_cell_again(runtime, turn):
            actor = rk.Actor(counter.handlers, state=counter.state, emits=counter.emits)
            runtime.launch(actor, name="same", replace=True).call("add", 1)
            runtime.launch(actor, capacity=1 + turn).submit("add", 1).add_done_callback(id)
            rk.Runtime().launch(actor, name="with its runtime").send("tick", 1)
            with pytest.raises(rk.KernelTimeoutError):
                runtime.launch(actor, active=False).call("add", 1, timeout=0)

        def footprint(turns):
            with rk.Runtime() as runtime:
                for turn in range(turns):
                    run_the_cell_again(runtime, turn)
                    gc.collect()
            eventually(lambda: threading.active_count() == 1)
            select_backend(None, 0).trim()
            gc.collect()
            maps = open("/proc/self/maps").read()
            handles = sum(isinstance(thing, rk.Kernel) for thing in gc.get_objects())
            return len(os.listdir("/proc/self/fd")), maps.count("ringkernel"), handles

        before = footprint(2)
        threads = len(os.listdir("/proc/self/task"))
        assert footprint(12) == before
        assert before[-1] == 0
        eventually(lambda: len(os.listdir("/proc/self/task")) <= threads)
        """,
        backend,
    )


def test_an_interrupt_at_any_moment_leaves_nothing_held(backend):
    run_python(
        """
        import random, signal

        runtime = rk.Runtime()
        kernels = [runtime.launch(counter) for _ in range(2)]

        def interrupt(*_):
            global is_over
            is_over = True  # Python drops an exception that is raised in a finalizer.
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)

        def pause():
            with runtime.paused():
                pass

        def toggle():
            kernels[0].deactivate()
            kernels[0].activate()

        random.seed(0)
        update = lambda: kernels[0].update({"total": 0})
        for work in [pause, toggle, kernels[0].snapshot, update] * 150:
            is_over = False
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 5e-4))
                while not is_over:
                    work()
            except KeyboardInterrupt as error:
                kept = error  # As a notebook keeps the last traceback, and its frames.
            kernels[0].activate()
            assert [kernel.call("add", 0, timeout=PATIENCE) for kernel in kernels] == [0, 0]
        assert kernels[0].snapshot() == {"total": 0}
        """,
        backend,
    )


def test_an_interrupt_at_the_end_of_a_pause_is_not_dropped():
    run_python(
        """
        import gc, random

        runtime = rk.Runtime()
        kernel = runtime.launch(counter)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        gc.disable()  # Other objects' finalizers could drop it too.
        random.seed(0)
        for _ in range(1000):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 5e-4))
                deadline = time.monotonic() + PATIENCE
                while time.monotonic() < deadline:
                    with runtime.paused():
                        pass
        """,
        "cpu",
    )


def test_a_signal_handler_can_shut_the_runtime_down(backend):
    run_python(
        """
        import signal

        for delay in (0.003, 0.007, 0.011):
            runtime = rk.Runtime()
            kernel = runtime.launch(counter)
            signal.signal(signal.SIGALRM, lambda *_: runtime.shutdown())
            with pytest.raises(rk.KernelTerminatedError):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    kernel.update(kernel.snapshot())
        """,
        backend,
    )


def test_a_forked_child_keeps_its_own_memory_when_it_drops_a_kernel(backend):
    run_python(
        """
        import gc, mmap, os
        with rk.Runtime() as runtime:
            kernel = runtime.launch("echo")
        if (child := os.fork()) == 0:
            pages = [mmap.mmap(-1, 1 << 20) for _ in range(200)]
            del runtime, kernel
            gc.collect()
            os._exit(sum(page[0] for page in pages))
        assert os.waitpid(child, 0)[1] == 0
        """,
        backend,
    )


@pytest.mark.skipif(sys.version_info < (3, 13), reason="older Pythons keep no source of a command")
def test_a_handler_can_be_defined_in_a_command():
    run_python(
        """
        def triple(request):
            return 3 * request

        actor = rk.Actor({"triple": rk.Handler(triple, request="i4", reply="i4")})
        with rk.Runtime("cpu") as runtime:
            assert runtime.launch(actor).call("triple", 5) == 15
        """
    )


def test_an_optional_part_names_its_import_or_its_extra():
    run_python(
        """
        import sys
        for name in ("prometheus", "ray"):
            with pytest.raises(AttributeError, match=f"`import ringkernel.{name}`.*`{name}` extra"):
                getattr(rk, name)
        with pytest.raises(AttributeError, match="has no attribute 'nothing'$"):
            rk.nothing
        sys.modules["torch"] = None
        with pytest.raises(ModuleNotFoundError, match="the `torch` extra"):
            rk.nn.from_torch(None, None)
        """
    )
