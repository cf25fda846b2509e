"""Models of one ONNX-ML op, and random tree ensembles for them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Inputs and thresholds are both drawn from these, so that many are equal.
VALUES = np.array([-np.inf, -2, -1, -1e-45, -0.0, 0, 0.1, 0.5, 1, 3, np.inf], "f4")


def ml_model(op, *inputs, version=3, **attributes):
    """The first axis of each input is symbolic."""
    names = [f"x{n}" for n in range(len(inputs))]
    results = ["label", "y"] if op.endswith("Classifier") else ["y"]
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]]
        )
        for name, x in zip(names, inputs, strict=True)
    ]
    given = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attributes.items()
        if not isinstance(value, list) or value
    }
    node = helper.make_node(op, names, results, domain="ai.onnx.ml", **given)
    graph = helper.make_graph([node], op, declared, [onnx.ValueInfoProto(name=n) for n in results])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets)


def rows(chance, count, features, dtype="f4"):
    return chance.choice(np.append(VALUES, np.nan), (count, features)).astype(dtype)


def grown(chance, depth, bushiness):
    """The children of each node, or None for a leaf. One path has the whole depth."""
    children, pending = [None], [(0, 0, True)]
    for node, level, is_longest in pending:
        if level < depth and (is_longest or chance.random() < bushiness):
            children[node], longest = (len(children), len(children) + 1), chance.integers(2)
            pending += [(children[node][n], level + 1, is_longest and n == longest) for n in (0, 1)]
            children += [None, None]
    return children


def ensemble(chance, shapes, features, targets_of, *, modes=MODES, votes_for="target", low=-8):
    """The attributes of the older ops. `targets_of(tree)` gives those that a leaf votes for.

    Weights are eighths, so their sums are exact in any order.
    """
    nodes, votes = [], []
    for tree, children in enumerate(shapes):
        for node, pair in enumerate(children):
            mode, value = modes[chance.integers(len(modes))], VALUES[chance.integers(len(VALUES))]
            test = (mode if pair else "LEAF", int(chance.integers(features)), float(value))
            nodes.append((tree, node, *test, *(pair or (0, 0)), int(chance.integers(2))))
            for target in () if pair else targets_of(tree):
                votes.append((tree, node, int(target), int(chance.integers(low, 9)) / 8))
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"{votes_for}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = *zip(*nodes, strict=True), *zip(*votes, strict=True)
    return dict(zip(names, map(list, columns), strict=True))


def in_opset_5(old, dtype, chance=None):
    """An ensemble with one vote a leaf and no lone leaves. With `chance`, `==` becomes `in`."""
    keys = list(zip(old["nodes_treeids"], old["nodes_nodeids"], strict=True))
    branches = [n for n, mode in enumerate(old["nodes_modes"]) if mode != "LEAF"]
    leaves = zip(old["target_treeids"], old["target_nodeids"], strict=True)
    places = {key: (place, 1) for place, key in enumerate(leaves)}
    places |= {keys[n]: (place, 0) for place, n in enumerate(branches)}
    modes = np.array([MODES.index(old["nodes_modes"][n]) for n in branches], "u1")
    new = {
        "tree_roots": [places[key][0] for key in keys if key[1] == 0],
        "nodes_modes": modes,
        "nodes_splits": np.array(old["nodes_values"], dtype)[branches],
        "leaf_targetids": old["target_ids"],
        "leaf_weights": np.array(old["target_weights"], dtype),
    }
    for name in ("nodes_featureids", "nodes_missing_value_tracks_true"):
        new[name] = [old[name][n] for n in branches]
    for side in ("true", "false"):
        children = [places[keys[n][0], old[f"nodes_{side}nodeids"][n]] for n in branches]
        new[f"nodes_{side}nodeids"], new[f"nodes_{side}leafs"] = zip(*children, strict=True)
    if chance and (count := (modes == 4).sum()):
        modes[modes == 4] = 6
        # ONNX Runtime takes only whole numbers.
        sets = ([*chance.integers(-3, 5, chance.integers(1, 8)), np.nan] for _ in range(count))
        new["membership_values"] = np.concatenate(list(sets)).astype(dtype)
    return new
