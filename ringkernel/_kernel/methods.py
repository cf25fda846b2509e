"""`kernel.methods`: each handler as a function. methods.cpp takes the calls that need no help."""

import contextlib
import inspect
import keyword
import reprlib
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from .._core.convert import to_array
from .._core.errors import MessageError
from .._core.signature import Signature, Tree, leaves
from .._core.types import DType, describe, is_plain, public
from .._definitions.handler import Handler


class Function(NamedTuple):
    """One handler as a function. The leaves of its trees are the numbers of fields."""

    # What methods.cpp reads.
    tag: int
    parameters: tuple[Tree, ...]
    positions: dict[str, int]  # Of the parameters, by name.
    request_fields: int  # 0 if the one leaf, if any, is the whole request.
    result: Tree
    splits_reply: bool  # If not, likewise.
    left_out: tuple[Any, ...]  # What each parameter then is, ready to send. `...` if it is needed.

    defaults: dict[str, Any]  # As they were written.
    name: str
    about: str
    request: DType | None
    reply: DType | None

    def call(self, endpoint: Any, request: Any) -> Any:
        return self.result_for(endpoint.call(self.name, request))

    def request_for(self, /, *args: Any, **keywords: Any) -> Any:
        given, found = self._by_name(args, keywords), dict[int, tuple[Any, str]]()
        for name, tree, default in zip(self.positions, self.parameters, self.left_out, strict=True):
            if name in given:
                _flatten(tree, given[name], f"{self.about}: the argument {name!r}", found)
            elif default is ...:
                raise self._misused(f"is missing its argument {name!r}")
            else:
                _flatten(tree, default, f"{self.about}: the default of {name!r}", found)
        if not self.request_fields:
            return found[0][0] if found else None
        assert self.request is not None
        return tuple(_exact(self.request[n], *found[n]) for n in range(self.request_fields))

    def result_for(self, reply: Any) -> Any:
        if not self.splits_reply:
            return _with_leaves(self.result, lambda _: reply)
        names = _names(self.reply)
        return _with_leaves(self.result, lambda number: reply[names[number]])

    def _by_name(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        if len(args) > (count := len(self.parameters)):
            raise self._misused(f"takes {count} argument{'s' * (count != 1)}, not {len(args)}")
        given = dict(zip(self.positions, args, strict=False))
        for name in keywords:
            if name not in self.positions:
                raise self._misused(f"has no parameter {name!r}")
            if name in given:
                raise self._misused(f"got two values for {name!r}")
        return given | keywords

    def _misused(self, problem: str) -> TypeError:
        return TypeError(f"{self.about} {problem}; it is {self}")

    @property
    def for_inspect(self) -> inspect.Signature | None:
        """None if a parameter's name is not one that Python allows."""
        parameters, is_after_default, needs_keyword = [], False, False
        for name in self.positions:
            if not name.isidentifier() or keyword.iskeyword(name):
                return None
            needs_keyword |= is_after_default and name not in self.defaults
            is_after_default |= name in self.defaults
            kind = Parameter.KEYWORD_ONLY if needs_keyword else Parameter.POSITIONAL_OR_KEYWORD
            default = self.defaults.get(name, Parameter.empty)
            parameters.append(Parameter(name, kind, default=default))
        return inspect.Signature(parameters)

    def __str__(self) -> str:
        parameters = ", ".join(
            f"{name}: {_types_in(tree, self.request, self.request_fields > 0)}"
            + (f" = {reprlib.repr(self.defaults[name])}" if name in self.defaults else "")
            for name, tree in zip(self.positions, self.parameters, strict=True)
        )
        result = _types_in(self.result, self.reply, self.splits_reply)
        return f"{self.name}({parameters}) -> {result}"

    def __repr__(self) -> str:
        return f"<Method {self}>"


class Functions(dict[str, Function]):
    """Those of one kernel, which `about` names. They do not keep it alive."""

    def __init__(self, about: str, handlers: Mapping[str, Handler]) -> None:
        self._about = about
        for tag, (name, handler) in enumerate(handlers.items()):
            self[name] = _function_for(tag, name, f"{about}, handler {name!r}", handler)

    def __repr__(self) -> str:
        return f"<Methods of {self._about}: {'; '.join(map(str, self.values()))}>"


def _function_for(tag: int, name: str, about: str, handler: Handler) -> Function:
    request, reply = handler._request, handler._reply
    if signature := handler._signature:
        has_fields = len(leaves([tree for _, tree in signature.parameters])) > 1
        splits_reply = len(set(leaves(signature.result))) > 1
    else:
        has_fields, splits_reply = _is_record(request) and not handler._writes_arrays(), False
        names = _names(request) if has_fields else ("request",) * (request is not None)
        signature = Signature(tuple((n, n) for n in names), None if reply is None else "reply")

    def numbered(tree: Tree, dtype: DType | None, is_split: bool) -> Tree:
        return _with_leaves(tree, _names(dtype).index if is_split else lambda _: 0)

    def left_out(parameter: str, tree: Tree) -> Any:
        if parameter not in defaults:
            return None if tree is None else ...
        # One that does not fit is an error only for a call that needs it.
        with contextlib.suppress(MessageError, TypeError):
            found = dict[int, tuple[Any, str]]()
            _flatten(tree, defaults[parameter], "", found)
            types: Any = request if has_fields else [request]
            return _with_leaves(tree, lambda number: _own_copy(types[number], found[number][0]))
        return defaults[parameter]

    defaults = dict(signature.defaults)
    trees = {p: numbered(tree, request, has_fields) for p, tree in signature.parameters}
    return Function(
        tag,
        tuple(trees.values()),
        {parameter: position for position, parameter in enumerate(trees)},
        _count_fields(signature, request) if has_fields else 0,
        numbered(signature.result, reply, splits_reply),
        splits_reply,
        tuple(left_out(*each) for each in trees.items()),
        defaults,
        name,
        about,
        request,
        reply,
    )


def _count_fields(signature: Signature, request: DType | None) -> int:
    # The extension counts on every field getting a value.
    names = leaves([tree for _, tree in signature.parameters])
    if sorted(names) != sorted(_names(request)):
        raise ValueError(f"a signature has {names} for the fields {list(_names(request))}")
    return len(names)


def _is_record(dtype: DType | None) -> bool:
    return dtype is not None and bool(dtype.names) and public(dtype) is dtype


def _names(dtype: DType | None) -> tuple[str, ...]:
    return () if dtype is None else dtype.names or ()


def _with_leaves(tree: Tree, replace: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _with_leaves(branch, replace) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        branches = [_with_leaves(branch, replace) for branch in tree]
        return tuple(branches) if isinstance(tree, tuple) else branches
    return None if tree is None else replace(tree)


def _flatten(tree: Tree, value: Any, what: str, found: dict[int, tuple[Any, str]]) -> None:
    """`found` gains each leaf, with the words for it."""
    if isinstance(tree, int):
        found[tree] = (value, what)
    elif tree is None:
        if value is not None:
            raise TypeError(f"{what} must be None, not {_structure_of(value)}")
    elif isinstance(tree, dict):
        if (keys := _keys_of(value)) is None or set(keys) != set(tree):
            raise TypeError(f"{what} must be {_structure_of(tree)}, not {_structure_of(value)}")
        for key, branch in tree.items():
            _flatten(branch, value[key], f"{what}[{key!r}]", found)
    else:
        if not isinstance(value, tuple | list) or len(value) != len(tree):
            raise TypeError(f"{what} must be {_structure_of(tree)}, not {_structure_of(value)}")
        for index, branch in enumerate(tree):
            _flatten(branch, value[index], f"{what}[{index}]", found)


def _keys_of(value: Any) -> list[Any] | None:
    """Those of a mapping, or the fields of a NumPy record."""
    if isinstance(value, np.void | np.ndarray) and value.dtype.names:
        return list(value.dtype.names)
    return list(value) if isinstance(value, Mapping) else None


def _structure_of(value: Any) -> str:
    if (keys := _keys_of(value)) is not None:
        kind = "dict with the keys" if isinstance(value, Mapping) else "record with the fields"
        return f"a {kind} {keys}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"one {type(value).__name__}"


def _exact(field: DType, value: Any, what: str) -> Any:
    """Vectors and Tensors are left to the request's own conversion."""
    is_array = type(value) is np.ndarray and value.flags.c_contiguous
    if is_array and (value.dtype, value.shape) == (field.base, field.shape):
        return value
    return to_array(field, value, what) if is_plain(field) else value


def _own_copy(field: DType, value: Any) -> Any:
    return to_array(field, value, "").copy() if is_plain(field) else value


class _Text(str):
    """Shown with no quotes."""

    __repr__ = str.__str__


def _types_in(tree: Tree, dtype: Any, is_split: bool) -> str:
    return repr(_with_leaves(tree, lambda n: _Text(describe(dtype[n] if is_split else dtype))))
