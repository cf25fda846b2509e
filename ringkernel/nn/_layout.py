"""Chooses a network's blocks, and where each thread keeps its weights, by a model of the time."""

import functools
import math
from typing import NamedTuple

from .._core.errors import LaunchError
from .._core.types import round_up
from .._definitions.definition import DeviceLimits
from ._graph import GATES
from ._model import PACK, Layer, Model

THREADS = 256
_PACK_BYTES = 4 * PACK
_OTHER_REGISTERS = 104  # For the dispatch loop, and the work on the weights.
_STATIC_BYTES = 24 << 10  # The dispatch loop's shared memory, at the most.
_MAX_VECTORS_ON_CHIP = 8192
_MAX_COPIED_PACKS = 4  # A layer this small may be worked out by every block.
_BLOCK_COUNTS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)

# Estimates for an H100, in cycles.
_EXCHANGE, _SHUFFLE, _FINISH, _BLOCK = 1000, 28, 60, 4
_CELLS_A_CYCLE = 300
_BLOCK_BYTES_A_CYCLE, _DEVICE_BYTES_A_CYCLE = 40, 2000


class Tiling(NamedTuple):
    """As in matrix.cuh."""

    units: int
    each: int
    lanes: int
    rows_per_team: int
    in_registers: int = 0
    cached: int = 0

    @property
    def is_spread(self) -> bool:
        return self.each < self.units

    def passes(self, threads: int) -> int:
        return -(-self.each // (threads // self.lanes * self.rows_per_team))

    def packs(self, gates: int, columns: int) -> int:
        """Of one matrix, for a thread in a pass."""
        return self.rows_per_team * gates * -(-columns // (PACK * self.lanes))


class Layout(NamedTuple):
    threads: int
    blocks: int
    tilings: dict[int, Tiling]  # By layer.
    vectors_on_chip: int
    cycles: float


def lay_out(
    model: Model, value_floats: int, limits: DeviceLimits, threads: int, blocks: int | None
) -> Layout:
    spare = limits.shared_bytes - _STATIC_BYTES - 4 * value_floats
    if spare < 0:
        raise LaunchError(
            f"its activations take {4 * value_floats:,} bytes of shared memory, and a block has "
            f"{limits.shared_bytes - _STATIC_BYTES:,} for them"
        )
    vectors = model.vector_floats * (model.vector_floats <= min(_MAX_VECTORS_ON_CHIP, spare // 4))
    registers = min(255, (1 << 16) // threads) - _OTHER_REGISTERS
    in_registers, cached = (
        max(0, registers // PACK),
        (spare - 4 * vectors) // (threads * _PACK_BYTES),
    )
    counts = [n for n in _BLOCK_COUNTS if n < limits.grid_blocks] + [limits.grid_blocks]
    layouts = (
        _on(model, threads, n, in_registers, cached) for n in ([blocks] if blocks else counts)
    )
    return min(layouts, key=lambda layout: layout.cycles)._replace(vectors_on_chip=vectors)


def _on(model: Model, threads: int, blocks: int, in_registers: int, cached: int) -> Layout:
    """`in_registers` and `cached` are the packs that a thread has room for."""
    tilings, cycles = {}, (blocks > 1) * _EXCHANGE + blocks * _BLOCK + 0.0
    for index, layer in enumerate(model.layers):
        if layer.kind not in GATES:
            continue
        gates, widths = GATES[layer.kind], tuple(place.columns for place in layer.matrices)
        is_small = layer.width * gates * sum(widths) <= _MAX_COPIED_PACKS * PACK * threads
        each = layer.width if is_small else -(-layer.width // blocks)
        tiling, time = _best_tiling(layer.width, each, gates, widths, threads)
        packs, passes = sum(tiling.packs(gates, width) for width in widths), tiling.passes(threads)
        tiling = tiling._replace(in_registers=min(passes, in_registers // packs))
        tilings[index] = tiling = tiling._replace(
            cached=min(passes - tiling.in_registers, cached // packs)
        )
        in_registers, cached = (
            in_registers - tiling.in_registers * packs,
            cached - tiling.cached * packs,
        )
        cycles += time + _memory_cycles(tiling, packs * threads * _PACK_BYTES, passes, blocks)
        cycles += _exchange_cycles(layer, tiling, blocks)
    return Layout(threads, blocks, tilings, 0, cycles)


def _memory_cycles(tiling: Tiling, pass_bytes: int, passes: int, blocks: int) -> float:
    streamed = passes - tiling.in_registers - tiling.cached
    rate = min(_BLOCK_BYTES_A_CYCLE, _DEVICE_BYTES_A_CYCLE / blocks)
    return tiling.cached * pass_bytes / 128 + streamed * pass_bytes / rate + bool(streamed) * 600


def _exchange_cycles(layer: Layer, tiling: Tiling, blocks: int) -> float:
    cells = max(1, len(layer.hidden)) * tiling.each * blocks
    return tiling.is_spread * (_EXCHANGE + cells * blocks / _CELLS_A_CYCLE)


@functools.lru_cache(maxsize=4096)
def _best_tiling(
    units: int, each: int, gates: int, widths: tuple[int, ...], threads: int
) -> tuple[Tiling, float]:
    def cycles(tiling: Tiling) -> float:
        passes, packs = tiling.passes(threads), sum(tiling.packs(gates, width) for width in widths)
        warps = min(threads // 32, math.ceil(each / tiling.rows_per_team * tiling.lanes / 32))
        reads = packs / (tiling.rows_per_team * gates) * warps * max(1, tiling.lanes / 8)
        arithmetic = packs * PACK * max(1.5, warps / 4)
        finish = _SHUFFLE * math.log2(tiling.lanes) + _FINISH * gates
        return passes * (max(reads, arithmetic) + finish)

    def cost(tiling: Tiling) -> float:
        """Registers that one layer wastes are lost to the others."""
        packs = tiling.passes(threads) * sum(tiling.packs(gates, width) for width in widths)
        return cycles(tiling) + 8 * packs

    # So large a layer comes from device memory, which is fast only if teams read whole lines.
    is_large = each * gates * round_up(sum(widths), PACK) > 256 * threads
    tilings = (
        Tiling(units, each, lanes, rows_per_team)
        for lanes in ((8, 16, 32) if is_large else (1, 2, 4, 8, 16, 32))
        for rows_per_team in ((1, 2, 4, 8) if gates == 1 else (1, 2))
        if rows_per_team <= lanes
    )
    best = min(tilings, key=cost)
    return best, cycles(best)
