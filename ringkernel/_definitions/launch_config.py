"""The shape of an ordinary launch."""

import math
import operator
from dataclasses import dataclass
from typing import Any, Self

from .._core.errors import LaunchError

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024


@dataclass(frozen=True, init=False)
class LaunchConfig:
    """Blocks in the grid and threads in a block, each a number or (x, y, z), and the bytes of
    dynamic shared memory for a block. A grid with no blocks launches nothing."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int

    def __init__(self, grid: Any, block: Any, *, shared_bytes: int = 0) -> None:
        vars(self).update(
            grid=_extents(grid, "grid", 0, _MAX_GRID),
            block=_extents(block, "block", 1, _MAX_BLOCK),
            shared_bytes=_count(shared_bytes, "shared_bytes", 0),
        )
        if (threads := math.prod(self.block)) > _MAX_THREADS:
            raise LaunchError(f"a block has up to {_MAX_THREADS:,} threads, not {threads:,}")

    @classmethod
    def linear(cls, n: int, block: int = 256, *, shared_bytes: int = 0) -> Self:
        """At least one thread for each of `n` elements."""
        return cls(_blocks(n, "n", block, "block"), block, shared_bytes=shared_bytes)

    @classmethod
    def grid_2d(
        cls, rows: int, cols: int, bx: int = 16, by: int = 16, *, shared_bytes: int = 0
    ) -> Self:
        """At least one thread for each cell, with x along a row and y down a column."""
        grid = _blocks(cols, "cols", bx, "bx"), _blocks(rows, "rows", by, "by")
        return cls(grid, (bx, by), shared_bytes=shared_bytes)


def _count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise LaunchError(f"{name} must be a whole number from {least}, not {value!r}")
    return operator.index(value)


def _blocks(count: Any, name: str, each: Any, each_name: str) -> int:
    return -(-_count(count, name, 0) // _count(each, each_name, 1))


def _extents(given: Any, name: str, least: int, limits: tuple[int, ...]) -> tuple[int, ...]:
    axes = [_count(n, name, least) for n in (given if isinstance(given, tuple | list) else [given])]
    if not 1 <= len(axes) <= 3 or any(map(operator.gt, axes, limits)):
        raise LaunchError(f"{name} has 1 to 3 axes, of up to {limits}, not {given!r}")
    return (*axes, 1, 1)[:3]
