"""A journal of all that changes, so that a branch or a loop's turn can be taken back.

A holder is whatever can change: an array's memory, a container, or `Names`.
"""

import bisect
from typing import Any, NamedTuple, TypeAlias

from ....._core.code import RefusalError
from ..traced import Memory
from .values import CONTAINERS, Names, refill

Changes: TypeAlias = dict[int, tuple[Any, Any]]  # By a holder's id: it, and its contents.

BEFORE_ALL = -1


class Mark(NamedTuple):
    length: int
    time: int
    eras: int


def contents_of(holder: Any) -> Any:
    if isinstance(holder, Memory):
        return holder.parts
    return dict(holder) if isinstance(holder, dict) else list(holder)


def _put(holder: Any, contents: Any) -> None:
    if isinstance(holder, Memory):
        holder.parts = contents
    else:
        refill(holder, contents)


class Heap:
    def __init__(self) -> None:
        self._journal: list[tuple[Any, Any]] = []
        self._saved: set[int] = set()  # Since the last mark.
        self._births: dict[int, tuple[Any, int]] = {}
        self._frozen: dict[int, tuple[Any, str]] = {}
        # Marks cut time into eras. A bit says that the path at hand went through that one.
        self._starts, self.eras = [BEFORE_ALL], 1
        self.flaws = Names()  # By its id, why a container cannot be read.

    def register(self, holder: Any, time: int | None = None) -> Any:
        if isinstance(holder, Memory | Names):
            holder.born = holder.born if time is None else time
        elif type(holder) in CONTAINERS:
            self._births.setdefault(id(holder), (holder, Memory.now() if time is None else time))
        return holder

    def knows(self, container: Any) -> bool:
        return id(container) in self._births

    def container_with(self, identity: int) -> Any:
        return self._births[identity][0]

    def born(self, holder: Any) -> int:
        if isinstance(holder, Memory | Names):
            return holder.born
        return self._births[id(self.register(holder))][1]

    def exists_in(self, eras: int, holder: Any) -> bool:
        return bool(eras >> bisect.bisect_right(self._starts, self.born(holder)) - 1 & 1)

    def freeze(self, holder: Any, why: str) -> None:
        self._frozen[id(self.register(holder, BEFORE_ALL))] = holder, why

    def is_frozen(self, holder: Any) -> bool:
        return id(holder) in self._frozen

    def touch(self, holder: Any) -> None:
        """Comes before every change."""
        if id(holder) in self._frozen:
            raise RefusalError(self._frozen[id(holder)][1])
        if id(holder) not in self._saved:
            self._saved.add(id(holder))
            self._journal.append((holder, contents_of(holder)))

    def store(self, holder: Any, key: Any, value: Any) -> None:
        self.touch(holder)
        holder[key] = value

    def replace(self, holder: Any, contents: Any) -> None:
        self.touch(holder)
        _put(holder, contents)

    def mark(self) -> Mark:
        mark = Mark(len(self._journal), Memory.now(), self.eras)
        self.begin_era(self.eras)
        return mark

    def begin_era(self, after: int) -> None:
        self._saved = set()
        self.eras = after | 1 << len(self._starts)
        self._starts.append(Memory.now())

    def changes_since(self, mark: Mark) -> Changes:
        holders = {id(holder): holder for holder, _ in self._journal[mark.length :]}
        return {key: (holder, contents_of(holder)) for key, holder in holders.items()}

    def contents_at(self, mark: Mark) -> Changes:
        """Of the holders that have changed since."""
        return {id(each[0]): each for each in reversed(self._journal[mark.length :])}

    def roll_back(self, mark: Mark) -> None:
        for holder, contents in self.contents_at(mark).values():
            _put(holder, contents)
        del self._journal[mark.length :]
        self.begin_era(mark.eras)
