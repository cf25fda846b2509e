"""Assignments. A name for an array is a reference, and assigning to a field replaces its array.

A field is one piece of memory here, so replacing it is a copy into that. Whatever still refers to
the old array is moved to a copy of it first.
"""

import abc
import ast
import functools
from typing import Any

from ..._core.code import require
from ..._core.types import DType, cpp_type
from . import places
from .body import Body, Deferred, Unusable
from .calls import MAX_ARRAY_BYTES, Calls
from .doubles import Fields, is_in
from .lines import Indented
from .source import Source
from .spread import Guard
from .values import NEW_ARRAY, UNKNOWN, Expr, Items, constant


class Assignments(Calls):
    def __init__(self, source: Source, body: Body, guard: Guard) -> None:
        super().__init__(source, body, guard)
        self.declared: dict[tuple[str, DType], str] = {}
        self.loop_depth = 0

    @property
    @abc.abstractmethod
    def may_differ(self) -> bool:
        """Whether threads may have come by different ways."""

    def settle(self, value: Expr) -> Expr:
        """Works it out now, so that it can be used several times and after other things change."""
        if isinstance(value.known, Items):
            return Expr(known=Items(map(self.settle, value.known)))
        if value.dtype is None or value.known is not UNKNOWN:
            self.lines += [f"{value.code};"] * value.effects
            return value.but(effects=False)
        name = self.body.fresh("value")
        if value.root == NEW_ARRAY:
            self.lines.append(value.code.format(name))
            self.body.arrays.append(name)
            self.team.new_array(name, is_shared=not value.varying)
            return value.but(code=name, root="array" if value.varying else "shared", path=(name,))
        self.lines.append(
            f"{cpp_type(value.dtype) if value.is_number else 'auto&'} {name} = {value.code};"
        )
        return value.but(code=name, effects=False, root="" if value.is_number else value.root)

    def read(self, element: Expr) -> Expr:
        return self.team.read(element) if element.is_number else element

    def assign(self, target: ast.expr, value: Expr) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            items, shape = (value := self.settle(value)).known, places.shape_of(value)
            if shape and shape[0].known == len(target.elts):
                elements = (places.element(value, [constant(n)]) for n in range(shape[0].known))
                items = self.settle(Expr(known=Items(map(self.read, elements)))).known
            require(
                isinstance(items, Items) and len(items) == len(target.elts),
                f"this needs a tuple of {len(target.elts)} values, not {value}",
            )
            if not self._permute(target.elts, items):
                # As variables, they move along if an earlier target replaces what they refer to.
                names = [self.body.fresh("item") + " " for _ in items]
                self.variables |= zip(names, items, strict=True)
                for part, name in zip(target.elts, names, strict=True):
                    item = self.variables.pop(name)
                    self.assign(
                        part, item.known.take() if isinstance(item.known, Deferred) else item
                    )
        else:
            place = self.place(target)
            if place.effects or value.effects or not place.is_number:
                value = self.settle(value)
            is_field = _names_a_field(target) and not (place.indices or place.is_number)
            if is_field and place.root and not value.is_number:
                self._replace(place, value)
            else:
                self.write(place, value)

    def write(self, place: Expr, value: Expr, *, is_increment: bool = False) -> None:
        """In place."""
        self._store(place, value, is_increment)
        self.add(self.body.doubles.write(place.path))

    def _store(self, place: Expr, value: Expr, is_increment: bool = False) -> None:
        self.check_write(place)
        place = self.settle(place) if place.effects and not place.is_number else place
        self.body.acts += 1
        self.team.write(
            place, value if value.is_number else self.team.read(value), is_increment=is_increment
        )
        self.lines += places.store(place, value, self.body.fresh)

    def check_write(self, place: Expr) -> None:
        require(
            place.root and not place.readonly,
            f"this {place} is read-only; copy it to a local array",
        )
        require(
            place.root != "state" or not self.body.has_team or place.varying or self.may_differ,
            "every thread would make this write to `state`; put it under `if ctx.leader():`, or "
            "use ctx.atomic_add or a reduction",
        )

    def bind(self, name: str, value: Expr) -> None:
        old = self.variables.get(name)
        require(
            not (old and old.code == name and old.root not in ("", "request")),
            f"assigning to `{name}` itself changes nothing; assign to its parts, or use `return`",
        )
        require(
            value.code or not value.is_number,
            f"{value.known} is too large for an int; use np.uint64()",
        )
        if not value.is_number:
            self.variables[name] = self.settle(value)
            return
        variable = self.variable(name, value.type)
        self.lines.append(f"{variable} = {value.code};")
        varying = value.varying or self.may_differ
        self.variables[name] = value.but(code=variable, varying=varying, effects=False, root="")

    def variable(self, name: str, dtype: DType) -> str:
        if (name, dtype) not in self.declared:
            self.declared[name, dtype] = self.body.fresh(name)
        return self.declared[name, dtype]

    def augment(self, node: ast.AugAssign) -> None:
        place = self.value(node.target)
        if isinstance(node.target, ast.Name):
            self.bind(node.target.id, self.operate(node.op, place, self.value(node.value)))
            return
        self.in_hand.append(place.but(dtype=None))  # It is written after the value is worked out.
        value = self.value(node.value)
        if place.effects or value.effects:
            self.lines.append(f"auto& {(name := self.body.fresh('place'))} = {place.code};")
            place = place.but(code=name, effects=False)
        is_increment = isinstance(node.op, ast.Add | ast.Sub | ast.Mult)
        self.write(place, self.operate(node.op, place, value), is_increment=is_increment)

    def _replace(self, place: Expr, value: Expr) -> None:
        if (value.path, value.indices) == (place.path, ()) and value.root:
            return
        value = self.detach(place, value)
        self.body.replaced.append(place.path)
        self._store(place, value)
        source = value.path if value.root and not value.readonly else None
        is_sure = not isinstance(self.lines, Indented)
        self.body.doubles.replace(place.path, source, self.where(), self.lines, is_sure=is_sure)

    def detach(self, place: Expr, value: Expr) -> Expr:
        """Before a field is replaced by `value`. Returns that, since it too may refer to it."""
        gap: list[Any] = []
        self.add(gap)
        name, field = self.body.fresh("kept"), ".".join(place.path)

        def kept(old: Expr) -> Expr:
            if isinstance(old.known, Items):
                return old.but(known=Items(map(kept, old.known)))
            if not refers_to(old, place.path):
                return old
            require(
                place.type.itemsize <= MAX_ARRAY_BYTES,
                f"the old `{field}` is still needed after it has been replaced, and a copy would "
                f"take over {MAX_ARRAY_BYTES:,} bytes; use it first, or keep it in another field",
            )
            outer, self.lines = self.lines, gap
            if not gap:
                self.team.read(place)
                self.add(f"rk::py::Kept {name}({place.code});")
            self.add(
                f"auto& {(code := self.body.fresh('old'))} = {name}.of({old.code}, {place.code});"
            )
            self.lines = outer
            return old.but(code=code, root="array", path=(name, *old.path[len(place.path) :]))

        reason = f"refers to `{field}`, which is replaced inside an `if` or a loop; copy it first"
        for variable, old in self.variables.items():
            if not refers_to(old, place.path):
                continue
            if isinstance(old.known, Items):
                self.variables[variable] = kept(old)
            else:
                take = functools.cache(functools.partial(kept, old))
                self.variables[variable] = Expr(known=Deferred(take, Unusable(reason)))
        return kept(value)

    def _permute(self, targets: list[ast.expr], items: Items) -> bool:
        """Exchanges fields that are too large to keep a copy of. False if this is anything else."""
        is_large = all(item.dtype and item.dtype.itemsize > MAX_ARRAY_BYTES for item in items)
        if not is_large or not all(_names_a_field(target) for target in targets):
            return False
        fields = [self.place(target) for target in targets]
        order = [(field.path, field.indices) for field in fields]
        wanted = [(item.path, item.indices) for item in items]
        is_alike = all(field.dtype == fields[0].dtype and not field.indices for field in fields)
        if not is_alike or len(set(order)) < len(order) or set(order) != set(wanted):
            return False
        for field, item in zip(fields, items, strict=True):
            self.check_write(field)
            self.team.write(field, self.team.read(item))
            self.detach(field, Expr())
            self.body.replaced.append(field.path)
        for to, source in enumerate(wanted):
            if (at := order.index(source)) != to:
                self.add(f"rk::py::swap({fields[to].code}, {fields[at].code});")
                order[to], order[at] = order[at], order[to]
        return True


def refers_to(value: Expr, path: Fields) -> bool:
    """Whether it is, or holds, a reference to that field or to a part of it."""
    if isinstance(value.known, Items):
        return any(refers_to(item, path) for item in value.known)
    return (
        bool(value.root)
        and not value.is_number
        and is_in(value.path, path)
        and value.code not in path[:1]
    )


def _names_a_field(target: ast.expr) -> bool:
    if isinstance(target, ast.Subscript):
        return isinstance(target.slice, ast.Constant) and isinstance(target.slice.value, str)
    return isinstance(target, ast.Attribute)
