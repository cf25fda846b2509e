"""What ONNX's own tests leave out, against ONNX Runtime: older opsets, and PyTorch's exports."""

import warnings

import numpy as np
import pytest

pytest.importorskip("onnx")

from helpers import ROOT, import_torch
from onnx_models import assert_agrees, assert_same, floats, in_onnx_runtime, one_node

import ringkernel as rk

X, IMAGE, NONE = floats(2, 3, 4), floats(1, 2, 5, 6), np.zeros(0, "f4")
SCALES = np.array([1, 1, 0.7, 1.5], "f4")
NORM = [floats(3, 4), floats(3, 4) + 1, floats(3, 4) / 2, abs(floats(3, 4))]


def recurrent(gates, *more):
    weights = floats(2, gates * 3, 4), floats(2, gates * 3, 3), floats(2, gates * 6)
    return [X, *weights, np.array([2, 0, 1], "i4"), floats(2, 3, 3), *more]


BOTH_WAYS = {"hidden_size": 3, "direction": "bidirectional"}
CORNERS = {"coordinate_transformation_mode": "align_corners"}
NODES = [
    ("Softmax", 11, [X], 1, {}),
    ("Softmax", 13, [X], 1, {"axis": 1}),
    ("LogSoftmax", 7, [X], 1, {"axis": 0}),
    ("Hardmax", 11, [X], 1, {"axis": -2}),
    ("Clip", 7, [X], 1, {"max": 0.5}),
    ("Pad", 7, [X], 1, {"pads": [0, 1, -1, 1, 0, 2], "value": 3.0}),
    ("Pad", 11, [X, [0, 1, -1, 0, 0, 2]], 1, {"mode": "reflect"}),
    ("Slice", 9, [X], 1, {"starts": [1, -3], "ends": [9, -1], "axes": [0, 2]}),
    ("Slice", 10, [X, [-9, 2], [-99, 2**63 - 1], [1, 2], [-1, -1]], 1, {}),
    ("Split", 11, [X], 2, {"axis": -1, "split": [1, 3]}),
    ("Squeeze", 11, [IMAGE], 1, {"axes": [0]}),
    ("Unsqueeze", 11, [X], 1, {"axes": [-1, 1]}),
    ("ReduceSum", 11, [X], 1, {"axes": [0, 2], "keepdims": 0}),
    ("ReduceMean", 17, [(X * 9).astype("i4")], 1, {"axes": [1]}),
    ("TopK", 9, [np.round(X)], 2, {"k": 2}),
    ("Scatter", 9, [X, [[[1, 0]]], floats(1, 1, 2)], 1, {"axis": 1}),
    ("BatchNormalization", 7, [X, *NORM], 1, {"spatial": 0}),
    ("Upsample", 7, [IMAGE], 1, {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
    ("Upsample", 9, [IMAGE, np.maximum(SCALES, 1)], 1, {}),
    ("Resize", 10, [IMAGE, SCALES], 1, {}),
    ("Resize", 11, [IMAGE, NONE, SCALES], 1, {"mode": "cubic"}),
    ("Resize", 11, [IMAGE, NONE, NONE, [1, 2, 3, 9]], 1, {}),
    ("Resize", 19, [IMAGE, None, SCALES], 1, CORNERS | {"mode": "linear"}),
    ("Resize", 19, [IMAGE, None, SCALES], 1, CORNERS | {"mode": "cubic"}),
    (
        "MaxUnpool",
        11,
        [floats(1, 1, 1, 2), [[[[4, 2]]]], [1, 1, 3, 5]],
        1,
        {"kernel_shape": [2, 2]},
    ),
    ("MaxPool", 8, [IMAGE], 2, {"kernel_shape": [2, 3], "storage_order": 1}),
    ("Conv", 7, [IMAGE, floats(4, 1, 2, 3)], 1, {"group": 2, "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", 7, [IMAGE, floats(2, 1, 3, 3)], 1, {"output_shape": [6, 7]}),
    ("DFT", 17, [floats(2, 6, 5, 1)], 1, {"onesided": 1}),
    ("RNN", 7, recurrent(1), 2, BOTH_WAYS | {"activations": ["Relu", "Softsign"]}),
    ("GRU", 7, recurrent(3), 2, BOTH_WAYS | {"clip": 0.7}),
    ("GRU", 14, recurrent(3), 2, BOTH_WAYS | {"linear_before_reset": 1}),
    ("LSTM", 14, recurrent(4, floats(2, 3, 3), floats(2, 9)), 3, BOTH_WAYS | {"clip": 0.7}),
    ("LSTM", 7, recurrent(4), 3, BOTH_WAYS | {"input_forget": 1}),
]


@pytest.mark.parametrize("node", NODES, ids=lambda node: f"{node[0]}-{node[1]}")
def test_an_op_has_the_meaning_of_its_opset(node):
    op, opset, inputs, outputs, attributes = node
    assert_agrees(one_node(op, opset, inputs, outputs, **attributes), inputs[:1])


def test_an_integer_divided_by_zero_fails_its_message():
    model = one_node("Div", 14, [np.zeros(2, "i4"), np.zeros(2, "i4")])
    model.graph.node[0].input[1] = "x0"
    with pytest.raises(rk.HandlerError, match="divided by zero at Div"):
        assert_agrees(model, (np.array([3, -2], "i4"),))(np.array([3, 0], "i4"))


def exported(module, examples, dynamo, folder):
    if dynamo:
        pytest.importorskip("onnxscript")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import_torch().onnx.export(module, examples, folder / "model.onnx", dynamo=dynamo)
    return folder / "model.onnx"


@pytest.mark.parametrize(
    ("name", "dynamo"), [("rnnoise", False), ("nanogpt", False), ("tcn", False), ("tick_gru", True)]
)
def test_what_pytorch_exports_agrees_over_several_calls(name, dynamo, tmp_path, monkeypatch):
    import_torch()
    monkeypatch.syspath_prepend(ROOT)
    from bench import zoo

    module, examples = zoo.ZOO[name]()
    path = exported(module, examples, dynamo, tmp_path)
    carry = zoo.FEEDBACK.get(name, {})
    actor, kept = rk.compile(path, carry=carry), {}
    for step in range(3):
        inputs = [kept.get(n, x.numpy()) for n, x in enumerate(zoo.fresh(name, examples, step))]
        wanted = in_onnx_runtime(path, *inputs)
        kept = {n: wanted[output] for n, output in carry.items()}
        result = actor(*(x for n, x in enumerate(inputs) if n not in carry))
        assert_same(result, [y for n, y in enumerate(wanted) if n not in carry.values()])


@pytest.mark.parametrize(("mode", "dynamo"), [("sum", False), ("mean", False), ("max", True)])
def test_exported_bags_of_embeddings_may_have_any_lengths(mode, dynamo, tmp_path):
    torch = import_torch()
    bags = torch.nn.EmbeddingBag(8, 4, mode=mode).eval()
    index, weights = np.array([7, 0, 3, 3, 5, 1]), [floats(6)] * (mode == "sum")
    calls = [(index, np.array(starts), *weights) for starts in ([0, 2, 4], [0, 0, 5], [0, 4, 5])]
    actor = rk.compile(exported(bags, tuple(map(torch.tensor, calls[0])), dynamo, tmp_path))
    for inputs in calls:
        assert_same(actor(*inputs), [bags(*map(torch.tensor, inputs)).detach().numpy()])
