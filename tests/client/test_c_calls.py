"""What each function of the C client does, and how it fails."""

import ctypes
import math
import os
import select
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from actors import counter
from client_helpers import CClient, c, fails, library
from helpers import PATIENCE, eventually, finish, kill, run_python, start_python
from hypothesis import given, settings
from hypothesis import strategies as st

import ringkernel as rk
from ringkernel._core.types import vectors_in
from ringkernel._kernel.codec import unpack
from ringkernel._kernel.serving import handshake, offer
from ringkernel._kernel.serving import server as server_module

ECHOED = {
    "odd": ("u1", 3),
    "long": ("f4", 3000),
    "bytes": rk.Vector("u1", 100_000),
    "record": [
        ("id", "u1"),
        ("first", rk.Vector("i2", 20)),
        ("inner", [("x", "f8"), ("second", rk.Vector(("f4", 3), 700))]),
        ("third", rk.Vector("u1", 5)),
        ("last", "u2"),
    ],
}
COPY = {tuple: "memcpy(reply, request, sizeof request);"}
service = rk.Actor(
    {name: counter.handlers[name] for name in ("add", "fail", "sleep", "trap")}
    | {
        name: rk.Handler(COPY.get(type(each), "reply = request;"), request=each, reply=each)
        for name, each in ECHOED.items()
    }
    | {
        "spill": rk.Handler("reply.resize(3);", reply=rk.Vector("u1", 2)),
        "clear": rk.Handler("request[0] = 0;", request=rk.Tensor("f4", 1)),
    },
    state=counter.state,
)


class Data(bytes):
    def __repr__(self):
        return f"<{len(self)} bytes>"


def whole(number):
    return np.int64(number).tobytes()


def test_handlers_are_listed_with_their_types_and_others_are_refused(runtime, socket_path):
    with runtime.launch(service, name="k").serve(socket_path), CClient(socket_path) as client:
        listed = [library().rk_handler_at(client.it, n) for n in range(10)]
        assert [each[0].name.decode() for each in listed if each] == list(service.handlers)[:-1]
        found = client.find("fail", b"int32 -> int64")[0]
        assert (found.request_type, found.request_size, found.reply_size) == (b"int32", 4, 8)
        assert client.find("trap", b"None -> None")[0].request_size == 0
        for types in (b"float32 -> int64", b"int32 -> int64[2]", b"int32", b""):
            with fails("RK_MISMATCH: .*'fail' has other types.*it is int32 -> int64, not"):
                client.find("fail", types)
        with fails("RK_NO_HANDLER: kernel 'k' has no handler 'ad'; it has add, fail, "):
            client.find("ad")
        with fails("RK_NO_HANDLER: kernel 'k' does not serve 'clear': its request refers"):
            client.find("clear")
        for name in ("é" * 300, "x" + "é" * 300):
            with fails(r"RK_NO_HANDLER: .*é\.\.\."):
                client.find(name)


@pytest.mark.parametrize("idle", [0, 0.01])
def test_structs_of_any_shape_come_back_whole_and_in_order(runtime, socket_path, idle):
    @st.composite
    def messages(draw):
        dtype = service.handlers[name := draw(st.sampled_from(sorted(ECHOED)))]._request
        data = bytearray(np.random.default_rng(draw(st.integers(0, 9))).bytes(dtype.itemsize))
        for at, vector in vectors_in(dtype):
            length = draw(st.integers(0, vector.max_length) | st.just(vector.max_length))
            data[at : at + 4] = length.to_bytes(4, "little")
        return name, Data(data)

    def value(name, data):
        with np.printoptions(threshold=10**6, formatter={"all": lambda x: x.tobytes().hex()}):
            found = unpack(service.handlers[name]._request, memoryview(data), cut=False)[0]
            return found.tobytes() if isinstance(found, np.ndarray) else repr(found)

    kernel = runtime.launch(service, capacity=4, threads=32)
    with kernel.serve(socket_path, idle=idle), CClient(socket_path) as client:

        @given(st.lists(messages(), min_size=1, max_size=8))
        @settings(max_examples=25)
        def check(sent):
            tickets = [client.submit(*message) for message in sent]
            assert value(sent[0][0], client.call(*sent[0])) == value(*sent[0])
            for (name, data), ticket in reversed(list(zip(sent, tickets, strict=True))):
                assert value(name, client.poll(ticket, len(data))) == value(name, data)

        check()


def test_calls_go_on_past_the_wrap_of_the_stamp(runtime, socket_path):
    with runtime.launch(counter).serve(socket_path), CClient(socket_path) as client:
        assert [client.call("add", 1) for _ in range(2100)][-1] == whole(2100)


def test_a_wrong_argument_is_named_and_nothing_is_sent(runtime, socket_path):
    kernel = runtime.launch(service)
    with kernel.serve(socket_path), CClient(socket_path) as client, CClient(socket_path) as other:
        it, add, one = client.it, client.find("add"), whole(1)
        reply = ctypes.create_string_buffer(8)
        for arguments, words in [
            ((None, add, one, 8, reply, 8, 1), "`client` is NULL"),
            ((it, None, one, 8, reply, 8, 1), "not this client's"),
            ((it, other.find("add"), one, 8, reply, 8, 1), "not this client's"),
            ((it, add, one, 4, reply, 8, 1), "the request takes 8 bytes, not 4: it is int64"),
            ((it, add, one, 8, reply, 2**32 + 8, 1), "the reply takes 8 bytes, not 4294967304"),
            ((it, add, None, 8, reply, 8, 1), "the request is NULL"),
            ((it, add, one, 8, None, 8, 1), "the reply is NULL"),
            ((it, add, one, 8, reply, 8, math.nan), "0 seconds or more"),
            ((it, add, one, 8, reply, 8, -2), "0 seconds or more"),
        ]:
            with fails(f"RK_INVALID: .*{words}"):
                c("call", *arguments)
            assert library().rk_call(*arguments, None) == 2
        with fails("RK_INVALID: .*a length of 100001, and room for 100000"):
            client.call("bytes", (100_001).to_bytes(100_016, "little"))
        with fails("RK_INVALID: .* has instances 0 to 0, and no 1"):
            client.call("add", 1, 1)
        ticket = client.submit("add", 5)
        with fails("RK_INVALID: .*the reply takes 8 bytes, not 4"):
            client.poll(ticket, 4)
        assert client.poll(ticket) == whole(5)
        later = client.submit("add", 0)
        for spent in (ticket, other.submit("add", 0), other.submit("add", 0), 0, 1, 2**64 - 1):
            with fails("RK_INVALID: ticket .* is spent"):
                client.poll(spent)
        assert client.poll(later) == whole(5)
    assert kernel.status().handled == 4


def test_a_failed_message_has_its_code_and_its_reason(runtime, socket_path):
    with runtime.launch(service, name="k").serve(socket_path), CClient(socket_path) as client:
        with fails("RK_FAILED: kernel 'k', handler 'fail': failed with code -9") as caught:
            client.poll(client.submit("fail", np.int32(-9)))
        assert caught.value.args[1] == -9
        with fails("RK_FAILED: .*longer than its max_length"):
            client.call("spill")
        assert client.call("add", 1) == whole(2)


def test_instances_are_chosen_by_number(runtime, socket_path):
    kernel = runtime.launch(service, instances=3)
    with kernel.serve(socket_path), CClient(socket_path) as client:
        assert library().rk_instances(client.it) == 3
        with fails("RK_INVALID: .* has 3 instances: choose one"):
            client.call("add", 1)
        assert client.call("add", 4, 2) == whole(4)
        assert client.poll(client.submit("add", 7, 0)) == whole(7)
        assert client.call("odd", b"abc", 1) == b"abc"
    assert kernel.snapshot()["total"].tolist() == [7, 0, 4]


def test_time_and_room_run_out_without_losing_or_repeating_a_message(runtime, socket_path):
    kernel = runtime.launch(counter, active=False)
    with kernel.serve(socket_path), CClient(socket_path) as client:
        capacity = library().rk_capacity(client.it)
        with fails("RK_TIMEOUT: .*no reply within 0.001 s.*sent]"):
            client.call("add", 1000, timeout=0.001)
        tickets = [client.submit("add", 1, timeout=0) for _ in range(capacity - 1)]
        for timeout in (0, 0.001):
            with fails("RK_FULL: .*no room.*nothing was sent\\W+0"):
                client.submit("add", 10**6, timeout=timeout)
            with fails("RK_PENDING"):
                client.poll(tickets[0], timeout=timeout)
        threading.Timer(0.05, kernel.activate).start()
        tickets.append(client.submit("add", 1))
        with fails(f"RK_FULL: .*all {capacity} tickets are out"):
            client.submit("add", 10**6)
        assert client.call("add", 0) == whole(1000 + capacity)
        assert list(map(client.poll, tickets)) == [whole(1001 + n) for n in range(capacity)]
        client.submit("sleep", 0.05)
        for _ in range(capacity - 1):  # Closing waits for these.
            client.submit("add", 1)
    assert kernel.snapshot()["total"] == 999 + 2 * capacity


def test_threads_share_a_client(runtime, socket_path):
    def add(n):
        return client.poll(client.submit("add", 1)) if n % 2 else client.call("add", 1)

    with runtime.launch(counter).serve(socket_path, idle=0), CClient(socket_path) as client:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(add, range(400))) == set(map(whole, range(1, 401)))
        assert client.call("add", 0) == whole(400)


def test_connecting_says_what_is_wrong(runtime, socket_path, monkeypatch):
    with fails("RK_NO_SERVER: no server answered at .*socket within 0.01 s: there is no such file"):
        CClient(socket_path, 0.01)
    monkeypatch.chdir(socket_path.parent)
    with fails(f"RK_NO_SERVER: .* at {socket_path.parent}/. within 0 s: that file is no socket"):
        CClient(".", 0)
    for path in ("", "x" * 108):
        with fails("RK_INVALID: a socket's path has from 1 to 107 bytes"):
            CClient(path)
    with handshake.new_socket() as other, ThreadPoolExecutor(1) as pool:
        other.bind(str(socket_path))
        other.listen()
        pool.submit(lambda: other.accept()[0].send(b"hello"))
        with fails("RK_REFUSED: .*no kernel is served there"):
            CClient(socket_path)
    kernel = runtime.launch(service)
    (late := threading.Timer(0.05, kernel.serve, [socket_path])).start()
    with CClient(socket_path) as client, monkeypatch.context() as patch:
        assert client.call("add", 1) == whole(1)
        patch.setattr(server_module, "MAX_CLIENTS", 1)
        with fails("RK_REFUSED: .*it has 1 clients already"):
            CClient(socket_path)
    late.join()


@pytest.mark.parametrize("connect", [CClient, rk.connect])
def test_a_server_that_is_ending_is_waited_out(runtime, socket_path, connect):
    kernel = runtime.launch(service)
    with ThreadPoolExecutor(1) as pool:
        with handshake.new_socket() as ending:
            ending.bind(str(socket_path))
            ending.listen()
            connected = pool.submit(connect, socket_path, timeout=PATIENCE)
            ending.accept()[0].close()
            assert select.select([ending], [], [], PATIENCE)[0]  # The second try is reset.
        with kernel.serve(socket_path) as server, connected.result():
            assert server.clients == 1


@pytest.mark.parametrize("difference", ["wire", "files"])
def test_a_server_of_another_release_is_refused(runtime, socket_path, monkeypatch, difference):
    if difference == "wire":
        ours = offer.WIRE_ID.encode()
        theirs = lambda *given: offer.offer_for(*given).replace(ours, ours[::-1])  # noqa: E731
        monkeypatch.setattr(server_module, "offer_for", theirs)
    else:  # The first release sent two.
        send = socket.send_fds
        monkeypatch.setattr(socket, "send_fds", lambda end, text, fds: send(end, text, fds[:2]))
    with runtime.launch(service).serve(socket_path):
        with fails("RK_MISMATCH: .*served by another release"):
            CClient(socket_path)
        with pytest.raises(rk.LaunchError, match="served by another release"):
            rk.connect(socket_path)


def test_a_closed_or_dead_server_is_reported_even_to_a_caller_who_never_waits(backend, socket_path):
    code = f"""
        kernel = (runtime := rk.Runtime()).launch(counter)
        for _ in range(2):
            with kernel.serve({str(socket_path)!r}):
                print(flush=True)
                signal.sigwait([signal.SIGUSR1])
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        process = start_python(code, backend)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    process.stdout.readline()
    with CClient(socket_path) as first:
        assert first.call("add", 1) == whole(1)
        process.send_signal(signal.SIGUSR1)
        process.stdout.readline()
        with fails("RK_GONE: .*the server at .*socket has gone"):
            first.call("add", 1)
    with CClient(socket_path) as client:
        unaware = CClient(socket_path)
        answered = client.submit("add", 1)
        assert client.call("add", 0) == whole(2)
        ticket = client.submit("sleep", 3.0 * PATIENCE)
        unaware.submit("add", 1)
        process.kill()
        finish(process, -signal.SIGKILL)
        eventually(lambda: library().rk_poll(client.it, ticket, None, 0, 0, None) == 11)
        assert client.poll(answered) == whole(2)
        with fails("RK_GONE: messages were left.*sent]"):
            c("close", unaware.it)
        with fails("RK_GONE: .*nothing was sent.* has gone\\W+0"):
            client.submit("add", 1)


def test_a_client_outlives_the_restart_of_an_isolated_kernel(backend, socket_path):
    with rk.Runtime(backend, isolation="process") as runtime:
        kernel = runtime.launch(service, state={"total": 5})
        with kernel.serve(socket_path), CClient(socket_path) as client:
            ticket = client.submit("sleep", 3.0 * PATIENCE)
            eventually(lambda: kernel.status().queued)
            kill(runtime, kernel)
            with fails("RK_DEVICE_LOST"):
                client.poll(ticket, 0)
            assert client.call("add", 1) == whole(6)


def test_a_forked_child_is_refused_and_its_close_harms_nobody(runtime, socket_path):
    code = f"""
        from client_helpers import CClient, fails
        with CClient({str(socket_path)!r}) as client:
            if not (child := os.fork()):
                with client, fails("RK_INVALID: .*forked"):
                    client.call("add", 1)
                with CClient({str(socket_path)!r}) as own:
                    own.call("add", 10)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            print(client.call("add", 1)[0])
    """
    with runtime.launch(service).serve(socket_path):
        assert run_python(code) == "11\n"


def test_connecting_and_closing_leave_no_file_and_no_mapping(runtime, socket_path):
    def held():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), maps.read().count("memfd:ringkernel")

    with runtime.launch(service).serve(socket_path):
        before = held()
        for n in range(5):
            with CClient(socket_path) as client:
                assert client.call("add", 1) == whole(n + 1)
        eventually(lambda: all(np.less_equal(held(), before)))
