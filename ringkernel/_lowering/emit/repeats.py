"""Makes loops of code that repeats but for its addresses, as that of a model's layers does."""

import re
from collections.abc import Sequence

_MARK = re.compile(r"@(\d+)@")
_MAX_CONSTANTS = 4096  # Constant memory has 64 KiB.


def marked(number: int) -> str:
    """It may differ from one turn to the next."""
    return f"@{number}@"


def unmarked(text: str) -> str:
    return _MARK.sub(r"\1", text)


def pattern_of(text: str) -> str:
    return _MARK.sub("@", text)


class Tables:
    """The numbers that differ between the turns of a loop."""

    def __init__(self) -> None:
        self._names: dict[tuple[int, ...], str] = {}

    def for_any_turn(self, turns: Sequence[str], step: str) -> str:
        """One text for all of those, of which the variable `step` picks one."""
        columns = zip(*(map(int, _MARK.findall(text)) for text in turns), strict=True)
        return _MARK.sub(lambda _: self._number(next(columns), step), turns[0])

    def _number(self, column: tuple[int, ...], step: str) -> str:
        first, stride = column[0], column[1] - column[0]
        if column != tuple(first + n * stride for n in range(len(column))):
            return f"{self._names.setdefault(column, f'kTurns{len(self._names)}')}[{step}]"
        return f"{_type_for(column)}({first} + {step} * {stride}ll)" if stride else marked(first)

    def declarations(self) -> list[str]:
        fits = sum(map(len, self._names)) <= _MAX_CONSTANTS
        space = "__constant__" if fits else "__device__ const"
        return [
            f"{space} {_type_for(column)} {name}[] = {{{','.join(map(str, column))}}};"
            for column, name in self._names.items()
        ]


def _type_for(column: Sequence[int]) -> str:
    return "u32" if max(column) < 1 << 32 else "u64"
