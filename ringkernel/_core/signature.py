"""Signature: how a function's arguments and result lie in a handler's request and reply."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

# What a type checker takes `kernel.methods` for. Python's own TypeVar has no default before 3.13.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Interface = TypeVar("Interface", covariant=True, default=Any)
else:
    from typing import TypeVar

    Interface = TypeVar("Interface", covariant=True)

# The name of a field, None, or a tuple, list or dict of trees. A dict's keys are str.
Tree: TypeAlias = Any


class Signature(NamedTuple):
    """A message with one field in all is that field's value, and one with none is None."""

    parameters: tuple[tuple[str, Tree], ...]  # Each may be given by position or by its name.
    result: Tree
    defaults: tuple[tuple[str, Any], ...] = ()  # Of the parameters that have one.

    def __eq__(self, other: object) -> bool:
        """A default may be an array or NaN, which `==` cannot compare."""
        if not isinstance(other, Signature):
            return NotImplemented
        return self[:2] == other[:2] and in_full(self.defaults) == in_full(other.defaults)

    def __ne__(self, other: object) -> bool:
        return not self == other


def in_full(default: Any) -> str:
    """As `repr`, with every digit of every element, and without NumPy's types."""
    if isinstance(default, dict):
        return "{" + ", ".join(f"{key!r}: {in_full(part)}" for key, part in default.items()) + "}"
    if isinstance(default, tuple | list):
        return f"[{', '.join(map(in_full, default))}]"
    return repr(default.tolist() if isinstance(default, np.ndarray | np.generic) else default)


def leaves(tree: Tree) -> list[str]:
    if tree is None or isinstance(tree, str):
        return [] if tree is None else [tree]
    return [
        leaf
        for part in (tree.values() if isinstance(tree, dict) else tree)
        for leaf in leaves(part)
    ]
