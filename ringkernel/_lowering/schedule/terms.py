"""Turns the nodes that a stage works out into expressions for one of its elements."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..._core.types import DType
from ..graph import INT32, Node, in_order, strides_of
from .index import Atom, Index, flat, merged, of, strided, total, variable
from .stages import MESSAGE, Buffer, Stage, Store, Term


class Place(NamedTuple):
    """Where a node's elements are, in C order."""

    buffer: Buffer
    start: Index = Index()


def operands_of(node: Node, index: Index) -> tuple[tuple[Atom, ...], list[tuple[Node, Index]]]:
    """For one element of a reduction: the variables that it runs over, and what it reads."""
    views: list[tuple[Any, ...]] = [
        (each.inputs[0], *each.detail) if each.kind == "view" else (each, strides_of(each.shape), 0)
        for each in node.inputs
    ]
    n = node.ndim
    axes = merged(node.inputs[0].shape[n:], *(strides[n:] for _, strides, _ in views))
    summed = tuple(variable(f"k{number}", axis[0]) for number, axis in enumerate(axes))
    operands = []
    for side, (base, strides, offset) in enumerate(views, 1):
        along = [(of(atom), axis[side]) for atom, axis in zip(summed, axes, strict=True)]
        operands.append(
            (base, total([(strided(index, node.shape, strides[:n], offset), 1), *along]))
        )
    return summed, operands


class Terms:
    """For one stage. It loads what has a place, unless that is among those that it `computes`."""

    def __init__(
        self, places: Mapping[Node, Place], steps: Mapping[int, Atom], computes: Collection[Node]
    ) -> None:
        self._places, self._steps, self._computes = places, steps, computes
        self._made: dict[Any, Term] = {}
        self._found: dict[tuple[Node, Index], Term] = {}
        self._values: dict[tuple[Term, int], Atom] = {}

    def make(
        self,
        op: str,
        args: list[Term],
        dtype: DType,
        detail: Any = None,
        index: Index = Index(),  # noqa: B008
    ) -> Term:
        key = (op, tuple(args), dtype, detail.tobytes() if op == "literal" else detail, index)
        if key not in self._made:
            self._made[key] = Term(op, args, dtype, detail, index)
        return self._made[key]

    def index(self, index: Index) -> Term:
        return self.make("index", [], INT32, None, index)

    def load(self, buffer: Buffer, index: Index) -> Term:
        return self.make("load", [], buffer.dtype, buffer, index)

    def as_index(self, term: Term, extent: int) -> Index:
        """Of a value that is known to lie below `extent`."""
        if (index := _affine(term)) is not None:
            return index
        name = f"value{len(self._values):06}"
        return of(self._values.setdefault((term, extent), Atom("value", name, extent, term)))

    def at(self, node: Node, index: Index) -> Term:
        if (node, index) not in self._found:
            self._found[node, index] = self._term(node, index)
        return self._found[node, index]

    def _term(self, node: Node, index: Index) -> Term:
        if node in self._places and node not in self._computes:
            return self.load(self._places[node].buffer, self._places[node].start.plus(index))
        match node.kind:
            case "constant":
                return self.make("literal", [], node.dtype, node.detail.flat[0])
            case "iota":
                return self.index(index)
            case "step":
                return self.index(of(self._steps[node.detail]))
            case "carried":
                return self.make("carried", [], node.dtype, node, index)
            case "view":
                return self.at(node.inputs[0], strided(index, node.shape, *node.detail))
            case "check" | "within":
                return self.at(node.inputs[0], index)
            case "gather":
                source = node.inputs[0]
                return self.at(source, self.as_index(self.at(node.inputs[1], index), source.size))
            case "map":
                return self.make(node.detail, [self.at(x, index) for x in node.inputs], node.dtype)
        summed, operands = operands_of(node, index)
        factors = [self.at(*operand) for operand in operands]
        each = self.make("multiply", factors, node.dtype) if factors[1:] else factors[0]
        return self.make("sum", [each], node.dtype, (node.detail or "add", summed))


def axes_of(shape: Sequence[int]) -> tuple[Atom, ...]:
    return tuple(variable(f"i{n}", length) for n, length in enumerate(x for x in shape if x > 1))


def copying(
    source: Buffer | None, shape: Sequence[int], targets: list[Buffer], scope: int = MESSAGE
) -> Stage:
    """With no source, it writes zeroes."""
    stage, terms = Stage(scope, -1, axes_of(shape), ""), Terms({}, {}, ())
    index, dtype = flat(stage.axes), targets[0].dtype
    value = terms.load(source, index) if source else terms.make("literal", [], dtype, dtype.type())
    stage.stores = [Store(value, to, terms.index(index)) for to in targets]
    return stage


def scattering(
    stage: Stage, terms: Terms, place: Term, value: Term, targets: list[Buffer], how: str | None
) -> None:
    at = terms.index(terms.as_index(place, targets[0].size))
    stage.stores += [Store(value, buffer, at, how) for buffer in targets]


def replace_terms(stage: Stage, replacements: Mapping[Term, Term]) -> None:
    """In a stage with no turns."""
    new = dict(replacements)

    def atom(old: Atom) -> Index:
        return of(old._replace(source=new[old.source]) if old.kind == "value" else old)

    for term in in_order(stage.roots(), replacements.__contains__):
        is_same = all(new[each] is each for each in term.inputs)
        args, index = [new[each] for each in term.args], term.index.replaced(atom)
        new[term] = term if is_same else Term(term.op, args, term.dtype, term.detail, index)
    stage.stores = [s._replace(value=new[s.value], at=new[s.at]) for s in stage.stores]


def _affine(term: Term) -> Index | None:
    if term.op in ("index", "literal"):
        return term.index if term.op == "index" else Index((), int(term.detail))
    if term.op not in ("add", "subtract", "multiply") or term.loads:
        return None
    a, b = map(_affine, term.args)
    if a is None or b is None or (term.op == "multiply" and a.terms and b.terms):
        return None
    if term.op == "multiply":
        return total([(a, b.offset) if a.terms else (b, a.offset)])
    return total([(a, 1), (b, 1 if term.op == "add" else -1)])
