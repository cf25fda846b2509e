"""Chooses a network's blocks, and where each thread keeps its weights, by a model of the time."""

import functools
import math
from typing import NamedTuple

from .._definitions import Room
from .._errors import LaunchError
from .._types import round_up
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


class Deal(NamedTuple):
    """As in matrix.cuh."""

    units: int
    each: int
    lanes: int
    abreast: int
    held: int = 0
    cached: int = 0

    @property
    def is_spread(self) -> bool:
        return self.each < self.units

    def passes(self, threads: int) -> int:
        return -(-self.each // (threads // self.lanes * self.abreast))

    def packs(self, gates: int, columns: int) -> int:
        """Of one matrix, for a thread in a pass."""
        return self.abreast * gates * -(-columns // (PACK * self.lanes))


class Layout(NamedTuple):
    threads: int
    blocks: int
    deals: dict[int, Deal]  # By layer.
    vectors_on_chip: int
    cycles: float


def lay_out(
    model: Model, value_floats: int, room: Room, threads: int, blocks: int | None
) -> Layout:
    spare = room.shared_bytes - _STATIC_BYTES - 4 * value_floats
    if spare < 0:
        raise LaunchError(
            f"its activations take {4 * value_floats:,} bytes of shared memory, and a block has "
            f"{room.shared_bytes - _STATIC_BYTES:,} for them"
        )
    vectors = model.vector_floats * (model.vector_floats <= min(_MAX_VECTORS_ON_CHIP, spare // 4))
    registers = min(255, (1 << 16) // threads) - _OTHER_REGISTERS
    held, cached = max(0, registers // PACK), (spare - 4 * vectors) // (threads * _PACK_BYTES)
    counts = [n for n in _BLOCK_COUNTS if n < room.grid_blocks] + [room.grid_blocks]
    layouts = (_on(model, threads, n, held, cached) for n in ([blocks] if blocks else counts))
    return min(layouts, key=lambda layout: layout.cycles)._replace(vectors_on_chip=vectors)


def _on(model: Model, threads: int, blocks: int, held: int, cached: int) -> Layout:
    """`held` and `cached` are the packs that a thread has room for."""
    deals, cycles = {}, (blocks > 1) * _EXCHANGE + blocks * _BLOCK + 0.0
    for index, layer in enumerate(model.layers):
        if layer.kind not in GATES:
            continue
        gates, widths = GATES[layer.kind], tuple(place.columns for place in layer.matrices)
        is_small = layer.width * gates * sum(widths) <= _MAX_COPIED_PACKS * PACK * threads
        each = layer.width if is_small else -(-layer.width // blocks)
        deal, time = _best_deal(layer.width, each, gates, widths, threads)
        packs, passes = sum(deal.packs(gates, width) for width in widths), deal.passes(threads)
        deal = deal._replace(held=min(passes, held // packs))
        deals[index] = deal = deal._replace(cached=min(passes - deal.held, cached // packs))
        held, cached = held - deal.held * packs, cached - deal.cached * packs
        cycles += time + _memory_cycles(deal, packs * threads * _PACK_BYTES, passes, blocks)
        cycles += _exchange_cycles(layer, deal, blocks)
    return Layout(threads, blocks, deals, 0, cycles)


def _memory_cycles(deal: Deal, pass_bytes: int, passes: int, blocks: int) -> float:
    streamed = passes - deal.held - deal.cached
    rate = min(_BLOCK_BYTES_A_CYCLE, _DEVICE_BYTES_A_CYCLE / blocks)
    return deal.cached * pass_bytes / 128 + streamed * pass_bytes / rate + bool(streamed) * 600


def _exchange_cycles(layer: Layer, deal: Deal, blocks: int) -> float:
    cells = max(1, len(layer.hidden)) * deal.each * blocks
    return deal.is_spread * (_EXCHANGE + cells * blocks / _CELLS_A_CYCLE)


@functools.lru_cache(maxsize=4096)
def _best_deal(
    units: int, each: int, gates: int, widths: tuple[int, ...], threads: int
) -> tuple[Deal, float]:
    def cycles(deal: Deal) -> float:
        passes, packs = deal.passes(threads), sum(deal.packs(gates, width) for width in widths)
        warps = min(threads // 32, math.ceil(each / deal.abreast * deal.lanes / 32))
        reads = packs / (deal.abreast * gates) * warps * max(1, deal.lanes / 8)
        arithmetic = packs * PACK * max(1.5, warps / 4)
        finish = _SHUFFLE * math.log2(deal.lanes) + _FINISH * gates
        return passes * (max(reads, arithmetic) + finish)

    def cost(deal: Deal) -> float:
        """Registers that one layer wastes are lost to the others."""
        packs = deal.passes(threads) * sum(deal.packs(gates, width) for width in widths)
        return cycles(deal) + 8 * packs

    # So large a layer comes from device memory, which is fast only if teams read whole lines.
    is_large = each * gates * round_up(sum(widths), PACK) > 256 * threads
    deals = (
        Deal(units, each, lanes, abreast)
        for lanes in ((8, 16, 32) if is_large else (1, 2, 4, 8, 16, 32))
        for abreast in ((1, 2, 4, 8) if gates == 1 else (1, 2))
        if abreast <= lanes
    )
    best = min(deals, key=cost)
    return best, cycles(best)
