"""Products of matrices, and einsum."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.code import require
from ..graph import BOOL, INT32, Node, cast, contract, expand_dims, moveaxis, reduce, reindex
from .elementwise import affine


def matmul(a: Node, b: Node) -> Node:
    """With NumPy's broadcasting, and its rules for vectors."""
    problem = f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}"
    require(a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)], problem)
    if a.dtype == b.dtype == BOOL:
        return cast(matmul(cast(a, INT32), cast(b, INT32)), BOOL)
    if b.ndim == 1:
        return contract(a, b)
    columns = moveaxis(b, -1, -2)
    if a.ndim == 1:
        return contract(a, columns)
    return contract(expand_dims(a, -2), expand_dims(columns, -3))


def linear(x: Node, weight: Node, bias: Node | None = None) -> Node:
    """`x @ weight.T + bias`."""
    return affine(matmul(x, moveaxis(weight, 0, -1)), None, bias)


class _Term(NamedTuple):
    node: Node
    labels: tuple[str, ...]  # One for each axis.


def einsum(equation: str, *operands: Node) -> Node:
    """As NumPy's. It takes the cheapest pair first."""
    if all(operand.dtype == BOOL for operand in operands):
        return cast(einsum(equation, *(cast(operand, INT32) for operand in operands)), BOOL)
    terms, result = _parse(equation, operands)
    lengths: dict[str, int] = {}
    for term in terms:
        for label, length in zip(term.labels, term.node.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            require(length in (1, lengths[label]), f"the lengths in {equation!r} do not agree")
    terms = [_summed_alone(term, _needed(terms, result, n)) for n, term in enumerate(terms)]

    def cost(pair: tuple[int, int]) -> int:
        return math.prod(lengths[label] for label in {*terms[pair[0]][1], *terms[pair[1]][1]})

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        a, b = (terms[place] for place in pair)
        needed, labels = _needed(terms, result, *pair), dict.fromkeys((*a.labels, *b.labels))
        kept = [label for label in dict.fromkeys((*result, *labels)) if label in labels]
        kept = [label for label in kept if label in needed]
        order = [*kept, *(label for label in labels if label not in needed)]
        product = contract(_arranged(a, order), _arranged(b, order), len(order) - len(kept))
        terms = [term for place, term in enumerate(terms) if place not in pair]
        terms.append(_Term(product, tuple(kept)))
    return _arranged(terms[0], result)


def _parse(equation: str, operands: Sequence[Node]) -> tuple[list[_Term], list[str]]:
    """The axes of an ellipsis are labelled by their number from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    problem = f"{equation!r} does not fit shapes {[list(each.shape) for each in operands]}"
    require(left.count(",") + 1 == len(operands), problem)

    def labels_of(text: str, ndim: int) -> list[str]:
        before, dots, after = text.partition("...")
        hidden = ndim - len(before + after)
        require(all(map(str.isalpha, before + after)), problem)
        require(hidden >= 0 if dots else hidden == 0, problem)
        return [*before, *map(str, range(hidden, 0, -1)), *after]

    terms = [
        _Term(operand, tuple(labels_of(text, operand.ndim)))
        for text, operand in zip(left.split(","), operands, strict=True)
    ]
    labels = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(n for n in labels if n.isalpha() and labels.count(n) == 1))
    hidden = len(set(filter(str.isdigit, labels))) if "..." in right else 0
    result = labels_of(right, len(right.replace("...", "")) + hidden)
    require(len(set(result)) == len(result) and set(result) <= set(labels), problem)
    for term in terms:
        axes = set(zip(term.labels, term.node.shape, strict=True))
        require(len(axes) == len(set(term.labels)), problem)
    return terms, result


def _needed(terms: Sequence[_Term], result: Sequence[str], *without: int) -> set[str]:
    others = (term.labels for place, term in enumerate(terms) if place not in without)
    return set(result).union(*others)


def _arranged(term: _Term, order: Sequence[str]) -> Node:
    """A label that the term lacks has a length of one, and one that it repeats is a diagonal."""
    lengths = dict(zip(term.labels, term.node.shape, strict=True))
    moves = [{axis: 1 for axis, own in enumerate(term.labels) if own == label} for label in order]
    return reindex(term.node, (lengths.get(label, 1) for label in order), moves)


def _summed_alone(term: _Term, needed: set[str]) -> _Term:
    labels = list(dict.fromkeys(term.labels))
    gone = [axis for axis, label in enumerate(labels) if label not in needed]
    node = reduce("add", _arranged(term, labels), gone)
    return _Term(node, tuple(label for label in labels if label in needed))
