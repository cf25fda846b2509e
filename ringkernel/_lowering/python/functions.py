"""A whole body, and its helpers, which become lambdas at its top."""

import inspect
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any, NamedTuple

from ..._core.code import Code, RefusalError, require
from ..._core.types import DType, cpp_type, tensor_of
from ..._core.uses import Uses, uses_in
from .expressions import Body
from .places import store
from .source import Source, read_function
from .statements import Indented, Statements
from .values import UNKNOWN, Expr, Items, Special, convert, join, number

_SPECIAL = ("ctx", "emit", "send")


class Setting(NamedTuple):
    """What a body sees."""

    types: Mapping[str, DType | None]  # Of request, reply, state, shared and local, if it has them.
    emits: Mapping[str, DType]
    sends: Mapping[str, DType]
    has_team: bool


class _Function(Statements):
    def helper(self, function: FunctionType, *arguments: Expr, **named: Expr) -> Expr:
        try:
            bound = inspect.signature(function, follow_wrapped=False).bind(*arguments, **named)
        except TypeError as error:
            raise RefusalError(f"{function.__name__}: {error}") from None
        bound.apply_defaults()
        given = {
            name: value if isinstance(value, Expr) else self._captured(value, name)
            for name, value in bound.arguments.items()
        }
        for value in given.values():
            items = value.known if isinstance(value.known, Items) else ()
            require(
                all(item.known is not UNKNOWN for item in items), "pass a tuple's values one by one"
            )
        # It is translated for each way of calling it.
        passed = [value for value in given.values() if _is_passed(value)]
        key = (
            function,
            self.may_differ,
            self.body.is_in_share,
            repr([value.but(code="", effects=False) for value in given.values()]),
        )
        if key not in self.body.made:
            require(function not in self.body.callers, "a helper cannot call itself; use a loop")
            self.body.callers.append(function)
            helper = _Helper(read_function(function), self.body, is_guarded=self.may_differ)
            self.body.made[key] = helper.define(given)
            self.body.callers.pop()
        result = self.body.made[key]
        return result.but(code=f"{result.code}({', '.join(value.code for value in passed)})")

    def check_parameters(self) -> None:
        parameters = self.source.tree.args
        with self.source.blaming(self.source.tree):
            require(
                not (parameters.vararg or parameters.kwarg),
                "name each parameter; * and ** cannot be used",
            )

    def text(self) -> Indented:
        declarations = (
            f"{cpp_type(dtype)} {name}{{}};" for (_, dtype), name in self.declared.items()
        )
        return Indented([*declarations, *self.lines])


def _is_passed(value: Expr) -> bool:
    return value.dtype is not None and bool(value.code)


class _Helper(_Function):
    _returns: list[tuple[Expr | None, list[str]]]

    def define(self, given: dict[str, Expr]) -> Expr:
        self.check_parameters()
        self._returns, parameters = [], []
        for name, value in given.items():
            if _is_passed(value):
                code = self.body.fresh(name)
                parameters.append(f"{cpp_type(value.type) if value.is_number else 'auto&'} {code}")
                value = value.but(
                    code=code, effects=False, root="" if value.is_number else value.root
                )
            self.variables[name] = value
        if self.run(self.source.tree.body):
            self.give_back(None)
        with self.source.blaming(self.source.tree):
            result = self._result()
        name, returns = (
            self.body.fresh(self.source.tree.name),
            cpp_type(result.type) if result.is_number else "void",
        )
        self.body.head += [
            f"const auto {name} = [&]({', '.join(parameters)}) -> {returns} {{",
            self.text(),
            "};",
        ]
        return result.but(code=name, effects=True)

    def give_back(self, value: Expr | None) -> None:
        if value is not None and value.known is None:
            self.settle(value)
            value = None
        require(
            value is None or value.is_number,
            f"a helper returns one number, not {value}; have it write to an array that it is given",
        )
        gap: list[str] = []
        self.lines.append(gap)
        self._returns.append((value and value.but(varying=value.varying or self.may_differ), gap))

    def _result(self) -> Expr:
        values = [value for value, _ in self._returns if value]
        require(len(values) in (0, len(self._returns)), "return a number on every path, or on none")
        result = values[0] if values else Expr(known=None)
        for value in values:
            joined = join(number(result), number(value))
            require(
                joined, f"this returns {result} on one path and {value} on another; convert one"
            )
            assert joined
            result = joined
        for returned, gap in self._returns:
            gap.append(f"return {convert(returned, result.type)};" if returned else "return;")
        return result


class _Entry(_Function):
    _reply: DType | None
    _can_reply: bool

    def define(self, setting: Setting) -> None:
        self.check_parameters()
        self._reply = setting.types.get("reply")
        names = [*setting.types, *_SPECIAL[: 2 + self.body.has_message]]
        with self.source.blaming(self.source.tree):
            for name in inspect.signature(self.source.function, follow_wrapped=False).parameters:
                require(name in names, f"a parameter must be one of {names}, not {name!r}")
                self.variables[name] = _parameter(name, setting)
        self._can_reply = "reply" in self.variables
        self.run(self.source.tree.body)
        with self.source.blaming(self.source.tree):
            require(
                self._reply is None or self._can_reply,
                "the reply would always be zeroes; return a value, take `reply` as a parameter and "
                "write to it, or give the Handler no `reply` type",
            )

    def give_back(self, value: Expr | None) -> None:
        value = value and self.settle(value)
        if value and value.known is not None:
            require(
                self._reply is not None,
                "there is no reply to return; give the Handler a `reply` type",
            )
            self._can_reply = True
            # Every thread has worked it out, since that may take all of them.
            lines = store(Expr("reply", self._reply), value, self.body.fresh)
            is_each = self.may_differ or not self.body.has_team
            self.lines += lines if is_each else ["if (ctx.leader()) {", Indented(lines), "}"]
        self.lines.append("return;")


def _parameter(name: str, setting: Setting) -> Expr:
    if name in _SPECIAL:
        return Expr(known=Special(name))
    dtype = setting.types[name]
    owner = "Handler" if name in ("request", "reply") else "Actor"
    require(dtype is not None, f"there is no {name}; give the {owner} a `{name}` type")
    assert dtype is not None
    if tensor := tensor_of(dtype):
        return Expr(
            name, dtype, root="request" if tensor.readonly else "tensor", readonly=tensor.readonly
        )
    return Expr(name, dtype, root=name, readonly=name == "request", varying=name == "local")


def translate(function: FunctionType, setting: Setting) -> Code:
    outlets = {"emit": setting.emits, "send": setting.sends}
    source: Source = read_function(function)
    body = Body(setting.has_team, "request" in setting.types, outlets, callers=[function])
    entry = _Entry(source, body, is_guarded=False)
    entry.define(setting)
    text = "".join(f"{line}\n" for line in _flatten([*body.head, *entry.text()], ""))
    headers = uses_in(text) & (Uses.HALF | Uses.NUMPY_SCALARS)  # These depend on the spelling.
    return Code(text, is_translated=True, uses=body.uses | headers)


def _flatten(lines: list[Any], indent: str) -> Iterator[str]:
    for line in lines:
        if isinstance(line, str):
            yield indent + line
        else:
            yield from _flatten(line, indent + "  " * isinstance(line, Indented))
