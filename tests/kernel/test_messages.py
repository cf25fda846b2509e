import itertools

import numpy as np
import pytest
from actors import amplifier, counter
from helpers import PATIENCE, eventually

import ringkernel as rk


def test_the_amplifier_scales_and_counts(launch):
    kernel = launch(amplifier, state={"gain": 2.0})
    x = np.arange(16, dtype="f4")
    y = kernel.call("scale", x)
    assert y.dtype == "f4"
    assert np.array_equal(y, 2 * x)
    assert kernel.snapshot() == {"gain": 2, "calls": 1}


def test_each_reply_is_the_callers_own_copy(launch):
    kernel = launch(amplifier, state={"gain": 1}, capacity=1)
    replies = [kernel.call("scale", np.full(16, n, "f4")) for n in range(5)]
    replies[0][:] = -1
    assert [reply[0] for reply in replies] == [-1, 1, 2, 3, 4]


def test_a_request_may_change_as_soon_as_it_is_accepted(launch):
    kernel = launch("echo", active=False)
    requests = [np.full(size, 5, "u1") for size in (10, 100_000)]
    futures = [kernel.submit("echo", request) for request in requests]
    for request in requests:
        request[:] = 9
    kernel.activate()
    assert all((future.result() == 5).all() for future in futures)


@pytest.mark.parametrize("stride", [1, 2])
def test_out_receives_the_reply(launch, stride):
    kernel = launch(amplifier, state={"gain": 3})
    out = np.zeros(16 * stride, "f4")[::stride]
    assert kernel.call("scale", np.arange(16), out=out) is out
    assert np.array_equal(out, 3 * np.arange(16))


def test_an_unfit_out_is_refused_before_anything_is_sent(launch):
    kernel = launch(amplifier)
    frozen = np.zeros(16, "f4")
    frozen.flags.writeable = False
    for out in (np.zeros(16), np.zeros(15, "f4"), np.zeros(16, ">f4"), frozen, [0] * 16):
        with pytest.raises(rk.MessageError, match=r"`out` must be a writable float32\[16\]"):
            kernel.call("scale", np.zeros(16), out=out)
    assert kernel.snapshot()["calls"] == 0


def test_echo_returns_every_size_up_to_a_mebibyte(launch):
    kernel = launch("echo")
    random = np.random.default_rng(0)
    for size in [*range(20), *range(90, 130), *range(250, 262), 4096, 65537, 1 << 20, 0, 1]:
        data = random.bytes(size)
        assert kernel.call("echo", data).tobytes() == data
    with pytest.raises(rk.MessageError, match="1,048,577 elements"):
        kernel.call("echo", bytes((1 << 20) + 1))


@pytest.mark.parametrize("threads", [32, 64, 256])
def test_a_request_is_whole_whatever_the_length_of_the_one_before(runtime, threads):
    """The kernel polls as much as the last request had, with one warp or with several."""
    words = rk.Vector("u4", 1024)
    body = """
        if (ctx.leader()) reply.resize(request.size());
        for (int i : ctx.range(request.size())) reply[i] = ~request[i];
    """
    handler = rk.Handler(body, request=words, reply=words, scope="block")
    kernel = runtime.launch(rk.Actor({"invert": handler}), threads=threads)
    random, lengths = np.random.default_rng(0), [0, 28, 32, 124, 128, 284, 288, 1024]
    for pair in itertools.product(lengths, repeat=2):
        for length in pair:
            request = random.integers(2**32, size=length, dtype="u4")
            assert np.array_equal(kernel.call("invert", request), ~request)


def test_vector_add_equals_numpy(launch):
    kernel = launch("vector_add")
    for length in (0, 1, 5, 27, 33, 1000, 131072, 2):
        a, b = np.random.default_rng(length).random((2, length), dtype="f4")
        assert np.array_equal(kernel.call("vector_add", {"a": a, "b": b}), a + b)
    with pytest.raises(rk.HandlerError) as caught:
        kernel.call("vector_add", ([1, 2], [3]))
    assert caught.value.code == 1


def test_large_replies_that_nobody_collects_do_not_stop_the_kernel(launch):
    size = 300_000
    reply = ("i4", size // 4)
    body = f"""
        for (int i : ctx.range({size // 4})) reply[i] = request + i;
        if (ctx.leader()) emit.n(request);
    """
    handler = rk.Handler(body, request="i4", reply=reply, scope="block")
    kernel = launch(rk.Actor({"fill": handler}, emits={"n": "i4"}))
    futures = [kernel.submit("fill", n) for n in range(20)]
    assert [kernel.receive(PATIENCE)[1] for _ in futures] == list(range(20))
    for n, future in enumerate(futures):
        assert np.array_equal(future.result(), n + np.arange(size // 4))


def test_a_reply_starts_zeroed_whatever_the_last_one_held(launch):
    def handlers(name, reply, fill, peek=""):
        return {
            f"fill_{name}": rk.Handler(fill, reply=reply, scope="block"),
            f"peek_{name}": rk.Handler(peek, reply=reply),
        }

    actor = rk.Actor(
        handlers("small", ("i2", 7), "for (int i : ctx.range(7)) reply[i] = -1;")
        | handlers("large", ("u1", 9001), "for (int i : ctx.range(9001)) reply[i] = 1;")
        | handlers(
            "vector",
            rk.Vector("i4", 5000),
            """
            reply.resize(5000);
            for (int i : ctx.range(5000)) reply[i] = -1;
            ctx.sync();
            reply.resize(3);
            """,
            "reply.resize(5000);",
        )
    )
    kernel, names = launch(actor), ("small", "large", "vector")
    for dirty in names:
        for clean in names:
            assert kernel.call(f"fill_{dirty}").all()
            assert not kernel.call(f"peek_{clean}").any()


def test_a_reply_that_overflows_its_vector_fails(launch):
    body = "for (int i = 0; i < request; ++i) reply.push_back(i);"
    kernel = launch(rk.Actor({"count": rk.Handler(body, request="i4", reply=rk.Vector("i2", 4))}))
    with pytest.raises(rk.HandlerError, match="longer than its max_length"):
        kernel.call("count", 5)
    assert kernel.call("count", 4).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("code", [0, -3, 2**31 - 1])
def test_fail_fails_one_message_and_rolls_nothing_back(launch, code):
    kernel = launch(counter, name="c")
    before, failing, after = (kernel.submit(*m) for m in [("add", 10), ("fail", code), ("add", 0)])
    with pytest.raises(
        rk.HandlerError, match=f"kernel 'c', handler 'fail'.* code {code}"
    ) as caught:
        failing.result()
    assert (before.result(), caught.value.code, after.result()) == (10, code, 11)
    assert (kernel.status().handled, kernel.status().failed) == (3, 1)


def test_a_failed_send_is_counted_and_logged(launch, caplog):
    kernel = launch(counter)
    kernel.send("fail", 42)
    eventually(lambda: "handler 'fail': failed with code 42" in caplog.text)
    assert kernel.status().failed == 1


def test_a_full_ring_refuses_or_times_out_and_accepts_nothing(launch):
    kernel = launch(counter, capacity=3, active=False)
    futures = [kernel.submit("add", 1, timeout=0) for _ in range(3)]
    for method in (kernel.submit, kernel.send, kernel.call):
        with pytest.raises(rk.QueueFullError, match="3 of 3 messages queued; call activate"):
            method("add", 100, timeout=0)
        with pytest.raises(rk.KernelTimeoutError, match="no room") as caught:
            method("add", 100, timeout=0.01)
        assert caught.value.future is None
    kernel.activate()
    assert [future.result() for future in futures] == [1, 2, 3]
    assert kernel.call("add", 0) == 3


def test_emitted_values_arrive_in_order_before_the_reply(launch):
    kernel = launch(counter)
    for first in range(0, 300, 3):
        assert kernel.call("tick", 3) == 3
        assert [kernel.receive(timeout=0) for _ in range(3)] == [
            ("tick", first + n) for n in range(3)
        ]
    with pytest.raises(rk.KernelTimeoutError, match="emitted nothing"):
        kernel.receive(timeout=0.01)


def test_every_thread_can_emit_values_of_any_type(launch):
    actor = rk.Actor(
        emits={"hit": [("rank", "u1"), ("at", "f8", 2)], "trace": rk.Vector("i2", 3000)},
        handlers={
            "go": rk.Handler(
                """
                emit.hit({(unsigned char)ctx.rank(), {0.5, ctx.rank() * 2.0}});
                ctx.sync();
                if (!ctx.leader()) return;
                rk::emits::trace trace;
                for (int i = 0; i < 2500; ++i) trace.push_back(i);
                emit.trace(trace);
                """,
                scope="block",
            )
        },
    )
    kernel = launch(actor, threads=64)
    kernel.call("go")
    hits = sorted((hit["rank"], *hit["at"]) for _, hit in (kernel.receive(0) for _ in range(64)))
    assert hits == [(rank, 0.5, 2 * rank) for rank in range(64)]
    name, trace = kernel.receive(0)
    assert (name, trace.tolist()) == ("trace", list(range(2500)))


def test_emits_that_nobody_reads_are_dropped_and_counted(launch):
    kernel = launch(counter)
    kept = kernel.call("tick", 20_000)
    assert 0 < kept < 20_000
    assert kernel.status().dropped == 20_000 - kept
    assert [kernel.receive(0)[1] for _ in range(kept)] == list(range(kept))
    assert kernel.call("tick", 1) == 1
    assert kernel.receive(0) == ("tick", 20_000)


def test_mistakes_in_a_call_are_named(launch):
    kernel = launch(amplifier, name="amp")
    with pytest.raises(rk.MessageError, match=r"'amp' has no handler 'scal'; it has \['scale'\]"):
        kernel.call("scal")
    with pytest.raises(rk.MessageError) as caught:
        kernel.call("scale", np.zeros((4, 8)))
    assert str(caught.value) == (
        "kernel 'amp', handler 'scale': the request must be float32[16], not float64[4, 8]"
    )
    with pytest.raises(rk.MessageError, match="no `emits`"):
        kernel.receive()
    for timeout in (-1, float("nan")):
        with pytest.raises(ValueError, match="timeout must be"):
            kernel.call("scale", np.zeros(16), timeout=timeout)
    with pytest.raises(TypeError, match="positional"):
        kernel.call("scale", np.zeros(16), 1.0)
    with pytest.raises(TypeError, match="unexpected"):
        kernel.submit("scale", np.zeros(16), out=None)
    assert kernel.snapshot()["calls"] == 0
