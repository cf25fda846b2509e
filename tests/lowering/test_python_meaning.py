"""Python that once answered wrongly without a word: references, lost calls, types, long code."""

import importlib
import itertools
import statistics
import types

import numpy as np
import pytest
from helpers import define

import ringkernel as rk

ROW = ("i8", 4)
STATE = [
    ("a", *ROW),
    ("b", *ROW),
    ("c", *ROW),
    ("m", "i8", (2, 4)),
    ("w", "i8", (2, 4)),
    ("n", "i8"),
]
HELPERS = """
def bump(state):
    state.n += 1
    return state.n
def reset(state, request):
    state.a = request
def poke(row):
    row[0] = 1
def renew(state, request):
    state.a = request
    return 0
def twice(x):
    return 2 * x
"""


def function_of(text):
    lines = "".join(f"    {line}\n" for line in text.replace("; ", "\n").split("\n"))
    return define(f"{HELPERS}def body(request, state):\n{lines}")


def actor_of(*texts):
    handlers = (rk.Handler(function_of(text), request=ROW, reply=ROW) for text in texts)
    return rk.Actor({f"f{n}": handler for n, handler in enumerate(handlers)}, state=STATE)


REFERENCES = [
    "for k in range(2):;  t = np.zeros(4, np.int64);  t[0] = state.c[1];  state.c = t; return 0",
    "t = np.zeros(4, np.int64); state.c = t; state.c[0] = 5; return state.c",
    "return state.a[0] + renew(state, request)",
    "state.a, state.b = state.b, state.a; return state.b",
    "state.a, state.b, state.c = state.b, state.c, state.a; return state.c",
    "old = state.a; state.a = request; return old",
    "old = state.a; state.a = state.b; state.b = old; return state.b",
    "old = state.b; old[0] += 5; state.b = request; old[1] += 1; return old",
    "row = state.m[request[0] % 2]; state.m, state.w = state.w, state.m; return row",
    "pair = state.a, state.c; state.a = request; state.c = state.b; state.b = pair[1]; "
    "return pair[0]",
    "state.c = state.b; state.b = request; return state.c",
    "same = state.a; state.a[:] = request; return same",
    "same = state.a; state.a = same; state.a[0] += 1; return same",
    "state.m[0], state.m[1] = state.m[1], state.m[0]; return state.m[1]",
    "for t in range(3):;  old = state.a;  state.a = state.b;  state.b = old; return state.a",
    "unused = state.a; if request[0] > 2: state.a = request; return state.a",
    "bump(state), (bump(state), twice(1)),; return state.n",
    "[bump(state), bump(state)]; return len((twice(1), twice(2))) + state.n",
    "return (1 > 2 > bump(state)) + state.n",
]


@pytest.mark.filterwarnings("error")
def test_names_refer_to_arrays_and_calls_are_made_as_in_python(runtime):
    draw = np.random.default_rng(0)
    values = {name: draw.integers(0, 99, *shape or [()]) for name, _, *shape in STATE}
    kernel = runtime.launch(actor_of(*REFERENCES), state=values)
    state = types.SimpleNamespace(**values)
    for (n, text), request in itertools.product(enumerate(REFERENCES), draw.integers(0, 9, (3, 4))):
        found = kernel.call(f"f{n}", request)
        expected = np.broadcast_to(function_of(text)(request.copy(), state), 4)
        assert found.tolist() == expected.tolist(), text
        for name, value in kernel.snapshot().items():
            assert value.tolist() == getattr(state, name).tolist(), text


def test_fields_too_large_to_copy_can_be_exchanged(runtime):
    def rotate(state):
        state.a, state.b, state.c = state.c, state.a, state.b

    def keep(state):
        old = state.a
        state.a = state.b
        state.b = old

    values = dict(zip("abc", np.arange(15_000.0).reshape(3, -1), strict=True))
    fields = [(name, "f8", 5000) for name in values]
    kernel = runtime.launch(rk.Actor({"go": rk.Handler(rotate)}, state=fields), state=values)
    kernel.call("go")
    assert [kernel.snapshot()[name].tolist() for name in "bca"] == [
        v.tolist() for v in values.values()
    ]
    with pytest.raises(rk.CompileError, match=r"the old `state\.a` is still needed"):
        rk.Actor({"go": rk.Handler(keep)}, state=fields)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("old = state.a; if request[0]: state.a = request; return old", "replaced inside an `if`"),
        ("old = state.a; reset(state, request); return old", "which reset has replaced"),
        ("return len((bump(state), 1))", "`bump` would not be called"),
        ("return 1 if reset(state, request) is None else 0", "`reset` would not be called"),
        ("if not reset(state, request): return 1", "`reset` would not be called"),
        ("return state.m[bump(state)].size", "`bump` would not be called"),
        ("return request @ request", "`@` is not supported"),
        ("return request[0] not in (1, 2)", "`not in` is not supported"),
        ("return ~float(request[0])", "`~` cannot take float"),
        ("return " + "-" * 700 + "request[0]", "nested too deeply"),
    ],
)
def test_what_cannot_keep_its_meaning_is_refused(text, problem):
    with pytest.raises(rk.CompileError, match=problem):
        actor_of(text)


@pytest.mark.parametrize(
    "text",
    [
        "state.b = state.a; state.a[0] = 1; return 0",
        "state.a[0] += 1; state.b = state.a; return 0",
        "own = np.zeros(4, np.int64); state.a = own; own[0] = 1; return 0",
        "for x in state.a: state.a = request; return 0",
        "t = np.zeros(4, np.int64); for k in range(2):;  t[0] = state.a[1];  state.a = t; return 0",
        "t = np.zeros(4, np.int64); state.a = t; state.a[0] = 5; return t",
        "state.a = state.b = np.zeros(4, np.int64); state.a[0] = 1; return 0",
        "state.b = state.a; poke(state.a); return 0",
        "state.b = state.a; if request[0]: state.b = request; state.a[0] += 1; return 0",
        "x = state.a; state.a, state.b = state.b, state.a; state.b[0] += 1; return x",
        "return state.a[renew(state, request)]",
        "state.a[0] += renew(state, request); return 0",
    ],
)
def test_one_array_under_two_names_is_warned_of(text):
    with pytest.warns(UserWarning, match="Python|already named"):
        actor_of(text)


def test_a_call_that_fills_an_array_is_made_once(runtime):
    body = define(f"{HELPERS}def body(state, emit):\n    emit.row(bump(state))\n")
    kernel = runtime.launch(rk.Actor({"go": rk.Handler(body)}, state=STATE, emits={"row": ROW}))
    kernel.call("go")
    assert kernel.receive()[1].tolist() == [1] * 4


class Curve:
    def __init__(self, gain):
        self.table = np.arange(2000) * gain

    def __eq__(self, other):
        return True

    def __repr__(self):
        return "a curve"


def test_a_helper_is_translated_for_each_object_that_it_is_given(runtime):
    soft, hard = Curve(2), Curve(3)

    def look(curve, i):
        return curve.table[i]

    def first(pair, i):
        return pair[0][i]

    def sign(zero):
        return np.signbit(zero)

    def body(request):
        tables = first((soft.table, 0), request), first((hard.table, 0), request)
        return look(soft, request), look(hard, request), tables[0], tables[1], sign(0.0), sign(-0.0)

    actor = rk.Actor({"go": rk.Handler(body, request="i4", reply=("i8", 6))})
    assert runtime.launch(actor).call("go", 1000).tolist() == list(body(1000))


EXTREMES = [
    *("x.f4, 0.1", "x.f4, 1e300", "x.f2, 100000", "x.f4, 16777217", "x.f4, float(x.f8)"),
    *("x.f2, float(x.f4)", "x.f4, x.f8", "x.i1, x.u1", "x.i1, 300", "x.f4, int(x.i4)"),
    *("min(x.f4, 0.1), 1e-300", "x.f4, -0.5"),
]


def test_min_and_max_give_one_of_their_arguments_exactly(runtime):
    calls = [f"{name}({pair})" for pair in EXTREMES for name in ("min", "max")]
    function = define(f"""
def body(request):
    x, best = request, np.float32(0)
    for i in range(2):
        best = max(best, float(x.f8))
    signs = min(x.i8, x.u8) + 1, max(x.u8, x.i8) % 1000
    return {", ".join(calls)}, best, \\
        min(x.u1, 1000) * x.u1, max(x.f4, 0.1) * x.f4, signs[0] % 1000, signs[1]
""")
    codes = ["f2", "f4", "f8", "i1", "u1", "i4", "i8", "u8"]
    dtype = np.dtype([(code, code) for code in codes], align=True)
    handler = rk.Handler(function, request=dtype, reply=("f8", len(calls) + 5))
    kernel = runtime.launch(rk.Actor({"go": handler}))
    rows = [
        (1.5, 0.03, 0.7, -3, 200, 2**24 + 1, -(2**62) - 3, 2**63 + 5),
        (-2, 7.3, 1e-3, 99, 5, -(2**24) - 1, 2**62 + 3, 2**60 + 1),
    ]
    for request in np.rec.array(np.array(rows, dtype)):
        with np.errstate(over="ignore"):
            expected = [float(value) for value in function(request)]
        # NumPy compares after rounding, so where that makes two equal it may give either.
        exact = {name: float(getattr(request, name)) for name in codes}
        expected[: len(calls)] = eval(", ".join(calls), {"x": types.SimpleNamespace(**exact)})
        assert kernel.call("go", request).tolist() == expected


def test_long_chains_are_translated(runtime):
    cases = "".join(f"    elif request == {i}:\n        return {3 * i}\n" for i in range(1, 300))
    terms = " + ".join(f"request * {i}" for i in range(500))
    function = define(
        f"def body(request):\n    if request == 0:\n        return 1\n{cases}    return {terms}\n"
    )
    kernel = runtime.launch(rk.Actor({"go": rk.Handler(function, request="i8", reply="i8")}))
    assert kernel.map("go", [0, 7, 299, 300]).tolist() == [function(n) for n in (0, 7, 299, 300)]


ORIGINAL = """import math
def f(request):
    if request:
        request += 2
        request *= math.floor(2.5)
    return request
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+= 2", "+= 300"),
        ("+= 2", "-= 2"),
        ("        request *=", "    request *="),
        ("+= 2", "+= 2.0"),
    ],
)
def test_a_file_that_was_edited_after_its_import_is_not_translated(tmp_path, monkeypatch, old, new):
    (path := tmp_path / f"{tmp_path.name}.py").write_text(ORIGINAL)
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module(path.stem).f
    path.write_text(ORIGINAL.replace("return request", "return request  # A comment is no edit."))
    rk.Actor({"go": rk.Handler(function, request="i4", reply="i4")})
    path.write_text(ORIGINAL.replace(old, new))
    with pytest.raises(rk.CompileError, match="has been edited since f was defined"):
        rk.Handler(function, request="i4", reply="i4")


def test_an_error_in_a_library_shows_the_users_line_and_one_in_a_helper_its_caller():
    def average(request):
        return statistics.fmean(request)

    def helper(x):
        return {x}

    def caller(request):
        return helper(request[0])

    with pytest.raises(rk.CompileError, match=r"fmean\(\) is not supported") as caught:
        rk.Actor({"go": rk.Handler(average, request=ROW, reply="f8")})
    assert str(caught.value).startswith(f"{__file__}:{average.__code__.co_firstlineno + 1}, ")
    with pytest.raises(rk.CompileError, match="in helper: a set is not supported") as caught:
        rk.Actor({"go": rk.Handler(caller, request=ROW, reply="f8")})
    assert f"{__file__}:{caller.__code__.co_firstlineno + 1}" in caught.value.__notes__[0]
