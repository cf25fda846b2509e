"""What loops go through, and whether they are unrolled or stay loops."""

import abc
import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ....._core.code import RefusalError, require
from ....graph import Node
from ..traced import Traced, bounds_of, fixed
from .conditions import FALSE
from .foreign import is_users_class
from .members import Members
from .operations import is_traced
from .paths import MAX_WORK, Meeting
from .problems import AlreadyReportedError
from .rolling import Loop, Roller, UnfitError
from .values import CONTAINERS, Either, Generator, Instance, Items, Names, described, possibilities

FEW_TURNS = 3
MAX_UNROLLED = 1024
_MAX_UNSURE = 48  # Turns to unroll, of which the data may skip some.
_MAX_LISTED = 1 << 16
_MAX_PEELED = 4
_MOST_TURNS = 2**62
_UNFIT = "this loop is too long to unroll, and its turns differ; give them all the same shapes"


class Loops(Members):
    @abc.abstractmethod
    def generate(
        self, generator: Generator, take: Callable[[Any], None], until: Callable[[], Node] = ...
    ) -> None: ...

    @abc.abstractmethod
    def items_of_generator(self, generator: Generator) -> Items | None: ...

    def use_up(self, cursor: Names | None) -> int:
        """How many of an iterator's items were taken before."""
        if cursor is None:
            return 0
        taken = cursor["taken"]
        require(
            isinstance(taken, int),
            "this iterator may be used up already; make a `list` of it, or make it afresh",
        )
        self.heap.store(cursor, "taken", None)
        return int(taken)

    def items_of(self, value: Any) -> Items:
        if isinstance(value := self.readable(value), Either):
            return self._items_of_either(value)
        if isinstance(value, Generator):
            return self.items_of_generator(value) or self.items_of(self.listed(value))
        if isinstance(value, Items):
            if not (taken := self.use_up(value.cursor)):
                return dataclasses.replace(value, cursor=None)
            rest = self.operate("sub", value.count, taken)
            return Items(rest, lambda n: value.at(self.operate("add", n, taken)), value.is_uniform)
        if method := self.special(value, "iter"):
            return self.items_of(self.call(method, ()))
        if is_traced(value):
            return Items(self.run_rule(len, value), functools.partial(self.item, value), True)
        if isinstance(value, range):
            require(abs(value.stop - value.start) < 2**31, "this range is too long")
            return self._counting(len(value), value.start, value.step)
        if type(value) in CONTAINERS:
            return self._entries(value)
        is_sequence = isinstance(value, tuple | str | bytes | frozenset | type)
        require(is_sequence and not isinstance(value, Instance), f"{described(value)} has no items")
        entries = self.run(list, value)
        if isinstance(value, frozenset):
            entries = [self.stand_ins.outside(each) for each in entries]
        return Items(len(entries), entries.__getitem__, False)

    def _items_of_either(self, value: Either) -> Items:
        """They are read from the one that it is, so that writes are seen."""
        options = list(possibilities(value))
        require(
            all(isinstance(each, (Traced, tuple, range, str, *CONTAINERS)) for each in options),
            f"this is {described(value)}, depending on the data; loop over each inside an `if`",
        )
        return Items(
            self.over([value], lambda each: self.items_of(each).count),
            lambda n: self.over([value], lambda each: self._item_if_any(each, n)),
            all(is_traced(each) or isinstance(each, range) for each in options),
        )

    def _item_if_any(self, value: Any, n: Any) -> Any:
        items = self.items_of(value)
        if isinstance(n, int) and n >= fixed(items.count):
            self.fail("there is no such item")
        return items.at(n)

    def view_of(self, table: dict[Any, Any], name: str) -> Items:
        """As `keys`, `values` or `items` gives. It sees later changes."""
        keys = self._entries(table)

        def at(n: int) -> Any:
            key, value = keys.at(n), list(table.values())[n]
            return {"keys": key, "values": value, "items": (key, value)}[name]

        return dataclasses.replace(keys, at=at)

    def _entries(self, container: Any) -> Items:
        count = len(container)

        def at(n: int) -> Any:
            self.readable(container)
            require(len(container) == count, "a container changes its size while a loop reads it")
            if isinstance(container, list | collections.deque):
                return container[n]
            key = list(container)[n]
            return self.stand_ins.outside(key) if is_users_class(type(key)) else key

        return Items(count, at, False, watched=container)

    def _counting(self, count: Any, start: Any, step: Any) -> Items:
        def at(n: Any) -> Any:
            n = n if type(step) is int and step == 1 else self.operate("mul", n, step)
            return n if type(start) is int and start == 0 else self.operate("add", n, start)

        return Items(count, at, True)

    def range_of(self, *bounds: Any) -> Any:
        bounds = tuple(map(self.settled, bounds))
        if all(self.can_fix(each) for each in bounds if isinstance(each, Traced)):
            return self.run(range, *fixed(bounds, "a range"))
        require(1 <= len(bounds) <= 3, "range takes one, two or three integers")
        bounds = tuple(self.operate("index", each) for each in bounds)
        start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if isinstance(step, Traced) and self.can_fix(step):
            step = fixed(step, "a range's step")
        count = stop if type(start) is int and start == 0 else self.operate("sub", stop, start)
        if type(step) is not int or step != 1:
            up = self.operate("floordiv", self.operate("neg", count), step)
            count = self.operate("neg", up)
        return self._counting(self.call(max, (count, 0)), start, step)

    def zipped(self, sources: Sequence[Any], *, strict: bool = False) -> Items:
        parts = [self.items_of(each) for each in sources]
        counts = [each.count for each in parts] or [0]
        for other in counts[1:] if strict else ():
            is_equal = self.truth(self.operate("eq", counts[0], other))
            require(is_equal is not FALSE, "the arguments of zip differ in length")
            self.branch(is_equal, lambda: None, lambda: self.fail("zip's lengths differ"))
        return Items(
            self.call(min, counts) if counts[1:] else counts[0],
            lambda n: tuple(each.at(n) for each in parts),
            all(each.is_uniform for each in parts),
            Names(taken=0),
            parts[0].watched if len(parts) == 1 else None,
        )

    def listed(self, value: Any) -> list[Any]:
        value = self.narrowed(value)
        if isinstance(value, Generator):
            made: list[Any] = self.heap.register([])
            self.generate(value, functools.partial(self.append, made))
            return list(self.readable(made))
        if isinstance(value, tuple | list) and not self.special(value, "iter"):
            return list(self.readable(value))
        items = self.items_of(value)
        count = fixed(items.count, "the number of these items")
        require(count <= _MAX_LISTED, f"{count:,} items are too many for a list; use an array")
        return [items.at(n) for n in range(count)]

    def append(self, container: Any, value: Any) -> None:
        self.change(container, None, container)
        container.append(value)

    def for_each(
        self,
        source: Any,
        body: Callable[[Any], None],
        otherwise: Callable[[], None] = lambda: None,
        key: Hashable = None,
    ) -> None:
        items = self.items_of(source)
        count = items.count
        if isinstance(count, Traced) and (self.can_fix(count) or not items.is_uniform):
            count = fixed(count, "the number of turns over a list")

        def goes_on(n: Any) -> Node:
            if items.watched is not None and len(self.readable(items.watched)) != items.count:
                raise RefusalError("a container changes its size while a loop reads it")
            return self.truth(self.operate("lt", n, count))

        is_known = not isinstance(count, Traced)
        most = count if is_known else min(bounds_of(count.node)[1], _MOST_TURNS)
        loop = Loop(key, count if is_known else None, most, goes_on, lambda n: body(items.at(n)))
        self._repeat(loop, otherwise, may_roll=items.is_uniform)

    def while_true(
        self,
        test: Callable[[], Node],
        body: Callable[[], None],
        otherwise: Callable[[], None],
        key: Hashable,
    ) -> None:
        loop = Loop(key, None, _MOST_TURNS, lambda _: test(), lambda _: body())
        self._repeat(loop, otherwise, may_roll=True)

    def _repeat(self, loop: Loop, otherwise: Callable[[], None], *, may_roll: bool) -> None:
        outer, broken = self.exits, self.meeting()

        def whole_turn(n: Any) -> None:
            around, meeting = self.exits, self.meeting()
            self.exits = around._replace(on_continue=lambda: self.leave_for(meeting))
            try:
                self.follow_to(meeting, lambda: loop.turn(n))
            finally:
                self.exits = around
            self.join(meeting)

        def run() -> None:
            ended = self.meeting()
            self.exits = outer._replace(on_break=lambda: self.leave_for(broken))
            try:
                turns = functools.partial(self._turns, loop._replace(turn=whole_turn), ended)
                self.follow_to(ended, lambda: turns(may_roll=may_roll))
            finally:
                self.exits = outer
            self.join(ended)
            otherwise()

        self.follow_to(broken, run)
        self.join(broken)

    def _turns(self, loop: Loop, ended: Meeting, *, may_roll: bool) -> None:
        """First turns are peeled while that may help. If it does not, all are."""
        is_asked_for = loop.key in self.knowledge.plan.unrolled
        failure, failures, problems = UnfitError(), 0, len(self.problems)
        away, least_work, could_unroll = self.away, MAX_WORK, False
        for done in range(_MOST_TURNS):
            goes_on = loop.goes_on(done)
            is_certain = self.decide(goes_on) is not None
            self.branch(goes_on, lambda: None, lambda: self.leave_for(ended))
            if loop.length is None:
                # Once the data may have ended it, as in `while True`, its test may never do so.
                most = MAX_UNROLLED if self.away == away else _MAX_UNSURE
                may_unroll = (is_certain and done < most) or loop.most <= _MAX_UNSURE
            else:
                may_unroll = loop.length <= MAX_UNROLLED or not may_roll
            is_short = loop.length is not None and loop.length - done <= max(FEW_TURNS, 1)
            is_hopeless = failures > (_MAX_PEELED if failure.is_unsettled else 1)
            is_hopeless &= may_unroll or not could_unroll  # Else it may have counted on unrolling.
            is_cheap = failures and not failure.problems and not failure.is_unsettled
            prefers_unrolling = is_hopeless or is_cheap or is_asked_for
            is_peeled = is_short or (is_asked_for and not done)
            if may_roll and not is_peeled and not (may_unroll and prefers_unrolling):
                if is_hopeless:
                    self.problems += failure.problems or [self.problem(_UNFIT)]
                    raise AlreadyReportedError
                may_peel = failures < _MAX_PEELED
                try:
                    Roller(self, loop, done, may_peel=may_peel, may_unroll=may_unroll).roll()
                    return
                except UnfitError as error:
                    failure, failures, could_unroll = error, failures + 1, may_unroll
            work = self.work
            loop.turn(done)
            least_work = min(least_work, self.work - work)
            if loop.length and done and (prefers_unrolling or not may_roll):
                self.foresee(least_work * (loop.length - done - 1))
            if len(self.problems) > problems:
                raise AlreadyReportedError
            if done >= loop.most - 1 and loop.length is None:
                return
