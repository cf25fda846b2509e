import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ringkernel as rk
from ringkernel._core.types import SCALARS

shapes = hnp.array_shapes(max_dims=2, max_side=5)


def records(children):
    fields = st.lists(children, min_size=1, max_size=4)
    return fields.map(lambda types: [(f"f{n}", t) for n, t in enumerate(types)])


fixed = st.recursive(
    st.sampled_from(SCALARS),
    lambda children: records(children) | st.tuples(children, shapes),
    max_leaves=6,
).filter(lambda spec: str(spec).count("(") < 14)
vectors = st.builds(rk.Vector, fixed, st.sampled_from([1, 3, 40, 700]))
any_type = fixed | vectors | records(fixed | vectors | records(fixed | vectors))


def random_value(spec, random):
    if isinstance(spec, rk.Vector):
        length = random.choice([0, spec.max_length, random.integers(spec.max_length + 1)])
        return random_array(spec.dtype, (length,), random)
    if isinstance(spec, list) and "Vector" in str(spec):
        return {name: random_value(field, random) for name, field in spec}
    return random_array(np.dtype(spec, align=True), (), random)


def random_array(dtype, shape, random):
    array = np.zeros(shape, dtype)
    if array.dtype.names:
        for name in array.dtype.names:
            array[name] = random_array(array.dtype[name], array.shape, random)
    else:
        array[...] = random.integers(0, 2 if array.dtype == bool else 100, array.shape)
    return array


def leaves(value):
    """Every number in a value, in order."""
    if isinstance(value, dict):
        return [number for part in value.values() for number in leaves(part)]
    if value.dtype.names:
        return [
            n for item in np.ravel(value) for name in value.dtype.names for n in leaves(item[name])
        ]
    return np.ravel(value).real.astype(float).tolist()


def visit(spec, expression, depth=0):
    """C++ that folds each number of a value into `reply`, by the names that a user would write."""
    i = f"i{depth}"
    if isinstance(spec, rk.Vector):
        inner = visit(spec.dtype, f"{expression}[{i}]", depth + 1)
        return f"for (int {i} = 0; {i} < {expression}.size(); ++{i}) {{ {inner} }}"
    if isinstance(spec, list):
        return "".join(visit(field, f"{expression}.{name}", depth) for name, field in spec)
    dtype = np.dtype(spec)
    if dtype.shape:
        inner = visit((dtype.base, dtype.shape[1:]), f"{expression}[{i}]", depth + 1)
        return f"for (int {i} = 0; {i} < {dtype.shape[0]}; ++{i}) {{ {inner} }}"
    if dtype.names:
        return visit([(name, dtype[name]) for name in dtype.names], expression, depth)
    return f"reply = reply * 31 + (int)(float){expression}{'.real' * (dtype.kind == 'c')};"


def digest(value):
    total = 0
    for number in leaves(value):
        total = (total * 31 + int(number)) % 2**64
    return total


def is_within_limits(spec):
    try:
        rk.Handler("", request=[("v", spec)])
    except rk.MessageError:
        return False
    return True


@settings(max_examples=8)
@given(st.lists(any_type.filter(is_within_limits), min_size=3, max_size=3))
def test_random_types_mean_the_same_in_python_and_on_the_device(runtime, specs):
    handlers = {}
    for n, spec in enumerate(specs):
        handlers[f"digest{n}"] = rk.Handler(visit(spec, "request"), request=spec, reply="u8")
        handlers[f"swap{n}"] = rk.Handler(
            f"reply = state.s{n}; state.s{n} = request; emit.e{n}(request);",
            request=[("v", spec)],
            reply=[("v", spec)],
        )
    actor = rk.Actor(
        handlers,
        state=[(f"s{n}", [("v", spec)]) for n, spec in enumerate(specs)],
        emits={f"e{n}": [("v", spec)] for n, spec in enumerate(specs)},
    )
    kernel = runtime.launch(pickle.loads(pickle.dumps(actor)), threads=32)
    random = np.random.default_rng(0)
    for n, spec in enumerate(specs * 3):
        n %= len(specs)
        old, new = random_value(spec, random), random_value(spec, random)
        assert kernel.call(f"digest{n}", new) == digest(new)
        kernel.update({f"s{n}": {"v": old}})
        assert leaves(kernel.call(f"swap{n}", {"v": new})) == leaves(old)
        assert leaves(kernel.snapshot()[f"s{n}"]) == leaves(kernel.receive(0)[1]) == leaves(new)
    kernel.terminate()


@given(fixed.filter(is_within_limits))
def test_a_type_resolves_to_numpys_aligned_dtype(spec):
    resolved, expected = rk.Handler("", request=spec).request, np.dtype(spec, align=True)
    assert np.zeros(1, resolved).dtype == np.zeros(1, expected).dtype
    assert np.zeros(1, resolved).shape == np.zeros(1, expected).shape
    assert rk.Handler("", request=resolved).request == resolved


def test_a_packed_big_endian_record_is_made_native_and_aligned():
    resolved = rk.Handler("", request=np.dtype([("a", "u1"), ("b", ">f8")])).request
    assert resolved == np.dtype([("a", "u1"), ("b", "f8")], align=True)


def test_a_layout_that_differs_from_cpps_does_not_compile(runtime):
    handler = rk.Handler("", request=[("a", "u1"), ("b", "f8")])
    swapped = {"names": ["a", "b"], "formats": ["u1", "f8"], "offsets": [8, 0], "itemsize": 16}
    vars(handler)["_request"] = np.dtype(swapped)
    with pytest.raises(rk.CompileError, match="static assertion failed"):
        runtime.launch(rk.Actor({"h": handler}))


def nested(depth):
    return "f4" if depth == 0 else [("a", nested(depth - 1))]


def doubling(depth):
    inner = "u1" if depth == 0 else doubling(depth - 1)
    return [(f"f{n}", inner) for n in range(30)]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("U4", "str"),
        (("S", 4), "bytes"),
        (object, "object"),
        ("M8[s]", "datetime64"),
        ("V8", "void"),
        (np.longdouble, "float128"),
        ("f5", "not a type"),
        ([("a", None)], "not a type"),
        (16, r"16 is not a type; write a dtype or \(dtype, shape\)"),
        ((4, 4), r"\(4, 4\) is not a type; write"),
        ([4, 4], r"\[4, 4\] is not a type; write"),
        (("f4", 4, 4), "is not a type; write"),
        (("f4", -1), "write Vector"),
        (("f4", None), "write Vector"),
        ([("a", "f4", (None, 3))], "write Vector"),
        (("f4", 0), "at least 1"),
        (("f4", 1.5), "whole numbers"),
        ([], "from 1 to"),
        ([("a", "f4"), ("a", "f4")], "two fields"),
        (["f4"], r"\(name, type\)"),
        (("u1", (1 << 20) + 1), "1 MiB.*a Tensor in the request"),
        (("u8", (1 << 40, 1 << 40)), "limit.*a Tensor"),
        (("u1", (1,) * 9), "axes"),
        ((rk.Vector("f4", 2), 3), "array of Vectors"),
        ([(f"v{n}", rk.Vector("f4", 2)) for n in range(17)], "17 Vectors"),
        (nested(300), "nested"),
        (doubling(6), "1,024 fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_types_are_refused_by_name(spec, complaint):
    with pytest.raises(rk.MessageError, match=complaint):
        rk.Handler("", request=spec)


@pytest.mark.parametrize("value", [2.0, np.float32(2), 0, (1.0, 2.0), [1.0, 2.0], np.ones(1000)])
def test_a_value_in_place_of_a_states_type_is_sent_to_launch(value):
    with pytest.raises(rk.MessageError, match=r"is not a type.*initial values to `launch`"):
        rk.Actor({"go": rk.Handler("")}, state={"gain": value})


def test_half_and_complex_arithmetic_equal_numpys(runtime):
    actor = rk.Actor(
        {
            "half": rk.Handler(
                "for (int i : ctx.range(1000)) reply[i] = __float2half(request[i]) * __half(0.5f);",
                request=("f4", 1000),
                reply=("f2", 1000),
                scope="block",
            ),
            "complex": rk.Handler(
                """
                const auto a = request[0], b = request[1];
                reply[0] = a * b - conj(a) + 2.0;
                reply[1] = a / b;
                reply[2] = {abs(a), arg(a)};
                """,
                request=("c16", 2),
                reply=("c16", 3),
            ),
        }
    )
    kernel, random = runtime.launch(actor), np.random.default_rng(0)
    x = (random.standard_normal(1000) * 10 ** random.uniform(-9, 5, 1000)).astype("f4")
    x[:6] = [np.inf, np.nan, 65519, 65520, 2049, -0.0]
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(kernel.call("half", x), x.astype("f2") * np.float16(0.5))
    for a, b in [(1 + 2j, -3 + 0.5j), (-2e100j, 1e200 + 1e200j)]:
        expected = [a * b - np.conj(a) + 2, a / b, abs(a) + 1j * np.angle(a)]
        np.testing.assert_allclose(kernel.call("complex", [a, b]), expected, rtol=1e-14)
