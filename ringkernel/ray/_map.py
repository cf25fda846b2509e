"""`map` and `broadcast`: arrays of messages, cut into chunks for the workers."""

import collections
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from .._core.convert import Array, to_batch
from .._core.errors import DeviceFaultError, KernelTimeoutError
from .._kernel import arguments
from .._kernel.map.progress import Progress, Report, Score
from ._future import Future, bounded
from ._protocol import BROADCAST, MAP, Format, Mapped
from ._shard import Order, Shard, Spread

_CHUNK_BYTES, _IN_FLIGHT = 2 << 20, 2
# Chunks start small and grow while they are quick, so that an interrupt leaves little to finish.
_FIRST_CHUNK, _GROWTH, _QUICK = 1024, 4, 0.05

Places = range | Array  # In the caller's arrays.


class Signature(NamedTuple):
    """What the driver needs to know of one handler."""

    name: str
    about: str
    request: Format
    reply: Format


class Mapper:
    """One call of `map` or `broadcast`. Nothing is sent unless all of its input is good."""

    def __init__(
        self, spread: Spread, signature: Signature, out: Any, timeout: float | None
    ) -> None:
        spread.crew.check_local(spread.about)
        if spread.is_ended:
            raise spread.refusal()
        self._spread, self._signature, self._out = spread, signature, out
        self._timeout = bounded(timeout)
        self._restarts = {shard: shard.restarts for shard in spread.shards}
        self._score = Score()
        self._finished = 0

    def broadcast(self, request: Any) -> Any:
        arguments, shards = (
            (self._signature.name, self._signature.request.pack(request)),
            self._spread.shards,
        )
        orders: list[tuple[Order, Places]] = [
            (Order(shard, BROADCAST, arguments, len(shard.instances)), shard.instances)
            for shard in shards
        ]
        return self._run(iter([orders]), self._spread.instances, "instance", None)

    def map(
        self, requests: Any, to: tuple[Shard, int | None] | None, instances: Any, progress: Progress
    ) -> Any:
        """All of the messages go `to` one instance, or else each to its own."""
        about = self._signature.about
        count = arguments.count_requests(about, self._signature.request.dtype, requests)
        requests = self._convert(requests, count)
        if to:
            lots: list[tuple[Shard, Places, Any]] = [(to[0], range(count), to[1])]
        else:
            lots = self._sort(instances, count)
        if arguments.are_out_of_step(requests, self._out):
            raise arguments.overlap(about)
        return self._run(self._rounds(requests, lots), count, "index", progress)

    def _convert(self, requests: Any, count: int) -> Any:
        """To an array of their exact type, a list of their bytes, or None."""
        form = self._signature.request
        if form.dtype is None:
            return None
        if form.plain is None or not count:
            packed = []
            for index in range(count):
                with arguments.naming(index, index + 1):
                    packed.append(form.pack(requests[index]))
            return packed
        if arguments.needs_converting(requests, form.plain):
            return to_batch(form.plain, requests, f"{self._signature.about}: the requests", count)
        return requests

    def _sort(self, given: Any, count: int) -> list[tuple[Shard, Places, Any]]:
        about, shards, lots = self._signature.about, self._spread.shards, []
        instances = arguments.check_instances(about, given, count, self._spread.instances)
        instances = instances.astype("u2")
        for shard in shards:
            first, last = shard.instances[0], shard.instances[-1]
            places = np.flatnonzero((instances >= first) & (instances <= last))
            lots.append((shard, places, instances[places] - first if last > first else None))
        return list(lots)

    def _rounds(
        self, requests: Any, lots: list[tuple[Shard, Places, Any]]
    ) -> Iterator[list[tuple[Order, Places]]]:
        """Each has the next chunk of every shard, so that all of the workers work at once."""
        forms = (self._signature.request, self._signature.reply)
        most = max(1, _CHUNK_BYTES // max(2, *(f.dtype.itemsize if f.dtype else 0 for f in forms)))
        first, step = 0, min(_FIRST_CHUNK, most)
        while lots := [lot for lot in lots if first < len(lot[1])]:
            orders, began = [], time.monotonic()
            for shard, all_places, to in lots:
                places = all_places[first : first + step]
                chunk, size = _copy_of(requests, places)
                chosen = to[first : first + step] if isinstance(to, np.ndarray) else to
                arguments = (self._signature.name, len(places), chunk, chosen)
                orders.append((Order(shard, MAP, arguments, len(places), size), places))
            yield orders
            first += step
            if time.monotonic() - began < _QUICK:
                step = min(step * _GROWTH, most)

    def _run(
        self,
        rounds: Iterator[list[tuple[Order, Places]]],
        count: int,
        place: Literal["index", "instance"],
        progress: Progress,
    ) -> Any:
        signature = self._signature
        replies = arguments.room_for_replies(
            signature.about, signature.reply.dtype, self._out, count
        )
        in_flight: collections.deque[list[tuple[Future, Places]]] = collections.deque()
        with self._score.keeping(count, place, progress) as report:
            for orders in rounds:
                in_flight.append([(self._send(order), places) for order, places in orders])
                if len(in_flight) == _IN_FLIGHT:
                    self._take(in_flight.popleft(), replies, report)
            while in_flight:
                self._take(in_flight.popleft(), replies, report)
        return replies

    def _send(self, order: Order) -> Future:
        spread, shard, about = self._spread, order.shard, self._signature.about
        future = order.watch(Future(about, spread.crew.errands, None))
        with spread.crew.lock:
            spread.wait_for_room(order, about, self._timeout)
            # The rest of a map must not run on a state that lacks its beginning.
            if shard.restarts != self._restarts[shard]:
                raise DeviceFaultError(f"{about}: no reply, because {shard.last_cause}")
            shard.put(order)
            shard.link.wake.notify()
        self._score.accepted += order.messages
        return future

    def _take(self, chunks: list[tuple[Future, Places]], replies: Any, report: Report) -> None:
        for future, places in chunks:
            try:
                mapped: Mapped = future.result(self._timeout)
            except KernelTimeoutError as late:
                raise KernelTimeoutError(str(late)) from None  # A chunk's future is not for users.
            if isinstance(replies, np.ndarray):
                replies[_index(places)] = mapped.replies
            elif replies is not None and mapped.replies is not None:
                for place, reply in zip(places, mapped.replies, strict=True):
                    replies[place] = reply
            if error := mapped.first_failure:
                self._score.add_failures(mapped.failed, int(places[error.index or 0]), error)
            self._finished += len(places)
            report(self._finished)


def _index(places: Places) -> slice | Array:
    return slice(places.start, places.stop) if isinstance(places, range) else places


def _copy_of(requests: Any, places: Places) -> tuple[Any, int]:
    """With its size. After a timeout the caller may change the array while a chunk is queued."""
    if requests is None:
        return None, 0
    if isinstance(requests, list):
        packed = [requests[place] for place in places]
        return packed, sum(map(len, packed))
    is_range = isinstance(places, range)
    chunk = requests[_index(places)].copy() if is_range else requests.take(places, axis=0)
    return chunk, chunk.nbytes
