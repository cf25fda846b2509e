"""ONNX files with float16 and bfloat16, against ONNX Runtime where it has kernels for them."""

import numpy as np
import pytest

pytest.importorskip("onnx", "1.23")

from ml_dtypes import bfloat16
from onnx_models import floats, in_onnx_runtime, one_node, parse

import ringkernel as rk

LAYER = """({0}[2, 16] x, {0}[2, 24] h) => ({0}[2, 24] y, {0}[2, 24] next) {{
    product = Gemm(x, w, b)
    sum = Add(product, h)
    next = Tanh(sum)
    y = Softmax(next)
}}"""


def layer(name, dtype, seed=1):
    arrays = {"w": floats(16, 24) / 4 * seed, "b": floats(24)}
    arrays = {key: value.astype(dtype) for key, value in arrays.items()}
    return parse(LAYER.format(name), **arrays), arrays


def test_a_float16_model_streams_and_takes_new_weights(runtime):
    model, _ = layer("float16", "f2")
    kernel = runtime.launch(rk.compile(model, carry={"h": "next"}))
    hidden = np.zeros((2, 24), "f2")
    for n, x in enumerate(floats(4, 2, 16).astype("f2")):
        if n == 2:
            model, arrays = layer("float16", "f2", seed=-1)
            kernel.update(arrays)
        expected, hidden = in_onnx_runtime(model, x, hidden)
        found = kernel.methods.forward(x)
        assert found.dtype == kernel.snapshot()["h"].dtype == "f2"
        np.testing.assert_allclose(found, expected, rtol=5e-3)


def test_a_bfloat16_model_is_the_float32_one_with_its_ends_rounded():
    model, arrays = layer("bfloat16", bfloat16)
    wide = parse(LAYER.format("float"), **{key: x.astype("f4") for key, x in arrays.items()})
    inputs = floats(2, 16), floats(2, 24)
    expected = in_onnx_runtime(wide, *(x.astype(bfloat16).astype("f4") for x in inputs))
    actor = rk.compile(model, *(x.astype(bfloat16) for x in inputs))
    for found, each in zip(actor(*inputs), expected, strict=True):
        assert found.dtype == "f4"
        np.testing.assert_array_equal(found, each.astype(bfloat16).astype("f4"))


@pytest.mark.parametrize("to", [10, 16])
def test_a_cast_to_a_half_and_back_rounds(to):
    model = parse(f"(float[64] x) => (float[64] y) {{ h = Cast<to={to}>(x) y = Cast<to=1>(h) }}")
    x = floats(64) * np.logspace(-9, 6, 64, dtype="f4")
    np.testing.assert_array_equal(rk.compile(model)(x), in_onnx_runtime(model, x)[0])


def test_an_output_whose_type_is_not_declared_is_still_float16():
    x = floats(3, 4).astype("f2")
    model = one_node("Mul", 18, [x, x[0]])
    np.testing.assert_array_equal(rk.compile(model)(x), in_onnx_runtime(model, x)[0], strict=True)


def test_half_data_is_not_fixed_as_if_it_were_a_setting():
    model = parse("""(float16[2] x) => (float[?, ?] y) {
        shape = Cast<to=7>(x)
        y = ConstantOfShape(shape)
    }""")
    with pytest.raises(rk.CompileError, match="depends on input 'x'"):
        rk.compile(model, np.ones(2, "f2"))


def test_weights_as_rounds_the_matrices_of_a_file():
    model, arrays = layer("float", "f4")
    actor = rk.compile(model, weights_as="float16")
    assert actor.conversion.weights == ("w",)
    assert 1e-5 < actor.conversion.error < 2e-3
    near = parse(LAYER.format("float"), w=arrays["w"].astype("f2").astype("f4"), b=arrays["b"])
    inputs = floats(2, 16), floats(2, 24)
    np.testing.assert_allclose(actor(*inputs), in_onnx_runtime(near, *inputs), atol=2e-6)
