"""ONNX-ML's linear models and support vector machines."""

from collections.abc import Sequence

import numpy as np

from ....._core.code import require
from ....._core.convert import Array
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op, rule
from ..values import Labels
from .labels import classes_of, labels_at
from .scores import as_rows, for_both_classes, transformed


def _matrix(op: Op, name: str, *shape: int) -> Array:
    values = np.array(op[name], g.FLOAT32)
    wanted = " x ".join(map(str, shape))
    require(values.size == np.prod(shape), f"its {name} has {values.size:,} entries, not {wanted}")
    return values.reshape(shape)


def _weight(op: Op, name: str, like: Node, *shape: int) -> Node:
    return op.table(name, _matrix(op, name, *shape).astype(like.dtype))


def _products(op: Op, name: str, x: Node, count: int) -> Node:
    return g.contract(g.expand_dims(x, 1), _weight(op, name, x, count, x.shape[1]))


def _linear(op: Op, x: Node, count: int) -> Node:
    scores = _products(op, "coefficients", x, count)
    return g.add(scores, _weight(op, "intercepts", x, count)) if op.get("intercepts") else scores


@rule("LinearRegressor")
def _linear_regressor(op: Op, x: Node) -> Node:
    return g.cast(transformed(op, _linear(op, as_rows(x), op["targets"])), g.FLOAT32)


@rule("LinearClassifier")
def _linear_classifier(op: Op, x: Node) -> tuple[Node | Labels, Node]:
    x, classes = as_rows(x), len(classes_of(op))
    if classes == 2 and len(op["coefficients"]) == x.shape[1] and len(op.get("intercepts", [])) < 2:
        score = _linear(op, x, 1)
        places = g.apply("less", 0, g.select(score, 1, 0))
        scores = for_both_classes(op, score, is_probability=op["post_transform"] != "LOGISTIC")
    else:
        scores = _linear(op, x, classes)
        places, scores = arrays.argmax(scores, 1), transformed(op, scores)
    return labels_at(op, places), g.cast(scores, g.FLOAT32)


def _similarities(op: Op, x: Node, count: int) -> Node:
    """Of each row to each support vector."""
    kind = op.choice("kernel_type", {name: name for name in ("LINEAR", "POLY", "RBF", "SIGMOID")})
    gamma, offset, degree = _matrix(op, "kernel_params", 3) if op.get("kernel_params") else [0] * 3
    if kind == "RBF":
        vectors = _weight(op, "support_vectors", x, count, x.shape[1])
        distances = arrays.sum_of(arrays.square(g.subtract(g.expand_dims(x, 1), vectors)), [2])
        return g.apply("exp", g.multiply(distances, -gamma))
    products = _products(op, "support_vectors", x, count)
    if kind == "LINEAR":
        return products
    inner = g.add(g.multiply(products, gamma), offset)
    return arrays.power(inner, float(degree)) if kind == "POLY" else g.apply("tanh", inner)


@rule("SVMRegressor")
def _svm_regressor(op: Op, x: Node) -> Node:
    x = as_rows(x)
    inputs = _similarities(op, x, op["n_supports"]) if op["n_supports"] else x
    scores = g.add(_products(op, "coefficients", inputs, 1), _weight(op, "rho", x, 1))
    if op["one_class"]:
        return g.where(g.apply("less", 0, scores), g.constant(1, g.FLOAT32), -1)
    return g.cast(transformed(op, scores), g.FLOAT32)


@rule("SVMClassifier")
def _svm_classifier(op: Op, x: Node) -> tuple[Node | Labels, Node]:
    """Each pair of classes has a score, which is a vote for the first if it is positive."""
    x, classes, counts = as_rows(x), len(classes_of(op)), op.get("vectors_per_class", [])
    require(sum(counts), "it has no support vectors. Use a LinearClassifier")
    require(
        len(counts) == classes > 1 and min(counts) >= 0,
        f"its vectors_per_class does not fit {classes} classes",
    )
    rho = _weight(op, "rho", x, classes * (classes - 1) // 2)
    similarities = _similarities(op, x, sum(counts))
    coefficients = _weight(op, "coefficients", x, classes - 1, sum(counts))
    # What the vectors of each class add to its score against each other class.
    parts = (arrays.split(each, counts, 1) for each in (similarities, coefficients))
    shares = g.concatenate(
        [g.contract(g.expand_dims(own, 1), each) for own, each in zip(*parts, strict=True)], 1
    )
    first, second = np.triu_indices(classes, 1)
    ahead, behind = first * (classes - 1) + second - 1, second * (classes - 1) + first
    scores = g.add(g.add(*(arrays.take_known(shares, at, 1) for at in (ahead, behind))), rho)
    wins = _against_each(g.cast(g.apply("less", 0, scores), x.dtype), classes)
    labels = labels_at(op, arrays.argmax(arrays.sum_of(wins, [2]), 1))
    if op.get("prob_a"):
        slope, offset = (_weight(op, name, x, rho.size) for name in ("prob_a", "prob_b"))
        odds = g.apply("negative", g.add(g.multiply(scores, slope), offset))
        chances = arrays.clip(g.apply("sigmoid", odds), 1e-7, 1 - 1e-7)
        scores = transformed(op, _coupled(_against_each(chances, classes)))
    elif classes == 2:
        scores = for_both_classes(op, scores, is_probability=False)
    else:
        scores = transformed(op, scores)
    return labels, g.cast(scores, g.FLOAT32)


def _against_each(chances: Node, classes: int) -> Node:
    """From the first class's chance in each pair to [rows, classes, classes], with no diagonal."""
    first, second = np.triu_indices(classes, 1)
    pairs, places = np.arange(len(first)), np.zeros((classes, classes), int)
    places[first, second], places[second, first] = 1 + pairs, 1 + len(pairs) + pairs
    nothing = g.full((chances.shape[0], 1), 0, chances.dtype)
    listed = g.concatenate([nothing, chances, g.subtract(1, chances)], 1)
    return arrays.take_known(listed, places, 1)


def _coupled(chances: Node) -> Node:
    """Each class's probability, by LIBSVM's iteration for pairwise coupling. That stops well short
    of the optimum, so an exact solution would not give the model's answer."""
    rows, classes, _ = chances.shape
    against = g.transpose(chances, (0, 2, 1))
    diagonal = arrays.sum_of(arrays.square(against), [2])
    is_diagonal = arrays.eye(classes, classes, g.BOOL, 0)
    off_diagonal = g.apply("negative", g.multiply(against, chances))
    q = g.where(is_diagonal, g.expand_dims(diagonal, 2), off_diagonal)

    def errors(p: Node) -> Node:
        qp = g.contract(q, g.expand_dims(p, 1))
        return g.subtract(g.expand_dims(g.contract(p, qp), 1), qp)

    def improve_one(step: Node, now: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        is_its_turn = g.apply("equal", g.iota(classes), step)
        p = g.add(now[0], g.where(is_its_turn, g.divide(errors(now[0]), diagonal), 0))
        return [g.divide(p, arrays.sum_of(p, [1], True))], []

    def improve_all(now: list[Node]) -> list[Node]:
        _, turn, p = now
        is_off = g.apply("less_equal", 0.005 / classes, g.apply("absolute", errors(p)))
        p = g.where(arrays.any_of(is_off, [1], True), g.loop(classes, [p], improve_one)[0][0], p)
        return [arrays.both(arrays.any_of(is_off), g.apply("less", turn, 99)), g.add(turn, 1), p]

    uniform = g.full((rows, classes), 1 / classes, chances.dtype)
    return g.while_loop([g.constant(True), g.constant(0, g.INT32), uniform], improve_all)[2]
