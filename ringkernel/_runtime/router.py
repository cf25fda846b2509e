"""The routes between a runtime's kernels, and the thread that finds their dead letters."""

import collections
import contextlib
import functools
import graphlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from .._core.convert import Array
from .._core.deadline import Deadline
from .._core.errors import (
    DeviceFaultError,
    KernelTimeoutError,
    LaunchError,
    MessageError,
    RingKernelError,
)
from .._core.types import describe
from .._device.buffers import Pool
from .._kernel import state
from .._kernel.endpoint import Endpoint
from .._kernel.lifecycle import Lifecycle
from .._kernel.recipient import log
from .._native import WIRE
from .links import ANY, DeadLetter, Link, Route, wiring

CYCLE_SECONDS = 1.0
MAX_DEAD_LETTERS = 10_000
_ROUND_SECONDS, _BUSY_ROUND_SECONDS = 0.05, 0.001
_WIRING_AT = WIRE["kWiringAt"]


class Router:
    def __init__(self) -> None:
        self._changing = threading.RLock()  # Held while kernels are rewired, which may take long.
        self._lock = threading.RLock()  # For the list of links.
        self._dead_lettering = threading.RLock()
        self._links: list[Link] = []
        self._is_watched = False
        self._letters: collections.deque[DeadLetter] = collections.deque(maxlen=MAX_DEAD_LETTERS)
        self._stuck: dict[Link, tuple[int, float]] = {}  # At which count, and since when.

    def connect(
        self, sender: Endpoint, outlet: str, receiver: Endpoint, handler: str, deadline: Deadline
    ) -> None:
        route = _route(sender, outlet, receiver, handler)
        receiver._life.check_usable()
        join = functools.partial(self._join, sender, route, receiver, deadline)
        state.at_home(sender._life, deadline, "no route", join)

    def _join(self, sender: Endpoint, route: Route, receiver: Endpoint, deadline: Deadline) -> None:
        with self.changing(deadline, "no route"):
            if sender._life.is_away() or receiver._life.is_away():
                raise state.MovedError
            link = self._open_link(sender._life, receiver._life)
            if route in link.routes:
                return
            with self._routes_of(link, [*link.routes, route]):
                self._wiring(link.sender)  # So that nothing is changed if it is past a limit.
                if link not in link.receiver.links.wired and link.receiver is not link.sender:
                    self._rewire(link.receiver, deadline, after_earlier=False)
                self._rewire(link.sender, deadline, after_earlier=True)
            if link.receiver is not link.sender:
                link.sender.links.keep_receiver(link, receiver._kernel)

    def disconnect(
        self, sender: Endpoint, outlet: str, receiver: Endpoint, handler: str, deadline: Deadline
    ) -> None:
        route = _route(sender, outlet, receiver, handler)
        if not sender._life.channel.ended:
            part = functools.partial(self._part, sender, route, receiver, deadline)
            state.at_home(sender._life, deadline, "no route", part)

    def _part(self, sender: Endpoint, route: Route, receiver: Endpoint, deadline: Deadline) -> None:
        with self.changing(deadline, "no route"):
            link = self._find(sender._life, receiver._life)
            if not link or route not in link.routes or link.sender.channel.ended:
                return
            with self._routes_of(link, [other for other in link.routes if other != route]):
                self._rewire(link.sender, deadline, after_earlier=True)
            if not link.routes:
                link.may_grow = False
                link.sender.links.release_receiver(link)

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
        ends = [link.sender for link in self._inlets(life)]
        ends += [link.receiver for link in self._outlets(life)]
        return [end for end in dict.fromkeys(ends) if end is not life]

    @contextlib.contextmanager
    def moving_links(self, life: Lifecycle, pool: Pool) -> Iterator[Callable[[], None]]:
        """For a kernel that is about to move to the pool's device. It and its neighbours are still.

        This copies its links. The function that it gives puts those in use, after the move.
        """
        with self._dead_lettering:
            queues = {}
            for link in dict.fromkeys([*self._inlets(life), *self._outlets(life)]):
                ends = link.sender, link.receiver
                pools = (pool if end is life or end.channel.ended else end.pool for end in ends)
                queues[link] = link.new_queue(*pools)
                queues[link].write(link.queue.read())

            def switch_links() -> None:
                for link, queue in queues.items():
                    link.queue = queue
                for each in (life, *self.neighbours(life)):
                    self._wire_still(each)

            yield switch_links

    def renew(self) -> None:
        """For kernels that have all been restored on new devices, and are still."""
        with self._dead_lettering:
            for link in self._links:
                if lost := link.give_up():
                    ends = link.sender.about(), link.receiver.about()
                    log.error("%d messages from %s to %s were lost in a restart", lost, *ends)
                if link.sender.channel.ended:
                    self._forget(link)
                else:
                    receiver = link.sender if link.receiver.channel.ended else link.receiver
                    link.renew(link.sender.pool, receiver.pool)
            for life in {end for link in self._links for end in (link.sender, link.receiver)}:
                with life.memory.lock:
                    self._wire_still(life)

    def _wire_still(self, life: Lifecycle) -> None:
        """With its memory lock."""
        if not life.channel.ended:
            with self._wiring_of(life) as data:
                life.backend.write(life.memory.address(_WIRING_AT), data)

    @contextlib.contextmanager
    def _routes_of(self, link: Link, routes: list[Route]) -> Iterator[None]:
        before, link.routes = link.routes, routes
        try:
            yield
        except BaseException as error:
            link.routes = before
            # After an interrupt there is no telling which wiring the kernel has.
            link.may_grow = bool(before) or not isinstance(error, RingKernelError)
            raise

    def _inlets(self, life: Lifecycle) -> list[Link]:
        return [link for link in self._links if link.receiver is life]

    def _outlets(self, life: Lifecycle) -> list[Link]:
        return [link for link in self._links if link.sender is life]

    def _find(self, sender: Lifecycle, receiver: Lifecycle) -> Link | None:
        pair = (sender, receiver)
        return next((link for link in self._links if (link.sender, link.receiver) == pair), None)

    def _open_link(self, sender: Lifecycle, receiver: Lifecycle) -> Link:
        with self._lock:
            if not (link := self._find(sender, receiver)):
                link = Link(sender, receiver)
                self._links = [*self._links, link]
                receiver.links.add_inlet(link)
                sender.links.add_outlet(link)
            link.may_grow = True
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="ringkernel routes", daemon=True).start()
        return link

    def _wiring(self, life: Lifecycle) -> tuple[list[Link], list[Link], Array]:
        inlets, links = self._inlets(life), [link for link in self._outlets(life) if link.routes]
        return inlets, links, wiring(life, inlets, links)

    def _rewire(self, life: Lifecycle, deadline: Deadline, *, after_earlier: bool) -> None:
        with self._wiring_of(life) as data:
            pieces = [([_WIRING_AT], data)]
            state.write(life, life.pool, pieces, {}, deadline, "route", after_earlier)

    @contextlib.contextmanager
    def _wiring_of(self, life: Lifecycle) -> Iterator[Array]:
        """The block is to give the kernel this."""
        inlets, links, data = self._wiring(life)
        with life.links.rewiring(inlets, links):
            life.channel.connect([link.feed() for link in inlets], bool(life.plan.definition.sends))
            yield data
        for link in self._outlets(life):
            link.wired_need = link.need()

    def dead_letters(self) -> list[DeadLetter]:
        self.sweep()
        with self._dead_lettering:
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
                senders = (
                    link.sender for link in self._inlets(stack[-1]) if link.sender not in seen
                )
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
                self._is_watched = bool(self._links)
                if not self._is_watched:
                    return
            time.sleep(_BUSY_ROUND_SECONDS if was_busy else _ROUND_SECONDS)

    def sweep(self) -> bool:
        """Logs failures, empties the links to ended kernels, and forgets those that are spent."""
        found = False
        with self._dead_lettering:
            for link in self._links:
                is_closed = link.sender.memory.vacated or not link.may_grow
                _log_failures(link)
                if link.is_away():
                    continue
                if link.counts().queued and (link.receiver.memory.vacated or link.receiver.fault()):
                    found = True
                    # A sender that is to be restarted keeps its routes.
                    if not self._dead_letter(link, "terminated") and not link.is_away():
                        self._forget(link)
                elif link.counts().queued and link.sender.channel.ended:
                    link.receiver.channel.wake_soon()  # The keeper watches no ended sender.
                elif is_closed and not link.counts().queued:
                    with self._lock:
                        if link.sender.memory.vacated or not link.may_grow:
                            self._forget(link)
        return found

    def _forget(self, link: Link) -> None:
        with self._lock:
            _log_failures(link)
            self._links = [other for other in self._links if other is not link]
            link.receiver.links.retire_inlet(link)
            link.sender.links.retire_outlet(link)

    def _dead_letter(self, link: Link, reason: Literal["terminated", "cycle"]) -> bool:
        """False if the device has faulted, and so the letters cannot be read."""
        about = f"messages from {link.sender.about()} to {link.receiver.about()}"
        try:
            letters = link.take_dead_letters(reason)
        except (DeviceFaultError, MessageError):
            log.error("%d %s were lost in a fault", link.counts().queued, about)
            return False
        if lost := max(0, len(self._letters) + len(letters) - MAX_DEAD_LETTERS):
            log.error("%d dead letters were dropped unread, to make room", lost)
        self._letters.extend(letters)
        log.warning("%d %s are dead letters (%s)", len(letters), about, reason)
        return True

    def _break_a_cycle(self) -> bool:
        """Empties one link of a cycle whose links have all been full and still for too long."""
        now, full = time.monotonic(), [link for link in self._links if link.is_full()]
        counts = {link: link.count("taken") for link in full if not link.receiver.is_kept_waiting()}
        before, self._stuck = self._stuck, {link: (n, now) for link, n in counts.items()}
        self._stuck |= {link: was for link, was in before.items() if counts.get(link) == was[0]}

        graph: graphlib.TopologicalSorter[Lifecycle] = graphlib.TopologicalSorter()
        for link, (_, since) in self._stuck.items():
            if now - since >= CYCLE_SECONDS:
                graph.add(link.receiver, link.sender)
        try:
            graph.prepare()
            return False
        except graphlib.CycleError as cycle:
            chosen = self._find(*cycle.args[1][:2])
        if chosen:
            deadline = Deadline(CYCLE_SECONDS)
            with (
                contextlib.suppress(RingKernelError),
                state.between_messages(chosen.receiver, deadline, "", after_earlier=False),
                self._dead_lettering,
            ):
                if chosen.count("taken") == counts[chosen]:
                    self._dead_letter(chosen, "cycle")
        return True


def _log_failures(link: Link) -> None:
    if count := link.count("failed") - link.reported:
        link.reported += count
        error = link.receiver.unpack_failure(link.count("failure"))
        log.error(
            "%d messages from %s failed, the latest so: %s", count, link.sender.about(), error
        )


def _route(sender: Endpoint, outlet: str, receiver: Endpoint, handler: str) -> Route:
    source, target = sender._life, receiver._life
    outlets = dict(source.plan.definition.sends)
    if outlet not in outlets:
        raise MessageError(f"{source.about()} has no outlet {outlet!r}; it has {list(outlets)}")
    if handler not in target.plan.own_handlers:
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
