"""`map` and `broadcast`: arrays of messages."""

import collections
from typing import Any

from ..._core.convert import Array, to_array
from ..._core.deadline import Deadline
from ..._core.errors import HandlerError, MessageError
from ..._core.types import is_plain
from ..._device.borrow import Borrower, note_write
from ..._device.buffers import Pool
from ..._native import Port
from .. import arguments
from ..arguments import naming
from ..codec import packer_for
from ..lifecycle import Lifecycle
from ..recipient import Recipient
from .chunks import Side, Streamer, converted, is_on_device
from .progress import Progress, Report, Score

_CHECKED_AT_ONCE = 1 << 20
_WINDOW = 64  # Messages in flight, when they go one by one.


class Mapper:
    """One call of `map` or `broadcast`. Nothing is sent unless all of its input is good.

    This one sends messages one by one, from arrays on the host.
    """

    def __init__(self, endpoint: Port, name: str, out: Any, timeout: float | None) -> None:
        self._endpoint, self._kernel, self._name = endpoint, endpoint._kernel, name
        self._life: Recipient = self._kernel._life
        plan = self._life.plan
        if not isinstance(name, str) or name not in plan.own_handlers:
            raise self._kernel._unknown_handler(name)
        self._handler, self._tag = plan.own_handlers[name], plan.tag_of(name)
        self._about = self._life.about(self._tag)
        self._out, self._timeout = out, timeout
        self._instances: Array | None = None
        self._to_all = False
        self._score = Score()

    @property
    def _pool(self) -> Pool | None:
        return None

    def map(self, requests: Any, instances: Any, progress: Progress) -> Any:
        about, dtype, limit = self._about, self._handler._request, self._life.plan.instances
        side = Side(self._pool, dtype, requests, f"{about}: the requests", self._timeout)
        count = side.count if side.direct else arguments.count_requests(about, dtype, requests)
        if instances is not None:
            self._instances = arguments.check_instances(about, instances, count, limit)
        elif limit > 1 and self._endpoint._index is None:
            raise self._kernel._no_instance()
        return self._run(side, count, progress)

    def broadcast(self, request: Any) -> Any:
        self._to_all = True
        if self._handler._request is None and request is not None:
            raise MessageError(f"{self._about}: the request must be None")
        side = Side(self._pool, self._handler._request, [request], f"{self._about}: the request")
        return self._run(side, self._life.plan.instances, None)

    def _run(self, requests: Side, count: int, progress: Progress) -> Any:
        replies = self._prepare_replies(count)
        if replies.overlaps(requests):
            raise arguments.overlap(self._about)
        if not requests.direct:
            self._check_requests(requests, 1 if self._to_all else count)
        with self._score.keeping(
            count, "instance" if self._to_all else "index", progress
        ) as report:
            self._send(requests, replies, count, report)
        return replies.array

    def _prepare_replies(self, count: int) -> Side:
        dtype, out, what = self._handler._reply, self._out, f"{self._about}: `out`"
        if dtype is None or not is_plain(dtype) or not is_on_device(out):
            room = arguments.room_for_replies(self._about, dtype, out, count)
            return Side(self._pool, dtype, room, what)
        side = Side(self._pool, dtype, out, what, self._timeout)
        if side.count != count or side.readonly:
            raise arguments.unfit_replies(self._about, dtype, count)
        note_write(out)
        return side

    def _check_requests(self, side: Side, count: int) -> None:
        dtype, array = side.dtype, side.array
        if dtype is None:
            return
        if encode := self._handler._encoder(self._life, self._about):
            # Those that would be in flight together may be refused for that.
            in_flight: collections.deque[object] = collections.deque(maxlen=_WINDOW)
            try:
                for index in range(count):
                    with naming(index, index + 1):
                        in_flight.append(encode(array[index], self._timeout))
            finally:
                in_flight.clear()
        elif not is_plain(dtype):
            pack = packer_for(dtype, side.what, cut=True)
            for index in range(count):
                with naming(index, index + 1):
                    pack(array[index], Borrower(self._pool, self._timeout) if self._pool else None)
        elif self._to_all:
            to_array(dtype, array[0], side.what)
        elif arguments.needs_converting(array, dtype):
            step = max(1, _CHECKED_AT_ONCE // dtype.itemsize)
            for first in range(0, count, step):
                converted(side, first, min(count, first + step))

    def _send(self, requests: Side, replies: Side, count: int, report: Report) -> None:
        if requests.direct or replies.direct:
            raise MessageError(
                f"{self._about} gets its messages one by one, from arrays on the host"
            )
        pending: collections.deque[Any] = collections.deque()
        window = min(self._life.plan.capacity, _WINDOW)
        for index in range(count + window):
            if index >= window and pending:
                self._take_one(pending.popleft(), replies, done := index - window)
                report(done + 1)
            if index < count:
                to = index if self._to_all else None
                to = to if self._instances is None else self._instances[index]
                endpoint = self._endpoint if to is None else self._kernel[to]
                request = None
                if requests.dtype is not None:
                    request = requests.array[0 if self._to_all else index]
                pending.append(endpoint.submit(self._name, request, timeout=self._timeout))
                self._score.accepted += 1

    def _take_one(self, future: Any, replies: Side, index: int) -> None:
        try:
            reply = future.result(self._timeout)
        except HandlerError as error:
            self._score.add_failures(1, index, error)
        else:
            if replies.dtype is not None:
                replies.array[index] = reply


class KernelMapper(Mapper):
    """For a kernel of this process, which takes batches, and arrays on its device."""

    _life: Lifecycle

    def __init__(self, endpoint: Port, name: str, out: Any, timeout: float | None) -> None:
        endpoint._kernel._life.await_home(Deadline(timeout), "no map")
        super().__init__(endpoint, name, out, timeout)

    @property
    def _pool(self) -> Pool:
        return self._life.pool

    def _send(self, requests: Side, replies: Side, count: int, report: Report) -> None:
        send = self._in_batches if self._life.plan.runner_of(self._name) else super()._send
        with self._life.backend.activity.span(f"map of {self._life.name}.{self._name}"):
            send(requests, replies, count, report)

    def _in_batches(self, requests: Side, replies: Side, count: int, report: Report) -> None:
        instances = self._to_all or self._instances
        streamer = Streamer(
            self._endpoint, self._name, requests, replies, instances, count, self._timeout
        )
        try:
            streamer.run(report)
        finally:
            self._score.accepted = streamer.accepted
        if streamer.first_failure:
            index, code = streamer.first_failure
            error = self._life.handler_error(self._tag, code)
            self._score.add_failures(streamer.failed, index, error)
