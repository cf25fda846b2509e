"""Finds the Program that answers as a module does over a sequence of calls."""

import contextlib
from collections.abc import Mapping
from typing import Any

from ...graph import Program
from .arguments import NUMBERS, Arguments
from .attributes import Attribute, attributes_of, copy_of
from .comparison import disagreement
from .exported import through_export
from .first_call import with_first_call
from .lines import current_line, line_that_changes
from .numbers import number_for
from .outside import changes_outside
from .problems import Problem, RefusedError
from .recording import Recording, record
from .values import Tensor

# By the class of a cache's layer in `transformers`, whose attributes a user cannot make buffers.
_CACHES = {
    "DynamicLayer": "a `DynamicCache` grows with every call, and a kernel's shapes are fixed. Use"
    " `transformers.StaticCache(config, max_cache_len=...)`",
    "StaticSlidingWindowLayer": "a cache with a sliding window counts positions in Python, which a"
    " kernel cannot follow. Compile the program that"
    " `transformers.integrations.executorch.convert_and_export_with_cache(model)` returns",
}


def follow(module: Any, arguments: Arguments) -> Recording:
    """Each of Python's numbers among the examples is an input if it can be, and otherwise fixed."""
    best, traced = _with_numbers_fixed(module, arguments)
    if problems := changes_outside(module, arguments):
        raise RefusedError(problems)
    numbers: dict[str, Tensor] = {}
    for name, value in arguments.leaves.items():
        if isinstance(value, NUMBERS) and (isinstance(value, float) or abs(value) < 2**63):
            more = numbers | {name: number_for(value)}
            with contextlib.suppress(RefusedError):
                tried = _checked(module, arguments, more, keeps_items=True, traced=traced)
                if _computes_with(tried.program, name):
                    best, numbers = tried, more
    return best


def _computes_with(program: Program, name: str) -> bool:
    """A number that is only checked, as in an exported program, or only looked at, is no input."""
    seen, pending = set(), program.roots()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.inputs[:1] if node.kind == "check" else node.inputs
    return program.inputs[name] in seen


def _with_numbers_fixed(module: Any, arguments: Arguments) -> tuple[Recording, Any]:
    """And what was traced in place of the module, if anything."""
    refusals = []
    for keeps_items in (True, False):
        try:
            return _checked(module, arguments, {}, keeps_items), None
        except RefusedError as refused:
            refusals.append(refused)
    may_help = all(problem.export_may_help for problem in refusals[-1].problems)
    with contextlib.suppress(RefusedError):
        traced = (through_export if may_help else _with_counters)(module, arguments)
        if traced is not None:
            return _checked(module, arguments, {}, keeps_items=True, traced=traced), traced
    raise min(reversed(refusals), key=lambda each: len(each.problems))


def _with_counters(module: Any, arguments: Arguments) -> Any:
    """A copy with a Number for each int or float attribute that a call changes, if there is one."""
    changed = record(copy_of(module), arguments, {}, keeps_items=True).unfollowed
    copied, has_counters = copy_of(module), False
    for path, each in attributes_of(copied).items():
        value, owner, name = each
        is_counter = path in changed and type(value) in (int, float) and abs(value) < 2**63
        if is_counter and getattr(owner, "__dict__", {}).get(name) is value:
            vars(owner)[name], has_counters = number_for(each.value), True
    return copied if has_counters else None


def _checked(
    module: Any,
    arguments: Arguments,
    numbers: dict[str, Tensor],
    keeps_items: bool,
    traced: Any = None,
) -> Recording:
    source = module if traced is None else traced
    copied = copy_of(source)
    recording = first = record(copied, arguments, numbers, keeps_items)
    if first.unfollowed:
        as_state = [name for name, is_state in first.set_tensors.items() if is_state]
        later = record(copy_of(copied), arguments, numbers, keeps_items, as_state)
        if later.unfollowed:
            raise RefusedError(_about(module, later.unfollowed))
        wanted = [
            *later.program.states,
            *(n for n in later.program.weights if n in first.set_tensors),
        ]
        first = record(copy_of(source), arguments, numbers, keeps_items, wanted=wanted)
        before = {name: each.value for name, each in attributes_of(source).items()}
        program = with_first_call(first.program, first.left, later.program, before)
        if program is None:
            raise RefusedError(_about(module, first.unfollowed))
        recording = later._replace(program=program)
    del copied  # The comparison makes its own, and a model may take gigabytes.
    if (how := disagreement(recording.program, module, arguments)) is not None:
        unexplained = Problem(
            f"a kernel would not answer as the module does: {how}. Look for state, random numbers"
            " or arithmetic outside PyTorch's tensors, and keep state in buffers",
            current_line(),
        )
        raise RefusedError(changes_outside(module, arguments) or [unexplained])
    return recording


def _about(module: Any, changed: Mapping[str, Attribute]) -> list[Problem]:
    return [_about_one(module, path, each) for path, each in changed.items()]


def _about_one(module: Any, path: str, attribute: Attribute) -> Problem:
    for kind in type(attribute.owner).__mro__:
        if kind.__module__.startswith("transformers.") and kind.__name__ in _CACHES:
            return Problem(_CACHES[kind.__name__], line_that_changes(module, path.split(".")[0]))
    return Problem(
        f"a call changes the attribute `{attribute.name}` in a way that a kernel cannot follow."
        " Keep it in a buffer of fixed shape (`register_buffer`), or pass it in and return it, with"
        " `carry=`",
        line_that_changes(attribute.owner, attribute.name),
    )
