"""A runtime's kernels by name."""

import itertools
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from .._core.errors import LaunchError

K = TypeVar("K")


class Registry(Generic[K]):
    """A kernel that was given a name stays until terminated. Any other goes with its handle."""

    def __init__(
        self, lock: AbstractContextManager[object], is_terminated: Callable[[K], bool]
    ) -> None:
        self._lock, self._is_terminated = lock, is_terminated
        self._numbers = itertools.count(1)
        self._handles: weakref.WeakValueDictionary[str, K] = weakref.WeakValueDictionary()
        self._named: dict[str, K] = {}

    def name_for(self, actor: object, name: str | None) -> str:
        if name is None:
            stem = actor if isinstance(actor, str) else "kernel"
            names = (f"{stem}-{number}" for number in self._numbers)
            return next(name for name in names if name not in self._handles)
        if not isinstance(name, str) or not name:
            raise LaunchError(f"name must be a string that is not empty, not {name!r}")
        return name

    def rival(self, name: str, replace: bool) -> K | None:
        rival = self.all().get(name)
        if rival is not None and not replace:
            raise LaunchError("that name is in use; pass replace=True to terminate its kernel")
        return rival

    def add(self, name: str, kernel: K, *, was_named: bool) -> None:
        with self._lock:
            self._handles[name] = kernel
            self._named.pop(name, None)
            if was_named:
                self._named[name] = kernel

    def all(self) -> dict[str, K]:
        """Those that have not been terminated. One that has faulted stays until then."""
        with self._lock:
            # By `items`, since a handle may go between a look at its name and one at it.
            kernels = dict(self._handles.items())
            for name, kernel in list(kernels.items()):
                if self._is_terminated(kernel):
                    del kernels[name]
                    self._handles.pop(name, None)
                    self._named.pop(name, None)
            return kernels

    def get(self, name: str) -> K:
        kernels = self.all()
        if name not in kernels:
            raise KeyError(f"no kernel is named {name!r}; there are {list(kernels)}")
        return kernels[name]
