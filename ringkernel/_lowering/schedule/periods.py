"""Finds the stretches of a sequence that repeat, as the levels of a model's layers do."""

from collections.abc import Sequence
from typing import NamedTuple

FEWEST_TURNS = 3
_LONGEST_TURN = 200


class Repeat(NamedTuple):
    first: int
    length: int  # Of a turn.
    turns: int

    @property
    def end(self) -> int:
        return self.first + self.length * self.turns


def find_repeats(patterns: Sequence[object]) -> list[Repeat]:
    """In order. The one that saves the most is taken first, and then those on either side of it."""
    numbers = dict[object, int]()
    codes = [numbers.setdefault(pattern, len(numbers)) for pattern in patterns]
    found, spans = list[Repeat](), [(0, len(codes))]
    while spans:
        start, stop = spans.pop()
        if repeat := _best_repeat(codes, start, stop):
            found.append(repeat)
            spans += [(start, repeat.first), (repeat.end, stop)]
    return sorted(found)


def _best_repeat(codes: Sequence[int], start: int, stop: int) -> Repeat | None:
    best, most_saved = None, 0
    for length in range(1, min(_LONGEST_TURN, (stop - start) // FEWEST_TURNS) + 1):
        run = 0  # How many in a row have equalled the one a turn before.
        for at in range(start + length, stop):
            run = (run + 1) * (codes[at] == codes[at - length])
            if run > most_saved and run % length == 0 and run >= (FEWEST_TURNS - 1) * length:
                best, most_saved = Repeat(at + 1 - run - length, length, 1 + run // length), run
    return best
