"""Tiling: how a stage's elements are shared out to threads, and what that is estimated to cost.

A team of `lanes` threads works out a tile of elements. Its lanes share out the sums, add up their
parts, and then share out the tile. On tensor cores a team is a warp: see products.cuh. The
estimates are for an H100, in cycles.
"""

import collections
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from .stages import PACK
from .work import Access, Site, Work

WARP = 32
# Where a thread finds what depends only on weights: in its registers, in a table in shared memory,
# or by working it out from device memory each time. ahead.py changes some of the last to "ahead".
Hold: TypeAlias = Literal["registers", "table", "nowhere", "ahead"]
IN_REGISTERS = ("registers", "ahead")

GROUPS = 8  # Of four lanes. On tensor cores, each reads its own row of either factor.
_MULTIPLY, _MULTIPLY_CHAIN, _SPLIT = 16, 70, 12  # A `Product::add`, and splitting its row.
_MAX_SUMS = 64  # That a thread has going at once.
_SHUFFLE, _LOAD, _FAR_LOAD, _PASS = 26, 30, 500, 25
_FAR_BYTES_A_CYCLE = 40
_LONG_ROW, _SHORT_RUNS = 2048, 1.5  # Such rows stream more slowly unless a whole warp reads each.


class Segment(NamedTuple):
    """Part of a summed axis. At each step, each of the first `lanes` takes `width` elements."""

    first: int
    width: int
    steps: int
    lanes: int


class Choice(NamedTuple):
    """One way to hold a site's values."""

    hold: Hold
    cycles: float
    registers: int = 0
    table_bytes: int = 0
    far_bytes: int = 0
    is_paired: bool = False  # Two halves share a slot, and are widened at each use.


class Tiling(NamedTuple):
    lanes: int
    tile: tuple[int, ...]
    counts: tuple[int, ...]  # Of a block's tiles along each axis.
    passes: int
    warps: int
    working: int  # Registers, while it runs.
    choices: tuple[tuple[Choice, ...], ...]  # For each loop, and then for the end.
    matrix_axes: tuple[int, int] | None = None  # On tensor cores: those of outputs and of rows.

    @property
    def loaded(self) -> tuple[int, ...]:
        """The part of the tile for which one thread reads the factors."""
        return _loaded(self.tile, self.matrix_axes)


def _loaded(tile: tuple[int, ...], matrix_axes: tuple[int, int] | None) -> tuple[int, ...]:
    return tuple(n // GROUPS if a in (matrix_axes or ()) else n for a, n in enumerate(tile))


def segments(site: Site, lanes: int, on_tensor_cores: bool) -> list[Segment]:
    if on_tensor_cores:
        return [Segment(0, PACK, site.length // 16, WARP)]
    packs = [load.pack for load in site.loads + site.streamed if load.strides[-1] == 1]
    width = PACK if packs and site.length >= 2 * lanes else 1
    if (widest := max(packs, default=1)) * lanes <= site.length and site.length % widest == 0:
        width = widest
    chunks, rest = divmod(site.length, width)
    steps, partial = divmod(chunks, lanes)
    found = [Segment(0, width, steps, lanes)] * bool(steps)
    split = 2 if width > PACK and 2 * partial <= lanes else 1
    found += [Segment(steps * lanes * width, width // split, 1, partial * split)] * bool(partial)
    tail = (
        Segment(chunks * width, 1, 1, rest)
        if rest <= lanes
        else Segment(chunks * width, rest, 1, 1)
    )
    return found + [tail] * bool(rest)


def folded(size: int, lanes: int) -> int:
    """How many elements the lanes of a team share out. Three are four, with the last one twice."""
    return 4 if size == 3 and lanes > 1 else size


def slots(site: Site, extents: tuple[int, ...], most: int = 1 << 30) -> int:
    """How many held values a thread needs at once, for a tile and a width."""
    return sum(min(most, _spanned(depends, extents)) for depends in site.held)


def table_width(count: int) -> int:
    """How many a load from a table brings."""
    return PACK if count > 2 else max(count, 1)


def table_bytes(site: Site, count: int, counts: tuple[int, ...], lanes: int, steps: int) -> int:
    """Threads that would hold the same values share them."""
    owners = lanes * _spanned(tuple(map(any, zip(*site.held, strict=True))), (*counts, 1))
    words = steps * owners * -(-count // table_width(count)) * table_width(count)
    return -(-words // PACK) * 4 * PACK


def overlapped(a: float, b: float) -> float:
    """The time of two kinds of work that mostly go on at once."""
    return max(a, b) + 0.3 * min(a, b)


def _spanned(depends: tuple[bool, ...], extents: tuple[int, ...]) -> int:
    return math.prod(itertools.compress(extents, depends))


@functools.lru_cache(maxsize=8192)
def tilings(
    work: Work, threads: int, axis: int | None, blocks: int, has_tensor_cores: bool = False
) -> tuple[Tiling, ...]:
    """The few that may be best, when that many blocks share out that axis."""
    found = [
        _estimate(work, threads, lanes, tile, counts)
        for tile, counts in _tiles(work, threads, axis, blocks)
        for lanes in _lane_counts(work, threads, tile, counts)
    ]
    if has_tensor_cores:
        found += _on_tensor_cores(work, threads, axis, blocks)
    best: dict[Tiling, None] = {}
    for hold in ("registers", "table", "nowhere"):

        def cost(tiling: Tiling, price: float, hold: str = hold) -> float:
            return sum(
                min(
                    c.cycles + price * (c.registers + c.table_bytes / 1024)
                    for c in [c for c in site if c.hold == hold] or site
                )
                for site in tiling.choices
            )

        for price in (1, 30) if hold != "nowhere" else (0,):
            best[min(found, key=functools.partial(cost, price=price))] = None
    return tuple(best)


def _shares(work: Work, axis: int | None, blocks: int) -> list[int]:
    return [-(-n // blocks) if a == axis else n for a, n in enumerate(work.shape)]


def _on_tensor_cores(work: Work, threads: int, axis: int | None, blocks: int) -> Iterator[Tiling]:
    if any(site.length % 16 for site in work.loops):
        return
    shares, sums = _shares(work, axis, blocks), sum(site.sums for site in work.loops)
    for axes, *sizes in itertools.product(work.matrix_axes, (16, 32), (8, 16)):
        tile = tuple(dict(zip(axes, sizes, strict=True)).get(a, 1) for a in range(len(shares)))
        divides = all(
            math.gcd(n, m) % t == 0 for n, m, t in zip(work.shape, shares, tile, strict=True)
        )
        if divides and 2 * sums * math.prod(tile) // WARP <= _MAX_SUMS:
            counts = tuple(share // t for share, t in zip(shares, tile, strict=True))
            yield _estimate(work, threads, WARP, tile, counts, axes)


def _tiles(
    work: Work, threads: int, axis: int | None, blocks: int
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    shares, sums = _shares(work, axis, blocks), max(1, sum(site.sums for site in work.loops))
    sizes = [
        [
            t
            for t in (1, 2, 3, 4, 5, 7, 8)
            if t <= share and length % t == 0 and (a != axis or share % t == 0)
        ]
        for a, (length, share) in enumerate(zip(work.shape, shares, strict=True))
    ]
    if not work.loops:
        is_long = math.prod(shares) >= 2 * threads and not work.turns
        sizes = [
            [1, *([PACK] if is_long and PACK in some and a == len(sizes) - 1 else [])]
            for a, some in enumerate(sizes)
        ]
    for tile in itertools.product(*sizes):
        size = math.prod(tile)
        if size == 1 or (sum(t > 1 for t in tile) <= 2 and size * sums <= _MAX_SUMS):
            yield tile, tuple(share // t for share, t in zip(shares, tile, strict=True))


def _lane_counts(
    work: Work, threads: int, tile: tuple[int, ...], counts: tuple[int, ...]
) -> list[int]:
    size, items = math.prod(tile), math.prod(counts)
    longest = max((site.length for site in work.loops), default=1)
    fewest = 4 if size == 3 else 2 if size & (size - 1) == 0 else math.inf
    possible = [n for n in (1, 2, 4, 8, 16, 32) if n == 1 or fewest <= n <= longest]
    filling = [n for n in possible if n * items <= threads][-3:] or [1]
    if size > 1 and filling[-1] * items * 8 <= threads:
        return []
    # Long rows from device memory come fast only if a team reads whole lines.
    return sorted({*filling, *(n for n in possible if n in (8, 32) and longest >= 16 * n)})


def _estimate(
    work: Work,
    threads: int,
    lanes: int,
    tile: tuple[int, ...],
    counts: tuple[int, ...],
    matrix_axes: tuple[int, int] | None = None,
) -> Tiling:
    size, needed = folded(math.prod(tile), lanes), math.prod(counts) * lanes
    passes, warps = -(-needed // threads), min(threads // WARP, -(-needed // WARP))
    turns, all_warps = max(1, work.turns), -(-needed // WARP)
    crowd = all_warps / 4 if all_warps > 4 else 1  # Warps for each scheduler, in all passes.
    crowd = max(crowd, passes)

    def choices(site: Site, parts: list[Segment], most: int) -> tuple[Choice, ...]:
        instructions = waves = far_waves = far_loads = 0.0
        multiplies = bool(matrix_axes and site.sums)
        own = _loaded(tile, matrix_axes) if multiplies else tile

        def traffic(load: Access, part: Segment) -> tuple[int, float]:
            if not multiplies:
                return _traffic(load, (*tile, part.width), counts, part.lanes, lanes)
            count, _ = _traffic(load, (*own, part.width), counts, 1, WARP)
            return count, GROUPS * PACK * _spanned(load.depends, (*own, 1)) / count / 4

        for part in parts:
            steps, extents = part.steps * site.repeats, (*own, part.width)
            operations = sum(n * min(most, _spanned(on, extents)) for on, n in site.operations)
            if matrix_axes and multiplies:
                operations += site.sums * size // 128 * _MULTIPLY + own[matrix_axes[1]] * _SPLIT
            instructions += steps * max(operations, site.sums * math.prod(extents)) + 4
            for load in site.loads:
                count, each = traffic(load, part)
                count = min(count, most)
                instructions, waves = instructions + steps * count, waves + steps * count * each
            for load in site.streamed:
                count, each = traffic(load, part)
                far_loads, far_waves = far_loads + steps * count, far_waves + steps * count * each
        folds = 0 if matrix_axes else math.log2(lanes)
        fixed = site.latency + (_SHUFFLE * folds + _PASS if not site.sums else 0)
        if not site.sums and folds:
            instructions += 4 * max(size, folds) * sum(each.sums for each in work.loops)
        link = _MULTIPLY_CHAIN if multiplies else 4
        chain = link * sum(part.steps * site.repeats for part in parts) if site.sums else 0

        def cycles(loads: float, more_waves: float, wait: float) -> float:
            issue = max((instructions + loads) * max(crowd, 1.3 * passes), chain * passes)
            memory = (waves + more_waves) * (all_warps + passes / 2)  # Few warps leave gaps.
            return turns * (overlapped(issue, memory) + passes * (fixed + wait))

        if not site.held:
            return (Choice("nowhere", cycles(0, 0, 0)),)
        found = []
        for is_paired in (False, True)[: 1 + site.holds_halves]:
            held = _held(site, parts, own, counts, most, is_paired)
            found += [
                Choice(
                    "registers",
                    cycles(held.widening, 0, 0),
                    registers=passes * held.registers,
                    is_paired=is_paired,
                ),
                Choice(
                    "table",
                    cycles(held.widening + held.loads, held.waves, _LOAD / 3),
                    table_bytes=held.table_bytes,
                    is_paired=is_paired,
                ),
            ]
        wait = _FAR_LOAD * -(-far_loads // 16) / (1 + (warps > 4))
        streaming = cycles(far_loads + held.widening, far_waves, wait)
        time = overlapped(streaming, held.table_bytes / _FAR_BYTES_A_CYCLE)
        if lanes < WARP and site.length >= _LONG_ROW:
            time *= _SHORT_RUNS
        return (*found, Choice("nowhere", time, far_bytes=held.table_bytes))

    finishing = min(lanes, size)
    sites = [
        choices(site, segments(site, lanes, bool(matrix_axes)), 1 << 30) for site in work.loops
    ]
    sites.append(choices(work.end, [Segment(0, 1, 1, finishing)], size // finishing))
    working = size * sum(site.sums for site in work.loops) + PACK * sum(tile)
    if matrix_axes:
        working = working // 16 + PACK * sum(_loaded(tile, matrix_axes)) + _SPLIT
    return Tiling(lanes, tile, counts, passes, warps, working, tuple(sites), matrix_axes)


class _Held(NamedTuple):
    """What a site's slots take: of a thread in one pass, and of the block's table."""

    registers: int
    table_bytes: int
    loads: float  # From the table.
    waves: float
    widening: float  # Instructions.


def _held(
    site: Site,
    parts: list[Segment],
    tile: tuple[int, ...],
    counts: tuple[int, ...],
    most: int,
    is_paired: bool,
) -> _Held:
    registers, room, loads, waves, widening = 0, 0, 0.0, 0.0, 0.0
    for part in parts:
        steps, values = part.steps * site.repeats, slots(site, (*tile, part.width), most)
        count = -(-values // 2) if is_paired else values
        width, each_bytes = table_width(count), table_bytes(site, count, counts, part.lanes, steps)
        owners = min(WARP, each_bytes // (4 * steps * count) or 1)
        registers, room = registers + steps * count, room + each_bytes
        loads += steps * -(-count // width)
        waves += steps * -(-count // width) * max(width / 2, owners * width / WARP)
        widening += steps * values * is_paired
    return _Held(registers, room, loads, waves, widening)


@functools.lru_cache(maxsize=1 << 16)
def _traffic(
    load: Access, extents: tuple[int, ...], counts: tuple[int, ...], active: int, lanes: int
) -> tuple[int, float]:
    """How many instructions a load takes for a tile, and for how many cycles each keeps a port."""
    count = _spanned(load.depends, extents)
    steps = [stride * extent for stride, extent in zip(load.strides, extents, strict=True)]
    runs = [n for stride, n in zip(load.strides, extents, strict=True) if stride == 1]
    run = max((math.gcd(n, load.pack) for n in runs if load.is_aligned), default=1)
    width = math.gcd(run, *(stride for stride in load.strides if stride != 1))
    width = width if width >= PACK or load.pack > PACK else 1
    starts = {lane * steps[-1] for lane in range(active)}
    teams = WARP // lanes
    for step, length in zip(reversed(steps[:-1]), reversed(counts), strict=True):
        if teams > 1:
            starts = {start + n * step for start in starts for n in range(min(length, teams))}
            teams = -(-teams // length)
    if load.is_far:
        return count // width, 1.0 * len({start // (2 * load.pack) for start in starts})
    banks = collections.Counter(start // width % (WARP // width) for start in starts)
    return count // width, max(width / 2, *banks.values())
