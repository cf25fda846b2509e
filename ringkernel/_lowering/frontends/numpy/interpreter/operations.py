"""Operators, comparisons and truth, for every kind of value."""

import abc
import ast
import collections
import dataclasses
import enum
import functools
import operator
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ....._core.code import RefusalError, require
from .... import graph as g
from ....graph import Node
from ....python.lines import Where
from ..traced import Traced, as_traced, call, fixed, has_traced
from .conditions import FALSE, TRUE, all_of, any_of, negation
from .foreign import class_member, is_library
from .merging import plain_number
from .paths import OPERATION, Paths
from .standins import StandIns
from .survey import Survey, is_supported
from .values import (
    CONTAINERS,
    Bound,
    Closure,
    Either,
    Generator,
    Instance,
    Items,
    Member,
    Random,
    described,
    entries_of,
    is_array,
    is_number,
    with_entries,
)

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitXor: "xor"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, MemoryError)
_OPPOSITES = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_PRODUCTS = (operator.matmul, np.matmul, np.dot, np.einsum, np.tensordot)
_LARGEST_CONCRETE = 1 << 20


def is_traced(value: Any) -> bool:
    return isinstance(value, Traced)


def as_bool(condition: Node) -> Any:
    return (
        bool(condition.detail)
        if condition.kind == "constant"
        else Traced.of(condition, kind="python")
    )


def _nowhere(*_: Any) -> NoReturn:
    raise AssertionError("Python's own syntax rules this out")


class Exits(NamedTuple):
    on_return: Callable[[Any], NoReturn] = _nowhere
    on_break: Callable[[], NoReturn] = _nowhere
    on_continue: Callable[[], NoReturn] = _nowhere


class Operations(Paths, abc.ABC):
    def __init__(self, survey: Survey, checks: g.Checks, where: Where) -> None:
        super().__init__(survey.knowledge, checks, where)
        self.exits = Exits()
        self.returns: list[tuple[Where, int, Any]] = []  # Each with the depth of its call.
        self.stand_ins = StandIns(survey, self)
        self.assignments = collections.defaultdict[tuple[int, Any], list[tuple[Where, Any]]](list)
        self.unrollable: frozenset[int] = frozenset()  # Of the loops around the statement at hand.

    @abc.abstractmethod
    def call(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> Any: ...

    @abc.abstractmethod
    def listed(self, value: Any) -> list[Any]: ...

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Of Python, of NumPy, or a rule."""
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                result = function(*args, **kwargs)
        except _ERRORS as error:
            raise RefusalError(f"this raises {type(error).__name__}: {error}") from error
        finally:
            self.spend(OPERATION * self.aliases.pass_on_writes())
        return self._adopted(result)

    def run_rule(self, function: Any, *args: Any) -> Any:
        prepared = [self.prepared(each) for each in args]
        self.spend_on(function, prepared)
        return self.run(call, function, prepared)

    def spend_on(self, function: Any, args: Sequence[Any]) -> None:
        """A large product counts for many, since each unrolled one keeps a copy of its matrix."""
        self.spend(OPERATION)
        if any(function is each for each in _PRODUCTS):
            self.operations += max((x.size for x in args if is_array(x)), default=0) // 1024

    def _adopted(self, value: Any) -> Any:
        if is_supported(value):
            return as_traced(value)
        is_new = type(value) in CONTAINERS and not self.heap.knows(value)
        if (is_new or isinstance(value, tuple)) and (entries := entries_of(value)):
            adopted = {key: self._adopted(each) for key, each in entries.items()}
            if any(adopted[key] is not each for key, each in entries.items()):
                value = with_entries(value, adopted)
        return self.heap.register(value) if is_new else value

    def prepared(self, value: Any) -> Any:
        """As a rule takes it."""
        value = self.settled(value)
        if isinstance(value, Items | Generator) or type(value) in (collections.deque, range):
            require(
                not isinstance(value, range) or len(value) <= 16 * _LARGEST_CONCRETE,
                "this range is too long",
            )
            value = self.listed(value)
        if isinstance(value, tuple | list):
            return (list if isinstance(value, list) else tuple)(map(self.prepared, value))
        if isinstance(value, Closure | Bound | Member) or (
            isinstance(value, types.FunctionType) and not is_library(value)
        ):
            return lambda *args, **kwargs: self.prepared(
                self.call(value, self._adopted(args), kwargs)
            )
        require(not isinstance(value, Instance | Random), f"{described(value)} is no array")
        return plain_number(value)

    def special(self, value: Any, name: str) -> Any:
        """The method of an operator, if the user's class has one."""
        cls = value.cls if isinstance(value, Instance) else type(value)
        if isinstance(value, Instance) or (isinstance(value, tuple) and cls is not tuple):
            found = class_member(cls, f"__{name}__", None)
            if isinstance(found, types.FunctionType) and not is_library(found):
                return Bound(found, value)
        return None

    def truth(self, value: Any) -> Node:
        if isinstance(value := self.narrowed(value), Either):
            value = self.over([value], lambda each: as_bool(self.truth(each)))
        if method := self.special(value, "bool") or self.special(value, "len"):
            return self.truth(self.call(method, ()))
        if isinstance(value, Items) and value.cursor is None:
            return self.truth(value.count)
        if not is_traced(value):
            return TRUE if self.run(bool, value) else FALSE
        if not (type(value) is Traced and value.dtype == g.BOOL and not value.shape):
            value = self.run_rule(bool, value)
        node: Node = as_traced(value).node
        return node if (known := g.known(node)) is None else TRUE if known else FALSE

    def operate(self, name: str, *operands: Any) -> Any:
        """`name` is that of a function in `operator`."""
        return self.over(operands, functools.partial(self._operate, name))

    def _operate(self, name: str, *operands: Any) -> Any:
        function, name = getattr(operator, name), name.rstrip("_")
        plain = name[1:] if name[0] == "i" and operands[1:] else name
        mirrored = _OPPOSITES.get(plain, f"r{plain}")
        tries = [(name, operands), (plain, operands), (mirrored, operands[::-1])]
        left, right = type_seen(operands[0]), type_seen(operands[-1])
        if left is not right and issubclass(right, left):  # A subclass is asked first.
            tries.insert(int(name != plain), tries.pop())
        for each, (first, *rest) in tries if operands[1:] else tries[:1]:
            method = self.special(first, each)
            if method and (result := self.call(method, rest)) is not NotImplemented:
                return result
        a, b = operands[0], operands[-1]
        if any(isinstance(each, Instance) for each in operands):
            require(
                name in ("eq", "ne") and not any(map(_compares_by_value, operands)),
                f"`{name}` cannot be compiled for {' and '.join(map(described, operands))}",
            )
        elif name in ("eq", "ne") and isinstance(a, tuple | list) and type(a) is type(b):
            same = self._are_equal(a, b)
            return as_bool(same if name == "eq" else negation(same))
        elif name in _OPPOSITES and isinstance(a, tuple | list) and type(a) is type(b):
            return self._compare_in_order(name, a, b)
        if type(a) in CONTAINERS and name != plain:
            self.change(a)
            b = self.listed(b) if name == "iadd" else fixed(b, "the length of a list")
            return self.run(function, a, b)
        is_repeat = plain == "mul" and not any(map(is_array, operands))
        if is_repeat and any(isinstance(each, tuple | list | str) for each in operands):
            operands = tuple(fixed(x, "a length") if is_traced(x) else x for x in operands)
        elif name in ("eq", "ne") and (_never_equal(a, b) or _never_equal(b, a)):
            return name == "ne"
        require(
            name == plain or is_traced(a) or not hasattr(a, f"__{name}__"),
            f"{described(a)} is a constant, which cannot be changed in place; use an array",
        )
        if any(type(each) is Traced and each.kind != "python" for each in operands):
            # To NumPy, an IntEnum is not weakly typed as an int is.
            operands = tuple(x if plain_number(x) is x else np.int64(x) for x in operands)
        has_numpy = any(isinstance(each, np.generic) for each in operands)
        if any(map(is_traced, operands)) or (has_numpy and has_traced(operands)):
            return self.run_rule(function, *operands)
        _require_modest(plain, operands[0], operands[-1])
        return self.run(function, *operands)

    def _are_equal(self, a: Sequence[Any], b: Sequence[Any]) -> Node:
        if len(a) != len(b):
            return FALSE
        return all_of(*(self._is_or_equals(*pair) for pair in zip(a, b, strict=True)))

    def _compare_in_order(self, name: str, a: Sequence[Any], b: Sequence[Any]) -> Any:
        if not a or not b:
            return getattr(operator, name)(len(a), len(b))
        return self.branch(
            self._is_or_equals(a[0], b[0]),
            lambda: self._compare_in_order(name, a[1:], b[1:]),
            lambda: self.operate(name, a[0], b[0]),
        )

    def _is_or_equals(self, a: Any, b: Any) -> Node:
        return TRUE if a is b else self.truth(self.operate("eq", a, b))

    def is_identical(self, a: Any, b: Any) -> Any:
        for one, other in ((a, b), (b, a)):
            if isinstance(one := self.narrowed(one), Either) and not is_traced(other):
                tests = [(x, self.truth(self.is_identical(each, other))) for x, each in one.options]
                return as_bool(any_of(*(all_of(*pair) for pair in tests)))
        return self.over([a, b], self._is_identical)

    def _is_identical(self, a: Any, b: Any) -> Any:
        for one, other in ((a, b), (b, a)):
            if isinstance(one, Traced) and one.kind == "scalar" and one.dtype == g.BOOL:
                require(
                    not isinstance(other, bool | np.bool_),
                    "`is` cannot be followed for a NumPy bool; test it alone, or with `not`",
                )
            if isinstance(one, Traced) and one.kind == "python":
                is_flag = isinstance(other, bool) and one.dtype == g.BOOL
                if is_flag or (isinstance(other, enum.Enum) and is_number(other)):
                    return self.operate("eq", one, other)
        if a is not b and is_traced(a) and is_traced(b):
            self.knowledge.plan.compares_arrays = True
            are_apart = is_array(a) and is_array(b) and not self.aliases.may_share(a, b)
            require(are_apart, "`is` cannot be followed for these; compare with `==`")
        return a is b

    def contains(self, container: Any, item: Any) -> Any:
        if method := self.special(container, "contains"):
            return as_bool(self.truth(self.call(method, [item])))
        if is_traced(container):
            return self.run_rule(operator.contains, container, item)
        if isinstance(container, range) and container.step == 1 and is_traced(item):
            tests = [("ge", item, container.start), ("lt", item, container.stop)]
            tests.append(("eq", self.operate("mod", item, 1), 0))
            return as_bool(all_of(*(self.truth(self.operate(*each)) for each in tests)))
        if isinstance(container, str | range | dict | set | frozenset) and not has_traced(item):
            return self.run(operator.contains, container, item)
        members = container if isinstance(container, set | frozenset) else self.listed(container)
        return as_bool(any_of(*(self._is_or_equals(item, each) for each in members)))

    def change(self, holder: Any, key: Any = None, value: Any = None) -> None:
        """Comes before a change that the user's code asks for."""
        self.heap.touch(holder)
        self.assignments[id(holder), key].append((self.where, value))


def type_seen(value: Any) -> type:
    """What `type` gives in NumPy."""
    if isinstance(value, Traced):
        return value.python_type
    if isinstance(value, Instance):
        return value.cls
    if isinstance(value, Closure | Bound | Member):
        return types.FunctionType
    return np.random.Generator if isinstance(value, Random) else type(value)


def _compares_by_value(value: Any) -> bool:
    return isinstance(value, Instance) and (
        dataclasses.is_dataclass(value.cls)
        or class_member(value.cls, "__eq__", None) is not object.__eq__
    )


def _never_equal(a: Any, b: Any) -> bool:
    return is_traced(a) and is_number(a) and (b is None or isinstance(b, str))


def _require_modest(name: str, a: Any, b: Any) -> None:
    size = 0
    if isinstance(a, int) and isinstance(b, int):
        bits = a.bit_length()
        size = {"pow": (bits - 1) * b, "lshift": b, "mul": bits + b.bit_length()}.get(name, 0)
    elif name in ("mul", "add"):
        sizes = [len(x) if isinstance(x, tuple | list | str) else None for x in (a, b)]
        counts = [x for x in (a, b) if isinstance(x, int | np.integer)]
        size = sum(filter(None, sizes)) * (int(counts[0]) if counts else 1)
    require(size <= _LARGEST_CONCRETE, "this value is too large for Python; use an array")
