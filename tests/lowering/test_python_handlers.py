"""Bodies that are Python functions: what they can use, and what they are told when they cannot."""

import functools
import pickle
import re

import numpy as np
import pytest
from actors import (
    BINS,
    WINDOW,
    in_order,
    python_toolbox,
)
from helpers import define, run_python

import ringkernel as rk


def test_python_bodies_reach_all_that_cuda_ones_do(launch, runtime):
    kernel = launch(pickle.loads(pickle.dumps(python_toolbox)), blocks=2, threads=64, lease=1e-3)
    reply = kernel.call("windowed", 3)
    assert (reply["one"], reply["all"].tolist()) == (2 * WINDOW[3], WINDOW.tolist())
    with pytest.raises(rk.HandlerError, match="code 7"):
        kernel.call("windowed", -1)

    values = np.random.default_rng(0).normal(2, 2, 400).astype("f4")
    expected = np.bincount(values.astype(int).clip(0, BINS - 1))
    assert [kernel.call("histogram", values).tolist() for _ in range(2)] == [expected.tolist()] * 2
    state = kernel.snapshot()
    assert (state["calls"], state["top"], state["leases"] > 0) == (2, int(values.max()), True)
    assert state["counts"].tolist() == (2 * expected).tolist()

    assert kernel.call("norm", runtime.array(values.reshape(80, 5))) == pytest.approx(
        np.linalg.norm(values)
    )
    points = kernel.call("positives", [3, -1.5, 4])
    assert (points["at"].tolist(), points["id"].tolist()) == ([[3, -3], [4, -4]], [0, 1])
    assert kernel.receive() == ("dropped", -1.5)
    assert kernel.call("count_up", 200_000)["total"] == sum(range(200_000))

    twin = np.rec.array(np.zeros(1, python_toolbox.state))[0]
    twin.counts = state["counts"]
    assert kernel.call("in_order").tolist() == list(in_order(twin))
    assert kernel.snapshot()["counts"].tolist() == twin.counts.tolist()


def test_a_python_body_sends_to_another_kernel(runtime):
    def split(request, send):
        send.out(request // 2)
        send.out(request % 2)

    def add(state, request):
        state.total += request

    sender = runtime.launch(
        rk.Actor({"split": rk.Handler(split, request="i4")}, sends={"out": "i4"})
    )
    receiver = runtime.launch(
        rk.Actor({"add": rk.Handler(add, request="i4")}, state=[("total", "i8")])
    )
    runtime.connect(sender, "out", receiver, "add")
    sender.call("split", -7)
    runtime.drain()
    assert receiver.snapshot()["total"] == -3


CORNERS = """
TABLES, N = (np.arange(3), np.arange(3) * 7), 6
def bump(state):
    state.calls += 1
    return state.calls
def search(r):
    while True:
        for x in r:
            if x < 9:
                break
        return x
def body(request, state):
    a, b, c, d = r = request
    state.calls = 0
    state.counts[state.calls] += bump(state)
    grid = np.zeros((int(N * 0.5), abs(-2)), np.int8)
    grid[1, :] = 4
    best = 0
    for i in range(2):
        if r[i] > 205:
            best = r[i]
    if 0 < N < 4:
        raise ValueError
    return (
        min(a, int(b) + 50), max(int(d) - 3, d), np.fmod(np.int8(-7), np.int8(c)), np.fmax(a, c),
        np.logical_xor(a, 0.0), TABLES[1][d], search(r), grid[1, 1], best, a < float("inf"),
        state.counts[0],
    )
"""


def test_corners_agree_with_cpython(runtime):
    function, request = define(CORNERS), np.array([200, 210, 5, 2], "u1")
    handler = rk.Handler(function, request=("u1", 4), reply=("i8", 11))
    actor = rk.Actor({"f": handler}, state=[("calls", "i4"), ("counts", "i4", 2)])
    expected = function(request, np.rec.array(np.zeros(1, actor.state))[0])
    assert runtime.launch(actor).call("f", request).tolist() == list(expected)


NUMPY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc"
NUMPY += " arcsin arccos arctan arcsinh arctanh fabs signbit isinf isfinite"
MATH = "sqrt exp log log1p sin acos atan tanh erf erfc lgamma floor ceil isnan"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_math_and_numpy_functions_match(runtime, dtype):
    calls = [f"np.{name}(x)" for name in NUMPY.split()] + [
        f"math.{name}(x)" for name in MATH.split()
    ]
    calls += [
        f"np.{name}(x, y)" for name in ("arctan2", "hypot", "power", "copysign", "fmod", "fmin")
    ]
    calls += ["math.atan2(x, y)", "x ** y", "np.clip(y, -1, x)", "round(y)", "np.pi * int(y) ** 2"]
    function = define(
        f"def body(request):\n    x, y = request[0], request[1]\n    return {', '.join(calls)}\n"
    )
    kernel = runtime.launch(
        rk.Actor({"f": rk.Handler(function, request=(dtype, 2), reply=("f8", len(calls)))})
    )
    for request in np.array([[0.3, -2.5], [0.99, 3.5], [1e-3, 0.7]], dtype):
        np.testing.assert_allclose(
            kernel.call("f", request), function(request), *[8 * np.finfo(dtype).eps] * 2
        )


SQUARES = """
def bump(state):
    state.calls += 1
    return state.calls

def body(request, state):
    x = request
    return (
        np.square(np.int8(x)), np.square(np.uint16(x * 600)), np.square(np.float16(x / 7)),
        np.square(np.float32(x / 7)), np.square(x > 0) * np.int8(127) + np.square(True),
        np.square(int(x)) + np.int8(1), np.square(0.1) * np.float32(1), np.square(bump(state)),
    )
"""


def test_square_has_numpys_types_and_works_its_operand_out_once(runtime):
    function = define(SQUARES)
    handler = rk.Handler(function, request="i4", reply=("f8", 8))
    actor = rk.Actor({"f": handler}, state=[("calls", "i4")])
    with np.errstate(over="ignore"):
        expected = function(np.int32(100), np.rec.array(np.zeros(1, actor.state))[0])
    assert runtime.launch(actor).call("f", 100).tolist() == list(map(float, expected))


def test_the_translation_can_be_printed_and_follows_each_actors_types():
    def add(state, request):
        state.total += request
        return state.total

    handler = rk.Handler(add, request="f4", reply="f4")
    assert handler.body.startswith("def add(state, request):")
    first = rk.Actor({"add": handler}, state=[("total", "f4")])
    assert "state.total = (state.total + request);" in first.handlers["add"].body
    second = rk.Actor(first.handlers, state=[("total", "f8")])
    assert "(double)(request)" in second.handlers["add"].body
    assert pickle.loads(pickle.dumps(first)) == first


REFUSED = {
    "state.total += 1": r"every thread would make this write.*ctx\.leader",
    "for i in ctx.range(4):\n        state.total += request[i]": "every thread would make",
    "row = state.row\n    row[0] = 1": "every thread would make",
    "reply[0] = 2 * request": "loop over its elements",
    "request[0] = 1": "read-only",
    "reply = 1": "assigning to `reply` itself",
    "reply[4] = 1": "out of bounds",
    "reply[0.5] = 1": "must be an integer",
    "reply[1:3] = 0": "a slice is not supported; loop",
    "x = [i for i in range(3)]": "np.zeros",
    "assert request[0]": r"ctx\.fail",
    "print(f'{request[0]}')": "the parts one by one",
    "np.sum(request)": r"sum\(\) is not supported",
    "reply[0] = np.logaddexp(request[0], 1)": "logaddexp of float32 is not supported",
    "reply[0] = state.nothing": r"its fields are \['total', 'row'\]",
    "reply[0] = missing": "'missing' is not defined",
    "reply[0] = request[0] << 1": "`<<` cannot take float32 and int",
    "reply[0] = np.int8(request[0]) + 300": "300 does not fit in int8",
    "x = np.zeros(ctx.rank())": "must be constants",
    "x = state.total\n    if x:\n        x = request[0]\n    x += 1": "float32 on one",
    "if state.total:\n        x = np.zeros(2)\n    x[0] = 1": "inside an `if` or a loop",
    "ctx.atomic_min(reply[0], 1)": "ctx.atomic_min takes",
    "ctx.all_reduce('mean', 1)": "must be one of",
    "x = 300\n    if state.total:\n        x = np.uint8(1)\n    x += 1": "uint8 on one path",
    "x = ctx.rank() if state.total else np.uint8(1)": "either int or uint8",
    "for i in ctx.range(4):\n        if i: break\n    state.total = 1": "every thread would make",
    "reply[0] = np.zeros(3)[0]": "a name first",
    "x = 14695981039346656037": r"np\.uint64",
    "ctx.wait()": "`ctx` has no 'wait'",
    "body(request, reply, state, ctx)": "cannot call itself",
    "return 1, 2": "takes 4 values, not 2",
    "for i, x in enumerate(request): pass": "index the arrays",
}


@pytest.mark.parametrize("text", REFUSED)
def test_anything_else_is_an_error_with_its_line_and_a_remedy(text):
    function = define(f"def body(request, reply, state, ctx):\n    {text}\n")
    handler = rk.Handler(function, request=("f4", 4), reply=("f4", 4), scope="block")
    with pytest.raises(rk.CompileError, match=REFUSED[text]) as caught:
        rk.Actor({"go": handler}, state=[("total", "i8"), ("row", "f4", 2)])
    last = text.split("\n")[-1].strip()
    assert re.match(rf"<cell \d+>:{2 + text.count(chr(10))}, in body: ", str(caught.value))
    assert str(caught.value).endswith(f"\n    {last}")


NESTED = """
def fill(row, ctx):
    for j in ctx.range(3):
        row[j] = 1

def body(reply, ctx):
    fill(reply[0], ctx)
    for i in ctx.range(3):
        {}
"""


@pytest.mark.parametrize("inner", ["for j in ctx.range(3): reply[i, j] = 1", "fill(reply[0], ctx)"])
def test_ctx_range_nests_only_in_thread_scope(runtime, inner):
    def actor(scope):
        body = define(NESTED.format(inner))
        return rk.Actor({"go": rk.Handler(body, reply=("i4", (3, 3)), scope=scope)})

    for scope in ("block", "grid"):
        with pytest.raises(rk.CompileError, match=r"inside another loop.*use `range` here"):
            actor(scope)
    assert runtime.launch(actor("thread")).call("go").sum() == (3 if "fill" in inner else 9)


@pytest.mark.parametrize("text", ["request + 1", "reply = request", "return", "return None"])
def test_a_body_that_cannot_set_its_reply_is_refused(text):
    function = define(f"def body(request):\n    {text}\n")
    rk.Actor({"go": rk.Handler(function, request="f4")})
    with pytest.raises(rk.CompileError, match="always be zeroes; return a value"):
        rk.Actor({"go": rk.Handler(function, request="f4", reply="f4")})


def test_a_function_that_cannot_be_a_body_says_why():
    def wrong(x):
        pass

    def stateful(state):
        pass

    unhashable = type("Gain", (), {"__call__": abs, "__hash__": None})()

    def calls_an_object():
        unhashable(1)

    with pytest.raises(
        rk.CompileError, match=rf"{__file__}:{wrong.__code__.co_firstlineno}.*not 'x'"
    ):
        rk.Actor({"go": rk.Handler(wrong)})
    with pytest.raises(rk.CompileError, match="give the Actor a `state` type"):
        rk.Actor({"go": rk.Handler(stateful)})
    with pytest.raises(rk.CompileError, match="is no function"):
        rk.Actor({"go": rk.Handler(calls_an_object)})
    with pytest.raises(TypeError, match="a plain `def`, not a partial"):
        rk.Handler(functools.partial(wrong, 1))
    with pytest.raises(rk.CompileError, match="with `def`"):
        rk.Handler(lambda request: request)
    run_python(
        """
        exec("def body(): pass")
        with pytest.raises(rk.CompileError, match="a file or a notebook"):
            rk.Handler(body)
        """
    )
