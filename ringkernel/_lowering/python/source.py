"""A function's syntax tree, the names around it, and errors that point into it."""

import ast
import builtins
import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ..._core.code import RefusalError
from ..._core.errors import CompileError


@dataclass(frozen=True)
class Source:
    function: FunctionType
    tree: ast.FunctionDef
    lines: list[str]

    @property
    def local_names(self) -> set[str]:
        return {*self.function.__code__.co_varnames, *self.function.__code__.co_cellvars}

    @property
    def assigns_to_send(self) -> bool:
        names = (node for node in ast.walk(self.tree) if isinstance(node, ast.Name))
        return any(name.id == "send" and isinstance(name.ctx, ast.Store) for name in names)

    @property
    def outlets(self) -> list[str]:
        """The NAME of each `send.NAME`, if it takes `send`."""
        if "send" not in inspect.signature(self.function, follow_wrapped=False).parameters:
            return []
        attributes = (node for node in ast.walk(self.tree) if isinstance(node, ast.Attribute))
        return [node.attr for node in attributes if ast.unparse(node.value) == "send"]

    def captured(self, name: str) -> Any:
        function = self.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        try:
            if name in cells:
                return cells[name].cell_contents
            return (
                function.__globals__[name] if name in function.__globals__ else vars(builtins)[name]
            )
        except (KeyError, ValueError):
            raise RefusalError(
                f"{name!r} is not defined; a name of the kernel's, such as `ctx` or `state`, has "
                "to be a parameter"
            ) from None

    def where(self, node: ast.stmt | ast.expr) -> str:
        code = self.function.__code__
        return f"{code.co_filename}:{code.co_firstlineno + node.lineno - 1}"

    @contextlib.contextmanager
    def blaming(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        try:
            yield
        except RefusalError as problem:
            raise CompileError(
                f"{self.where(node)}, in {self.tree.name}: "
                f"{problem}\n    {self.lines[node.lineno - 1].strip()}"
            ) from None


def read_function(function: FunctionType) -> Source:
    code = function.__code__
    where = f"{code.co_filename}:{code.co_firstlineno}"
    if code.co_name == "<lambda>":
        raise CompileError(f"{where}: a lambda cannot be translated; write it with `def`")
    try:
        # The prompt's source is found only by its function, but a wrapper would be seen through.
        lines, _ = inspect.getsourcelines(code if hasattr(function, "__wrapped__") else function)
    except OSError:
        raise CompileError(
            f"{where}: Python has not kept the source of {code.co_name}; define it in a file or "
            "a notebook"
        ) from None
    try:
        # Unlike dedenting, a block around it leaves strings and continuation lines as they are.
        outer = ast.parse(
            f"if 1:\n{''.join(lines)}" if lines[0][0] in " \t" else f"\n{''.join(lines)}"
        )
        tree = outer.body[0].body[0] if isinstance(outer.body[0], ast.If) else outer.body[0]
    except SyntaxError:
        tree = None
    if not isinstance(tree, ast.FunctionDef) or tree.name != code.co_name:
        raise CompileError(f"{where}: {code.co_name} is not a plain `def`, or its file has changed")
    return Source(function, ast.increment_lineno(tree, -1), lines)
