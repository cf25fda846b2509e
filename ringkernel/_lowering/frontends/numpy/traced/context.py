"""What traced arrays need from whoever runs the user's code, and the memory that they share."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ....._core.code import RefusalError
from ....._core.convert import Array
from .... import graph as g
from ....graph import Node

_clock = itertools.count()


class Memory:
    """The elements of an array and of its views, in the order that NumPy would keep them in."""

    __slots__ = ("__weakref__", "born", "is_written", "parts")

    def __init__(self, parts: Iterable[Node]) -> None:
        self.parts = tuple(parts)  # One node, or the real and the imaginary. Their shape stays.
        self.born, self.is_written = self.now(), False

    @staticmethod
    def now() -> int:
        return next(_clock)

    def write(self, parts: Iterable[Node]) -> None:
        current_hooks().on_write(self)
        pairs = zip(parts, self.parts, strict=True)
        self.parts = tuple(
            new if new.shape == old.shape else g.reshape(new, old.shape) for new, old in pairs
        )
        self.is_written = True


def _fix_known(node: Node, why: str) -> Array:
    if (value := g.known(node)) is None:
        raise RefusalError(f"{why} must be known when compiling, but it depends on the data")
    return value


@dataclass(frozen=True)
class Hooks:
    on_write: Callable[[Memory], None] = lambda _: None  # Called before the memory changes.
    # The value of a node that must be known when compiling, and what it is needed as.
    fix: Callable[[Node, str], Array] = _fix_known
    constant: Callable[[Array], Node] = g.constant  # For a real array in C order.


_DEFAULT = Hooks()
_hooks = contextvars.ContextVar("hooks", default=_DEFAULT)


def current_hooks() -> Hooks:
    return _hooks.get()


@contextlib.contextmanager
def hooks(
    on_write: Callable[[Memory], None] = _DEFAULT.on_write,
    fix: Callable[[Node, str], Array] = _DEFAULT.fix,
    constant: Callable[[Array], Node] = _DEFAULT.constant,
) -> Iterator[None]:
    token = _hooks.set(Hooks(on_write, fix, constant))
    try:
        yield
    finally:
        _hooks.reset(token)
