"""Operators, attributes and subscripts, on every kind of value."""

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
from .merging import parts_of, plain_number, type_of
from .paths import OPERATION, Paths
from .standins import StandIns
from .survey import Survey, is_supported
from .values import (
    CONTAINERS,
    UNBOUND,
    Bound,
    Closure,
    Either,
    Generator,
    Instance,
    Items,
    Member,
    Random,
    Super,
    described,
    entries_of,
    is_array,
    is_number,
    is_same,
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
            self.aliases.pass_on_writes()
        return self._adopted(result)

    def run_rule(self, function: Any, *args: Any) -> Any:
        self.spend(OPERATION)
        return self.run(call, function, [self.prepared(each) for each in args])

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
        if type(a) in CONTAINERS and name != plain:
            self.change(a)
            b = self.listed(b) if name == "iadd" else fixed(b, "the length of a list")
            return self.run(function, a, b)
        is_repeat = plain == "mul" and not any(map(is_array, operands))
        if is_repeat and any(isinstance(each, tuple | list | str) for each in operands):
            operands = tuple(fixed(x, "a length") if is_traced(x) else x for x in operands)
        elif name in ("eq", "ne") and (_never_equal(a, b) or _never_equal(b, a)):
            return name == "ne"
        has_numpy = any(isinstance(each, np.generic) for each in operands)
        if any(map(is_traced, operands)) or (has_numpy and has_traced(operands)):
            return self.run_rule(function, *operands)
        _require_modest(plain, operands[0], operands[-1])
        return self.run(function, *operands)

    def _are_equal(self, a: Sequence[Any], b: Sequence[Any]) -> Node:
        if len(a) != len(b):
            return FALSE
        return all_of(*(self._is_or_equals(*pair) for pair in zip(a, b, strict=True)))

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
            if isinstance(one, Traced) and one.kind == "python":
                is_flag = isinstance(other, bool) and one.dtype == g.BOOL
                if is_flag or (isinstance(other, enum.Enum) and is_number(other)):
                    return self.operate("eq", one, other)
        if a is not b and is_traced(a) and is_traced(b):
            are_apart = is_array(a) and is_array(b) and not self.aliases.may_share(a, b)
            require(are_apart, "`is` cannot be followed for these; compare with `==`")
        return a is b or (isinstance(a, Bound) and is_same(a, b))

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

    def attribute(self, owner: Any, name: str, default: Any = UNBOUND) -> Any:
        return self.over([owner], lambda each: self._attribute(each, name, default))

    def _attribute(self, owner: Any, name: str, default: Any) -> Any:
        if isinstance(owner, Super):
            cls = owner.receiver if isinstance(owner.receiver, type) else type_seen(owner.receiver)
            found = class_member(cls, name, UNBOUND, owner.after)
            require(found is not UNBOUND, f"no base of {cls.__name__} has `{name}`")
            return self._member(found, owner.receiver, cls, name)
        if isinstance(owner, Instance):
            return self._of_instance(owner, name, default)
        if isinstance(owner, Random):
            return Member(owner, name)
        cls = type_seen(owner)
        if isinstance(owner, tuple | enum.Enum) and not is_library(cls):
            found = class_member(cls, name, None)
            if isinstance(found, types.FunctionType | property) and name[0] != "_":
                return self._member(found, owner, cls, name)
        if default is not UNBOUND and not hasattr(cls if is_traced(owner) else owner, name):
            return default
        if is_traced(owner):
            if isinstance(owner, Traced) and callable(getattr(cls, name, None)):
                return Member(owner, name)
            self.spend(OPERATION)
            found = self.run(getattr, owner, name)
            return Member(owner, name) if callable(found) else found
        if isinstance(owner, (tuple, *CONTAINERS)):
            found = self.run(getattr, owner, name)
            is_method = isinstance(found, types.BuiltinMethodType | types.MethodType)
            return Member(owner, name) if is_method and found.__self__ is owner else found
        require(
            not isinstance(owner, Closure | Bound | Member | Items | Generator),
            f"`{name}` of {described(owner)} cannot be compiled",
        )
        require(hasattr(owner, name), f"{_shown(owner)} has no attribute `{name}`")
        return self.stand_ins.outside(getattr(owner, name), name)

    def _of_instance(self, owner: Instance, name: str, default: Any) -> Any:
        found = class_member(owner.cls, name, UNBOUND)
        if isinstance(found, types.MemberDescriptorType):
            found = UNBOUND
        if name == "__class__":
            return owner.cls
        if name in owner.attributes and not hasattr(type(found), "__set__"):
            value = owner.attributes[name]
            if isinstance(value, Either) and (found is not UNBOUND or default is not UNBOUND):
                other = default if found is UNBOUND else self._member(found, owner, owner.cls, name)
                value = self.merged([(x, other if y is UNBOUND else y) for x, y in value.options])
            return value
        if found is not UNBOUND:
            return self._member(found, owner, owner.cls, name)
        if method := self.special(owner, "getattr"):
            return self.call(method, [name])
        require(
            default is not UNBOUND,
            f"{owner.cls.__name__} has no attribute `{name}`; give it a value in `__init__`",
        )
        return default

    def _member(self, found: Any, owner: Any, cls: type, name: str) -> Any:
        if isinstance(found, types.FunctionType | types.WrapperDescriptorType) or (
            callable(found) and hasattr(found, "cache_info")
        ):
            return found if isinstance(owner, type) else Bound(found, owner)
        if isinstance(found, staticmethod):
            return found.__func__
        if isinstance(found, classmethod):
            return Bound(found.__func__, cls)
        if isinstance(found, property):
            return self.call(found.fget, [owner])
        require(
            not hasattr(type(found), "__get__"),
            f"`{name}` is a {type(found).__name__}, which cannot be compiled; use a `property`, "
            "or work it out in `__init__`",
        )
        return self.stand_ins.outside(found, name)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, Either):
            self.over([owner], lambda each: self.set_attribute(each, name, value))
        elif method := self.special(owner, "setattr"):
            parameters = getattr(owner.cls, "__dataclass_params__", None)
            require(not getattr(parameters, "frozen", False), "a frozen dataclass cannot change")
            self.call(method, [name, value])
        else:
            self.set_plainly(owner, name, value)

    def set_plainly(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, Traced) and name in ("real", "imag", "flat"):
            self.run(setattr, owner, name, self.prepared(value))
            return
        require(not is_traced(owner), f"an array's `{name}` cannot be assigned; make a new array")
        require(
            isinstance(owner, Instance),
            f"this changes {_shown(owner)}, which the object does not own; make `{name}` an "
            "attribute in `__init__`, and assign to it through `self`",
        )
        found = class_member(owner.cls, name, None)
        if isinstance(found, property):
            require(found.fset, f"the property `{name}` has no setter")
            self.call(found.fset, [owner, value])
            return
        require(
            isinstance(found, types.MemberDescriptorType) or not hasattr(type(found), "__set__"),
            f"`{name}` is a {type(found).__name__}, which cannot be compiled; use a `property`",
        )
        self.change(owner.attributes, name, value)
        owner.attributes[name] = value

    def item(self, container: Any, key: Any) -> Any:
        return self.over([container, key], self._item)

    def _item(self, container: Any, key: Any) -> Any:
        if method := self.special(container, "getitem"):
            return self.call(method, [key])
        if is_traced(container) or container is np.r_ or container is np.c_:
            return self.run_rule(operator.getitem, container, key)
        if isinstance(container, Items) and container.cursor is None:
            container = self.listed(container)
        require(not isinstance(container, Instance), f"{described(container)} has no items")
        if self._is_open(container, key):
            return self._choose(container, key)
        key = self.concrete_key(key)
        require(
            not isinstance(container, dict) or self.run(operator.contains, container, key),
            f"this raises KeyError: {key!r}; give the dict all of its keys in `__init__`",
        )
        if isinstance(container, (tuple, *CONTAINERS)):
            return self.run(operator.getitem, container, key)
        return self.stand_ins.outside(self.run(operator.getitem, container, key))

    def concrete_key(self, key: Any) -> Any:
        return fixed(self.prepared(key), "this index or key") if _has_traced_part(key) else key

    def _is_open(self, container: Any, key: Any) -> bool:
        """Whether only the run tells which entry is meant."""
        is_table = entries_of(container) is not None or isinstance(container, range)
        return is_table and is_traced(key) and is_number(key) and not self.can_fix(key)

    def _conditions_for(self, container: Any, key: Traced) -> dict[Any, Node]:
        require(not key.node.loops & self.unrollable, "this index needs the loop to be unrolled")
        if isinstance(container, dict):
            tests = {each: self.truth(self.operate("eq", key, each)) for each in container}
            self.branch(
                any_of(*tests.values()), lambda: None, lambda: self.fail("a key is missing")
            )
            return tests
        require(key.dtype.kind in "biu", f"an index must be an integer, not {key!r}")
        index = g.checked_index(g.cast(key.node, g.INT64), len(container), wraps=True)
        return {n: g.apply("equal", index, n) for n in range(len(container))}

    def _choose(self, container: Any, key: Traced) -> Any:
        values = [] if isinstance(container, dict) else self.listed(container)
        found, *others = {type_of(each) if is_number(each) else None for each in values} or [None]
        if found and not others and key.dtype.kind in "iu":
            element = self.run_rule(
                operator.getitem, self.run(as_traced, self.prepared(values)), key
            )
            return Traced.of(*parts_of(element, found.dtype), kind=found.kind)
        conditions = self._conditions_for(container, key)
        self.spend(OPERATION * len(conditions))
        return self.merged([(each, container[own]) for own, each in conditions.items()])

    def set_item(self, container: Any, key: Any, value: Any) -> None:
        self.over([container, key], functools.partial(self._set_item, value=value))

    def _set_item(self, container: Any, key: Any, value: Any) -> None:
        if method := self.special(container, "setitem"):
            self.call(method, [key, value])
        elif is_traced(container):
            self.over([value], functools.partial(self.run_rule, operator.setitem, container, key))
        elif type(container) not in CONTAINERS:
            raise RefusalError(f"the items of {described(container)} cannot be assigned")
        elif self._is_open(container, key):
            for own, each in self._conditions_for(container, key).items():
                self.spend(OPERATION)
                either = self.merged([(each, value), (negation(each), container[own])])
                self._set_item(container, own, either)
        else:
            key = self.concrete_key(key)
            value = self.listed(value) if isinstance(key, slice) else value
            self.change(container, None if isinstance(key, slice) else key, value)
            self.change(container, None, container)
            self.run(operator.setitem, container, key, value)

    def delete_item(self, container: Any, key: Any) -> None:
        require(
            type(container) in CONTAINERS, f"nothing can be deleted from {described(container)}"
        )
        self.change(container)
        self.run(operator.delitem, container, self.concrete_key(key))


def type_seen(value: Any) -> type:
    """What `type` gives in NumPy."""
    if isinstance(value, Traced):
        return value.python_type
    if isinstance(value, Instance):
        return value.cls
    if isinstance(value, Closure | Bound | Member):
        return types.FunctionType
    return np.random.Generator if isinstance(value, Random) else type(value)


def _shown(owner: Any) -> str:
    has_name = isinstance(owner, type | types.ModuleType | types.FunctionType)
    return f"`{owner.__name__}`" if has_name else described(owner)


def _compares_by_value(value: Any) -> bool:
    return isinstance(value, Instance) and (
        dataclasses.is_dataclass(value.cls)
        or class_member(value.cls, "__eq__", None) is not object.__eq__
    )


def _never_equal(a: Any, b: Any) -> bool:
    return is_traced(a) and is_number(a) and (b is None or isinstance(b, str))


def _has_traced_part(key: Any) -> bool:
    return has_traced((key.start, key.stop, key.step) if isinstance(key, slice) else key)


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
