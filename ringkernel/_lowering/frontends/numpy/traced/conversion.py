"""Makes traced values of arrays, numbers and nested lists."""

import math
from typing import Any

import numpy as np

from ....._core.code import require
from ....._core.types import DType
from .... import graph as g
from ....arrays.elementwise import both
from ....arrays.shapes import stack
from ....graph import Node
from .array import Traced
from .integers import bounds_of
from .layouts import Layout, written
from .numbers import Parts, cast_parts, constant_parts, supported
from .shadows import ask, kind_of, like
from .table import leaves_of

_MOST_SELECTS = 32  # More values than this are joined by a concatenate.


def has_traced(value: Any) -> bool:
    return any(isinstance(each, Traced) for each in leaves_of(value))


def as_traced(value: Any) -> Traced:
    """A traced value is itself. Anything else is copied."""
    if isinstance(value, Traced):
        return value
    require(
        type(value) is np.ndarray or not isinstance(value, np.ndarray),
        f"a {type(value).__name__} is not supported: use a plain array",
    )
    require(
        type(value) is not int or -(2**63) <= value < 2**63,
        "a Python integer that meets run-time values must fit in 64 bits: use np.uint64",
    )
    array = ask(np.asarray, value)
    supported(array.dtype)
    model = array if kind_of(value) == "array" else value
    return like(model, parts_as(value, array.dtype))


def parts_as(value: Any, dtype: DType) -> Parts:
    """As `np.array(value, dtype)`. A Python number that the type cannot hold is an error."""
    if not has_traced(value):
        return constant_parts(ask(np.asarray, value, dtype))
    if not isinstance(value, Traced):
        return _nested(value, dtype)
    if value.kind == "python" and dtype.kind in "iu" and value.dtype.kind in "if":
        return cast_parts((fitted(value.node, dtype),), dtype)
    require(
        value.kind != "python" or value.dtype.kind != "c" or dtype.kind in "bc",
        f"a complex number cannot become {dtype.name}: take its `.real`",
    )
    return cast_parts(value.parts, dtype)


def fitted(x: Node, dtype: DType) -> Node:
    """It fails the message unless the integer type can hold it, without its fraction."""
    limits, tests = np.iinfo(dtype), []
    if x.dtype.kind == "f":
        whole = g.apply("trunc", x)
        tests += [
            g.apply("less_equal", limits.min, whole),
            g.apply("less", whole, limits.max + 1.0),
        ]
    else:
        low, high = bounds_of(x)
        tests += [g.apply("less_equal", limits.min, x)] if low < limits.min else []
        tests += [g.apply("less_equal", x, limits.max)] if high > limits.max else []
    if not tests:
        return x
    holds = both(*tests) if tests[1:] else tests[0]
    return g.check(x, holds, f"a number does not fit in {dtype.name}")


def element_as(value: Any, dtype: DType) -> Parts:
    """As NumPy stores one number. It takes its own scalars to signed types by way of Python's."""
    is_scalar = isinstance(value, Traced) and value.kind == "scalar"
    if is_scalar and dtype.kind == "i" and value.dtype.kind in "iuf":
        return cast_parts((fitted(value.node, dtype),), dtype)
    return parts_as(value, dtype)


def _nested(value: Any, dtype: DType) -> Parts:
    shape = ask(np.asarray, value, dtype).shape
    leaves = list(leaves_of(value))
    if len(leaves) != math.prod(shape) or any(np.ndim(ask(np.asarray, x)) for x in leaves):
        rows = [parts_as(each, dtype) for each in value]
        return tuple(stack(side) for side in zip(*rows, strict=True))
    traced = {n: element_as(x, dtype) for n, x in enumerate(leaves) if isinstance(x, Traced)}
    others = [0 if isinstance(each, Traced) else each for each in leaves]
    results = []
    for side, flat in enumerate(constant_parts(ask(np.asarray, others, dtype))):
        if len(traced) > _MOST_SELECTS:
            each = (
                traced[n][side] if n in traced else g.select(flat, 0, n) for n in range(flat.size)
            )
            results.append(g.reshape(stack(list(each)), shape))
            continue
        whole = g.reshape(flat, shape)
        for count, (place, parts) in enumerate(traced.items()):
            if count == 0 and len(traced) == flat.size:
                whole = g.broadcast_to(parts[side], shape)
            else:
                whole = written(whole, Layout((), (), place), parts[side])
        results.append(whole)
    return tuple(results)
