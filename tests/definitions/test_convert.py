import array
import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ringkernel as rk

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
POINT = [("id", "u2"), ("at", "f4", 2)]
TYPES = {name: name for name in [*INTEGERS, "b1", "f4", "f8", "c8"]} | {
    "matrix": ("f4", (2, 3)),
    "wide": ("u8", 2),
    "point": POINT,
    "points": rk.Vector(POINT, 3),
    "bytes": rk.Vector("u1", 4),
}


def mirroring(spec):
    """The reply is wrapped in a record, so that even an array can be copied with one statement."""
    is_vector = isinstance(spec, rk.Vector)
    body = "reply.v = request;" if is_vector else "memcpy(&reply.v, &request, sizeof request);"
    return rk.Handler(body, request=spec, reply=[("v", spec)])


mirror = rk.Actor({n: mirroring(spec) for n, spec in TYPES.items()} | {"nothing": rk.Handler("")})
Point = collections.namedtuple("Point", ["at", "id"])
MATRIX = np.arange(6).reshape(2, 3)


@pytest.fixture(scope="module")
def kernel():
    """Conversion is the same for every backend."""
    with rk.Runtime("cpu") as runtime:
        yield runtime.launch(mirror)


@pytest.mark.parametrize(
    "value",
    [
        MATRIX.tolist(),
        tuple(map(tuple, MATRIX)),
        MATRIX.astype("f8"),
        MATRIX.astype(">f4"),
        MATRIX.astype("f4", order="F"),
        np.repeat(MATRIX.astype("f4"), 2, axis=1)[:, ::2],
        MATRIX[::-1].astype("f4")[::-1],
        np.frombuffer(b"\0" + MATRIX.astype("f4").tobytes(), "f4", offset=1).reshape(2, 3),
        MATRIX.astype(object),
        np.ma.array(MATRIX.astype("f4")),
        memoryview(MATRIX.astype("f4")),
        [array.array("d", row) for row in MATRIX],
    ],
    ids=range(12),
)
def test_an_array_in_any_form_gives_the_same_answer(kernel, value):
    assert np.array_equal(kernel.call("matrix", value)["v"], MATRIX)


@pytest.mark.parametrize(
    "value",
    [
        {"at": [1.5, 2], "id": 7},
        (7, (1.5, 2)),
        [7, np.array([1.5, 2])],
        Point(id=7, at=[1.5, 2]),
        np.array((7, [1.5, 2]), np.dtype(POINT, align=True)),
        np.array([(7, [1.5, 2])], POINT)[0],
        np.array(([1.5, 2], 7), [("at", ">f8", 2), ("id", ">i8")]),
    ],
    ids=range(7),
)
def test_a_record_in_any_form_gives_the_same_answer(kernel, value):
    point = kernel.call("point", value)["v"]
    assert (point["id"], point["at"].tolist()) == (7, [1.5, 2])
    assert kernel.call("points", [value, value])["v"]["at"].tolist() == [[1.5, 2]] * 2


@given(st.sampled_from(INTEGERS), st.sampled_from([0, 7, 8, 15, 16, 31, 32, 63, 64]), st.data())
def test_an_integer_arrives_unchanged_or_is_refused(kernel, name, bits, data):
    value = data.draw(st.sampled_from([1, -1])) * 2**bits + data.draw(st.integers(-1, 1))
    for form in (value, np.array(value)):
        if np.iinfo(name).min <= value <= np.iinfo(name).max:
            assert int(kernel.call(name, form)["v"]) == value
        else:
            with pytest.raises(rk.MessageError, match=f"{value}, which is out of range"):
                kernel.call(name, form)


def test_scalars_and_sequences_at_the_edges(kernel):
    assert kernel.call("wide", [1, 2**64 - 1])["v"].tolist() == [1, 2**64 - 1]
    assert kernel.call("f4", 0.1)["v"] == np.float32(0.1)
    assert kernel.call("f4", float("inf"))["v"] == np.inf
    assert kernel.call("f8", 10**30)["v"] == 1e30
    assert kernel.call("c8", 2)["v"] == kernel.call("c8", np.complex64(2))["v"] == 2
    assert kernel.call("b1", True)["v"] == kernel.call("b1", 1)["v"] == kernel.call("i4", True)["v"]
    for data in (b"ab", bytearray(b"ab"), memoryview(b"ab"), [97, 98], range(97, 99)):
        assert kernel.call("bytes", data)["v"].tobytes() == b"ab"
    assert len(kernel.call("points", [])["v"]) == 0
    assert kernel.call("nothing") is None


@pytest.mark.parametrize(
    ("handler", "value", "complaint"),
    [
        ("matrix", np.zeros((3, 2), "f4"), r"must be float32\[2, 3\], not float32\[3, 2\]"),
        ("matrix", np.zeros(6, "f4"), r"not float32\[6\]"),
        ("matrix", 1.0, "not float64"),
        ("matrix", None, "not None"),
        ("matrix", [[1, 2, 3], [4]], "inhomogeneous"),
        ("matrix", [[1, 2, 3], [4, 5, None]], "not object"),
        ("matrix", MATRIX + 1j, "not complex128"),
        ("matrix", np.ma.masked_equal(MATRIX.astype("f4"), 1), "masked"),
        ("matrix", bytes(24), "not 24 bytes"),
        ("i4", 1.0, "must be int32, not float64"),
        ("i4", np.float32(1), "not float32"),
        ("i4", "1", "not a str"),
        ("f4", 1e39, "out of range for float32"),
        ("f8", 10**400, "out of range for float64"),
        ("b1", 2, "out of range for bool"),
        ("wide", [1, 2.0], "not float64"),
        ("wide", [-1, 2**63], "has -1"),
        ("point", {"id": 1}, r"fields \['id', 'at'\], not \['id'\]"),
        ("point", {"id": 1, "at": [1, 2], "z": 0}, "'z'"),
        ("point", (1, [1, 2], 3), "not 3 values"),
        ("point", {"id": 1.5, "at": [1, 2]}, "field 'id' must be uint16"),
        ("points", [(1, [1, 2])] * 4, "has 4 elements"),
        ("bytes", b"12345", "has 5 elements"),
        ("bytes", np.zeros(5, "u1"), "has 5 elements"),
        ("bytes", "ab", "not a str"),
        ("bytes", 3, "must be a sequence"),
        ("nothing", 0, "takes none"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_request_is_refused_by_name_and_nothing_is_sent(kernel, handler, value, complaint):
    before = kernel.status()
    for method in (kernel.call, kernel.submit, kernel.send):
        with pytest.raises(rk.MessageError, match=f"handler '{handler}': the request.*{complaint}"):
            method(handler, value)
    assert (kernel.status().handled, kernel.status().queued) == (before.handled, 0)
