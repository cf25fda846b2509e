"""Finds the user's own line, for a refusal or a check."""

import ast
import dis
import functools
import linecache
import os
import re
import sys
import traceback
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

_TORCH = str(Path(torch.__file__).parent) + os.sep
_NUMPY = str(Path(np.__file__).parent) + os.sep
_OURS = str(Path(__file__).parents[3]) + os.sep
_STANDARD = str(Path(os.__file__).parent) + os.sep
_PLUMBING = ("__torch_function__", "handle_torch_function", "__call__")


def is_users(file: str) -> bool:
    if file.startswith(_STANDARD) and "-packages" not in file:
        return False
    return not file.startswith(
        (_TORCH, _NUMPY, _OURS, "<eval_with_key", "<frozen")
    ) and not re.search(
        r"-packages[/\\]torch[/\\]",
        file,  # As on the machine that exported a program.
    )


def _line_in(frames: Iterable[tuple[types.FrameType, int]]) -> str:
    """The innermost that is the user's. For a stock layer, that may be where it was compiled."""
    for frame, line in frames:
        code = frame.f_code
        if code.co_filename.startswith(f"{_OURS}_cli"):  # Its caller is only the command's script.
            break
        if code.co_name == "run_node" and code.co_filename.startswith(_OURS):
            recorded = frame.f_locals["node"].meta.get("stack_trace") or ""
            for file, number in reversed(re.findall(r'File "(.*)", line (\d+)', recorded)):
                if is_users(file):
                    return f"{file}:{number}"
        elif is_users(code.co_filename):
            return f"{code.co_filename}:{line}"
    return ""


def current_line() -> str:
    return _line_in(traceback.walk_stack(sys._getframe()))


def line_of_error(error: BaseException) -> str:
    return _line_in(reversed(list(traceback.walk_tb(error.__traceback__)))) or current_line()


def line_that_changes(owner: object, attribute: str) -> str:
    """Where a method of `owner` assigns the attribute, or else where one uses it."""
    found = [
        (each.opname != "STORE_ATTR", code.co_name != "forward", code.co_filename, place.lineno)
        for kind in type(owner).__mro__
        for method in vars(kind).values()
        if isinstance(code := getattr(_unwrapped(method), "__code__", None), types.CodeType)
        and code.co_name != "__init__"
        and is_users(code.co_filename)
        for each in dis.get_instructions(code)
        if each.argval == attribute and (place := each.positions) and place.lineno
    ]
    found.sort(key=lambda each: (each[1], each[0]))
    return f"{found[0][2]}:{found[0][3]}" if found else current_line()


def _unwrapped(method: Any) -> Any:
    return getattr(method, "__wrapped__", method) if callable(method) else None


def _caller() -> types.FrameType:
    """Of the op that is being traced."""
    return next(
        frame
        for frame, _ in traceback.walk_stack(sys._getframe())
        if not frame.f_code.co_filename.startswith(_OURS) and frame.f_code.co_name not in _PLUMBING
    )


def is_inside(function: str) -> bool:
    """Whether that function of PyTorch's is what calls the op."""
    code = _caller().f_code
    return code.co_name == function and code.co_filename.startswith(_TORCH)


def is_called_by_the_user() -> bool:
    return is_users(_caller().f_code.co_filename)


def is_augmenting() -> bool:
    """Whether the Python that is running reads `x[i]` to do `x[i] += y` or the like."""
    frame = _caller()
    earlier = [each for each in dis.get_instructions(frame.f_code) if each.offset < frame.f_lasti]
    return [(each.opname, each.arg) for each in earlier[-2:]] == [("COPY", 2)] * 2


def is_asserting() -> bool:
    """Whether the Python that is running tests a condition only to raise an error."""
    frame = _caller()
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    return frame.f_lineno in _asserting_lines(source)


@functools.lru_cache(16)
def _asserting_lines(source: str) -> set[int]:
    try:
        statements = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return set()
    lines: set[int] = set()
    for each in statements:
        if isinstance(each, ast.Assert):
            has_one_way: type[ast.boolop] = ast.And
        elif isinstance(each, ast.If) and isinstance(each.body[-1], ast.Raise):
            has_one_way = ast.Or
        else:
            continue
        # In `assert a or b`, a message may pass by another way than the example took.
        joints = [part for part in ast.walk(each.test) if isinstance(part, ast.BoolOp | ast.IfExp)]
        if all(
            part is each.test and isinstance(getattr(part, "op", 0), has_one_way) for part in joints
        ):
            lines.update(range(each.lineno, (each.test.end_lineno or 0) + 1))
    return lines


def shown(line: str) -> str:
    """`file:number`, and the code there if it can be read."""
    file, _, number = line.rpartition(":")
    code = linecache.getline(file, int(number)).strip() if number.isdigit() else ""
    return f"{line}: {code}" if code else line
