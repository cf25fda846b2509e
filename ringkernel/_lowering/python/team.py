"""Follows the threads through one function: which come where, and what they read and write."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .hazards import is_one_place, traits_in
from .lines import Access, Barrier, Finding, Index, Point, Where
from .spread import DIFFERS, LEADER, Guard, Line, Trait, union
from .values import Expr, Items

_A_PART = "one thread's part of what a loop over ctx.range has worked out"
_COMBINE = "combine the parts with ctx.all_reduce"
_SHARE_IT = "use `reply`, `state` or ctx.shared_array for an array that threads fill together"


@dataclass
class OwnArrays:
    """Those of which each thread has its own, as a body and its helpers have left them."""

    scratch: set[str] = field(default_factory=set)  # Made inside a shared loop.
    in_parts: dict[tuple[str, ...], "_Parts"] = field(default_factory=dict)
    of_the_leader: set[tuple[str, ...]] = field(default_factory=set)  # It alone has written these.


class _Parts(NamedTuple):
    """Of an array that a shared loop has written."""

    lines: set[Line]  # Of the indices that were a thread's own.
    guard: Guard


class Team:
    def __init__(
        self,
        scope: str,
        guard: Guard,
        arrays: OwnArrays,
        add: Callable[[Any], None],
        where: Callable[[], Where],
    ) -> None:
        self.is_several, self._is_grid = scope != "thread", scope == "grid"
        self.scoped = guard  # As the enclosing statements have it.
        self.returned = self.skipped = Trait.NONE  # Of the tests by which some threads have left.
        self._stops_early = ""  # A shared loop that a thread may leave for what it has read.
        self._return_in_share: tuple[str, int] | None = None  # The loop, and the line.
        self._arrays, self._add, self._where = arrays, add, where

    @property
    def guard(self) -> Guard:
        left = self.returned | self.skipped
        return (
            replace(self.scoped, traits=self.scoped.traits | left, is_tested=True)
            if left
            else self.scoped
        )

    def _find(self, problem: str, *, is_fatal: bool = False) -> None:
        self._add(Finding(self._where(), problem, is_fatal))

    def point(self) -> None:
        if self.is_several and not self.guard.traits & DIFFERS:
            self._add(Point())

    def meet(self, method: str) -> None:
        """For a barrier or a reduction of the body's own."""
        if not self.is_several:
            return
        guard = self.guard
        is_whole_turns = guard.share and not guard.is_tested and (guard.count or 1) % 32 == 0
        if Trait.APART in guard.traits and not is_whole_turns:
            self._find(
                f"ctx.{method} waits for every thread, and only some may come here; move it out "
                "of the loop over ctx.range or the `if`, and let no thread return before it"
            )
        if not self._is_grid or method not in ("reduce", "block_reduce"):
            self._add(Barrier())

    def new_array(self, name: str, is_shared: bool) -> None:
        if self.guard.share:
            self._arrays.scratch.add(name)
        if is_shared and self._is_grid:
            self._find(
                "each block of a grid has its own ctx.shared_array, while ctx.range shares indices "
                "among all blocks; use `state`, or scope='block'"
            )

    def read(self, value: Expr) -> Expr:
        """Notes that it is read, and returns it with what that shows."""
        if isinstance(value.known, Items):
            return value.but(known=Items(map(self.read, value.known)))
        if not self.is_several or not value.root or value.readonly:
            return value
        if _is_own(value):
            return self._read_own(value)
        self._access("read", value)
        is_the_blocks = self._is_grid and value.root == "shared"
        return value.with_traits(Trait.UNSURE if is_the_blocks else Trait.NONE)

    def _read_own(self, value: Expr) -> Expr:
        if value.path in self._arrays.of_the_leader:
            value = value.with_traits(Trait.APART | Trait.FOR_LEADER)
        if not (parts := self._arrays.in_parts.get(value.path)):
            return value
        is_own_part = parts.lines & _own_lines(value.indices)
        if not is_own_part and not self.guard.share:
            is_sure = parts.lines and (parts.guard.count or 0) > 1 and not value.indices
            return value.with_traits(
                Trait.APART | Trait.PARTIAL | (Trait.SUM if is_sure else Trait.NONE)
            )
        # The rest is scratch for one turn, or a[i // ctx.size()].
        is_others = parts.lines or parts.guard.share != self.guard.share
        if is_others and not is_own_part and Trait.QUOTIENT not in traits_in(value.indices):
            self._find(
                f"each thread has its own of this array, with only its part filled; {_SHARE_IT}"
            )
        return value.with_traits(Trait.APART)

    def atomic(self, place: Expr) -> None:
        if self.is_several:
            self._access(str(self._where().line), place)

    def write(self, place: Expr, value: Expr, *, is_increment: bool = False) -> None:
        if not self.is_several:
            return
        guard, traits = self.guard, _traits_of(value)
        if _is_own(place):
            self._write_own(place, value)
            return
        self._access("write", place, is_increment=is_increment)
        at = traits_in(place.indices)
        # A test, or an index that is taken from the data, may well keep the threads apart.
        is_plainly_one_place = (
            is_one_place(place.indices, guard)
            and not guard.is_tested
            and (Trait.DATA not in at and at != Trait.APART)
        )
        if guard.share or Trait.WHOLE not in at:  # Or else each thread puts its part in its place.
            self._check_is_whole(value.with_traits(at & Trait.FOR_LEADER))
        if Trait.PARTIAL in guard.traits and (
            guard.sole == LEADER or (guard.share and Trait.APART in traits and not guard.sole)
        ):
            self._find(f"this depends on a test of only {_A_PART}; {_COMBINE}")
        if self._stops_early == guard.share != "" and Trait.WHOLE in at:
            self._find(
                "a `break` or a `return` stops only its own thread, and the others go on to later "
                "indices and this write; find where to stop first, with ctx.all_reduce('min', ...)"
            )
        if Trait.PARTIAL in at and Trait.WHOLE not in at and guard.share:
            self._find("each thread counts this index for itself; take it from ctx.atomic_add")
        elif Trait.APART in traits and is_plainly_one_place and not is_increment:
            self._find(
                "several threads write different values to one place here; index it by "
                "ctx.range, put it under `if ctx.leader():`, or use a reduction"
            )
        if self._is_grid and place.path[0] == "shared" and guard.share:
            self._find("each block of a grid has its own `shared`, and this fills a part of each")
        if (left := self._return_in_share) and guard.share != left[0] and place.root != "reply":
            self._find(
                f"only the threads that reach the `return` in line {left[1]} stop there, and "
                "the others go on to this write; agree on it first, with ctx.all_reduce"
            )

    def _write_own(self, place: Expr, value: Expr) -> None:
        arrays, guard = self._arrays, self.guard
        if guard.share and place.path[0] not in arrays.scratch:
            earlier = arrays.in_parts.get(place.path, _Parts(set(), guard))
            arrays.in_parts[place.path] = _Parts(earlier.lines | _own_lines(place.indices), guard)
        elif guard.sole == LEADER:
            arrays.of_the_leader.add(place.path)
        elif Trait.PARTIAL not in _traits_of(value) and (
            value.effects or not any(index.spread.line for index in place.indices)
        ):
            # All of it is being written afresh, or its parts are being reduced.
            arrays.in_parts.pop(place.path, None)
            arrays.of_the_leader.discard(place.path)

    def reduce(self, operation: object, value: Expr) -> None:
        if operation == "sum" and Trait.SEEDED in value.spread.traits:
            self._find(
                "every thread began this sum at the same amount, which is now counted once "
                "for each; begin at 0, and add that afterwards"
            )

    def post(self, value: Expr) -> None:
        """For an emit or a send."""
        value = self.read(value)
        if self.guard.sole == LEADER:
            self._check_is_whole(value)

    def give_back(self, reply: Expr, value: Expr, by_each: bool) -> None:
        """For a `return` that sets the reply."""
        if not self.is_several:
            return
        outer = self.scoped
        self.scoped = outer if by_each else replace(outer, sole=LEADER)
        value = self.read(value)
        self._check_is_whole(value, is_final=True)
        self._access(
            "write",
            reply,
            returned=repr(value.known) if isinstance(value.known, Items) else value.code,
        )
        guard = self.guard
        if Trait.APART in guard.traits and Trait.APART in _traits_of(value) and not guard.sole:
            self._find(
                "several threads may come here, and any of their values may be the reply; choose "
                "one with a reduction such as ctx.all_reduce('min', i)"
            )
        self.scoped = outer

    def leave(self, *, is_return: bool, ends_body: bool = False, stops: bool = False) -> None:
        """With `stops` it is meant to end the shared loop that it is in, if any."""
        if stops and Trait.DATA in self.scoped.traits:
            self._stops_early = self.scoped.share
        traits = self.scoped.traits & DIFFERS
        if is_return:
            self.returned |= traits
        elif self.scoped.is_tested:
            self.skipped |= traits
        if ends_body and self.scoped.share and self.scoped.is_tested:
            self._return_in_share = self.scoped.share, self._where().line

    def _check_is_whole(self, value: Expr, *, is_final: bool = False) -> None:
        guard, traits = self.guard, _traits_of(value)
        if Trait.FOR_LEADER in traits and guard.sole != LEADER:
            self._find(
                "only the leader has this value; pass it on through `state` or "
                "ctx.shared_array, or use ctx.all_reduce"
            )
        if Trait.PARTIAL in traits and not (Trait.PARTIAL in guard.traits and guard.sole == "one"):
            is_array = not value.is_number and value.dtype is not None
            self._find(
                f"this is only {_A_PART}; {_SHARE_IT if is_array else _COMBINE}",
                is_fatal=is_final and Trait.SUM in traits,
            )

    def _access(self, kind: str, place: Expr, **more: Any) -> None:
        self._add(Access(kind, place.path, place.indices, self.guard, where=self._where(), **more))


def _is_own(place: Expr) -> bool:
    return place.root in ("array", "local")


def _own_lines(indices: tuple[Index, ...]) -> set[Line]:
    return {line for index in indices if (line := index.spread.line) and line.step}


def _traits_of(value: Expr) -> Trait:
    if isinstance(value.known, Items):
        return union(map(_traits_of, value.known))
    return value.spread.traits
