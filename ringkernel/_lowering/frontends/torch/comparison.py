"""Compares a Program with its module over several calls, to find what one call did not show."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ...._core.errors import HandlerError
from ...._core.halves import from_bits
from ...graph import Program
from ...graph.halves import halves_in
from .arguments import Arguments, named_outputs
from .attributes import attributes_of, copy_of
from .modes import OnCpu, inference
from .schemas import by_name
from .values import array_of, half_of, stored_array_of

CALLS = 4
TOLERANCE = 1e-3  # Of an output's largest element.
NUDGE = 1e-5  # Far more than a rounding error, and far less than a mistake.
# PyTorch rounds halves after every op, and a program does not. So for a model that has them, the
# tolerance and the nudge are these many times the gap between 1 and the next half.
HALF_TOLERANCE, HALF_NUDGE = 4, 0.5

Call = dict[str, Any]


class _Reference(OnCpu):
    """PyTorch leaves the order of equal elements open. This takes the one that the graph does."""

    def run(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        aten = torch.ops.aten
        if op not in (aten.topk.default, aten.sort.default, aten.argsort.default):
            return super().run(op, args, kwargs)
        given = by_name(op, args, kwargs)
        descending = given.get("largest", given.get("descending"))
        found = torch.sort(args[0], dim=given["dim"], descending=descending, stable=True)
        if "k" in given and args[0].ndim:
            return tuple(each.narrow(given["dim"], 0, given["k"]).contiguous() for each in found)
        return found[1] if op is aten.argsort.default else tuple(found)


def _varied(value: Any, step: int, random: np.random.Generator, boldly: bool) -> Any:
    if isinstance(value, float):
        return (value or 1.0) * random.uniform(0.5, 1.5)
    if isinstance(value, int):
        return type(value)(value ^ (step & 1)) if boldly else value
    x: Any = array_of(value)
    if x.dtype.kind == "f":
        size = np.abs(x[np.isfinite(x) & (np.abs(x) < 1e30)]).max(initial=0) or 1
        noise = random.normal(size=x.shape) if boldly and step > 1 else random.random(x.shape)
        x = (x * random.uniform(0.5, 1, x.shape) + 0.2 * size * noise).astype(x.dtype)
    elif boldly and x.size and step > 1:
        low, high = (0, 1) if x.dtype == bool else (min(x.min(), 0), x.max())
        x = random.integers(low, high, x.shape, x.dtype, endpoint=True)
    return torch.from_numpy(np.array(x)).to(value.dtype)


def _sequences(program: Program, arguments: Arguments) -> Iterator[list[Call]]:
    """Ever nearer to the examples, as only the module knows which inputs it takes."""
    examples = {name: arguments.leaves[name] for name in program.inputs}
    random = np.random.default_rng(0)
    for boldly in (True, False):
        with np.errstate(all="ignore"):
            others = [
                {name: _varied(value, step, random, boldly) for name, value in examples.items()}
                for step in range(1, CALLS)
            ]
        yield [examples, *others]
    yield [examples] * CALLS


def _answers(
    module: Any, arguments: Arguments, calls: list[Call], change: Callable[[Any], Any]
) -> list[dict[str, Any]]:
    """Up to the first call that fails."""
    answers = []
    for call in calls:
        given = arguments.leaves | call
        given = {
            k: change(x.clone()) if isinstance(x, torch.Tensor) else x for k, x in given.items()
        }
        try:
            with inference(), _Reference():
                result = arguments.call(module, given)
            outputs = named_outputs(result)[0].items()
        except Exception:
            break
        answers.append({k: array_of(x).copy() if torch.is_tensor(x) else x for k, x in outputs})
    return answers


def _in_float32(module: Any, arguments: Arguments, calls: list[Call]) -> list[dict[str, Any]]:
    """The answers of a copy without halves, which fails if the model's code names them."""

    def wide(x: Any) -> Any:
        return x.float() if half_of(x.dtype) else x

    copied = copy_of(module)
    for each in attributes_of(copied).values():
        if isinstance(each.value, torch.Tensor) and half_of(each.value.dtype):
            each.value.data = each.value.float()
    return _answers(copied, arguments, calls, wide)


def _nudged(
    module: Any, arguments: Arguments, calls: list[Call], size: float
) -> list[list[dict[str, Any]]]:
    """The module's answers after changes to its floats that are too small to matter."""
    runs = []
    for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
        random = torch.Generator().manual_seed(seed)

        def nudge(x: Any, floor: float = 0.1, random: Any = random, sign: int = sign) -> Any:
            if x.is_floating_point() and x.layout == torch.strided:
                noise = torch.randn(x.shape, generator=random) * (sign * size)
                x.detach().add_((x.abs() + floor).nan_to_num(0, 0, 0) * noise)
            return x

        copied = copy_of(module)
        for each in attributes_of(copied).values():
            if isinstance(each.value, torch.Tensor) and each.value.is_contiguous():
                nudge(each.value, floor=0)
        runs.append(_answers(copied, arguments, calls, nudge))
    return runs


def _distance(found: Any, expected: Any) -> float:
    """Where PyTorch gives NaN or an infinity, the inputs were not ones that the model is for."""
    found, expected = np.asarray(found, "f8"), np.asarray(expected, "f8")
    if found.shape != expected.shape:
        return np.inf
    with np.errstate(all="ignore"):
        errors = np.abs(found - expected)[np.isfinite(expected)]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))


def _tolerance(expected: Any, share: float) -> float:
    values = np.asarray(expected)
    if values.dtype.kind != "f":
        return 0
    return share * float(np.abs(values[np.isfinite(values)]).max(initial=0)) + 1e-7


def _is_near(found: Any, expected: Any, share: float) -> bool:
    return _distance(found, expected) <= _tolerance(expected, share)


def _run(program: Program, call: Call, state: dict[str, Any]) -> tuple[Call, dict[str, Any]]:
    """With halves among the outputs as float32."""
    given = {name: stored_array_of(x) if torch.is_tensor(x) else x for name, x in call.items()}
    inputs = {name: np.asarray(given[name], node.dtype) for name, node in program.inputs.items()}
    outputs, state = program.run(inputs, state)
    for (role, name), half in program.halves.items():
        if role == "output":
            outputs[name] = from_bits(half, outputs[name])
    return outputs, state


def disagreement(program: Program, module: Any, arguments: Arguments) -> str | None:
    """How the two differ, if they do by more than rounding can explain."""
    for calls in _sequences(program, arguments):
        answers = _answers(copy_of(module), arguments, calls, lambda x: x)
        if len(answers) == len(calls):
            break
    if not answers:
        return "the module fails on its examples"
    gap = max((torch.finfo(getattr(torch, x)).eps for x in halves_in(program.roots())), default=0)
    share, nudge = max(TOLERANCE, HALF_TOLERANCE * gap), max(NUDGE, HALF_NUDGE * gap)
    again = functools.cache(lambda: _answers(copy_of(module), arguments, calls, lambda x: x))
    wide = functools.cache(lambda: _in_float32(module, arguments, calls) if gap else [])
    nudged = functools.cache(lambda: _nudged(module, arguments, calls, nudge))
    state = program.first_state()
    for step, (call, expected) in enumerate(zip(calls, answers, strict=False)):
        try:
            outputs, state = _run(program, call, state)
        except HandlerError as error:
            return f"call {step + 1} would fail: {error}"
        if list(outputs) != list(expected):
            return f"call {step + 1} returns {list(expected)}, not {list(outputs)}"
        for name, value in expected.items():
            found = outputs[name]
            kind = found.shape, found.dtype
            if isinstance(value, np.ndarray) and (value.shape, value.dtype) != kind:
                return f"{name!r} is {value.dtype}{list(value.shape)} in call {step + 1}"
            if _is_near(found, value, share):
                continue
            if wide()[step:] and _is_near(found, wide()[step].get(name, value), share):
                continue
            if not again()[step:] or not _is_near(again()[step].get(name), value, share):
                return "the same calls give different answers each time"
            others = [run[step].get(name, value) for run in (wide(), *nudged()) if run[step:]]
            move = max((_distance(each, value) for each in others), default=0)
            if gap and move and found.dtype.kind != "f":
                continue  # Rounding decides a choice, and how far apart two are means nothing.
            if (error_ := _distance(found, value)) > 4 * move:
                return f"{name!r} would be off by {error_:.3g} in call {step + 1}"
    return None
