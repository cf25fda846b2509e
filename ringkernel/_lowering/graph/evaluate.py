"""What a graph means, in NumPy. Passes are tested against this, and it is what runs on the host."""

import collections
import itertools
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np

from ..._core.convert import Array
from ..._core.errors import HandlerError
from .node import Node, in_order
from .scalars import FUNCTIONS


def problem_of(check: Node) -> str:
    return f"{check.detail} at {check.where}" if check.where else str(check.detail)


def evaluate(roots: Iterable[Node], given: Mapping[Node, Array]) -> list[Array]:
    """`given` has a value for each input. A check that fails is a HandlerError."""
    roots, values = list(roots), dict(given)
    with np.errstate(all="ignore"):
        order = in_order(roots, values.__contains__)
        _run(order, frozenset(), values, _last_uses(order, roots))
    return [np.array(values[root], order="C") for root in roots]


def known(node: Node) -> Array | None:
    """Its value, if it depends on no input."""
    return evaluate([node], {})[0] if node.is_known else None


def _last_uses(order: list[Node], roots: list[Node]) -> dict[Node, list[Node]]:
    """The values that can go after each node. Or all weights would be held as float32 at once."""
    kept = {*roots, *(each for node in order if node.loops for each in node.inputs)}
    last = {each: node for node in order for each in node.inputs if not each.loops}
    found = collections.defaultdict(list)
    for each, node in last.items():
        if each not in kept and each.kind != "input":
            found[node].append(each)
    return found


def _run(
    order: list[Node],
    entered: frozenset[int],
    values: MutableMapping[Node, Any],
    last_uses: Mapping[Node, list[Node]],
) -> None:
    for node in order:
        if node.loops <= entered and node not in values:
            if node.kind == "loop":
                values[node] = _loop(node, entered, values)
            else:
                value = _value(node, *(values[each] for each in node.inputs))
                values[node] = np.asarray(value).astype(node.dtype, copy=False)
            for each in last_uses.get(node, ()):
                del values[each]


def _loop(node: Node, entered: frozenset[int], outer: MutableMapping[Node, Any]) -> list[Array]:
    number, turns, count = node.detail
    step, *rest = node.inputs
    carried, results = rest[:count], rest[count:]
    body = in_order(results, lambda each: each in outer or each in carried)
    current, stacks = [outer[each.inputs[0]] for each in carried], []
    for turn in range(turns) if turns else itertools.count():
        if not turns and not current[0]:
            break
        own = {step: np.array(turn, step.dtype), **dict(zip(carried, current, strict=True))}
        values = collections.ChainMap(own, outer)
        _run(body, entered | {number}, values, {})
        current = [values[each] for each in results[:count]]
        stacks.append([values[each] for each in results[count:]])
    return [*current, *map(np.stack, zip(*stacks, strict=True))]


def _value(node: Node, *inputs: Any) -> Any:
    match node.kind, inputs:
        case "constant", _:
            return node.detail
        case "iota", _:
            return np.arange(node.size)
        case "view", (x,):
            strides = [stride * x.itemsize for stride in node.detail[0]]
            first = np.ascontiguousarray(x).reshape(-1)[node.detail[1] :]
            return np.lib.stride_tricks.as_strided(first, node.shape, strides, writeable=False)
        case "map", _:
            return FUNCTIONS[node.detail].numpy(*inputs)
        case "reduce", (x,):
            combine: Any = FUNCTIONS[node.detail].numpy
            return combine.reduce(x, tuple(range(node.ndim, x.ndim)), node.dtype)
        case "contract", (a, b):
            return _contract(a, b, node)
        case "concatenate", _:
            return np.concatenate(inputs, node.detail)
        case "gather", (x, index):
            assert index.min() >= 0, "an index must be checked first"
            return x.reshape(-1)[index]
        case "scatter", (x, index, new):
            return _scatter(x, index, new, node.detail)
        case "check", (x, holds):
            if not holds.all():
                raise HandlerError(problem_of(node))
            return x
        case "within", (x, _):
            return x
        case "result", (results,):
            return results[node.detail]
    raise AssertionError(f"{node} has no value")


def _contract(a: Array, b: Array, node: Node) -> Any:
    """With neither side repeated in memory."""
    operands: list[Any] = []
    for x, other in ((a, b), (b, a)):
        axes = [n for n in range(x.ndim) if x.strides[n] or (x is a and not other.strides[n])]
        operands += [x[tuple(slice(None) if n in axes else 0 for n in range(x.ndim))], axes]
    return np.einsum(*operands, list(range(node.ndim)), optimize=True)


def _scatter(x: Array, index: Array, new: Array, combine: str | None) -> Array:
    places = index.reshape(len(index), -1)
    threads = np.broadcast_to(np.arange(places.shape[1]), places.shape)
    owners = np.zeros(x.size, int)
    owners[places] = threads
    assert index.min() >= 0, "an index must be checked first"
    assert (owners[places] == threads).all(), "two threads would write one element"
    flat = x.flatten()
    for at, values in zip(places, new.reshape(places.shape), strict=True):
        flat[at] = FUNCTIONS[combine].numpy(flat[at], values) if combine else values
    return flat.reshape(x.shape)
