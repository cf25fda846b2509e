"""Signature: how a function's arguments and result lie in a handler's request and reply."""

from typing import Any, NamedTuple, TypeAlias

# The name of a field, None, or a tuple, list or dict of trees. A dict's keys are str.
Tree: TypeAlias = Any


class Signature(NamedTuple):
    """A message with one field in all is that field's value, and one with none is None."""

    parameters: tuple[tuple[str, Tree], ...]  # Each may be given by position or by its name.
    result: Tree
    defaults: tuple[tuple[str, Any], ...] = ()  # Of the parameters that have one.


def leaves(tree: Tree) -> list[str]:
    if tree is None or isinstance(tree, str):
        return [] if tree is None else [tree]
    return [
        leaf
        for part in (tree.values() if isinstance(tree, dict) else tree)
        for leaf in leaves(part)
    ]
