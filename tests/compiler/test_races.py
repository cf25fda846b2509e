"""Checked mode on the CPU backend finds races whatever order the threads run in, and no others."""

import numpy as np
import pytest
from helpers import define

import ringkernel as rk

EACH = "for (int i : ctx.range(64))"
# The second line races with the first, unless there is only one.
RACES = {
    "sum": f"{EACH} reply[i / 8] += i;",
    "count": f"{EACH} if (i > 3) ++state.n;",
    "values": f"{EACH} reply[0] = i;",
    "state": f"{EACH} state.a[i] = i + 1;\n{EACH} reply[i] = state.a[63 - i];",
    "overwritten": f"{EACH} reply[i] = state.n;\nif (ctx.leader()) state.n = state.n + 1;",
    "array": f"__shared__ int s[64]; {EACH} s[i] = i + 9;\n{EACH} reply[i] = s[63 - i];",
    "cache": f"{EACH} shared.a[i] = i + 9;\n{EACH} reply[i] = shared.a[63 - i];",
    "atomics": f"{EACH} atomicAdd(&state.n, 1);\nif (ctx.leader()) reply[0] = state.n;",
    "reference": f"auto& row = state.a; {EACH} row[i / 2] += 1;",
    "typed": f"rk::State& s = state; {EACH} s.n += 1;",
    "scalar": "__shared__ int m; if (ctx.leader()) m = state.n + 77;\nif (m) reply[0] = max(m, 0);",
    "append": f"{EACH} state.log.push_back(i);",
    "tensor": f"{EACH} state.t[i / 2] -= 1;",
    "reduce": f"{EACH} state.a[i] -= 1; ctx.reduce(rk::sum, 1);\n"
    f"{EACH} reply[i] = state.a[63 - i];",
    "blocks": f"{EACH} state.a[i] -= 1; __syncthreads();\n{EACH} reply[i] = state.a[63 - i];",
}
SOUND = {
    "own": f"{EACH} state.a[i] += i; {EACH} reply[i] = state.a[i];",
    "barrier": f"{EACH} state.a[i] = i; ctx.sync(); {EACH} reply[i] = state.a[63 - i];",
    "all_reduce": f"{EACH} ++state.a[i]; ctx.all_reduce(rk::sum, 1); {EACH} reply[i] = state.a[0];",
    "same_value": "reply[0] = 5; state.log.resize(3); reply[1] = reply[0] + state.log.size();",
    "atomics": f"{EACH} if (i > state.n) atomicMax(&state.n, i); auto& n = state.n; "
    "atomicOr(&n, 1);",
    "warp": "__shared__ int s[32], t[2]; const int i = threadIdx.x; s[i] = i; __syncwarp(); "
    "t[0] = s[0];",
    "fence": """
        state.a[ctx.rank()] = 1;
        __threadfence();
        if (atomicAdd(&reply[1], 1) == ctx.size() - 1) reply[0] = state.a[0] + state.a[1];
    """,
    "by_reference": """
        auto add = [](int& c) { atomicAdd(&c, 1); };
        add(state.n), atomicAdd(&(state.n), 1), atomicAdd(&state.n, 1);
        int& mine = ctx.rank() ? state.a[1] : state.a[2];
        if (ctx.leader()) mine += 1;
    """,
    "retry": """
        int old = state.n, seen;
        while ((seen = atomicCAS(&state.n, old, old + 1)) != old) old = seen;
    """,
    "declarations": """
        __shared__ rk::Vector<int, 32> list;
        struct View { const int* p; View(const int* q) : p(q) {} };
        const int* p = state.a;
        const int* v = [p = p + 1] { return p; }();
        int& j = state.a[5];
        for (int i = 0, j = 3; i < j; ++i) { rk::Vector<float, 4> v = {}; }
    """,
    "spellings": """
        auto both = [&state, &reply](int* at, int& n) { return *at & state.n && n; };
        decltype(state.n) x = sizeof(state.a), *p = &x, list[2] = {x, state.n};
        for (auto& each : list) each = x * state.n;
        both(p, x);
    """,
}


@pytest.fixture(scope="module")
def kernel():
    bodies = {**RACES, **{f"sound_{name}": body for name, body in SOUND.items()}}
    actor = rk.Actor(
        {
            name: rk.Handler(
                body,
                reply=("i4", 64),
                scope="block" if name in ("array", "cache", "scalar") else "grid",
            )
            for name, body in bodies.items()
        },
        state=[
            ("a", "i4", 64),
            ("n", "i4"),
            ("log", rk.Vector("i4", 64)),
            ("t", rk.Tensor("f4", 1)),
        ],
        shared=[("a", "i4", 64)],
    )
    with rk.Runtime("cpu") as runtime:
        state = {"t": runtime.zeros(64)}
        yield runtime.launch(actor, checked=True, threads=32, blocks=2, state=state)


@pytest.mark.parametrize("name", RACES)
def test_a_race_fails_its_message_and_names_both_lines(kernel, name):
    with pytest.raises(rk.HandlerError, match="two threads race") as caught:
        kernel.call(name)
    lines = RACES[name].split("\n")
    named = {line.partition(" at ")[2] for line in str(caught.value).split("\n")[1:]}
    assert named == {f"handler '{name}', line {n}: {line}" for n, line in enumerate(lines, 1)}


@pytest.mark.parametrize("name", SOUND)
def test_code_without_a_race_passes_message_after_message(kernel, name):
    before = kernel.status().failed
    for _ in range(3):
        kernel.call(f"sound_{name}")
    assert kernel.status().failed == before


@pytest.mark.parametrize("mode", ["persistent", "event"])
@pytest.mark.parametrize("where", ["handler", "resume"])
def test_code_that_is_not_watched_passes_in_every_launch(mode, where):
    count = """
        ++state.a[ctx.rank()];
        __threadfence();
        if (atomicAdd(&state.n, 1) % 32 == 31) state.sum = state.a[0] + state.a[1];
    """
    body, hooks = (count, {}) if where == "handler" else ("", {"resume": count})
    actor = rk.Actor(
        {"go": rk.Handler(body, reply="i4", scope="block")},
        state=[("a", "i4", 32), ("n", "i4"), ("sum", "i4")],
        **hooks,
    )
    with rk.Runtime("cpu") as runtime:
        kernel = runtime.launch(actor, checked=True, threads=32, mode=mode)
        for _ in range(5):
            kernel.call("go")
            state = kernel.snapshot()
        assert state["sum"] == state["n"] // 16 >= 10


@pytest.mark.filterwarnings("ignore:.*writes are lost")
def test_a_race_in_python_names_its_lines():
    body = define("def body(reply, ctx):\n for i in ctx.range(64):\n  reply[i // 8] += 1\n")
    with rk.Runtime("cpu") as runtime:
        actor = rk.Actor({"go": rk.Handler(body, reply=("f4", 8), scope="block")})
        with pytest.raises(rk.HandlerError, match=r"one at <cell \d+>:3\n.*at <cell \d+>:3$"):
            runtime.launch(actor, checked=True).call("go")


def test_code_that_cannot_be_watched_runs_and_says_so():
    body = "struct F { int a : 3; }; __shared__ F f[32]; reply = f[ctx.rank()].a = 3;"
    actor = rk.Actor({"go": rk.Handler(body, reply="i4", scope="block")})
    with rk.Runtime("cpu") as runtime, pytest.warns(UserWarning, match="cannot look for races"):
        assert runtime.launch(actor, checked=True, threads=32).call("go") == 3


def test_jobs_and_stencils_have_no_races():
    stencil = rk.Stencil("u(0, 1)", shape=(8, 8), edges="periodic")
    with rk.Runtime("cpu") as runtime:
        kernel = runtime.launch(stencil, checked=True, threads=32)
        kernel.call("write", field := runtime.array(np.eye(8), "f4"))
        kernel.call("step", 3)
        kernel.call("read", field)
        assert (field.read() == np.roll(np.eye(8), -3, 1)).all()
        phases = {"fill": f"{EACH} state.a[i] += i;", "read": f"{EACH} reply[i] = state.a[63 - i];"}
        job = rk.Actor({"go": rk.Job(phases, reply=("i4", 64))}, state=[("a", "i4", 64)])
        for sync in ("cooperative", "launches"):
            kernel = runtime.launch(job, checked=True, threads=32, sync=sync)
            assert [kernel.call("go")[0] for _ in range(2)] == [63, 126]
