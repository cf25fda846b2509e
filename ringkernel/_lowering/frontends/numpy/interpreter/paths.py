"""Follows both sides of a run-time branch, and joins the paths where they meet again."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from ....._core.code import RefusalError
from .... import graph as g
from ....graph import Node
from ....python.lines import Where
from ..traced import Memory, Traced
from .aliases import Aliases, Doubt, Link
from .conditions import (
    TRUE,
    Facts,
    all_of,
    any_of,
    facts_from,
    follows,
    negation,
    select_memory,
)
from .heap import Changes, Heap, Mark, contents_of
from .knowledge import Knowledge
from .merging import Merger, Options, chosen, common_type, parts_of
from .problems import AlreadyReportedError, Problem, TooMuchError, UndecidedError
from .values import (
    CONTAINERS,
    LEFT_IN_LOOP,
    POISON,
    UNBOUND,
    Either,
    Names,
    described,
    entries_of,
    holder_of,
    outline_of,
    possibilities,
    with_entries,
)

OPERATION = 10  # The work of one operation on arrays, where a statement's is 1.
MAX_WORK = 200_000


class PathEndedError(Exception):
    """The path at hand has left by `return`, `break`, `continue` or `raise`."""


class Position(NamedTuple):
    """How the statement at hand is reached."""

    conditions: tuple[Node, ...] = ()
    guard: Node = TRUE  # All of them.
    facts: Facts = frozenset()

    def under(self, condition: Node) -> "Position":
        guard, facts = all_of(self.guard, condition), self.facts | facts_from(condition)
        return Position((*self.conditions, condition), guard, facts)

    def since(self, start: "Position") -> Node:
        """A condition that tells it from the other positions that `start` leads to."""
        more = self.conditions[len(start.conditions) :]
        return self.guard if more[3:] else all_of(*more)


class Path(NamedTuple):
    position: Position
    changes: Changes
    eras: int
    relations: list[Link | Doubt]
    value: Any


@dataclass
class Meeting:
    """Where the paths that part after some point come together."""

    mark: Mark
    position: Position
    relations: int
    away: int
    paths: list[Path] = field(default_factory=list)


class Paths:
    def __init__(self, knowledge: Knowledge, checks: g.Checks, where: Where) -> None:
        self.knowledge, self.checks, self.where = knowledge, checks, where
        self.heap = Heap()
        self.aliases = Aliases(self.heap, self._on_stale, knowledge.plan.unrolled.add)
        self.problems: list[Problem] = []
        self.stale: dict[Node, tuple[Problem, Doubt]] = {}
        self.effects: list[g.Effect] = []
        self.soundness: dict[Node, Node] = {}  # For a value of `passed`, whether it is reached.
        self.work = self.operations = 0
        self.away = 0  # Paths that wait at a meeting.
        self._position = Position()

    @property
    def position(self) -> Position:
        return self._position

    @position.setter
    def position(self, position: Position) -> None:
        self._position, self.checks.guard = position, position.guard

    @property
    def line(self) -> str:
        return f"{os.path.basename(self.where.file)}:{self.where.line}"

    @contextlib.contextmanager
    def at(self, where: Where) -> Iterator[None]:
        outer, self.where = self.where, where
        try:
            with g.located(self.line):
                yield
        finally:
            self.where = outer

    def problem(self, error: Exception | str) -> Problem:
        suspects = (*getattr(error, "suspects", ()), *reversed(self.position.conditions))
        return Problem(self.where, str(error), suspects)

    def spend(self, work: int) -> None:
        self.work += work
        self.operations += work // OPERATION
        self.foresee(0)

    def foresee(self, work: int) -> None:
        """Gives up early if that much more would be too much."""
        if self.work + work > MAX_WORK and self.work > MAX_WORK // 32:
            raise TooMuchError(
                self.problem(
                    "this unrolls to too many operations; work on whole arrays, or write a loop "
                    "whose turns all have the same shapes"
                )
            )

    def _on_stale(self, node: Node, doubt: Doubt) -> None:
        self.stale[node] = self.problem(doubt.problem), doubt

    def fix(self, node: Node, why: str) -> Any:
        return self.knowledge.fix(node, why, self.line)

    def needs(self, value: Traced) -> frozenset[str] | None:
        """The attributes that fix it, if any do."""
        found = (
            [self.knowledge.needs(each) for each in value.parts] if type(value) is Traced else []
        )
        return None if None in found or not found else frozenset().union(*filter(None, found))

    def can_fix(self, value: Traced) -> bool:
        return self.needs(value) is not None

    def nothing_failed(self) -> Node:
        """Whether all checks so far hold."""
        node, tests = self.checks.passed, []
        while node not in self.soundness and node.kind == "check":
            node, holds = node.inputs
            tests.append(g.reduce("minimum", holds))
        found = self.soundness[self.checks.passed] = all_of(self.soundness.get(node, TRUE), *tests)
        return found

    def decide(self, condition: Node) -> bool | None:
        found = follows(condition, self.position.facts)
        return self.knowledge.decide(condition, self.line) if found is None else found

    def fail(self, problem: str) -> NoReturn:
        if not self.position.conditions:
            raise RefusalError(
                f"this fails in every call ({problem}); if the method is not to be a handler, "
                "start its name with `_`"
            )
        holds = negation(self.position.guard)
        self.checks.passed = Node("check", (self.checks.passed, holds), (), g.BOOL, problem)
        raise PathEndedError

    def meeting(self) -> Meeting:
        return Meeting(self.heap.mark(), self.position, len(self.aliases.relations), self.away)

    def leave_for(self, meeting: Meeting, value: Any = None) -> NoReturn:
        changes = self.heap.changes_since(meeting.mark)
        relations = self.aliases.relations[meeting.relations :]
        meeting.paths.append(Path(self.position, changes, self.heap.eras, relations, value))
        self.away += 1
        raise PathEndedError

    def follow_to(self, meeting: Meeting, run: Callable[[], Any]) -> None:
        with contextlib.suppress(PathEndedError):
            self.leave_for(meeting, run())

    def go_back_to(self, meeting: Meeting) -> None:
        self.heap.roll_back(meeting.mark)
        del self.aliases.relations[meeting.relations :]
        self.position = meeting.position

    def join(self, meeting: Meeting) -> Any:
        """Goes on with all of its paths as one, and gives their value."""
        paths, start = meeting.paths, meeting.position
        self.go_back_to(meeting)
        self.away -= len(paths)
        if not paths:
            raise PathEndedError
        conditions = [path.position.since(start) for path in paths]
        position = start if self.away == meeting.away else start.under(any_of(*conditions))
        facts = frozenset.intersection(*(path.position.facts for path in paths))
        self.position = position._replace(facts=position.facts | facts)

        relations = {id(each): each for path in paths for each in path.relations}
        self.aliases.relations += relations.values()
        eras = 0
        for path in paths:
            eras |= path.eras
        self.heap.begin_era(eras)
        holders = {key: holder for path in paths for key, (holder, _) in path.changes.items()}
        before = {key: (holder, contents_of(holder)) for key, holder in holders.items()}
        seen = {each: before | path.changes for each, path in zip(conditions, paths, strict=True)}
        merge = Merger(self.aliases, seen).merged
        # Flaws come first, since merging a container may add one.
        for holder in sorted(holders.values(), key=lambda each: each is not self.heap.flaws):
            options = [
                (condition, seen[condition][id(holder)][1])
                for condition, path in zip(conditions, paths, strict=True)
                if id(holder) in path.changes or self.heap.exists_in(path.eras, holder)
            ]
            self.heap.replace(holder, self._merged_contents(holder, options, merge))
        return merge([(each, path.value) for each, path in zip(conditions, paths, strict=True)])

    def _merged_contents(
        self, holder: Any, options: Options, merge: Callable[[Options], Any]
    ) -> Any:
        last = options[-1][1]
        if len(options) == 1:
            return last
        if isinstance(holder, Memory):
            for condition, parts in reversed(options[:-1]):
                pairs = zip(parts, last, strict=True)
                last = tuple(select_memory(condition, *pair) for pair in pairs)
            return last
        if holder is self.heap.flaws:
            return {key: flaw for _, some in options for key, flaw in some.items()}
        if isinstance(holder, Names):
            keys = dict.fromkeys(key for _, names in options for key in names)
            return {
                key: merge([(each, names.get(key, UNBOUND)) for each, names in options])
                for key in keys
            }
        keys_of = list if isinstance(holder, dict | set) else len
        if any(keys_of(contents) != keys_of(last) for _, contents in options):
            flaw = UndecidedError(
                f"the length or the keys of this {type(holder).__name__} depend on the data; use "
                "an array of the largest size, with a count or a mask",
                (condition for condition, _ in options),
            )
            self.heap.store(self.heap.flaws, id(holder), flaw)
            return last
        if isinstance(holder, dict):
            return {key: merge([(each, x[key]) for each, x in options]) for key in last}
        return [merge([(each, x[n]) for each, x in options]) for n in range(len(last))]

    def merged(self, options: Options) -> Any:
        return Merger(self.aliases, {}).merged(options)

    def each_way(self, ways: Sequence[tuple[Node, Callable[[], Any]]]) -> Any:
        """Just one of the conditions holds."""
        meeting = self.meeting()
        for condition, run in ways:
            self.position = meeting.position.under(condition)
            try:
                self.follow_to(meeting, run)
            except RefusalError as error:
                suspects = (*getattr(error, "suspects", ()), condition)
                raise UndecidedError(str(error), suspects) from None
            finally:
                self.go_back_to(meeting)
        return self.join(meeting)

    def branch(
        self, condition: Node, yes: Callable[[], Any], no: Callable[[], Any] = lambda: None
    ) -> Any:
        if (value := self.decide(condition)) is not None:
            return yes() if value else no()
        return self.each_way([(condition, yes), (negation(condition), no)])

    def narrowed(self, value: Any) -> Any:
        """Without what it cannot be on the path at hand."""
        if not isinstance(value, Either):
            return value
        verdicts = [(self.decide(option[0]), option) for option in value.options]
        left = [option for verdict, option in verdicts if verdict]
        left = left or [option for verdict, option in verdicts if verdict is None]
        return left[0][1] if len(left) == 1 else Either(left or value.options)

    def without(self, value: Any, excluded: Any) -> Any:
        """For one that is known not to be that."""
        if not isinstance(value := self.narrowed(value), Either):
            return value
        left = [option for option in value.options if option[1] is not excluded]
        return Either(left) if left[1:] else left[0][1]

    def readable(self, value: Any, what: object = "this value", *, may_grow: bool = False) -> Any:
        """With `may_grow`, a list is only appended to."""
        value = self.narrowed(value)
        suspects = [each for each, _ in value.options] if isinstance(value, Either) else []
        for each in possibilities(value):
            if each is POISON:
                raise AlreadyReportedError
            if each is UNBOUND:
                when = "on some paths" if suspects else "yet"
                raise UndecidedError(f"{what} has no value {when}; give it one earlier", suspects)
            if each is LEFT_IN_LOOP:
                raise RefusalError(
                    f"{what} was made in an earlier turn of a loop, which only numbers, arrays of "
                    "fixed shape and containers of them outlast; in place of a selection, keep the "
                    "whole array and a mask, and define a function before the loop"
                )
            if type(each) in CONTAINERS and id(each) in self.heap.flaws and not may_grow:
                raise self.heap.flaws[id(each)]
        return value

    def over(self, values: Sequence[Any], run: Callable[..., Any]) -> Any:
        """`run(*values)`, for each thing that they may be."""
        values = [self.narrowed(each) for each in values]
        n = next((n for n, each in enumerate(values) if isinstance(each, Either)), None)
        if n is None:
            return run(*values)
        return self.each_way(
            [
                (condition, functools.partial(self.over, [*values[:n], x, *values[n + 1 :]], run))
                for condition, x in values[n].options
            ]
        )

    def settled(self, value: Any, what: object = "this value") -> Any:
        """One value that reads as it does. It must not be written to."""
        if not isinstance(value := self.readable(value, what), Either):
            return value
        values = list(possibilities(value))
        if found := common_type(values, converts_arrays=True):
            parts = chosen([(each, parts_of(x, found.dtype)) for each, x in value.options])
            made = Traced.of(*parts, kind=found.kind)
            made.is_writable = False
            return made
        outlines = {outline_of(each) for each in values}
        if len(outlines) > 1 or None in outlines:
            raise UndecidedError(
                f"{what} is {described(value)}, depending on the data; give it the same structure "
                "and shapes on every path",
                (condition for condition, _ in value.options),
            )
        tables = [(condition, entries_of(each) or {}) for condition, each in value.options]
        entries = {
            key: self.merged([(condition, table[key]) for condition, table in tables])
            for key in tables[0][1]
        }
        whole = with_entries(values[0], entries)
        self.heap.freeze(holder_of(whole), f"{what} depends on the data; change it inside an `if`")
        return whole
