"""Makes the nodes that compute. No type changes unless `cast` is asked for."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..._core.code import require
from .evaluate import known
from .loops import closed, new_loop_number
from .node import BOOL, INT32, INT64, Node
from .scalars import COMBINING, FUNCTIONS, identity_of
from .views import axis_in, broadcast_shapes, broadcast_to, reshape, select, transpose

Operand: TypeAlias = Node | float  # A number takes the type of the nodes beside it.


def placeholder(shape: Iterable[int], dtype: Any) -> Node:
    return Node("input", (), shape, dtype)


def constant(value: Any, dtype: Any = None) -> Node:
    """It becomes part of the code, so a model's own arrays should be weights."""
    with np.errstate(over="ignore"):
        array = np.array(value, dtype, order="C")
    if array.size > 1 and array.tobytes() == array.flat[:1].tobytes() * array.size:
        return full(array.shape, array.flat[0], array.dtype)
    return Node("constant", (), array.shape, array.dtype, array)


def full(shape: Iterable[int], value: Any, dtype: Any) -> Node:
    return broadcast_to(constant(value, dtype), shape)


def iota(length: int, dtype: Any = INT32) -> Node:
    if length <= 1:
        return constant(np.arange(length), dtype)
    return cast(Node("iota", (), (length,), INT32), dtype)


def elementwise(name: str, inputs: Sequence[Node], dtype: Any) -> Node:
    shape = broadcast_shapes(*(each.shape for each in inputs))
    if 0 in shape:
        return constant(np.empty(shape), dtype)
    return Node("map", (broadcast_to(each, shape) for each in inputs), shape, dtype, name)


def _of_one_type(operands: Sequence[Operand], what: str) -> list[Node]:
    dtypes = {each.dtype for each in operands if isinstance(each, Node)}
    require(len(dtypes) == 1, f"{what} takes one type, not {sorted(map(str, dtypes))}")
    (dtype,) = dtypes
    for each in operands:
        if not isinstance(each, Node) and dtype.kind != "f":
            low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            require(low <= each <= high and each % 1 == 0, f"{what}: {each} is no {dtype.name}")
    return [each if isinstance(each, Node) else constant(each, dtype) for each in operands]


def apply(name: str, *operands: Operand) -> Node:
    """A function in scalars.py, with NumPy's broadcasting."""
    function, inputs = FUNCTIONS[name], _of_one_type(operands, name)
    dtype = inputs[0].dtype
    require(dtype.kind in function.kinds, f"{name} does not take {dtype.name}")
    return elementwise(name, inputs, BOOL if function.gives_bool else dtype)


def add(a: Operand, b: Operand) -> Node:
    return apply("add", a, b)


def subtract(a: Operand, b: Operand) -> Node:
    return apply("subtract", a, b)


def multiply(a: Operand, b: Operand) -> Node:
    return apply("multiply", a, b)


def divide(a: Operand, b: Operand) -> Node:
    return apply("divide", a, b)


def where(condition: Node, yes: Operand, no: Operand) -> Node:
    require(condition.dtype == BOOL, f"a condition must be bool, not {condition.dtype.name}")
    sides = _of_one_type((yes, no), "where")
    return elementwise("where", [condition, *sides], sides[0].dtype)


def cast(x: Node, dtype: Any) -> Node:
    """A float that an integer type cannot hold gives some value of that type."""
    return x if x.dtype == np.dtype(dtype) else elementwise("cast", [x], dtype)


def reduce(name: str, x: Node, axes: Iterable[int] | None = None, keepdims: bool = False) -> Node:
    """By one of COMBINING, over all axes by default. For bool, "maximum" is any."""
    require(name in COMBINING and x.dtype.kind in FUNCTIONS[name].kinds, f"cannot {name} {x.dtype}")
    gone = range(x.ndim) if axes is None else {axis_in(axis, x.ndim) for axis in axes}
    kept = [axis for axis in range(x.ndim) if axis not in gone]
    shape = tuple(x.shape[axis] for axis in kept)
    rows = transpose(x, [*kept, *(axis for axis in range(x.ndim) if axis in gone)])
    if x.size == 0:
        result = full(shape, identity_of(name, x.dtype), x.dtype)
    elif x.size == math.prod(shape):
        result = rows
    else:
        result = Node("reduce", (rows,), shape, x.dtype, name)
    with_ones = (1 if axis in gone else length for axis, length in enumerate(x.shape))
    return reshape(result, with_ones if keepdims else shape)


def contract(a: Node, b: Node, axes: int = 1) -> Node:
    """The sum of `a * b`, broadcast, over the last `axes`. A product of matrices or a convolution
    is this on views: [m, 1, k] with [n, k] gives [m, n]."""
    a, b = _of_one_type((a, b), "a product")
    require(a.dtype != BOOL, "a product does not take bool")
    whole = broadcast_shapes(a.shape, b.shape)
    shape = whole[: len(whole) - axes]
    if 0 in whole:
        return full(shape, 0, a.dtype)
    if math.prod(whole) == math.prod(shape):
        return reshape(multiply(a, b), shape)
    return Node("contract", (broadcast_to(a, whole), broadcast_to(b, whole)), shape, a.dtype)


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    parts = _of_one_type(parts, "concatenate")
    require(parts[0].ndim, "single numbers cannot be concatenated")
    axis = axis_in(axis, parts[0].ndim)
    others = {(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    require(len(others) == 1, f"cannot concatenate {[list(part.shape) for part in parts]}")
    ((_, before, after),) = others
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    filled = [part for part in parts if part.size]
    if len(filled) < 2:
        return filled[0] if filled else constant(np.empty(shape), parts[0].dtype)
    return Node("concatenate", filled, shape, parts[0].dtype, axis)


@dataclass
class Checks:
    """Those of a program in which a check counts even if nothing needs the value."""

    guard: Node  # One bool: whether the statement at hand is reached.
    passed: Node  # True, by way of every check so far.
    loops: frozenset[int] = frozenset()  # Those that carry `passed`.


_checks = contextvars.ContextVar[Checks | None]("checks", default=None)


@contextlib.contextmanager
def collecting_checks() -> Iterator[Checks]:
    token = _checks.set(checks := Checks(constant(True), constant(True)))
    try:
        yield checks
    finally:
        _checks.reset(token)


def check(x: Node, holds: Node, problem: str) -> Node:
    """`x`, but a message that needs it fails with `problem` unless all of `holds` is true."""
    checks, value = _checks.get(), known(holds)
    if value is not None and value.all():
        return x
    if checks and not known(checks.guard):
        holds = apply("bitwise_or", holds, apply("invert", checks.guard))
    else:
        require(value is None, problem)
    if checks and holds.loops <= checks.loops:
        checks.passed = Node("check", (checks.passed, holds), (), BOOL, problem)
        return x
    return Node("check", (x, holds), x.shape, x.dtype, problem) if x.size else x


def checked_index(index: Node, length: int, *, wraps: bool) -> Node:
    """As int32 from 0 to `length`, whatever it was. With `wraps`, -1 is the last."""
    require(index.dtype.kind in "iu", f"an index must be an integer, not {index.dtype.name}")
    require(length or not index.size, "an index into nothing is out of bounds")
    if index.dtype not in (INT32, INT64):
        index = cast(apply("minimum", index, min(length, np.iinfo(index.dtype).max)), INT64)
    if wraps:
        index = where(apply("less", index, 0), add(index, length), index)
    is_in = apply("bitwise_and", apply("less_equal", 0, index), apply("less", index, length))
    problem = f"an index is out of bounds for a length of {length:,}"
    return check(where(is_in, cast(index, INT32), 0), is_in, problem)


def gather(x: Node, index: Node) -> Node:
    """`x.flat[index]`. The index must be in bounds, so build it from `checked_index`."""
    require(index.dtype == INT32, f"gather takes int32, not {index.dtype.name}")
    if not index.size:
        return constant(np.empty(index.shape), x.dtype)
    return Node("gather", (x, index), index.shape, x.dtype)


def scatter(x: Node, index: Node, values: Node, combine: str | None = None) -> Node:
    """`x`, after `x.flat[index[j]] = values[j]` for each `j` in turn, or with one of COMBINING.

    The index must be in bounds. Each place along its other axes is one thread's, so two equal
    entries may differ only in `j`.
    """
    x, values = _of_one_type((x, values), "scatter")
    require(index.dtype == INT32 and index.ndim, "scatter takes an array of int32")
    require(not combine or x.dtype.kind in FUNCTIONS[combine].kinds, f"cannot {combine} {x.dtype}")
    if not index.size:
        return x
    return Node("scatter", (x, index, broadcast_to(values, index.shape)), x.shape, x.dtype, combine)


def loop(
    turns: int,
    first: Sequence[Node],
    body: Callable[[Node, list[Node]], tuple[Sequence[Node], Sequence[Node]]],
) -> tuple[list[Node], list[Node]]:
    """`body(step, carried)` gives the next carried values, and values to stack. It is called once,
    with an int32 step, and may use any node from outside. Returns the last carried values, and the
    others with a first axis for the turns."""
    require(turns > 0, "a loop needs at least one turn")
    number = new_loop_number()
    step = Node("step", (), (), INT32, number) if turns > 1 else constant(0, INT32)
    carried = [Node("carried", (x,), x.shape, x.dtype, number) if turns > 1 else x for x in first]
    following, stacked = body(step, carried)
    for old, new in zip(first, following, strict=True):
        require((old.shape, old.dtype) == (new.shape, new.dtype), f"a loop turns {old} into {new}")
    if turns == 1:
        return list(following), [reshape(x, (1, *x.shape)) for x in stacked]
    require(all(x.size for x in (*first, *stacked)), "a loop cannot have an empty array")
    results = closed(step, turns, dict(zip(carried, following, strict=True)), stacked)
    return results[: len(first)], results[len(first) :]


def while_loop(first: Sequence[Node], body: Callable[[list[Node]], Sequence[Node]]) -> list[Node]:
    """Replaces the values by `body(values)` for as long as the first, one bool, is true.

    What does not depend on them is worked out before the loop, even if that then takes no turn.
    """
    require((first[0].shape, first[0].dtype) == ((), BOOL), "a loop's condition must be one bool")
    number = new_loop_number()
    carried = [Node("carried", (x,), x.shape, x.dtype, number) for x in first]
    following = body(carried)
    for old, new in zip(first, following, strict=True):
        require((old.shape, old.dtype) == (new.shape, new.dtype), f"a loop turns {old} into {new}")
    require(all(x.size for x in first), "a loop cannot have an empty array")
    step = Node("step", (), (), INT32, number)
    return closed(step, 0, dict(zip(carried, following, strict=True)), ())


def at_step(x: Node, step: Node) -> Node:
    """`x[step]`, for an int32 that is in bounds."""
    size = x.size // x.shape[0]
    if (value := known(step)) is not None:
        return select(x, 0, int(value))
    return gather(x, reshape(add(multiply(step, size), iota(size)), x.shape[1:]))
