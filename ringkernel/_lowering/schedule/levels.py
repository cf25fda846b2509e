"""Puts stages in levels, each as early as it can be, so that those of one level share a barrier."""

import collections
from collections.abc import Sequence

from .stages import Buffer, Levels, Loop, Stage, levels_in


def arrange(tasks: Sequence[Stage | Loop], scope: int) -> Levels:
    own = sorted((task for task in tasks if task.scope == scope), key=lambda task: task.position)
    ready_at: dict[Buffer, int] = {}  # The first level that may read it.
    levels: dict[Stage | Loop, int] = {}
    checked_at = 0
    for task in own:
        if isinstance(task, Loop):
            task.levels = [*arrange(tasks, task.number), *task.commit]
        # A loop overwrites the first value of what it carries, even if it never reads that.
        needed = task.reads() + task.writes() if isinstance(task, Loop) else task.reads()
        level = max((ready_at.get(buffer, 0) for buffer in needed), default=0)
        if isinstance(task, Stage) and task.is_guarded:
            level = max(level, checked_at)
        levels[task] = level
        for buffer in task.writes():
            ready_at[buffer] = max(ready_at.get(buffer, 0), level + 1)
            checked_at = max(checked_at, (level + 1) * (buffer.home == "failure"))

    # One that only fills part of a buffer waits for the other parts, to take no room meanwhile.
    in_order = [task for task in own if isinstance(task, Loop) or task.serial]
    rewritten = {buffer for task in in_order for buffer in task.writes()}
    found = collections.defaultdict(list)
    for task, level in levels.items():
        is_free = isinstance(task, Stage) and rewritten.isdisjoint(task.writes())
        found[min(ready_at[buffer] for buffer in task.writes()) - 1 if is_free else level].append(
            task
        )
    arranged: Levels = []
    for _, some in sorted(found.items()):
        stages = [task for task in some if isinstance(task, Stage)]
        arranged += [stages] if stages else []
        arranged += [task for task in some if isinstance(task, Loop) and task.levels]
    return arranged


def assert_in_order(levels: Levels) -> None:
    """A value that is read before it is written would be a wrong answer, and no error."""
    written = set[Buffer]()
    for level, _ in levels_in(levels):
        for stage in level:
            own = (x for x in stage.reads() if x.home in ("shared", "device") and not x.is_kept)
            assert written.issuperset(own), f"the stage for {stage.where} is scheduled too soon"
        written.update(buffer for stage in level for buffer in stage.writes())
