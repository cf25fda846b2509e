"""Attributes and subscripts, of every kind of value."""

import enum
import functools
import operator
import types
from typing import Any

import numpy as np

from ....._core.code import RefusalError, require
from .... import graph as g
from ....graph import Node
from ..rules.indexing import clipped_item
from ..traced import Traced, as_traced, fixed, has_traced
from .conditions import any_of, negation
from .foreign import class_member, is_library
from .merging import parts_of, type_of
from .operations import Operations, is_traced, type_seen
from .paths import OPERATION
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
    is_number,
)


class Members(Operations):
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
            function = found.fget if isinstance(found, property) else found
            if isinstance(function, types.FunctionType) and not is_library(function):
                return self._member(found, owner, cls, name)
        if default is not UNBOUND and not hasattr(cls if is_traced(owner) else owner, name):
            return default
        if is_traced(owner):
            if name == "value" and cls is int:  # It stands for members of an IntEnum.
                return owner
            if isinstance(owner, Traced) and callable(getattr(cls, name, None)):
                return Member(owner, name)
            self.spend(OPERATION)
            found = self.run(getattr, owner, name)
            return Member(owner, name) if callable(found) else found
        if isinstance(owner, tuple) or cls in CONTAINERS:
            found = self.run(getattr, owner, name)
            is_method = isinstance(found, types.BuiltinMethodType | types.MethodType)
            return Member(owner, name) if is_method and found.__self__ is owner else found
        require(
            not isinstance(owner, Closure | Bound | Member | Items | Generator),
            f"`{name}` of {described(owner)} cannot be compiled",
        )
        found = class_member(cls, name, None)
        require(
            not isinstance(found, property) or is_library(found.fget),
            f"the property `{name}` cannot be followed, since {cls.__name__} has a base class from "
            "a library; read it in `__init__`",
        )
        require(self.run(hasattr, owner, name), f"{_shown(owner)} has no attribute `{name}`")
        return self.stand_ins.outside(getattr(owner, name), name)

    def _of_instance(self, owner: Instance, name: str, default: Any) -> Any:
        require(
            not self.special(owner, "getattribute"),
            f"{owner.cls.__name__} has a `__getattribute__`, which cannot be compiled; use a "
            "`property`",
        )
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

    def item_to_reduce(self, container: Any, key: Any) -> Any:
        """As `item`, but a slice that moves may be cut short by an end."""
        if type(container) is not Traced or not _has_moving_slice(key):
            return self.item(container, key)
        self.spend(OPERATION)
        return self.run(clipped_item, container, self.prepared(key))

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
        if isinstance(container, tuple) or type(container) in CONTAINERS:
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


def _shown(owner: Any) -> str:
    has_name = isinstance(owner, type | types.ModuleType | types.FunctionType)
    return f"`{owner.__name__}`" if has_name else described(owner)


def _has_moving_slice(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return any(isinstance(each, slice) and _has_traced_part(each) for each in parts)


def _has_traced_part(key: Any) -> bool:
    return has_traced((key.start, key.stop, key.step) if isinstance(key, slice) else key)
