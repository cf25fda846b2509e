"""What becomes of a kernel's files, socket, maps and counts when it ends or is paused."""

import asyncio
import concurrent.futures
import io
import itertools
import os
import threading

import numpy as np
import pytest
from actors import counter, stepper, summer
from helpers import PATIENCE, eventually, run_python

import ringkernel as rk
from ringkernel._kernel import callback_thread, checkpoint_file

slow = rk.Actor(
    {
        name: rk.Handler(
            """
            for (auto t = rk::clock_ns(); rk::clock_ns() - t < 10'000'000;) __nanosleep(100'000);
            atomicAdd(&state.done, 1);
            if (request == 1) ctx.fail(1);
            """,
            request="i4",
            concurrent=name == "spread",
        )
        for name in ("ordered", "spread")
    },
    state=[("done", "i4")],
)


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield pool


@pytest.fixture
def held_save(monkeypatch):
    """Stops the first periodic checkpoint in the middle of its file, until the second is set."""
    write, began, go_on = checkpoint_file._write, threading.Event(), threading.Event()

    def held(*given):
        if "checkpoints" in threading.current_thread().name:
            began.set()
            assert go_on.wait(PATIENCE)
        write(*given)

    monkeypatch.setattr(checkpoint_file, "_write", held)
    yield began, go_on
    go_on.set()


def test_a_slow_periodic_checkpoint_replaces_no_later_one_and_terminate_waits_for_it(
    runtime, tmp_path, held_save, pool
):
    (began, go_on), path = held_save, tmp_path / "state"
    kernel = runtime.launch(counter, checkpoint_every=0.001, checkpoint_to=path)
    assert began.wait(PATIENCE)
    kernel.call("add", 5)
    kernel.checkpoint(tmp_path / "." / "state")
    ending = pool.submit(kernel.terminate)
    eventually(lambda: kernel.status().state == "terminated")
    assert (ending.done(), len(os.listdir(tmp_path))) == (False, 2)
    go_on.set()
    ending.result()
    assert os.listdir(tmp_path) == ["state"]
    assert runtime.launch(counter, restore=path).call("add", 0) == 5


def test_an_exit_in_the_middle_of_checkpoints_leaves_no_draft(backend, tmp_path):
    code = f"""
        import atexit, threading
        from ringkernel._kernel import checkpoint_file
        write, begun, exiting = checkpoint_file._write, [], threading.Event()

        def held(*given):
            begun.append(name := threading.current_thread().name)
            (threading.Event() if name == "endless" else exiting).wait()
            time.sleep(0.5)  # An exit that did not wait for it would be over by then.
            write(*given)

        checkpoint_file._write = held
        os.chdir("{tmp_path}")
        kernel = rk.Runtime().launch(counter, checkpoint_every=0.001, checkpoint_to="a")
        threading.Thread(target=kernel.checkpoint, args=["b"], name="endless", daemon=True).start()
        eventually(lambda: len(begun) == 2)
        assert len(os.listdir()) == 2
        atexit.register(exiting.set)
    """
    run_python(code, backend)
    assert os.listdir(tmp_path) == ["a"]


def test_a_file_that_takes_only_part_of_a_checkpoint_is_an_error(runtime):
    kernel = runtime.launch(counter, instances=20_000)
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with open(reading), open(writing, "wb", buffering=0) as pipe, pytest.raises(BlockingIOError):
        kernel.checkpoint(pipe)
    full = open("/dev/full", "wb", buffering=1 << 20)  # noqa: SIM115
    with pytest.raises(OSError, match="No space"):
        kernel.checkpoint(full)
    full.raw.close()


def test_only_the_start_of_a_file_that_is_no_checkpoint_is_read(runtime):
    with pytest.raises(rk.CheckpointError, match="is no checkpoint"):
        runtime.launch(counter, restore=(file := io.BytesIO(bytes(1 << 20))))
    assert file.tell() <= 16


def test_a_path_is_free_as_soon_as_its_kernel_has_ended(runtime, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "door"
    for total in range(3):
        kernel = runtime.launch(counter, name="door", replace=True, state={"total": total})
        kernel.serve(path)
        with rk.connect(path) as client:
            assert client.call("add", 0) == total
    kernel.terminate()
    assert not path.exists()


def test_terminate_waits_for_a_batch_whose_messages_are_finishing(runtime, pool):
    kernel = runtime.launch(slow)
    mapped = pool.submit(kernel.map, "ordered", np.zeros(200, "i4"))
    eventually(lambda: kernel.status().queued == 200)
    kernel.terminate(timeout=1.5)
    assert (mapped.exception(), kernel.status().handled, kernel.status().failed) == (None, 200, 0)


def terminate_at_step(runtime, step):
    """Of the callback thread, while messages that borrow an array are queued."""
    queued, stopped, go_on, told = (threading.Event() for _ in range(4))
    steps, earlier = itertools.count(), threading.gettrace()

    def trace(frame, *_):
        is_counted = frame.f_code.co_filename == callback_thread.__file__ and queued.is_set()
        if is_counted and next(steps) == step:
            stopped.set()
            go_on.wait(PATIENCE)
        return trace

    threading.settrace(trace)
    try:
        kernel = runtime.launch(summer, active=False)
        futures = [kernel.submit("sum", runtime.zeros(2)) for _ in range(4)]
        futures[-1].add_done_callback(lambda _: told.set())
        queued.set()
        eventually(lambda: kernel._life.channel.ring_bell() or stopped.is_set())
        kernel.terminate(drain=False)
    finally:
        threading.settrace(earlier)
        go_on.set()
    return told.wait(PATIENCE)


def test_callbacks_run_whatever_their_thread_was_doing_when_the_kernel_ended():
    with rk.Runtime("cpu") as runtime:
        for step in range(60):  # More than one round of its loop.
            assert terminate_at_step(runtime, step), f"at step {step}"


@pytest.mark.parametrize("name", ["ordered", "spread"])
def test_the_messages_of_an_abandoned_batch_are_counted_one_by_one(runtime, pool, name):
    kernel = runtime.launch(slow, threads=32, blocks=1, active=False)
    mapped = pool.submit(kernel.map, name, np.arange(256))
    eventually(lambda: kernel.status().queued == 256)
    kernel.activate()
    eventually(lambda: kernel._life.channel.batch_progress >> 32)
    kernel.terminate(drain=False)
    with pytest.raises(rk.KernelTerminatedError, match=f"handler '{name}': the kernel was term"):
        mapped.result()
    status = kernel.status()
    assert 2 <= status.handled < 256
    assert (status.queued, status.failed) == (0, 256 - status.handled + 1)


def test_another_threads_brief_pause_neither_fails_a_snapshot_nor_lets_it_jump_the_queue(
    runtime, pool, monkeypatch
):
    monkeypatch.setattr("ringkernel._kernel.state.BRIEF_PAUSE", PATIENCE)
    kernel = runtime.launch(slow)
    mapped = pool.submit(kernel.map, "ordered", np.zeros(30, "i4"))
    eventually(lambda: kernel._life.channel.accepted)
    kernel.send("ordered", 0)
    with runtime.paused():
        waits = [pool.submit(kernel.snapshot), pool.submit(kernel.checkpoint, io.BytesIO())]
        assert not concurrent.futures.wait(waits, 0.1).done
    assert (waits[0].result()["done"], waits[1].result(), mapped.result()) == (31, 31, None)


def test_a_task_that_would_wait_for_its_own_pause_is_told_so(runtime):
    async def main():
        with runtime.paused():
            if kernel._life.channel.is_half_done:
                with pytest.raises(rk.KernelTimeoutError, match="middle of a message"):
                    await kernel.asnapshot()
                return True
        return False

    kernel = runtime.launch(stepper, threads=64)
    kernel.send("thread", 2**60)
    eventually(lambda: asyncio.run(main()))
    kernel.terminate(drain=False)
