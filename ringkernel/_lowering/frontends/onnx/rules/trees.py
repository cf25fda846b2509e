"""ONNX-ML's tree ensembles."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ....._core.code import RefusalError, require
from ....._core.convert import Array
from .... import arrays
from .... import graph as g
from ....arrays import Forest, Votes
from ....graph import Node
from ..files import array_of
from ..op import Op, rule
from ..values import Labels
from .labels import classes_of, labels_at
from .scores import as_rows, for_both_classes, transformed

# In the order in which TreeEnsemble numbers them.
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
_MODES = {f"BRANCH_{name}": n for n, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")

_MAX_TARGETS = 1 << 24
# A forest's votes can be equal, and then the first class wins. Their sums have been rounded.
_TIE = 2e-6


class _Nodes(NamedTuple):
    modes: Array
    features: Array
    thresholds: Array
    if_false: Array  # The children, by their places in these arrays.
    if_true: Array
    tracks_true: Array  # Where a missing value goes.


@rule("TreeEnsembleRegressor")
def _regressor(op: Op, x: Node) -> Node:
    x = as_rows(x)
    forest = _read_by_ids(op, x, "target")
    targets = op.get("n_targets", int(forest.votes.targets.max(initial=0)) + 1)
    return g.cast(transformed(op, _scores(op, x, forest, targets)), g.FLOAT32)


@rule("TreeEnsembleClassifier")
def _classifier(op: Op, x: Node) -> tuple[Node | Labels, Node]:
    x, classes = as_rows(x), len(classes_of(op))
    forest = _read_by_ids(op, x, "class")
    _, voted, weights = forest.votes
    is_probability = op["post_transform"] != "LOGISTIC" and bool((weights >= 0).all())
    # With two classes, converters write only the second one's score, and call that class 0.
    has_one_score = classes == 2 and not voted.any()
    scores = _scores(op, x, forest, 1 if has_one_score else classes)
    if has_one_score or (classes == 2 and voted.all()):
        limit = (1 + _TIE) / 2 if is_probability else 0
        places = g.apply("less", limit, g.select(scores, 1, scores.shape[1] - 1))
    elif is_probability and op["post_transform"] == "NONE":
        top = g.reduce("maximum", scores, [1], True)
        is_top = g.apply("less_equal", g.apply("minimum", top, g.multiply(top, 1 - _TIE)), scores)
        places = g.reduce("minimum", g.where(is_top, g.iota(classes), classes - 1), [1])
    else:
        places = arrays.argmax(scores, 1)
    if has_one_score:
        scores = for_both_classes(op, scores, is_probability=is_probability)
    else:
        scores = transformed(op, scores)
    return labels_at(op, places), g.cast(scores, g.FLOAT32)


@rule("TreeEnsemble")
def _ensemble(op: Op, x: Node) -> Node:
    x = as_rows(x)
    forest = _read_by_places(op, x)
    targets = op.get("n_targets", int(forest.votes.targets.max(initial=0)) + 1)
    return transformed(op, _scores(op, x, forest, targets))


def _scores(op: Op, x: Node, forest: Forest, targets: int) -> Node:
    require(0 < targets <= _MAX_TARGETS, f"it must have 1 to {_MAX_TARGETS:,} targets")
    _check_range(forest.votes.targets, targets, "a leaf votes for target or class")
    names: dict[Any, str] = {key: name for n, name in enumerate(_AGGREGATES) for key in (n, name)}
    how = op.choice("aggregate_function", names, "SUM")
    if how == "MAX":
        forest = replace(forest, votes=forest.votes._replace(weights=-forest.votes.weights))
    if how in ("MIN", "MAX"):
        least = arrays.forest_scores(x, forest, targets, "fmin", op.table)
        scores = g.where(arrays.isnan(least), 0, g.multiply(least, 1 if how == "MIN" else -1))
    else:
        scores = arrays.forest_scores(x, forest, targets, "add", op.table)
        scores = g.divide(scores, len(forest.roots)) if how == "AVERAGE" else scores
    if not (base := _floats(op, "base_values")).size:
        return scores
    require(base.size == targets, f"it has {base.size} base_values for {targets} score(s)")
    return g.add(scores, op.table("base_values", base.astype(x.dtype)))


def _floats(op: Op, name: str) -> Array:
    """From a list, a tensor, or the tensor that may stand in for a list."""
    tensor = op.get(f"{name}_as_tensor")
    require(tensor is None or not op.get(name), f"it has both {name} and {name}_as_tensor")
    value = op.get(name, []) if tensor is None else tensor
    return np.asarray(value if isinstance(value, list) else array_of(value), g.FLOAT64).ravel()


def _columns(op: Op, like: Array, first: str, *names: str) -> list[Array]:
    """Lists of integers, each as long as `like`, which is from the attribute `first`."""
    columns = [np.array(op.get(name, []), g.INT64) for name in names]
    for name, column in zip(names, columns, strict=True):
        require(
            len(column) == len(like),
            f"its {name} has {len(column):,} entries, and its {first} has {len(like):,}",
        )
    return columns


def _tracks_true(op: Op, like: Array, first: str) -> Array:
    name = "nodes_missing_value_tracks_true"
    flags = _columns(op, like, first, name)[0] if op.get(name) else np.zeros(len(like))
    return flags.astype(bool)


def _check_range(values: Array, count: int, what: str) -> None:
    if (wrong := values[(values < 0) | (values >= count)]).size:
        raise RefusalError(f"{what} {wrong[0]}, which is out of range for {count:,}")


def _read_by_ids(op: Op, x: Node, votes_for: str) -> Forest:
    """The older ops name a node by its tree's id and its own."""
    thresholds, named = _floats(op, "nodes_values"), op.get("nodes_modes", [])
    require(thresholds.size, "it has no nodes")
    lists = (f"nodes_{name}ids" for name in ("tree", "node", "feature", "falsenode", "truenode"))
    trees, ids, features, *children = _columns(op, thresholds, "nodes_values", *lists)
    require(len(named) == len(ids), f"it has {len(named):,} nodes_modes for {len(ids):,} nodes")
    known = _MODES | {"LEAF": _LEAF}
    if unknown := {*named} - known.keys():
        raise RefusalError(f"the mode {min(unknown)!r} is not supported")
    modes, find = np.array([known[name] for name in named]), _finder(trees, ids)
    is_leaf, has_parent = modes == _LEAF, np.zeros(len(ids), bool)
    if_false, if_true = (find(trees, np.where(is_leaf, ids, each), "a branch") for each in children)
    has_parent[if_false[~is_leaf]] = has_parent[if_true[~is_leaf]] = True
    orphans = np.flatnonzero(~has_parent)
    roots = orphans[np.unique(trees[orphans], return_index=True)[1]]

    weights = _floats(op, name := f"{votes_for}_weights")
    lists = (f"{votes_for}_{name}ids" for name in ("tree", "node", ""))
    *voters, targets = _columns(op, weights, name, *lists)
    leaves = find(*voters, "a weight")
    votes = Votes(*(each[is_leaf[leaves]] for each in (leaves, targets, weights)))
    tracks_true = _tracks_true(op, thresholds, "nodes_values")
    nodes = _Nodes(modes, features, thresholds, if_false, if_true, tracks_true)
    return _forest(x, nodes, roots, votes)


def _finder(trees: Array, ids: Array) -> Callable[..., Array]:
    """Gives the places of nodes. Ids may be any numbers, in any order."""
    all_trees, all_ids = np.unique(trees), np.unique(ids)

    def key(tree: Array, node: Array) -> Any:
        return np.searchsorted(all_trees, tree) * len(all_ids) + np.searchsorted(all_ids, node)

    keys, places = np.unique(key(trees, ids), return_index=True)
    if len(keys) < len(ids):
        n = np.setdiff1d(np.arange(len(ids)), places)[0]
        raise RefusalError(f"tree {trees[n]} has two nodes with the id {ids[n]}")

    def find(tree: Array, node: Array, who: str) -> Array:
        found: Array = places[np.searchsorted(keys, key(tree, node)).clip(max=len(keys) - 1)]
        if (wrong := np.flatnonzero((trees[found] != tree) | (ids[found] != node))).size:
            n = wrong[0]
            raise RefusalError(f"{who} names node {node[n]} of tree {tree[n]}, which is missing")
        return found

    return find


def _read_by_places(op: Op, x: Node) -> Forest:
    """TreeEnsemble lists its branches and its leaves apart. Here the leaves follow the branches."""
    thresholds, weights = _floats(op, "nodes_splits"), _floats(op, "leaf_weights")
    modes, count = array_of(op["nodes_modes"]).ravel().astype(int), len(thresholds)
    require(len(modes) == count, f"it has {len(modes):,} nodes_modes for {count:,} nodes")
    _check_range(modes, _LEAF, "a branch has the mode")
    (features,) = _columns(op, thresholds, "nodes_splits", "nodes_featureids")
    (targets,) = _columns(op, weights, "leaf_weights", "leaf_targetids")
    children = []
    for side in ("false", "true"):
        lists = f"nodes_{side}nodeids", f"nodes_{side}leafs"
        places, is_leaf = _columns(op, thresholds, "nodes_splits", *lists)
        _check_range(places[is_leaf == 0], count, "a branch names node")
        _check_range(places[is_leaf != 0], len(weights), "a branch names leaf")
        children.append(places + count * (is_leaf != 0))
    roots, leaves = np.array(op["tree_roots"], g.INT64), count + np.arange(len(weights))
    require(roots.size, "it has no trees")
    _check_range(roots, count, "a root is node")
    branches = modes, features, thresholds, *children, _tracks_true(op, thresholds, "nodes_splits")
    of_leaves = np.broadcast_arrays(_LEAF, 0, np.nan, leaves, leaves, False)
    nodes = _Nodes(*map(np.append, branches, of_leaves))
    nodes = _without_sets(nodes, _floats(op, "membership_values"))
    return _forest(x, nodes, roots, Votes(leaves, targets, weights))


def _without_sets(nodes: _Nodes, members: Array) -> _Nodes:
    """A test for membership becomes a binary search. A NaN ends each set."""
    tests, ends = np.flatnonzero(nodes.modes == _MEMBER), np.flatnonzero(np.isnan(members))
    require(
        len(ends) == len(tests),
        f"its membership_values has {len(ends):,} sets for {len(tests):,} branches",
    )
    added: list[_Nodes] = []

    def search(test: _Nodes, values: Any) -> _Nodes:
        if len(values) < 2:
            return test._replace(modes=np.array(_EQ), thresholds=np.append(values, np.nan)[0])
        half = len(values) // 2
        added.extend([search(test, values[half:]), search(test, values[:half])])
        above, below = len(nodes.modes) + len(added) - np.array([2, 1])
        return test._replace(
            modes=np.array(_LEQ), thresholds=values[half - 1], if_false=above, if_true=below
        )

    for place, values in zip(tests, np.split(members, ends + 1), strict=False):
        first = search(_Nodes(*(each[place] for each in nodes)), np.unique(values[:-1]))
        for column, value in zip(nodes, first, strict=True):
            column[place] = value
    return _Nodes(*map(np.append, nodes, zip(*added, strict=True))) if added else nodes


def _forest(x: Node, nodes: _Nodes, roots: Array, votes: Votes) -> Forest:
    """`>`, `>=` and `!=` become their opposites, with the children swapped."""
    modes, is_leaf = nodes.modes, nodes.modes == _LEAF
    _check_range(nodes.features[~is_leaf], x.shape[1], "a branch tests feature")
    values = np.where(is_leaf, np.nan, nodes.thresholds)
    is_swapped = (modes == _NEQ) | (np.isin(modes, (_GT, _GTE)) & ~np.isnan(values))
    is_strict, is_equality = np.isin(modes, (_LT, _GTE)), np.isin(modes, (_EQ, _NEQ))
    children = np.column_stack([nodes.if_false, nodes.if_true])
    with np.errstate(over="ignore"):
        weights = votes.weights.astype(x.dtype)
    return Forest(
        roots,
        is_leaf,
        np.where(is_swapped[:, None], children[:, ::-1], children),
        np.where(is_leaf, 0, nodes.features),
        arrays.thresholds_for(x.dtype, values, is_strict, is_equality),
        is_equality,
        takes_nan=((nodes.tracks_true | (modes == _NEQ)) != is_swapped) & ~is_leaf,
        votes=votes._replace(weights=weights),
    )
