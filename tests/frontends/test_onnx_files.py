"""An ONNX model as a whole: its file, its examples, its weights, and how it is refused."""

import random
import re

import numpy as np
import pytest

pytest.importorskip("onnx")

import onnx
from helpers import run_python
from onnx_models import assert_agrees, assert_same, floats, in_onnx_runtime, parse, refusal

import ringkernel as rk


def layer():
    text = """(float[batch, 3] x, float[2] gain) => (float[batch, 2] y, int64[batch] best) {
        product = MatMul(x, w)
        y = Mul(product, gain)
        best = ArgMax <axis = 1, keepdims = 0> (y)
    }"""
    return parse(text, w=floats(3, 2))


def test_examples_fix_symbolic_shapes_and_a_static_input_needs_none():
    x, gain = floats(4, 3), floats(2)
    wanted = in_onnx_runtime(layer(), x, gain)
    assert_same(rk.compile(layer(), x)(x, gain), wanted)
    assert_same(rk.compile(layer(), gain=[1, 2], x=np.zeros((4, 3)))(gain=gain, x=x), wanted)


@pytest.mark.parametrize(
    ("examples", "keywords", "problem"),
    [
        ((), {}, "input 'x': it is float32[batch, 3], so give an example"),
        ((floats(4, 2),), {}, "must be float32[batch, 3], not float32[4, 2]"),
        ((floats(3),), {}, "must be float32[batch, 3], not float32[3]"),
        ((np.zeros((1, 3), "i8"),), {}, "must be float32[batch, 3], not int64[1, 3]"),
        (([[1, 2], [3]],), {}, "its example is not an array"),
        ((floats(1, 3),) * 3, {}, "there are 3 examples, but the model's inputs are ['x', 'gain']"),
        ((floats(1, 3),), {"x": floats(1, 3)}, "two examples of input 'x'"),
        ((), {"z": 1}, "an example of 'z', but"),
    ],
)
def test_a_missing_or_unfit_example_is_explained(examples, keywords, problem):
    assert problem in refusal(layer(), *examples, **keywords)


def test_external_data_is_read_and_its_absence_is_explained(tmp_path):
    path, x = tmp_path / "model.onnx", floats(1, 3)
    onnx.save(layer(), path, save_as_external_data=True, location="data", size_threshold=0)
    assert_agrees(path, (x, floats(2)))
    assert "external data was not loaded" in refusal(onnx.load(path, load_external_data=False), x)
    (tmp_path / "data").write_bytes(b"short")
    assert re.search("external data|is damaged", refusal(path, x))
    (tmp_path / "data").unlink()
    assert f"the external data of {path} cannot be read" in refusal(path, x)


def test_a_file_that_is_cut_short_or_is_no_model_is_refused(tmp_path):
    path, whole = tmp_path / "model.onnx", layer().SerializeToString()
    domains = len(whole) - whole.index(b"B\x04\n\x00\x10\x12")  # The opsets come last.
    for content in (*(whole[:n] for n in range(len(whole) - domains + 6)), b"PK\3\4", b"{}"):
        path.write_bytes(content)
        assert f"{path} is not an ONNX model" in refusal(path, floats(1, 3))
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(path)


def test_a_damaged_file_raises_only_compile_errors(tmp_path):
    path, chance, refused = tmp_path / "model.onnx", random.Random(0), 0
    for _ in range(300):
        content = bytearray(layer().SerializeToString())
        content[chance.randrange(len(content))] = chance.randrange(256)
        path.write_bytes(content)
        try:
            rk.compile(path, floats(1, 3))
        except rk.CompileError:
            refused += 1
    assert refused > 100


def test_it_needs_neither_pytorch_nor_onnx_runtime(tmp_path):
    onnx.save(layer(), tmp_path / "model.onnx")
    run_python(f"""
        import sys
        rk.compile({str(tmp_path / "model.onnx")!r}, np.zeros((1, 3), "f4"))
        assert not {{"torch", "onnxruntime"}} & sys.modules.keys()
    """)


def test_one_refusal_lists_every_op_with_its_node_and_the_users_line():
    model = parse("""(float[2, 2] x, bool flag) => (float[?] y, float[2, 2] z) {
        places = NonZero(x)
        half = Cast <to = 17> (x)
        unused = RandomNormalLike(x)
        z = ai.onnx.ml.CastMap(half)
        y = If(flag) <
            then_branch = a () => (float[?] r) { r = local.Mystery(places) },
            else_branch = b () => (float[?] r) { r = Unique(x) }
        >
    }""")
    first, second, *_ = model.graph.node
    first.name, second.name = "find", "narrow"
    trace = (
        'File "/app/net.py", line 3, in forward\n  File "/app/block.py", line 12, in forward\n'
        '  File "/env/site-packages/torch/nn/functional.py", line 9, in where\n'
    )
    first.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    second.doc_string = "/env/site-packages/torch/x.py(5): half\n/app/net.py(7): forward\n"
    message = refusal(model)
    for line in (
        "NonZero (node 'find', /app/block.py:12): the shape of its result depends on the data",
        "Cast (node 'narrow', /app/net.py:7): float8e4m3fn values are not supported",
        "ai.onnx.ml.CastMap (the node for 'z'): maps and strings are not supported",
        "local.Mystery (the node for 'r'): this op is not supported",
        "Unique (the node for 'r'): the shape of its result depends on the data",
    ):
        assert message.count(line) == 1
    assert "Random" not in message


@pytest.mark.parametrize(
    ("body", "opset", "problem"),
    [
        ("y = Relu(x)", 6, "its opset is 6, and the oldest supported is 7"),
        ("y = Relu(x)", 999, "its opset, 999, is too new for onnx"),
        ("y = Gelu(x)", 18, "knows no such op in opset 18"),
        ("y = Relu <leak = 0.1> (x)", 18, "its attribute 'leak' is not supported"),
        ("y = Softmax <axis = 1.0> (x)", 18, "its axis has the wrong type"),
        ("y = Add(x)", 18, "it cannot have 1 inputs"),
        ("y = Gather(x, x)", 18, "its indices cannot be float32"),
        ("y = Relu(z)", 18, "nothing in it gives 'z'"),
        ("y = Relu(z) z = Relu(y)", 18, "its nodes form a circle"),
        ("y = Relu(x) y = Abs(x)", 18, "two of its nodes give values of one name"),
        ("y = SequenceConstruct(x)", 18, "output 'y': only tensors can be outputs"),
    ],
)
def test_a_model_that_breaks_the_rules_is_refused(body, opset, problem):
    assert problem in refusal(parse(f"(float[2] x) => (float[2] y) {{ {body} }}", opset))


def test_nodes_may_be_out_of_order_and_an_input_may_be_an_output():
    model = parse("(float[5] x) => (float[5] y, float[5] x) { y = Neg(z) z = Relu(x) }")
    x = floats(5)
    assert_same(rk.compile(model)(x), [-np.maximum(x, 0), x])


def test_functions_take_attributes_and_call_each_other():
    opsets = 'domain: "local", opset_import: ["" : 18, "local" : 1]'
    text = f"""(float[6] x) => (float[6] y) {{
        a = local.Twice <slope = 0.5> (x)
        y = local.Twice(a)
    }}
    <{opsets}> Twice <slope: float = 0.25> (a) => (c) {{
        b = local.Leaky <by: float = @slope> (a)
        c = local.Leaky(b)
    }}
    <{opsets}> Leaky <by> (a) => (b) {{ b = LeakyRelu <alpha: float = @by> (a) }}"""
    x = floats(6) * 1e4
    assert_same(rk.compile(parse(text))(x), [np.where(x < 0, x * 0.5 * 0.25 * 0.01**2, x)])
    assert "calls itself" in refusal(parse(text.replace("local.Leaky(b)", "local.Twice(b)")))


def test_float_initializers_are_replaced_unless_a_shape_depends_on_them(runtime):
    text = """(float[1, 1, 2] x) => (float[?] y) {
        wide = Resize(x, "", scales)
        flat = Reshape(wide, shape)
        y = Mul(flat, gain)
    }"""
    scales = np.array([1, 1, 2], "f4")
    model = parse(text, scales=scales, shape=[-1], gain=np.float32(2), spare=floats(2))
    actor, x = rk.compile(model), np.array([[[1, 2]]], "f4")
    assert actor.weights == {"gain": ()}
    kernel = runtime.launch(actor)
    kernel.update({"gain": np.float32(3), "spare": floats(2)})
    assert kernel.methods.forward(x).tolist() == [3, 3, 6, 6]
    with pytest.raises(rk.MessageError, match="scales"):
        kernel.update({"gain": np.float32(3), "scales": scales * 2})


def test_a_large_constant_is_replaceable_if_it_has_a_name_of_its_own():
    model = parse("(float[99] x) => (float[99] y) { y = Sum(x, table, val_1) }")
    for name, value in (("table", floats(99)), ("val_1", floats(1, 99)[0])):
        tensor = onnx.numpy_helper.from_array(value)
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [name], value=tensor))
    assert assert_agrees(model, (floats(99),)).weights == {"table": (99,)}
