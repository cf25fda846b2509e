"""An actor of each kind that tests/stored has, and a check of its answers."""

import numpy as np
import pytest

import ringkernel as rk

nn, ops = rk.nn, rk.ops
TAPS = np.array([0.5, 0.25, 0.125], "f4")
FIELD = np.arange(48, dtype="f8").reshape(6, 8) % 7
RAMP = np.linspace(-1, 1, 96, dtype="f4")
WEIGHTS = {
    "in.weight": np.sin(np.arange(24, dtype="f4")).reshape(6, 4),
    "in.bias": RAMP[:6],
    "cell.weight_ih": np.cos(np.arange(54, dtype="f4")).reshape(9, 6),
    "cell.weight_hh": RAMP[:81:3].reshape(9, 3),
}


def in_cpp():
    add = """
        for (int i : ctx.range(request.size())) atomicAdd(&state.total, twice(request[i]));
        ctx.sync();
        if (ctx.leader()) {
          reply = state.total * shared.scale + local.offset + linked(BONUS) + OPTION;
          emit.seen({int(request.size()), reply});
          send.out(reply);
        }
    """
    first = "reply = request.table(0, request.column);"
    lookup = [("table", rk.Tensor("f4", 2, readonly=True)), ("column", "i4")]
    return rk.Actor(
        {
            "add": rk.Handler(add, request=rk.Vector("i4", 9), reply="i4", scope="block"),
            "first": rk.Handler(first, request=lookup, reply="f4"),
            "square": rk.Handler(
                "reply = request * request;", request="i4", reply="i4", concurrent=True
            ),
        },
        state=[("total", "i4"), ("recent", rk.Vector("f4", 2))],
        emits={"seen": [("count", "i4"), ("value", "i4")]},
        sends={"out": "i4"},
        preamble=["int twice(int x) { return 2 * x; }", "__device__ int linked(int);"],
        shared=[("scale", "i4")],
        local=[("offset", "i4")],
        resume="shared.scale = 10; local.offset = 3;",
        suspend="state.recent.clear();",
        defines={"BONUS": 100},
        options="-DOPTION=5000",
        link="__device__ int linked(int x) { return 2 * x; }",
    )


def check_in_cpp(runtime, actor):
    kernel = runtime.launch(actor, state={"total": 1}, blocks=2)
    assert [kernel.call("add", [1, 2, 3]), kernel.call("add", [4])] == [5333, 5413]
    assert kernel.receive()[1].tolist() == (3, 5333)
    assert kernel.call("first", (runtime.array(FIELD, "f4"), 5)) == 5
    assert kernel.map("square", np.arange(4)).tolist() == [0, 1, 4, 9]
    assert kernel.status().dropped == 2


def arithmetic(request, reply):
    """Its translation calls every helper that a translation could."""
    a, b, x = request.a, request.b, request.x
    reply.whole[0] = (a + b) * (a - b) + -a + abs(b) + np.sign(b)
    reply.whole[1] = a // b + a % b + np.fmod(a, b) + a**2
    reply.whole[2] = (a << 2) + (b >> 1) + np.minimum(a, b) + np.maximum(a, b)
    reply.whole[3] = min(a, b) + max(a, b) + (np.uint64(a) > b)
    reply.part = x * TAPS[b] + x // 0.75 + x % 0.75 + np.float16(x)


def keep(request, reply, state, shared, ctx, emit):
    for i in ctx.range(4):
        state.last[i] = request[i] + shared.bonus
    ctx.sync()
    if ctx.leader():
        reply[:] = state.last
        state.log.append(request[0])
        emit.count(len(state.log))
        print("kept", len(state.log))


def fill(shared):
    shared.bonus = 10


def in_python():
    request = [("a", "i4"), ("b", "i4"), ("x", "f4")]
    return rk.Actor(
        {
            "arithmetic": rk.Handler(
                arithmetic, request=request, reply=[("whole", "i8", 4), ("part", "f4")]
            ),
            "keep": rk.Handler(keep, request=("f4", 4), reply=("f4", 4), scope="block"),
        },
        state=[("last", "f4", 4), ("log", rk.Vector("f4", 8))],
        emits={"count": "i8"},
        shared=[("bonus", "f4")],
        resume=fill,
    )


def check_in_python(runtime, actor):
    for checked in (False, True):
        kernel, handler = runtime.launch(actor, checked=checked), actor.handlers["arithmetic"]
        request = np.rec.array(np.array([(17, -3, 2.5)], handler.request))[0]
        expected = np.rec.array(np.zeros(1, handler.reply))[0]
        arithmetic(request, expected)
        found = kernel.call("arithmetic", (17, -3, 2.5))
        assert (found["whole"].tolist(), found["part"]) == (expected.whole.tolist(), expected.part)
        for count in (1, 2):
            assert kernel.call("keep", [1, 2, 3, count]).tolist() == [11, 12, 13, 10 + count]
            assert kernel.receive() == ("count", count)


def with_a_job():
    halve = rk.Phase(
        "for (int i : ctx.range(64)) part.most = fmaxf(part.most, state.x[i] /= 2);",
        reduces={"most": ("max", "f4")},
        until="total.most < request",
        repeat_from="count",
    )
    phases = {
        "fill": "for (int i : ctx.range(64)) state.x[i] = i + 1;",
        "count": "if (ctx.leader()) reply += 1;",
        "halve": halve,
    }
    return rk.Actor({"shrink": rk.Job(phases, request="f4", reply="i4")}, state=[("x", "f4", 64)])


def check_with_a_job(runtime, actor):
    kernel = runtime.launch(actor, blocks=2, threads=32)
    assert kernel.call("shrink", 3) == 5
    assert kernel.snapshot()["x"].tolist() == [(i + 1) / 32 for i in range(64)]
    assert [time.runs for time in kernel.phase_times("shrink").values()] == [1, 5, 5]


def stencil():
    return rk.Stencil(
        "mix(u(0, -1), FAR) + state.gain * previous",
        shape=FIELD.shape,
        dtype="f8",
        edges=("fixed", "periodic"),
        edge_value=-0.1,
        state=[("gain", "f8")],
        preamble=["#define FAR u(2, 0)", "double mix(double a, double b) { return a - b / 2; }"],
    )


def check_stencil(runtime, actor):
    assert (actor.shape, actor.dtype, actor.radius) == ((6, 8), "f8", 2)
    kernel = runtime.launch(actor, state={"gain": 0}, blocks=2, threads=64)
    kernel.call("write", runtime.array(FIELD))
    kernel.call("step", 3)
    kernel.call("read", found := runtime.zeros(FIELD.shape, "f8"))
    field = FIELD
    for _ in range(3):
        below = np.pad(field, ((0, 2), (0, 0)), constant_values=-0.1)[2:]
        field = np.roll(field, 1, axis=1) - below / 2
    np.testing.assert_allclose(found.read(), field, rtol=1e-14)


def network():
    x = nn.linear(nn.Input((2, 4)), WEIGHTS["in.weight"], WEIGHTS["in.bias"], name="in")
    x = nn.gru(nn.tanh(x), WEIGHTS["cell.weight_ih"], WEIGHTS["cell.weight_hh"], name="cell")
    return nn.Network(2 * x + TAPS)


def check_network(runtime, actor):
    assert actor.weights == {name: values.shape for name, values in WEIGHTS.items()}
    kernel, h = runtime.launch(actor), np.zeros(3)
    for weights in (WEIGHTS, {name: -values for name, values in WEIGHTS.items()}):
        expected = []
        for row in FIELD[:2, :4]:
            x = np.tanh(weights["in.weight"] @ row + weights["in.bias"])
            new, old = (weights["cell.weight_ih"] @ x), (weights["cell.weight_hh"] @ h)
            reset, keep = np.split(1 / (1 + np.exp(-new[:6] - old[:6])), 2)
            h = (1 - keep) * np.tanh(new[6:] + reset * old[6:]) + keep * h
            expected.append(2 * h + TAPS)
        np.testing.assert_allclose(kernel.call("forward", FIELD[:2, :4]), expected, atol=1e-5)
        kernel.update({name: -values for name, values in WEIGHTS.items()})


def check_from_torch(runtime, actor):
    """Of a flattening, a Linear and a batch norm, whose count of batches is a name to ignore."""
    kernel, x = runtime.launch(actor), FIELD[:2, :2]
    expected = WEIGHTS["in.weight"] @ x.ravel() + WEIGHTS["in.bias"]
    np.testing.assert_allclose(kernel.call("forward", x[None])[0], expected, atol=1e-4)
    ones = {name: np.ones(shape) for name, shape in actor.weights.items()}
    kernel.update(ones | {"2.num_batches_tracked": 3})
    np.testing.assert_allclose(kernel.call("forward", x[None])[0], [x.sum() + 1] * 6, atol=1e-4)


def worker():
    return ops.Worker(ops.relu, ops.sum)


def check_worker(runtime, actor):
    kernel, x = runtime.launch(actor), runtime.array(RAMP)
    total = kernel.call("run", [ops.relu(x, x), ops.sum(x)])
    np.testing.assert_allclose(total, [np.maximum(RAMP, 0).sum()], rtol=1e-6)
    with pytest.raises(rk.MessageError, match=r"has \['relu', 'sum'\], and no gelu"):
        kernel.call("run", ops.gelu(x, x))


ACTORS = {
    "cpp": (in_cpp, check_in_cpp),
    "python": (in_python, check_in_python),
    "job": (with_a_job, check_with_a_job),
    "stencil": (stencil, check_stencil),
    "network": (network, check_network),
    "worker": (worker, check_worker),
}
CHECKS = {name: check for name, (_, check) in ACTORS.items()} | {
    "from_torch": check_from_torch,
    # These were a kernel's `actor`.
    "launched_network": check_network,
    "launched_worker": check_worker,
}
