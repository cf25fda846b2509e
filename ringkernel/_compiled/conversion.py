"""`weights_as`: stores a model's large float32 weights in two bytes, and measures the harm."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._core.convert import Array
from .._core.errors import HandlerError, MessageError
from .._core.halves import Half, from_bits
from .._lowering import graph as g
from .._lowering.graph import Node, Program, Weight
from .halves import shown, stored

MIN_ELEMENTS = 256
CALLS, CALLS_WITH_STATE = 4, 8


@dataclass(frozen=True)
class Conversion:
    """What `weights_as` did, against the float32 model on the examples and on seeded inputs."""

    dtype: str
    weights: tuple[str, ...]  # The names of those that were converted.
    error: float  # The largest difference in any element of a float output.
    relative_error: float  # Likewise, as a share of that output's largest element.
    mismatches: int  # The elements of integer and bool outputs that differed.
    worst_weight: str | None
    weight_error: float  # The norm of that weight's change, as a share of its own norm.

    def __str__(self) -> str:
        if not self.weights:
            return f"none converted to {self.dtype}"
        return (
            f"{len(self.weights):,} array{'s' * (len(self.weights) > 1)} as {self.dtype}: outputs"
            f" off by up to {self.error:.2g} ({self.relative_error:.2g} of the largest)"
            + f", {self.mismatches:,} integers or bools differ" * bool(self.mismatches)
            + f", worst weight {self.worst_weight!r} off by {self.weight_error:.2g} of its norm"
        )


def with_weights_as(program: Program, half: Half) -> tuple[Program, Conversion]:
    weights, widened, errors = dict(program.weights), {}, dict[str, float]()
    exact = _checked_alone(program)
    for name, weight in program.weights.items():
        if _is_large(weight) and weight.node not in exact:
            weights[name] = new = _narrowed(name, weight.array, half)
            widened[weight.node] = g.widen(new.node, half)
            errors[name] = _change(weight.array, from_bits(half, new.array))
    converted = replace(program, weights=weights).with_nodes(widened)
    worst = max(errors, key=errors.__getitem__, default=None)
    measured = _differences(program, converted) if errors else (0.0, 0.0, 0)
    weight_error = max(errors.values(), default=0.0)
    return converted, Conversion(half, tuple(errors), *measured, worst, weight_error)


def _is_large(weight: Weight) -> bool:
    """Biases and norms save little, and their errors do not average out in a sum."""
    node = weight.node
    is_matrix = sum(length > 1 for length in node.shape) > 1 and node.size >= MIN_ELEMENTS
    return weight.is_replaceable and node.dtype == g.FLOAT32 and is_matrix


def _checked_alone(program: Program) -> set[Node]:
    """What is checked whatever the request, as is a weight whose value is compiled in."""
    order = g.in_order(program.roots())
    varying = {*program.inputs.values(), *(state.node for state in program.states.values())}
    for node in order:
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
    conditions = (node.inputs[1] for node in order if node.kind == "check")
    return set(g.in_order(each for each in conditions if each not in varying))


def _narrowed(name: str, array: Array, half: Half) -> Weight:
    node = g.placeholder(array.shape, g.UINT16)
    try:
        return Weight(node, stored(array, node, half, f"the weight {name!r}"), half=half)
    except MessageError as error:
        remedy = 'use weights_as="bfloat16"' if half == "float16" else "leave out `weights_as`"
        raise MessageError(f"{error}: it reaches {_largest(array):.4g}, so {remedy}") from None


def _largest(x: Array) -> float:
    return float(np.abs(x).max(where=np.isfinite(x), initial=0))


def _change(old: Array, new: Array) -> float:
    def norm(x: Array) -> float:
        flat = np.where(np.isfinite(old), x, 0).ravel()
        return math.sqrt(np.einsum("i,i", flat, flat, dtype="f8"))

    with np.errstate(invalid="ignore"):
        return norm(new - old) / (norm(old) or 1)


def _requests(program: Program) -> Iterator[dict[str, Array]]:
    """The examples, and then floats of their size. Only the model knows which integers it takes."""
    random = np.random.default_rng(0)
    for call in range(CALLS_WITH_STATE if program.states else CALLS):
        request = {}
        for name, node in program.inputs.items():
            half = program.halves.get(("input", name))
            x = np.asarray(program.examples.get(name, np.zeros(node.shape, node.dtype)))
            if call and (half or node.dtype.kind == "f"):
                x = _like(x.astype("f8"), random, is_signed=call % 2 == 1)
            request[name] = stored(x, node, half, f"the example of {name!r}")
        yield request


def _like(x: Array, random: np.random.Generator, *, is_signed: bool) -> Array:
    """Within the example's range. One that has none stands for -1 to 1, or for 0 to 1."""
    is_plain = np.abs(x) < 1e30  # The others are those of a mask.
    low, high = x.min(where=is_plain, initial=0), x.max(where=is_plain, initial=0)
    if low == high:
        low, high = -int(is_signed), 1
    return np.where(is_plain, random.uniform(low, high, x.shape), x)


def _differences(original: Program, converted: Program) -> tuple[float, float, int]:
    errors, sizes = (dict.fromkeys(original.outputs, 0.0) for _ in range(2))
    before, after, mismatches = original.first_state(), converted.first_state(), 0
    for request in _requests(original):
        try:
            expected, before = original.run(request, before)
        except HandlerError:  # The model is not for these inputs.
            continue
        try:
            found, after = converted.run(request, after)
        except HandlerError:
            return math.inf, math.inf, mismatches
        for name in expected:
            half = original.halves.get(("output", name))
            old, new = shown(expected[name], half), shown(found[name], half)
            if old.dtype.kind != "f":
                mismatches += int(np.count_nonzero(old != new))
                continue
            with np.errstate(invalid="ignore"):
                gaps = np.where(np.isfinite(new), np.abs(new.astype("f8") - old), np.inf)
            errors[name] = max(errors[name], float(gaps.max(where=np.isfinite(old), initial=0)))
            sizes[name] = max(sizes[name], _largest(old))
    shares = (errors[name] / (sizes[name] or 1) for name in errors)
    return max(errors.values(), default=0.0), max(shares, default=0.0), mismatches
