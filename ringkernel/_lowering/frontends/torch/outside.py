"""Finds what a call changes where no trace sees it: in globals, classes, iterators and the like.

Such a counter may change no answer for a thousand calls, so comparing answers would miss it.
"""

import collections
import contextlib
import dis
import gc
import io
import pickle
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .arguments import NUMBERS, Arguments
from .attributes import attributes_of, copy_of
from .lines import current_line, is_users
from .modes import OnCpu, inference
from .problems import Problem
from .values import array_of

_STATE = (
    "a call changes `{}`, which a kernel cannot follow. Keep it in a buffer of the module"
    " (`register_buffer`), or pass it in and return it, with `carry=`"
)
_RANDOM = "a call draws random numbers from `{}`. Pass the noise as an input"
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


class _Seen:
    """The user's code that a call runs, and what that can reach apart from the module."""

    def __init__(self) -> None:
        self.lines: dict[str, str] = {}  # Where each name is first used.
        self.spaces: dict[tuple[int, str], Any] = {}  # Globals and classes, with a name in each.
        self._met: set[Any] = set()

    def note(self, frame: types.FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event != "call" or not is_users(code.co_filename):
            return
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        kind = first if isinstance(first, type) else type(first)
        if (code, kind) in self._met:
            return
        self._met.add((code, kind))
        for each in dis.get_instructions(code):
            if each.opcode in (*dis.hasname, *dis.hasfree) and each.positions:
                self.lines.setdefault(each.argval, f"{code.co_filename}:{each.positions.lineno}")
        names = (*code.co_names, code.co_name)
        owners = [*kind.__mro__, *map(frame.f_globals.get, names)]
        spaces = [frame.f_globals, *(vars(each) for each in owners if _is_users_space(each))]
        self.spaces |= {(id(space), name): space for space in spaces for name in names}

    def values(self) -> dict[str, Any]:
        found = collections.defaultdict(list)
        for (_, name), space in self.spaces.items():
            if name in space:
                found[name].append(space[name])
        return dict(found)


def _is_users_space(value: Any) -> bool:
    if isinstance(value, type):
        return is_users(getattr(sys.modules.get(value.__module__), "__file__", None) or "")
    return isinstance(value, types.ModuleType) and is_users(vars(value).get("__file__") or "")


@contextlib.contextmanager
def _watched(seen: _Seen) -> Iterator[None]:
    previous: Any = sys.getprofile()
    was_collecting = gc.isenabled()
    gc.disable()  # Its callbacks and finalisers would be taken for the model's code.
    sys.setprofile(seen.note)
    try:
        yield
    finally:
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable"):  # cProfile's.
            previous.enable()
        if was_collecting:
            gc.enable()


def _content(value: Any) -> Any:
    with contextlib.suppress(Exception):
        if isinstance(value, torch.Tensor):
            return id(value), hash(array_of(value).tobytes())
        if type(value).__module__.partition(".")[0] in ("numpy", *sys.stdlib_module_names):
            return hash(pickle.dumps(value))
    return None


def _contents(module: Any, seen: _Seen) -> dict[tuple[str, str], tuple[Any, Any]]:
    """By name and path. The module's own tensors and numbers are left to the trace."""
    found = {
        (each.name, path): each.value
        for path, each in attributes_of(module).items()
        if not isinstance(each.value, (torch.Tensor, *NUMBERS))
    }
    for name, values in seen.values().items():
        for path, each in attributes_of(values).items():
            found[name, f"<global> {path}"] = each.value
    found["random", ""], found["numpy.random", ""] = random.getstate(), np.random.get_state()
    return {key: (value, _content(value)) for key, value in found.items()}


def changes_outside(module: Any, arguments: Arguments) -> list[Problem]:
    """Those of a second call, since the first may fill caches."""
    copied, seen = copy_of(module), _Seen()

    def call(watch: Any) -> None:
        given = {k: x.clone() if torch.is_tensor(x) else x for k, x in arguments.leaves.items()}
        with inference(), OnCpu(), watch:
            arguments.call(copied, given)

    try:
        call(_watched(seen))
        before = _contents(copied, seen)
        call(contextlib.nullcontext())
    except Exception as error:
        text = f"a second call raises {type(error).__name__}: {error}"
        return [Problem(text, current_line())]
    after, problems = _contents(copied, seen), []
    for key in before | after:
        (name, path), (value, content) = key, after.get(key) or before[key]
        is_iterator = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
        is_changed = key not in before or key not in after or before[key][1] != content
        if is_changed or (is_iterator and name in seen.lines and "next" in seen.lines):
            text = _RANDOM if isinstance(value, _GENERATORS) or not path else _STATE
            line = seen.lines.get(name.rpartition(".")[2]) or current_line()
            problems.append(Problem(text.format(name), line))
    return problems
