"""ringkernel.ray against a real Ray of two nodes, on the CPU backend."""

import asyncio
import concurrent.futures
import contextlib
import io
import math
import os
import pickle
import signal
import threading
import time
import types

import described
import numpy as np
import pytest
from actors import amplifier, counter
from helpers import PATIENCE, eventually, freeze
from hypothesis import given, settings
from hypothesis import strategies as st
from ray_helpers import check_keeps_to_loopback, import_ray, pid_of, two_nodes

import ringkernel as rk

ray = import_ray()

from ringkernel.ray import Runtime, _link  # noqa: E402

table = rk.Actor(
    state=[("rows", rk.Tensor("f4", 1)), ("tail", rk.Vector("i4", 4))],
    handlers={
        "look_up": rk.Handler("reply = state.rows[request];", request="i4", reply="f4"),
        "check": rk.Handler(
            "reply = request; if (request < 0) ctx.fail(-request);", request="i4", reply="i4"
        ),
        "one": rk.Handler("reply = 1;", reply="i4"),
    },
)


@pytest.fixture(scope="module")
def nodes():
    with two_nodes() as (cluster, add_node):
        yield cluster, add_node


@pytest.fixture(scope="class")
def runtime(nodes):
    with Runtime("cpu", stall_timeout=None) as runtime:
        yield runtime


class TestMessages:
    def test_each_node_has_a_worker_and_every_socket_is_on_loopback(self, runtime):
        kernel = runtime.launch(counter, instances=2)
        actors = [shard.link._actor for shard in kernel._spread.shards]
        where = [
            actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
            for actor in actors
        ]
        assert runtime.workers == len(set(ray.get(where))) == 2
        check_keeps_to_loopback()

    def test_methods_are_those_of_a_local_kernel(self, runtime):
        handlers = {name: each for name, each in described.actor.handlers.items() if name != "fill"}
        actor = rk.Actor(handlers, state=described.actor.state)
        for instances in (1, 2):
            kernel = runtime.launch(actor, name="k", instances=instances)
            described.check_methods(kernel if instances == 1 else kernel[1])
            assert dir(kernel.methods) == sorted(handlers)
            kernel.terminate()

    def test_replies_are_those_of_a_local_kernel(self, runtime):
        cases = [
            (amplifier, {"gain": 3}, "scale", range(16)),
            (counter, {"total": 2}, "add", 5),
            (counter, None, "sleep", 0.03),
            ("echo", None, "echo", b"abc"),
        ]
        with rk.Runtime("cpu") as local:
            for actor, state, handler, request in cases:
                ours, theirs = (each.launch(actor, state=state) for each in (runtime, local))
                for ask in (
                    lambda k, h=handler, r=request: k.call(h, r),
                    lambda k, h=handler, r=request: k.submit(h, r).result(),
                    lambda k, h=handler, r=request: k.map(h, [r, r]),
                    lambda k, h=handler, r=request: k.map(h, []),
                    lambda k, h=handler, r=request: k.broadcast(h, r),
                    lambda k: k.snapshot(),
                ):
                    assert repr(ask(ours)) == repr(ask(theirs))

    @settings(max_examples=15)
    @given(st.integers(1, 7), st.integers(0, 6000), st.integers(0, 99))
    def test_every_way_of_sending_keeps_each_instance_in_order(self, runtime, count, length, seed):
        kernel, random = runtime.launch(counter, instances=count), np.random.default_rng(seed)
        values, to = random.integers(-99, 99, length), random.integers(0, count, length)
        expected, totals = np.empty(length, "i8"), np.zeros(count, "i8")
        for index in range(count):
            expected[to == index] = np.cumsum(values[to == index])
            totals[index] = values[to == index].sum()
        cut = min(length, 200)
        futures = [kernel[i].submit("add", v) for i, v in zip(to[:cut], values, strict=False)]
        rest = values[cut:].copy()
        assert kernel.map("add", rest, instances=to[cut:], out=rest) is rest
        assert np.array_equal([*(future.result() for future in futures), *rest], expected)
        kernel[-1].send("add", 1)
        totals[-1] += 1
        assert np.array_equal(kernel.broadcast("add", 0), totals)
        assert np.array_equal(np.atleast_1d(kernel.snapshot()["total"]), totals)
        assert kernel.status().handled == length + 1 + count

    def test_a_map_reports_its_progress(self, runtime):
        kernel, values = runtime.launch(counter, instances=2), np.ones(5000, "i8")
        for endpoint, to in ((kernel, {"instances": np.arange(5000) % 2}), (kernel[1], {})):
            endpoint.map("add", values, progress=(seen := []).append, **to)
            assert (len(seen) > 1, seen[-1], seen) == (True, 5000, sorted(set(seen)))

    def test_submits_cross_the_network_in_batches(self, runtime, monkeypatch):
        kernel, batches = runtime.launch(counter), []
        link = kernel._spread.shards[0].link
        send, gate = link._send, threading.Event()

        def held(batch):
            batches.append(batch)
            gate.wait(PATIENCE)
            return send(batch)

        monkeypatch.setattr(link, "_send", held)
        futures = [kernel.submit("add", 1) for _ in range(1000)]
        gate.set()
        assert [future.result() for future in futures] == list(range(1, 1001))
        assert sum(b"add" in batch for batch in batches) <= 2

    def test_threads_share_a_kernel(self, runtime):
        kernel = runtime.launch(counter, instances=4)

        def count(index):
            return [kernel[index].call("add", 1) for _ in range(100)]

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            assert list(pool.map(count, range(4))) == [list(range(1, 101))] * 4

    def test_a_call_that_is_interrupted_after_it_is_sent_is_handled_once(
        self, runtime, monkeypatch
    ):
        kernel = runtime.launch(counter)
        link = kernel._spread.shards[0].link
        send = link._send

        def interrupted(batch):
            answers = send(batch)
            if threading.current_thread() is threading.main_thread():
                raise KeyboardInterrupt
            return answers

        monkeypatch.setattr(link, "_send", interrupted)
        calls = 0
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            while (calls := calls + 1) < 1000:
                kernel.call("add", 1)
        assert kernel.snapshot()["total"] == calls

    def test_a_call_that_is_interrupted_before_it_is_sent_is_handled_once(
        self, runtime, monkeypatch
    ):
        kernel = runtime.launch(counter)

        def dumps(*arguments):
            if threading.current_thread() is threading.main_thread():
                raise KeyboardInterrupt
            return pickle.dumps(*arguments)

        monkeypatch.setattr(_link, "pickle", types.SimpleNamespace(dumps=dumps, loads=pickle.loads))
        calls = 0
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            while (calls := calls + 1) < 1000:
                kernel.call("add", 1)
        assert kernel.snapshot()["total"] == calls
        assert kernel.status().queued == 0

    def test_a_call_that_is_interrupted_as_it_ends_gives_its_turn_back(self, runtime, monkeypatch):
        kernel, crew = runtime.launch(counter), runtime._crew
        link, lock = kernel._spread.shards[0].link, crew.lock

        class Contended:
            def __enter__(self):
                turn = getattr(link._turn, "outcome", None)
                if turn and not link._batch and not link._sent:
                    raise KeyboardInterrupt
                lock.acquire()

            def __exit__(self, *_):
                lock.release()

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(crew, "lock", Contended())
            for _ in range(100):
                kernel.call("add", 0)
        assert kernel.call("add", 1, timeout=PATIENCE) == 1

    def test_a_timeout_may_be_huge_but_not_negative(self, runtime):
        kernel = runtime.launch(counter, capacity=2)
        for timeout in (math.inf, 1e18):
            for _ in range(3):
                future = kernel.submit("sleep", 0.02, timeout=timeout)
            assert future.result(timeout) is None
            assert kernel.call("sleep", 0.05, timeout=timeout) is None
            assert kernel.snapshot(timeout=timeout)["total"] == 0
        with pytest.raises(ValueError, match="timeout"):
            kernel.submit("sleep", 0.05).result(-1)

    def test_futures_can_be_awaited_and_their_callbacks_can_call(self, runtime):
        kernel, called = runtime.launch(counter), concurrent.futures.Future()

        async def main():
            done, _ = await asyncio.wait([kernel.submit("sleep", 0.02)])
            return len(done), await asyncio.gather(*(kernel.submit("add", 1) for _ in range(3)))

        assert asyncio.run(main()) == (1, [1, 2, 3])
        future = kernel.submit("sleep", 0.05)
        future.add_done_callback(lambda _: called.set_result(kernel.call("add", 1)))
        assert not future.cancel()
        assert called.result(PATIENCE) == 4

    def test_a_failure_is_a_handler_error_with_its_code_and_index(self, runtime, caplog):
        kernel = runtime.launch(table, instances=4, name="checker")
        with pytest.raises(rk.HandlerError, match="'checker', handler 'check'") as caught:
            kernel[3].call("check", -4)
        assert (type(caught.value), caught.value.code) == (rk.HandlerError, 4)
        values, out = np.arange(5000), np.empty(5000, "i4")
        values[[3003, 3004, 4000]] = -7, -8, -9
        with pytest.raises(rk.HandlerError, match=r"7, at index 3,003, as did 2 more$") as caught:
            kernel.map("check", values, instances=np.arange(5000) % 4, out=out)
        assert (caught.value.code, caught.value.index) == (7, 3003)
        assert np.array_equal(out[values >= 0], values[values >= 0])
        kernel[0].send("check", -5)
        eventually(lambda: kernel.status().failed == 5 and "code 5" in caplog.text)
        assert kernel[2].map("one", 3).tolist() == [1, 1, 1]
        kernel.terminate()

    def test_bad_input_is_refused_and_nothing_is_sent(self, runtime):
        kernel, values = runtime.launch(counter, instances=3), np.arange(4)
        for bad in (
            lambda: kernel.call("add", 1),
            lambda: kernel.map("add", [1]),
            lambda: kernel[0].call("nothing"),
            lambda: kernel[0].submit("add", 1.5),
            lambda: kernel[0].call("add", 1, out=np.empty(2)),
            lambda: kernel[0].map("add", [1] * 5000 + [None]),
            lambda: kernel[0].map("add", values[1:], out=values[:3]),
            lambda: kernel.map("add", [1, 2], instances=[0, 3]),
            lambda: kernel.broadcast("add", "one"),
            lambda: kernel.snapshot(["nothing"]),
            lambda: kernel.update({"total": 1, "nothing": 2}),
            lambda: kernel.update({"total": lambda: 1}),
        ):
            with pytest.raises(rk.MessageError):
                bad()
        with pytest.raises(rk.MessageError, match="use `map`"):
            kernel[0].call("add", values)
        with pytest.raises(rk.MessageError, match=r"int64\[n\], not int64\[2, 2\]"):
            kernel[0].map("add", values.reshape(2, 2))
        with pytest.raises(IndexError):
            kernel[3]
        with pytest.raises(ValueError, match="timeout"):
            kernel[0].call("add", 1, timeout=-1)
        assert kernel.status().handled == 0
        assert kernel.snapshot()["total"].tolist() == [0, 0, 0]

    def test_a_launch_that_fails_leaves_nothing(self, runtime):
        lender = rk.Actor({"sum": rk.Handler("", request=[("x", rk.Tensor("f4", 1))])})
        with pytest.raises(rk.LaunchError, match="handler 'sum' takes a Tensor"):
            runtime.launch(lender, name="bad")
        with pytest.raises(rk.CompileError) as caught:
            runtime.launch(rk.Actor({"go": rk.Handler("nonsense;")}), name="bad", instances=2)
        assert "nonsense" in caught.value.log
        for option in ({"threads": 33}, {"instances": 0}, {"checkpoint_every": 0}):
            with pytest.raises(rk.LaunchError, match=next(iter(option))):
                runtime.launch(counter, name="bad", **option)
        with pytest.raises(rk.BackendUnavailableError, match="has 2 for 3"):
            Runtime("cpu", workers=3)
        with pytest.raises(rk.BackendUnavailableError, match="GPU"):
            Runtime("cuda")
        assert "bad" not in runtime.list_kernels()

    def test_a_timeout_withdraws_nothing_and_a_full_queue_accepts_nothing(self, runtime):
        kernel = runtime.launch(counter, capacity=2)
        kernel.send("sleep", 1)
        with pytest.raises(rk.KernelTimeoutError) as caught:
            kernel.call("add", 1, timeout=0.01)
        with pytest.raises(rk.QueueFullError):
            kernel.submit("add", 10, timeout=0)
        assert caught.value.future.result() == 1
        assert kernel.call("add", 0) == 1

    def test_a_silent_worker_makes_no_wait_overrun_its_timeout(self, runtime, monkeypatch):
        kernel = runtime.launch(counter)
        spread, accept = kernel._spread, kernel._spread.accept
        # As if the queue had been full for most of the call's time.
        monkeypatch.setattr(spread, "accept", lambda *given: (time.sleep(0.9), accept(*given)))
        freeze(pid := pid_of(kernel, 0))
        try:
            began = time.monotonic()
            with pytest.raises(rk.KernelTimeoutError) as caught:
                kernel.call("add", 1, timeout=1)
            assert time.monotonic() - began < 1.8
            began = time.monotonic()
            kernel.terminate(timeout=0.1)
            assert time.monotonic() - began < 3
            assert isinstance(caught.value.future.exception(0), rk.KernelTerminatedError)
        finally:
            os.kill(pid, signal.SIGCONT)
        eventually(spread.is_gone)
        assert (kernel.status().queued, kernel.status().failed) == (0, 1)

    def test_names_and_the_end_of_a_kernel(self, runtime):
        old = runtime.launch(counter, name="tally")
        with pytest.raises(rk.LaunchError, match="in use"):
            runtime.launch(counter, name="tally")
        futures = [old.submit("sleep", 0.1), old.submit("add", 1)]
        new = runtime.launch(counter, name="tally", replace=True)
        assert futures[1].result(0) == 1
        assert runtime.get_kernel("tally") is new
        assert (old.status().state, runtime.metrics()["tally"].state) == ("terminated", "active")
        with pytest.raises(rk.KernelTerminatedError):
            old.call("add", 1)
        futures = [new.submit("sleep", 0.2) for _ in range(50)]
        new.terminate(drain=False)
        assert isinstance(futures[-1].exception(PATIENCE), rk.KernelTerminatedError)
        assert "tally" not in runtime.list_kernels()
        spread = runtime.launch(counter)._spread
        eventually(spread.is_gone)

    @pytest.mark.parametrize("call", ["ctx.instance()", "ctx.instance ()", "(&ctx)->instance()"])
    def test_an_actor_that_asks_for_its_number_gets_the_true_one(self, runtime, call):
        actor = rk.Actor({"who": rk.Handler(f"reply = {call};", reply="i4")})
        assert runtime.launch(actor, instances=5).broadcast("who").tolist() == [0, 1, 2, 3, 4]

    def test_a_header_may_ask_for_the_number_and_a_comment_does_not(self, runtime, tmp_path):
        (tmp_path / "who.h").write_text("template <class C> int who(C& c) { return c.instance(); }")
        handlers = {"who": rk.Handler("reply = who(ctx);", reply="i4")}
        actor = rk.Actor(handlers, preamble=f'#include "{tmp_path}/who.h"')
        assert runtime.launch(actor, instances=5).broadcast("who").tolist() == [0, 1, 2, 3, 4]
        actor = rk.Actor({"one": rk.Handler("reply = 1;  // Not ctx.instance().", reply="i4")})
        assert len(runtime.launch(actor, instances=2)._spread.shards) == 2

    def test_a_network_runs_on_every_worker(self, runtime):
        weight, x = np.arange(12, dtype="f4").reshape(3, 4), np.ones(4, "f4")
        kernel = runtime.launch(rk.nn.Network(rk.nn.linear(rk.nn.Input(4), weight)), instances=2)
        kernel.update(kernel[0].snapshot())
        assert len(kernel._spread.shards) == 2
        assert np.allclose(kernel.broadcast("forward", x), weight @ x)

    def test_checkpoints_pass_between_a_cluster_and_a_local_runtime(self, runtime):
        rows = np.arange(12, dtype="f4").reshape(3, 4)
        kernel = runtime.launch(table, instances=3, state={"rows": rows[0]})
        kernel[2].update({"rows": rows[2], "tail": [5]})
        state = kernel.snapshot()
        assert np.array_equal(state["rows"], rows[[0, 0, 2]])
        assert [tail.tolist() for tail in state["tail"]] == [[], [], [5]]
        assert kernel.broadcast("look_up", 1).tolist() == [1, 1, 9]
        there, back = io.BytesIO(), io.BytesIO()
        assert kernel.checkpoint(there) == 3
        with rk.Runtime("cpu") as local:
            copy = local.launch(table, restore=io.BytesIO(there.getvalue()))
            assert copy.broadcast("look_up", 2).tolist() == [2, 2, 10]
            copy.checkpoint(back)
        again = runtime.launch(table, restore=io.BytesIO(back.getvalue()))
        assert again.broadcast("look_up", 3).tolist() == [3, 3, 11]
        with pytest.raises(rk.CheckpointError):
            runtime.launch(counter, restore=io.BytesIO(back.getvalue()))


class TestRecovery:
    def test_a_worker_that_faults_or_stalls_is_replaced_until_it_has_done_so_too_often(self, nodes):
        with Runtime("cpu", workers=1, max_restarts=2, stall_timeout=2) as runtime:
            kernel = runtime.launch(counter, state={"total": 100})
            kernel.call("add", 1)
            with pytest.raises(rk.DeviceFaultError, match=r"its worker .* was lost"):
                kernel.call("trap")
            assert kernel.call("add", 2) == 102
            kernel.checkpoint()
            with pytest.raises(rk.DeviceFaultError, match="has not returned within 2 s"):
                kernel.call("sleep", 1000)
            assert kernel.call("add", 0) == 102
            status = kernel.status()
            assert (status.state, status.restarts, status.lost) == ("active", 2, 1)
            os.kill(pid_of(kernel, 0), signal.SIGKILL)
            eventually(lambda: kernel.status().state == "faulted")
            with pytest.raises(rk.DeviceFaultError, match="only 2 times"):
                kernel.call("add", 1)
            assert runtime.launch(counter).call("add", 1) == 1
        assert ray.is_initialized()

    def test_a_node_that_dies_mid_stream_loses_only_what_it_says_and_repeats_nothing(self, nodes):
        cluster, add_node = nodes
        with Runtime("cpu") as runtime:
            kernel = runtime.launch(counter, instances=2, checkpoint_every=0.05)
            # Large enough to pass through the object store of the node that dies.
            rows = np.arange(100_000, dtype="f4")
            weights = runtime.launch(table, instances=2)
            weights.update({"rows": rows})
            weights.checkpoint()
            for index in range(2):
                kernel[index].call("add", 0)
            outcomes, stop = [[], []], threading.Event()

            def stream(index):
                while not stop.is_set():
                    futures = [kernel[index].submit("add", 1) for _ in range(50)]
                    outcomes[index] += [each.exception() or each.result() for each in futures]

            def failures():
                return [x for some in outcomes for x in list(some) if isinstance(x, Exception)]

            with concurrent.futures.ThreadPoolExecutor(3) as pool:
                try:
                    streams = [pool.submit(stream, index) for index in range(2)]
                    eventually(lambda: all(shard.saved for shard in kernel._spread.shards))
                    eventually(lambda: min(map(len, outcomes)) >= 2000)
                    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
                    eventually(failures)
                    eventually(lambda: not any(isinstance(s[-1], Exception) for s in outcomes))
                finally:
                    stop.set()
                for each in streams:
                    each.result()

            status, totals = kernel.status(), kernel.snapshot()["total"]
            assert (runtime.workers, status.state, status.restarts) == (1, "active", 1)
            assert {type(failure) for failure in failures()} == {rk.DeviceFaultError}
            assert status.failed == len(failures())
            replies = [np.array([x for x in s if not isinstance(x, Exception)]) for s in outcomes]
            assert status.handled == 2 + sum(map(len, replies))
            # Each reply is one more than the last, but for one step back by what was lost.
            steps = np.concatenate([np.diff(some, prepend=0) for some in replies])
            assert steps[steps != 1].tolist() == ([1 - status.lost] if status.lost else [])
            assert totals.tolist() == [some[-1] for some in replies]
            assert totals.sum() == sum(map(len, replies)) - status.lost
            assert weights.broadcast("look_up", 99_999).tolist() == [99_999] * 2
        add_node()

    def test_a_worker_that_goes_silent_is_replaced(self, nodes):
        with Runtime("cpu", workers=1, stall_timeout=1) as runtime:
            kernel = runtime.launch(counter)
            freeze(pid := pid_of(kernel, 0))
            try:
                with pytest.raises(rk.DeviceFaultError, match="silent"):
                    kernel.call("add", 1)
                assert kernel.call("add", 2) == 2
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)

    def test_a_map_fails_when_its_worker_dies_and_none_of_it_is_repeated(self, nodes):
        with Runtime("cpu", workers=1) as runtime:
            kernel = runtime.launch(counter)
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                mapping = pool.submit(kernel.map, "add", np.broadcast_to(np.int64(1), 10**8))
                eventually(lambda: kernel.status().handled)
                os.kill(pid_of(kernel, 0), signal.SIGKILL)
                with pytest.raises(rk.DeviceFaultError, match="had been accepted"):
                    mapping.result()
            assert kernel.call("add", 0) == 0
            assert kernel.status().lost == kernel.status().handled - 1

    @pytest.mark.parametrize("ending", ["terminate", "shutdown"])
    def test_messages_that_wait_for_a_new_worker_fail_when_their_kernel_ends(
        self, nodes, monkeypatch, ending
    ):
        with Runtime("cpu") as runtime:
            kernel, crew = runtime.launch(counter, instances=2), runtime._crew
            first, last = crew.links
            index = [shard.link for shard in kernel._spread.shards].index(last)

            def no_worker(*_):
                first.thread.join(PATIENCE)
                return {"CPU": 2}

            monkeypatch.setattr(ray, "cluster_resources", no_worker)
            monkeypatch.setattr(crew, "_start", lambda: first._actor)
            os.kill(pid_of(kernel, index), signal.SIGKILL)
            eventually(lambda: last.is_down)
            future = kernel[index].submit("add", 1)
            getattr(kernel if ending == "terminate" else runtime, ending)(drain=False)
            assert isinstance(future.exception(0), rk.KernelTerminatedError)
