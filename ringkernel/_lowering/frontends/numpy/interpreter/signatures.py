"""Which methods are handlers, and what their annotations say of their parameters."""

import contextlib
import inspect
import linecache
import types
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from ....._core.code import RefusalError, require
from ....._core.convert import Array, to_array
from ....._core.errors import MessageError
from ....._core.signature import Tree
from ....._core.types import DType, fields_of, is_plain, resolve
from .... import graph as g
from ....graph import Node
from ....graph.program import Role
from ....python.lines import Where
from ..traced import Kind, Traced
from ..traced.numbers import part_type, supported
from .foreign import is_library
from .knowledge import unpacked
from .merging import plain_number

_HOW = (
    "annotate it with `float`, `int`, `bool`, a NumPy scalar type or, for an array, as in "
    '`Annotated[np.ndarray, ("f4", (3, 4))]`'
)


def public_methods(cls: type) -> dict[str, Any]:
    """Functions and static methods, those of base classes first."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        members |= vars(base)
    return {
        name: member
        for name, member in members.items()
        if name[0] != "_" and isinstance(member, types.FunctionType | staticmethod)
        if not is_library(inspect.unwrap(member))
    }


def names_used_by_others(cls: type, name: str) -> set[str]:
    """The attributes and globals that the class's other functions mention."""
    functions = [
        inspect.unwrap(each.__func__ if isinstance(each, classmethod) else each)
        for base in cls.__mro__
        for own, member in vars(base).items()
        for each in (member, getattr(member, "fget", None), getattr(member, "fset", None))
        if own != name and isinstance(each, types.FunctionType | staticmethod | classmethod)
    ]
    codes = [each.__code__ for each in functions if hasattr(each, "__code__")]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return {each for code in codes for each in code.co_names}


def place_of(member: Any) -> Where:
    code = inspect.unwrap(member).__code__
    line = code.co_firstlineno
    while linecache.getline(code.co_filename, line).lstrip().startswith("@"):
        line += 1
    return Where(
        code.co_filename, line, code.co_name, linecache.getline(code.co_filename, line).strip()
    )


@dataclass
class Request:
    inputs: dict[str, Node] = field(default_factory=dict)
    trees: dict[str, Tree] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    complexes: set[Role] = field(default_factory=set)
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def request_for(cls: type, member: Any) -> Request:
    function, request = inspect.unwrap(member), Request()
    parameters = list(inspect.signature(function).parameters.values())
    parameters = parameters if isinstance(member, staticmethod) else parameters[1:]
    for parameter in parameters:
        what = f"the parameter `{parameter.name}`"
        try:
            require(
                parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD),
                f"{what} takes any number of values, and a message is of one type; name each",
            )
            require(parameter.annotation is not parameter.empty, f"{what} has no type; {_HOW}")
            dtype, kind = _type_meant(_evaluated(parameter.annotation, function, cls), what)
            if parameter.default is not parameter.empty:
                default = to_array(dtype, plain_number(parameter.default), f"the default of {what}")
                request.defaults[parameter.name] = _plain(default, kind)
            taken = {each.name for each in parameters if each is not parameter}
            tree, value = _add_inputs(request, parameter.name, dtype, kind, taken)
        except (RefusalError, MessageError) as error:
            request.problems.append(str(error))
            continue
        request.trees[parameter.name] = tree
        if parameter.kind is parameter.KEYWORD_ONLY:
            request.kwargs[parameter.name] = value
        else:
            request.args.append(value)
    return request


def _plain(default: Array, kind: Kind) -> Any:
    """A copy with nothing of the user's, such as an Enum, that a pickle would name."""
    if default.dtype.names:
        return {name: _plain(default[name], kind) for name in default.dtype.names}
    return default.item() if kind == "python" else default.copy()[()]


def _scopes(function: Any, cls: type) -> Iterator[dict[str, Any]]:
    yield function.__globals__
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            yield {name: cell.cell_contents}
    for base in cls.__mro__:
        if any(inspect.unwrap(x) is function for x in vars(base).values() if callable(x)):
            yield dict(vars(base))


def _evaluated(annotation: Any, function: Any, cls: type) -> Any:
    names = {name: value for scope in _scopes(function, cls) for name, value in scope.items()}
    for _ in range(4):  # A string may be quoted again by `from __future__ import annotations`.
        annotation = getattr(annotation, "__value__", annotation)
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, names)
            except Exception as error:
                raise RefusalError(
                    f"the annotation `{annotation}` cannot be worked out: {error}; in a string, "
                    "it can use only globals and class attributes"
                ) from None
    return annotation


def _type_meant(annotation: Any, what: str) -> tuple[DType, Kind]:
    base, *extras = (
        typing.get_args(annotation) if typing.get_origin(annotation) is Annotated else [annotation]
    )
    if any(base is each for each in (bool, int, float, complex)):
        return np.dtype("i8" if base is int else base), "python"
    if isinstance(base, type) and issubclass(base, np.number | np.bool_):
        return resolve(base, what), "scalar"
    is_array = (typing.get_origin(base) or base) in (np.ndarray, np.void, dict)
    is_array |= getattr(base, "__name__", "") in ("NDArray", "ndarray")
    require(
        is_array and extras,
        f"{what} needs a type and a shape, which `{inspect.formatannotation(annotation)}` does "
        f"not give; {_HOW}",
    )
    dtype = resolve(extras[0], what)
    require(
        is_plain(dtype),
        f"{what} has a Vector or a Tensor, whose shape is not fixed; take an array of the largest "
        "size and a count, or write a handler with `ctx`",
    )
    return dtype, "scalar"


def _add_inputs(
    request: Request, name: str, dtype: DType, kind: Kind, taken: set[str]
) -> tuple[Tree, Any]:
    if dtype.base.names:
        require(not dtype.shape, f"`{name}` is an array of records; use a record of arrays")
        fields = {
            own: _add_inputs(request, own, each, kind, taken) for own, each, _ in fields_of(dtype)
        }
        return {own: x for own, (x, _) in fields.items()}, {
            own: x for own, (_, x) in fields.items()
        }
    while name in request.inputs or name in taken:
        name += "_"
    is_complex = supported(dtype.base).kind == "c"
    node = request.inputs[name] = g.placeholder(
        dtype.shape + (2,) * is_complex, part_type(dtype.base)
    )
    request.complexes |= {("input", name)} if is_complex else set()
    return name, Traced.of(*unpacked(node, is_complex), kind="array" if dtype.shape else kind)
