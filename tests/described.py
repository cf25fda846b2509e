"""An actor with signatures of every shape, and what its `methods` must do on any endpoint."""

import inspect

import numpy as np
import pytest

import ringkernel as rk
from ringkernel._core.signature import Signature

X = np.arange(4, dtype="f4")
PROBLEM = "an index is out of bounds at model.py:12"

_FOUR = ("f4", 4)
_LARGE = [("step", "i1"), ("values", "f8", 1000)]
_JOINED = [("tail", rk.Vector("f4", 8)), ("id", "u1")]
_MIXED = [("z", "c8"), ("taps", _FOUR), ("gain", "f8"), ("n", "i8"), ("on", bool)]
_EACH = "for (int i = 0; i < 4; ++i)"

actor = rk.Actor(
    {
        "add": rk.Handler("reply = state.total += request;", request="i8", reply="i8"),
        "clear": rk.Handler("state.total = 0;"),
        "padding": rk.Handler(
            "memcpy(&reply, &request, 24);",
            request=[("a", "u1"), ("self", "f8"), ("c", "u1")],
            reply=("u1", 24),
        ),
        "join": rk.Handler(
            "reply.tail = request.tail; reply.id = request.id + 1;", request=_JOINED, reply=_JOINED
        ),
        "fill": rk.Handler(
            "request.array[0] += request.value;",
            request=[("array", rk.Tensor("f4", 1)), ("value", "f4")],
        ),
        "pair": rk.Handler(
            f"""if (request.x[0] > 9) ctx.fail(request.x[0] - 8);
            reply.total = 0;
            {_EACH} reply.twice[i] = 2 * request.x[i];
            {_EACH} reply.total += request.flag * request.x[i];""",
            request=[("x", _FOUR), ("flag", bool)],
            reply=[("total", "f8"), ("twice", _FOUR)],
        )._described(Signature((("x", "x"), ("flag", "flag")), ("twice", "total")), ("", PROBLEM)),
        "nested": rk.Handler(
            f"reply.n = request.n; {_EACH} reply.y[i] = request.k * request.x[i];",
            request=[("n", "i8"), ("k", "f4"), ("x", _FOUR)],
            reply=[("y", _FOUR), ("n", "i8")],
        )._described(
            Signature(
                (("first", ("x", {"k": "k"})), ("mask", None), ("input.1", "n")),
                {"scaled": ["y", None], "count": "n"},
            ),
            (),
        ),
        "only": rk.Handler(
            f"{_EACH} reply[i] = -request[i];", request=_FOUR, reply=_FOUR
        )._described(Signature((("xs", ("x",)),), ("y",)), ()),
        "large": rk.Handler(
            "reply = request; for (auto& value : reply.values) value += request.step;",
            request=_LARGE,
            reply=_LARGE,
        )._described(Signature((("step", "step"), ("values", "values")), ["step", "values"]), ()),
        "split": rk.Handler(
            "reply.tail = request.tail; reply.id = request.id;", request=_JOINED, reply=_JOINED
        )._described(Signature((("id", "id"), ("tail", "tail")), ("id", "tail")), ()),
        "mixed": rk.Handler("reply = request;", request=_MIXED, reply=_MIXED)._described(
            Signature(
                (("z", "z"), ("taps", "taps"), ("gain", "gain"), ("both", {"n": "n", "on": "on"})),
                ("z", "taps", "gain", "n", "on"),
                (
                    ("taps", np.arange(4.0)),
                    ("gain", float("inf")),
                    ("both", {"n": np.int8(3), "on": True}),
                ),
            ),
            (),
        ),
        "turn": rk.Handler("reply = request;", request="c16", reply="c16")._described(
            Signature((("by", "by"),), "by", (("by", 1j),)), ()
        ),
    },
    state=[("total", "i8")],
)

_MISTAKES = [
    ("clear", (1,), {}, TypeError, "takes 0 arguments, not 1"),
    ("pair", (X,), {}, TypeError, r"is missing its argument 'flag'; it is pair\(x: float32\[4\]"),
    ("pair", (X, True, 3), {}, TypeError, "takes 2 arguments, not 3"),
    ("pair", (X,), {"x": X}, TypeError, "got two values for 'x'"),
    ("pair", (X,), {"flat": True}, TypeError, "has no parameter 'flat'"),
    ("pair", (X[:3], True), {}, rk.MessageError, r"'x' must be float32\[4\], not float32\[3\]"),
    ("pair", (X, 2), {}, rk.MessageError, "'flag' has 2, which is out of range"),
    ("nested", (X, None, 1), {}, TypeError, "'first' must be a tuple of 2, not one ndarray"),
    ("nested", ((X, {"j": 1}), None, 1), {}, TypeError, r"'first'\[1\] must be a dict with the"),
    ("nested", ((X, {"k": "1"}), None, 1), {}, rk.MessageError, r"\[1\]\['k'\] must be float32"),
    ("nested", ((X, {"k": 1}), X, 1), {}, TypeError, "'mask' must be None"),
    ("nested", ((X, {"k": 1}), None), {}, TypeError, "is missing its argument 'input.1'"),
    ("mixed", (), {"gain": 1}, TypeError, r"missing its argument 'z'; .* gain: float64 = inf"),
    ("mixed", (1,), {"gain": 1j}, rk.MessageError, "'gain' must be float64, not complex128"),
    ("mixed", (1e39j,), {}, rk.MessageError, "'z' has a value that is out of range"),
    ("mixed", (1,), {"both": np.zeros((), "i8,?")}, TypeError, "not a record with the fields"),
    ("only", ((X[:2],),), {}, rk.MessageError, r"must be float32\[4\], not float32\[2\]"),
    ("join", ([0] * 9, 1), {}, rk.MessageError, "has 9 elements"),
]


def _plain(value):
    """Comparable, with its structure and its NumPy types."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map(_plain, value))
    return None if value is None else f"{value.dtype} {value.tolist()}"


def problems_of(endpoint, first=10):
    """The errors of one failing request, by each way of sending it."""
    request, texts = (X + first, True), []
    for send in (
        lambda: endpoint.methods.pair(*request),
        lambda: endpoint.call("pair", request),
        lambda: endpoint.submit("pair", request).result(),
        lambda: endpoint.map("pair", [(X, True), request]),
    ):
        with pytest.raises(rk.HandlerError) as caught:
            send()
        assert caught.value.code == first - 8
        texts.append(str(caught.value))
    return texts


def check_methods(endpoint):
    """Its kernel is named "k"."""
    methods = endpoint.methods
    assert (methods.clear(), methods.add(2), methods.add(request=3)) == (None, 2, 5)
    assert methods.padding(1, c=3, self=0)[[0, 16]].tolist() == [1, 3]
    assert _plain(methods.join([1, 2], id=4)) == {"tail": "float32 [1.0, 2.0]", "id": "uint8 5"}
    assert _plain(methods.split(4, [1])) == ("uint8 4", "float32 [1.0]")

    twice = "float32 [0.0, 2.0, 4.0, 6.0]"
    assert _plain(methods.pair(X, True)) == (twice, "float64 6.0")
    assert _plain(methods.pair(flag=0, x=[0, 1, 2, 3])) == (twice, "float64 0.0")
    assert type(methods.pair(X, True)[1]) is np.float64
    nested = {"scaled": [twice, None], "count": "int64 7"}
    assert _plain(methods.nested((X, {"k": 2.0}), None, 7)) == nested
    assert _plain(methods.nested([X.tolist(), {"k": 2}], **{"input.1": 7})) == nested
    assert _plain(methods.only((-2 * X,))) == (twice,)
    assert _plain(methods.large(2, np.zeros(1000))) == ["int8 2", f"float64 {[2.0] * 1000}"]

    taps, record = "float32 [0.0, 1.0, 2.0, 3.0]", np.array([(0, 5)], [("on", "?"), ("n", "i2")])[0]
    assert _plain(methods.mixed(2j)) == (
        "complex64 2j",
        taps,
        "float64 inf",
        "int64 3",
        "bool True",
    )
    assert _plain(methods.mixed(gain=2, z=1))[:3] == ("complex64 (1+0j)", taps, "float64 2.0")
    assert _plain(methods.mixed(0, [0, 2, 4, 6], both=record))[1::2] == (twice, "int64 5")
    assert (methods.turn(), methods.turn(2 - 1j), methods.turn(by=3)) == (1j, 2 - 1j, 3)
    assert str(inspect.signature(methods.turn)) == "(by=1j)"

    for name, args, keywords, kind, words in _MISTAKES:
        with pytest.raises(kind, match=f"kernel 'k', handler '{name}'.*{words}"):
            getattr(methods, name)(*args, **keywords)
    with pytest.raises(AttributeError, match=r"kernel 'k' has no handler 'ad'; it has \['add', "):
        methods.ad  # noqa: B018

    words = f"kernel 'k', handler 'pair': {PROBLEM}"
    assert problems_of(endpoint) == [words] * 3 + [f"{words}, at index 1"]
    assert all("failed with code 3" in text for text in problems_of(endpoint, 11))
