"""What a name can refer to, besides Python's own values and traced ones."""

import ast
import collections
import enum
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from ....._core.code import RefusalError, require
from ....graph import Node
from ..traced import Memory, Traced
from .problems import UndecidedError
from .sources import Definition, Text


class Marker(enum.Enum):
    UNBOUND = enum.auto()
    POISON = enum.auto()  # The result of a statement that was refused.
    LEFT_IN_LOOP = enum.auto()  # Made in a loop's turn, and of no kind that loops carry.


UNBOUND, POISON, LEFT_IN_LOOP = Marker

_IDENTITY: Any = object.__eq__

DICTS = (dict, collections.OrderedDict, collections.defaultdict)
CONTAINERS = (list, collections.deque, set, *DICTS)


class Names(dict[Any, Any]):
    """Variables or attributes. Unlike a dict's key, one may be bound on some paths only."""

    def __init__(self, *given: Any, **more: Any) -> None:
        super().__init__(*given, **more)
        self.born = Memory.now()


@dataclass(eq=False, repr=False)
class Instance:
    """Stands for an object of a class of the user's.

    Python's containers and strings must not take it for that object, so it refuses their questions.
    """

    cls: type
    attributes: Names = field(default_factory=Names)

    def __eq__(self, other: object) -> bool:
        require(
            self is other or self.cls.__eq__ is _IDENTITY,
            f"{described(self)} cannot be compared so; compare its attributes",
        )
        return self is other

    def __hash__(self) -> NoReturn:
        raise RefusalError(f"{described(self)} cannot be a key; use a number or a string")

    def __repr__(self) -> NoReturn:
        raise RefusalError(f"{described(self)} cannot be part of a string")


@dataclass(eq=False)
class Frame:
    function: FunctionType  # The outermost, whose globals and closure it sees.
    text: Text
    name: str
    own_names: set[str]
    parent: "Frame | None" = None
    receiver: Any = UNBOUND  # The first argument, for `super()`.
    names: Names = field(default_factory=Names)
    is_comprehension: bool = False


@dataclass(eq=False)
class Closure:
    """A function that is defined while a method runs."""

    tree: Definition
    frame: Frame
    defaults: dict[str, Any]


@dataclass(eq=False)
class Bound:
    function: Any
    receiver: Any

    def __eq__(self, other: object) -> bool:
        return is_same(self, other)

    def __hash__(self) -> int:
        return id(self.function) ^ id(self.receiver)


@dataclass(eq=False)
class Member:
    """A method of an array, a generator of random numbers or a container."""

    owner: Any
    name: str


@dataclass(eq=False)
class Super:
    after: type
    receiver: Any


@dataclass(eq=False)
class Random:
    """A `np.random.Generator` attribute."""

    state: Traced


@dataclass(eq=False, repr=False)
class Either:
    """Values that no one value can stand for. Just one of the conditions holds."""

    options: list[tuple[Node, Any]]

    def _refuse(self, *_: Any) -> NoReturn:
        """Python's own code, such as `list.count`, has met it inside a container."""
        raise UndecidedError(
            f"this needs to know whether a value is {described(self)}, which depends on the data; "
            "test that value itself, with `if`",
            (condition for condition, _ in self.options),
        )

    __bool__ = __eq__ = __hash__ = __repr__ = _refuse


@dataclass(eq=False)
class Items:
    """What a loop goes through."""

    count: Any  # An int, or a traced one.
    at: Callable[[Any], Any]
    is_uniform: bool  # Whether `at` takes a traced index.
    cursor: Names | None = None  # An iterator's has how many are "taken", or None for all.
    watched: Any = None  # A container that must keep its size meanwhile.


@dataclass(eq=False)
class Generator:
    element: ast.expr
    clauses: list[ast.comprehension]
    frame: Frame
    first: Any  # What its first `for` goes through.
    cursor: Names = field(default_factory=lambda: Names(taken=0))


def is_number(value: Any) -> bool:
    if isinstance(value, Traced):
        return value.kind != "array"
    return isinstance(value, int | float | complex | np.number | np.bool_)


def is_array(value: Any) -> bool:
    """One with a layout, which `x[mask]` has not."""
    return type(value) is Traced and value.kind == "array"


def is_choice(value: Any) -> bool:
    """Whether state can hold it as a number."""
    return type(value) is str or (isinstance(value, enum.Enum) and not is_number(value))


def is_same(a: Any, b: Any) -> bool:
    """Whether no program could tell them apart, but by `is`."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is Traced:
        if a.kind != "array":
            return bool(a.kind == b.kind and a.parts == b.parts)
        return (a.memory, a.layout, a.part, a.kind) == (b.memory, b.layout, b.part, b.kind)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, Either):
        pairs = zip(a.options, b.options, strict=False)
        return len(a.options) == len(b.options) and all(itertools.starmap(is_same, pairs))
    if isinstance(a, Bound):
        return a.function is b.function and a.receiver is b.receiver
    if isinstance(a, float | complex | np.generic):
        return repr(a) == repr(b)
    return isinstance(a, int | str | bytes | range | np.dtype) and a == b


def tuple_like(model: tuple[Any, ...], parts: Any) -> tuple[Any, ...]:
    return tuple.__new__(type(model), parts)


def entries_of(value: Any) -> dict[Any, Any] | None:
    """What it holds, by key, position or name."""
    if isinstance(value, Instance):
        return dict(value.attributes)
    if type(value) in DICTS:
        return dict(value)
    if isinstance(value, tuple) or type(value) in (list, collections.deque):
        return dict(enumerate(value))
    return None


def with_entries(model: Any, entries: dict[Any, Any]) -> Any:
    """A new value of the model's kind."""
    if isinstance(model, Instance):
        return Instance(model.cls, Names(entries))
    if isinstance(model, tuple):
        return tuple_like(model, entries.values())
    made = model.copy()
    refill(made, entries if isinstance(model, dict) else entries.values())
    return made


def refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


def outline_of(value: Any) -> tuple[Any, ...] | None:
    """Equal for two values that differ only in what their entries are."""
    if (entries := entries_of(value)) is None:
        return None
    if isinstance(value, Instance):
        return value.cls, frozenset(entries)
    return type(value), tuple(entries), getattr(value, "maxlen", None)


def holder_of(value: Any) -> Any:
    return value.attributes if isinstance(value, Instance) else value


def possibilities(value: Any) -> Iterator[Any]:
    return (each for _, each in value.options) if isinstance(value, Either) else iter([value])


def described(value: Any) -> str:
    if isinstance(value, Either):
        return " or ".join(dict.fromkeys(map(described, possibilities(value))))
    if isinstance(value, Traced):
        return repr(value)
    if value is None or value is UNBOUND:
        return "None" if value is None else "nothing"
    if isinstance(value, str | enum.Enum):
        return repr(value)
    if is_number(value):
        return type(value).__name__
    if isinstance(value, dict):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, (tuple, *CONTAINERS)):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, Closure | Bound | Member):
        return "a function"
    if isinstance(value, Items | Generator):
        return "an iterator"
    return f"a {(value.cls if isinstance(value, Instance) else type(value)).__name__}"
