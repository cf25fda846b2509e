"""Takes work off the way from a request to its reply.

What only the state needs is done after the reply. So is what the next message will need and that
depends only on state and weights, such as a recurrent layer's `U @ h`: it is *prepared*.
"""

import collections
import math
from collections.abc import Collection, Sequence

from .index import flat
from .stages import MESSAGE, Buffer, Levels, Loop, Stage, Store, Term, loops_in, terms_under
from .terms import Terms, replace_terms

_SHORT_SUM = 8  # Terms. Loading it would save little.
_MAX_TERMS = 1 << 24  # Preparing for the first message of a lease cannot give way.


def take_prepared(
    tasks: list[Stage | Loop], states: Collection[Buffer], outputs: Collection[Buffer], room: int
) -> tuple[list[Stage], int]:
    """Moves the sums over those states out of the tasks, into stages that fill kept buffers.

    Also returns what they leave of the `room` in shared memory.
    """
    stages = [task for task in tasks if isinstance(task, Stage)]
    ends = (s for loop in tasks if isinstance(loop, Loop) for level in loop.commit for s in level)
    writers = collections.Counter(b for stage in (*stages, *ends) for b in set(stage.writes()))
    ready, prepared, terms_left = set(states), list[Stage](), _MAX_TERMS

    def is_ready(roots: Sequence[Term]) -> bool:
        buffers = [term.detail for term in terms_under(roots) if term.op == "load"]
        return not ready.isdisjoint(buffers) and all(b.is_static or b in ready for b in buffers)

    for stage in sorted(stages, key=lambda stage: stage.position):
        if stage.scope != MESSAGE or stage.serial:
            continue
        sums = {
            term: stage.size * length
            for summed, some in stage.sums().items()
            for term in some
            if (length := math.prod(atom.extent for atom in summed)) > _SHORT_SUM
            and is_ready([term])
        }
        goes_whole = (
            bool(sums or ready.intersection(stage.reads()).difference(states))
            and is_ready(stage.roots())
            and all(b.home == "shared" and writers[b] == 1 for b in stage.writes())
            # What is emitted may be read once the next message has been prepared.
            and not any(buffer in outputs for buffer in stage.writes())
        )
        part = stage if goes_whole else _stage_of(stage, list(sums))
        size = sum(buffer.nbytes for buffer in set(part.writes()))
        if not part.stores or size > room or sum(sums.values()) > terms_left:
            continue
        room, terms_left = room - size, terms_left - sum(sums.values())
        for buffer in part.writes():
            buffer.is_kept = True
        ready.update(part.writes())
        prepared.append(part)
        if goes_whole:
            tasks.remove(stage)
        else:
            terms = Terms({}, {}, ())
            replace_terms(stage, {s.value: terms.load(s.buffer, s.at.index) for s in part.stores})
    return prepared, room


def _stage_of(stage: Stage, sums: Sequence[Term]) -> Stage:
    """With the same axes, so that a block that has the same share of both needs no exchange."""
    at = Terms({}, {}, ()).index(flat(stage.axes))
    stores = [Store(term, Buffer("shared", term.dtype, stage.size), at) for term in sums]
    return Stage(stage.scope, stage.position, stage.axes, stage.where, stores)


def split_at_reply(levels: Levels, outputs: Collection[Buffer]) -> tuple[Levels, Levels]:
    """What the outputs and the checks need, and the rest."""
    needed, overwritten = set(outputs), set[Buffer]()
    # A loop on a condition may never end, and then there must be no reply. And where its results
    # lie depends on its last turn, which is not known after the reply.
    on_a_condition = {b for loop in loops_in(levels) if not loop.turns for b in loop.writes()}
    before: Levels = []
    after: Levels = []

    def is_needed(task: Stage | Loop) -> bool:
        reads, writes = task.reads(), task.writes()
        return (
            any(buffer in needed or buffer.home == "failure" for buffer in writes)
            or any(buffer in overwritten or buffer.home == "request" for buffer in reads)
            or not on_a_condition.isdisjoint([*reads, *writes])
        )

    for level in reversed(levels):
        tasks: list[Stage | Loop] = [level] if isinstance(level, Loop) else [*level]
        early = [task for task in tasks if is_needed(task)]
        for task in early:
            needed.update(task.reads(), task.writes() if isinstance(task, Loop) else ())
            overwritten.update(task.writes())
        if isinstance(level, Loop):
            (before if early else after).append(level)
            continue
        for part, is_early in ((before, True), (after, False)):
            if stages := [stage for stage in level if (stage in early) == is_early]:
                part.append(stages)
    return before[::-1], after[::-1]
