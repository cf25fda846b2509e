"""A pass that makes a branch of much work that matters only if some condition holds.

A front end works out both sides of an `if`, and then chooses. A branch is a loop on a condition
that takes one turn at the most. Without that turn its results are zeroes, which nothing chooses.
"""

import collections
import functools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeAlias

from .. import graph as g
from ..graph import Node
from ..graph.loops import closed, is_branch, new_loop_number, parts_of, renumbered, turns_of
from ..graph.recurrences import is_recurrence

_Fact: TypeAlias = tuple[Node, bool]  # One bool, and its value.
_Facts: TypeAlias = frozenset[_Fact]
_Where: TypeAlias = tuple[_Fact, Node | None]  # And the loop.

# In cycles.
WORTH_A_BRANCH = 4000
_STAGE, _ELEMENTS_A_CYCLE = 200, 100
# These bound the time that the pass takes.
_MAX_BRANCHES, _MAX_NESTING, _MAX_TRIES, _MAX_FACTS = 16, 3, 8, 16


def make_branches(roots: list[Node], weights: Collection[Node]) -> list[Node]:
    for _ in range(_MAX_BRANCHES if any(map(_one_bool, g.in_order(roots))) else 0):
        survey = _Survey(roots, weights)
        worth = (each for each in survey.regions() if survey.gain(each[1]) >= WORTH_A_BRANCH)
        if not (found := next(worth, None)):
            break
        roots = survey.with_branch(*found)
    return roots


def _one_bool(node: Node) -> Node | None:
    """That which it repeats."""
    while node.size > 1 and node.kind == "view" and node.inputs[0].size == 1:
        node = node.inputs[0]
    return node if node.size == 1 and node.dtype == g.BOOL and not node.is_known else None


def _facts(condition: Node, value: bool) -> _Facts:
    """All that follows if every element of the condition has that value."""
    found, pending = list[_Fact](), [(condition, value)]
    while pending and len(found) < _MAX_FACTS:
        if not (node := _one_bool((fact := pending.pop())[0])):
            continue
        name, value = node.detail if node.kind == "map" else None, fact[1]
        if name == "invert" or g.is_reshape(node):
            pending.append((node.inputs[0], value != (name == "invert")))
            continue
        found.append((node, value))
        if name == ("bitwise_and" if value else "bitwise_or"):
            pending += [(each, value) for each in node.inputs]
    return frozenset(found)


def _is_guarded(node: Node) -> bool:
    """Whether it is `holds | ~guard`, as a check in a branch has it."""
    guard = node.kind == "map" and node.detail == "bitwise_or" and _one_bool(node.inputs[1])
    return bool(guard and guard.kind == "map" and guard.detail == "invert")


def _matters_if(user: Node, place: int) -> _Facts:
    """What holds whenever that input makes a difference to its user."""
    if user.kind == "map" and user.detail == "where" and place:
        return _facts(user.inputs[0], place == 1)
    is_logic = user.kind == "map" and user.detail in ("bitwise_and", "bitwise_or")
    if is_logic and user.dtype == g.BOOL and place != _is_guarded(user):
        return _facts(user.inputs[1 - place], user.detail == "bitwise_and")
    return frozenset()


def _condition_of(branch: Node) -> Node:
    return parts_of(branch)[0][0].inputs[0]


def _passed_on(node: Node) -> Node | None:
    """The earlier node whose value it has, by way of a check or of a loop that only checks it."""
    if node.kind == "check":
        return node.inputs[0]
    if node.kind != "result" or node.detail >= node.inputs[0].detail[2]:
        return None
    carried, following = (some[node.detail] for some in parts_of(node.inputs[0])[:2])
    while following is not carried and (earlier := _passed_on(following)):
        following = earlier
    return carried.inputs[0] if following is carried else None


def _can_branch(fact: _Fact, home: Node | None) -> bool:
    if not home:
        return not fact[0].loops
    return fact[0].loops <= home.loops | {home.detail[0]} and not is_recurrence(home)


def _cycles_of(node: Node) -> int:
    if node.kind == "map":
        return g.FUNCTIONS[node.detail].cycles * (200 + node.size) // 400
    if node.kind in ("reduce", "contract"):
        return _STAGE + node.inputs[0].size // _ELEMENTS_A_CYCLE
    return _STAGE + node.size // _ELEMENTS_A_CYCLE if node.kind in ("scatter", "concatenate") else 0


class _Survey:
    """A node lies in its innermost loop. From outside, a loop stands for all that lies in it."""

    def __init__(self, roots: Sequence[Node], weights: Collection[Node]) -> None:
        self._roots, self._order = roots, g.in_order(roots)
        self._loops = {node.detail[0]: node for node in self._order if node.kind == "loop"}
        self._static = set(weights)
        for node in self._order:
            if node.is_known or (node.inputs and self._static.issuperset(node.inputs)):
                self._static.update([node] * (node.kind != "carried"))

    def _home(self, node: Node) -> Node | None:
        return self._loops[max(node.loops)] if node.loops else None

    def _outward(self, node: Node) -> Iterator[Node]:
        """It, and then the loops around it."""
        yield node
        if home := self._home(node):
            yield from self._outward(home)

    def _needs(self) -> dict[Node, _Facts]:
        """For each node, what holds whenever it matters to the loop that it lies in."""
        needs = dict.fromkeys(self._roots, _Facts())

        def limit(node: Node, facts: _Facts) -> None:
            needs[node] = needs.get(node, facts) & facts

        for check in (node for node in self._order if node.kind == "check"):
            holds = check.inputs[1]
            facts = _facts(holds.inputs[1], False) if _is_guarded(holds) else _Facts()
            for node in self._outward(check):
                before = (fact for fact in facts if fact[0].loops <= node.loops)
                limit(node, _Facts(before if node is not check else ()))
        for loop in filter(is_branch, self._loops.values()):
            limit(_condition_of(loop), _Facts())
        for user in reversed(self._order):
            own = needs.setdefault(user, _Facts())
            for place, node in enumerate(user.inputs):
                if user.kind == "result" and _passed_on(user):
                    limit(parts_of(user.inputs[0])[0][user.detail].inputs[0], _Facts())
                elif self._home(node) is user:
                    limit(node, _Facts())
                elif self._home(node) is self._home(user):
                    limit(node, own | _matters_if(user, place) if len(own) < _MAX_FACTS else own)
                else:
                    beside = (x for x in self._outward(user) if self._home(x) is self._home(node))
                    limit(node, needs[next(beside)])
        return needs

    def regions(self) -> Iterator[tuple[_Fact, set[Node]]]:
        """Nodes of one loop, with all that lie in them, which matter only if a fact holds. The
        costliest come first."""
        needs, found = self._needs(), collections.defaultdict[_Where, set[Node]](set)
        loops = [*filter(is_branch, self._loops.values())]
        for loop in loops:
            needs[loop] -= _facts(_condition_of(loop), True)
        full = {x for x in loops if sum(map(is_branch, self._outward(x))) >= _MAX_NESTING}
        deep = {x for x in self._order if not full.isdisjoint([*self._outward(x)][1:])}
        for node in self._order:
            for around in self._outward(node.inputs[0] if node.kind == "result" else node):
                if around.inputs and around not in self._static and around not in deep:
                    for fact in needs[around]:
                        found[fact, self._home(around)].add(node)
        places = {node: place for place, node in enumerate(self._order)}
        cycles = {where: self._cycles(nodes, where[1]) for where, nodes in found.items()}
        likely = sorted(
            (where for where in found if cycles[where] >= WORTH_A_BRANCH and _can_branch(*where)),
            key=lambda where: (-cycles[where], -places[where[0][0]], where[0][1]),
        )
        for fact, home in likely[:_MAX_TRIES]:
            yield from ((fact, region) for region in self._layers(found[fact, home]))

    def _layers(self, nodes: set[Node]) -> Iterator[set[Node]]:
        """Parts that can each be one branch: none needs an outside node that needs it, and none is
        needed by the other parts, which might take its zeroes for an index or a guard."""
        depths, layers = dict[Node, int](), collections.defaultdict(set)
        for node in self._order:
            below = (depths[x] + (x in nodes and node not in nodes) for x in node.inputs)
            depths[node] = max(below, default=0)
        for node in filter(nodes.__contains__, self._order):
            layers[depths[[x for x in self._outward(node) if x in nodes][-1]]].add(node)
        for layer in layers.values():
            layer.difference_update(g.in_order(nodes - layer, lambda node: node not in nodes))
            yield {x for x in layer if x.kind != "result" or x.inputs[0] in layer}

    @functools.cached_property
    def _users(self) -> dict[Node, list[Node]]:
        users = collections.defaultdict(list)
        for user in self._order:
            for node in user.inputs:
                users[node].append(user)
        return users

    def _results(self, region: set[Node]) -> list[Node]:
        """Those that are used outside. Views that save no room are dropped from the region."""
        results = []
        for node in reversed(self._order):
            if node in region and (node in self._roots or not region >= {*self._users[node]}):
                if node.kind == "view" and node.size >= node.inputs[0].size:
                    region.remove(node)
                else:
                    results.append(node)
        return results

    def _cycles(self, nodes: Iterable[Node], home: Node | None) -> int:
        """In one turn of that loop."""
        return sum(map(self._all_cycles.__getitem__, nodes)) // self._turns_in(home)

    def _turns_in(self, loop: Node | None) -> int:
        return math.prod(map(turns_of, self._outward(loop))) if loop else 1

    @functools.cached_property
    def _all_cycles(self) -> dict[Node, int]:
        return {node: _cycles_of(node) * self._turns_in(self._home(node)) for node in self._order}

    def gain(self, region: set[Node]) -> int:
        if not (results := self._results(region)):
            return 0
        copying = 4 * sum(each.size for each in results) // _ELEMENTS_A_CYCLE
        return self._cycles(region, self._home(results[0])) - copying

    def with_branch(self, fact: _Fact, region: set[Node]) -> list[Node]:
        results = self._results(region)
        number, owned = new_loop_number(), sorted(x.detail[0] for x in region if x.kind == "loop")
        numbers = {old: new_loop_number() for old in owned}
        step, new = Node("step", (), (), g.INT32, number), dict[Node, Node]()

        @functools.cache
        def inside(node: Node) -> Node:
            if node in region or node in self._static:
                return new[node]
            if node.kind == "view":
                return node.with_inputs([inside(node.inputs[0])])
            return Node("within", (new[node], step), node.shape, node.dtype)

        def first(result: Node) -> Node:
            while result in region and (earlier := _passed_on(result)):
                result = earlier
            return g.full(result.shape, 0, result.dtype) if result in region else new[result]

        for node in g.in_order(results):
            if node not in region:
                new[node] = node
                continue
            detail = renumbered(node.kind, node.detail, numbers)
            with g.located(node.where):
                inputs = map(inside, node.inputs)
                new[node] = Node(node.kind, inputs, node.shape, node.dtype, detail)
        with g.located(fact[0].where):
            condition = g.reshape(fact[0] if fact[1] else g.apply("invert", fact[0]), ())
            pairs = [(condition, g.constant(False)), *((first(x), new[x]) for x in results)]
            nexts = {Node("carried", [x], x.shape, x.dtype, number): y for x, y in pairs}
            outside = dict(zip(results, closed(step, 0, nexts, ())[1:], strict=True))
        for node in self._order:
            if node not in region:
                outside[node] = node.with_inputs(outside[each] for each in node.inputs)
        return [outside[root] for root in self._roots]
