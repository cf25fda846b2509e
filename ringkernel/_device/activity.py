"""What the host does with a device, told to whoever is watching. Usually nobody is."""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from .resource_cache import Resource

_UNWATCHED = contextlib.nullcontext()


@dataclass
class Work:
    kind: Literal["copy", "launch", "span"]
    name: str
    nbytes: int = 0
    device_seconds: float | None = None  # Of a launch, once it has finished.


class Watcher(Protocol):
    def during(self, work: Work) -> AbstractContextManager[object]: ...
    def allocated(self, resource: Resource, kind: str) -> None: ...
    def released(self, resource: Resource) -> None:
        """The garbage collector may call this anywhere."""


class Activity:
    def __init__(self) -> None:
        self.watchers: list[Watcher] = []

    def during(self, work: Work) -> AbstractContextManager[object]:
        return self._watched(work) if self.watchers else _UNWATCHED

    def span(self, name: str) -> AbstractContextManager[object]:
        return self.during(Work("span", name))

    @contextlib.contextmanager
    def _watched(self, work: Work) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for watcher in list(self.watchers):
                stack.enter_context(watcher.during(work))
            yield

    def allocated(self, resource: Resource, kind: str) -> None:
        for watcher in list(self.watchers):
            watcher.allocated(resource, kind)

    def released(self, resource: Resource) -> None:
        for watcher in list(self.watchers):
            watcher.released(resource)
