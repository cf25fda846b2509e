"""Buffers, and arrays of any library as Tensors."""

import gc
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from actors import MATRIX, ROW, algebra, counter
from helpers import PATIENCE, eventually, import_torch, run_python, shared_array, to_numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ringkernel as rk
from ringkernel._core.types import SCALARS


@pytest.fixture
def kernel(launch):
    return launch(algebra, threads=64)


@settings(max_examples=25)
@given(
    arrays.arrays(
        st.sampled_from(SCALARS),
        arrays.array_shapes(min_dims=0, max_dims=4, min_side=0),
    )
)
def test_a_buffer_holds_what_was_written(runtime, values):
    for mapped in (False, True):
        buffer = runtime.array(values, mapped=mapped)
        assert (buffer.shape, buffer.dtype, buffer.mapped) == (values.shape, values.dtype, mapped)
        assert buffer.read().tobytes() == values.tobytes()
        buffer.free()
        assert not runtime.zeros(values.shape, values.dtype, mapped=mapped).read().any()


def test_only_a_mapped_buffer_is_a_numpy_array(runtime):
    mapped = runtime.zeros((2, 3), mapped=True)
    view = np.asarray(mapped)
    view[1, 2] = 5
    assert mapped.read()[1, 2] == np.from_dlpack(mapped, device="cpu")[1, 2] == 5
    mapped.free()
    assert not runtime.zeros((2, 3), mapped=True).read().any()
    assert view[1, 2] == 5
    with pytest.raises(TypeError, match=r"read\(\)"):
        np.asarray(runtime.zeros(3))


def test_the_pool_counts_and_reuses(runtime):
    runtime.trim()
    first, mapped = runtime.zeros(1 << 20), runtime.zeros(1024, mapped=True)
    assert runtime.memory() == rk.MemoryUsage(2, 4 << 20, 4096, (4 << 20) + 4096, 0, 2, 0)
    first.free()
    first.free()
    del mapped
    assert runtime.memory() == rk.MemoryUsage(0, 0, 0, *[(4 << 20) + 4096] * 2, 2, 0)
    runtime.zeros(1 << 20)
    assert runtime.memory().reused == 1
    runtime.trim()
    assert runtime.memory().spare_bytes == 0


def test_freeing_does_not_disturb_a_kernel_that_never_leaves(runtime):
    runtime.trim()
    kernel = runtime.launch(counter, lease=None, idle=None)
    buffers = [runtime.zeros(1 << 20, mapped=n % 10 == 0) for n in range(100)]
    for buffer in buffers:
        buffer.free()
    assert kernel.call("add", 1) == kernel.status().launches == 1


def test_bad_buffers_are_refused(runtime):
    for shape, dtype in ((-1, "f4"), (1.5, "f4"), ((1,) * 9, "f4"), (3, "U4"), (3, ("f4", 2))):
        with pytest.raises(rk.MessageError):
            runtime.zeros(shape, dtype)
    for mapped in (False, True):
        with pytest.raises(MemoryError, match="bytes were asked for"):
            runtime.zeros((2**40, 2**40), mapped=mapped)
    buffer = runtime.array([1, 2], "u1")
    for values in ([1], [1, 256], [0.5, 1]):
        with pytest.raises(rk.MessageError):
            buffer.write(values)
    assert buffer.read().tolist() == [1, 2]
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(buffer)
    buffer.free()
    for use in (buffer.read, buffer.__dlpack__, lambda: buffer.write([1, 2])):
        with pytest.raises(rk.MessageError, match="freed"):
            use()


@pytest.mark.parametrize("scope", ["thread", "block", "grid"])
def test_a_handler_reads_current_contents_and_its_writes_are_there_with_the_reply(
    runtime, kernel, scope
):
    for mapped in (False, True):
        x, y = runtime.zeros(1001, mapped=mapped), runtime.zeros(1001, mapped=mapped)
        for turn in range(1, 20 if runtime.backend == "cpu" else 300):
            x.write(np.arange(1001) + turn)
            y.write(np.full(1001, turn))
            kernel.call(scope, (2.0 if turn % 2 else 2, x, y))
            assert np.array_equal(y.read(), 2 * np.arange(1001) + 3 * turn)


def test_another_librarys_array_is_used_in_place(runtime, kernel):
    x, y = (shared_array(runtime, np.arange(n, n + 77, dtype="f4")) for n in (0, 5))
    kernel.call("grid", {"a": 3, "x": x[2:], "y": y[1:-1]})
    assert to_numpy(y).tolist() == [5, *(6 + i + 3 * (i + 2) for i in range(75)), 81]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (3, 5)])
def test_a_handler_sees_the_shape(runtime, kernel, shape):
    values = np.arange(1, 1 + np.prod(shape), dtype="f4").reshape(shape)
    for array in (runtime.array(values), shared_array(runtime, values)):
        assert kernel.call("corner", array).tolist() == (*shape, values.size)


def test_an_array_that_does_not_fit_is_refused(runtime, backend, kernel):
    freed, square = runtime.zeros((2, 2)), shared_array(runtime, np.ones((4, 4), "f4"))
    freed.free()
    for value, complaint in [
        (runtime.zeros((2, 2), "i4"), r"Tensor\(float32, 2\), not int32\[2, 2\]"),
        (shared_array(runtime, np.ones((2, 2))), "not float64"),
        (runtime.zeros(4), r"not float32\[4\]"),
        (square.T, "C-contiguous"),
        (square[:, ::2], "C-contiguous"),
        (freed, "has been freed"),
        (rk.Runtime(backend).zeros((2, 2)), "another runtime"),
        ([[1.0]], "not a list"),
        (None, "not None"),
    ]:
        with pytest.raises(rk.MessageError, match=complaint):
            kernel.call("corner", value)
        if value is not None:
            with pytest.raises(rk.MessageError, match=complaint):
                kernel.update({"weights": value})
    assert kernel.status().handled == 0


def test_pytorch_tensors_on_the_cpu_backend():
    torch = pytest.importorskip("torch")
    x, y = torch.arange(5.0), torch.zeros(5, requires_grad=True)
    with rk.Runtime("cpu") as runtime:
        kernel = runtime.launch(algebra, threads=64)
        for request in ((2.0, x, y), {"y": y, "x": x, "a": 2.0}, [2, x, y]):
            kernel.call("block", request)
        assert y.tolist() == (6 * x).tolist()
        assert torch.from_dlpack(runtime.array([1, 2], "i2")).tolist() == [1, 2]
        for wrong in (x[::2], x.int(), x[None], x.to_sparse(), torch.tensor([1j]).conj().imag):
            with pytest.raises(rk.MessageError, match="field 'x'"):
                kernel.call("block", (2.0, wrong, y))
        with pytest.raises(rk.MessageError, match="must have the fields"):
            kernel.call("block", {"y": y, "x": x, "b": 2.0})


def test_a_pytorch_tensor_that_is_given_other_memory_leaves_the_lent_memory_alive():
    torch = pytest.importorskip("torch")
    weights, x, y = torch.ones(1000, 1000), torch.ones(10**6), torch.zeros(1)
    with rk.Runtime("cpu") as runtime:
        kernel = runtime.launch(algebra, threads=64, state={"weights": weights}, active=False)
        futures = kernel.submit("sum"), kernel.submit("thread", (2.0, x, y))
        weights.data, x.data = torch.zeros(1), torch.zeros(1)
        _ = torch.zeros(2, 10**6)
        kernel.activate()
        assert ([future.result() for future in futures], y.item()) == ([10**6, None], 2)


def test_the_cpu_backend_refuses_a_gpus_array_and_guards_a_read_only_one():
    interface = {"shape": (1, 1), "typestr": "<f4", "data": (64, False)}
    frozen, y = np.frombuffer(np.ones(4, "f4").tobytes(), "f4"), np.zeros(4, "f4")
    with rk.Runtime("cpu") as runtime:
        kernel = runtime.launch(algebra, threads=64)
        for value, complaint in [
            (SimpleNamespace(__cuda_array_interface__=interface), "must be on the CPU, not GPU 0"),
            (frozen.reshape(2, 2), "readonly=True"),
            (np.zeros(17, "u1")[1:].view("f4").reshape(2, 2), "aligned"),
            (np.ones((2, 2), ">f4"), "byte order"),
            (np.ma.masked_equal(np.eye(2, dtype="f4"), 0), "masked"),
        ]:
            with pytest.raises(rk.MessageError, match=complaint):
                kernel.call("corner", value)
        kernel.call("thread", (2, frozen, y))
    assert y.tolist() == [2] * 4


def test_state_keeps_its_arrays_alive_until_they_are_replaced(runtime, launch):
    array, bias = shared_array(runtime, np.ones((30, 30), "f4")), runtime.zeros(2)
    kernel, alive = launch(algebra, threads=64, state={"weights": array}), weakref.ref(array)
    del array
    kernel.update({"nested": (True, bias)})
    assert kernel.call("sum") == 900
    state = kernel.snapshot()
    assert state["weights"] is alive()
    assert state["nested"] == {"flag": True, "bias": bias}
    del state
    kernel.update({"weights": runtime.array(np.eye(3), "f4")})
    assert (kernel.call("sum"), alive()) == (3, None)
    kernel.update({"weights": None})
    assert (kernel.call("sum"), kernel.snapshot()["weights"]) == (0, None)
    bias.free()
    assert runtime.memory().buffers == 1
    kernel.terminate()
    assert runtime.memory().buffers == 0


@pytest.mark.parametrize("method", ["send", "submit", "call"])
@pytest.mark.parametrize("factor", [1.0, 1], ids=["native", "converted"])
def test_a_queued_message_keeps_its_arrays_alive(runtime, kernel, method, factor):
    kernel.deactivate()
    x, y = runtime.array([1, 2], "f4"), runtime.zeros(2)
    try:
        getattr(kernel, method)("block", (factor, x, y), timeout=0.01)
    except rk.KernelTimeoutError:
        assert method == "call"
    x.free()
    gc.collect()
    other = runtime.array([8, 9], "f4")
    assert runtime.memory().buffers == 3
    kernel.activate()
    eventually(lambda: runtime.memory().buffers == 2)
    assert (y.read().tolist(), other.read().tolist()) == ([1, 2], [8, 9])


def test_a_handler_that_outlives_its_kernel_keeps_its_arrays(runtime, kernel):
    gate, y = runtime.zeros(1, mapped=True), runtime.zeros(1)
    future = kernel.submit("stuck", (0, gate, y))
    try:
        eventually(lambda: kernel.status().state == "stalled")
        y.free()
        kernel.terminate(drain=False, timeout=0.01)
        assert isinstance(future.exception(PATIENCE), rk.KernelTerminatedError)
        assert runtime.memory().buffers == 2
    finally:
        gate.write([1])
    eventually(lambda: runtime.memory().buffers == 1)


@pytest.mark.parametrize(
    "define",
    [
        lambda: rk.Handler("", reply=MATRIX),
        lambda: rk.Handler("", request=(MATRIX, 2)),
        lambda: rk.Vector([("t", MATRIX)], 2),
        lambda: rk.Actor(counter.handlers, emits={"t": [("t", MATRIX)]}),
        lambda: rk.Actor(counter.handlers, shared=MATRIX),
        lambda: rk.Actor(counter.handlers, state=MATRIX),
        lambda: rk.Tensor("f4", 0),
        lambda: rk.Tensor([("x", "f4")], 1),
    ],
)
def test_a_tensor_is_refused_where_nothing_could_keep_it_alive(define):
    with pytest.raises(rk.MessageError, match="Tensor"):
        define()


@pytest.mark.parametrize("body", ["state.kept = request;", "request[0] = 1;"])
def test_a_body_cannot_keep_a_tensor_or_write_a_read_only_one(runtime, body):
    with pytest.raises(rk.CompileError):
        runtime.launch(rk.Actor({"go": rk.Handler(body, request=ROW)}, state=[("kept", ROW)]))


def test_tensor_types_are_told_apart_and_can_be_pickled():
    assert rk.Handler("", request=MATRIX) != rk.Handler("", request=rk.Tensor("i4", 2))
    assert pickle.loads(pickle.dumps(algebra)).handlers["corner"].request == MATRIX


def test_a_forked_child_cannot_use_a_buffer():
    run_python(
        """
        buffer = rk.Runtime().zeros(4, mapped=True)
        view = np.asarray(buffer)
        if not (child := os.fork()):
            assert view.sum() == 0
            with pytest.raises(rk.MessageError, match="forked"):
                buffer.read()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        """,
        "cpu",
    )


@pytest.mark.skipif(np.__version__ < "2.1", reason="from_dlpack has no `copy` before NumPy 2.1")
@pytest.mark.parametrize("mapped", [False, True])
def test_from_dlpack_copies_when_it_is_asked_to(runtime, mapped):
    buffer = runtime.array([1, 2, 3], "f4", mapped=mapped)
    copy = np.from_dlpack(buffer, device="cpu", copy=True)
    buffer.write([4, 5, 6])
    assert copy.tolist() == [1, 2, 3]
    if runtime.backend == "cuda":
        copy = import_torch().from_dlpack(buffer.__dlpack__(copy=True))
        buffer.write([7, 8, 9])
        assert (copy.is_cuda, copy.tolist()) == (True, [4, 5, 6])


def test_a_read_only_numpy_array_needs_no_dlpack():
    class AsInNumpy1(np.ndarray):
        def __dlpack__(self, **_):
            raise BufferError("Cannot export readonly array")

    (values := np.arange(3, dtype="f4").view(AsInNumpy1)).flags.writeable = False
    handler = rk.Handler(
        "reply = request[2];", request=rk.Tensor("f4", 1, readonly=True), reply="f4"
    )
    with rk.Runtime("cpu") as runtime:
        assert runtime.launch(rk.Actor({"last": handler})).call("last", values) == 2
