"""A method's code as steps and loops, and the points between them at which it can give way."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ..schedule.periods import find_repeats
from .expressions import Lines
from .repeats import Tables, pattern_of


@dataclass(eq=False)
class Step:
    """One level. It ends in a barrier, unless it is the last."""

    text: str
    cycles: int
    stages: int  # That have code of their own.


@dataclass(eq=False)
class Cycle:
    step: str  # Its variable.
    turns: int  # Or 0, if it goes on until `test` breaks out of it.
    test: str
    body: "Outline"
    is_rolled: bool = False


Outline: TypeAlias = Sequence[Step | Cycle]


def cycles_in(outline: Outline) -> Iterator[Cycle]:
    for part in outline:
        if isinstance(part, Cycle):
            yield part
            yield from cycles_in(part.body)


def rolled(outline: Outline, tables: Tables, names: Iterator[str]) -> Outline:
    """With a loop for each run of steps that repeats."""
    parts, done = list[Step | Cycle](), 0
    patterns = [pattern_of(part.text) if isinstance(part, Step) else part for part in outline]
    for repeat in find_repeats(patterns):
        steps = [part for part in outline[repeat.first : repeat.end] if isinstance(part, Step)]
        name, body = next(names), []
        for n, step in enumerate(steps[: repeat.length]):
            texts = [each.text for each in steps[n :: repeat.length]]
            body.append(replace(step, text=tables.for_any_turn(texts, name)))
        parts += [
            *outline[done : repeat.first],
            Cycle(name, repeat.turns, "", body, is_rolled=True),
        ]
        done = repeat.end
    return [*parts, *outline[done:]]


def write_outline(lines: Lines, outline: Outline, between_points: int | None) -> None:
    """With `between_points`, it can give way after about so many cycles: see progress.cuh."""
    points = _number_points(outline, between_points, itertools.count(1)) if between_points else {}
    for place, cycle in enumerate(cycles_in(outline)):
        kept = f"int& {cycle.step} = progress.place.steps[{place}];"
        lines.add(kept if points else f"int {cycle.step};")
    _write(lines, outline, points)


def _write(lines: Lines, outline: Outline, points: dict[Step | Cycle, tuple[int, int]]) -> None:
    is_running = "!progress.is_skipping()" if points else None
    for part in outline:
        if point := points.get(part):
            lines.add(f"if (progress.pauses<kLeads>(f, {point[0]}, {point[1]})) return;")
        if isinstance(part, Step):
            with lines.only_if(is_running):
                lines.paste(part.text)
            continue
        inner = [points[x][0] for each in cycles_in([part]) for x in each.body if x in points]
        is_here = f"progress.enters({min(inner)}, {max(inner)}, {part.step})" if points else None
        start = "" if points else f"{part.step} = 0"
        rest = f"{part.step} < {part.turns}; ++{part.step}" if part.turns else f"; {part.step} ^= 1"
        with lines.only_if(is_here):
            lines.add("RK_NO_UNROLL")
            with lines.block(f"for ({start}; {rest})"):
                if part.is_rolled:
                    lines.add("const int thread = own_thread(true);")
                if part.test:
                    with lines.only_if(is_running):
                        lines.paste(part.test)
                _write(lines, part.body, points)


def _number_points(
    outline: Outline, between: int, numbers: Iterator[int]
) -> dict[Step | Cycle, tuple[int, int]]:
    """It may give way before these, of which one starts each loop.

    Each point has its number, and the cycles from it to the next.
    """
    points, last = dict[Step | Cycle, tuple[int, int]](), None
    for part in outline:
        if last is None or points[last][1] >= between:
            points[last := part] = (next(numbers), 1)
        if isinstance(part, Cycle):
            points |= _number_points(part.body, between, numbers)
        else:
            points[last] = (points[last][0], min(between, points[last][1] + part.cycles))
    return points
