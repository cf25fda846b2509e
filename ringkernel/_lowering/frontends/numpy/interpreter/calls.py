"""Calls: the user's functions are followed, and libraries' go by their rules."""

import abc
import ast
import dataclasses
import functools
import inspect
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from ....._core.code import RefusalError, require
from ....._core.effects import Channel, Outlet
from ....._core.types import DType, describe, fields_of
from .... import graph as g
from ....graph import Node
from ..rules.random import TracedGenerator
from ..traced import Traced, as_traced, call, has_rule, has_traced, name_of
from ..traced.table import leaves_of
from .aliases import Doubt, fresh_like
from .foreign import class_member, impurity_of, is_generated, is_library, is_users_class
from .knowledge import packed
from .loops import Loops
from .models import converted, is_model
from .operations import Exits, is_traced
from .paths import OPERATION
from .problems import TooMuchError
from .sources import Definition, names_bound_in, own_nodes
from .values import (
    CONTAINERS,
    UNBOUND,
    Bound,
    Closure,
    Either,
    Frame,
    Instance,
    Member,
    Names,
    Random,
    described,
    entries_of,
    is_array,
    tuple_like,
)

_MAX_DEPTH = 24
_CHANGING = {
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear"),
    *("reverse", "rotate", "sort", "move_to_end"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
}
# Whether these give a view depends on the order in memory.
_RESHAPING = ("reshape", "ravel", "view", "ascontiguousarray", "asfortranarray", "require")
_UNORDERED = (
    "this writes to an array that may or may not be a view of another, by their order in memory, "
    "which varies; reshape a `.copy()`, or index the array itself"
)
_RETYPED = "this writes to an array that is viewed as another type; view a `.copy()`"


class Calls(Loops):
    frame: Frame
    depth = 0

    @abc.abstractmethod
    def run_body(self, tree: Definition) -> Any: ...

    @abc.abstractmethod
    def builtin(self, function: Any) -> Callable[..., Any] | None: ...

    def call(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(function := self.narrowed(function), Either):
            return self.over([function], lambda each: self.call(each, args, kwargs))
        match function:
            case Bound():
                return self.call(function.function, [function.receiver, *args], kwargs)
            case Closure():
                frame = function.frame
                name = getattr(function.tree, "name", "<lambda>")
                inner = Frame(frame.function, frame.text, name, set(), frame)
                return self._enter(inner, function.tree, function.defaults, args, kwargs)
            case types.FunctionType() if not is_library(function):
                return self._call_function(function, args, kwargs)
            case Instance():
                method = self.special(function, "call")
                require(method, f"{described(function)} cannot be called")
                return self.call(method, args, kwargs)
            case functools.partial():
                outside = self.stand_ins.outside
                more = {name: outside(each) for name, each in function.keywords.items()}
                given = [*outside(function.args), *args]
                return self.call(outside(function.func), given, more | dict(kwargs))
            case Member(owner, name) if not is_traced(owner) and not isinstance(owner, Random):
                return self._call_container(owner, name, args, kwargs)
            case type() if is_users_class(function) or _is_named_tuple(function):
                return self.construct(function, args, kwargs)
        if hasattr(function, "cache_info") and hasattr(function, "__wrapped__"):
            return self._call_cached(function, args, kwargs)
        if special := self.builtin(function):
            try:
                inspect.signature(special).bind(*args, **kwargs)
            except TypeError as error:
                raise RefusalError(f"{name_of(function)} cannot be called so: {error}") from None
            return special(*args, **kwargs)
        return self.call_library(function, args, kwargs)

    def call_library(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def run(*values: Any) -> Any:
            named = dict(zip(kwargs, values[len(args) :], strict=True))
            return self._call_library(function, values[: len(args)], named)

        return self.over([*args, *kwargs.values()], run)

    def _call_function(
        self, function: types.FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        text, code = self.knowledge.source_of(function), function.__code__
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        defaults |= function.__kwdefaults__ or {}
        defaults = {name: self.stand_ins.outside(each) for name, each in defaults.items()}
        frame = Frame(function, text, code.co_name, set())
        return self._enter(frame, text.tree, defaults, args, kwargs)

    def _enter(
        self,
        frame: Frame,
        tree: Definition,
        defaults: Mapping[str, Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        signature, names = _scope_of(tree, frozenset(defaults))
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise RefusalError(f"{frame.name} cannot be called so: {error}") from None
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            frame.names[name] = defaults[name] if value is UNBOUND else self.heap.register(value)
        frame.own_names, frame.receiver = names, args[0] if args else UNBOUND
        if self.depth >= _MAX_DEPTH:
            raise TooMuchError(
                self.problem(
                    f"calls are nested more than {_MAX_DEPTH} deep; a recursion must end by what "
                    "is known when compiling, so write it as a loop"
                )
            )
        outer, meeting = (getattr(self, "frame", frame), self.exits, self.depth), self.meeting()
        self.frame, self.depth = frame, self.depth + 1
        self.exits = Exits(functools.partial(self.leave_for, meeting))
        try:
            self.follow_to(meeting, lambda: self.run_body(tree))
        finally:
            self.frame, self.exits, self.depth = outer
        return self.join(meeting)

    def _call_cached(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        values = list(leaves_of([*args, *kwargs.values()]))
        require(
            not any(isinstance(each, Instance) for each in values),
            "a cached method gives what it gave at first, which cannot be compiled; work that out "
            "in `__init__`, or remove the cache",
        )
        result = self.call(function.__wrapped__, args, kwargs)
        for each in filter(is_array, leaves_of(result)):
            each.is_writable = False
        if type(result) in CONTAINERS:
            self.heap.freeze(result, "this changes what a cache holds; change a copy of it")
        return result

    def construct(self, cls: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if _is_named_tuple(cls):
            require(
                "_fields" in vars(cls) or "__new__" not in vars(cls), "`__new__` is not followed"
            )
            return tuple_like(made := self.run(cls, *args, **kwargs), made)
        require(
            cls.__new__ is object.__new__ or cls is types.SimpleNamespace,
            f"{cls.__name__} has a `__new__`, which cannot be compiled; make it in `__init__`",
        )
        require(
            class_member(type(cls), "__call__", None) is vars(type)["__call__"],
            f"{cls.__name__} has a metaclass that is not followed; make it in `__init__`",
        )
        made = Instance(cls)
        start = class_member(cls, "__init__", None)
        if cls is types.SimpleNamespace:
            made.attributes = Names(*args, **kwargs)
        elif dataclasses.is_dataclass(cls) and is_generated(start):
            self._fill_dataclass(made, args, kwargs)
        else:
            self.call(start, [made, *args], kwargs)
        return made

    def _fill_dataclass(
        self, made: Instance, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        given = self.run(inspect.signature(made.cls).bind, *args, **kwargs).arguments
        fields = dataclasses.fields(made.cls)
        require(
            given.keys() <= {each.name for each in fields}, "an `InitVar` cannot be compiled here"
        )
        for each in fields:
            if each.name in given:
                made.attributes[each.name] = given[each.name]
            elif each.default_factory is not dataclasses.MISSING:
                made.attributes[each.name] = self.call(each.default_factory, ())
            elif each.default is not dataclasses.MISSING:
                made.attributes[each.name] = self.stand_ins.outside(each.default)
        if method := self.special(made, "post_init"):
            self.call(method, ())

    def _call_container(
        self, owner: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if name != "append":
            self.readable(owner)
        if name in ("keys", "values", "items"):
            self.run(getattr(owner, name), *args, **kwargs)
            return self.view_of(owner, name)
        if name == "get" and len(args) in (1, 2) and is_traced(args[0]):
            key, default = (*args, None)[:2]
            is_there = self.truth(self.contains(owner, key))
            return self.branch(is_there, lambda: self.item(owner, key), lambda: default)
        if name == "sort":
            ordered = self.call(sorted, [owner], kwargs)
            self.change(owner, None, owner)
            owner[:] = ordered
            return None
        if name in ("extend", "extendleft") and args:
            args = [self.listed(args[0]), *args[1:]]
        elif name == "update" and isinstance(owner, dict) and args:
            other = self.settled(args[0])
            args = [other if isinstance(other, dict) else self.listed(other), *args[1:]]
        elif args and name not in ("append", "appendleft"):
            args = [self.concrete_key(self.settled(args[0])), *args[1:]]
        if name in _CHANGING:
            self.change(owner, None, owner)
        return self.run(getattr(owner, name), *args, **kwargs)

    def _call_library(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(function, Channel):
            return self.run(self._send, function, *args, **kwargs)
        if is_model(function):
            model, memories = self.stand_ins.model(function)
            self.spend(OPERATION)
            given = [self._for_model(each) for each in args]
            named = {name: self._for_model(each) for name, each in kwargs.items()}
            return self.run(model.call, memories, given, named)
        if is_model(owner := getattr(function, "__self__", None)) and function.__name__ == "reset":
            model, memories = self.stand_ins.model(owner)
            return self.run(model.reset, memories, *args, **kwargs)
        require(
            callable(function) or isinstance(function, Member),
            f"{described(function)} cannot be called",
        )
        is_known = isinstance(function, Member) or has_rule(function)
        if not is_known and (problem := impurity_of(function)):
            raise RefusalError(problem)
        args = [self.prepared(each) for each in args]
        kwargs = {name: self.prepared(each) for name, each in kwargs.items()}
        if isinstance(function, Member):
            owner = function.owner
            target = TracedGenerator(owner.state) if isinstance(owner, Random) else owner
            self.spend(OPERATION)
            result = self.run(lambda: getattr(target, function.name)(*args, **kwargs))
            return self._minding_order(function.name, [owner, *args], kwargs, result)
        is_pythons = getattr(function, "__module__", "") in ("builtins", "math", "cmath")
        if not has_rule(function) or (is_pythons and not has_traced([*args, *kwargs.values()])):
            return self._call_concretely(function, args, kwargs)
        self.spend_on(function, args)
        try:
            result = self.run(call, function, args, kwargs)
        except RefusalError:
            values = leaves_of([*args, *kwargs.values()])
            if any(is_traced(each) and self.needs(each) != frozenset() for each in values):
                raise
            try:
                return self._call_concretely(function, args, kwargs)
            except RefusalError:
                pass
            raise
        return self._minding_order(getattr(function, "__name__", ""), args, kwargs, result)

    def _for_model(self, value: Any) -> Any:
        if isinstance(value := self.settled(value), dict):
            return {key: self._for_model(each) for key, each in value.items()}
        if isinstance(value, tuple | list):
            return [self._for_model(each) for each in value]
        return self.prepared(value)

    def _minding_order(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> Any:
        x: Any = args[0] if args else None
        orders = [each for each in (*args[1:], kwargs.get("order")) if isinstance(each, str)]
        reads_order = name in ("ravel", "flatten", "reshape") and {"K", "A"} & {
            *map(str.upper, orders)
        }
        if not (reads_order or name in _RESHAPING) or not is_array(x) or not is_array(result):
            return result
        if name == "view" and result.dtype != x.dtype:
            return self._in_doubt(result, x, _RETYPED)
        if not self.aliases.is_disordered(x):
            return result
        require(not reads_order, "this array's order in memory varies; use the order 'C' or 'F'")
        return self._in_doubt(result, x, _UNORDERED)

    def _in_doubt(self, view: Traced, base: Traced, problem: str) -> Traced:
        """A copy that stands for the view for as long as neither is written to."""
        copy = fresh_like(view, view.parts)
        for memory in self.aliases.reach(base.memory):
            self.aliases.relations.append(Doubt(copy.memory, memory, problem))
        return copy

    def _call_concretely(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Once, now. Its arrays are read-only, since a change to one would be lost."""
        values = list(leaves_of([*args, *kwargs.values()]))
        has_callback = any(
            isinstance(each, types.LambdaType) and each.__name__ == "<lambda>" for each in values
        )
        if has_callback or any(is_traced(each) and not self.can_fix(each) for each in values):
            call(function, args, kwargs)
        sources: list[tuple[Traced, Any]] = []

        def concrete(value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)(map(concrete, value))
            if isinstance(value, dict):
                return {key: concrete(self.prepared(each)) for key, each in value.items()}
            if not isinstance(value, Traced):
                return value
            array = value.fixed(f"an argument of {name_of(function)}")
            if value.kind == "array":
                array.flags.writeable = False
                sources.append((value, array))
            return array

        def adopted(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple_like(value, map(adopted, value))
            if type(value) is list:
                return list(map(adopted, value))
            if not isinstance(value, np.ndarray):
                return value
            views = [x for x, array in sources if np.may_share_memory(array, value)]
            if not views:
                return value
            made = as_traced(value)
            problem = f"this writes to an array of which {name_of(function)} made a view; copy it"
            for memory in (each for x in views for each in self.aliases.reach(x.memory)):
                self.aliases.relations.append(Doubt(made.memory, memory, problem))
            return made

        return self.run(lambda: adopted(function(*concrete(list(args)), **concrete(dict(kwargs)))))

    def _send(self, channel: Channel, value: Any, *, instance: Any = None) -> None:
        name = self.stand_ins.channel_name(channel)
        fields = self._fields(channel.dtype, value, f"a value for `{name}`")
        target = None
        if instance is not None:
            require(isinstance(channel, Outlet), "an Emit takes no `instance`")
            target = g.reshape(as_traced(self.call(operator.index, [instance])).node, (1,))
        when = g.reshape(self.position.guard, (1,))
        if not when.is_known:  # So that the work for them can be skipped.
            fields = [g.where(self.position.guard, each, 0) for each in fields]
        columns = tuple(g.expand_dims(each, 0) for each in fields)
        self.effects.append(g.Effect(name, when, columns, target))

    def _fields(self, dtype: DType, value: Any, what: str) -> list[Node]:
        if not dtype.base.names:
            return [packed(converted(self.prepared(value), dtype.base, dtype.shape, what))]
        require(not dtype.shape, f"{what} has an array of records; use a record of arrays")
        value, names = self.settled(value), dtype.names or ()
        entries = {} if isinstance(value, Instance) else entries_of(value) or {}
        if isinstance(value, tuple | list) and len(value) == len(names):
            own = getattr(value, "_fields", names)
            entries = dict(zip(own if set(own) == set(names) else names, value, strict=True))
        require(
            entries.keys() == set(names),
            f"{what} must be {describe(dtype)}, as a dict or a tuple, not {described(value)}",
        )
        return [
            node
            for name, field, _ in fields_of(dtype)
            for node in self._fields(field, entries[name], f"the field {name!r} of {what}")
        ]


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


@functools.lru_cache(256)
def _scope_of(tree: Definition, defaults: frozenset[str]) -> tuple[inspect.Signature, set[str]]:
    """Its parameters, with UNBOUND for each default, and all of its own names."""
    nodes, arguments = own_nodes(tree), tree.args
    require(
        not any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes),
        f"{getattr(tree, 'name', 'a lambda')} has a `yield`, which cannot be compiled; use a list",
    )
    kinds = [
        (arguments.posonlyargs, Parameter.POSITIONAL_ONLY),
        (arguments.args, Parameter.POSITIONAL_OR_KEYWORD),
        (filter(None, [arguments.vararg]), Parameter.VAR_POSITIONAL),
        (arguments.kwonlyargs, Parameter.KEYWORD_ONLY),
        (filter(None, [arguments.kwarg]), Parameter.VAR_KEYWORD),
    ]
    signature = inspect.Signature(
        [
            Parameter(each.arg, kind, default=UNBOUND if each.arg in defaults else Parameter.empty)
            for some, kind in kinds
            for each in some
        ]
    )
    outer = {name for x in nodes if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
    body = tree.body if isinstance(tree.body, list) else [tree.body]
    return signature, {*signature.parameters, *names_bound_in(*body)} - outer
