"""How many kernels a device holds together, and which of them have room for a successor too."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._native import Channel

MAX_KERNELS = 128  # As many as a GPU runs at once; one more would wait for ever.


@dataclass(frozen=True)
class Resident:
    name: str
    channel: Channel
    blocks: int  # Those that need a place of their own: none, if it may as well wait its turn.
    blocks_per_multiprocessor: int
    why_in_turn: str | None
    leaves_room: bool = False


class Room(NamedTuple):
    """For one more kernel. The last two are in multiprocessors."""

    blocks: int
    kept: float  # By the others.
    of_a_block: float


class Occupancy:
    """The launches that are on a device together."""

    def __init__(self, multiprocessors: int, residents: Sequence[Resident]) -> None:
        self._multiprocessors = multiprocessors
        self._blocks = collections.Counter[int]()  # By how many of them fill a multiprocessor.
        self.launches = 0
        for resident in residents:
            self.add(resident)

    def add(self, resident: Resident) -> None:
        if resident.blocks:
            self._blocks[resident.blocks_per_multiprocessor] += resident.blocks
            self.launches += 1

    def room_for(self, resident: Resident) -> Room:
        """The GPU spreads blocks out, so a small one can spoil a whole place for a large one."""
        own, rooms = resident.blocks_per_multiprocessor, []
        for each in {own, *self._blocks}:
            kept = sum(count * math.ceil(each / fill) for fill, count in self._blocks.items())
            places = math.ceil(each / own)
            free = each * self._multiprocessors - kept
            rooms.append(Room(free // places, kept / each, places / each))
        return min(rooms)

    def why_no_successor(self, resident: Resident) -> str | None:
        blocks, count = resident.blocks, self._multiprocessors
        # Beside its predecessor it would be placed unevenly, and stay so for its whole lease.
        if 2 * blocks > count:
            return f"two copies of its {blocks:,} blocks do not fit on {count} multiprocessors"
        if self.launches >= MAX_KERNELS or blocks > self.room_for(resident).blocks:
            return "two copies of it do not fit beside the other kernels"
        return None

    @property
    def has_shared_multiprocessors(self) -> bool:
        return self._blocks.total() > self._multiprocessors


class Arrangement(NamedTuple):
    why_in_turn: dict[Channel, str | None]
    is_crowded: bool  # Blocks of different kernels may have to share a multiprocessor.


def arrange(residents: Sequence[Resident], multiprocessors: int) -> Arrangement:
    """Successors get only the room that no kernel needs, and the oldest kernels' come first."""
    occupancy, reasons = Occupancy(multiprocessors, residents), {}
    are_several = occupancy.launches > 1
    for resident in residents:
        reasons[resident.channel] = resident.why_in_turn or occupancy.why_no_successor(resident)
        if not reasons[resident.channel]:
            occupancy.add(resident)
    return Arrangement(reasons, are_several and occupancy.has_shared_multiprocessors)
