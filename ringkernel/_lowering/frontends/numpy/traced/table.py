"""The rules: for a function of NumPy or Python, one that does the same to traced values."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ....._core.code import RefusalError
from ....._core.paths import page

Rule: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Rule)

RULES: dict[Any, Rule] = {}
REMEDIES: dict[str, str] = {}  # By `name_of` a function that has no rule.

signature_of = functools.cache(inspect.signature)


class Overriding:
    """A value that answers every call which has it as an argument, ahead of the table."""

    __slots__ = ()

    def answer(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError


def rule(*functions: Any) -> Callable[[F], F]:
    """An argument that the rule has no parameter for is refused."""

    def register(body: F) -> F:
        RULES.update(dict.fromkeys(functions, body))
        return body

    return register


def has_rule(function: Any) -> bool:
    try:
        return function in RULES
    except TypeError:
        return False


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"np.{owner.__name__}.{name}"
    if owner := getattr(function, "__objclass__", None):
        return f"{owner.__name__}.{name}"
    if isinstance(function, np.vectorize | np.poly1d):
        return f"np.{type(function).__name__}"
    if isinstance(function, np.ufunc):  # SciPy's do not say whose they are.
        return f"np.{name}" if hasattr(np, name) else name
    module = getattr(function, "__module__", None)
    prefix = str(module or "builtins").replace("numpy", "np", 1).lstrip("_").partition("._")[0]
    return f"{prefix}.{name}".removeprefix("builtins.")


def leaves_of(value: Any) -> Iterator[Any]:
    """All that is in nested tuples and lists."""
    if isinstance(value, tuple | list):
        for each in value:
            yield from leaves_of(each)
    else:
        yield value


def bound(
    function: Any, body: Rule, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments:
    try:
        return signature_of(body).bind(*args, **kwargs)
    except TypeError as error:
        raise RefusalError(f"{name_of(function)} cannot be compiled so: {error}") from None


def call(function: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
    kwargs = kwargs or {}
    for each in leaves_of((*args, *kwargs.values())):
        if isinstance(each, Overriding):
            return each.answer(function, args, kwargs)
    if not has_rule(function):
        remedy = REMEDIES.get(name_of(function), f"{page('numpy-functions')} lists those that can")
        raise RefusalError(f"{name_of(function)} cannot be compiled: {remedy}")
    bound(function, RULES[function], args, kwargs)
    return RULES[function](*args, **kwargs)
