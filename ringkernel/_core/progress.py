"""Tells a watcher which long step of a compilation is under way."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TypeAlias

Watcher: TypeAlias = Callable[[str], AbstractContextManager[object]]

_watcher = contextvars.ContextVar[Watcher]("watcher", default=contextlib.nullcontext)


def step(doing: str) -> AbstractContextManager[object]:
    return _watcher.get()(doing)


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
