"""Rules that only work out the elements. NumPy itself, asked about shadows, tells all the rest."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ....._core.code import RefusalError, require
from .... import graph as g
from ....graph import Node
from ..traced import Parts, Traced, as_traced, ask, cast_parts, fixed, like, name_of, rule, shadow
from ..traced.numbers import constant_parts
from ..traced.shadows import is_writable, view_like
from ..traced.table import Rule, signature_of

F = TypeVar("F", bound=Rule)


def named(names: str, owner: Any = np) -> list[Any]:
    """Those that this release has."""
    return [getattr(owner, name) for name in names.split() if hasattr(owner, name)]


def each_part(function: Callable[..., Node], x: Traced | Parts, *args: Any) -> Parts:
    return tuple(function(part, *args) for part in (x.parts if isinstance(x, Traced) else x))


def target_of(value: Any) -> Traced:
    """What is about to be written."""
    if not isinstance(value, Traced) or value.kind != "array":
        raise RefusalError(
            "only an attribute's array, an argument or an array that the method made can be written"
        )
    return value


def read_only(value: Any) -> Traced:
    """A concrete array is copied, so a write to the copy or its views would be lost."""
    x = as_traced(value)
    if isinstance(value, np.ndarray):
        x.is_writable = False
    return x


def mirrors(*functions: Any, data: str = "a", raw: str = "") -> Callable[[F], F]:
    """The body gets the parameters in `data` as traced values, those in `raw` as they came, and all
    others concrete. A first parameter named `model` gets NumPy's result for the shadows. It returns
    a node, parts or a traced value, which is then cast. It is not called for a view or for `out`.
    """

    def register(body: F) -> F:
        signature = signature_of(body)
        parameters = [each for name, each in signature.parameters.items() if name != "model"]
        for function in functions:
            run = functools.partial(_run, function, body, data.split(), [*raw.split(), "out"])
            run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
            rule(function)(run)
        return body

    return register


def _run(
    function: Any, body: Rule, data: list[str], raw: list[str], /, *args: Any, **kwargs: Any
) -> Any:
    parameters = signature_of(body).parameters
    places = [name for name in parameters if name != "model"]
    rest = next((n for n in places if parameters[n].kind.name == "VAR_POSITIONAL"), None)
    places = places[: places.index(rest)] if rest else places
    names = [*[*places, *[str(rest)] * len(args)][: len(args)], *kwargs]
    values, shadows, out = [], [], None
    for name, given in zip(names, (*args, *kwargs.values()), strict=True):
        if name == "out":
            out, given = given[0] if isinstance(given, tuple) else given, None
        value = given
        if name in data and given is not None:
            value = read_only(given)
            given = value if value.kind == "array" else given
        elif name not in raw:
            value = given = fixed(given, f"the `{name}` of {name_of(function)}")
        values.append(value)
        shadows.append(shadow(given))

    def applied(callee: Any, given: Sequence[Any]) -> Any:
        return callee(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    model = applied(functools.partial(ask, function), shadows)
    sources = [pair for pair in zip(values, shadows, strict=True) if type(pair[1]) is np.ndarray]
    models = list(model) if isinstance(model, tuple | list) else [model]
    results = [_without_work(each, sources) for each in models]
    if any(each is None for each in results):
        made = applied(functools.partial(body, model) if "model" in parameters else body, values)
        for place, each in enumerate(made if isinstance(model, tuple | list) else [made]):
            if results[place] is None:
                results[place] = _conformed(function, models[place], each, sources)
    if isinstance(model, tuple | list):
        return type(model)(results)
    return results[0] if out is None else _put_out(function, results[0], target_of(out))


def _without_work(model: Any, sources: list[tuple[Any, Any]]) -> Any:
    if not np.size(model):
        return like(model, constant_parts(np.asarray(model)))
    for x, source in sources if isinstance(model, np.ndarray) else ():
        if isinstance(x, Traced) and model is source:
            return x
        if isinstance(x, Traced) and (view := view_like(x, source, model)) is not None:
            require(model.dtype == source.dtype, "a view as another type is not supported")
            return view
    return None


def _conformed(function: Any, model: Any, made: Any, sources: list[tuple[Any, Any]]) -> Traced:
    parts = (made,) if isinstance(made, Node) else made.parts if isinstance(made, Traced) else made
    shape = g.broadcast_shapes(*(part.shape for part in parts))
    require(shape == np.shape(model), f"{name_of(function)} is not supported with these shapes")
    result = like(model, parts)
    result.is_writable = not isinstance(model, np.ndarray) or (
        is_writable(model) and not any(np.may_share_memory(model, each) for _, each in sources)
    )
    return result


def _put_out(function: Any, result: Any, out: Traced) -> Traced:
    are_floats = result.dtype.kind == out.dtype.kind == "f"
    require(
        result.shape == out.shape and (are_floats or np.can_cast(result.dtype, out.dtype)),
        f"the `out` of {name_of(function)} must be {result.dtype.name}{list(result.shape)}",
    )
    out.write(cast_parts(result.parts, out.dtype))
    return out
