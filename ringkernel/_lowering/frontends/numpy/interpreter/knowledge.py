"""What is known when compiling: the object's inputs, and what earlier passes over it found."""

import hashlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ....._core.code import RefusalError
from ....._core.convert import Array
from ....._core.errors import HandlerError
from ....._core.halves import Half
from .... import graph as g
from ....graph import Node
from .conditions import terms_of
from .merging import Type
from .sources import Text, read
from .tidy import tidy

OUTSIDE = ""  # In place of an attribute's name: any array that the object does not own.
_LARGEST_CONSTANT = 1024  # Elements. A constant becomes part of the code.


@dataclass
class Plan:
    """One method's meaning depends on what the others do, so all are followed again until this
    stops growing. Its names are those of attributes."""

    written: set[str] = field(default_factory=set)
    written_in_place: set[str] = field(default_factory=set)
    rebound: set[str] = field(default_factory=set)
    types: dict[str, Type] = field(default_factory=dict)  # That Python numbers have taken.
    adopted: set[str] = field(default_factory=set)  # Constants that methods make state of.
    # The strings or members of an Enum that one can be, each with the number that state holds.
    choices: dict[str, dict[Any, int]] = field(default_factory=dict)
    shared: set[frozenset[str]] = field(default_factory=set)  # Pairs that may be one array.
    disordered: set[str] = field(default_factory=set)  # Their order in memory varies.
    decided: set[str] = field(default_factory=set)  # Conditions on these are not left to the run.
    unrolled: set[Hashable] = field(default_factory=set)
    compares_arrays: bool = False  # With `is`.
    sources: dict[CodeType, Text] = field(default_factory=dict)


class Knowledge:
    """For one pass over all the methods."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.states: dict[str, tuple[Node, Array]] = {}
        self.halves: dict[str, Half | None] = {}  # Of the states of models.
        self.weights: dict[str, g.Weight] = {}
        self.aliases: dict[str, str | None] = {}
        self.fixed: dict[str, str] = {}
        self._constants: dict[Hashable, Node] = {}
        self._values: dict[Node, Array] = {}
        self._names: dict[Node, str] = {}
        # The attributes that a node depends on, or None if it depends on more.
        self._needs: dict[Node, frozenset[str] | None] = {}

    def source_of(self, function: FunctionType) -> Text:
        if function.__code__ not in self.plan.sources:
            self.plan.sources[function.__code__] = read(function)
        return self.plan.sources[function.__code__]

    def has_read(self, function: FunctionType) -> bool:
        return function.__code__ in self.plan.sources

    def add_state(self, name: str, first: Array, *, is_attribute: bool = True) -> Node:
        node = g.placeholder(first.shape, first.dtype)
        self.states[name], self._names[node] = (node, first), name
        if is_attribute and name not in self.plan.written:
            self._values[node], self._needs[node] = first, frozenset([name])
        return node

    def constant(self, array: Array) -> Node:
        if array.size <= _LARGEST_CONSTANT or (array == array.flat[0]).all():
            return g.constant(array)
        key = (array.shape, array.dtype, hashlib.sha256(array.data).digest())
        if key not in self._constants:
            node = self._constants[key] = g.placeholder(array.shape, array.dtype)
            self._values[node], self._needs[node] = array.copy(), frozenset()
            self.weights[f"<constant {len(self._constants)}>"] = g.Weight(
                node, self._values[node], is_replaceable=False
            )
        return self._constants[key]

    def needs(self, node: Node) -> frozenset[str] | None:
        """The attributes that fix its value, if any do."""
        for each in g.in_order([node], self._needs.__contains__):
            parts = [self._needs[one] for one in each.inputs]
            is_open = each.kind == "input" or (each.kind == "loop" and not each.detail[1])
            known = [part for part in parts if part is not None]
            is_open |= len(known) < len(parts)
            self._needs[each] = None if is_open else frozenset().union(*known)
        return None if node.loops else self._needs[node]

    def fix(self, node: Node, why: str, line: str) -> Array:
        if self.needs(node) is None and not node.loops:  # A loop may count apart from its data.
            (node,) = tidy([node])
        inputs = [each for each in g.in_order([node]) if each.kind == "input"]
        varying = [self._names.get(each) for each in inputs if each not in self._values]
        if varying or node.loops:
            raise RefusalError(f"{why} must be known when compiling, but {self._blame(varying)}")
        for name in filter(None, map(self._names.get, inputs)):
            self.fixed.setdefault(name, line)
        try:
            return g.evaluate([node], self._values)[0]
        except HandlerError as error:
            raise RefusalError(f"this fails in every call: {error}") from None

    def _blame(self, varying: list[str | None]) -> str:
        if varying and None not in varying:
            return (
                f"it depends on the attribute `{varying[0]}`, which a method changes; keep the "
                "largest size, and choose with a mask or `np.where`"
            )
        cause = "the data" if varying else "the turn of a loop that cannot be unrolled"
        return f"it depends on {cause}; keep the largest size, and choose with a mask or `np.where`"

    def decide(self, condition: Node, line: str) -> bool | None:
        """Its value, unless that should be left to the run."""
        names = self.needs(condition)
        if names is None or not names <= self.plan.decided | self.fixed.keys():
            return None
        return bool(self.fix(condition, "", line))

    def decide_first_of(self, suspects: Iterable[Node], known: set[str]) -> bool:
        """Plans to know the first that depends only on attributes. Says whether one does."""
        for suspect in suspects:
            for term in terms_of(suspect):
                if (names := self.needs(term)) and not names & self.plan.written and names - known:
                    self.plan.decided |= names
                    return True
        return False


def to_pairs(array: Array) -> Array:
    """A copy in C order. The graph has a complex number's parts along a last axis."""
    if array.dtype.kind == "c":
        return np.ascontiguousarray(np.stack([array.real, array.imag], -1))
    return np.array(array, order="C")


def packed(parts: tuple[Node, ...]) -> Node:
    if not parts[1:]:
        return parts[0]
    return g.concatenate([g.expand_dims(part, -1) for part in parts], -1)


def unpacked(node: Node, is_complex: bool) -> tuple[Node, ...]:
    return (g.select(node, -1, 0), g.select(node, -1, 1)) if is_complex else (node,)
