import hashlib
import io
import os
import threading

import numpy as np
import pytest
from actors import TABLE, amplifier, archive, counter
from helpers import PATIENCE, STORED, shared_array
from hypothesis import given
from hypothesis import strategies as st
from nn_helpers import assert_close, mlp, mlp_weights, run_mlp

import ringkernel as rk
from ringkernel._kernel import checkpoint_file

heat = rk.Stencil("0.5f * u(0, 0) + 0.5f * u(0, -1)", shape=(2, 8), edges="periodic")


def fill_archive(runtime, **options):
    table = shared_array(runtime, TABLE)
    state = {"table": table, "inner": {"row": table[1], "unset": None}}
    kernel = runtime.launch(archive, instances=3, state=state, **options)
    kernel[2].update({"point": ([1.5, -2], 3j), "table": runtime.array(-TABLE, mapped=True)})
    for instance, value in [(0, 7), (2, 8), (2, 9)]:
        kernel[instance].send("note", value)
    return kernel


def check_archive(kernel):
    state = kernel.snapshot()
    assert state["count"].tolist() == [1, 0, 2]
    assert [recent.tolist() for recent in state["recent"]] == [[7], [], [8, 9]]
    assert (state["point"]["at"][2].tolist(), state["point"]["phase"][2]) == ([1.5, -2], 3j)
    assert [inner["unset"] for inner in state["inner"]] == [None] * 3
    np.testing.assert_array_equal(state["table"][0].read(), TABLE)
    np.testing.assert_array_equal(np.asarray(state["table"][2]), -TABLE)
    # The row is still a part of the table, which the first two instances still share.
    kernel[2].call("bump", 100)
    assert kernel.broadcast("sum").tolist() == [TABLE.sum() + 100] * 2 + [-TABLE.sum()]


def saved(kernel):
    kernel.checkpoint(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("other", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_instances_and_tensors_come_back_on_any_backend(runtime, mode, other, tmp_path):
    original = fill_archive(runtime, mode=mode)
    assert original.checkpoint(tmp_path / "state") == 3
    with rk.Runtime(other) as elsewhere:
        check_archive(elsewhere.launch(archive, restore=tmp_path / "state"))
    assert original[0].call("sum") == TABLE.sum()


def test_format_1_opens(runtime):
    check_archive(runtime.launch(archive, restore=STORED / "archive-1.checkpoint"))

    weights = {"0.weight": TABLE, "0.bias": np.arange(5, dtype="f4")}
    blank = mlp({name: np.zeros_like(values) for name, values in weights.items()})
    network = runtime.launch(blank, restore=STORED / "network-1.checkpoint")
    assert_close(network.call("forward", [1, 2, 3]), run_mlp(weights, np.array([1, 2, 3])))

    field = runtime.launch(heat, restore=STORED / "stencil-1.checkpoint")
    assert field.call("step", 1) == 4
    found = [field.call("probe", (1, x)) for x in range(8)]
    assert found == [1, 4, 6, 4, 1, 0, 0, 0]


def test_a_network_takes_only_the_checkpoint_of_one_with_its_shapes(runtime):
    weights, x = mlp_weights(0, 4, 8, 2), np.ones(4, "f4")
    data = saved(runtime.launch(mlp(weights)))
    restored = runtime.launch(mlp(mlp_weights(9, 4, 8, 2)), restore=io.BytesIO(data))
    assert_close(restored.call("forward", x), run_mlp(weights, x))
    with pytest.raises(rk.CheckpointError, match=r"0\.weight\[8, 4\].*0\.weight\[16, 4\]"):
        runtime.launch(mlp(mlp_weights(0, 4, 16, 2)), restore=io.BytesIO(data))


def test_a_checkpoint_under_traffic_says_which_messages_it_has(launch, runtime):
    kernel, stop = launch(counter), threading.Event()

    def add():
        while not stop.is_set():
            kernel.send("add", 1)

    (sender := threading.Thread(target=add)).start()
    try:
        files = [(kernel.checkpoint(file := io.BytesIO()), file) for _ in range(5)]
    finally:
        stop.set()
        sender.join(PATIENCE)
    for handled, file in files:
        assert launch(counter, restore=io.BytesIO(file.getvalue())).call("add", 0) == handled


def test_on_chip_caches_are_saved_first_and_filled_again(launch):
    cached = rk.Actor(
        {"add": rk.Handler("reply = shared += request;", request="i8", reply="i8")},
        state=[("total", "i8")],
        shared="i8",
        resume="if (ctx.leader()) shared = state.total;",
        suspend="if (ctx.leader()) state.total = shared;",
    )
    (kernel := launch(cached, lease=None)).send("add", 5)
    data = saved(kernel)
    kernel.terminate()
    assert launch(cached, restore=io.BytesIO(data)).call("add", 1) == 6


def test_an_actor_with_no_state_has_a_checkpoint_too(runtime):
    data = saved(runtime.launch("echo", instances=2, active=False))
    assert runtime.launch("echo", restore=io.BytesIO(data)).instances == 2


def test_a_checkpoint_that_does_not_fit_is_refused_by_name(runtime, tmp_path):
    old = runtime.launch(counter, name="k", state={"total": 3})
    old.checkpoint(path := tmp_path / "counter")
    with pytest.raises(rk.CheckpointError, match=r"counter holds .*total: int64.*gain: float32"):
        runtime.launch(amplifier, restore=path, name="k", replace=True)
    with pytest.raises(rk.CheckpointError, match="holds 1 instances, not 4"):
        runtime.launch(counter, restore=path, instances=4)
    with pytest.raises(rk.LaunchError, match="`state` or `restore`"):
        runtime.launch(counter, restore=path, state={"total": 1})
    with pytest.raises(FileNotFoundError):
        runtime.launch(counter, restore=tmp_path / "absent")
    with pytest.raises(TypeError, match="a path or a binary file, not bytes"):
        runtime.launch(counter, restore=path.read_bytes())
    assert old.call("add", 0) == 3


@given(st.data())
def test_any_damage_is_refused(data):
    whole = (STORED / "archive-1.checkpoint").read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    flipped = whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :]
    for damaged in (flipped, whole[:at], whole + whole[at:], whole[:at] + whole[at + 1 :]):
        with pytest.raises(rk.CheckpointError, match="damaged"):
            checkpoint_file.load(io.BytesIO(damaged))


def signed(body):
    return io.BytesIO(body + hashlib.sha256(body).digest())


def test_a_right_checksum_does_not_let_a_wrong_file_in(runtime):
    body = (STORED / "archive-1.checkpoint").read_bytes()[:-32]
    with pytest.raises(rk.CheckpointError, match=r"has format 2.*upgrade"):
        runtime.launch(archive, restore=signed(body[:16] + b"\2" + body[17:]))
    with pytest.raises(rk.CheckpointError, match="sizes do not add up"):
        runtime.launch(archive, restore=signed(body + b"\0"))
    shape = np.array(TABLE.shape, "i8").tobytes()
    longer = body.replace(shape, np.array([500, 3], "i8").tobytes())
    with pytest.raises(rk.CheckpointError, match="a Tensor lies outside its memory"):
        runtime.launch(archive, restore=signed(longer))
    assert runtime.list_kernels() == []


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_old_checkpoint(runtime, tmp_path, monkeypatch, failure):
    kernel = runtime.launch(counter, state={"total": 1})
    kernel.checkpoint(path := tmp_path / "state")
    kernel.call("add", 1)

    def fail(_):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(type(failure)):
            kernel.checkpoint(path)
    assert os.listdir(tmp_path) == ["state"]
    assert runtime.launch(counter, restore=path).call("add", 0) == 1
    with pytest.raises(FileNotFoundError, match="absent/state"):
        kernel.checkpoint(tmp_path / "absent" / "state")
    with pytest.raises(rk.CheckpointError, match="not a plain file"):
        kernel.checkpoint(tmp_path)
    with pytest.raises(TypeError, match="needs a path"):
        kernel.checkpoint()
    assert kernel.call("add", 0) == 2
