"""The host's view of the links between kernels. cuda_src/ringkernel/wire/links.h has the format."""

import collections
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .._core.convert import Array
from .._core.errors import LaunchError
from .._core.layouts import pack
from .._core.types import round_up
from .._device.buffers import Buffer, Pool
from .._kernel.codec import unpack
from .._kernel.lifecycle import Lifecycle
from .._kernel.link_ends import LinkCounts
from .._native import LAYOUTS, WIRE

ANY = WIRE["kAnyInstance"]
_ROW_CELLS, _ROW_HEAD = WIRE["kRowCells"], WIRE["kRowHead"]
_ROW_WORDS = _ROW_CELLS - _ROW_HEAD
_TALLY = LAYOUTS["Tally"]
_MAX_DEPTH, _QUEUE_BYTES = 256, 512 << 10
_NUMBERS = range(1 + WIRE["kMaxTimers"], 2**24)  # Those below are the host's and the timers'.

_numbers = itertools.count()


@dataclass(frozen=True)
class DeadLetter:
    """A message from one kernel to another that will never be handled."""

    sender: str
    receiver: str
    handler: str
    instance: int
    value: Any
    reason: Literal["terminated", "cycle"]


class Route(NamedTuple):
    outlet: int
    source: int  # An instance, or ANY.
    tag: int
    target: int


class Link:
    def __init__(self, sender: Lifecycle, receiver: Lifecycle) -> None:
        self.sender, self.receiver = sender, receiver
        self.routes: list[Route] = []
        self.may_grow = True  # False once the sender is known to have no route here.
        self.wired_need = 0  # The `need` that the sender has been given.
        self.dead = 0  # Taken by the host, and not by the receiver.
        self.reported = 0  # Failures that have been logged.
        words = -(-sender.plan.send_bytes // 4)
        self._row_cells = min(_ROW_HEAD + words, _ROW_CELLS)
        self._slot_bytes = round_up(8 * self._row_cells + 4 * max(0, words - _ROW_WORDS), 128)
        self.depth = min(_MAX_DEPTH, 1 << (_QUEUE_BYTES // self._slot_bytes).bit_length() - 1)
        self._number = _NUMBERS[next(_numbers) % len(_NUMBERS)]
        self.queue = self.new_queue(sender.pool, receiver.pool)
        self._open_tally(sender.pool, 0)

    def new_queue(self, sender: Pool, receiver: Pool) -> Buffer:
        """With the receiver, whose polls are then local, unless the sender cannot write there."""
        is_near = sender is receiver or (
            sender.group.peer_access and sender.backend.reaches(receiver.backend)
        )
        size = WIRE["kLinkSlotsAt"] + self.depth * self._slot_bytes
        return receiver.scratch.zeros(size, "u1", mapped=not is_near)

    def _open_tally(self, pool: Pool, counts: Any) -> None:
        tally = pool.scratch.zeros(_TALLY.itemsize, "u1", mapped=True)
        (record := np.asarray(tally).view(_TALLY))[:] = counts
        # As plain arrays, the words are read and written whole.
        self._tally, self._record = tally, record
        self._counts = {name: record[name] for name in _TALLY.names or ()}

    def is_away(self) -> bool:
        """Whether it is to be renewed. In a restart, its sender is back before it is."""
        sender = self.sender
        goes_on = sender.restarts.is_supervised and not sender.channel.ended
        return sender.is_away() or (goes_on and bool(self.queue._pool.backend.loss))

    def give_up(self) -> int:
        """For a link whose device has been lost. Returns how many messages went with it."""
        self.dead += (lost := self.counts().queued)
        self._counts["taken"][0] += lost
        return lost

    def renew(self, sender: Pool, receiver: Pool) -> None:
        """After that, in new memory."""
        self.queue = self.new_queue(sender, receiver)
        self._open_tally(sender, self._record)
        self._set_taken(self.count("taken"))

    def _set_taken(self, taken: int) -> None:
        self._counts["taken"][0] = taken
        self.queue._part(0, np.dtype("u8"), (1,)).write([taken])

    def count(self, name: Literal["sent", "taken", "failed", "failure"]) -> int:
        return int(self._counts[name][0])

    def counts(self) -> LinkCounts:
        failed, taken = self.count("failed"), self.count("taken")
        queued = max(0, self.count("sent") - taken)
        return LinkCounts(queued, taken - self.dead, failed + self.dead)

    def feed(self) -> tuple[int, Any, object]:
        return self._record.ctypes.data, self.sender.channel, self._tally

    def need(self) -> int:
        """The most that one of the sender's messages can add."""
        plan, routes = self.sender.plan, self.routes
        outlets = [plan.definition.sends[route.outlet][0] for route in routes]
        return max(_most_sent(each.sends, outlets, routes) for each in plan.own_handlers.values())

    def is_full(self) -> bool:
        return self.counts().queued + self.wired_need > self.depth

    def packed(self) -> Array:
        return pack(
            "Link",
            queue=self.queue._address,
            tally=self._tally._address,
            number=self._number,
            depth=self.depth,
            slot_bytes=self._slot_bytes,
            row_cells=self._row_cells,
            is_far=self.sender.pool is not self.receiver.pool,
            need=self.need(),
            outlets=sum({1 << route.outlet for route in self.routes}),
        )

    def take_dead_letters(self, reason: Literal["terminated", "cycle"]) -> list[DeadLetter]:
        """Takes what has arrived, in place of a receiver that is away."""
        first, letters = self.count("taken"), []
        sent = self.count("sent")
        # The sender may be at work. What the first copy shows to be whole is whole in the second.
        stamps, data = (self._slots(self.queue.read()) for _ in range(2))
        for sequence in range(first, sent):
            slot = sequence % self.depth
            if (stamps[slot, 1 : 2 * self._row_cells : 2] != (sequence + 1) % 2**32).any():
                break
            letters.append(self._open(data[slot], reason))
        self.dead += len(letters)
        self._set_taken(first + len(letters))
        return letters

    def _slots(self, queue: Array) -> Array:
        return queue[WIRE["kLinkSlotsAt"] :].view("u4").reshape(self.depth, -1)

    def _open(self, slot: Array, reason: Literal["terminated", "cycle"]) -> DeadLetter:
        row = slot[: 2 * self._row_cells : 2]
        name, handler = self.receiver.plan.definition.handlers[int(row[0]) % WIRE["kMaxHandlers"]]
        assert handler._request is not None
        payload = np.concatenate([row[_ROW_HEAD:], slot[2 * _ROW_CELLS :]]).tobytes()
        value, _ = unpack(handler._request, memoryview(payload), cut=True)
        return DeadLetter(self.sender.name, self.receiver.name, name, int(row[1]), value, reason)


def _most_sent(sends: Any, outlets: list[str], routes: list[Route]) -> int:
    by_source: collections.Counter[int] = collections.Counter()
    for outlet, route in zip(outlets, routes, strict=True):
        by_source[route.source] += sends.get(outlet, 0)
    return by_source.pop(ANY, 0) + max(by_source.values(), default=0)


def wiring(life: Lifecycle, inlets: Sequence[Link], links: Sequence[Link]) -> Array:
    """A wire::Wiring. Raises if it would be past a limit."""
    routes = [(index, route) for index, link in enumerate(links) for route in link.routes]
    most_links, most_routes = WIRE["kMaxLinks"], WIRE["kMaxRoutes"]
    if len(inlets) > most_links or len(routes) > most_routes:
        raise LaunchError(
            f"{life.about()} can have {most_links} kernels send to it and {most_routes} routes "
            f"out, not {len(inlets)} and {len(routes)}"
        )
    for link in links:
        if link.need() > link.depth // 2:
            raise LaunchError(
                f"one message of {life.about()} can send {link.depth // 2} to another kernel, "
                f"not {link.need()}"
            )
    return pack(
        "Wiring",
        inlet_count=len(inlets),
        link_count=len(links),
        route_count=len(routes),
        inlets=[link.packed() for link in inlets],
        links=[link.packed() for link in links],
        routes=[
            pack("Route", link=index, reach=links[index].receiver.plan.instances, **route._asdict())
            for index, route in routes
        ],
    )
