"""Traced arrays against NumPy's own, on the evaluator."""

import collections
import itertools
import math
import operator
import re
import statistics

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from numpy_cases import CASES, INPUTS
from numpy_programs import random_code, random_inputs
from tracing import compare, in_numpy, on_graph, trace, value_of

from ringkernel import HandlerError
from ringkernel._core.code import RefusalError
from ringkernel._lowering import graph as g
from ringkernel._lowering.frontends.numpy.traced import Traced, has_rule, name_of, with_bounds
from ringkernel._lowering.frontends.numpy.traced.table import REMEDIES


def inputs_of(code):
    return {name: x for name, x in INPUTS.items() if re.search(rf"\b{name}\b", code)}


@pytest.mark.parametrize("code", CASES, ids=lambda code: code[:32])
def test_code_means_what_it_means_in_numpy(code):
    compare(code, inputs_of(code))


@seed(0)
@settings(max_examples=15, deadline=None, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_views_and_copies_see_the_writes_that_they_see_in_numpy(number):
    random = np.random.default_rng(number)
    inputs = random_inputs(random)

    def is_accepted(code):
        try:
            on_graph(code, inputs)
        except RefusalError:
            return False
        except HandlerError as error:
            if "a slice of" in str(error) or "does not fit another" in str(error):
                return False
            raise
        return True

    compare(random_code(random, inputs, 12, is_accepted), inputs)


EDGES = [0, 1, -1, 2, 63, 64, 2**31, 2**62, -(2**63), 2**63 - 1, 3037000500]
INTEGERS = st.sampled_from(EDGES) | st.integers(-9, 9) | st.integers(-(2**63), 2**63 - 1)


@seed(0)
@settings(max_examples=300, deadline=None, phases=[Phase.generate])
@given(INTEGERS, INTEGERS, st.sampled_from(["+", "-", "*", "//", "%", "**", "<<", ">>", "&"]))
def test_a_python_integer_is_exact_or_fails_the_message(a, b, symbol):
    b = b % 70 if symbol in ("**", "<<") else b
    try:
        wanted = eval(f"a {symbol} b")
    except (ZeroDivisionError, ValueError):
        wanted = math.inf
    try:
        got = on_graph(f"a {symbol} b", {"a": a, "b": b})[0]
    except HandlerError:
        assert abs(wanted) > 2**63 - 2**17
    else:
        assert got == wanted


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_a_slice_with_moving_ends_is_pythons(step):
    x = np.arange(4.0)
    result, (_, *ends), _, given = trace(f"x[i:j:{step}]", {"x": x, "i": 0, "j": 0})
    for i, j in itertools.product(range(-6, 6), repeat=2):
        given |= {end.node: np.array(at) for end, at in zip(ends, (i, j), strict=True)}
        np.testing.assert_array_equal(value_of(result, given), x[i:j:step], strict=True)


def test_round_breaks_seeming_ties_as_python_does():
    values = np.arange(-300, 300) / 200
    for digits in (1, 2):
        got = on_graph(f"[round(x, {digits}) for x in v.tolist()]", {"v": values[::7]})[0]
        assert got == [round(x, digits) for x in values[::7].tolist()]


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("huge * k", "more than 64 bits"),
        ("y ** x", "complex"),
        ("i ** j", "negative power"),
        ("v[k - 3 : k + 1]", "a slice of 4 reaches outside a length of 6"),
    ],
)
def test_what_has_another_type_or_shape_in_numpy_fails_the_message(code, problem):
    in_numpy(code, INPUTS)
    with pytest.raises(HandlerError, match=problem):
        on_graph(code, inputs_of(code))


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("np.sqrt(small)", r"astype\(np.float32\)"),
        ("np.std(v, mean=x)", "unexpected keyword argument 'mean'"),
        ("np.add(v, w, where=b)", "use np.where"),
        ("np.bincount(ints).reshape(2, 3)", "give `minlength`"),
        ("np.linalg.eigvals(q)", "use np.linalg.eigh"),
        ("v.strides", "sliding_window_view"),
        ("m[:i, 1].ravel()", r"use `flatten\(\)`"),
        ("m[:i, :i].sum(0)", "np.pad"),
        ("m[:i, :i] + m[:i, :j]", "slices with the same ends"),
        ("v[b].reshape(2, -1)", r"np.where\(mask, x, 0\)"),
        ("np.zeros(i)", "the `shape` of np.zeros must be known"),
        ("ints += v; 0", "Cannot cast"),
        ("small + 300", "out of bounds for uint8"),
        ("np.broadcast_to(v, (2, 6))[0] += 1; 0", "read-only"),
        ("np.lib.stride_tricks.sliding_window_view(v, 2, writeable=True)[0] = 1; 0", "read-only"),
        ("np.ravel(np.ndarray(3))[0] = x; 0", "read-only"),
        ("np.add(v, w, out=np.ndarray(6))", "can be written"),
        ("v.view('i4')", "astype"),
        ("m.ravel('K').sum() + m.T[::2].ravel('K')", "use 'C' or 'F'"),
    ],
)
def test_a_refusal_says_what_to_write(code, remedy):
    with pytest.raises(RefusalError, match=remedy):
        trace(code, inputs_of(code))


def test_each_remedy_is_under_the_name_of_a_function_without_a_rule():
    owners = {"np": np, "ndarray": np.ndarray, "math": math, "statistics": statistics}
    for name in REMEDIES:
        owner, _, path = name.partition(".")
        if owner in owners and hasattr(owners[owner], path.partition(".")[0]):
            function = operator.attrgetter(path)(owners[owner])
            assert (name_of(function), has_rule(function)) == (name, False)


def kinds_in(code):
    result, left, passed, _ = trace(code, inputs_of(code))
    values = [each for each in (result, *left) if isinstance(each, Traced)]
    nodes = g.in_order([passed, *(part for each in values for part in each.memory.parts)])
    return collections.Counter(node.detail if node.kind == "map" else node.kind for node in nodes)


@pytest.mark.parametrize(
    "code",
    [
        "v[i % 6]",
        "w[v.argmax()]",
        "v[np.clip(ints, 0, 5)]",
        "v[min(max(i, 0), 5)]",
        "big[i & 31, n % 8 * 8 : n % 8 * 8 + 8]",
        "np.roll(v, i)",
        "i += 1; i += len(v[b]); i % 7 * 3 / 2",
    ],
)
def test_what_cannot_go_wrong_is_not_checked(code):
    assert not kinds_in(code)["check"]


@pytest.mark.parametrize(
    ("code", "barriers"),
    [
        ("r = np.eye(3); r[0, 1] = x; r[1, 2] = y; r[i] = v[:3]; r[:, 0] += 1; r", 0),
        ("np.array([[x, 0], [s, i]]) + np.stack([x, y])", 0),
        ("v[:] = w; v += 1; v[b] = 0; v[2:4] = x; v.T[::-1] *= 2; v", 0),
        ("r = np.empty(6); r[:2] = v[:2]; r[2:4] = w[:2]; r[4:] = v[1:3]; r", 1),
        ("big[i] += 1; 0", 1),
    ],
)
def test_small_writes_make_no_chain_of_barriers(code, barriers):
    kinds = kinds_in(code)
    assert kinds["concatenate"] + kinds["scatter"] == barriers


def test_a_row_of_large_state_is_written_straight_to_the_state():
    (big,) = (x for x in trace("big[i] = x; 0", inputs_of("big i x"))[1] if x.ndim)
    assert (big.node.kind, big.node.inputs[0].kind) == ("scatter", "input")


def test_a_loops_index_stays_in_int32():
    noise = Traced.of(g.placeholder((30, 8), "f4"))

    def body(step, carried):
        turn = with_bounds(Traced.of(g.cast(step, "i8"), kind="python"), 0, 14)
        row = noise[2 * turn + 1].node
        assert {node.dtype for node in g.in_order([row.inputs[1]])} == {g.INT32}
        return [g.add(carried[0], row)], []

    (total,), _ = g.loop(15, [g.full((8,), 0, "f4")], body)
    values = np.arange(240, dtype="f4").reshape(30, 8)
    np.testing.assert_array_equal(g.evaluate([total], {noise.node: values})[0], values[1::2].sum(0))
