"""Arrays of messages."""

import collections

import numpy as np
import pytest
from actors import COUNT, ODD, batcher, counter, stepper
from helpers import PATIENCE, eventually, run_python
from hypothesis import given, settings
from hypothesis import strategies as st

import ringkernel as rk

DOUBLERS = ["thread", "block", "threads", "blocks", "grid"]


@pytest.fixture
def kernel(launch):
    return launch(batcher, threads=64, blocks=3)


def requests(count):
    return np.random.default_rng(count).integers(0, 1000, (count, 16), "i4")


@pytest.mark.parametrize("name", DOUBLERS)
def test_replies_come_in_the_requests_order_at_any_length(kernel, name):
    counts = (0, 1, 33, 301, *[40_001] * name.startswith("thread"))
    for count in counts:
        assert np.array_equal(kernel.map(name, requests(count)), 2 * requests(count))
    assert kernel.status().handled == sum(counts)


def test_a_stateful_handler_sees_its_messages_in_order(runtime):
    kernel = runtime.launch(batcher, threads=64, blocks=3)

    @settings(max_examples=20)
    @given(st.integers(0, 3000), st.sampled_from(["i2", ">i2", "i8"]), st.sampled_from([1, -2]))
    def check(count, dtype, stride):
        values = (np.arange(count) % 700 - 300).astype(dtype)[::stride]
        before = kernel.call("running", 5)
        assert np.array_equal(kernel.map("running", values), before + np.cumsum(values))

    check()


def test_records_of_odd_sizes(runtime, kernel):
    raw = np.random.default_rng(0).integers(0, 256, (5003, 7), "u1")
    expected = raw[:, :1] ^ raw[:, 1::2]
    assert np.array_equal(kernel.map("odd", raw.view(ODD)[:, 0]), expected)
    assert np.array_equal(kernel.map("odd", runtime.array(raw, mapped=True)), expected)
    assert kernel.map("odd", [(1, [2] * 6), {"tag": 0, "values": [9] * 6}]).tolist() == [
        [3] * 3,
        [9] * 3,
    ]


def test_a_concurrent_handler_uses_many_threads_and_blocks(kernel):
    places = kernel.map("where", 100_000)
    assert len(set(places & 0xFFFF)) == 64
    assert len(set(places >> 16)) > 1
    assert kernel.map("count", 12_345) is None
    assert kernel.snapshot()["seen"] == 12_345


@pytest.mark.parametrize("mapped", [False, True])
def test_buffers_are_used_in_place(runtime, kernel, mapped):
    given_, out = (
        runtime.array(requests(9001), mapped=mapped),
        runtime.zeros((9001, 16), "i4", mapped=mapped),
    )
    for name in ("thread", "threads"):
        out.write(np.ones(out.shape, "i4"))
        assert kernel.map(name, given_, out=out) is out
        assert np.array_equal(out.read(), 2 * requests(9001))
    assert runtime._pool.scratch.usage().peak_bytes < out.nbytes // 10


@pytest.mark.parametrize("cores", [1, 8])
def test_memory_is_bounded_and_out_may_have_any_strides(runtime, kernel, monkeypatch, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores))
    out = np.zeros((16, 300_000), "i4").T
    assert kernel.map("threads", requests(300_000), out=out) is out
    assert np.array_equal(out, 2 * requests(300_000))
    assert runtime._pool.scratch.usage().peak_bytes <= (16 if cores == 1 else 32) << 20


@pytest.mark.parametrize("name", DOUBLERS)
def test_a_failure_names_its_index_and_the_rest_are_handled(kernel, name):
    values, out = requests(600), np.zeros((600, 16), "i4")
    values[[599, 300, 301], 0] = -3, -1, -2
    with pytest.raises(rk.HandlerError, match="code -1, at index 300, as did 2 more") as caught:
        kernel.map(name, values, out=out)
    assert (caught.value.index, caught.value.code) == (300, -1)
    good = values[:, 0] >= 0
    assert np.array_equal(out[good], 2 * values[good])
    assert (kernel.status().handled, kernel.status().failed) == (600, 3)


def test_several_threads_report_the_first_failure_and_stop_at_a_timeout(kernel, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    values = requests(300_000)
    values[[199_999, 70_000], 0] = -3, -1
    with pytest.raises(rk.HandlerError, match="code -1, at index 70,000, as did 1 more"):
        kernel.map("threads", values)
    kernel.deactivate()
    with pytest.raises(rk.KernelTimeoutError) as caught:
        kernel.map("threads", values, timeout=0.05)
    kernel.activate()
    accepted = int(caught.value.__notes__[0].split()[0].replace(",", ""))
    eventually(lambda: kernel.status().handled == 300_000 + accepted)


def test_out_may_be_the_requests(runtime, kernel):
    for values in (requests(700), runtime.array(requests(700), mapped=True)):
        kernel.map("threads", values, out=values)
        assert np.array_equal(values, 2 * requests(700))


def test_a_handler_that_gives_way_still_does(launch):
    replies = launch(stepper, threads=64, lease=0.001).map("thread", [30, 40])
    assert (replies["sum"].tolist(), replies["entries"].min() > 1) == ([435, 780], True)


@pytest.mark.parametrize("way", ["include_dirs", "beside", "-I", "--pre-include"])
def test_a_handler_that_gives_way_in_a_header_still_does(launch, tmp_path, way):
    (tmp_path / "inner.cuh").write_text("#define REST(step) if (ctx.give_way(step)) return\n")
    (tmp_path / "outer.cuh").write_text('#include "inner.cuh"\n')
    (tmp_path / "preamble.cu").write_text(include := '#include "outer.cuh"\n')
    found = {
        "include_dirs": {"preamble": include, "include_dirs": tmp_path},
        "beside": {"preamble": tmp_path / "preamble.cu"},
        "-I": {"preamble": include, "options": f"-I{tmp_path}"},
        "--pre-include": {"options": f"--pre-include={tmp_path / 'outer.cuh'}"},
    }[way]
    body = COUNT.replace("if (ctx.give_way(step + 1)) return", "REST(step + 1)")
    assert "give_way" not in body
    count = rk.Handler(body, request="i8", reply=[("sum", "i8"), ("entries", "i8")], scope="thread")
    actor = rk.Actor({"count": count}, state=stepper.state, **found)
    replies = launch(actor, threads=64, lease=0.001).map("count", [30, 40])
    assert (replies["sum"].tolist(), replies["entries"].min() > 1) == ([435, 780], True)


def test_vectors_come_back_as_a_list(kernel):
    assert [v.tolist() for v in kernel.map("length", [[], [1, 2], [3]])] == [[], [1, 2], [3]]


def test_a_call_with_an_array_of_requests_is_told_of_map(kernel):
    for name, several in [("thread", requests(5)), ("running", [1, 2]), ("length", [[1], [2]])]:
        with pytest.raises(rk.MessageError, match="use `map`"):
            kernel.call(name, several)
    for send in (kernel.call, kernel.broadcast):
        with pytest.raises(rk.MessageError, match=r"int32\[16\], not int32\[5, 15\]$"):
            send("thread", np.zeros((5, 15), "i4"))


def test_bad_input_sends_nothing(runtime, kernel):
    late, square = np.zeros(700_000, "i4"), requests(16)
    late[-1] = 1 << 20
    for name, values, options, complaint in [
        ("running", late, {}, "out of range.*to 699,999"),
        ("running", [1, 2.5], {}, "must be int16"),
        ("running", 3, {}, "an array or a list"),
        ("running", iter([1]), {}, "an array or a list"),
        ("running", collections.deque([1]), {}, "an array or a list"),
        ("thread", square, {"out": square[::-1]}, "overlaps"),
        ("count", [None], {}, "takes a count"),
        ("length", [[1], [1] * 10], {}, "at index 1"),
        ("thread", np.zeros((4, 15), "i4"), {}, r"int32\[n, 16\], not int32\[4, 15\]"),
        ("thread", np.zeros(16, "i4"), {}, r"int32\[n, 16\], not int32\[16\]$"),
        ("thread", runtime.zeros((4, 16)), {}, r"int32\[n, 16\], not float32"),
        ("thread", requests(4), {"out": requests(5)}, "`out` must be"),
        ("thread", requests(4), {"out": runtime.zeros((5, 16), "i4")}, "`out` must be"),
        ("count", 3, {"out": np.zeros(3)}, "`out` needs"),
        ("thread", requests(2), {"instances": [0, 1]}, "2 numbers below 1"),
        ("nothing", [], {}, "no handler"),
    ]:
        with pytest.raises(rk.MessageError, match=complaint):
            kernel.map(name, values, **options)
    assert kernel.status().handled == kernel.status().queued == 0


@pytest.mark.parametrize("name", ["slow", "slow_together"])
def test_a_slow_batch_keeps_to_the_lease_and_handles_each_message_once(launch, name):
    kernel = launch(batcher, threads=32, blocks=2, lease=0.001)
    count = 150 if name == "slow" or kernel._life.backend.name == "cpu" else 5000
    before = kernel.status().launches
    replies = kernel.map(name, np.full(count, 200_000), timeout=PATIENCE)
    assert (replies.tolist() if name == "slow" else sorted(replies)) == list(range(count))
    assert kernel.status().launches > before + 2


def test_progress_is_reported(kernel, capsys):
    seen = []
    kernel.map("threads", requests(30_000), progress=seen.append)
    assert (seen == sorted(set(seen)), len(seen) > 2, seen[-1]) == (True, True, 30_000)
    kernel.map("threads", requests(100), progress=True)
    assert "100%" in capsys.readouterr().err


def test_a_timeout_says_how_many_were_accepted_and_those_are_handled(launch):
    kernel = launch(counter, active=False)
    with pytest.raises(rk.KernelTimeoutError) as caught:
        kernel.map("add", np.ones(100_000, "i8"), timeout=0.01)
    assert caught.value.__notes__ == ["1,024 of its 100,000 messages had been accepted"]
    kernel.activate()
    assert kernel.call("add", 0) == 1024
    eventually(lambda: kernel.status().handled == 1025)


def test_ctrl_c_interrupts_a_long_map(backend):
    run_python(
        """
        import threading
        kernel = rk.Runtime().launch(counter)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            kernel.map("sleep", np.full(10**6, 0.0005))
        assert kernel.call("add", 1, timeout=PATIENCE) == 1
        """,
        backend,
    )


def test_grid_scope_cannot_be_concurrent():
    with pytest.raises(ValueError, match="cannot be concurrent"):
        rk.Handler("", scope="grid", concurrent=True)
