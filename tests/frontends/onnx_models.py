"""Small models in ONNX's text format, and how they compare with ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import ringkernel as rk


def parse(text, opset=18, **initializers):
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1, "ai.onnx.ml" : 3]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def one_node(op, opset, inputs, outputs=1, **attributes):
    """Its first input is the model's, and the others are initializers or None."""
    names = ["" if value is None else f"x{n}" for n, value in enumerate(inputs)]
    results = [f"y{n}" for n in range(outputs)]
    kind = onnx.helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, names, results, **attributes)],
        op,
        [onnx.helper.make_tensor_value_info("x0", kind, inputs[0].shape)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(np.asarray(x), n)
            for n, x in zip(names, inputs, strict=True)
            if n
        ][1:],
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, ir_version=9, opset_imports=opsets)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def in_onnx_runtime(model, *inputs):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def assert_same(result, wanted):
    for got, each in zip(result if isinstance(result, tuple) else [result], wanted, strict=True):
        assert (np.shape(got), got.dtype) == (each.shape, each.dtype)
        np.testing.assert_allclose(got, each, 1e-4, 2e-5)


def assert_agrees(model, *calls):
    """The inputs of the first call are the examples."""
    actor = rk.compile(model, *calls[0])
    for inputs in calls:
        assert_same(actor(*inputs), in_onnx_runtime(model, *inputs))
    return actor


def refusal(model, *examples, **keywords):
    with pytest.raises(rk.CompileError) as caught:
        rk.compile(model, *examples, **keywords)
    return str(caught.value)
