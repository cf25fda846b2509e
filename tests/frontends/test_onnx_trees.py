"""Tree ensembles that are built here, against ONNX Runtime."""

import pickle
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("onnx", "1.23")

from onnx_forests import MODES, ensemble, grown, in_opset_5, ml_model, rows
from onnx_models import assert_agrees, assert_same, in_onnx_runtime, refusal

import ringkernel as rk
from ringkernel._definitions.definition import DeviceLimits, Target

quickly = settings(max_examples=30, deadline=None, derandomize=True, database=None)
chances = st.integers(0, 2**32).map(np.random.default_rng)
depths = st.lists(st.integers(0, 13), min_size=1, max_size=5)
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
X = np.array([[-1, 0], [1, 0]], "f4")


def some_of(chance, targets, style):
    return {
        "by tree": lambda tree: [tree % targets],
        "all": lambda tree: range(targets),
        "one": lambda tree: [chance.integers(targets)],
        "a few": lambda tree: chance.permutation(targets)[: chance.integers(1, 4)],
    }[style]


def stump(op="TreeEnsembleRegressor", x=X, weights=(0.25, 0.75), ids=(0, 0), **changes):
    votes = {"treeids": [0, 0], "nodeids": [1, 2], "ids": list(ids), "weights": list(weights)}
    is_regressor = op.endswith("Regressor")
    attributes = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        **{f"{'target' if is_regressor else 'class'}_{name}": x for name, x in votes.items()},
        **({"n_targets": 1} if is_regressor else {"classlabels_int64s": [5, 7]}),
    }
    return ml_model(op, x, **attributes | changes)


@quickly
@given(
    chances,
    depths,
    st.sampled_from([1, 2, 3, 20]),
    st.sampled_from(["by tree", "all", "one", "a few"]),
    st.sampled_from(AGGREGATES),
    st.lists(st.sampled_from(MODES), min_size=1, unique=True),
    st.sampled_from([1, 5, 3000]),
    st.sampled_from(["f4", "f8"]),
)
def test_a_regressor_agrees(chance, depths, targets, style, aggregate, modes, features, dtype):
    shapes = [grown(chance, depth, 0.55) for depth in depths]
    attributes = ensemble(chance, shapes, features, some_of(chance, targets, style), modes=modes)
    if style in ("all", "by tree"):  # ONNX Runtime leaves out that of a target with no vote.
        is_used = np.isin(range(targets), attributes["target_ids"])
        attributes["base_values"] = (chance.normal(size=targets) * is_used).tolist()
    calls = [[rows(chance, 40, features, dtype)] for _ in range(2)]
    options = {"n_targets": targets, "aggregate_function": aggregate}
    assert_agrees(ml_model("TreeEnsembleRegressor", *calls[0], **attributes, **options), *calls)


@quickly
@given(
    chances,
    depths,
    st.sampled_from([3, 4, 11]),
    st.sampled_from(["by tree", "all", "one"]),
    st.sampled_from(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]),
    st.sampled_from([-8, 0]),
)
def test_a_classifier_agrees(chance, depths, classes, style, transform, low):
    shapes, x = [grown(chance, depth, 0.5) for depth in depths], rows(chance, 40, 4)
    targets_of = some_of(chance, classes, style)
    model = ml_model(
        "TreeEnsembleClassifier",
        x,
        **ensemble(chance, shapes, 4, targets_of, votes_for="class", low=low),
        base_values=(chance.integers(-8, 8, classes) / 8).tolist(),
        classlabels_int64s=chance.permutation(20)[:classes].tolist(),
        post_transform=transform,
    )
    assert_agrees(model, [x])


@quickly
@given(chances, depths, st.integers(1, 3), st.integers(0, 3), st.sampled_from(["f4", "f8"]))
def test_the_op_of_opset_5_agrees_with_sets_too(chance, depths, targets, aggregate, dtype):
    shapes, x = [grown(chance, 1 + depth, 0.4) for depth in depths], rows(chance, 40, 3, dtype)
    old = ensemble(chance, shapes, 3, some_of(chance, targets, "one"))
    options = {"n_targets": targets, "aggregate_function": aggregate}
    new = in_opset_5(old, dtype, chance)
    x = x.round() if "membership_values" in new else x  # ONNX Runtime may truncate it.
    assert_agrees(ml_model("TreeEnsemble", x, version=5, **new, **options), [x])


@pytest.mark.parametrize("base", [[], [0.125]])
@pytest.mark.parametrize(
    ("transform", "weights"),
    [
        ("NONE", (0.25, 0.75)),
        ("NONE", (-0.25, 0.25)),
        ("LOGISTIC", (-0.25, 0.25)),
        ("SOFTMAX", (-0.25, 0.25)),
    ],
)
def test_one_score_stands_for_two_classes(transform, weights, base):
    model = stump("TreeEnsembleClassifier", X, weights, post_transform=transform, base_values=base)
    assert assert_agrees(model, [X])(X)[0].tolist() == [5, 7]


def test_the_label_is_the_likelier_of_two_classes_where_onnx_runtimes_is_not():
    boosted = stump("TreeEnsembleClassifier", X, (0.25, 0.75), post_transform="LOGISTIC")
    label, chances = rk.compile(boosted, X)(X)
    assert label.tolist() == [7, 7]
    assert (chances[:, 1] > 0.5).all()
    label, scores = rk.compile(stump("TreeEnsembleClassifier", ids=(0, 1)), X)(X)
    assert (label.tolist(), scores.tolist()) == ([5, 7], [[0.25, 0], [0, 0.75]])


def test_opset_5_numbers_its_transforms_as_the_standard_does():
    """ONNX Runtime swaps these two."""
    chance = np.random.default_rng(0)
    old = ensemble(chance, [grown(chance, 2, 1)] * 4, 2, lambda tree: [tree % 2])
    new = in_opset_5(old, "f4") | {"n_targets": 2}
    for number, name in ((1, "SOFTMAX"), (2, "LOGISTIC")):
        model = ml_model("TreeEnsemble", X, version=5, post_transform=number, **new)
        twin = ml_model("TreeEnsembleRegressor", X, post_transform=name, n_targets=2, **old)
        assert_same(rk.compile(model, X)(X), in_onnx_runtime(twin, X))


def test_probit_agrees_and_a_single_target_is_transformed_too():
    assert_agrees(stump(post_transform="PROBIT"), [X])
    got = rk.compile(stump(post_transform="LOGISTIC"), X)(X)
    np.testing.assert_allclose(got, 1 / (1 + np.exp([[-0.25], [-0.75]])), 1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("threshold", [0.1, 0.7, 0.5, 1e300, -1e300, 1e-300, -np.inf, np.nan])
def test_a_double_threshold_is_compared_exactly(threshold, dtype):
    with np.errstate(over="ignore"):
        near = np.array(threshold, dtype)
        x = np.append(np.nextafter(near, np.array([-np.inf, np.inf], dtype)), near)[:, None]
    tests = np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal
    for mode, test in zip(MODES, tests, strict=True):
        values = {"nodes_values": [], "nodes_values_as_tensor": np.array([threshold, 0, 0])}
        model = stump(x=x, nodes_modes=[mode, "LEAF", "LEAF"], **values)
        wanted = np.where(test(x.astype("f8"), threshold), 0.25, 0.75)
        assert rk.compile(model, x)(x).tolist() == wanted.tolist(), mode


def test_inputs_may_be_integers():
    for x in (X.astype("i8"), X.astype("i4")):
        assert_agrees(stump("TreeEnsembleClassifier", x), [x])


def test_nodes_may_have_any_ids_and_any_order():
    chance = np.random.default_rng(0)
    shapes, x = [grown(chance, 7, 0.6) for _ in range(5)], rows(chance, 40, 4)
    tidy = ensemble(chance, shapes, 4, lambda tree: [0])
    order, mixed = chance.permutation(len(tidy["nodes_modes"])), dict(tidy)
    for name, column in tidy.items():
        if name.endswith(("nodeids", "treeids")):
            mixed[name] = [2**60 - 2**50 * n for n in column]
        if name.startswith("nodes"):
            mixed[name] = [mixed[name][n] for n in order]
    tidy, mixed = (ml_model("TreeEnsembleRegressor", x, **a, n_targets=1) for a in (tidy, mixed))
    assert_same(rk.compile(mixed, x)(x), in_onnx_runtime(tidy, x))


def ladder(rungs):
    """Both nodes of a rung lead to both of the next, so there are 2 ** rungs paths."""
    below = [(n + 1) // 2 * 2 + 1 for n in range(2 * rungs - 1)]
    return [*((first, first + 1) for first in below), None, None]


@pytest.mark.parametrize("shape", ["chain", "ladder"])
def test_tables_grow_with_the_nodes_and_not_with_the_depth(shape):
    chance = np.random.default_rng(0)
    children = grown(chance, 500, 0) if shape == "chain" else ladder(500)
    attributes, x = ensemble(chance, [children], 4, lambda tree: [0]), rows(chance, 20, 4)
    actor = rk.compile(ml_model("TreeEnsembleRegressor", x, **attributes, n_targets=1), x)
    assert len(pickle.dumps(actor)) < 150 * len(children)

    tests = np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal
    weights = dict(zip(attributes["target_nodeids"], attributes["target_weights"], strict=True))
    for row, (got,) in zip(x, actor(x), strict=True):
        node = 0
        while children[node]:
            mode, feature, threshold, tracks_true = (
                attributes[f"nodes_{name}"][node]
                for name in ("modes", "featureids", "values", "missing_value_tracks_true")
            )
            holds = tests[MODES.index(mode)](row[feature], threshold)
            node = children[node][0 if holds or (tracks_true and np.isnan(row[feature])) else 1]
        assert got == weights[node]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "a tree has a cycle"),
        (
            {"nodes_modes": ["BRANCH_LT"] * 2 + ["LEAF"], "nodes_truenodeids": [1, 2, 0]},
            "a tree has a cycle",
        ),
        ({"nodes_falsenodeids": [9, 0, 0]}, "a branch names node 9 of tree 0, which is missing"),
        ({"nodes_treeids": [0, 0, 1]}, "a branch names node 2 of tree 0, which is missing"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has two nodes with the id 1"),
        ({"nodes_featureids": [2, 0, 0]}, "tests feature 2, which is out of range for 2"),
        ({"nodes_featureids": [-1, 0, 0]}, "tests feature -1, which is out of range"),
        ({"nodes_featureids": [0]}, "its nodes_featureids has 1 entries"),
        ({"nodes_modes": ["BRANCH_IF", "LEAF", "LEAF"]}, "the mode 'BRANCH_IF' is not supported"),
        ({"nodes_values": []}, "it has no nodes"),
        ({"target_nodeids": [1, 3]}, "a weight names node 3 of tree 0"),
        ({"target_ids": [0, 1]}, "votes for target or class 1, which is out of range for 1"),
        ({"n_targets": 2**40}, "it must have 1 to 16,777,216 targets"),
        ({"base_values": [1.0, 2.0]}, "it has 2 base_values for 1"),
        ({"aggregate_function": "MEDIAN"}, "aggregate_function='MEDIAN' is not supported"),
        ({"post_transform": "TANH"}, "post_transform='TANH' is not supported"),
    ],
)
def test_a_malformed_ensemble_is_refused(changes, problem):
    message = refusal(stump(**changes), X)
    assert "ai.onnx.ml.TreeEnsembleRegressor (the node for 'y'): " in message
    assert problem in message


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"nodes_trueleafs": [0]}, "a tree has a cycle"),
        ({"nodes_falseleafs": [0]}, "a branch names node 1, which is out of range for 1"),
        ({"nodes_truenodeids": [2]}, "a branch names leaf 2, which is out of range for 2"),
        ({"tree_roots": [1]}, "a root is node 1"),
        ({"nodes_modes": np.array([7], "u1")}, "a branch has the mode 7"),
        ({"nodes_modes": np.array([6], "u1")}, "has 0 sets for 1 branches"),
    ],
)
def test_a_malformed_ensemble_of_opset_5_is_refused(changes, problem):
    old = ensemble(np.random.default_rng(0), [[(1, 2), None, None]], 2, lambda tree: [0])
    model = ml_model("TreeEnsemble", X, version=5, n_targets=1, **in_opset_5(old, "f4") | changes)
    assert problem in refusal(model, X)


def test_a_thousand_trees_compile_in_seconds_to_one_walk_and_one_sum():
    from bench.trees import complete_trees

    model, began = complete_trees(1000), time.process_time()
    actor = rk.compile(model)
    target = Target(limits=DeviceLimits(132, 227 << 10), threads=None, blocks=16, instances=1)
    plan = actor._specialise(target).explanation
    assert time.process_time() - began < 10
    assert actor.weights == {}
    assert (plan.count("sum of 32"), plan.count("exchange of 128 bytes")) == (2, 1), plan
    assert plan.count("TreeEnsembleRegressor") == 2, plan
    x = np.random.default_rng(0).normal(size=(1, 128)).astype("f4")
    assert_same(actor(x), in_onnx_runtime(model, x))


@pytest.mark.parametrize(
    ("trees", "depth", "targets", "style", "batch", "dtype", "blocks"),
    [
        (150, 8, 1, "all", 1, "f4", 4),
        (100, 5, 3, "by tree", 3, "f4", None),
        (40, 31, 4, "all", 2, "f8", 2),
        (5, 3, 30, "a few", 1, "f4", None),
    ],
)
def test_a_kernel_agrees(runtime, trees, depth, targets, style, batch, dtype, blocks):
    chance = np.random.default_rng(depth)
    shapes = [grown(chance, depth, 0.8 if depth < 9 else 0.45) for _ in range(trees)]
    attributes = ensemble(chance, shapes, 9, some_of(chance, targets, style))
    x = rows(chance, 20 * batch, 9, dtype)
    options = {"n_targets": targets, "aggregate_function": "MAX" if targets == 30 else "SUM"}
    model = ml_model("TreeEnsembleRegressor", x, **attributes, **options)
    kernel = runtime.launch(rk.compile(model, x[:batch]), blocks=blocks)
    got = np.concatenate([kernel.methods.forward(each) for each in np.split(x, 20)])
    np.testing.assert_array_equal(got, *in_onnx_runtime(model, x))
