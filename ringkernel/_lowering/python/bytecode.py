"""Tells whether a function is what some source compiles to, since its file may have changed."""

import bisect
import dis
import warnings
from collections.abc import Iterator
from types import CodeType

# These vary with what surrounds the function, such as whether a name was imported.
_IGNORED = ("PUSH_NULL", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "COPY_FREE_VARS")
_SAME_AS = {"LOAD_METHOD": "LOAD_ATTR"}


def is_compiled_from(code: CodeType, text: str, is_indented: bool) -> bool:
    if "@pytest_ar" in code.co_names:  # pytest has rewritten its asserts.
        return True
    if is_indented:  # A function around it gives it its free variables.
        text = f"def outer({', '.join(code.co_freevars)}):\n{text}"
    try:
        with warnings.catch_warnings(action="ignore"):
            module = compile(text, code.co_filename, "exec", dont_inherit=True)
    except SyntaxError:
        return False
    twins = (each for each in _nested(module) if each.co_name == code.co_name)
    return any(_meaning(twin) == _meaning(code) for twin in twins)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _meaning(code: CodeType) -> list[object]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _IGNORED]
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, step.argval)
        if isinstance(step.argval, CodeType):
            return _meaning(step.argval)
        return step.argval if isinstance(step.argval, frozenset) else repr(step.argval)

    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [
        parameters,
        *((_SAME_AS.get(step.opname, step.opname), operand(step)) for step in steps),
    ]
