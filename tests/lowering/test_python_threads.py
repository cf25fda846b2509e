"""With several threads a Python body answers as one thread would, or it is told why it may not."""

import types
import warnings

import numpy as np
import pytest
from helpers import define
from hypothesis import given, settings
from hypothesis import strategies as st

import ringkernel as rk

N = 96  # More than the threads of a block here, and fewer than those of a grid.
ROW = ("i8", N)
STATE = [("a", *ROW), ("b", *ROW), ("m", "i8", (8, 12)), ("n", "i8")]
REQUESTS = np.random.default_rng(0).permuted(np.tile(np.arange(N), (3, 1)), axis=1)
HELPERS = """
N = 96
def fill(row, request, ctx):
    for i in ctx.range(N):
        row[i] += request[i]
def total_of(row, ctx):
    total = 0
    for i in ctx.range(N):
        total += row[N - 1 - i]
    return ctx.all_reduce("sum", total)
def find(row, ctx):
    for i in ctx.range(N):
        if row[i] == 7:
            return i
    return -1
"""


class OneThread:
    range = range

    def __init__(self, state):
        self.state = state  # Atomics are all on its `n`.

    def __getattr__(self, name):
        constants = {"leader": True, "rank": 0, "size": 1, "sync": None}
        return lambda *given: constants[name] if name in constants else given[1]

    def atomic_add(self, place, value):
        self.state.n = place + value

    def atomic_exchange(self, place, value):
        self.state.n = np.int64(value)

    def shared_array(self, shape, dtype):
        return np.zeros(shape, dtype)


def function_of(text):
    lines = "".join(f"    {line}\n" for line in text.replace("; ", "\n").split("\n"))
    return define(f"{HELPERS}def body(request, reply, state, ctx):\n{lines}")


def actor_of(functions, scope):
    handlers = {
        f"f{n}": rk.Handler(function, request=ROW, reply=ROW, scope=scope)
        for n, function in enumerate(functions)
    }
    return rk.Actor(handlers, state=STATE)


def check_as_one_thread(runtime, functions, actor, checked):
    kernel = runtime.launch(actor, threads=64, blocks=2, checked=checked)
    state = types.SimpleNamespace(**dict(kernel.snapshot()))
    for n, function in enumerate(functions):
        for request in REQUESTS:
            reply = np.zeros(N, "i8")
            if (returned := function(request, reply, state, OneThread(state))) is not None:
                reply[:] = returned
            assert kernel.call(f"f{n}", request).tolist() == reply.tolist(), n
    for name, value in kernel.snapshot().items():
        np.testing.assert_array_equal(value, getattr(state, name))


EACH = "for i in ctx.range(N):"
NEED_A_BARRIER = [
    f"if ctx.leader(): ctx.atomic_exchange(state.n, 0); {EACH} ctx.atomic_add(state.n, request[i])",
    "for t in range(3):;  for i in ctx.range(32): reply[t + i] += request[i]",
    f"{EACH} state.a[i] += request[i]; return state.a",
    f"{EACH} state.b[i] = request[i]; {EACH} reply[i] = state.b[N - 1 - i]",
    f"{EACH} reply[i] = state.b[request[i]]; {EACH} state.b[i] = request[i] + i",
    f"if ctx.leader(): state.n += request[0]; {EACH} reply[i] = state.n",
    f"{EACH} reply[i] = state.n; if ctx.leader(): state.n += 1",
    f"{EACH} state.a[i] = request[i]; if not ctx.leader(): return; reply[0] = state.a[N - 1]",
    "fill(state.a, request, ctx); return total_of(state.a, ctx)",
    f"for t in range(3):;  {EACH} state.b[i] = state.a[(i + 1) % N] + t; "
    f" {EACH} state.a[i] = state.b[i]; return state.a",
    f"if request[0] > 40:;  {EACH} state.a[i] += 1; else:;  {EACH} state.b[i] += 1; "
    f"{EACH} reply[i] = state.a[0] + state.b[1]",
    "while state.n % 5 != 4:;  if ctx.leader(): state.n += 1; return state.n",
    f"{EACH} reply[i] = i; if ctx.leader(): reply[N - 1] = -1",
    "for i in range(ctx.rank(), N, ctx.size()): state.a[i] += 2; return state.a",
    "for j in range(4):;  for i in ctx.range(8): state.a[2 * j + i + request[0] % 2] += i; "
    "return state.a",
]
NEED_NONE = [
    f"if ctx.rank() >= N: return; {EACH} reply[i] = request[i]",
    f"{EACH};  if request[i] < 0: return ctx.fail(1);  reply[i] = request[i]",
    f"{EACH};  if i >= request[0]: break;  reply[i] = 1",
    f"{EACH} state.a[i] += request[i]; {EACH} reply[i] = state.a[i]",
    f"{EACH} state.a[i] = i; ctx.sync(); {EACH} reply[i] = state.a[request[i]]",
    f"{EACH} state.m[i // 12, i % 12] += request[i]",
    "for r in ctx.range(8):;  for c in range(12): state.m[r, c] += request[12 * r + c]",
    f"{EACH};  if i % 12 == 0: reply[i // 12] += request[i]",
    f"{EACH};  if i == 5: state.n += request[i]",
    f"{EACH};  if request[i] == 7: reply[0] = i",
    f"{EACH};  if request[i] == 7: return 1",
    f"{EACH} reply[request[i]] = i",
    f"{EACH} state.b[(request[0] + i) % N] += i",
    "for i in ctx.range(N // 2): reply[2 * i] = request[2 * i + 1]",
    "for i in ctx.range(48): state.a[i] += state.a[i + 48]",
    f"own = np.zeros(N, np.int64); {EACH} own[i] = request[i]; {EACH} reply[i] = own[i]",
    f"own = np.zeros(2, np.int64); {EACH};  own[0] = i;  own[1] = request[i]; "
    " reply[i] = own[0] * own[1]",
    f"own = np.zeros(4, np.int64); {EACH} own[request[i] % 4] += i; "
    "for k in range(4): own[k] = ctx.all_reduce('sum', own[k]); return own[1]",
    f"best, at = -1, 0; {EACH};  if request[i] > best: best, at = request[i], i; "
    "if best == ctx.all_reduce('max', best): reply[0] = at",
    f"total = 0; {EACH};  total = 0;  for j in range(3): total += request[j];  reply[i] = total",
    f"total = 0; {EACH} total += request[i]; total = ctx.reduce('sum', total); "
    "if ctx.leader(): state.n += total",
    "if ctx.rank() > 0: return; state.n += 1; return state.n",
]
IN_A_BLOCK = [
    f"both = ctx.shared_array(N, np.int64); {EACH} both[i] = request[i]; "
    f"{EACH} reply[i] = both[request[i]]",
    f"both = ctx.shared_array(N, np.int64); {EACH} both[i] = request[i]; half = 48; "
    "while half >= 3:;  for i in ctx.range(half): both[i] += both[i + half];  half //= 2; "
    "return both[0]",
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("scope", "checked"), [("block", False), ("block", True), ("grid", True)])
def test_natural_code_answers_as_one_thread_would_with_no_warning(runtime, scope, checked):
    texts = NEED_A_BARRIER + NEED_NONE + IN_A_BLOCK * (scope == "block")
    functions = [function_of(text) for text in texts]
    check_as_one_thread(runtime, functions, actor_of(functions, scope), checked)


@pytest.mark.parametrize("text", NEED_A_BARRIER + NEED_NONE)
def test_a_barrier_is_put_in_only_where_threads_may_share_memory(text):
    body = actor_of([function_of(text)], "block").handlers["f0"].body
    assert (body.count("ctx.sync()") > text.count("ctx.sync()")) == (text in NEED_A_BARRIER)


def test_a_barrier_stays_out_of_a_loop_that_needs_none():
    text = f"{EACH} state.a[i] = i; for t in range(9):;  {EACH} reply[i] += state.a[t]"
    body = actor_of([function_of(text)], "grid").handlers["f0"].body
    assert (body.count("ctx.sync()"), body.count("\nctx.sync()")) == (1, 1)


places = st.tuples(
    st.sampled_from(["state.a", "state.b", "reply"]),
    st.sampled_from(["i", "N - 1 - i", "(i + 5) % N", "request[i]"]),
)
steps = st.one_of(
    st.tuples(places, places)
    .filter(lambda pair: pair[0][0] != pair[1][0])
    .map(lambda pair: "{} {}[{}] = {}[{}] + state.n + i".format(EACH, *pair[0], *pair[1])),
    places.map(lambda place: f"if ctx.leader(): state.n = {place[0]}[N - 2] % 7"),
    places.map(lambda place: f"fill({place[0]}, request, ctx)"),
)
blocks = st.tuples(
    st.sampled_from(["if True:", "for t in range(2):", "if state.n % 2:", "if request[1] > 30:"]),
    st.lists(steps, min_size=1, max_size=3),
).map(lambda block: ";  ".join([block[0], *block[1]]))


@pytest.mark.filterwarnings("error")
@settings(max_examples=3)
@given(st.lists(st.lists(blocks, min_size=2, max_size=3), min_size=8, max_size=8))
def test_any_sequence_of_shared_loops_is_free_of_races(runtime, programs):
    functions = [function_of("; ".join(program)) for program in programs]
    check_as_one_thread(runtime, functions, actor_of(functions, "grid"), checked=True)


REFUSED = {
    f"own = np.zeros(N, np.int64); {EACH} own[i] = request[i]; return own": "ctx.shared_array",
    f"total = 0; {EACH} total += request[i]; return total": "ctx.all_reduce",
    f"{EACH};  if request[i] == 7: return i; return -1": "only some threads reach the `return`",
    f"{EACH} reply[0] += request[i]": "writes are lost",
    "reply[0] += 1": "writes are lost",
    f"if ctx.leader():;  {EACH} reply[i] = 1": "only its share",
}
DOUBTFUL = {
    f"{EACH};  if i < 2: continue;  state.n += request[i]": "writes are lost",
    f"{EACH} state.a[i] = state.a[(i + 1) % N]": "another thread reads",
    "for i in ctx.range(8):;  for j in range(8): state.m[i, j] = state.m[j, i]": "another thread",
    f"x = 0; if ctx.leader(): x = state.n; {EACH} reply[i] = x": "only the leader",
    f"x = np.zeros(2); if ctx.leader(): x[0] = 1; {EACH} reply[i] = x[0]": "only the leader",
    f"h = np.zeros(8); {EACH} h[request[i] % 8] += 1; {EACH} reply[i] = h[i % 8]": "only its part",
    f"t = np.zeros(N); {EACH} t[i] = i; {EACH} reply[i] = t[request[i]]": "only its part",
    f"t = np.zeros(N); {EACH} t[i] = i; t[0] = 0; return t[1]": "one thread's part",
    f"x = 0; {EACH} x = max(x, request[i]); if x and ctx.leader(): state.n += 1": "a test of only",
    f"{EACH} x = request[i]; return x": "one thread's part",
    f"{EACH};  if request[i] == 0: break;  reply[i] = 1": "stops only its own thread",
    f"x = state.n; {EACH} x += i; return ctx.all_reduce('sum', x)": "counted once for each",
    f"{EACH} reply[i // 12] += request[i]": "writes are lost",
    f"{EACH} state.a[i % 8] += request[i]": "writes are lost",
    f"{EACH} state.a[request[i] % 8] = state.a[request[i] % 8] + 1": "writes are lost",
    f"{EACH};  if request[i] > 3: state.n += 1": "writes are lost",
    f"{EACH};  if request[i] > state.n: state.n = request[i]": "writes are lost",
    "for i in ctx.range(8):;  for j in range(3): reply[i + j] += request[i]": "writes are lost",
    f"{EACH} reply[0] = request[i]": "different values",
    f"{EACH};  if i > 0: state.a[i] += state.a[i - 1]": "another thread reads",
    f"{EACH} state.a[i] = state.a[N - 1 - i]": "another thread reads",
    f"{EACH} state.a[i] -= state.a[0]": "another thread reads",
    "total = 0; for i in ctx.range(request[0]): total += i; return total": "one thread's part",
    f"top = 0; {EACH} top = max(top, request[i]); "
    "if ctx.leader(): state.n = top": "one thread's part",
    f"total = 0; {EACH} total += request[i]; "
    f"{EACH} reply[i] = request[i] - total": "one thread's part",
    f"total = 0; {EACH};  total += request[i];  reply[i] = total": "one thread's part",
    f"found = 0; {EACH};  if request[i] == 7: found = 1; return found": "one thread's part",
    f"found = 0; {EACH};  if request[i] == 7: found = 1; if found: return 1; return 2": "`return`",
    f"k = 0; {EACH};  if request[i] > 3:;   reply[k] = i;   k += 1": "counts this index",
    f"own = np.zeros(N, np.int64); {EACH} own[i] = i; {EACH}; "
    " for j in range(N): reply[i] += own[j]": "only its part",
    "return find(request, ctx)": "one thread's part",
    f"{EACH};  if request[i] > 7: return i": "any of their values",
    f"{EACH};  if request[i] == 7: return; {EACH} state.a[i] = 1": "the others go on",
    f"{EACH};  if request[i] == 7: return;  reply[i] = 1; "
    f"{EACH} reply[N - 1 - i] += 1": "no barrier",
    "if ctx.rank() > 40: return; ctx.sync()": "waits for every thread",
    "for i in ctx.range(request[0]): reply[i] = ctx.all_reduce('sum', i)": "waits for every thread",
}
DOUBTFUL_ON_A_GRID = {
    "both = ctx.shared_array(N, np.int64)": "each block of a grid",
    f"total = ctx.reduce('sum', request[0]); {EACH} reply[i] = total": "only the leader",
}


@pytest.mark.parametrize("text", REFUSED)
def test_what_cannot_be_right_is_refused(text):
    with pytest.raises(rk.CompileError, match=REFUSED[text]):
        actor_of([function_of(text)], "block")


@pytest.mark.parametrize("text", DOUBTFUL | DOUBTFUL_ON_A_GRID)
def test_what_is_doubtful_is_warned_of_at_its_line(text):
    function, scope = function_of(text), "block" if text in DOUBTFUL else "grid"
    with pytest.warns(UserWarning, match=(DOUBTFUL | DOUBTFUL_ON_A_GRID)[text]) as said:
        actor_of([function], scope)
    assert said[0].filename == function.__code__.co_filename
    assert said[0].lineno > function.__code__.co_firstlineno


def test_one_thread_is_warned_of_nothing():
    with warnings.catch_warnings(action="error"):
        actor = actor_of(map(function_of, REFUSED | DOUBTFUL | DOUBTFUL_ON_A_GRID), "thread")
    assert not any("Threads share" in handler.body for handler in actor.handlers.values())


def test_appending_from_several_threads_is_warned_of():
    text = "def body(request, reply, ctx):\n for i in ctx.range(9):\n  if i > 3: reply.append(i)\n"
    handler = rk.Handler(define(text), request=ROW, reply=rk.Vector("i8", 9), scope="block")
    with pytest.warns(UserWarning, match="writes are lost"):
        rk.Actor({"go": handler})


@pytest.mark.parametrize("change", ["state.v.resize(3)", "state.v[-1] = 1"])
def test_an_index_from_the_end_of_a_vector_waits_for_the_leader(change):
    text = f"def body(reply, state, ctx):\n if ctx.leader(): {change}\n"
    text += f" for i in ctx.range(9): reply[i] = state.v[{3 if '-' in change else -1}]\n"
    handler = rk.Handler(define(text), reply=ROW, scope="block")
    actor = rk.Actor({"go": handler}, state=[("v", rk.Vector("i8", 4))])
    assert "ctx.sync()" in actor.handlers["go"].body
