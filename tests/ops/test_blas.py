"""gemv and ger against SciPy's BLAS, and the corners of the reference's contract."""

import threading

import numpy as np
import pytest
from helpers import eventually
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ops_helpers import assert_close, bench_fixture, normal
from scipy.linalg import blas

import ringkernel as rk

gemv, ger = rk.blas.gemv, rk.blas.ger
worker = rk.ops.Worker(gemv, ger)
bench = bench_fixture(gemv, ger)

sides = st.one_of(st.integers(1, 40), st.sampled_from([128, 132, 300]))
steps, factors = st.sampled_from([1, 1, -1, 2, -3]), st.sampled_from([0, 1, -0.75])
problems = st.fixed_dictionaries(
    {
        "m": sides,
        "n": sides,
        "pad": st.sampled_from([0, 1, 4]),
        "incx": steps,
        "incy": steps,
        "alpha": factors,
        "layout": st.sampled_from(["row", "column"]),
        "dtype": st.sampled_from(["f4", "f8"]),
    }
)
TALL = {
    "m": 1100,
    "n": 8,
    "pad": 0,
    "incx": -1,
    "incy": -2,
    "alpha": 2,
    "layout": "row",
    "dtype": "f4",
}


def stored(m, n, pad, layout, dtype, **_):
    """A flat array, its leading dimension, and a function that gives the matrix in such a one."""
    lines, length = (m, n) if layout == "row" else (n, m)

    def matrix_in(flat):
        matrix = flat.reshape(lines, length + pad)[:, :length]
        return matrix if layout == "row" else matrix.T

    return normal(m, lines * (length + pad), dtype), length + pad, matrix_in


def vector(count, step, dtype):
    return normal(count + abs(step), 1 + (count - 1) * abs(step), dtype)


def terms(problem):
    return {name: value for name, value in problem.items() if name not in ("pad", "dtype")}


@settings(max_examples=25)
@given(problems, factors, st.sampled_from("NTC"))
@example(TALL, 0.5, "T")
def test_gemv_matches_scipy(bench, problem, beta, trans):
    m, n, dtype, incx, incy = (problem[name] for name in ("m", "n", "dtype", "incx", "incy"))
    flat, lda, matrix_in = stored(**problem)
    inputs, outputs = (n, m) if trans == "N" else (m, n)
    x, y = vector(inputs, incx, dtype), vector(outputs, incy, dtype)
    out = bench.put(y)
    bench.run(
        gemv(bench.put(flat), bench.put(x), out, lda=lda, beta=beta, trans=trans, **terms(problem))
    )
    options = {"incx": incx, "incy": incy, "trans": "NTC".index(trans)}
    expected = blas.dgemv(problem["alpha"], matrix_in(flat), x, beta, y.astype("f8"), **options)
    assert_close(bench.get(out), expected, 1 + inputs**0.5)


@settings(max_examples=25)
@given(problems)
def test_ger_matches_scipy_and_leaves_the_padding(bench, problem):
    m, n, dtype, incx, incy = (problem[name] for name in ("m", "n", "dtype", "incx", "incy"))
    flat, lda, matrix_in = stored(**problem)
    x, y, out, expected = (
        vector(m, incx, dtype),
        vector(n, incy, dtype),
        bench.put(flat),
        flat.astype("f8"),
    )
    bench.run(ger(out, bench.put(x), bench.put(y), lda=lda, **terms(problem)))
    # SciPy's wrapper takes no other step than one.
    matrix_in(expected)[...] = blas.dger(
        problem["alpha"], x[::incx], y[::incy], a=matrix_in(expected)
    )
    assert_close(bench.get(out), expected)


@pytest.mark.parametrize("trans", "NT")
def test_special_values_keep_nans_out_and_an_empty_matrix_changes_nothing(bench, trans):
    nans, ones = bench.blank((3, 3)), bench.put(np.ones((3, 3)), "f4")
    x, y = bench.put([1, 2, 3], "f4"), bench.blank(3)
    bench.run(gemv(ones, x, y, trans=trans))
    assert bench.get(y).tolist() == [6, 6, 6]
    bench.run(gemv(nans, bench.blank(3), y, alpha=0, beta=0.5, trans=trans))
    assert bench.get(y).tolist() == [3, 3, 3]
    bench.run([gemv(nans, x, y, m=0, trans=trans), gemv(nans, x, y, n=0, trans=trans)])
    assert bench.get(y).tolist() == [3, 3, 3]
    bench.run([ger(ones, bench.blank(3), x, alpha=0), ger(ones, x, bench.blank(0), n=0)])
    bench.run(ger(ones, bench.blank(3), bench.put([0, 0, 0], "f4"), layout="column"))
    assert (bench.get(ones) == 1).all()


def test_one_step_of_elimination_updates_a_matrix_from_its_own_row_and_column(bench):
    values = normal(0, (5, 5), "f8")
    flat = bench.put(values.ravel())
    bench.run(ger(flat[6:], flat[5:], flat[1:], alpha=-1, m=4, n=4, lda=5, incx=5))
    values[1:, 1:] -= np.outer(values[1:, 0], values[0, 1:])
    assert_close(bench.get(flat), values.ravel())
    with pytest.raises(rk.MessageError, match="`a` overlaps `x`"):
        bench.run(ger(flat[6:], flat[4:], flat[1:], m=4, n=4, lda=5, incx=5))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", ["row", "column"])
@pytest.mark.parametrize("cublas", [False, True])
def test_large_launches_match_with_and_without_cublas(dtype, layout, cublas):
    problem = {"m": 2100, "n": 2052, "pad": 4, "incx": -2, "incy": 1, "alpha": 0.5}
    problem |= {"layout": layout, "dtype": dtype}
    flat, lda, matrix_in = stored(**problem)
    x, y = vector(2100, -2, dtype), vector(2052, 1, dtype)
    with rk.Runtime("cuda") as runtime:
        a, given_x, given_y = map(runtime.array, (flat, x, y))
        options = {"lda": lda, **terms(problem)}
        chain = [
            ger(a, given_x, given_y, **options),
            gemv(a, given_x, given_y, beta=2, trans="T", **options),
        ]
        chain.append(gemv(a, given_y, given_x, **options | {"incx": 1, "incy": -2}))
        rk.ops.launch(runtime, chain, cublas=cublas)
        assert runtime._backend.cublas._seen or not cublas
        matrix = matrix_in(flat) + 0.5 * np.outer(x[::-2].astype("f8"), y)
        expected = 0.5 * matrix.T @ x[::-2] + 2 * y
        assert_close(matrix_in(a.read()), matrix)
        assert_close(given_y.read(), expected, 1e3)
        assert_close(given_x.read()[::-2], 0.5 * matrix @ expected, 1e6)


BAD = [
    ({"m": -1}, "`m` and `n` cannot be -1"),
    ({"m": 4}, r"`a` must have 16 elements, and is float32\[3, 4\]"),
    ({"lda": 3}, "`lda` must be 4 or more, not 3"),
    ({"incx": 0}, "`incx` cannot be 0"),
    ({"incy": -2}, "`y` must have 5 elements"),
    ({"incx": 2**70}, "`incx` cannot be"),
    ({"trans": "X"}, "`trans` must be one of"),
    ({"layout": "F"}, "`layout` must be one of"),
    ({"alpha": 1j}, "`alpha` must be a real number"),
    ({"beta": [1]}, "`beta` must be a real number"),
    ({"alpha": 10**400}, "`alpha` is too large"),
    ({"m": 2.0}, "`m` must be a whole number"),
]


def test_what_the_reference_would_refuse_is_refused(runtime):
    a, x, y = runtime.zeros((3, 4)), runtime.zeros(4), runtime.zeros(3)
    for options, words in BAD:
        with pytest.raises(rk.MessageError, match=f"gemv: {words}"):
            rk.ops.launch(runtime, gemv(a, x, y, **options))
    for op, words in [
        (gemv(a, x, x), "`y` overlaps `x`"),
        (gemv(a, x, a), "`y` overlaps `a`"),
        (gemv(x, x, y), "`m` and `n` must be given"),
        (ger(a, y, runtime.zeros(4, "f8")), "`y` must be float32, not float64"),
        (ger(runtime.zeros((3, 4), "f2"), y, x), "`a` must be float32 or float64"),
    ]:
        with pytest.raises(rk.MessageError, match=words):
            rk.ops.launch(runtime, op)


@pytest.mark.parametrize("how", ["submit", "send", "call", "timeout"])
def test_an_output_is_refused_for_just_as_long_as_another_request_is_writing_it(runtime, how):
    held, other = runtime.launch(worker, active=False), runtime.launch(worker)
    a, x, y = runtime.array(np.eye(2), "f4"), runtime.array([1, 2], "f4"), runtime.zeros(2)
    op = gemv(a, x, y, beta=1)
    thread = threading.Thread(target=held.call, args=("run", op))
    if how == "timeout":
        with pytest.raises(rk.KernelTimeoutError):
            held.call("run", op, timeout=0)
    else:
        thread.start() if how == "call" else getattr(held, how)("run", op)
    eventually(lambda: held.status().queued)
    for run in (held.submit, other.call, lambda _, op: rk.ops.launch(runtime, op)):
        with pytest.raises(rk.MessageError, match=r"in flight \(gemv\) is writing its output"):
            run("run", ger(y, x, x, m=1, n=1))
    other.call("run", gemv(a, x, runtime.zeros(2)))
    held.activate()
    thread.join() if how == "call" else runtime.drain()
    for _ in range(200):
        other.submit("run", op).result()
    other.call("run", [op, op])
    with pytest.raises(rk.MessageError, match="in flight"):
        other.map("run", [op, op])
    assert y.read().tolist() == [203, 406]


def test_a_refused_launch_takes_no_stream(runtime, monkeypatch):
    held = runtime.launch(worker, active=False)
    op = gemv(runtime.array(np.eye(2), "f4"), runtime.array([1, 2], "f4"), runtime.zeros(2))
    held.send("run", op)
    monkeypatch.setattr(runtime._backend, "queue", lambda: pytest.fail("it took a stream"))
    with pytest.raises(rk.MessageError, match="in flight"):
        rk.ops.launch(runtime, op)


def test_a_launch_that_gets_no_stream_holds_no_claim(runtime, monkeypatch):
    def exhausted():
        raise MemoryError

    y = runtime.zeros(2)
    op = gemv(runtime.array(np.eye(2), "f4"), runtime.array([1, 2], "f4"), y)
    with monkeypatch.context() as patch:
        patch.setattr(runtime._backend, "queue", exhausted)
        with pytest.raises(MemoryError) as kept:
            rk.ops.launch(runtime, op)
    rk.ops.launch(runtime, op)
    assert y.read().tolist() == [1, 2]
    assert kept.value


def test_a_request_that_is_refused_or_dies_with_its_kernel_holds_no_claim(runtime):
    held = runtime.launch(worker, active=False, capacity=1)
    a, x, y, z = runtime.array(np.eye(2), "f4"), *(runtime.array([1, 2], "f4") for _ in range(3))
    held.send("run", gemv(a, x, y, alpha=5))
    with pytest.raises(rk.QueueFullError) as kept:
        held.send("run", gemv(a, x, z, alpha=5), timeout=0)
    rk.ops.launch(runtime, gemv(a, x, z, beta=1))
    held.terminate(drain=False)
    rk.ops.launch(runtime, gemv(a, x, y, beta=1))
    assert kept.value
    assert y.read().tolist() == z.read().tolist() == [2, 4]
