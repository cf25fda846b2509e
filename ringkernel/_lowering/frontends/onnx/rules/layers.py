"""Products, softmax, norms and attention."""

from typing import Any

from onnx import TensorProto

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..files import dtype_of
from ..op import Op, padded, rule
from .shapes import as_matrix


@rule("MatMul")
def _matmul(op: Op, a: Node, b: Node) -> Node:
    return arrays.matmul(a, b)


@rule("Gemm")
def _gemm(op: Op, a: Node, b: Node, c: Node | None = None) -> Node:
    require(b.ndim == 2 and (a.ndim == 2 or op.version >= 29), "it takes two matrices")
    a = g.moveaxis(a, -1, -2) if op["transA"] and a.ndim > 1 else a
    result = arrays.scaled(
        arrays.linear(a, b if op["transB"] else g.moveaxis(b, 0, 1)), op["alpha"]
    )
    if c is None or not op["beta"]:
        return result
    return g.add(result, g.broadcast_to(arrays.scaled(c, op["beta"]), result.shape))


@rule("Einsum")
def _einsum(op: Op, *operands: Node) -> Node:
    return arrays.einsum(op["equation"], *operands)


def _hardmax(x: Node, axis: int) -> Node:
    first = g.cast(arrays.argmax(x, axis, keepdims=True), g.INT32)
    return g.cast(g.apply("equal", first, arrays.positions(x.shape, axis)), x.dtype)


@rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(op: Op, x: Node) -> Node:
    function = {"Softmax": arrays.softmax, "LogSoftmax": arrays.log_softmax}.get(op.name, _hardmax)
    axis = g.axis_in(op["axis"], x.ndim)
    if op.version >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    return g.reshape(function(as_matrix(x, axis), 1), x.shape)


@rule("BatchNormalization")
def _batch_norm(op: Op, x: Node, *parameters: Node) -> tuple[Node, ...]:
    weight, bias, means, variances = (g.cast(each, x.dtype) for each in parameters)
    if op.get("training_mode"):
        axes = [0, *range(2, x.ndim)]
        found = arrays.mean(x, axes), arrays.variance(x, axes)
        running = (
            g.add(
                g.multiply(old, op["momentum"]),
                g.multiply(g.cast(new, old.dtype), 1 - op["momentum"]),
            )
            for old, new in zip(parameters[2:], found, strict=True)
        )
        return (arrays.batch_norm(x, *found, weight, bias, op["epsilon"]), *running)
    require(not any(op.outputs[1:]), "training mode is not supported before opset 14")
    # Without `spatial`, each element has statistics of its own.
    is_spatial = op.get("spatial", 1) and x.ndim > 1
    rows = x if is_spatial else as_matrix(x, 1)
    flat = [g.reshape(each, (each.size,)) for each in (means, variances, weight, bias)]
    result = arrays.batch_norm(rows, flat[0], flat[1], flat[2], flat[3], op["epsilon"])
    return (g.reshape(result, x.shape),)


@rule("InstanceNormalization")
def _instance_norm(op: Op, x: Node, weight: Node, bias: Node) -> Node:
    return arrays.instance_norm(x, weight, bias, op["epsilon"])


@rule("GroupNormalization")
def _group_norm(op: Op, x: Node, weight: Node, bias: Node) -> Node:
    groups = op["num_groups"]
    if op.version < 21 and weight.size == groups:
        weight, bias = (arrays.repeat(each, x.shape[1] // groups, 0) for each in (weight, bias))
    return arrays.group_norm(x, groups, weight, bias, op["epsilon"])


def _for_statistics(op: Op, x: Node) -> tuple[Node, range]:
    """In the wider of its own type and the one that is asked for, and the axes to sum."""
    is_double = op["stash_type"] == TensorProto.DOUBLE
    return g.cast(x, g.FLOAT64) if is_double else x, range(g.axis_in(op["axis"], x.ndim), x.ndim)


@rule("LayerNormalization")
def _layer_norm(op: Op, x: Node, weight: Node, bias: Node | None = None) -> tuple[Node, ...]:
    result, *statistics = arrays.standardize(*_for_statistics(op, x), op["epsilon"])
    result = arrays.affine(g.cast(result, x.dtype), weight, bias)
    if not any(op.outputs[1:]):
        return (result,)
    return (result, *(g.cast(each, dtype_of(op["stash_type"])) for each in statistics))


@rule("RMSNormalization")
def _rms_norm(op: Op, x: Node, weight: Node) -> Node:
    result = arrays.rms_norm(*_for_statistics(op, x), None, op["epsilon"])
    return g.multiply(g.cast(result, weight.dtype), weight)


@rule("LpNormalization")
def _lp_norm(op: Op, x: Node) -> Node:
    norm = arrays.vector_norm(x, op.choice("p", {1: 1, 2: 2}), [op["axis"]], keepdims=True)
    return g.where(g.apply("equal", norm, 0), 0, g.divide(x, norm))


@rule("LRN")
def _local_response_norm(op: Op, x: Node) -> Node:
    size = op["size"]
    squares = arrays.pad(g.moveaxis(arrays.square(x), 1, -1), [((size - 1) // 2, size // 2)])
    sums = g.moveaxis(arrays.sum_of(arrays.unfold(squares, -1, size, 1), [-1]), -1, 1)
    base = g.add(g.multiply(sums, op["alpha"] / size), op["bias"])
    return g.divide(x, arrays.power(base, op["beta"]))


def _in_heads(x: Node, heads: int) -> Node:
    return g.moveaxis(g.reshape(x, (*x.shape[:2], heads, -1)), 2, 1)


@rule("Attention")
def _attention(op: Op, query: Node, key: Node, value: Node, *optional: Any) -> Any:
    mask, past_key, past_value, lengths = padded(optional, 4)
    has_window = max(op.get("left_window_size", -1), op.get("right_window_size", -1)) >= 0
    is_short = mask and mask.shape[-1:] != (key.shape[-2] + (past_key.shape[2] if past_key else 0),)
    if lengths or has_window or is_short or op.wants(3) or op.get("softmax_precision"):
        return NotImplemented
    is_flat = query.ndim == 3
    if is_flat:
        query = _in_heads(query, op["q_num_heads"])
        key, value = (_in_heads(each, op["kv_num_heads"]) for each in (key, value))
    if past_key:
        key, value = g.concatenate([past_key, key], 2), g.concatenate([past_value, value], 2)
    result = arrays.scaled_dot_product_attention(
        query,
        key,
        g.cast(value, query.dtype),
        g.cast(mask, query.dtype) if mask and mask.dtype != g.BOOL else mask,
        is_causal=bool(op["is_causal"]),
        scale=op.get("scale"),
        causal_offset=past_key.shape[2] if past_key else 0,
        softcap=op["softcap"],
    )
    if is_flat:
        result = g.reshape(g.moveaxis(result, 1, 2), (result.shape[0], result.shape[2], -1))
    return result, key, value
