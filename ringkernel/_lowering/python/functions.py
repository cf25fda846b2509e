"""A whole body, and its helpers, which become lambdas at its top."""

import inspect
import re
import sysconfig
import warnings
from collections.abc import Hashable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

from ..._core.code import Code, RefusalError, require
from ..._core.errors import CompileError
from ..._core.types import DType, cpp_type, tensor_of
from ..._core.uses import Uses, uses_in
from .assignments import refers_to
from .body import Body, Unusable
from .calls import WRITE_IT_OUT
from .doubles import is_in
from .hazards import settle_hazards
from .lines import Access, Barrier, Call, Finding, Indented, Point, leaves, text_of
from .places import store
from .source import Source, read_function
from .spread import DIFFERS, Guard, Trait
from .statements import Statements
from .values import UNKNOWN, Expr, Items, Special, convert, join, number

_SPECIAL = ("ctx", "emit", "send")


class Setting(NamedTuple):
    """What a body sees."""

    types: Mapping[str, DType | None]  # Of request, reply, state, shared and local, if it has them.
    emits: Mapping[str, DType]
    sends: Mapping[str, DType]
    scope: str


class _Made(NamedTuple):
    """A helper that has been translated."""

    result: Expr
    lines: list[Any]  # Empty if they touch nothing that threads share.
    acts: bool
    replaced: list[tuple[str, ...]]
    arguments: object  # These must live on, since its key has the identities of some.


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
        require(all(map(_is_passable, given.values())), "pass a tuple's values one by one")
        # It is translated for each way of calling it.
        ways = self.may_differ, self.team.guard, self.body.is_in_share
        key = function, *ways, *(_key_of(value) for value in given.values())
        if key not in self.body.helpers:
            self.body.helpers[key] = self._translate(function, given)
        made: _Made = self.body.helpers[key]
        self.body.acts += made.acts
        self.body.replaced += made.replaced
        if made.lines:
            self.add(Call(made.lines))
        for name, value in self.variables.items():
            if path := next((path for path in made.replaced if refers_to(value, path)), None):
                field, helper = ".".join(path), function.__name__
                reason = f"refers to `{field}`, which {helper} has replaced; copy it first"
                self.variables[name] = Expr(known=Unusable(reason))
        held = (
            each
            for each in self.in_hand
            if each.path[1:]
            and not any(
                (each.path, each.indices) == (one.path, one.indices) for one in given.values()
            )
        )
        if any(is_in(each.path, path) for each in held for path in made.replaced):
            problem = f"{function.__name__} replaces an array that this line has already named"
            self.add(Finding(self.where(), f"{problem}; call it on a line of its own"))
        passed = ", ".join(value.code for value in given.values() if _is_passed(value))
        return made.result.but(code=f"{made.result.code}({passed})")

    def _translate(self, function: FunctionType, given: dict[str, Expr]) -> "_Made":
        body = self.body
        require(function not in body.callers, "a helper cannot call itself; use a loop")
        acts, replaced = body.acts, len(body.replaced)
        body.callers.append(function)
        try:
            helper = _Helper(
                read_function(function), body, self.team.guard, is_guarded=self.may_differ
            )
            result = helper.define(given)
        except CompileError as error:
            if _is_a_librarys(function, self.source.function):
                raise RefusalError(
                    f"{function.__name__}() is not supported; {WRITE_IT_OUT}"
                ) from None
            where = self.where()
            error.add_note(f"It is called from {where.file}:{where.line}: {where.text}")
            raise
        body.callers.pop()
        matters = any(isinstance(each, Access | Barrier | Call) for _, each in leaves(helper.lines))
        paths = list(dict.fromkeys(body.replaced[replaced:]))
        return _Made(result, helper.lines * matters, body.acts != acts, paths, given)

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


def _is_passable(value: Expr) -> bool:
    """The items of a tuple have to be constants or tables, which a helper can see for itself."""
    items = value.known if isinstance(value.known, Items) else ()
    return all(
        _is_passable(item)
        if item.known is not UNKNOWN
        else item.root == "array" and item.readonly and not item.indices
        for item in items
    )


def _key_of(value: Expr, *, is_inside: bool = False) -> Hashable:
    """Equal for two arguments only if one translation serves both."""
    known = value.known
    if isinstance(known, Items):
        return tuple(_key_of(item, is_inside=True) for item in known)
    if isinstance(known, Special):
        return known.name, known.method, known.owner and _key_of(known.owner, is_inside=True)
    if known is not UNKNOWN:  # Equal objects, and those that print alike, may yet differ.
        return (value.dtype, value.weak, value.code or known) if value.is_number else id(known)
    place = {"path": (), "indices": (), "root": ""} if value.is_number else {}
    return value.but(code=value.code * is_inside, effects=False, **place)


def _is_a_librarys(function: FunctionType, caller: FunctionType) -> bool:
    packages = (str(each.__module__).partition(".")[0] for each in (function, caller))
    folders = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    file = function.__code__.co_filename
    is_installed = file.startswith((*folders, "<frozen")) or "site-packages" in file
    return is_installed and len(set(packages)) == 2


class _Helper(_Function):
    _returns: list[tuple[Expr | None, list[str]]]

    def define(self, given: dict[str, Expr]) -> Expr:
        self.check_parameters()
        self._returns, self._called_under, parameters = [], self.team.guard, []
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
        if value is not None and value.effects:
            value = self.settle(value)
        if value is not None and value.known is None:
            value = None
        require(
            value is None or value.is_number,
            f"a helper returns one number, not {value}; have it write to an array that it is given",
        )
        gap: list[str] = []
        self.lines.append(gap)
        if value:
            guard = self.team.guard
            traits = guard.traits & ~self._called_under.traits & (DIFFERS | Trait.PARTIAL)
            traits |= Trait.PARTIAL if guard.share != self._called_under.share else Trait.NONE
            value = value.with_traits(traits).but(varying=value.varying or self.may_differ)
        self._returns.append((value, gap))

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
        self.add(self.body.doubles.written_by_the_next_message())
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
            reply = Expr("reply", self._reply, root="reply", path=("reply",))
            is_each = self.may_differ or not self.body.has_team
            self.team.point()
            if isinstance(value.known, Items):
                value = self.detach(reply, value)
            self.team.give_back(reply, value, is_each)
            lines = store(reply, value, self.body.fresh)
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
            name,
            dtype,
            root="request" if tensor.readonly else "tensor",
            readonly=tensor.readonly,
            path=(name,),
        )
    return Expr(
        name, dtype, root=name, readonly=name == "request", varying=name == "local", path=(name,)
    )


def translate(function: FunctionType, setting: Setting) -> Code:
    outlets = {"emit": setting.emits, "send": setting.sends}
    source: Source = read_function(function)
    body = Body(setting.scope, "request" in setting.types, outlets, callers=[function])
    entry = _Entry(source, body, Guard(), is_guarded=False)
    entry.define(setting)
    lines = [*body.head, *entry.text()]
    findings = [each for _, each in leaves(lines) if isinstance(each, Finding)]
    _report(findings + settle_hazards(entry.lines))
    if any(isinstance(each, Point) and each.has_barrier for _, each in leaves(lines)):
        body.uses |= Uses.BARRIER
    text = re.sub(r"/\*@[\d.]+\*/", "", text_of(lines))
    headers = uses_in(text) & (Uses.HALF | Uses.NUMPY_SCALARS)  # These depend on the spelling.
    return Code(text, is_translated=True, uses=body.uses | headers)


def _report(findings: list[Finding]) -> None:
    for finding in findings:
        if finding.is_fatal:
            raise CompileError(finding.where.say(finding.problem))
    # One is enough for a line.
    for where, problem in {each.where: each.problem for each in reversed(findings)}.items():
        warnings.warn_explicit(where.say(problem), UserWarning, where.file, where.line)
