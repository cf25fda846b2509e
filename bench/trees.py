"""A tree ensemble from a NumPy row to a checked answer, against a plain call and ONNX Runtime."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import ringkernel as rk

from .cases import rehoused, table, timed, with_kernel
from .latency import doubler
from .targets import verdict
from .timing import INPUTS, Case, Pause, Samples, time_doubling
from .workers import apart

NAME = "trees"
TREES, DEPTH, FEATURES = 1000, 8, 128
OURS, PLAIN, PEER = "ringkernel", "a plain call", "ONNX Runtime, one CPU thread"


def complete_trees(trees: int, depth: int = DEPTH, features: int = FEATURES) -> Any:
    """Seeded, with the attributes that XGBoost's converter writes."""
    from onnx import TensorProto, helper

    chance, size = np.random.default_rng(0), (2 << depth) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_leaf = node >= size // 2
    columns = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LT"),
        "nodes_featureids": chance.integers(features, size=node.size) * ~is_leaf,
        "nodes_values": chance.normal(0, 0.5, node.size) * ~is_leaf,
        "nodes_truenodeids": (2 * node + 1) * ~is_leaf,
        "nodes_falsenodeids": (2 * node + 2) * ~is_leaf,
        "nodes_missing_value_tracks_true": chance.integers(2, size=node.size) * ~is_leaf,
        "target_treeids": tree[is_leaf],
        "target_nodeids": node[is_leaf],
        "target_ids": 0 * node[is_leaf],
        "target_weights": chance.normal(0, 0.1, is_leaf.sum()),
    }
    op = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1)
    for name, column in columns.items():  # `make_node` would take seconds to check each entry.
        attribute = helper.make_attribute(name, column[:1].tolist())
        field = {"i": attribute.ints, "f": attribute.floats, "U": attribute.strings}
        rest = column[1:].astype("S") if column.dtype.kind == "U" else column[1:]
        field[column.dtype.kind].extend(rest.tolist())
        op.attribute.append(attribute)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width])
        for name, width in (("x", features), ("y", 1))
    )
    graph, opsets = helper.make_graph([op], NAME, [x], [y]), [helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets)


def _in_onnx_runtime(model: Any) -> Callable[[Any], Any]:
    """With bound arrays, which is quicker than `run`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    source = model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    x, y, binding = np.zeros((1, FEATURES), "f4"), np.zeros((1, 1), "f4"), session.io_binding()
    binding.bind_input("x", "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def call(row: Any) -> Any:
        x[...] = row
        session.run_with_iobinding(binding)
        return y

    return call


def _measure(scale: float, backend: Any, peers: bool) -> dict[str, Any]:
    model, chance = complete_trees(TREES), np.random.default_rng(1)
    rows = chance.normal(size=(INPUTS, 1, FEATURES)).astype("f4")
    rows[chance.random(rows.shape) < 0.05] = np.nan
    actor, peer = rk.compile(model), _in_onnx_runtime(model)
    wanted = [peer(row).copy() for row in rows]

    def time(call: Callable[[Any], Any], count: int) -> Samples:
        """Each timed answer must have the bytes of one that was checked."""
        answers = [call(row).copy() for row in rows]
        np.testing.assert_allclose(answers, wanted, rtol=0, atol=1e-4)
        pairs = itertools.cycle(zip(rows, [each.tobytes() for each in answers], strict=True))

        def is_right() -> bool:
            row, answer = next(pairs)
            return bool(call(row).tobytes() == answer)

        return timed(is_right, True, count)

    print(f"\n{TREES:,} trees of depth {DEPTH} on {FEATURES} features", flush=True)
    found: dict[str, Any] = {}
    with rk.Runtime(backend) as runtime:
        found["device"] = runtime._backend.describe()

        def ours(kernel: rk.Kernel, count: int) -> Samples:
            found["plan"] = kernel.explain()
            return time(kernel.methods.forward, count)

        def plain(kernel: rk.Kernel, count: int) -> Samples:
            return time_doubling(kernel.call, 16, count, Pause())

        cases: dict[str, Case] = {
            OURS: rehoused(runtime, with_kernel(runtime, actor, ours)),
            PLAIN: rehoused(runtime, with_kernel(runtime, doubler(16), plain)),
            **({PEER: functools.partial(time, peer)} if peers else {}),
        }
        found["rows"] = table(cases, 5000 * scale)
    return found


def run(scale: float, backend: str, *, peers: bool) -> dict[str, Any]:
    if "failure" in (found := apart(NAME, _measure, scale, backend, peers)):
        return found
    p50 = {name: row["p50"] for name, row in found["rows"].items()}
    verdict(f"{NAME}, times a plain call", p50[OURS] / p50[PLAIN], at_most=2.3)
    if peers:
        verdict(f"{NAME}, speed-up over ONNX Runtime", p50[PEER] / p50[OURS], at_least=4)
    return found
