"""ONNX-ML's ops that prepare features."""

import math

import numpy as np

from ....._core.code import require
from ....._core.convert import Array
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..files import array_of
from ..op import Op, rule
from ..values import NO_STRINGS
from .scores import as_rows


def _for_each_feature(op: Op, name: str, x: Node) -> Node:
    values, features = np.array(op[name], x.dtype), x.shape[-1] if x.ndim else 1
    require(values.size in (1, features), f"its {name} has {values.size} for {features} features")
    return op.table(name, values.reshape(()) if values.size == 1 else values)


@rule("Scaler")
def _scaler(op: Op, x: Node) -> Node:
    x = x if x.dtype.kind == "f" else g.cast(x, g.FLOAT32)
    x = g.subtract(x, _for_each_feature(op, "offset", x)) if op.get("offset") else x
    x = g.multiply(x, _for_each_feature(op, "scale", x)) if op.get("scale") else x
    return g.cast(x, g.FLOAT32)


@rule("Normalizer")
def _normalizer(op: Op, x: Node) -> Node:
    """ONNX Runtime's MAX takes no absolute values, but scikit-learn's does."""
    rows, order = as_rows(x), op.choice("norm", {"MAX": math.inf, "L1": 1, "L2": 2})
    norms = arrays.vector_norm(rows, order, [1], True)
    scaled = g.divide(rows, g.where(g.apply("equal", norms, 0), 1, norms))
    return g.reshape(g.cast(scaled, g.FLOAT32), x.shape)


@rule("Imputer")
def _imputer(op: Op, x: Node) -> Node:
    kind = "float" if x.dtype.kind == "f" else "int64"
    missing = op[f"replaced_value_{kind}"]
    is_missing = arrays.isnan(x) if math.isnan(missing) else g.apply("equal", x, missing)
    return g.where(is_missing, _for_each_feature(op, f"imputed_value_{kind}s", x), x)


@rule("Binarizer")
def _binarizer(op: Op, x: Node) -> Node:
    floats = x if x.dtype.kind == "f" else g.cast(x, g.FLOAT64)
    return g.cast(g.apply("less", op["threshold"], floats), x.dtype)


@rule("ArrayFeatureExtractor")
def _extractor(op: Op, x: Node, index: Node) -> Node:
    rows = g.expand_dims(x, 0) if x.ndim == 1 else x
    return arrays.take(rows, g.reshape(index, (index.size,)), -1, wraps=False)


@rule("FeatureVectorizer")
def _vectorizer(op: Op, *inputs: Node) -> Node:
    widths, parts = op["inputdimensions"], []
    require(len(widths) == len(inputs), f"it has {len(widths)} widths for {len(inputs)} inputs")
    require(min(widths) >= 0, "one of its inputdimensions is negative")
    for x, width in zip(inputs, widths, strict=True):
        count = x.shape[0] if x.ndim > 1 else 1
        rows = g.cast(g.reshape(x, (count, x.size // count)), g.FLOAT32)
        kept = min(width, rows.shape[1])
        parts += [g.slice_along(rows, 1, 0, kept), g.full((count, width - kept), 0, g.FLOAT32)]
    return g.concatenate(parts, 1)


@rule("OneHotEncoder")
def _one_hot(op: Op, x: Node) -> Node:
    require(not op.get("cats_strings"), NO_STRINGS)
    whole = g.cast(g.apply("trunc", x), g.FLOAT64) if x.dtype.kind == "f" else g.cast(x, g.INT64)
    categories = op.table("categories", np.array(op["cats_int64s"], whole.dtype))
    is_it = g.apply("equal", g.expand_dims(whole, whole.ndim), categories)
    result = g.cast(is_it, g.FLOAT32)
    if op["zeros"]:
        return result
    return g.check(result, arrays.any_of(is_it, [-1]), "a value is not one of the categories")


def _listed(op: Op, name: str) -> Array:
    require(not op.get(f"{name}_strings") and not op.get("classes_strings"), NO_STRINGS)
    if f"{name}_tensor" in op.attributes:
        return array_of(op[f"{name}_tensor"]).ravel()
    if op.get(f"{name}_floats"):
        return np.array(op[f"{name}_floats"], g.FLOAT32)
    return np.array(op[f"{name}_int64s"], g.INT64)


@rule("LabelEncoder")
def _label_encoder(op: Op, x: Node) -> Node:
    keys, values = _listed(op, "keys"), _listed(op, "values")
    require(0 < len(keys) == len(values), f"it has {len(keys)} keys for {len(values)} values")
    is_float = x.dtype.kind == "f"
    require(is_float == (keys.dtype.kind == "f"), f"it has {keys.dtype} keys for {x.dtype} inputs")
    if "default_tensor" in op.attributes:
        default = array_of(op["default_tensor"]).item()
    else:
        default = op["default_float" if values.dtype.kind == "f" else "default_int64"]
    x = g.cast(x, np.promote_types(x.dtype, keys.dtype))
    keys, places = np.unique(keys[::-1].astype(x.dtype), return_index=True)  # The last one counts.
    table = op.table("keys", keys)
    place = g.cast(g.apply("minimum", arrays.searchsorted(table, x), len(keys) - 1), g.INT32)
    is_it = g.apply("equal", key := g.gather(table, place), x)
    if is_float:
        is_it = arrays.either(is_it, arrays.both(arrays.isnan(key), arrays.isnan(x)))
    return g.where(is_it, g.gather(op.table("values", values[::-1][places]), place), default)
