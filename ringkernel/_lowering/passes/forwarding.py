"""A pass for loops that write a few elements of an array in each turn, and then read some.

Each read gets the new values from the write itself, and the others from the array as the turn found
it. The writes can then wait for the end of the turn, and be done in place.
"""

from collections.abc import Callable

from .. import graph as g
from ..graph import Node
from ..graph.loops import writes_in
from ..graph.views import under_reshapes
from .rebuild import rebuilt_body, results_after

_FEW = 8  # Elements of a write. A read compares its index with that of each.
_SMALL = 2048  # Elements of an array that is made anew sooner than it is copied and written.


def forward_reads(loop: Node) -> list[Node] | None:
    forwarded, selected = set[Node](), set[Node]()
    for array, writes in writes_in(loop).items():
        late = [read for read, done in writes.readers if done]
        if all(map(_can_be_forwarded, late)):
            forwarded.update(late)
        elif array.size <= _SMALL:
            selected.update(each for each in writes.scatters if each.inputs[1].size == 1)

    def replace(node: Node, now: Callable[[Node], Node]) -> Node | None:
        if node in forwarded:
            return _read(now(node.inputs[0]), now(_index_of(node)), loop.detail[0])
        if node in selected:
            array, index, values = map(now, node.inputs)
            return _after(array, g.reshape(g.iota(array.size), array.shape), node, index, values)
        return None

    return results_after(loop, rebuilt_body(loop, replace)) if forwarded or selected else None


def _index_of(read: Node) -> Node:
    if read.kind == "gather":
        return read.inputs[1]
    return g.as_strided(g.iota(read.inputs[0].size), read.shape, *read.detail)


def _is_same(a: Node, b: Node) -> bool:
    return under_reshapes(a) is under_reshapes(b)


def _can_be_forwarded(read: Node) -> bool:
    if read.kind not in ("gather", "view") or 4 * read.size > read.inputs[0].size:
        return False
    version, index = under_reshapes(read.inputs[0]), _index_of(read)
    while version.kind == "scatter":
        places = version.inputs[1]
        if places.size > _FEW and not (places.shape[0] == 1 and _is_same(places, index)):
            return False
        version = under_reshapes(version.inputs[0])
    return True


def _read(version: Node, index: Node, number: int) -> Node:
    scatters = []
    while (version := under_reshapes(version)).kind == "scatter" and number in version.loops:
        scatters.append(version)
        version = version.inputs[0]
    value = g.gather(version, index)
    for scatter in reversed(scatters):
        value = _after(value, index, scatter, *scatter.inputs[1:])
    return value


def _after(old: Node, index: Node, scatter: Node, places: Node, values: Node) -> Node:
    """The elements at `index`, which were `old`, once the scatter has been done."""

    def combined(new: Node) -> Node:
        return g.apply(scatter.detail, old, new) if scatter.detail else new

    if places.shape[0] == 1 and _is_same(places, index):
        return combined(g.reshape(values, index.shape))
    for n in range(places.size):
        place, value = (g.as_strided(each, (), (), n) for each in (places, values))
        old = g.where(g.apply("equal", index, place), combined(value), old)
    return old
