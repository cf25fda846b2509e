"""The syntax tree of a function or a lambda, and the user's line for each part of it."""

import ast
import linecache
import textwrap
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from ....._core.code import RefusalError
from ....._core.errors import CompileError
from ....python.bytecode import is_compiled_from
from ....python.lines import Where
from ....python.source import read_function

Definition: TypeAlias = ast.FunctionDef | ast.Lambda


@dataclass(frozen=True)
class Text:
    file: str
    first_line: int
    lines: list[str]
    tree: Definition

    def where(self, node: ast.stmt | ast.expr, function: str) -> Where:
        text = self.lines[node.lineno - 1].strip()
        return Where(self.file, self.first_line + node.lineno - 1, function, text)

    def key_of(self, node: ast.stmt | ast.expr) -> tuple[str, int, int]:
        return self.file, self.first_line + node.lineno, node.col_offset


def read(function: FunctionType) -> Text:
    code = function.__code__
    if code.co_name == "<lambda>":
        text = _found_in_file(function)
        if text is None:
            raise RefusalError(
                f"the source of the lambda at {code.co_filename}:{code.co_firstlineno} cannot be "
                "found; write it with `def`, in a file or a notebook"
            )
        return text
    try:
        source = read_function(function)
    except CompileError as error:
        if text := _found_in_file(function):
            return text
        raise RefusalError(str(error)) from None
    return Text(code.co_filename, code.co_firstlineno, source.lines, source.tree)


def _found_in_file(function: FunctionType) -> Text | None:
    """For what cannot be compiled by its lines alone: a lambda, or a method with `__names`."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    try:
        module = ast.parse("".join(lines))
    except (SyntaxError, RecursionError):
        return None
    for outer in ast.walk(module):
        if isinstance(outer, ast.ClassDef):
            _mangle(outer)
    for tree in ast.walk(module):
        if isinstance(tree, Definition) and _is_source_of(code, tree):
            return Text(code.co_filename, 1, lines, tree)
    return None


def _is_source_of(code: CodeType, tree: Definition) -> bool:
    first = min(each.lineno for each in [tree, *getattr(tree, "decorator_list", ())])
    if first != code.co_firstlineno:
        return False
    return is_compiled_from(code, textwrap.indent(ast.unparse(tree), " "), True)


def _mangle(tree: ast.ClassDef) -> None:
    pending: list[Any] = list(tree.body)
    while pending:
        node = pending.pop()
        if not isinstance(node, ast.ClassDef):
            pending += ast.iter_child_nodes(node)
        for field in ("attr", "id", "arg"):
            name = getattr(node, field, None) or ""
            if name.startswith("__") and not name.endswith("__"):
                setattr(node, field, f"_{tree.name.lstrip('_')}{name}")


def names_bound_in(*trees: ast.AST) -> set[str]:
    """In their own scope."""
    names, pending = set[str](), list(trees)
    while pending:
        match node := pending.pop():
            case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchAs(name=str(name)):
                names.add(name)
            case ast.FunctionDef(name) | ast.ClassDef(name):
                names.add(name)
                continue
            case ast.alias(name, other):
                names.add(other or name.partition(".")[0])
            case ast.Lambda():
                continue
            case ast.comprehension():
                pending += [node.iter, *node.ifs]
                continue
        pending += ast.iter_child_nodes(node)
    return names


def own_nodes(tree: Definition) -> list[ast.AST]:
    """Those of its body that are in no inner function."""
    found = list[ast.AST](tree.body if isinstance(tree.body, list) else [tree.body])
    for node in found:
        if not isinstance(node, Definition | ast.ClassDef):
            found += ast.iter_child_nodes(node)
    return found
