import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from actors import counter
from helpers import PATIENCE, eventually

import ringkernel as rk

THREADS = 6

# Fails any message that is not the next one from its sender.
ordered = rk.Actor(
    state=[("next", "i4", THREADS)],
    handlers={
        "step": rk.Handler(
            """
            if (request.number != state.next[request.sender]++) ctx.fail(1);
            reply = request.data;
            """,
            request=[("sender", "i4"), ("number", "i4"), ("data", rk.Vector("u8", 600))],
            reply=rk.Vector("u8", 600),
        )
    },
)


def test_threads_share_a_kernel_and_each_keeps_its_order(launch):
    kernel, count = launch(ordered, capacity=4, lease=0.001, idle=0.0005, threads=32), 150

    def work(sender):
        random, waiting = np.random.default_rng(sender), []
        for number in range(count):
            data = random.integers(0, 2**63, random.choice([0, 3, 25, 600]), "u8")
            message = ("step", (sender, number, data))
            match random.integers(4):
                case 0:
                    kernel.send(*message)
                case 1:
                    waiting.append((kernel.submit(*message), data))
                case 2:
                    assert np.array_equal(kernel.call(*message), data)
                case 3:
                    kernel.submit(*message)
                    assert kernel.snapshot()["next"][sender] == number + 1
        assert all(np.array_equal(future.result(), data) for future, data in waiting)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
    assert kernel.snapshot()["next"].tolist() == [count] * THREADS
    assert (kernel.status().handled, kernel.status().failed) == (count * THREADS, 0)


def test_each_emitted_value_goes_to_exactly_one_receiver(launch):
    kernel = launch(counter)
    with ThreadPoolExecutor(4) as pool:
        batches = [pool.submit(lambda: [kernel.receive()[1] for _ in range(250)]) for _ in range(4)]
        for _ in range(100):
            kernel.send("tick", 10)
    assert sorted(value for batch in batches for value in batch.result()) == list(range(1000))


def test_waiting_threads_let_others_run_and_terminate_wakes_them_all(launch):
    kernel = launch(counter, active=False, capacity=2)
    future = kernel.submit("add", 1)
    with ThreadPoolExecutor(5) as pool:
        waiters = [pool.submit(kernel.call, "add", 1)]
        eventually(lambda: kernel.status().queued == 2)
        waiters += [
            pool.submit(future.result),
            pool.submit(kernel.call, "add", 1),
            pool.submit(kernel.send, "add", 1),
            pool.submit(kernel.receive),
        ]
        eventually(lambda: all(waiter.running() for waiter in waiters))
        time.sleep(0.05)
        assert not any(waiter.done() for waiter in waiters)
        kernel.terminate(drain=False)
        for waiter in waiters:
            with pytest.raises(rk.KernelTerminatedError):
                waiter.result(PATIENCE)


@pytest.mark.parametrize("drain", [True, False])
def test_a_message_that_races_terminate_is_handled_or_refused(launch, drain):
    def work(kernel, started):
        futures = []
        with pytest.raises(rk.KernelTerminatedError):  # noqa: PT012
            while True:
                futures.append(kernel.submit("add", 1))
                started.set()
        return futures

    for _ in range(5):
        kernel, started = launch(counter, capacity=8), threading.Event()
        with ThreadPoolExecutor(5) as pool:
            senders = [pool.submit(work, kernel, started) for _ in range(3)]
            started.wait()
            for ending in [pool.submit(kernel.terminate, drain) for _ in range(2)]:
                ending.result()
        futures = [future for sender in senders for future in sender.result()]
        replies = sorted(future.result() for future in futures if not future.exception(0))
        assert replies == list(range(1, kernel.status().handled + 1))
        assert len(futures) - len(replies) == kernel.status().failed
        assert not (drain and kernel.status().failed)


def test_activation_from_many_threads_ends_in_a_definite_state(launch):
    kernel = launch(counter)

    def toggle(_):
        for _ in range(30):
            kernel.deactivate()
            kernel.send("add", 1)
            kernel.activate()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(toggle, range(4)))
    assert kernel.call("add", 0, timeout=PATIENCE) == 120
    kernel.deactivate(timeout=PATIENCE)
    assert not kernel.status().resident
