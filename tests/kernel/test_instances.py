"""Many copies of an actor in one kernel."""

import gc

import numpy as np
import pytest
from actors import counter, many
from helpers import eventually
from hypothesis import given, settings
from hypothesis import strategies as st

import ringkernel as rk

COUNT = 1024


@pytest.fixture
def kernel(launch):
    return launch(many, instances=COUNT, threads=32, blocks=2, state={"pair": [1, 2]})


def test_each_instance_has_its_own_state_and_order(runtime):
    kernel = runtime.launch(many, instances=COUNT, threads=32, blocks=2)
    totals = np.zeros(COUNT, "i8")
    message = st.tuples(st.sampled_from([0, 1, 511, -1]), st.integers(-99, 99))

    @settings(max_examples=20)
    @given(
        st.lists(message, max_size=30), st.sampled_from(["thread", "grid", "job"]), st.booleans()
    )
    def check(messages, name, as_map):
        expected = []
        for index, value in messages:
            totals[index] += value
            expected.append(totals[index])
        if as_map:
            indices, values = [i % COUNT for i, _ in messages], [value for _, value in messages]
            assert kernel.map(name, values, instances=indices).tolist() == expected
        else:
            futures = [kernel[index].submit(name, value) for index, value in messages]
            assert [future.result() for future in futures] == expected

    check()
    assert np.array_equal(kernel.snapshot()["total"], totals)


def test_requests_of_any_length_find_their_instance(kernel):
    for length in (0, 1, 23, 24, 28, 64, 65, 3000):
        assert kernel[700].call("last", np.arange(1, length + 1)) == 700 + length


def test_state_is_read_and_written_for_one_or_for_all(kernel):
    kernel.update({"total": 5})
    kernel[3].update({"total": 9, "pair": [3, 4]})
    assert kernel[3].map("thread", [1, 1]).tolist() == [10, 11]
    state = kernel.snapshot(["total", "pair"])
    assert state["total"].tolist() == [5, 5, 5, 11] + [5] * (COUNT - 4)
    assert (state["pair"].shape, state["pair"][2:4].tolist()) == ((COUNT, 2), [[1, 2], [3, 4]])
    assert kernel[-1].snapshot("total") == {"total": 5}


def test_instances_share_a_tensor_and_one_message_goes_to_all(runtime, kernel):
    shared, own = runtime.array(np.arange(COUNT) * 3), runtime.array(np.full(COUNT, -1))
    kernel.update({"weights": shared})
    assert np.array_equal(kernel.broadcast("weigh"), np.arange(COUNT) * 3)
    kernel[800].update({"weights": own})
    assert kernel.snapshot()["weights"][799:801] == [shared, own]
    with pytest.raises(rk.HandlerError, match="at instance 800") as caught:
        kernel.broadcast("weigh")
    assert caught.value.index == 800
    kernel[2].send("thread", 10)
    assert kernel.broadcast("thread", 7).tolist() == [7, 7, 17] + [7] * (COUNT - 3)
    assert np.array_equal(kernel.broadcast("last", [5]), 5 + np.arange(COUNT))


def test_a_job_with_a_launch_a_phase_finds_its_instance(runtime):
    actor = rk.Actor({"job": many.handlers["job"]}, state=many.state)
    kernel = runtime.launch(actor, instances=5, threads=32, sync="launches")
    assert [kernel[index].call("job", 2) for index in (4, 1, 4)] == [2, 2, 4]


def test_a_message_needs_an_instance_that_is_there(runtime, kernel):
    for send in (kernel.call, kernel.submit, kernel.send, lambda name, n: kernel.map(name, [n])):
        with pytest.raises(rk.MessageError, match=r"kernel\[index\]"):
            send("thread", 1)
    for index in (COUNT, -COUNT - 1, 2**70):
        with pytest.raises(IndexError):
            kernel[index]
    for wrong in (lambda: kernel["one"], lambda: kernel[0][0]):
        with pytest.raises(TypeError):
            wrong()
    for instances in (0, 2**16 + 1, 1.5):
        with pytest.raises(rk.LaunchError, match="instances must be"):
            runtime.launch(counter, instances=instances)
    with pytest.raises(rk.LaunchError, match="no `suspend`"):
        runtime.launch(rk.Actor(counter.handlers, suspend=""), instances=2)
    assert kernel.status().handled == 0


def test_an_instance_keeps_its_kernel_alive_and_no_longer(runtime):
    instance = runtime.launch(counter, instances=2)[np.int64(1)]
    gc.collect()
    assert (instance.call("add", 2), instance.index, instance.kernel.instances) == (2, 1, 2)
    del instance
    eventually(lambda: not runtime.list_kernels())
