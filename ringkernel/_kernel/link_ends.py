"""One kernel's ends of the links between kernels. The runtime's Router makes and removes those."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol


class LinkCounts(NamedTuple):
    """The part of links in their receiver's status."""

    queued: int = 0
    handled: int = 0
    failed: int = 0


class LinkEnd(Protocol):
    @property
    def receiver(self) -> Any: ...  # Its Lifecycle.
    def count(self, name: Literal["sent", "taken"]) -> int: ...
    def counts(self) -> LinkCounts: ...
    def is_full(self) -> bool: ...


class LinkEnds:
    """Its lists are replaced and never changed, so they can be read without the lock."""

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        self._lock = lock
        self.inlets: list[LinkEnd] = []
        self.outlets: list[LinkEnd] = []
        self.wired: Sequence[LinkEnd] = []  # The inlets that the device knows of.
        self._in_use: list[LinkEnd] = []  # Their memory must last while the device may touch it.
        # The handles of the kernels that it sends to, so that those last as long as it does.
        self._receivers: dict[object, object] = {}
        self._of_retired = LinkCounts()

    def add_inlet(self, link: LinkEnd) -> None:
        self.inlets = [*self.inlets, link]

    def retire_inlet(self, link: LinkEnd) -> None:
        with self._lock:
            self.inlets = [other for other in self.inlets if other is not link]
            self._of_retired = _total([self._of_retired, link.counts()._replace(queued=0)])

    def add_outlet(self, link: LinkEnd) -> None:
        self.outlets = [*self.outlets, link]

    def retire_outlet(self, link: LinkEnd) -> None:
        self.outlets = [other for other in self.outlets if other is not link]

    def keep_receiver(self, link: LinkEnd, handle: object) -> None:
        self._receivers[link.receiver] = handle

    def release_receiver(self, link: LinkEnd) -> None:
        self._receivers.pop(link.receiver, None)

    @contextlib.contextmanager
    def rewiring(self, inlets: Sequence[LinkEnd], outlets: Sequence[LinkEnd]) -> Iterator[None]:
        """The block gives the device these. If it fails, the device may have the old or the new."""
        self._in_use = [*self._in_use, *inlets, *outlets]
        yield
        self.wired, self._in_use = inlets, [*inlets, *outlets]

    def let_go(self) -> None:
        """For a kernel that has left its device for good."""
        self.wired, self._in_use, self._receivers = [], [], {}

    def counts(self) -> LinkCounts:
        with self._lock:
            if not self.inlets:
                return self._of_retired
            return _total([self._of_retired, *(link.counts() for link in self.inlets)])

    def mark_inbox(self) -> Callable[[], int]:
        """The function tells how many of the messages that have been sent so far are left."""
        marks = [(link, link.count("sent")) for link in self.inlets]
        return lambda: sum(max(0, sent - link.count("taken")) for link, sent in marks)


def _total(counts: list[LinkCounts]) -> LinkCounts:
    return LinkCounts(*map(sum, zip(*counts, strict=True)))
