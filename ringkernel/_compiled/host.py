"""Calling a program on the host, with the model's own arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._core.signature import Signature, Tree


def bind(
    signature: Signature, arguments: Sequence[Any], keywords: Mapping[str, Any], what: str
) -> dict[str, Any]:
    names = [name for name, _ in signature.parameters]
    given = dict(zip(names, arguments, strict=False)) | dict(keywords)
    if len(arguments) + len(keywords) != len(names) or given.keys() != set(names):
        raise TypeError(
            f"{what} takes {names}, not {len(arguments)} arguments and {list(keywords)}"
        )
    return _leaves(dict(signature.parameters), given, what)


def _leaves(tree: Tree, value: Any, what: str) -> dict[str, Any]:
    if tree is None or isinstance(tree, str):
        return {} if tree is None else {tree: value}
    parts = tree if isinstance(tree, dict) else dict(enumerate(tree))
    values = dict(enumerate(value)) if isinstance(value, tuple | list) else value
    if not isinstance(values, Mapping) or values.keys() != parts.keys():
        raise TypeError(f"{what} takes an argument that is laid out as {tree}")
    return {
        n: x for key, part in parts.items() for n, x in _leaves(part, values[key], what).items()
    }


def rebuild(tree: Tree, values: Mapping[str, Any]) -> Any:
    if isinstance(tree, dict):
        return {key: rebuild(part, values) for key, part in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)(rebuild(part, values) for part in tree)
    return tree if tree is None else values[tree]
