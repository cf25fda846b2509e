"""A pass for loops that fill an array, as with `y[i] = 0.9 * y[i - 1] + x[i]`.

Where the places of all writes and reads are known, the array need not be carried. What is written
is stacked, and put in its places after the loop. What is read again is carried for a few turns.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._core.convert import Array
from .. import graph as g
from ..graph import Node
from ..graph.loops import Writes, closed, parts_of, writes_in
from .rebuild import rebuilt_body
from .vectorising import at_every_turn

_MAX_DELAY = 8  # In turns.


class _Target(NamedTuple):
    """Places that are written in one turn only, and by these scatters only."""

    at: Node  # With a first axis for the turns.
    places: Array  # A row for each turn.
    scatters: list[Node]


class _Source(NamedTuple):
    """A read gets what this scatter wrote so many turns ago, or else the array's first values."""

    first: Node  # The array before the loop.
    at: Node  # The read's index, with a first axis for the turns.
    scatter: Node | None = None
    delay: int = 0


def stack_writes(loop: Node) -> list[Node] | None:
    targets, sources = dict[Node, list[_Target]](), dict[Node, _Source]()
    for array, writes in writes_in(loop).items() if loop.detail[1] else ():
        own = _targets(loop, writes)
        if own and (found := _sources(loop, array.inputs[0], writes, own)) is not None:
            targets[array], sources = own, sources | found
    if not targets:
        return None
    delayed = dict[Node, Node]()  # Each with its next value.

    def replace(read: Node, now: Callable[[Node], Node]) -> Node | None:
        if read not in sources:
            return None
        array, index, scatter, delay = sources[read]
        if scatter is None:
            return g.gather(array, read.inputs[1])
        value = scatter.inputs[2]
        if not delay:
            return g.reshape(now(value), read.shape)
        for turn in reversed(range(delay)):
            first = g.reshape(g.gather(array, g.select(index, 0, turn)), value.shape)
            held = Node("carried", [first], value.shape, value.dtype, loop.detail[0])
            delayed[held], value = value, held
        return g.reshape(value, read.shape)

    now, (carried, following, stacked) = rebuilt_body(loop, replace), parts_of(loop)
    kept = {x: y for x, y in zip(carried, following, strict=True) if x not in targets}
    written = [each.scatters[-1].inputs[2] for own in targets.values() for each in own]
    nexts = {x: now(y) for x, y in (kept | delayed).items()}
    results = closed(loop.inputs[0], loop.detail[1], nexts, [*map(now, (*written, *stacked))])
    last, stacks = dict(zip(nexts, results, strict=False)), iter(results[len(nexts) :])
    for array, own in targets.items():
        last[array] = array.inputs[0]
        for target in own:
            last[array] = _filled(last[array], target, next(stacks))
    return [*(last[each] for each in carried), *stacks]


def _known_at_every_turn(loop: Node, index: Node) -> Node | None:
    found = at_every_turn(loop, [index])
    return found[0] if found and found[0].is_known else None


def _places(index: Node) -> Array:
    return g.evaluate([index], {})[0].reshape(index.shape[0], -1)


def _targets(loop: Node, writes: Writes) -> list[_Target] | None:
    found = dict[bytes, _Target]()
    for scatter in writes.scatters:
        if scatter.detail or not (index := _known_at_every_turn(loop, scatter.inputs[1])):
            return None
        places = _places(index)
        found.setdefault(places.tobytes(), _Target(index, places, [])).scatters.append(scatter)
    every = np.concatenate([each.places.ravel() for each in found.values()])
    return list(found.values()) if len(np.unique(every)) == every.size else None


def _sources(
    loop: Node, first: Node, writes: Writes, targets: Sequence[_Target]
) -> dict[Node, _Source] | None:
    count, turns, found = len(writes.scatters), np.arange(loop.detail[1])[:, None], {}
    written_at = np.full(writes.scatters[0].size, np.iinfo("i8").max)  # In scatters done before.
    for target in targets:
        written_at[target.places] = turns * count + writes.scatters.index(target.scatters[0])
    for read, done in writes.readers:
        if read.kind != "gather" or not (index := _known_at_every_turn(loop, read.inputs[1])):
            return None
        places = _places(index)
        is_new = (written_at[places] < turns * count + done).any(1)
        if not is_new.any():
            found[read] = _Source(first, index)
            continue
        delay = int(is_new.argmax())
        alike = (x for x in targets if np.array_equal(places[delay:], x.places[: -delay or None]))
        if delay > _MAX_DELAY or not (source := next(alike, None)):
            return None
        before = [each for each in source.scatters if delay or each in writes.scatters[:done]]
        found[read] = _Source(first, index, before[-1], delay)
    return found


def _filled(array: Node, target: _Target, values: Node) -> Node:
    places = target.places.ravel()
    if (np.diff(places) != 1).any():
        return g.scatter(array, g.reshape(target.at, (1, -1)), g.reshape(values, (1, -1)))
    flat, start = g.reshape(array, (-1,)), int(places[0])
    before, after = g.slice_along(flat, 0, 0, start), g.slice_along(flat, 0, start + places.size)
    return g.reshape(g.concatenate([before, g.reshape(values, (-1,)), after], 0), array.shape)
