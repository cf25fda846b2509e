"""A kernel's Python thread, for what must happen when nobody is calling.

It runs futures' callbacks, lets go of messages' arrays, logs failures that have no sender to tell,
terminates the kernel when its handle has been dropped, and gives its resources back. It sleeps
unless there is such work.
"""

import atexit
import bisect
import heapq
import operator
import os
import threading
from collections.abc import Callable

from .._core.deadline import Deadline
from .._native import Holds
from .recipient import DRAIN_PATIENCE, Recipient, log

EXIT_PATIENCE = 1.0

_threads: set["CallbackThread"] = set()


class CallbackThread:
    def __init__(self, life: Recipient) -> None:
        self._life = life
        self._lock = threading.Lock()
        self._watched: list[int] = []  # A heap of the sequence numbers in `_watchers`.
        self._watchers: dict[int, list[Callable[[], None]]] = {}
        self._readers: list[Callable[[], None]] = []
        self._listening = True
        self._dropped = False
        _threads.add(self)
        threading.Thread(target=self._run, name=f"ringkernel {life.name}", daemon=True).start()

    def watch(self, sequence: int, deliver: Callable[[], None]) -> Callable[[], None]:
        """Calls `deliver` once the message has finished. Returns a way to call that off."""
        with self._lock:
            if listening := self._listening:
                if sequence not in self._watchers:
                    self._watchers[sequence] = []
                    heapq.heappush(self._watched, sequence)
                    if self._watched[0] == sequence:
                        self._life.channel.ring_bell()
                watchers = self._watchers[sequence]
                watchers.append(deliver)
        return self._undo(watchers, deliver) if listening else _at_once(deliver)

    def watch_emits(self, deliver: Callable[[], None]) -> Callable[[], None]:
        """The same for the next emitted value, or the kernel's end."""
        with self._lock:
            if listening := self._listening:
                self._readers.append(deliver)
                self._life.channel.ring_bell()
        return self._undo(self._readers, deliver) if listening else _at_once(deliver)

    def _undo(self, watchers: list[Callable[[], None]], deliver: object) -> Callable[[], None]:
        def undo() -> None:
            with self._lock:
                watchers[:] = [other for other in watchers if other is not deliver]
            if watchers is self._readers:
                self._life.channel.ring_bell()

        return undo

    def handle_dropped(self) -> None:
        """Takes no Python lock, so the garbage collector may call it anywhere."""
        self._dropped = True
        self._life.channel.ring_bell()

    def _run(self) -> None:
        life, channel = self._life, self._life.channel
        while not channel.ended:
            with self._lock:
                awaited = self._watched[:1]
            awaited += [count - 1 for count, _ in channel.borrowed[:1]]
            channel.await_bell(min(awaited, default=None), bool(self._readers))
            self._release_borrowed()
            self._deliver()
            life.report_failures()
            if self._dropped:
                life.terminate(drain=True, timeout=DRAIN_PATIENCE)
        with self._lock:
            self._listening = False
        self._deliver()
        life.report_failures()
        if channel.error or life.fault():
            log.error("%s", life.refusal())
        if not life.vacate(Deadline(DRAIN_PATIENCE)):
            log.error("%s is terminated, and its last handler has still not returned", life.about())
            life.vacate(Deadline(None))
        _threads.discard(self)

    def _release_borrowed(self) -> None:
        """A message that failed with its kernel is not handled, and its handler may be running."""
        borrowed, spent = self._life.channel.borrowed, self._life.channel.spent
        # With a key written in Python, another thread could empty the list during the search.
        del borrowed[: bisect.bisect_right(borrowed, spent, key=operator.itemgetter(0))]

    def _deliver(self) -> None:
        while deliver := self._next_due():
            try:
                deliver()
            except BaseException:  # A callback's SystemExit must not cost the others theirs.
                log.exception("a callback of %s raised", self._life.about())

    def _next_due(self) -> Callable[[], None] | None:
        channel = self._life.channel
        with self._lock:
            while self._watched and self._watched[0] < channel.finished:
                if watchers := self._watchers[self._watched[0]]:
                    return watchers.pop(0)
                del self._watchers[heapq.heappop(self._watched)]
            if self._readers and (channel.has_emitted or channel.ended):
                return self._readers.pop(0)
        return None


def _at_once(deliver: Callable[[], None]) -> Callable[[], None]:
    deliver()
    return lambda: None


@atexit.register
def _stop_all() -> None:
    """Gives accepted messages a moment to finish, and takes every kernel off its device."""
    threads = list(_threads)
    channels = [thread._life.channel for thread in threads]
    deadline = Deadline(EXIT_PATIENCE)
    lives = [thread._life for thread in threads if thread._life.channel.active]
    deadline.poll(lambda: not any(life.counts().queued for life in lives * 2))
    deadline = Deadline(EXIT_PATIENCE / 10)
    with Holds(channels, lambda: None, urgent=True):
        for thread, channel in zip(threads, channels, strict=True):
            channel.wait_gone(deadline.remaining())
            thread._life.end_at_exit()
            thread._life.report_failures()


os.register_at_fork(after_in_child=_threads.clear)
