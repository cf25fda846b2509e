"""Picked: `x[mask]` or `x[:n]`, kept as the whole of `x` and the choice among its elements."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from ....._core.code import RefusalError, require
from ....._core.types import DType
from .... import graph as g
from ....arrays.elementwise import clip
from ....arrays.indexing import pick
from ....arrays.scans import cumsum
from ....arrays.shapes import along, positions
from ....graph import INT32, Node
from ..traced import Traced, name_of
from ..traced.integers import form_of
from ..traced.table import Overriding, Rule, bound
from .mirror import each_part
from .subscripts import VARYING, Choice

PICKED_RULES: dict[Any, Rule] = {}


class Lazy(Overriding, Traced):
    """An array that no layout describes. Only its own rules can look inside."""

    __slots__ = ("whole",)

    def __init__(self, whole: Traced) -> None:
        self.whole, self.memory, self.kind = whole, whole.memory, "array"

    def _refuse(self) -> NoReturn:
        raise NotImplementedError

    layout = stored = parts = property(lambda self: self._refuse())  # type: ignore[assignment]

    @property
    def dtype(self) -> DType:
        return self.whole.dtype


class Picked(Lazy):
    __slots__ = ("axis", "choice")

    def __init__(self, whole: Traced, axis: int, choice: Choice) -> None:
        super().__init__(whole)
        self.axis, self.choice = axis, choice

    def _refuse(self) -> NoReturn:
        raise RefusalError(VARYING)

    @property
    def ndim(self) -> int:
        return self.whole.ndim

    @property
    def size(self) -> Any:
        return self.count * (self.whole.size // max(self.choice.mask.size, 1))

    @property
    def count(self) -> Traced:
        return Traced.of(g.cast(self.choice.count(), g.INT64), kind="python")

    @property
    def mask(self) -> Traced:
        """It broadcasts to the whole."""
        return Traced.of(along(self.choice.mask, self.axis, self.ndim))

    def answer(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        require(function in PICKED_RULES, f"{name_of(function)} cannot be compiled here: {VARYING}")
        bound(function, PICKED_RULES[function], args, kwargs)
        return PICKED_RULES[function](*args, **kwargs)

    def __repr__(self) -> str:
        return f"a part of {self.whole}"


def ranks_of(choice: Choice) -> Node:
    """For each element, how many chosen ones come before it."""
    if choice.span:
        return g.subtract(g.iota(choice.mask.size), choice.span[0])
    return cumsum(g.cast(choice.mask, INT32), 0, exclusive=True)


def spread(x: Traced, axis: int, start: Node, count: Node, choice: Choice) -> Traced:
    """`count` elements of `x` from `start` on, moved to the places of the chosen ones."""
    holds = g.apply("equal", count, choice.count())
    start = g.check(start, holds, "two arrays whose lengths depend on the data do not fit")
    places = clip(g.add(ranks_of(choice), start), 0, x.shape[axis] - 1)
    coordinates = [positions(x.shape, each) for each in range(x.ndim)]
    coordinates[axis] = along(places, axis, x.ndim)
    return Traced.of(*each_part(pick, x, coordinates))


def aligned(value: Any, from_end: int, choice: Choice) -> Any:
    """What broadcasts to a whole as `value` does to its part, which is along axis `-from_end`."""
    if isinstance(value, Picked):
        require(value.ndim - value.axis == from_end, VARYING)
        if form_of(value.choice.mask) == form_of(choice.mask):
            return value.whole
        if (span := value.choice.span) is None:
            raise RefusalError(
                "these were picked by different masks: name the mask, and use it for both"
            )
        return spread(value.whole, value.axis, span[0], value.choice.count(), choice)
    shape = getattr(value, "shape", ())
    if len(shape) < from_end or shape[-from_end] == 1:
        return value
    count = g.constant(shape[-from_end], INT32)
    return spread(value, len(shape) - from_end, g.constant(0, INT32), count, choice)
