import asyncio
import contextlib
import json
import mmap
import os
import runpy
import signal
import socket
import stat
import struct
import subprocess
import sys
from http.client import HTTPConnection

import numpy as np
import pytest
from actors import counter
from helpers import PATIENCE, ROOT, eventually, finish, freeze, is_running, kill, start_python
from hypothesis import given, settings
from hypothesis import strategies as st

import ringkernel as rk
from ringkernel._kernel.serving import client as client_module
from ringkernel._kernel.serving import handshake
from ringkernel._kernel.serving import server as server_module
from ringkernel._native import WIRE

BYTES = rk.Vector("u1", 100_000)
RECORD = [("id", "u1"), ("at", "f8", 2), ("tail", rk.Vector("i2", 3))]
service = rk.Actor(
    {
        "add": counter.handlers["add"],
        "echo": rk.Handler("reply = request;", request=BYTES, reply=BYTES),
        "record": rk.Handler("reply = request; ++reply.id;", request=RECORD, reply=RECORD),
        "negate": rk.Handler("reply = !request;", request=bool, reply=bool),
        "fail": counter.handlers["fail"],
        "clear": rk.Handler("request[0] = 0; state.total = -1;", request=rk.Tensor("f4", 1)),
    },
    state=counter.state,
)


@pytest.fixture
def path(socket_path):
    return socket_path


def test_a_client_has_the_kernels_calls(launch, path, caplog):
    kernel = launch(service, name="k", instances=3)
    with kernel.serve(path) as server, rk.connect(path) as client:
        assert (client.name, client.instances, server.clients) == ("k", 3, 1)
        assert client.handlers["echo"].request == BYTES
        assert [client[n].call("add", n + 1) for n in (0, 2, 2)] == [1, 3, 6]
        one = client[1]
        assert one.call("negate", False)
        reply = one.call("record", (1, [2, 3], [4, 5]))
        assert (reply["id"], reply["at"].tolist(), reply["tail"].tolist()) == (2, [2, 3], [4, 5])
        assert one.map("add", np.ones(2000, "i8")).tolist() == list(range(1, 2001))
        assert asyncio.run(one.acall("add", 0)) == 2000
        assert client.broadcast("add", 0).tolist() == [1, 2000, 6]
        assert client.map("add", [0, 0], instances=[2, 0]).tolist() == [6, 1]
        with pytest.raises(rk.HandlerError, match="kernel 'k', handler 'fail'") as caught:
            one.call("fail", -9)
        assert caught.value.code == -9
        with pytest.raises(rk.MessageError, match="must be int64"):
            one.call("add", 0.5)
        one.send("fail", 4)
        one.send("add", 5)
    assert kernel.snapshot()["total"].tolist() == [1, 2007, 6]
    eventually(lambda: "failed with code 4" in caplog.text)
    assert not path.exists()
    with pytest.raises(rk.KernelTerminatedError, match="has been closed"):
        one.call("add", 1)


@pytest.mark.parametrize("idle", [0, 0.01])
def test_payloads_of_any_size_come_back_whole_and_in_order(runtime, path, idle):
    sizes = st.sampled_from([0, 256, 288, 5000, 100_000]).flatmap(lambda n: st.integers(0, n))
    kernel = runtime.launch(service, capacity=4, threads=32)
    with kernel.serve(path, idle=idle), rk.connect(path) as client:

        @given(st.lists(sizes, max_size=30))
        def check(lengths):
            sent = [np.random.default_rng(n).bytes(n) for n in lengths]
            futures = [client.submit("echo", data) for data in sent]
            assert [future.result(PATIENCE).tobytes() for future in futures] == sent

        check()
        # Past the wrap of the stamp in the front slots.
        assert [client.call("add", 1, timeout=PATIENCE) for _ in range(2100)][-1] == 2100


def test_processes_share_one_state_and_load_no_driver(runtime, path):
    code = f"""
        with rk.connect({str(path)!r}) as client:
            replies = [int(client.call("add", 1)) for _ in range(300)]
        assert replies == sorted(replies) and "libcuda" not in open("/proc/self/maps").read()
        print(*replies)
    """
    processes = [start_python(code) for _ in range(3)]
    with runtime.launch(service).serve(path):
        seen = [int(word) for process in processes for word in finish(process)[0].split()]
    assert sorted(seen) == list(range(1, 901))


def test_a_client_that_is_killed_or_stops_reading_harms_no_other(runtime, path):
    code = f"""
        client = rk.connect({str(path)!r})
        print(flush=True)
        while True:
            client.submit("echo", bytes(100_000))
    """
    kernel = runtime.launch(service, capacity=8, threads=32)
    with kernel.serve(path) as server, rk.connect(path) as client:
        for stop in (lambda pid: os.kill(pid, signal.SIGKILL), freeze):
            (process := start_python(code)).stdout.readline()
            goal = kernel.status().handled + 50
            eventually(lambda goal=goal: kernel.status().handled > goal)
            stop(process.pid)
            assert client.map("add", [1, -1] * 50, timeout=PATIENCE).tolist() == [1, 0] * 50
            process.kill()
            finish(process, -signal.SIGKILL)
            eventually(lambda: server.clients == 1)


class RawClient:
    """Speaks the wire format by hand, as a client with a bug might."""

    def __init__(self, path):
        self.socket = handshake.new_socket()
        self.socket.connect(str(path))
        _, (described, self.file), _, _ = socket.recv_fds(self.socket, 256, 2)
        geometry = bytes.fromhex(json.loads(os.pread(described, 1 << 20, 0))["geometry"])
        os.close(described)

        def field(name):
            at = WIRE[f"Launch.geometry.{name}"] - WIRE["Launch.geometry.capacity"]
            return struct.unpack_from("I", geometry, at)[0]

        self.words = np.frombuffer(mmap.mmap(self.file, 0), "u8")
        self.request = self.words[field("slots") // 8 :][: field("request_cells")]
        self.reply = self.words[field("slots") // 8 + field("request_cells") :]
        order = bytearray(16 + WIRE["sizeof(Launch)"] + 24)
        struct.pack_into("Q", order, 16 + WIRE["Launch.generation"], 1)
        self.socket.send(order)

    def call(self, tag, data, *, words=None, flags=0):
        """The status of the reply to its first message."""
        words = len(data) if words is None else words
        header = tag | flags | words << WIRE["kWordsShift"] | 1 << WIRE["kStampShift"]
        for index in reversed(range(max(1, len(data)))):
            self.request[index] = header << 32 | [*data, 0][index]
        eventually(lambda: self.reply[0])
        return int(self.reply[0]) >> 32 & 255

    def close(self):
        self.socket.close()
        os.close(self.file)


def test_a_bad_header_fails_its_own_message_and_no_pointer_gets_through(runtime, path):
    kernel, victim = runtime.launch(service, threads=32), runtime.array([5], "f4")
    pointer = np.frombuffer(victim._view, "u4").tolist()
    outside = {"flags": WIRE["kOutside"]}
    with kernel.serve(path, idle=None), rk.connect(path) as client:
        with pytest.raises(rk.MessageError, match="does not serve 'clear': its request refers"):
            client.call("clear", victim)
        with pytest.raises(rk.MessageError, match="a client has no device"):
            client.map("add", victim)
        for tag, data, options in [
            *((tag, pointer, {}) for tag in (5, 6, 255)),  # `clear`, and the runner of batches.
            (0, [1], {}),
            (0, [1, 0, 0], {}),
            (0, [1], {"words": 2}),
            (0, [1, 0], {"words": 2047}),
            (0, [8], outside),
            (1, [64, 2**32 - 32], outside),
            (1, [2**31, 0], outside),
            (1, [2**20, 0, 0, 0], {}),
        ]:
            with contextlib.closing(RawClient(path)) as raw:
                assert raw.call(tag, data, **options) == WIRE["kMalformed"], (tag, data)
        with contextlib.closing(RawClient(path)) as raw:
            with pytest.raises(PermissionError):
                os.ftruncate(raw.file, 0)
            assert raw.call(0, [3, 0]) == 0
        assert (client.call("add", 0), victim.read()[0]) == (3, 5)


def test_noise_in_a_clients_ring_and_socket_harms_no_other(runtime, path):
    kernel = runtime.launch(service)
    with kernel.serve(path, handlers=["negate", "echo"], idle=None), rk.connect(path) as client:

        @given(st.integers(0, 2**32), st.binary(max_size=200))
        @settings(max_examples=15)
        def check(seed, noise):
            draw = np.random.default_rng(seed)
            with contextlib.closing(RawClient(path)) as raw:
                count = min(len(raw.words), 1 << 16)
                header = draw.integers(0, 3, count) | draw.integers(0, 8, count) << 8
                header |= draw.integers(0, 6, count) << 11 | 1 << WIRE["kStampShift"]
                raw.words[3:count] = (header << 32 | draw.integers(0, 64, count))[3:]
                assert client.call("echo", noise, timeout=PATIENCE).tobytes() == noise
                raw.socket.send(noise)
            assert client.call("negate", False, timeout=PATIENCE)

        check()
    assert kernel.snapshot() == {"total": 0}


def test_only_the_same_user_is_served_or_believed(runtime, path, monkeypatch):
    with runtime.launch(service).serve(path):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with handshake.new_socket() as end:
            end.connect(str(path))
            assert handshake.user_of(end) == os.geteuid()
        for module, words in [(server_module, "only the user"), (client_module, "another user")]:
            with monkeypatch.context() as patch:
                patch.setattr(module, "user_of", lambda _: os.geteuid() + 1)
                with pytest.raises(rk.LaunchError, match=words):
                    rk.connect(path)


def test_a_path_in_use_is_refused_and_a_dead_servers_is_taken_over(runtime, path):
    kernel = runtime.launch(service)
    with pytest.raises(rk.KernelTimeoutError, match="no server answered"):
        rk.connect(path, timeout=0.01)
    path.write_text("mine")
    with pytest.raises(rk.LaunchError, match="no socket"):
        kernel.serve(path)
    assert path.read_text() == "mine"
    path.unlink()
    for handlers, words in [(["absent"], "no handler 'absent'"), ("clear", "cannot serve 'clear'")]:
        with pytest.raises(rk.MessageError, match=words):
            kernel.serve(path, handlers=handlers)
    with pytest.raises(rk.LaunchError, match="no handler that another process could call"):
        runtime.launch(rk.ops.Worker(rk.ops.add)).serve(path)
    with handshake.new_socket() as dead:
        dead.bind(str(path))
    with kernel.serve(path), rk.connect(path) as client:
        with pytest.raises(rk.LaunchError, match="another server is there"):
            kernel.serve(path)
        assert client.call("add", 1) == 1


def test_a_client_hears_of_its_kernels_end_and_of_its_servers_death(runtime, backend, path):
    kernel = runtime.launch(service, active=False)
    kernel.serve(path)
    future = (client := rk.connect(path)).submit("add", 1)
    with pytest.raises(rk.KernelTimeoutError, match="this client has 1 of"):
        future.result(0.01)
    eventually(lambda: kernel.status().queued)
    kernel.terminate(drain=False)
    with pytest.raises(rk.KernelTerminatedError, match="terminated before it replied"):
        future.result(PATIENCE)
    eventually(lambda: not path.exists())
    with pytest.raises(rk.KernelTerminatedError):
        client.call("add", 1, timeout=PATIENCE)

    code = f"rk.Runtime().launch(counter, active=False).serve({str(path)!r}); signal.pause()"
    process = start_python(code, backend)
    future = rk.connect(path, timeout=PATIENCE).submit("add", 1)
    process.kill()
    finish(process, -signal.SIGKILL)
    with pytest.raises(rk.KernelTerminatedError, match=r"the server of .* has gone"):
        future.result(PATIENCE)


def test_clients_outlast_a_restart(backend, path):
    with rk.Runtime(backend, isolation="process") as runtime:
        kernel = runtime.launch(counter, state={"total": 2})
        with kernel.serve(path), rk.connect(path) as client:
            with pytest.raises(rk.DeviceFaultError, match="server has lost its device"):
                client.call("trap", timeout=PATIENCE)
            assert client.call("add", 1, timeout=PATIENCE) == 3
            kill(runtime, kernel)
            assert client.call("add", 2, timeout=PATIENCE) == 4


def test_the_http_examples_workers_share_one_model(backend):
    example = runpy.run_path(script := ROOT / "examples" / "service.py")
    command = [sys.executable, script, "--port", "0", "--workers", "2"]
    environment = os.environ | {"RINGKERNEL_BACKEND": backend}
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )

    def post(value):
        with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
            connection.request("POST", "/", json.dumps(value))
            response = connection.getresponse()
            return response.status, json.load(response)

    def both_have_answered():
        for x in np.random.default_rng(len(workers)).normal(size=(5, 4)):
            status, body = post(x.tolist())
            expected = example["OUTPUT"] @ np.maximum(example["HIDDEN"] @ x, 0)
            np.testing.assert_allclose(body["scores"], expected, rtol=1e-4, atol=1e-4)
            workers.add((status, body["worker"]))
        return len(workers) == 2

    try:
        port, workers = int(process.stdout.readline().rpartition(":")[2]), set()
        eventually(both_have_answered)
        status, body = post([1, 2])
        assert (status, "float32[4]" in body["error"]) == (400, True)
    finally:
        process.terminate()
        finish(process)
    eventually(lambda: not any(is_running(worker) for _, worker in workers))


def test_a_client_that_gives_up_on_its_replies_disconnects(runtime, path):
    with runtime.launch(service, active=False).serve(path) as server:
        future = (client := rk.connect(path)).submit("add", 1)
        client.close(timeout=0.01)
        assert "has been closed" in str(future.exception(0))
        eventually(lambda: server.clients == 0)


def test_a_forked_child_connects_for_itself_and_leaves_its_parents_server_alone(path):
    code = f"""
        import os, sys
        server = rk.Runtime("cpu").launch(counter).serve({str(path)!r})
        client = rk.connect(server.path)
        if not (child := os.fork()):
            with pytest.raises(rk.KernelTerminatedError, match="connect in this process"):
                client.call("add", 1)
            rk.connect(server.path).send("add", 10)  # Exit waits for it.
            client.close(), server.close()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        print(client.call("add", 1), rk.connect(server.path).call("add", 0))
    """
    assert finish(start_python(code)) == ("11 11\n", "")
    assert not path.exists()


def test_an_index_error_never_names_a_line_of_other_code_after_a_reload(launch, path):
    def reader(body):
        return rk.Actor({"at": rk.Handler(body, request="i4", reply="f4")}, state={"a": ("f4", 2)})

    first, second = reader("reply = state.a[request];"), reader("\nreply = -state.a[request];")
    kernel = launch(first, checked=True)
    with kernel.serve(path), rk.connect(path) as early:
        before = kernel.submit("at", 2)
        kernel.reload(second)
        with rk.connect(path) as late:
            for sender, where in [
                (early, "in code"),
                (late, "at .*line 2"),
                (kernel, "at .*line 2"),
            ]:
                with pytest.raises(rk.HandlerError, match=f"out of bounds {where}"):
                    sender.call("at", 2)
        with pytest.raises(rk.HandlerError, match="line 1"):
            before.result(PATIENCE)
        kernel.reload(first)
        with pytest.raises(rk.HandlerError, match="line 1"):
            early.call("at", 2)
