"""Takes an index apart: into the view that its basic part gives, and the arrays that follow."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ....._core.code import RefusalError, require
from .... import graph as g
from ....arrays.elementwise import both, clip, either
from ....arrays.shapes import positions
from ....graph import INT32, INT64, Node, Shape
from ..traced import (
    Traced,
    as_traced,
    ask,
    bounds_of,
    current_hooks,
    fixed,
    has_traced,
    with_bounds,
)
from ..traced.integers import difference, is_within, narrowed
from ..traced.layouts import Layout, Shift
from ..traced.numbers import cast

VARYING = (
    "the length of this array depends on the data, so it can be reduced or assigned to a like "
    "part, but not kept, returned or reshaped: keep the whole with `np.where(mask, x, 0)`, where "
    "the mask for `x[:n]` is `np.arange(len(x)) < n`"
)


class Choice(NamedTuple):
    """Some of the elements along an axis. Only the run tells how many."""

    mask: Node
    span: tuple[Node, Node] | None = None  # For a slice, as int32: its start and its stop.
    refusal: str = VARYING  # Of what needs its length when compiling.

    @classmethod
    def between(cls, start: Node, stop: Node, length: int) -> "Choice":
        places = g.iota(length)
        tests = g.apply("less_equal", start, places), g.apply("less", places, stop)
        is_first, is_last = g.known(start) == 0, g.known(stop) == length
        return cls(tests[1] if is_first else tests[0] if is_last else both(*tests), (start, stop))

    def length(self) -> Node:
        if self.span:
            return g.apply("maximum", g.subtract(*self.span[::-1]), 0)
        return g.reduce("add", g.cast(self.mask, INT32))


class Subscript(NamedTuple):
    view: Traced  # It has the whole of each axis that an array, a mask or a choice indexes.
    arrays: dict[int, Node]  # For axes of the view, as int32 in bounds.
    place: int  # Among the result's axes, of those that the arrays or the choice give.
    choice: tuple[int, Choice] | None  # With the first axis of the view that it spans.
    model: Any  # What NumPy gives, with a length of one for a choice.
    is_view: bool
    spans: dict[int, Choice]  # By axis of the view, if there are several choices.

    def coordinates(self) -> tuple[list[Node], range]:
        """In the view, of each element of the result, and the axes that the arrays give."""
        shape: Shape = np.shape(self.model)
        whole = [axis for axis in range(self.view.ndim) if axis not in self.arrays]
        count, ones = len(shape) - len(whole), [1] * (len(whole) - self.place)
        found = {axis: g.reshape(x, (*x.shape, *ones)) for axis, x in self.arrays.items()}
        for place, axis in enumerate(whole):
            found[axis] = positions(shape, place if place < self.place else place + count)
        return [found[axis] for axis in sorted(found)], range(self.place, self.place + count)


def in_bounds(index: Any, length: int, *, wraps: bool = True) -> Node:
    """As int32. The message fails for a stray one, unless it can be shown that there is none."""
    if not has_traced(index):
        values = np.asarray(index)
        require(
            not values.size or -length * wraps <= values.min() <= values.max() < length,
            f"an index is out of bounds for a length of {length:,}",
        )
        places = as_traced(np.asarray(values.astype(INT64) % max(length, 1), INT32))
        return with_bounds(places, 0, length - 1).node
    node = as_traced(index).node
    if not node.size:
        return cast(node, INT32)
    low, high = bounds_of(node)
    if not is_within((low, high), (-length * wraps, length - 1)):
        return g.checked_index(node, length, wraps=wraps and low < 0)
    node = narrowed(node)
    if low >= 0:
        return node
    wrapped = g.add(node, length)
    return wrapped if high < 0 else g.where(g.apply("less", node, 0), wrapped, node)


def if_fixed(value: Any, why: str) -> Any:
    """Its concrete value, or None if the data decide."""
    try:
        return fixed(value, why)
    except RefusalError:
        return None


def _known(value: Any) -> Any:
    is_known = isinstance(value, Traced) and all(part.is_known for part in value.parts)
    return fixed(value) if is_known else value


def _item(value: Any) -> Any:
    if value is None or value is Ellipsis:
        return value
    if isinstance(value, slice):
        step = fixed(value.step, "the step of a slice")
        return slice(_known(value.start), _known(value.stop), step)
    if isinstance(value, Traced) or has_traced(value):
        return _known(as_traced(value))
    if isinstance(value, list | tuple | range):
        return np.asarray(value) if np.size(value) else np.asarray(value, INT64)
    return value


def _is_mask(item: Any) -> bool:
    return isinstance(item, bool) or getattr(item, "dtype", None) == g.BOOL


def _is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) or (isinstance(item, Traced) and item.kind == "array")


def _width(item: Any) -> int:
    """How many axes it indexes."""
    if item is None or item is Ellipsis:
        return 0
    return int(getattr(item, "ndim", 0)) if _is_mask(item) else 1


def _integer(value: Any) -> Node:
    ask(operator.index, value)
    return (
        cast(as_traced(value).node, INT64)
        if isinstance(value, Traced)
        else g.constant(value, INT64)
    )


def distance(start: Any, stop: Any, why: str | None = None) -> int | None:
    """`stop - start` if it is constant. With a reason, values that can be fixed count as such."""
    total = 0
    for term, factor in difference(_integer(stop), _integer(start)).items():
        try:
            if term and why is None:
                return None
            for node in term:
                factor *= int(current_hooks().fix(node, str(why)).item())
        except RefusalError:
            return None
        total += factor
    return total


def _window(start: Node, width: int, length: int) -> Node:
    """As int32, the start of `[start : start + width]`, which must not be clipped."""
    low, high = bounds_of(start)
    if is_within((low, high), (0, length - width)):
        return narrowed(start)
    holds = both(g.apply("less_equal", 0, start), g.apply("less_equal", start, length - width))
    first = cast(start, INT32)
    if low < -width:
        from_end = both(g.apply("less_equal", -length, start), g.apply("less", start, -width))
        holds, first = either(holds, from_end), g.where(from_end, g.add(first, length), first)
    problem = (
        f"a slice of {width:,} reaches outside a length of {length:,}; if it may be shorter, "
        "say so with `min` and `max` in its ends"
    )
    return g.check(g.where(holds, first, 0), holds, problem)


def _clipped(end: Any, default: int, length: int) -> Node:
    if not isinstance(end, Traced):
        return g.constant(default if end is None else slice(end).indices(length)[1], INT32)
    node = _integer(end)
    if is_within(bounds_of(node), (0, length)):
        return narrowed(node)
    if bounds_of(node)[0] < 0:
        node = g.where(g.apply("less", node, 0), g.add(node, length), node)
    return cast(clip(node, 0, length), INT32)


def width_of(item: slice) -> int | None:
    """How far apart its ends are, if the data move both of them alike."""
    if not isinstance(item.start, Traced) or not isinstance(item.stop, Traced):
        return None
    why, ends = "the length of a slice", (item.start, item.stop)[:: -1 if _is_backward(item) else 1]
    if (width := distance(ends[0], ends[1])) is not None or if_fixed(item, why) is not None:
        return width
    return distance(ends[0], ends[1], why)


def _is_backward(item: slice) -> bool:
    return item.step is not None and item.step < 0


class _Resolved(NamedTuple):
    static: slice
    shift: Node | None = None  # How far the run moves it, which is less than the extent.
    extent: int = 0
    choice: Choice | None = None  # Among its elements.


def _resolved(item: slice, length: int) -> _Resolved:
    start, stop, step = item.start, item.stop, item.step
    if not has_traced((start, stop)):
        return _Resolved(item)
    ask(operator.getitem, (), slice(None, None, step))
    width = width_of(item)
    if width is None and (static := if_fixed(item, "the length of a slice")) is not None:
        return _Resolved(static)
    if width is not None and 0 < width <= length:
        first, static = _integer(start), slice(0, width, step)
        if _is_backward(item):
            first, static = g.add(_integer(stop), 1), slice(width - 1, None, step)
            if bounds_of(first)[0] <= 0:  # A stop of -1 is at the other end.
                first = g.where(g.apply("equal", first, 0), length, first)
        return _Resolved(static, _window(first, width, length), length - width + 1)
    if not _is_backward(item) and not isinstance(stop, Traced):
        low, high = bounds_of(_integer(start))
        counts = {len(range(length)[each:stop:step]) for each in (low, high)}
        if low >= 0 and len(counts) == 1 and (count := min(counts)):
            static = slice(0, (count - 1) * (step or 1) + 1, step)
            return _Resolved(static, narrowed(_integer(start)), high + 1)
    if _is_backward(item):  # In the reversed axis, `~n` is the place of `n`.
        start, stop = (None if end is None else _inverted(end) for end in (start, stop))
    choice = Choice.between(_clipped(start, 0, length), _clipped(stop, length, length), length)
    if choice.span and abs(step or 1) > 1:
        phase = g.apply("remainder", g.subtract(g.iota(length), choice.span[0]), abs(int(step)))
        choice = Choice(both(choice.mask, g.apply("equal", phase, 0)))
    return _Resolved(slice(None, None, -1 if _is_backward(item) else 1), choice=choice)


def _inverted(end: Any) -> Any:
    if isinstance(end, Traced):
        return Traced.of(g.subtract(-1, _integer(end)))
    return ~operator.index(end)


def unclipped(item: slice, length: int) -> tuple[slice, slice]:
    """For a moving slice that may reach outside: one that does not, and the part of that."""
    width = width_of(item) if fixed(item.step, "the step of a slice") is None else None
    if width is None or not 0 < width <= length:
        return item, slice(None)
    if is_within(bounds_of(_integer(item.start)), (0, length - width)):
        return item, slice(None)
    ends = [_clipped(end, 0, length) for end in (item.start, item.stop)]
    first = g.apply("minimum", ends[0], length - width)
    start, stop = (Traced.of(clip(g.subtract(end, first), 0, width)) for end in ends)
    return slice(Traced.of(first), Traced.of(g.add(first, width))), slice(start, stop)


def subscript(x: Traced, index: Any, *, fixes_masks: bool = True) -> Subscript:
    items = [_item(each) for each in (index if isinstance(index, tuple) else (index,))]
    has_arrays = sum(_is_array(each) and each.ndim > 0 for each in items)
    for place, item in enumerate(items):
        if _is_mask(item):
            require(_width(item), "a single bool cannot be an index: use `if` or int() on it")
            mask = if_fixed(item, "a mask") if fixes_masks or has_arrays > 1 else None
            items[place] = item if mask is None else mask
    # NumPy finds what is wrong with it, before anything relies on that.
    ask(
        operator.getitem,
        x,
        tuple(slice(0, 1) if isinstance(n, slice) else _sample(n) for n in items),
    )
    return _Walk(x, items).subscript()


def _sample(item: Any) -> Any:
    if isinstance(item, Traced) and _is_mask(item):
        return np.arange(item.size).reshape(item.shape) == 0
    return item


class _Walk:
    def __init__(self, x: Traced, items: list[Any]) -> None:
        self._x, self._items = x, items
        self._axes = list(zip(x.shape, x.layout.strides, strict=True))  # Those still to come.
        self._kept: list[tuple[int, int]] = []
        self._offset, self._shifts = x.layout.offset, list(x.layout.shifts)
        self._arrays: dict[int, Node] = {}
        self._choices: list[tuple[int, Choice]] = []
        self._is_sliced = False  # Whether a choice is a slice's.

    def subscript(self) -> Subscript:
        samples, advanced = [], []
        for place, item in enumerate(self._items):
            if item is not None and item is not Ellipsis and not isinstance(item, slice):
                advanced.append((place, len(self._kept)))
            samples.append(self._take(item))
        kept = [*self._kept, *self._axes]
        shape, strides = (tuple(each[side] for each in kept) for side in (0, 1))
        view = self._x.viewed(Layout(shape, strides, self._offset, tuple(self._shifts)))
        model = ask(operator.getitem, self._x, tuple(samples))
        are_adjacent = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
        place = advanced[0][1] if are_adjacent else 0
        spans = dict(self._choices) if self._choices[1:] else {}
        require(all(each.span for each in spans.values()), VARYING)
        require(not self._choices or not self._arrays, VARYING)
        choice = self._choices[0] if self._choices else None
        is_view = isinstance(model, np.ndarray) and not any(map(_is_array, self._items))
        place = choice[0] if choice and self._is_sliced else place
        return Subscript(view, self._arrays, place, choice, model, is_view, spans)

    def _take(self, item: Any) -> Any:
        """Returns what stands for it when NumPy is asked."""
        if item is None:
            self._kept.append((1, 0))
        elif item is Ellipsis:
            self._keep(self._x.ndim - sum(map(_width, self._items)))
        elif isinstance(item, slice):
            return self._take_slice(item)
        elif _is_mask(item) and isinstance(item, Traced):
            self._choices.append((len(self._kept), Choice(item.node)))
            self._keep(item.ndim)
        elif _is_array(item) and item.ndim:
            for each in np.nonzero(item) if _is_mask(item) else (item,):
                self._arrays[len(self._kept)] = in_bounds(each, self._axes[0][0])
                self._keep(1)
        else:
            length, stride = self._axes.pop(0)
            if isinstance(item, Traced):
                self._shift(in_bounds(item, length), stride, length)
            else:
                self._offset += operator.index(item) % length * stride
        return _sample(item)

    def _take_slice(self, item: slice) -> slice:
        length, stride = self._axes[0]
        static, start, extent, choice = _resolved(item, length)
        if choice:
            self._choices.append((len(self._kept), choice))
            self._is_sliced = True
        picked = ask(operator.getitem, range(length), static)
        self._axes[0] = (len(picked), stride * picked.step)
        self._offset += picked.start * stride if picked else 0
        self._keep(1)
        if start is not None:
            self._shift(start, stride, extent)
        return slice(0, 1) if choice else static

    def _shift(self, count: Node, stride: int, extent: int) -> None:
        if stride:
            self._shifts.append(Shift(count, stride, extent))

    def _keep(self, count: int) -> None:
        self._kept += self._axes[:count]
        del self._axes[:count]
