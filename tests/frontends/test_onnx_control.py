"""Branches, loops, and inputs that must be known at compile time, against ONNX Runtime."""

import numpy as np
import pytest

pytest.importorskip("onnx")

from onnx_models import assert_agrees, assert_same, floats, in_onnx_runtime, parse, refusal

import ringkernel as rk
from ringkernel._lowering.frontends.onnx import lower
from ringkernel._lowering.graph import in_order


def kinds_in(model, *examples):
    return [node.kind for node in in_order(lower(model, examples, {}).roots())]


def test_shape_arithmetic_and_a_branch_on_a_shape_leave_nothing_to_run():
    text = """(float[a, b] x) => (float[?] y) {
        shape = Shape(x)
        size = ReduceProd(shape)
        is_small = Less(size, ten)
        y = If(is_small) <
            then_branch = a () => (float[?] r) { r = Reshape(x, size) },
            else_branch = b () => (float[?] r) { r = Unique(x) }
        >
    }"""
    model = parse(text, ten=10)
    assert_agrees(model, (floats(2, 3),))
    assert kinds_in(model, floats(2, 3)) == ["input", "view"]
    assert "Unique" in refusal(model, floats(4, 3))


GUARDED = """(float[4] x, int64 n, bool looks) => (float y) {
    y = If(looks) <
        then_branch = a () => (float r) { r = Gather(x, n) },
        else_branch = b () => (float r) { r = ReduceSum <keepdims = 0> (x) }
    >
}"""


def test_a_stray_index_fails_a_message_only_in_the_branch_that_is_taken(runtime):
    model, x = parse(GUARDED), floats(4)
    methods = runtime.launch(rk.compile(model)).methods
    for n, looks in ((2, True), (2, False), (9, False)):
        assert_same(methods.forward(x, n, looks), in_onnx_runtime(model, x, n, looks))
    with pytest.raises(rk.HandlerError, match="out of bounds"):
        methods.forward(x, 9, True)


BY_RATE = """(float[1, n] x, float[1, 2] state, int64 sr) => (float[1, 2] y, float[1, 2] next) {
    is_fast = Equal(sr, fast)
    y = If(is_fast) <
        then_branch = a () => (float[1, 2] r) { r = Gemm(x, wide, state) },
        else_branch = b () => (float[1, 2] r) { r = Gemm(x, narrow, state) }
    >
    next = Tanh(y)
}"""


def test_an_input_that_picks_the_only_branch_that_fits_is_fixed_and_checked(runtime):
    model = parse(BY_RATE, fast=16000, wide=floats(8, 2), narrow=floats(4, 2))
    x, state = floats(1, 8), floats(1, 2)
    actor = rk.compile(model, x, state, 16000, carry={"state": "next"})
    assert actor.weights == {"wide": (8, 2)}
    methods = runtime.launch(actor).methods
    for _ in range(2):
        y, state = in_onnx_runtime(model, x, state, 16000)
        assert_same(methods.forward(x, 16000), [y])
        with pytest.raises(rk.HandlerError, match="input 'sr' must be 16000, as in the example"):
            methods.forward(x, 8000)
    assert_agrees(model, (floats(1, 4), state, 8000))
    assert "give an example of input 'sr'" in refusal(model, x)
    assert "Gemm" in refusal(model, x, state, 8000)


def test_branches_of_two_shapes_are_refused_if_the_data_picks_one():
    text = """(float[4] x) => (float[?] y) {
        sum = ReduceSum(x)
        is_low = Less(sum, zero)
        y = If(is_low) <
            then_branch = a () => (float[?] r) { r = Neg(x) },
            else_branch = b () => (float[?] r) { r = Neg(sum) }
        >
    }"""
    message = refusal(parse(text, zero=np.float32(0)), floats(4))
    assert "its branches give float32[4] and float32[1]" in message
    assert "depends on input 'x'" in message


def test_a_slice_may_move_but_keeps_its_length():
    text = """(float[8] x, int64[1] n) => (float[?] y, int64[1] length) {
        end = Add(n, three)
        y = Slice(x, n, end)
        length = Shape(y)
    }"""
    model, x = parse(text, three=[3]), floats(8)
    actor = assert_agrees(model, *((x, [n]) for n in (0, 5, -4)))
    with pytest.raises(rk.HandlerError, match=r"the length of the slice must be \[3\]"):
        actor(x, [6])
    del model.graph.output[0]
    with pytest.raises(rk.HandlerError, match="the length of the slice"):
        rk.compile(model, x, [0])(x, [6])


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
def test_a_slice_that_is_reduced_may_have_any_length(op):
    text = f"""(float[2, 6, 3] x, int64[1] n) => (float[] y) {{
        part = Slice(x, one, n, one)
        y = {op}(part, axes)
    }}"""
    x, model = floats(2, 6, 3), parse(text, one=[1], axes=[0, -2])
    assert_agrees(model, *((x, [n]) for n in (3, 2, 99, -1, 0)))
    along_others = assert_agrees(parse(text, one=[1], axes=[0]), (x, [3]))
    with pytest.raises(rk.HandlerError, match=r"input 'n' must be \[3\].* at Slice"):
        along_others(x, [4])


def loop(body, turns, outputs="y"):
    results = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    stacked = ", float[] row" * (outputs != "y")
    text = f"""(float[3] x) => ({results}) {{
        {outputs} = Loop({"" if turns is None else "turns"}, yes, x) <
            body = b (int64 i, bool go, float[] old) => (bool more, float[] new{stacked}) {{
                {body}
            }}
        >
    }}"""
    numbers = {"limit": np.float32(20), "two": np.float32(2), "first": [0], "four": 4}
    return parse(text, turns=turns or 0, yes=True, table=floats(5, 3), **numbers)


def test_a_loop_with_a_known_count_stays_a_loop():
    body = "more = Identity(go) row = Gather(table, i) sum = Add(old, row) new = Tanh(sum)"
    model = loop(body, 5, "y, rows")
    assert_agrees(model, (floats(3),))
    assert kinds_in(model).count("loop") == 1
    assert_agrees(loop(body, 0), (floats(3),))


def test_a_loop_that_ends_early_keeps_its_values_and_checks_no_later_index():
    body = """row = Gather(table, i) doubled = Mul(old, two) new = Add(doubled, row)
        top = ReduceMax <keepdims = 0> (new) more = Less(top, limit)"""
    actor = assert_agrees(loop(body, 50), *((np.full(3, n, "f4"),) for n in (30, 8, 3)))
    with pytest.raises(rk.HandlerError, match="out of bounds"):
        actor(np.full(3, -100, "f4"))
    assert "whether it goes on must be known at compile time" in refusal(loop(body, None))
    assert "whether it goes on must be known" in refusal(loop(body, 50, "y, rows"))


def test_a_loop_whose_shapes_change_is_unrolled():
    body = "more = Less(i, four) new = Concat <axis = 0> (old, x)"
    assert_agrees(loop(body, None), (floats(3),))
    assert_agrees(loop(body, 2), (floats(3),))
    assert "unrolled more than" in refusal(loop("more = Identity(go) new = Identity(x)", None))


def test_a_loop_may_build_a_sequence():
    text = """(float[3] x) => (float[] y) {
        empty = SequenceEmpty()
        all = Loop(three, "", empty) <
            body = b (int64 i, bool go, seq(float[]) old) => (bool more, seq(float[]) new) {
                more = Identity(go)
                end = Unsqueeze(i, first)
                part = Slice(x, first, end)
                new = SequenceInsert(old, part)
            }
        >
        rest = SequenceErase(all, zero)
        y = ConcatFromSequence <axis = 0> (rest)
    }"""
    assert_agrees(parse(text, three=3, first=[0], zero=0), (floats(3),))


def test_scan_follows_its_axes_and_directions():
    text = """(float[2] h, float[2, 5] a, float[5, 2] b) => (float[2] last, float[2, 5] all) {
        last, all = Scan <
            num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] old, float[2] p, float[2] q) => (float[2] new, float[2] row) {
                product = Mul(old, p)
                new = Add(product, q)
                row = Neg(new)
            }
        > (h, a, b)
    }"""
    assert_agrees(parse(text), (floats(2), floats(2, 5), floats(5, 2)))
    assert kinds_in(parse(text)).count("loop") == 1
