"""Statements, and the types that variables have as control flows.

A name has a C++ variable for each type that it takes. Where paths meet, each converts its own.
"""

import abc
import ast
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..._core.code import require
from ..._core.types import DType, cpp_type
from . import places
from .calls import Calls
from .expressions import Body, Unusable, unsupported
from .source import Source
from .values import (
    INT,
    NEW_ARRAY,
    UNKNOWN,
    Expr,
    Items,
    Special,
    constant,
    convert,
    count,
    join,
)


class Indented(list[Any]):
    """Lines that are indented. A plain list among lines is a gap that is filled in later."""


class Path(NamedTuple):
    """Where control leaves for a meeting of paths."""

    variables: dict[str, Expr]
    gap: list[str]


class Statements(Calls):
    def __init__(self, source: Source, body: Body, *, is_guarded: bool) -> None:
        super().__init__(source, body)
        self.lines: list[Any] = []
        self.declared: dict[tuple[str, DType], str] = {}
        self.is_guarded = is_guarded
        # Whether some threads may have returned, or skipped the rest of a loop that this is in.
        self._has_returned = self._has_skipped = False
        self._exits: list[list[Path]] = []  # For each loop that this is in.

    @abc.abstractmethod
    def give_back(self, value: Expr | None) -> None:
        """A return statement."""

    def run(self, statements: Iterable[ast.stmt]) -> bool:
        """Whether control can reach their end."""
        for node in statements:
            self.lines.append(f"// {os.path.basename(self.source.where(node))}")
            with self.source.blaming(node):
                if not self._statement(node):
                    return False
        return True

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                if (value := self.value(node.value)).effects:
                    self.lines.append(f"{value.code};")
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                assert node.value
                self.assign(target, self.value(node.value))
            case ast.Assign():
                value = self.settle(self.value(node.value))
                for target in node.targets:
                    self.assign(target, value)
            case ast.AugAssign():
                self._augment(node)
            case ast.If():
                return self._branch(node)
            case ast.While() | ast.For():
                require(not node.orelse, "a loop cannot have `else`; set a flag before `break`")
                return self._while(node) if isinstance(node, ast.While) else self._for(node)
            case ast.Break() | ast.Continue():
                self._exits[-1].append(self._leave())
                self.lines.append("break;" if isinstance(node, ast.Break) else "continue;")
                self._has_skipped |= self.is_guarded
                return False
            case ast.Return():
                self.give_back(self.value(node.value) if node.value else None)
                self._has_returned |= self.may_differ
                return False
            case _:
                raise unsupported(node)
        return True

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
            return value.but(code=name, root="array" if value.varying else "shared")
        self.lines.append(
            f"{cpp_type(value.dtype) if value.is_number else 'auto&'} {name} = {value.code};"
        )
        return value.but(code=name, effects=False, root="" if value.is_number else value.root)

    def assign(self, target: ast.expr, value: Expr) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            items, shape = (value := self.settle(value)).known, places.shape_of(value)
            if shape and shape[0].known == len(target.elts):
                elements = (places.element(value, [constant(n)]) for n in range(shape[0].known))
                items = self.settle(Expr(known=Items(elements))).known
            require(
                isinstance(items, Items) and len(items) == len(target.elts),
                f"this needs a tuple of {len(target.elts)} values, not {value}",
            )
            for part, item in zip(target.elts, items, strict=True):
                self.assign(part, item)
        else:
            place = self.value(target)
            if place.effects or value.effects or not place.is_number:
                value = self.settle(value)
            self.write(place, value)

    def write(self, place: Expr, value: Expr) -> None:
        self.check_write(place)
        place = self.settle(place) if place.effects and not place.is_number else place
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

    @property
    def may_differ(self) -> bool:
        """Whether threads may have come by different ways."""
        return self.is_guarded or self._has_returned or self._has_skipped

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
        variable = self._variable(name, value.type)
        self.lines.append(f"{variable} = {value.code};")
        varying = value.varying or self.may_differ
        self.variables[name] = value.but(code=variable, varying=varying, effects=False, root="")

    def _variable(self, name: str, dtype: DType) -> str:
        if (name, dtype) not in self.declared:
            self.declared[name, dtype] = self.body.fresh(name)
        return self.declared[name, dtype]

    def _augment(self, node: ast.AugAssign) -> None:
        place = self.value(node.target)
        if isinstance(node.target, ast.Name):
            self.bind(node.target.id, self.operate(node.op, place, self.value(node.value)))
            return
        value = self.value(node.value)
        if place.effects or value.effects:
            self.lines.append(f"auto& {(name := self.body.fresh('place'))} = {place.code};")
            place = place.but(code=name, effects=False)
        self.write(place, self.operate(node.op, place, value))

    def _leave(self) -> Path:
        gap: list[str] = []
        self.lines.append(gap)
        return Path(dict(self.variables), gap)

    def _nested(
        self, translate: Callable[[], bool], *, varying: bool
    ) -> tuple[Indented, list[Path]]:
        """A block, and the path out of its end if there is one."""
        outer = self.lines, self.is_guarded, self.variables
        self.lines = block = Indented()
        self.is_guarded, self.variables = self.is_guarded or varying, dict(self.variables)
        paths = [self._leave()] if translate() else []
        self.lines, self.is_guarded, self.variables = outer
        return block, paths

    def _meet(self, paths: list[Path], before: dict[str, Expr]) -> dict[str, Expr]:
        met = {}
        for name in dict.fromkeys(name for path in paths for name in path.variables):
            values = [path.variables[name] for path in paths if name in path.variables]
            if all(value is before.get(name) for value in values):
                met[name] = values[0]
            elif all(value.is_number and value.code for value in values):
                met[name] = self._joined(name, values)
            else:
                doubts = [value for value in values if isinstance(value.known, Unusable)]
                reason = "is given what is no number inside an `if` or a loop; move that out"
                met[name] = doubts[0] if doubts else Expr(known=Unusable(reason))
        return met

    def _joined(self, name: str, values: list[Expr]) -> Expr:
        common = values[0]
        for value in values:
            if not (joined := join(common, value)):
                reason = f"is {common} on one path and {value} on another; convert one of them"
                return Expr(known=Unusable(reason))
            common = joined
        return common.but(code=self._variable(name, common.type))

    def _convert(self, paths: list[Path], met: dict[str, Expr]) -> None:
        for path in paths:
            for name, value in path.variables.items():
                if (wanted := met[name]).is_number and wanted.code != value.code:
                    path.gap.append(f"{wanted.code} = {convert(value, wanted.type)};")

    def _branch(self, node: ast.If) -> bool:
        test = self.test(node.test)
        if test.known is not UNKNOWN:
            return self.run(node.body if test.known else node.orelse)
        yes, first = self._nested(lambda: self.run(node.body), varying=test.varying)
        no, second = self._nested(lambda: self.run(node.orelse), varying=test.varying)
        self.variables = self._meet(first + second, self.variables)
        self._convert(first + second, self.variables)
        has_else = any(line != [] for line in no)
        self.lines += [f"if ({test.code}) {{", yes, *["} else {", no] * has_else, "}"]
        return bool(first or second)

    def _loop(self, node: ast.While | ast.For, begin: Callable[[], str]) -> None:
        """Goes round until the variables' types settle. `begin` gives the loop's first line."""
        entry, before = self._leave(), self.variables
        assigned = {
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        head = before | {
            name: self._joined(name, [value])
            for name, value in before.items()
            if name in assigned and value.is_number and value.code
        }
        first_line, had_skipped = "", self._has_skipped

        def turn() -> bool:
            nonlocal first_line
            first_line = begin()
            return self.run(node.body)

        while True:
            self.variables = head
            self._exits.append([])
            block, paths = self._nested(turn, varying=False)
            paths += self._exits.pop()
            met = self._meet([Path(head, []), *paths], head)
            if all(
                name in head and (v is head[name] or v == head[name]) for name, v in met.items()
            ):
                break
            head = met
        self._has_skipped = had_skipped
        self._convert([entry, *paths], head)
        self.lines += [f"{first_line} {{", block, "}"]

    def _while(self, node: ast.While) -> bool:
        def begin() -> str:
            test = self.test(node.test)
            self.is_guarded |= test.varying
            return f"while ({test.code})"

        self._loop(node, begin)
        is_endless = isinstance(node.test, ast.Constant) and node.test.value
        return not is_endless or _breaks(node.body)

    def _for(self, node: ast.For) -> bool:
        was_in_share = self.body.is_in_share
        first_line, item = self._iterate(node.iter, self.body.fresh("k"))

        def begin() -> str:
            self.assign(node.target, item)
            return first_line

        self._loop(node, begin)
        self.body.is_in_share = was_in_share
        return True

    def _iterate(self, over: ast.expr, k: str) -> tuple[str, Expr]:
        callee = self.value(over.func).known if isinstance(over, ast.Call) else None
        is_share = isinstance(callee, Special) and callee == Special("ctx", "range")
        if callee is not range and not is_share:
            advice = "a loop goes over range(), ctx.range() or an array"
            require(callee not in (enumerate, zip, reversed), f"{advice}; index the arrays")
            array = self.settle(self.value(over))
            require(shape := places.shape_of(array), f"{advice}, not {array}")
            item = places.element(array, [count(k)])
            return f"for (long long {k} = 0; {k} < {shape[0].code}; ++{k})", item
        assert isinstance(over, ast.Call)
        require(
            1 <= len(over.args) <= (1 if is_share else 3) and not over.keywords,
            "ctx.range takes a count, and range up to three",
        )
        bounds = [self.settle(places.whole_number(self.value(arg), "a bound")) for arg in over.args]
        codes, varying = [convert(bound, INT) for bound in bounds], any(b.varying for b in bounds)
        if is_share:
            require(
                not self.body.is_in_share,
                "this is inside another loop over ctx.range, so most pairs of indices would go to "
                "no thread; use `range` here, or one loop over `ctx.range(rows * columns)`",
            )
            self.body.is_in_share = self.body.has_team
            known = bounds[0].known
            limit = str(int(known)) if known is not UNKNOWN and abs(known) < 2**30 else codes[0]
            return f"for (auto {k} : ctx.range({limit}))", count(k, varying=self.body.has_team)
        start, end = codes[:2] if len(codes) > 1 else ("0", codes[0])
        step = bounds[2] if len(bounds) == 3 else constant(1)
        by = convert(step, INT)
        require(step.known is UNKNOWN or step.known != 0, "a range's step cannot be zero")
        goes_on = f"({by} > 0 ? {k} < {end} : {by} < 0 && {k} > {end})"
        if step.known is not UNKNOWN:
            goes_on = f"{k} {'<' if step.known > 0 else '>'} {end}"
        natural = step.natural and (len(bounds) == 1 or bounds[0].natural)
        item = Expr(k, INT, weak=True, natural=natural, varying=varying)
        return f"for (long long {k} = {start}; {goes_on}; {k} += {by})", item


def _breaks(statements: list[ast.stmt]) -> bool:
    """Whether they can leave the loop that they are directly in."""
    return any(
        isinstance(node, ast.Break)
        or (isinstance(node, ast.If) and _breaks(node.body + node.orelse))
        for node in statements
    )
