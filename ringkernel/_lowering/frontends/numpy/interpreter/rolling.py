"""Makes one loop of the graph out of the user's.

What a turn changes is found by following it. It is followed again, with those things carried, until
nothing new turns up.
"""

import collections
import contextlib
import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from ....._core.code import RefusalError, require
from .... import graph as g
from ....graph import Node
from ..traced import Memory, Traced, with_bounds
from .aliases import Doubt
from .carrying import Carrier, Constant, Form, Leaf, settles
from .conditions import FALSE, all_of
from .heap import contents_of
from .merging import options_of
from .operations import Exits, Operations, as_bool
from .paths import Meeting
from .problems import AlreadyReportedError, Problem
from .values import UNBOUND, Either, Names, described, is_same

CHEAP_OPERATIONS = 128  # In all its turns. Unrolled, so few cost less than a loop's barriers.
_MAX_ROUNDS, _MAX_OPTIONS, _MAX_STACKED = 16, 6, 16384
_SHARED = (
    "this writes to an array that, after some turns of a loop, another name or attribute may refer "
    "to as well; give each its own, by assigning a `.copy()`"
)


class Exit(enum.IntEnum):
    END = 0
    BREAK = 1
    RETURN = 2


class Loop(NamedTuple):
    key: Hashable
    length: int | None  # In turns, if it is known.
    most: int  # Turns.
    goes_on: Callable[[Any], Node]  # Whether there is a turn of this number.
    turn: Callable[[Any], None]


class UnfitError(Exception):
    """The loop cannot or should not be rolled from this turn on."""

    def __init__(self, problems: Sequence[Problem] = (), *, is_unsettled: bool = False) -> None:
        self.problems, self.is_unsettled = problems, is_unsettled


class _AgainError(Exception):
    pass


@dataclass(eq=False)
class _Spot:
    """A name, an attribute or an entry that turns assign to."""

    holder: Any
    key: Any
    first: Any
    form: Form = field(default_factory=list)


@dataclass
class _Sharing:
    """Which of the carried arrays may be each other, or memory from before the loop."""

    pairs: set[tuple[Leaf, Leaf | Memory]] = field(default_factory=set)

    def doubts(self, arrays: dict[Leaf, Traced], key: Hashable) -> list[Doubt]:
        return [
            Doubt(arrays[a].memory, arrays[b].memory if isinstance(b, Leaf) else b, _SHARED, key)
            for a, b in self.pairs
        ]


class Roller:
    def __init__(
        self, machine: Operations, loop: Loop, done: int, *, may_peel: bool, may_unroll: bool
    ) -> None:
        self._machine, self._loop, self._done = machine, loop, done
        self._may_peel, self._may_unroll = may_peel, may_unroll
        self._heap, self._aliases = machine.heap, machine.aliases
        self._status = Names(exit=int(Exit.END), result=UNBOUND)
        self._start = machine.meeting()
        self._carrier = Carrier(self._heap, self._start.mark.time, self._aliases.is_disordered)
        self._turns = loop.length and loop.length - done  # None once a turn may leave the loop.
        self._rounds = 0
        self._memories: list[Memory] = []
        self._spots: dict[tuple[int, Any], _Spot] = {}
        self._lists: dict[int, tuple[list[Any], list[Form]]] = {}  # Those that turns append to.
        self._sharing = _Sharing()
        # What the last round found.
        self._left_sharing = _Sharing()
        self._rows_share: set[Leaf | Memory] = set()
        self._endings: dict[Exit, dict[_Spot, set[int | None]]] = {}
        self._effects: list[g.Effect] = []
        self._has_checks = False

    def roll(self) -> None:
        """The first of the remaining turns is known to happen."""
        for self._rounds in range(1, _MAX_ROUNDS):
            with contextlib.suppress(_AgainError):
                with self._on_trial():
                    carried, stacked = self._build()
                self._finish(iter(carried), iter(stacked))
                return
        raise UnfitError(
            [self._machine.problem("the values in this loop never settle to one form")]
        )

    @contextlib.contextmanager
    def _on_trial(self) -> Iterator[None]:
        machine, checks = self._machine, self._machine.checks
        before = checks.passed, checks.loops, machine.exits, machine.unrollable, machine.away
        effects, problems = machine.effects, machine.problems
        machine.effects, machine.problems = [], []
        try:
            yield
        except RefusalError as error:
            raise UnfitError([*machine.problems, machine.problem(error)]) from None
        except AlreadyReportedError:
            raise UnfitError(machine.problems) from None
        finally:
            checks.passed, checks.loops, machine.exits, machine.unrollable, machine.away = before
            machine.effects, machine.problems = effects, problems
            machine.go_back_to(self._start)

    def _build(self) -> tuple[list[Node], list[Node]]:
        machine, arrays = self._machine, list[tuple[Leaf, Traced]]()
        is_sound = machine.nothing_failed()
        first = [machine.checks.passed, is_sound]
        first += self._packed([spot.first for spot in self._spots.values()], arrays)
        self._sharing.pairs |= self._shared(arrays)
        if turns := self._turns:

            def body(step: Node, carried: list[Node]) -> tuple[list[Node], list[Node]]:
                with_bounds(Traced.of(step), 0, turns - 1)
                return self._turn(step, carried)[1:]

            return g.loop(turns, first, body)

        def while_body(carried: list[Node]) -> list[Node]:
            goes_on, step, *rest = carried
            with_bounds(Traced.of(step), 0, max(self._loop.most - self._done - 1, 0))
            machine.position = machine.position.under(goes_on)
            more, following, _ = self._turn(step, rest)
            # A failed check leaves values that mean nothing, on which it might never end.
            return [all_of(more, following[1]), g.add(step, 1), *following]

        zero = g.constant(0, g.INT32 if self._loop.most < 2**31 else g.INT64)
        goes_on = all_of(machine.position.guard, is_sound)
        return g.while_loop([goes_on, zero, *first], while_body)[2:], []

    def _packed(self, values: list[Any], arrays: list[tuple[Leaf, Traced]]) -> list[Node]:
        self._carrier.start_packing()
        nodes = [part for memory in self._memories for part in memory.parts]
        for spot, value in zip(self._spots.values(), values, strict=True):
            nodes += self._carrier.pack(spot.form, value, arrays)
        return nodes

    def _install(self, nodes: Iterator[Node], sharing: _Sharing) -> dict[Leaf, Traced]:
        arrays: dict[Leaf, Traced] = {}
        for memory in self._memories:
            self._heap.replace(memory, tuple(next(nodes) for _ in memory.parts))
        for spot in self._spots.values():
            self._heap.store(spot.holder, spot.key, self._carrier.unpack(spot.form, nodes, arrays))
        self._aliases.relations += sharing.doubts(arrays, self._loop.key)
        self._aliases.disordered |= {x.memory for leaf, x in arrays.items() if leaf.is_disordered}
        return arrays

    def _shared(self, arrays: list[tuple[Leaf, Traced]]) -> set[tuple[Leaf, Leaf | Memory]]:
        pairs: set[tuple[Leaf, Leaf | Memory]] = {
            (leaf, memory)
            for leaf, x in arrays
            for memory in self._aliases.reach(x.memory)
            if self._is_old(memory)
        }
        for (a, x), (b, y) in itertools.combinations(arrays, 2):
            if a is not b and self._aliases.may_share(x, y):
                pairs.add((a, b))
        return pairs

    def _is_old(self, holder: Any) -> bool:
        return self._heap.born(holder) < self._start.mark.time

    def _turn(self, step: Node, carried: list[Node]) -> tuple[Node, list[Node], list[Node]]:
        """Whether there is another, the next carried values, and those to stack."""
        machine, checks = self._machine, self._machine.checks
        passed, is_sound, *rest = carried
        checks.passed, checks.loops = passed, checks.loops | {step.detail}
        machine.soundness[passed] = is_sound
        machine.unrollable |= {step.detail} if self._may_unroll else set()
        arrays = self._install(iter(rest), self._sharing)
        for key in self._lists:
            flaw = RefusalError("this list is read in the loop that fills it; fill an array")
            self._heap.store(self._heap.flaws, key, flaw)
        written, self._aliases.written = self._aliases.written, set()
        meeting, operations = machine.meeting(), machine.operations
        found = {spot: spot.holder[spot.key] for spot in self._spots.values()}
        try:
            more, exits = self._follow(step, meeting)
        finally:
            written_here = self._aliases.written
            self._aliases.written = written | written_here
        if machine.problems:
            raise UnfitError(machine.problems)
        if self._rounds == 1 and self._is_cheap(machine.operations - operations, more):
            raise UnfitError

        self._carrier.has_widened = False
        is_new = self._discover(meeting)
        if self._turns and set(exits) != {Exit.END}:
            self._turns, is_new = None, True
        values = [_entry(spot.holder, spot.key) for spot in self._spots.values()]
        self._widen(values)
        if is_new or self._carrier.has_widened:
            raise _AgainError
        left: list[tuple[Leaf, Traced]] = []
        following = [checks.passed, machine.nothing_failed(), *self._packed(values, left)]
        self._left_sharing = _Sharing(self._shared(left))
        if not self._left_sharing.pairs <= self._sharing.pairs:
            self._sharing.pairs |= self._left_sharing.pairs
            raise _AgainError
        self._note_endings(meeting, exits, found)
        self._has_checks = checks.passed is not passed
        return more, following, [*self._rows(arrays, left, written_here), *self._stacked_effects()]

    def _follow(self, step: Node, meeting: Meeting) -> tuple[Node, list[Exit]]:
        machine, exits = self._machine, list[Exit]()
        index = Traced.of(g.cast(step, g.INT64), kind="python")
        index = machine.operate("add", index, self._done) if self._done else index

        def leave(how: Exit, result: Any = UNBOUND) -> NoReturn:
            self._heap.replace(self._status, {"exit": int(how), "result": result})
            exits.append(how)
            machine.leave_for(meeting, False)

        def run() -> Any:
            self._loop.turn(index)
            more = FALSE if self._turns else self._loop.goes_on(machine.operate("add", index, 1))
            exits.append(Exit.END)
            return as_bool(more)

        machine.exits = Exits(
            functools.partial(leave, Exit.RETURN), functools.partial(leave, Exit.BREAK)
        )
        machine.follow_to(meeting, run)
        if Exit.END not in exits:  # Peeling the one turn leaves no loop.
            raise UnfitError(machine.problems, is_unsettled=not machine.problems)
        return machine.truth(machine.join(meeting)), exits

    def _is_cheap(self, operations: int, more: Node) -> bool:
        if self._loop.length is None:  # Counting the turns takes an operation or two.
            return (
                self._may_unroll and more.kind == "constant" and operations <= 1 + bool(self._done)
            )
        return (
            self._may_unroll and operations * (self._loop.length - self._done) <= CHEAP_OPERATIONS
        )

    def _discover(self, meeting: Meeting) -> bool:
        """Whether the turn changed anything that is not yet carried."""
        count = len(self._memories), len(self._spots), len(self._lists)
        for holder, before in self._heap.contents_at(meeting.mark).values():
            if holder is self._heap.flaws:
                for key in holder.keys() - before.keys():
                    if self._is_old(self._heap.container_with(key)):
                        raise holder[key]
            elif self._is_old(holder):
                self._discover_in(holder, before, contents_of(holder))
        return count != (len(self._memories), len(self._spots), len(self._lists))

    def _discover_in(self, holder: Any, before: Any, after: Any) -> None:
        if isinstance(holder, Memory):
            if before != after and holder not in self._memories:
                self._memories.append(holder)
            return
        if isinstance(holder, list) and len(after) > len(before):
            require(all(map(is_same, before, after)), "this loop both fills a list and changes it")
            forms = self._lists.setdefault(id(holder), (holder, []))[1]
            forms += [[] for _ in after[len(before) + len(forms) :]]
            require(len(forms) == len(after) - len(before), "this loop's turns append unevenly")
            for form, value in zip(forms, after[len(before) :], strict=True):
                self._carrier.widen(form, value)
            return
        keys_of = list if isinstance(holder, dict | set) else len
        if not isinstance(holder, Names) and keys_of(before) != keys_of(after):
            problem = f"this loop changes the size of {described(holder)}; use an array"
            raise UnfitError([self._machine.problem(problem)], is_unsettled=True)
        for key in before | after if isinstance(holder, dict) else range(len(after)):
            old = _entry(before, key)
            if (id(holder), key) not in self._spots and not is_same(old, _entry(after, key)):
                spot = self._spots[id(holder), key] = _Spot(holder, key, old)
                self._carrier.widen(spot.form, old, is_first=True)

    def _widen(self, values: list[Any]) -> None:
        for spot, value in zip(self._spots.values(), values, strict=True):
            is_unsettled = not settles(spot.first, value) and spot.holder is not self._status
            self._carrier.widen(spot.form, value)
            shapes = sum(not isinstance(each, Constant) for each in spot.form)
            if (is_unsettled and self._may_peel) or shapes > _MAX_OPTIONS:
                problem = (
                    f"`{spot.key}` changes its shape or type in every turn of this loop; make an "
                    "array of the largest size before the loop, and assign to its elements"
                )
                raise UnfitError([self._machine.problem(problem)], is_unsettled=self._may_peel)

    def _note_endings(self, meeting: Meeting, exits: list[Exit], found: dict[_Spot, Any]) -> None:
        """What each name can be when the loop ends in each way."""
        self._endings = {}
        for path, how in zip(meeting.paths, exits, strict=True):
            if path.value is not True:
                ending = self._endings.setdefault(how, collections.defaultdict(set))
                for spot, value in found.items():
                    if id(spot.holder) in path.changes:
                        value = _entry(path.changes[id(spot.holder)][1], spot.key)
                    ending[spot] |= self._carrier.places_of(spot.form, value)
        require(self._endings, "this loop never ends; let each message take one turn")

    def _rows(
        self, found: dict[Leaf, Traced], left: list[tuple[Leaf, Traced]], written: set[Memory]
    ) -> list[Node]:
        """Of the values that the turn appended to lists."""
        nodes, rows = [], list[tuple[Leaf, Traced]]()
        for holder, forms in self._lists.values():
            require(
                self._turns and self._turns <= _MAX_STACKED,
                "the length of a list that this loop fills depends on the data, or is too great; "
                "assign to the elements of an array",
            )
            for form, value in zip(forms, holder[-len(forms) :], strict=True):
                nodes += self._carrier.pack(form, value, rows)
        carried = {x.memory for x in found.values()}
        reached = {memory for _, x in rows for memory in self._aliases.reach(x.memory)}
        self._rows_share = {memory for memory in reached if self._is_old(memory)}
        pairs = [*itertools.product(rows, left), *itertools.combinations(rows, 2)]
        if reached & carried or any(self._aliases.may_share(a[1], b[1]) for a, b in pairs):
            self._rows_share |= {*found, *(leaf for leaf, _ in rows)}
            reached |= carried
        require(
            not any(each in carried or self._is_old(each) for each in reached & written),
            "this loop appends an array to a list and writes to it; append a `.copy()`",
        )
        return nodes

    def _stacked_effects(self) -> list[Node]:
        self._effects = []
        for name in dict.fromkeys(each.name for each in self._machine.effects):
            own = [each for each in self._machine.effects if each.name == name]
            require(
                self._turns,
                f"`{name}` is called in a loop whose number of turns depends on the data; loop "
                "over a fixed `range` with an `if` inside, or call it after the loop",
            )
            require(
                len({each.instance is None for each in own}) == 1,
                f"in one loop, give `instance` to every call of `{name}` or to none",
            )
            columns = zip(*(each.nodes() for each in own), strict=True)
            self._effects.append(refilled(own[0], (g.concatenate(each, 0) for each in columns)))
        return [node for effect in self._effects for node in effect.nodes()]

    def _finish(self, carried: Iterator[Node], stacked: Iterator[Node]) -> None:
        machine = self._machine
        passed, is_sound = next(carried), next(carried)
        if self._has_checks:
            machine.checks.passed, machine.soundness[passed] = passed, is_sound
        arrays = self._install(carried, self._left_sharing)
        self._fill_lists(stacked, arrays)
        for effect in self._effects:
            columns = (g.reshape(x, (-1, *x.shape[2:])) for x in stacked)
            machine.effects.append(refilled(effect, columns))
        exit_taken, ways = self._status["exit"], []
        for how in self._endings:
            is_taken = machine.truth(machine.operate("eq", exit_taken, int(how)))
            ways.append((is_taken, functools.partial(self._leave, how)))
        _ = machine.each_way(ways) if ways[1:] else ways[0][1]()

    def _fill_lists(self, stacked: Iterator[Node], arrays: dict[Leaf, Traced]) -> None:
        others = [each for each in self._rows_share if isinstance(each, Memory)]
        others += [x.memory for leaf, x in arrays.items() if leaf in self._rows_share]
        for holder, forms in self._lists.values():
            columns = [[next(stacked) for _ in self._carrier.blank(form)] for form in forms]
            self._machine.change(holder)
            for turn in range(self._turns or 0):
                for form, nodes in zip(forms, columns, strict=True):
                    made: dict[Leaf, Traced] = {}
                    row = (g.select(node, 0, turn) for node in nodes)
                    holder.append(self._carrier.unpack(form, row, made))
                    for leaf, x in made.items():
                        if self._rows_share:
                            self._aliases.rows[x.memory] = self._loop.key
                        self._aliases.disordered |= {x.memory} if leaf.is_disordered else set()
                        self._aliases.relations += [
                            Doubt(x.memory, other, _SHARED, self._loop.key) for other in others
                        ]

    def _leave(self, how: Exit) -> None:
        for spot, places in self._endings[how].items():
            value = spot.holder[spot.key]
            if isinstance(value, Either) and None not in places and len(places) < len(spot.form):
                kept = [option for n, option in enumerate(options_of(value)) if n in places]
                self._heap.store(spot.holder, spot.key, Either(kept) if kept[1:] else kept[0][1])
        if how is Exit.RETURN:
            self._machine.exits.on_return(self._status["result"])
        elif how is Exit.BREAK:
            self._machine.exits.on_break()


def _entry(contents: Any, key: Any) -> Any:
    return contents.get(key, UNBOUND) if isinstance(contents, dict) else contents[key]


def refilled(effect: g.Effect, nodes: Iterator[Node]) -> g.Effect:
    when, fields = next(nodes), tuple(next(nodes) for _ in effect.fields)
    return g.Effect(effect.name, when, fields, effect.instance and next(nodes))
