"""`map` and `broadcast`: arrays of messages, cut into chunks for the workers."""

import collections
import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._chunks import naming
from .._convert import Array, to_array
from .._errors import DeviceFaultError, HandlerError, KernelTimeoutError, MessageError
from .._types import describe
from ._future import Future, bounded
from ._protocol import BROADCAST, MAP, Format, Mapped
from ._shard import Order, Shard, Spread

_CHUNK_BYTES, _IN_FLIGHT = 2 << 20, 2
# Chunks start small and grow while they are quick, so that an interrupt leaves little to finish.
_FIRST_CHUNK, _GROWTH, _QUICK = 1024, 4, 0.05

Places = range | Array  # In the caller's arrays.


class Route(NamedTuple):
    """One handler."""

    name: str
    about: str
    request: Format
    reply: Format


class Mapper:
    """One call of `map` or `broadcast`. Nothing is sent unless all of its input is good."""

    def __init__(self, spread: Spread, route: Route, out: Any, timeout: float | None) -> None:
        spread.crew.check_local(spread.about)
        if spread.is_ended:
            raise spread.refusal()
        self._spread, self._route, self._out = spread, route, out
        self._timeout = bounded(timeout)
        self._restarts = {shard: shard.restarts for shard in spread.shards}
        self._accepted = self._failed = 0
        self._first_failure: HandlerError | None = None

    def broadcast(self, request: Any) -> Any:
        arguments, shards = (
            (self._route.name, self._route.request.pack(request)),
            self._spread.shards,
        )
        orders: list[tuple[Order, Places]] = [
            (Order(shard, BROADCAST, arguments, len(shard.instances)), shard.instances)
            for shard in shards
        ]
        return self._run(iter([orders]), shards[-1].instances.stop, "instance")

    def map(self, requests: Any, to: tuple[Shard, int | None] | None, instances: Any) -> Any:
        """All of the messages go `to` one instance, or else each to its own."""
        count, requests = self._check_requests(requests)
        if to:
            lots: list[tuple[Shard, Places, Any]] = [(to[0], range(count), to[1])]
        else:
            lots = self._sort(instances, count)
        if isinstance(requests, np.ndarray) and isinstance(self._out, np.ndarray):
            self._check_overlap(requests, self._out)
        return self._run(self._rounds(requests, lots), count, "index")

    def _check_requests(self, requests: Any) -> tuple[int, Any]:
        about, form = self._route.about, self._route.request
        if form.dtype is None:
            if isinstance(requests, int | np.integer) and requests >= 0:
                return int(requests), None
            raise MessageError(f"{about} takes no request, so `map` takes a count")
        count = None
        with contextlib.suppress(TypeError, IndexError):
            if not isinstance(requests, str | Mapping) and len(requests[:0]) == 0:
                count = len(requests)
        if count is None:
            raise MessageError(
                f"{about}: the requests must be an array on the host or a list, "
                f"not {type(requests).__name__}"
            )
        if form.plain is None or not count:
            packed = []
            for index in range(count):
                with naming(index, index + 1):
                    packed.append(form.pack(requests[index]))
            return count, packed
        layout = (form.plain.base, form.plain.shape)
        if type(requests) is np.ndarray and (requests.dtype, requests.shape[1:]) == layout:
            return count, requests
        return count, to_array(form.plain, requests, f"{about}: the requests", (count,))

    def _check_overlap(self, requests: Array, out: Array) -> None:
        if np.may_share_memory(requests, out):
            starts = [(array.ctypes.data, array.strides[:1]) for array in (requests, out)]
            if starts[0] != starts[1] and np.shares_memory(requests, out):
                raise MessageError(
                    f"{self._route.about}: `out` overlaps the requests, "
                    "and is not in step with them"
                )

    def _sort(self, given: Any, count: int) -> list[tuple[Shard, Places, Any]]:
        instances, shards = np.asarray(given), self._spread.shards
        limit = shards[-1].instances.stop
        fits = instances.shape == (count,) and (instances.dtype.kind in "iu" or not count)
        if not fits or (count and not 0 <= instances.min() <= instances.max() < limit):
            raise MessageError(
                f"{self._route.about}: `instances` must be {count} numbers below {limit}"
            )
        instances, lots = instances.astype("u2"), []
        for shard in shards:
            first, last = shard.instances[0], shard.instances[-1]
            places = np.flatnonzero((instances >= first) & (instances <= last))
            lots.append((shard, places, instances[places] - first if last > first else None))
        return list(lots)

    def _rounds(
        self, requests: Any, lots: list[tuple[Shard, Places, Any]]
    ) -> Iterator[list[tuple[Order, Places]]]:
        """Each has the next chunk of every shard, so that all of the workers work at once."""
        forms = (self._route.request, self._route.reply)
        most = max(1, _CHUNK_BYTES // max(2, *(f.dtype.itemsize if f.dtype else 0 for f in forms)))
        first, step = 0, min(_FIRST_CHUNK, most)
        while lots := [lot for lot in lots if first < len(lot[1])]:
            orders, began = [], time.monotonic()
            for shard, all_places, to in lots:
                places = all_places[first : first + step]
                chunk, size = _copy_of(requests, places)
                chosen = to[first : first + step] if isinstance(to, np.ndarray) else to
                arguments = (self._route.name, len(places), chunk, chosen)
                orders.append((Order(shard, MAP, arguments, len(places), size), places))
            yield orders
            first += step
            if time.monotonic() - began < _QUICK:
                step = min(step * _GROWTH, most)

    def _prepare_replies(self, count: int) -> Any:
        form, out, what = self._route.reply, self._out, f"{self._route.about}: `out`"
        if form.plain is None:
            if out is not None:
                raise MessageError(f"{what} needs a reply of a fixed size")
            return None if form.dtype is None else [None] * count
        if out is None:
            return np.empty(count, form.plain)
        layout = (form.plain.base, (count, *form.plain.shape))
        if not (isinstance(out, np.ndarray) and (out.dtype, out.shape) == layout):
            raise MessageError(
                f"{what} must be a writable array of {count:,} {describe(form.plain)}"
            )
        if not out.flags.writeable:
            raise MessageError(f"{what} must be a writable array, not a read-only one")
        return out

    def _run(self, rounds: Iterator[list[tuple[Order, Places]]], count: int, where: str) -> Any:
        replies = self._prepare_replies(count)
        in_flight: collections.deque[list[tuple[Future, Places]]] = collections.deque()
        try:
            for orders in rounds:
                in_flight.append([(self._send(order), places) for order, places in orders])
                if len(in_flight) == _IN_FLIGHT:
                    self._take(in_flight.popleft(), replies)
            while in_flight:
                self._take(in_flight.popleft(), replies)
        except BaseException as error:
            error.add_note(f"{self._accepted:,} of its {count:,} messages had been accepted")
            raise
        if failure := self._first_failure:
            others = f", as did {self._failed - 1:,} more" * (self._failed > 1)
            words = f"{failure}, at {where} {failure.index:,}{others}"
            raise HandlerError(words, failure.code, failure.index)
        return replies

    def _send(self, order: Order) -> Future:
        spread, shard, about = self._spread, order.shard, self._route.about
        future = order.watch(Future(about, spread.crew.errands, None))
        with spread.crew.lock:
            spread.wait_for_room(order, about, self._timeout)
            # The rest of a map must not run on a state that lacks its beginning.
            if shard.restarts != self._restarts[shard]:
                raise DeviceFaultError(f"{about}: no reply, because {shard.last_cause}")
            shard.put(order)
            shard.link.wake.notify()
        self._accepted += order.messages
        return future

    def _take(self, chunks: list[tuple[Future, Places]], replies: Any) -> None:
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
            self._failed += mapped.failed
            if failure := mapped.first_failure:
                failure.index = int(places[failure.index or 0])
                earlier = self._first_failure
                if not earlier or failure.index < (earlier.index or 0):
                    self._first_failure = failure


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
