"""Finds the Program that answers as a module does over a sequence of calls."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...graph import Program, State
from .arguments import NUMBERS, Arguments
from .attributes import Attribute, attributes_of, copy_of
from .comparison import disagreement
from .exported import through_export
from .lines import current_line, line_that_changes
from .problems import Problem, RefusedError
from .recording import Recording, record
from .values import Tensor, array_of


def follow(module: Any, arguments: Arguments) -> Recording:
    """Each of Python's numbers among the examples is an input if it can be, and otherwise fixed."""
    best = _with_numbers_fixed(module, arguments)
    numbers: dict[str, Tensor] = {}
    for name, value in arguments.leaves.items():
        for tensor in _stand_ins(value) if isinstance(value, NUMBERS) else ():
            try:
                tried = _checked(module, arguments, numbers | {name: tensor}, keeps_items=True)
            except RefusedError:
                continue
            if _computes_with(tried.program, name):
                best, numbers[name] = tried, tensor
            break
    return best


def _computes_with(program: Program, name: str) -> bool:
    """A number that is only checked, as in an exported program, or only looked at, is no input."""
    seen, pending = set(), program.roots()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.inputs[:1] if node.kind == "check" else node.inputs
    return program.inputs[name] in seen


def _stand_ins(number: float) -> list[Tensor]:
    """float64 is exact, but unlike a float it widens what it is added to, if that is one number."""
    if isinstance(number, float):
        return [torch.tensor(number, dtype=dtype) for dtype in (torch.float64, torch.float32)]
    return [torch.tensor(number)] if abs(number) < 2**63 else []


def _with_numbers_fixed(module: Any, arguments: Arguments) -> Recording:
    refusals = []
    for keeps_items in (True, False):
        try:
            return _checked(module, arguments, {}, keeps_items)
        except RefusedError as refused:
            refusals.append(refused)
    may_help = all(problem.export_may_help for problem in refusals[-1].problems)
    if may_help and (exported := through_export(module, arguments)) is not None:
        with contextlib.suppress(RefusedError):
            return _checked(module, arguments, {}, keeps_items=True, traced=exported)
    raise min(reversed(refusals), key=lambda each: len(each.problems))


def _checked(
    module: Any,
    arguments: Arguments,
    numbers: dict[str, Tensor],
    keeps_items: bool,
    traced: Any = None,
) -> Recording:
    copied = copy_of(module if traced is None else traced)
    recording = first = record(copied, arguments, numbers, keeps_items)
    if first.unfollowed:
        # A first call may set things up: a cache, or a hidden state that starts as None.
        second = record(copy_of(copied), arguments, numbers, keeps_items)
        if second.unfollowed:
            raise RefusedError(_about(second.unfollowed))
        if second.program.states.keys() & first.unfollowed.keys():
            recording = _from_the_start(second, attributes_of(module), first.unfollowed)
    if (how := disagreement(recording.program, module, arguments)) is not None:
        unexplained = Problem(
            f"a kernel would not answer as the module does: {how}. Look for state, random numbers"
            " or arithmetic outside PyTorch's tensors, and keep state in buffers",
            current_line(),
        )
        raise RefusedError(_about(first.unfollowed) or [unexplained])
    return recording


def _from_the_start(
    later: Recording, attributes: Mapping[str, Attribute], changed: Mapping[str, Attribute]
) -> Recording:
    """A later call's program, with the state that the first call found. None is tried as zeros."""

    def restarted(name: str, state: State) -> State:
        value = attributes[name].value if name in attributes else None
        value = array_of(value) if isinstance(value, torch.Tensor) else value
        try:
            first = np.broadcast_to(0 if value is None else value, state.node.shape)
            return state._replace(first=np.array(first, state.node.dtype, order="C"))
        except (TypeError, ValueError):
            raise RefusedError(_about(changed)) from None

    states = {name: restarted(name, state) for name, state in later.program.states.items()}
    return later._replace(program=dataclasses.replace(later.program, states=states))


def _about(changed: Mapping[str, Attribute]) -> list[Problem]:
    return [
        Problem(
            f"a call changes the attribute `{each.name}` in a way that a kernel cannot follow. Keep"
            " it in a buffer of fixed shape (`register_buffer`), or pass it in and return it, with"
            " `carry=`",
            line_that_changes(each.owner, each.name),
        )
        for each in changed.values()
    ]
