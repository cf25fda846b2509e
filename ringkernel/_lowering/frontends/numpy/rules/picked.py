"""Picked: `x[mask]` or `x[:n]`, kept as the whole of `x` and the choice among its elements."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from ....._core.code import RefusalError, require
from ....._core.types import DType
from .... import graph as g
from ....arrays.elementwise import clip
from ....arrays.indexing import pick
from ....arrays.scans import cumsum
from ....arrays.shapes import along, positions
from ....arrays.sorting import searchsorted
from ....graph import INT32, Node
from ..traced import Traced, as_traced, call, name_of, parts_as
from ..traced.integers import form_of
from ..traced.table import Overriding, Rule, bound
from .mirror import each_part
from .subscripts import VARYING, Choice

F = TypeVar("F", bound=Rule)

PICKED_RULES: dict[Any, Rule] = {}


class Lazy(Overriding, Traced):
    """An array that no layout describes. Only its own rules can look inside."""

    __slots__ = ("whole",)

    def __init__(self, whole: Traced) -> None:
        self.whole, self.memory, self.kind = whole, whole.memory, "array"

    def _refuse(self) -> NoReturn:
        raise NotImplementedError

    layout = stored = parts = property(lambda self: self._refuse())

    @property
    def dtype(self) -> DType:
        return self.whole.dtype


class Picked(Lazy):
    __slots__ = ("axis", "choice")

    def __init__(self, whole: Traced, axis: int, choice: Choice) -> None:
        super().__init__(whole)
        self.axis, self.choice = axis, choice

    def _refuse(self) -> NoReturn:
        raise RefusalError(self.choice.refusal)

    @property
    def ndim(self) -> int:
        return self.whole.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        lengths = self.whole.shape
        return (*lengths[: self.axis], self.count, *lengths[self.axis + 1 :])

    @property
    def size(self) -> Any:
        return self.count * (self.whole.size // max(self.choice.mask.size, 1))

    @property
    def count(self) -> Traced:
        return Traced.of(g.cast(self.choice.length(), g.INT64), kind="python")

    @property
    def mask(self) -> Traced:
        """It broadcasts to the whole."""
        return Traced.of(along(self.choice.mask, self.axis, self.ndim))

    def answer(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        problem = f"{name_of(function)} cannot be compiled here: {self.choice.refusal}"
        require(function in PICKED_RULES, problem)
        bound(function, PICKED_RULES[function], args, kwargs)
        return PICKED_RULES[function](*args, **kwargs)

    def __len__(self) -> int:
        self._refuse()

    def __repr__(self) -> str:
        return f"a part of {self.whole}"


def ranks_of(choice: Choice) -> Node:
    """For each element, how many chosen ones come before it."""
    if choice.span:
        return g.subtract(g.iota(choice.mask.size), choice.span[0])
    return cumsum(g.cast(choice.mask, INT32), 0, exclusive=True)


def _taken(x: Traced, axis: int, places: Node) -> Traced:
    require(x.shape[axis], "an array whose length depends on the data meets an empty one")
    coordinates = [positions(x.shape, each) for each in range(x.ndim)]
    coordinates[axis] = along(clip(places, 0, x.shape[axis] - 1), axis, x.ndim)
    return Traced.of(*each_part(pick, x, coordinates))


def prefix(whole: Traced, axis: int, count: Node, refusal: str = VARYING) -> Picked:
    choice = Choice.between(g.constant(0, INT32), count, whole.shape[axis])
    return Picked(whole, axis, choice._replace(refusal=refusal))


def compacted(a: Picked) -> Picked:
    """With the chosen elements first. It is for reading only."""
    mask, span, _ = a.choice
    if not mask.size or (span and g.known(span[0]) == 0):
        return a
    if span:
        places = g.add(g.iota(mask.size), span[0])
    else:
        places = searchsorted(cumsum(g.cast(mask, INT32), 0), g.iota(mask.size), right=True)
    return prefix(_taken(a.whole, a.axis, g.cast(places, INT32)), a.axis, a.choice.length())


def _agreeing(x: Node, length: Node, other: g.Operand) -> Node:
    holds = g.apply("equal", length, other)
    return g.check(x, holds, "an array whose length depends on the data does not fit another")


def of_length(a: Picked, length: int) -> Traced:
    """As a plain array. The message fails if its length is another."""
    places = _agreeing(g.iota(length), a.choice.length(), length)
    if a.choice.span:
        return _taken(a.whole, a.axis, g.add(places, a.choice.span[0]))
    return _taken(compacted(a).whole, a.axis, places)


def aligned(value: Any, from_end: int, choice: Choice) -> Any:
    """What broadcasts to a whole as `value` does to its part, which is along axis `-from_end`."""
    if isinstance(value, Picked):
        require(value.ndim - value.axis == from_end, VARYING)
        if form_of(value.choice.mask) == form_of(choice.mask):
            return value.whole
        value, length = compacted(value).whole, value.choice.length()
    elif length_along(value, from_end) == 1:
        return value
    else:
        length = g.constant(value.shape[-from_end], INT32)
    return _taken(
        value, value.ndim - from_end, _agreeing(ranks_of(choice), length, choice.length())
    )


def length_along(value: Any, from_end: int) -> int:
    shape = getattr(value, "shape", ())
    return 1 if len(shape) < from_end else int(shape[-from_end])


def for_picked(*functions: Any, is_told: bool = False) -> Callable[[F], F]:
    """If it is told, the function is the rule's first argument."""

    def register(body: F) -> F:
        for function in functions:
            PICKED_RULES[function] = functools.partial(body, function) if is_told else body
        return body

    return register


def as_picked(value: Any) -> Picked:
    if not isinstance(value, Picked):
        raise RefusalError(VARYING)
    return value


def first_picked(values: Sequence[Any]) -> Picked:
    return as_picked(next((x for x in values if isinstance(x, Picked)), None))


def flattened(value: Any) -> Any:
    """A copy in one row, of a picked part or of whatever else can be an array."""
    return call(np.asarray, (value,)).flatten()


def filled(a: Picked, value: Any = 0) -> Any:
    """The whole, with the value for all that is left out."""
    return call(np.where, (a.mask, a.whole, Traced.of(*parts_as(value, a.dtype))))


def side_by_side(values: Sequence[Any], axis: int) -> list[Picked]:
    """With one choice along the axis. The message fails unless they are all as long there."""
    given = [as_traced(each) for each in values]
    choice = first_picked(given).choice
    results = []
    for x in given:
        require(-x.ndim <= axis < x.ndim, VARYING)
        require(isinstance(x, Picked) or x.shape[axis] > 1, VARYING)
        results.append(Picked(aligned(x, x.ndim - axis % x.ndim, choice), axis % x.ndim, choice))
    return results
