"""Finds where one thread may use memory that another has changed, with no barrier between.

If all threads pass some point between the two accesses, a barrier goes there. It costs a correct
body only time, so a doubt is enough. If they pass none, only what is evidently wrong is reported.
"""

from dataclasses import dataclass, field
from typing import Any

from .lines import Access, Arms, Barrier, Call, Exit, Finding, Indented, Index, Point, Repeated
from .spread import DIFFERS, LEADER, Guard, Line, Trait, union

# Each access since the last barrier, with the point after it that is in fewest loops, and in how
# many.
Since = tuple[Access, Point | None, int]
Pending = dict[Since, None]

_MOST_PENDING = 128  # Past this a barrier is cheaper than comparing each access with all before.
_SAMPLE = 256  # Indices from each end of a shared loop, in which to look for two that meet.
_NEAR = 9  # As many, if its length is not known.


def settle_hazards(lines: list[Any]) -> list[Finding]:
    """Puts in the barriers, and returns what they cannot mend."""
    walk = _Walk()
    walk.through(lines, {})
    return walk.findings


@dataclass
class _Walk:
    findings: list[Finding] = field(default_factory=list)
    _loops: list[Pending] = field(default_factory=list)  # What has left each by a jump.
    _calls: list[Pending] = field(default_factory=list)

    def through(self, lines: list[Any], pending: Pending) -> Pending:
        for line in lines:
            match line:
                case Access():
                    pending = self._access(line, pending)
                case Point():
                    pending = {} if line.has_barrier else self._pass(line, pending)
                case Barrier():
                    pending = {}
                case Exit("loop"):
                    self._loops[-1] |= pending
                case Exit() if self._calls:
                    self._calls[-1] |= pending
                case Call():
                    self._calls.append({})
                    pending = self.through(line.lines, pending) | self._calls.pop()
                case Repeated():
                    self._loops.append({})
                    for _ in range(2):  # The second turn meets what the first has left.
                        pending = pending | self.through(line, pending) | self._loops[-1]
                    self._loops.pop()
                case Arms() if not line.may_split:
                    pending = self._arms(line, pending)
                case list():
                    pending = self.through(line, pending)
        return pending

    def _arms(self, arms: Arms, pending: Pending) -> Pending:
        after: Pending = {}
        for line in arms:
            if isinstance(line, Indented):
                after |= self.through(line, pending)
            else:
                pending = self.through([line], pending)
        return after

    def _pass(self, point: Point, pending: Pending) -> Pending:
        depth = len(self._loops)
        if len(pending) > _MOST_PENDING:
            point.has_barrier = True
            return {}
        return {
            (access, *((point, depth) if not known or depth <= deep else (known, deep))): None
            for access, known, deep in pending
            if not (known and known.has_barrier)
        }

    def _access(self, later: Access, pending: Pending) -> Pending:
        for earlier, point, _ in pending:
            if not _may_meet(earlier, later):
                continue
            if point:
                point.has_barrier = True
            elif finding := _evident(earlier, later):
                self.findings.append(finding)
        recent = dict.fromkeys(list(pending)[-2 * _MOST_PENDING :])
        for _, point, _ in pending.keys() - recent.keys():
            if point:
                point.has_barrier = True
        return recent | {(later, None, 0): None}


def _may_meet(a: Access, b: Access) -> bool:
    """Whether two threads could make them at one place, and their order matter."""
    if a.kind == b.kind != "write" or a.guard.sole == b.guard.sole == LEADER:
        return False
    if any(x != y for x, y in zip(a.path, b.path, strict=False)):
        return False
    for x, y in _lines(a, b):
        is_own, are_constants = x and x == y and x.step, x and y and not (x.step or y.step)
        if is_own or (are_constants and x != y):
            return False
    return True


def _lines(a: Access, b: Access) -> list[tuple[Line | None, Line | None]]:
    return [(x.spread.line, y.spread.line) for x, y in zip(a.indices, b.indices, strict=False)]


def _evident(earlier: Access, later: Access) -> Finding | None:
    if earlier.returned and Trait.APART in earlier.guard.traits and later.kind == "write":
        if later.returned == earlier.returned:
            return None
        return Finding(
            later.where,
            f"only some threads reach the `return` in line {earlier.where.line}, and the others "
            "go on to set the reply here; keep the result in a variable, and combine it after the "
            "loop with ctx.all_reduce",
            is_fatal=bool(earlier.guard.share and later.returned),
        )
    write, other = (later, earlier) if later.kind == "write" else (earlier, later)
    if write.kind != "write" or (write.guard.sole and other.guard.sole):
        return None
    if not (_are_several(write.guard) or _are_several(other.guard)):
        return None
    pairs = list(zip(write.indices, other.indices, strict=False))
    if all(x.code == y.code for x, y in pairs):
        if other.kind == "read" and is_one_place(write.indices[: len(pairs)], write.guard):
            return Finding(
                write.where,
                "several threads read and write one place here, so some of their writes are lost; "
                "use an atomic such as ctx.atomic_add, a reduction, or `if ctx.leader():`",
                is_fatal=write.is_increment and _surely_several(write),
            )
        return None
    if earlier.guard.share != later.guard.share:
        return Finding(
            later.where,
            f"this may need what other threads do in line {earlier.where.line}, and no barrier "
            "can go between the two, since some threads may have returned or gone another way",
        )
    if other.kind == "read" and _are_neighbours(write, other, pairs):
        return Finding(
            write.where,
            f"this writes an element that another thread reads in line {other.where.line}, and "
            "the turns of a loop over ctx.range run in no order; write to a second array",
        )
    return None


def _are_several(guard: Guard) -> bool:
    """A test that is only unsure may well let one thread through."""
    is_known = Trait.APART in guard.traits or not guard.traits & DIFFERS
    return is_known and not guard.sole and not (guard.count is not None and guard.count <= 1)


def _surely_several(write: Access) -> bool:
    guard, is_fixed = write.guard, not any(index.spread.traits for index in write.indices)
    return is_fixed and not guard.is_tested and (not guard.share or (guard.count or 0) > 1)


def traits_in(indices: tuple[Index, ...]) -> Trait:
    return union(index.spread.traits for index in indices)


def is_one_place(indices: tuple[Index, ...], guard: Guard) -> bool:
    """Whether it is to be expected that several of the threads come to the same element."""
    traits = traits_in(indices)
    # As in a[i // n, i % n], or a[i // n] under a test of i % n.
    has_both_parts = Trait.QUOTIENT in traits and Trait.REMAINDER in traits | guard.traits
    tells_apart = Trait.WHOLE in traits or has_both_parts
    return _are_several(guard) and not tells_apart and traits != Trait.UNSURE


def _are_neighbours(write: Access, read: Access, pairs: list[tuple[Index, Index]]) -> bool:
    """Whether one turn of a shared loop reads what another writes."""
    differing = [(x.spread, y.spread) for x, y in pairs if x.code != y.code]
    if any(x.code == y.code and Trait.APART in x.spread.traits for x, y in pairs):
        return False
    is_untested = not (write.guard.is_tested or read.guard.is_tested)
    if len(differing) > 1:  # As in m[i, j] = m[j, i].
        return is_untested and {x.code for x, _ in pairs} == {y.code for _, y in pairs}
    to, source = (spread.line for spread in differing[0])
    if not (to and to.step):
        return False
    if not source:  # As in a[(i + 1) % n] or a[order[i]].
        return is_untested and bool(differing[0][1].traits & (Trait.REMAINDER | Trait.DATA))
    if not is_untested:
        is_sparse = (write.guard.traits | read.guard.traits) & (Trait.REMAINDER | Trait.QUOTIENT)
        is_next = to.step == source.step and abs(to.start - source.start) == abs(to.step)
        return is_next and not is_sparse and not (write.guard.sole or read.guard.sole)
    turns = range(_NEAR if write.guard.count is None else write.guard.count)
    for turn in (*turns[:_SAMPLE], *turns[-_SAMPLE:]):
        writer, rest = divmod(source.step * turn + source.start - to.start, to.step)
        if not rest and writer in turns and writer != turn:
            return True
    return False
