"""ONNX-ML's other ops in models that are built here, against ONNX Runtime."""

import numpy as np
import pytest

pytest.importorskip("onnx", "1.23")

from onnx_forests import ml_model
from onnx_models import assert_agrees, assert_same, floats, in_onnx_runtime, parse, refusal

import ringkernel as rk

X, WHOLE = floats(6, 3), np.array([[0, 4, -7], [2, 2, 2**40]])
GAPS = np.where(X > 0.5, np.nan, X)


def listed(count):
    return floats(count).tolist()


def svm(classes, kernel="RBF", *, has_probabilities=False):
    pairs = classes * (classes - 1) // 2
    return {
        "classlabels_ints": list(range(3, 3 + classes)),
        "vectors_per_class": [2] * (classes - 1) + [3],
        "support_vectors": listed((2 * classes + 1) * 3),
        "coefficients": listed((2 * classes + 1) * (classes - 1)),
        "rho": listed(pairs),
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        **({"prob_a": [-1.5] * pairs, "prob_b": listed(pairs)} if has_probabilities else {}),
    }


LINEAR = {"coefficients": listed(12), "intercepts": listed(4)}
BINARY = {"coefficients": listed(3), "intercepts": [0.1], "classlabels_ints": [4, 9]}
SVR = {"rho": [0.1], "kernel_params": [0.3, 0.5, 2.0]}
SUPPORTS = {"n_supports": 4, "support_vectors": listed(12), "coefficients": listed(4)}
CASES = [
    ("Scaler", [X], {"offset": listed(3), "scale": [2.0, 3.0, 4.0]}),
    ("Scaler", [X.astype("f8")], {"offset": [1.0], "scale": [2.0]}),
    ("Scaler", [WHOLE], {"offset": [0.5], "scale": [2.0]}),
    *(("Normalizer", [X * (X[:, :1] > 0)], {"norm": norm}) for norm in ("L1", "L2")),
    ("Normalizer", [abs(X[0])], {}),
    ("Imputer", [GAPS], {"imputed_value_floats": listed(3), "replaced_value_float": np.nan}),
    ("Imputer", [X.round()], {"imputed_value_floats": [9.0]}),
    ("Imputer", [WHOLE], {"imputed_value_int64s": [7, 8, 9], "replaced_value_int64": 2}),
    ("Binarizer", [X.round()], {"threshold": 1.0}),
    ("ArrayFeatureExtractor", [X, np.array([[2], [0]])], {}),
    ("ArrayFeatureExtractor", [WHOLE[0], np.array([1, 1])], {}),
    ("FeatureVectorizer", [X, X + 1, X + 2], {"inputdimensions": [2, 4, 3]}),
    ("OneHotEncoder", [WHOLE], {"cats_int64s": [2, -7, 5]}),
    ("OneHotEncoder", [2 * GAPS], {"cats_int64s": [0, -1, -2]}),
    ("LabelEncoder", [WHOLE], {"keys_int64s": [4, 2**40, 0], "values_floats": listed(3)}),
    ("LabelEncoder", [GAPS.round()], {"keys_floats": [np.nan, 0.0], "values_int64s": [5, 6]}),
    ("LinearRegressor", [X], {**LINEAR, "targets": 4}),
    ("LinearRegressor", [X[0]], {"coefficients": listed(3)}),
    *(
        ("LinearClassifier", [X], {**LINEAR, "classlabels_ints": [7, 1, 2, 3], "post_transform": t})
        for t in ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
    ),
    *(("LinearClassifier", [X], {**BINARY, "post_transform": t}) for t in ("NONE", "LOGISTIC")),
    ("SVMRegressor", [X], {**SVR, "coefficients": listed(3)}),
    ("SVMRegressor", [X], {**SVR, **SUPPORTS, "kernel_type": "POLY"}),
    ("SVMRegressor", [X], {**SVR, **SUPPORTS, "kernel_type": "RBF", "one_class": 1}),
    *(("SVMClassifier", [X], svm(4, kernel)) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    ("SVMClassifier", [X], svm(2)),
    *(("SVMClassifier", [X], svm(classes, has_probabilities=True)) for classes in (2, 4)),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_op_agrees(op, inputs, attributes):
    assert_agrees(ml_model(op, *inputs, version=4, **attributes), inputs)


def test_a_value_that_is_no_category_fails_its_message_if_the_model_says_so():
    actor = rk.compile(ml_model("OneHotEncoder", WHOLE[0], cats_int64s=[2, 4], zeros=0), [2])
    assert actor(np.array([4])).tolist() == [[0, 1]]
    with pytest.raises(rk.HandlerError, match="a value is not one of the categories"):
        actor(np.array([3]))


@pytest.mark.parametrize(
    ("op", "attributes", "problem"),
    [
        ("Scaler", {"scale": [1.0, 2.0]}, "its scale has 2 for 3 features"),
        ("LinearRegressor", {"coefficients": listed(4)}, "has 4 entries, not 1 x 3"),
        ("LinearClassifier", LINEAR, "it must have one list of class labels"),
        ("SVMClassifier", svm(3) | {"vectors_per_class": [7]}, "does not fit 3 classes"),
        ("ZipMap", {"classlabels_int64s": [1, 2]}, "2 labels for scores of shape [6, 3]"),
        ("OneHotEncoder", {"cats_strings": ["a"]}, "string values are not supported"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_strings": ["a"]}, "string values are not"),
        ("CastMap", {}, "maps and strings are not supported"),
    ],
)
def test_what_cannot_be_followed_is_refused(op, attributes, problem):
    assert problem in refusal(ml_model(op, X, **attributes), X)


CLASSIFIER = """
    scaled = ai.onnx.ml.Scaler <offset = [0.5], scale = [2.0]> (x)
    label, scores = ai.onnx.ml.LinearClassifier <
        coefficients = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.0, 0.0],
        classlabels_strings = ["z", "x", "y"], post_transform = "SOFTMAX"
    > (scaled)
"""


def test_a_kernel_gives_a_string_label_as_its_place_and_a_map_as_an_array(runtime):
    model = parse(f"""(float[N, 3] x) => (string[N] name, seq(map(string, float)) chances) {{
        {CLASSIFIER}
        name = Identity(label)
        chances = ai.onnx.ml.ZipMap <classlabels_strings = ["z", "x", "y"]> (scores)
    }}""")
    places, chances = runtime.launch(rk.compile(model, X)).methods.forward(X)
    names, maps = in_onnx_runtime(model, X)
    assert np.array([*"zxy"])[places].tolist() == names.tolist()
    assert_same(chances, [np.array([[each[name] for name in "zxy"] for each in maps], "f4")])


@pytest.mark.parametrize("use", ["Cast <to = 7> (label)", "Equal(label, label)", "Shape(names)"])
def test_nothing_computes_with_a_string_labels_place(use):
    text = f"(float[N, 3] x) => (int64[N] y) {{ {CLASSIFIER} y = {use} }}"
    assert "string values are not supported" in refusal(parse(text, names=["a", "b"]), X)


def test_a_kernel_couples_an_svms_probabilities(runtime):
    model = ml_model("SVMClassifier", X, **svm(3, has_probabilities=True))
    assert_same(runtime.launch(rk.compile(model, X)).methods.forward(X), in_onnx_runtime(model, X))
