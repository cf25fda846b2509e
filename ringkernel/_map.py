"""`map` and `broadcast`: arrays of messages."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ._backends.tenants import Deadline
from ._chunks import Side, Streamer, converted, naming
from ._codec import packer_for
from ._convert import Array
from ._errors import HandlerError, MessageError
from ._lifecycle import Lifecycle
from ._loans import Lender
from ._native import WIRE, Port
from ._types import describe, is_plain

_CHECKED_AT_ONCE = 1 << 20
_WINDOW = 64  # Messages in flight, when they go one by one.

Progress = bool | Callable[[int], object] | None


class Mapper:
    """One call of `map` or `broadcast`. Nothing is sent unless all of its input is good."""

    def __init__(self, endpoint: Port, name: str, out: Any, timeout: float | None) -> None:
        self._endpoint, self._kernel, self._name = endpoint, endpoint._kernel, name
        self._life: Lifecycle = self._kernel._life
        self._life.await_home(Deadline(timeout), "no map")
        plan = self._life.plan
        if not isinstance(name, str) or name not in plan.actor.handlers:
            raise self._kernel._unknown_handler(name)
        self._handler, self._tag = plan.actor.handlers[name], plan.tag_of(name)
        self._about = self._life.about(self._tag)
        self._out, self._timeout = out, timeout
        self._instances: Array | None = None
        self._to_all = False
        self._accepted = self._failed = 0
        self._first_failure: HandlerError | None = None

    def map(self, requests: Any, instances: Any, progress: Progress) -> Any:
        side = Side(
            self._life,
            self._handler._request,
            requests,
            f"{self._about}: the requests",
            self._timeout,
        )
        count = side.count if side.direct else self._count(requests)
        if instances is not None:
            self._instances = self._check_instances(instances, count)
        elif self._life.plan.instances > 1 and self._endpoint._index is None:
            raise self._kernel._no_instance()
        return self._run(side, count, progress)

    def broadcast(self, request: Any) -> Any:
        self._to_all = True
        if self._handler._request is None and request is not None:
            raise MessageError(f"{self._about}: the request must be None")
        side = Side(self._life, self._handler._request, [request], f"{self._about}: the request")
        return self._run(side, self._life.plan.instances, None)

    def _count(self, requests: Any) -> int:
        if self._handler._request is None:
            if isinstance(requests, int | np.integer) and requests >= 0:
                return int(requests)
            raise MessageError(f"{self._about} takes no request, so `map` takes a count")
        with contextlib.suppress(TypeError, IndexError):
            if not isinstance(requests, str | Mapping) and len(requests[:0]) == 0:
                return len(requests)
        raise MessageError(
            f"{self._about}: the requests must be an array or a list, not {type(requests).__name__}"
        )

    def _check_instances(self, given: Any, count: int) -> Array:
        limit = self._life.plan.instances
        if self._endpoint._index is not None:
            raise MessageError(f"{self._about}: `instances` is for the kernel, not an instance")
        instances = np.asarray(given)
        fits = instances.shape == (count,) and (instances.dtype.kind in "iu" or not count)
        if not fits or (count and not 0 <= instances.min() <= instances.max() < limit):
            raise MessageError(f"{self._about}: `instances` must be {count} numbers below {limit}")
        return instances

    def _run(self, requests: Side, count: int, progress: Progress) -> Any:
        replies = self._prepare_replies(count)
        if replies.overlaps(requests):
            raise MessageError(
                f"{replies.what} overlaps the requests, and is not in step with them"
            )
        runner = self._life.plan.runner_of(self._name)
        if not requests.direct:
            self._check_requests(requests, 1 if self._to_all else count)
        try:
            span = self._life.backend.activity.span(f"map of {self._life.name}.{self._name}")
            with span, _reporter(progress, count) as report:
                (self._in_batches if runner else self._one_by_one)(requests, replies, count, report)
        except BaseException as error:
            error.add_note(f"{self._accepted:,} of its {count:,} messages had been accepted")
            raise
        if failure := self._first_failure:
            where = "instance" if self._to_all else "index"
            others = f", as did {self._failed - 1:,} more" * (self._failed > 1)
            words = f"{failure}, at {where} {failure.index:,}{others}"
            raise HandlerError(words, failure.code, failure.index)
        return replies.array

    def _prepare_replies(self, count: int) -> Side:
        dtype, out, what = self._handler._reply, self._out, f"{self._about}: `out`"
        if dtype is None or not is_plain(dtype):
            if out is not None:
                raise MessageError(f"{what} needs a reply of a fixed size")
            return Side(self._life, dtype, None if dtype is None else [None] * count, what)
        side = Side(
            self._life, dtype, np.empty(count, dtype) if out is None else out, what, self._timeout
        )
        array, layout = side.array, (dtype.base, (count, *dtype.shape))
        if side.direct:
            fits = side.count == count and not side.readonly
        else:
            fits = isinstance(array, np.ndarray) and (array.dtype, array.shape) == layout
        if not fits or not (side.direct or array.flags.writeable):
            raise MessageError(f"{what} must be a writable array of {count:,} {describe(dtype)}")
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
                    pack(array[index], Lender(self._life.pool, self._timeout))
        elif type(array) is not np.ndarray or (array.dtype, array.shape[1:]) != (
            dtype.base,
            dtype.shape,
        ):
            step = max(1, _CHECKED_AT_ONCE // dtype.itemsize)
            for first in range(0, count, step):
                converted(side, first, min(count, first + step))

    def _one_by_one(
        self, requests: Side, replies: Side, count: int, report: Callable[[int], object]
    ) -> None:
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
                self._accepted += 1

    def _take_one(self, future: Any, replies: Side, index: int) -> None:
        try:
            reply = future.result(self._timeout)
        except HandlerError as error:
            error.index = index
            self._failed += 1
            self._first_failure = self._first_failure or error
        else:
            if replies.dtype is not None:
                replies.array[index] = reply

    def _in_batches(
        self, requests: Side, replies: Side, count: int, report: Callable[[int], object]
    ) -> None:
        instances = self._to_all or self._instances
        streamer = Streamer(
            self._endpoint, self._name, requests, replies, instances, count, self._timeout
        )
        try:
            streamer.run(report)
        finally:
            self._accepted = streamer.accepted
        if streamer.first_failure:
            index, code = streamer.first_failure
            failure = self._life.failure(self._tag, WIRE["kFailed"], code)
            self._failed, self._first_failure = (
                streamer.failed,
                HandlerError(str(failure), code, index),
            )


@contextlib.contextmanager
def _reporter(progress: Progress, total: int) -> Iterator[Callable[[int], object]]:
    if progress is not True:
        if progress and not callable(progress):
            raise TypeError(f"progress must be a bool or a function, not {progress!r}")
        yield progress or (lambda _: None)
        return
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("a progress bar needs tqdm: install the `progress` extra") from None
    with tqdm(total=total, unit=" messages", unit_scale=True) as bar:
        yield lambda finished: bar.update(finished - bar.n)
