"""A function's syntax tree, the names around it, and errors that point into it."""

import ast
import builtins
import contextlib
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ..._core.code import RefusalError
from ..._core.errors import CompileError
from .bytecode import is_compiled_from
from .lines import Where

_TOO_DEEP = "this is nested too deeply; give some of its parts names, or use a table"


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

    @property
    def text(self) -> str:
        return textwrap.dedent("".join(self.lines[self.tree.lineno - 1 :]))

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

    def where(self, node: ast.stmt | ast.expr) -> Where:
        code = self.function.__code__
        line, text = code.co_firstlineno + node.lineno - 1, self.lines[node.lineno - 1].strip()
        return Where(code.co_filename, line, self.tree.name, text)

    @contextlib.contextmanager
    def blaming(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        try:
            yield
        except RefusalError as problem:
            raise CompileError(self.where(node).say(str(problem))) from None
        except RecursionError:
            raise CompileError(self.where(node).say(_TOO_DEEP)) from None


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
    # Unlike dedenting, a block around it leaves strings and continuation lines as they are.
    is_indented = lines[0][0] in " \t"
    text = "if 1:" * is_indented + "\n" + "".join(lines)
    try:
        outer = ast.parse(text).body[0]
        tree = outer.body[0] if isinstance(outer, ast.If) else outer
    except (IndexError, SyntaxError):
        tree = None
    except (MemoryError, RecursionError):
        raise CompileError(f"{where}: {_TOO_DEEP}") from None
    if not isinstance(tree, ast.FunctionDef) or tree.name != code.co_name:
        raise CompileError(f"{where}: {code.co_name} is not a plain `def`, or its file has changed")
    if not is_compiled_from(code, "".join(lines), is_indented):
        raise CompileError(
            f"{where}: the file has been edited since {code.co_name} was defined, and Python has "
            "not kept the old text; reload the module, or start again"
        )
    return Source(function, ast.increment_lineno(tree, -1), lines)
