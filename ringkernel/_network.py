"""The routes between a runtime's kernels, and the thread that finds their dead letters."""

import collections
import contextlib
import functools
import graphlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from . import _state
from ._buffers import Pool
from ._convert import Array
from ._deadline import Deadline
from ._endpoint import Endpoint
from ._errors import (
    DeviceFaultError,
    KernelTimeoutError,
    LaunchError,
    MessageError,
    RingKernelError,
)
from ._lanes import ANY, DeadLetter, Lane, Route, wiring
from ._lifecycle import Lifecycle, log
from ._native import WIRE
from ._types import describe

CYCLE_SECONDS = 1.0
MAX_DEAD_LETTERS = 10_000
_ROUND_SECONDS, _BUSY_ROUND_SECONDS = 0.05, 0.001
_WIRING_AT = WIRE["kWiringAt"]


class Network:
    def __init__(self) -> None:
        self._changing = threading.RLock()  # Held while kernels are rewired, which may take long.
        self._lock = threading.RLock()  # For the list of lanes.
        self._burying = threading.RLock()
        self._lanes: list[Lane] = []
        self._is_watched = False
        self._letters: collections.deque[DeadLetter] = collections.deque(maxlen=MAX_DEAD_LETTERS)
        self._stuck: dict[Lane, tuple[int, float]] = {}  # At which count, and since when.

    def connect(
        self, sender: Endpoint, outlet: str, receiver: Endpoint, handler: str, deadline: Deadline
    ) -> None:
        route = _route(sender, outlet, receiver, handler)
        receiver._life.check_usable()
        join = functools.partial(self._join, sender, route, receiver, deadline)
        _state.at_home(sender._life, deadline, "no route", join)

    def _join(self, sender: Endpoint, route: Route, receiver: Endpoint, deadline: Deadline) -> None:
        with self.changing(deadline, "no route"):
            if sender._life.is_away() or receiver._life.is_away():
                raise _state.MovedError
            lane = self._open_lane(sender._life, receiver._life)
            if route in lane.routes:
                return
            with self._routes_of(lane, [*lane.routes, route]):
                self._wiring(lane.sender)  # So that nothing is changed if it is past a limit.
                if lane not in lane.receiver.wired and lane.receiver is not lane.sender:
                    self._rewire(lane.receiver, deadline, after_earlier=False)
                self._rewire(lane.sender, deadline, after_earlier=True)
            if lane.receiver is not lane.sender:
                lane.sender.receivers[lane.receiver] = receiver._kernel

    def disconnect(
        self, sender: Endpoint, outlet: str, receiver: Endpoint, handler: str, deadline: Deadline
    ) -> None:
        route = _route(sender, outlet, receiver, handler)
        if not sender._life.channel.ended:
            part = functools.partial(self._part, sender, route, receiver, deadline)
            _state.at_home(sender._life, deadline, "no route", part)

    def _part(self, sender: Endpoint, route: Route, receiver: Endpoint, deadline: Deadline) -> None:
        with self.changing(deadline, "no route"):
            lane = self._find(sender._life, receiver._life)
            if not lane or route not in lane.routes or lane.sender.channel.ended:
                return
            with self._routes_of(lane, [other for other in lane.routes if other != route]):
                self._rewire(lane.sender, deadline, after_earlier=True)
            if not lane.routes:
                lane.may_grow = False
                lane.sender.receivers.pop(lane.receiver, None)

    @contextlib.contextmanager
    def changing(self, deadline: Deadline | None = None, what: str = "") -> Iterator[None]:
        """Inside, no other thread changes a route or moves a kernel."""
        timeout = -1 if not deadline or deadline.timeout is None else deadline.remaining(1e9)
        with contextlib.ExitStack() as stack:
            if not self._changing.acquire(timeout=timeout):
                raise KernelTimeoutError(f"{what} in time: another change of routes is under way")
            stack.callback(self._changing.release)
            yield

    def neighbours(self, life: Lifecycle) -> list[Lifecycle]:
        ends = [lane.sender for lane in life.inlets] + [lane.receiver for lane in life.outlets]
        return [end for end in dict.fromkeys(ends) if end is not life]

    @contextlib.contextmanager
    def relaying(self, life: Lifecycle, pool: Pool) -> Iterator[Callable[[], None]]:
        """For a kernel that is about to move to the pool's device. It and its neighbours are still.

        This copies its lanes. The function that it gives puts those in use, after the move.
        """
        with self._burying:
            queues = {}
            for lane in dict.fromkeys([*life.inlets, *life.outlets]):
                ends = lane.sender, lane.receiver
                pools = (pool if end is life or end.channel.ended else end.pool for end in ends)
                queues[lane] = lane.new_queue(*pools)
                queues[lane].write(lane.queue.read())

            def relay() -> None:
                for lane, queue in queues.items():
                    lane.queue = queue
                for each in (life, *self.neighbours(life)):
                    self._wire_still(each)

            yield relay

    def renew(self) -> None:
        """For kernels that have all been restored on new devices, and are still."""
        with self._burying:
            for lane in self._lanes:
                if lost := lane.give_up():
                    ends = lane.sender.about(), lane.receiver.about()
                    log.error("%d messages from %s to %s were lost in a restart", lost, *ends)
                if lane.sender.channel.ended:
                    self._forget(lane)
                else:
                    receiver = lane.sender if lane.receiver.channel.ended else lane.receiver
                    lane.renew(lane.sender.pool, receiver.pool)
            for life in {end for lane in self._lanes for end in (lane.sender, lane.receiver)}:
                with life.memory_lock:
                    self._wire_still(life)

    def _wire_still(self, life: Lifecycle) -> None:
        """With its memory lock."""
        if not life.channel.ended:
            with self._wiring_of(life) as data:
                life.backend.write(life.placement.addresses["ledger"] + _WIRING_AT, data)

    @contextlib.contextmanager
    def _routes_of(self, lane: Lane, routes: list[Route]) -> Iterator[None]:
        before, lane.routes = lane.routes, routes
        try:
            yield
        except BaseException as error:
            lane.routes = before
            # After an interrupt there is no telling which wiring the kernel has.
            lane.may_grow = bool(before) or not isinstance(error, RingKernelError)
            raise

    def _find(self, sender: Lifecycle, receiver: Lifecycle) -> Lane | None:
        pair = (sender, receiver)
        return next((lane for lane in self._lanes if (lane.sender, lane.receiver) == pair), None)

    def _open_lane(self, sender: Lifecycle, receiver: Lifecycle) -> Lane:
        with self._lock:
            if not (lane := self._find(sender, receiver)):
                lane = Lane(sender, receiver)
                self._lanes = [*self._lanes, lane]
                receiver.inlets = [*receiver.inlets, lane]
                sender.outlets = [*sender.outlets, lane]
            lane.may_grow = True
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="ringkernel routes", daemon=True).start()
        return lane

    def _wiring(self, life: Lifecycle) -> tuple[list[Lane], list[Lane], Array]:
        inlets = [lane for lane in self._lanes if lane.receiver is life]
        lanes = [lane for lane in self._lanes if lane.sender is life and lane.routes]
        return inlets, lanes, wiring(life, inlets, lanes)

    def _rewire(self, life: Lifecycle, deadline: Deadline, *, after_earlier: bool) -> None:
        with self._wiring_of(life) as data:
            pieces = [([_WIRING_AT], data)]
            _state.write(life, life.pool, pieces, {}, deadline, "route", after_earlier)

    @contextlib.contextmanager
    def _wiring_of(self, life: Lifecycle) -> Iterator[Array]:
        """The block is to give the kernel this."""
        inlets, lanes, data = self._wiring(life)
        life.offered_lanes += inlets + lanes  # Their memory must last while it may be in use.
        life.channel.connect([lane.feed() for lane in inlets], bool(life.plan.actor.sends))
        yield data
        life.wired, life.offered_lanes = inlets, inlets + lanes
        for lane in life.outlets:
            lane.wired_need = lane.need()

    def dead_letters(self) -> list[DeadLetter]:
        self.sweep()
        with self._burying:
            letters = list(self._letters)
            self._letters.clear()
        return letters

    def upstream_first(self, lives: list[Lifecycle]) -> list[Lifecycle]:
        """In a cycle, the order is that of `lives`."""
        seen: dict[Lifecycle, None] = {}
        ordered = []
        for start in lives:
            stack = [start]
            while stack:
                seen[stack[-1]] = None
                senders = (lane.sender for lane in stack[-1].inlets if lane.sender not in seen)
                if sender := next(senders, None):
                    stack.append(sender)
                elif (life := stack.pop()) not in ordered:
                    ordered.append(life)
        return ordered

    def _watch(self) -> None:
        while True:
            try:
                was_busy = self.sweep() | self._break_a_cycle()
            except Exception:  # Senders would wait for ever if this thread ended.
                log.exception("the routes could not be looked after")
                was_busy = False
            with self._lock:
                self._is_watched = bool(self._lanes)
                if not self._is_watched:
                    return
            time.sleep(_BUSY_ROUND_SECONDS if was_busy else _ROUND_SECONDS)

    def sweep(self) -> bool:
        """Logs failures, empties the lanes to ended kernels, and forgets those that are spent."""
        found = False
        with self._burying:
            for lane in self._lanes:
                is_closed = lane.sender.vacated or not lane.may_grow
                _log_failures(lane)
                if lane.sender.is_away():
                    continue
                if lane.counts().queued and (lane.receiver.vacated or lane.receiver.fault()):
                    found = True
                    # A sender that is to be restarted keeps its routes.
                    if not self._bury(lane, "terminated") and not lane.sender.is_away():
                        self._forget(lane)
                elif lane.counts().queued and lane.sender.channel.ended:
                    lane.receiver.channel.wake_soon()  # The keeper watches no ended sender.
                elif is_closed and not lane.counts().queued:
                    with self._lock:
                        if lane.sender.vacated or not lane.may_grow:
                            self._forget(lane)
        return found

    def _forget(self, lane: Lane) -> None:
        with self._lock:
            _log_failures(lane)
            self._lanes = [other for other in self._lanes if other is not lane]
            lane.receiver.retire_inlet(lane)
            lane.sender.outlets = [other for other in lane.sender.outlets if other is not lane]

    def _bury(self, lane: Lane, reason: Literal["terminated", "cycle"]) -> bool:
        """False if the device has faulted, and so the letters cannot be read."""
        about = f"messages from {lane.sender.about()} to {lane.receiver.about()}"
        try:
            letters = lane.bury(reason)
        except (DeviceFaultError, MessageError):
            log.error("%d %s were lost in a fault", lane.counts().queued, about)
            return False
        if lost := max(0, len(self._letters) + len(letters) - MAX_DEAD_LETTERS):
            log.error("%d dead letters were dropped unread, to make room", lost)
        self._letters.extend(letters)
        log.warning("%d %s are dead letters (%s)", len(letters), about, reason)
        return True

    def _break_a_cycle(self) -> bool:
        """Empties one lane of a cycle whose lanes have all been full and still for too long."""
        now, full = time.monotonic(), [lane for lane in self._lanes if lane.is_full()]
        counts = {lane: lane.count("taken") for lane in full if not lane.receiver.is_kept_waiting()}
        before, self._stuck = self._stuck, {lane: (n, now) for lane, n in counts.items()}
        self._stuck |= {lane: was for lane, was in before.items() if counts.get(lane) == was[0]}

        graph: graphlib.TopologicalSorter[Lifecycle] = graphlib.TopologicalSorter()
        for lane, (_, since) in self._stuck.items():
            if now - since >= CYCLE_SECONDS:
                graph.add(lane.receiver, lane.sender)
        try:
            graph.prepare()
            return False
        except graphlib.CycleError as cycle:
            chosen = self._find(*cycle.args[1][:2])
        if chosen:
            deadline = Deadline(CYCLE_SECONDS)
            with (
                contextlib.suppress(RingKernelError),
                _state.between_messages(chosen.receiver, deadline, "", after_earlier=False),
                self._burying,
            ):
                if chosen.count("taken") == counts[chosen]:
                    self._bury(chosen, "cycle")
        return True


def _log_failures(lane: Lane) -> None:
    if count := lane.count("failed") - lane.reported:
        lane.reported += count
        failure = lane.count("failure")
        code = (failure + 2**31) % 2**32 - 2**31
        error = lane.receiver.failure(failure >> 32 & 255, failure >> 40, code)
        log.error(
            "%d messages from %s failed, the latest so: %s", count, lane.sender.about(), error
        )


def _route(sender: Endpoint, outlet: str, receiver: Endpoint, handler: str) -> Route:
    source, target = sender._life, receiver._life
    outlets = dict(source.plan.actor._sends)
    if outlet not in outlets:
        raise MessageError(f"{source.about()} has no outlet {outlet!r}; it has {list(outlets)}")
    if handler not in target.plan.actor.handlers:
        raise receiver._unknown_handler(handler)
    tag = target.plan.tag_of(handler)
    request, sent = target.plan.handlers[handler]._request, describe(outlets[outlet])
    if (taken := "nothing" if request is None else describe(request)) != sent:
        raise MessageError(
            f"{source.about()} sends {sent} through {outlet!r}, "
            f"and {target.about(tag)} takes {taken}"
        )
    if target.plan.ptx:
        raise LaunchError(f"{target.about()} is written in PTX, and has no inbox")
    if source.plan.clock != target.plan.clock:
        raise LaunchError(f"of {source.about()} and {target.about()}, only one keeps a clock")
    whole = ANY if target.plan.instances > 1 else 0
    is_one = sender._index is not None and source.plan.instances > 1
    return Route(
        list(outlets).index(outlet),
        sender._index or 0 if is_one else ANY,
        tag,
        whole if receiver._index is None else receiver._index,
    )
