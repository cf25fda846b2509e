"""Messages from kernel to kernel."""

import gc
import itertools

import numpy as np
import pytest
from actors import BULK, counter, node
from helpers import PATIENCE, ROOT, eventually, finish, run_python, start_python
from hypothesis import given, settings
from hypothesis import strategies as st

import ringkernel as rk
from ringkernel._runtime import router

DEPTH = 64  # Of a link whose sender has an outlet of 4 KiB.


@pytest.fixture
def nodes(launch):
    ids = itertools.count()

    def make(count, **options):
        options = {"threads": 64, "blocks": 2} | options
        return [launch(node, state={"id": next(ids)}, **options) for _ in range(count)]

    return make


def received(kernel, count):
    return [kernel.receive(PATIENCE)[1].tolist()[:2] for _ in range(count)]


def test_a_chain_delivers_in_order_and_wakes_parked_kernels(runtime, nodes):
    a, b, c = nodes(3, idle=0.002)
    runtime.connect(a, "out", b, "pass")
    runtime.connect(b, "out", c, "keep")
    for first in range(0, 600, 200):
        eventually(lambda: not any(kernel.status().resident for kernel in (a, b, c)))
        for _ in range(200):
            a.send("start")
        assert received(c, 200) == [(0, n) for n in range(first, first + 200)]
    runtime.drain(timeout=PATIENCE)
    assert [kernel.status().handled for kernel in (a, b, c)] == [600] * 3


def test_any_wiring_delivers_once_and_in_each_senders_order(runtime, nodes):
    senders, receivers = nodes(2), nodes(2)
    routes, counts = set(), [0, 0]
    action = st.one_of(
        st.tuples(st.sampled_from(["connect", "disconnect"]), st.integers(0, 1), st.integers(0, 1)),
        st.tuples(st.just("send"), st.integers(0, 1), st.sampled_from([1, 5, DEPTH + 9])),
        st.tuples(st.just("pause"), st.integers(0, 3), st.just(0)),
    )

    @settings(max_examples=15)
    @given(st.lists(action, min_size=4, max_size=10))
    def check(actions):
        expected = [[], []]
        for what, s, n in actions:
            if what == "send":
                for _ in range(n):
                    senders[s].send("start")
                    for r in (r for r in (0, 1) if (s, r) in routes):
                        expected[r].append((s, counts[s]))
                    counts[s] += 1
            elif what == "pause":
                (senders + receivers)[s].deactivate()
                (senders + receivers)[s].activate()
            else:
                getattr(runtime, what)(senders[s], "out", receivers[n], "keep", timeout=PATIENCE)
                (routes.add if what == "connect" else routes.discard)((s, n))
        runtime.drain(timeout=PATIENCE)
        for receiver, notes in zip(receivers, expected, strict=True):
            got = received(receiver, len(notes))
            assert sorted(got, key=lambda note: note[0]) == sorted(notes)
            with pytest.raises(rk.KernelTimeoutError):
                receiver.receive(0)

    check()


def test_long_values_arrive_whole_and_in_order_with_another_outlets(runtime, nodes):
    a, b = nodes(2)
    runtime.connect(a, "bulk", b, "add")
    runtime.connect(a, "out", b, "keep")
    lengths = [0, 1, 24, 25, 28, 29, 1023, 1024, 3] * 10
    for length in lengths:
        a.send("ship", np.arange(1, length + 1))
        b.send("bounce", (0, 0))
    for length in lengths:
        assert b.receive(PATIENCE) == ("sum", length * (length + 1) // 2)
        assert received(b, 1) == [(-1, length)]


def test_a_full_inbox_pushes_back_and_the_lease_still_holds(runtime, nodes):
    a, b = nodes(2)
    runtime.connect(a, "out", b, "keep")
    b.deactivate()
    futures = [a.submit("start") for _ in range(3 * DEPTH)]
    room = DEPTH - 2  # Each message is taken with room for the three of the busiest handler.
    eventually(lambda: a.status().handled == room == b.status().queued)
    launches = a.status().launches
    eventually(lambda: a.status().launches > launches + 2)
    with runtime.paused(timeout=PATIENCE):
        assert a.snapshot()["count"] == room
    with pytest.raises(rk.KernelTimeoutError, match="deactivated"):
        runtime.drain(timeout=0.01)
    b.activate()
    assert received(b, len(futures)) == [(0, n) for n in range(len(futures))]
    assert runtime.dead_letters() == []


def test_a_kernel_that_is_pushed_back_still_takes_what_sends_nothing(runtime, nodes):
    a, b, c = nodes(3)
    runtime.connect(a, "out", b, "keep")
    runtime.connect(c, "out", a, "keep")
    b.deactivate()
    for _ in range(2 * DEPTH):
        a.send("start")
    eventually(lambda: b.status().queued == DEPTH - 2)
    c.send("start")
    assert received(a, 1) == [(2, 0)]


def test_instances_message_each_other(runtime, nodes):
    (ring,), (lone,) = nodes(1, instances=7), nodes(1)
    runtime.connect(ring, "out", ring, "bounce")
    ring[0].send("bounce", (0, 70))
    runtime.drain(timeout=PATIENCE)
    assert ring.snapshot()["count"].tolist() == [11] + [10] * 6
    runtime.disconnect(ring, "out", ring, "bounce")
    runtime.connect(ring[2], "out", ring[5], "keep")
    runtime.connect(ring[3], "out", ring, "keep")
    runtime.connect(lone, "out", ring[6], "keep")
    ring.broadcast("start")
    lone.call("start")
    assert sorted(ring.receive(PATIENCE)[1]["instance"] for _ in range(3)) == [3, 5, 6]
    assert ring.status().dropped == 5
    (pair,) = nodes(1, instances=2)
    runtime.connect(
        ring[0], "out", pair, "keep"
    )  # Too few for instance 3, which has no route here.
    ring[3].call("start")


def test_sending_too_much_or_to_nobody_fails_the_message(runtime, nodes):
    (a,), (b,) = nodes(1), nodes(1, instances=3)
    runtime.connect(a, "out", b, "keep")
    a.call("burst", 3)
    for name, request in (("burst", 64), ("bounce", (0, 3))):
        with pytest.raises(rk.HandlerError, match="more than its `sends`"):
            a.call(name, request)
    runtime.drain(timeout=PATIENCE)
    assert b.status().handled == 6


def test_a_failure_in_the_receiver_is_counted_and_logged(runtime, nodes, caplog):
    a, b = nodes(2)
    runtime.connect(a, "out", b, "keep")
    a.map("pass", [(0, 1), (0, -4), (0, 2)])
    eventually(lambda: "handler 'keep': failed with code -4" in caplog.text)
    runtime.drain(timeout=PATIENCE)
    assert (b.status().handled, b.status().failed) == (3, 1)


def test_a_message_from_a_kernel_can_give_way_among_the_hosts(runtime, nodes):
    a, b, c = nodes(3, lease=0.0005)
    runtime.connect(a, "out", b, "crawl")
    runtime.connect(b, "out", c, "keep")
    for n in range(10):
        a.send("start")
        b.send("crawl", (0, 100 + n))
    got = received(c, 60)
    assert [step for _, step in got] == [0, 1, 2] * 20
    assert sorted(number for number, _ in got[::3]) == [*range(10), *range(100, 110)]
    assert [number for number, _ in got] == [number for number, _ in got[::3] for _ in range(3)]


def test_messages_for_a_terminated_kernel_are_dead_letters(runtime, nodes):
    a, b = nodes(2)
    runtime.connect(a, "out", b, "keep")
    runtime.connect(a, "bulk", b, "add")
    b.deactivate()
    a.call("ship", np.arange(1000))
    b.terminate(drain=False)
    a.map("start", 3 * DEPTH, timeout=PATIENCE)
    bulk, _, *notes = runtime.dead_letters()
    assert (bulk.sender, bulk.receiver, bulk.handler) == (a.name, b.name, "add")
    assert (bulk.reason, bulk.value.tolist()) == ("terminated", list(range(1000)))
    assert [note.value["number"] for note in notes] == list(range(3 * DEPTH))
    assert (runtime.dead_letters(), b.status().failed) == ([], 3 * DEPTH + 2)


@pytest.mark.parametrize("length", [1, 2])
def test_a_full_cycle_is_broken_and_every_message_is_accounted_for(
    runtime, nodes, monkeypatch, length
):
    monkeypatch.setattr(router, "CYCLE_SECONDS", 0.1)
    cycle, generations = nodes(length), 8
    for sender, receiver in zip(cycle, cycle[1:] + cycle[:1], strict=True):
        runtime.connect(sender, "out", receiver, "breed")
    cycle[0].send("breed", (0, generations))
    runtime.drain(timeout=PATIENCE)
    letters = runtime.dead_letters()
    assert {letter.reason for letter in letters} == {"cycle"}
    unborn = sum(2 ** (int(letter.value["number"]) + 1) - 1 for letter in letters)
    assert sum(kernel.status().handled for kernel in cycle) + unborn == 2 ** (generations + 1) - 1


def test_a_cycle_with_a_deactivated_kernel_is_only_pushed_back(runtime, nodes, monkeypatch):
    monkeypatch.setattr(router, "CYCLE_SECONDS", 1000)
    (a,) = nodes(1)
    runtime.connect(a, "out", a, "breed")
    a.send("breed", (0, 20))
    eventually(lambda: a.status().queued >= DEPTH - 2)
    a.deactivate()
    with pytest.raises(rk.KernelTimeoutError):
        runtime.drain(timeout=0.1)
    monkeypatch.setattr(router, "CYCLE_SECONDS", 0.01)
    with pytest.raises(rk.KernelTimeoutError):
        runtime.drain(timeout=0.2)
    assert runtime.dead_letters() == []
    a.activate()
    eventually(runtime.dead_letters)
    runtime.shutdown(drain=False)


def test_shutdown_drains_a_chain_from_its_start(backend):
    with rk.Runtime(backend) as runtime:
        c, b, a = (runtime.launch(node, threads=64, blocks=2, active=False) for _ in range(3))
        runtime.connect(a, "out", b, "pass")
        runtime.connect(b, "out", c, "keep")
        for _ in range(3 * DEPTH):
            a.send("start")
    assert received(c, 3 * DEPTH) == [(0, n) for n in range(3 * DEPTH)]
    assert runtime.dead_letters() == []
    eventually(lambda: runtime._pool.scratch.usage().buffers == 0)


def test_a_receiver_lasts_as_long_as_its_sender(runtime, nodes):
    a, b, c = nodes(3)
    runtime.connect(a, "out", b, "pass")
    runtime.connect(b, "out", c, "keep")
    a.deactivate()
    for _ in range(100):
        a.send("start")
    del a, b
    gc.collect()
    assert received(c, 100) == [(0, n) for n in range(100)]
    del c
    eventually(lambda: not runtime.list_kernels())


def test_messages_between_kernels_get_a_moment_to_finish_at_exit(backend):
    out = run_python(
        """
        body = 'for (auto t = rk::clock_ns(); rk::clock_ns() < t + 10000000;) {}'
        actor = rk.Actor(
            {"go": rk.Handler("send.out(1);"), "slow": rk.Handler(body, request="i4")},
            sends={"out": "i4"},
        )
        runtime = rk.Runtime()
        a, b = runtime.launch(actor), runtime.launch(actor)
        runtime.connect(a, "out", b, "slow")
        a.map("go", 10)
        rk._kernel.callback_thread._stop_all()
        print(b.status().handled)
        """,
        backend,
    )
    assert out.split() == ["10"]


def test_a_pushed_back_sender_can_be_read_and_disconnected(runtime, nodes):
    a, b, c = nodes(3)
    runtime.connect(a, "out", b, "pass")
    runtime.connect(b, "out", c, "keep")
    c.deactivate()
    for _ in range(4 * DEPTH):
        a.send("start")
    assert a.snapshot(timeout=PATIENCE)["count"] < 3 * DEPTH
    runtime.disconnect(b, "out", c, "keep", timeout=PATIENCE)
    eventually(lambda: b.status().handled == 4 * DEPTH)
    assert b.status().dropped + c.status().queued == 4 * DEPTH


def test_a_snapshot_comes_after_what_other_kernels_have_sent(runtime, nodes):
    a, b = nodes(2)
    runtime.connect(a, "out", b, "bounce")
    a.map("pass", [(0, 0)] * 50)
    assert b.snapshot()["count"] == 50


def test_connecting_a_kernel_to_itself_comes_after_what_it_has_accepted(runtime, nodes):
    (a,) = nodes(1)
    for _ in range(5):
        a.send("crawl", (0, 0))
    runtime.connect(a, "out", a, "keep")
    assert a.status().dropped == 15


def test_a_message_that_outlives_its_kernel_is_no_dead_letter(runtime):
    relay = rk.Actor({"go": rk.Handler("send.out(request);", request="f8")}, sends={"out": "f8"})
    a, b = runtime.launch(relay), runtime.launch(counter, active=False)
    runtime.connect(a, "out", b, "sleep")
    a.map("go", [0.5, 0.25])
    b.activate()
    eventually(lambda: b.status().resident)
    b.terminate(drain=False, timeout=0)
    eventually(lambda: b.status().queued == 0)
    letters = runtime.dead_letters()
    assert ([letter.value for letter in letters], b.status().handled) == ([0.25], 1)


def test_an_effect_is_stamped_after_its_cause(runtime, nodes):
    a, b, c = nodes(3, clock=True)
    runtime.connect(a, "out", b, "pass")
    runtime.connect(b, "out", c, "keep")
    # Put one kernel's clock an hour ahead, so that real time alone cannot pass this.
    ahead = runtime.clock() + 3600 * 10**9
    a.deactivate()
    resume_state = a._life.memory.placement.addresses["resume_state"]
    a._life.backend.write(
        resume_state + rk._native.WIRE["ResumeState.clock"], np.array([ahead], "u8")
    )
    a.activate()
    (d,) = nodes(1, clock=True)
    for _ in range(5):
        before, cause = runtime.clock(), a.call("start")
        effect = c.receive(PATIENCE)[1]["clock"]
        assert max(before, ahead) < cause < effect - 1 < d.call("start") - 1 < runtime.clock() - 1
    assert nodes(1)[0].call("start") == 0


def test_a_route_that_does_not_fit_is_refused(runtime, backend, nodes):
    (a,), (timed,) = nodes(1), nodes(1, clock=True)
    with rk.Runtime(backend) as other:
        for arguments, error, complaint in [
            ((a, "nothing", a, "keep"), rk.MessageError, "no outlet 'nothing'"),
            ((a, "out", a, "nothing"), rk.MessageError, "no handler 'nothing'"),
            ((a, "bulk", a, "keep"), rk.MessageError, r"sends Vector\(int32, 1024\).*takes \{"),
            ((a, "out", a, "start"), rk.MessageError, "takes nothing"),
            ((a, "out", timed, "keep"), rk.LaunchError, "only one keeps a clock"),
            ((a, "out", other.launch(counter), "add"), rk.MessageError, "another runtime"),
            ((a, "out", "b", "keep"), TypeError, "kernels or instances"),
        ]:
            with pytest.raises(error, match=complaint):
                runtime.connect(*arguments)
    (many,) = nodes(1, instances=40)
    for index in range(32):
        runtime.connect(many[index], "out", a, "keep")
    with pytest.raises(rk.LaunchError, match="32 routes out, not 0 and 33"):
        runtime.connect(many[32], "out", a, "keep")
    many.broadcast("start")
    assert (len(received(a, 32)), many.status().dropped) == (32, 8)


@pytest.mark.parametrize(
    ("handler", "sends", "complaint"),
    [
        (lambda: rk.Handler("send.out(1);"), {}, "sends through 'out'"),
        (lambda: rk.Handler("", sends={"out": 0}), {"out": "i4"}, "counts from 1"),
        (lambda: rk.Handler("", sends={"out": 9}), {"out": BULK}, "in all"),
        (lambda: rk.Handler(""), {"out": ("u1", 5000)}, "4 KiB"),
        (lambda: rk.Handler(""), {"out": rk.Tensor("f4", 1)}, "Tensor"),
        (lambda: rk.Handler(""), dict.fromkeys("abcdefghi", "i4"), "8 outlets"),
    ],
)
def test_bad_outlets_are_refused(handler, sends, complaint):
    with pytest.raises(ValueError, match=complaint):
        rk.Actor({"go": handler()}, sends=sends)


@pytest.mark.parametrize("kind", [None, "int16", "uint8"])
def test_the_pipeline_example_equals_scipy(backend, tmp_path, kind):
    from scipy.io import wavfile

    arguments = ["pipeline"]
    if kind:
        shape = (3001, 2) if kind == "int16" else (100,)
        sound = np.random.default_rng(0).integers(0, 200, shape).astype(kind)
        wavfile.write(tmp_path / "sound.wav", 8000, sound)
        arguments.append(str(tmp_path / "sound.wav"))
    code = f"runpy.run_path('{ROOT}/examples/pipeline.py', run_name='__main__')"
    assert "equal to SciPy" in run_python(f"import runpy; sys.argv = {arguments}; {code}", backend)


@pytest.mark.parametrize("damage", ["cut", "unfinished"])
def test_the_pipeline_example_names_what_is_wrong_with_a_recording(tmp_path, damage):
    from scipy.io import wavfile

    wavfile.write(path := tmp_path / "sound.wav", 8000, np.zeros(1000, "i2"))
    data = path.read_bytes()
    unfinished = data[:4] + bytes(4) + data[8:40] + bytes(4) + data[44:]
    path.write_bytes(data[:30] if damage == "cut" else unfinished)
    code = f"runpy.run_path('{ROOT}/examples/pipeline.py', run_name='__main__')"
    process = start_python(f"import runpy, sys; sys.argv = ['pipeline', '{path}']; {code}")
    assert "cut short, or its recorder never filled in" in finish(process, returncode=2)[1]
