"""The value of each kind of expression."""

import ast
import builtins
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ....._core.code import RefusalError, require
from ....graph import Node
from ..rules.patches import REDUCING_METHODS
from ..traced import fixed
from .builtins import BUILTINS
from .calls import Calls
from .conditions import FALSE, all_of, any_of, negation
from .operations import OPERATORS, as_bool
from .sources import Definition, names_bound_in
from .values import UNBOUND, Closure, Frame, Generator, Items, described

_REDUCING = REDUCING_METHODS.split()
_REDUCERS = [getattr(np, name) for name in (*_REDUCING, "median", "ptp", "count_nonzero")]


class Expressions(Calls):
    def builtin(self, function: Any) -> Callable[..., Any] | None:
        found = BUILTINS.get(function) if isinstance(function, Hashable) else None
        return found and functools.partial(found, self)

    def evaluate(self, node: ast.expr, *, may_grow: bool = False) -> Any:
        value = self._evaluate(node)
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
            return self.readable(value)
        return self.readable(value, _Quoted(node), may_grow=may_grow)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._look_up(name)
            case ast.Attribute(owner, name):
                return self.attribute(self.evaluate(owner, may_grow=name == "append"), name)
            case ast.Subscript(container, key):
                return self.item(self.evaluate(container), self.evaluate(key))
            case ast.Slice(lower, upper, step):
                return slice(*(x and self.settled(self.evaluate(x)) for x in (lower, upper, step)))
            case ast.BinOp(left, op, right):
                return self.operate(OPERATORS[type(op)], self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return as_bool(negation(self.test(operand)))
            case ast.UnaryOp(op, operand):
                return self.operate(OPERATORS[type(op)], self.evaluate(operand))
            case ast.BoolOp(op, operands):
                return self._first_deciding(operands, isinstance(op, ast.Or))
            case ast.Compare(left, ops, others):
                return self._compare(self.evaluate(left), ops, others)
            case ast.IfExp(test, yes, no):
                return self.branch(
                    self.test(test), lambda: self.evaluate(yes), lambda: self.evaluate(no)
                )
            case ast.Call(ast.Attribute(ast.Subscript() as x, name), [], []) if name in _REDUCING:
                return self.call(self.attribute(self._to_reduce(x), name), ())
            case ast.Call(function, args, keywords):
                callee = self.evaluate(function)
                match args, keywords:
                    case [ast.Subscript() as part], [] if any(callee is x for x in _REDUCERS):
                        return self.call(callee, [self._to_reduce(part)])
                return self.call(callee, self._spread(args), self._keywords(keywords))
            case ast.NamedExpr(ast.Name(name), source):
                value, frame = self.evaluate(source), self.frame
                while frame.is_comprehension and frame.parent:
                    frame = frame.parent
                self.bind(name, value, frame)
                return value
            case ast.Lambda():
                return self.closure(node)
            case ast.JoinedStr(parts):
                return "".join(self.evaluate(each) for each in parts)
            case ast.FormattedValue(source, conversion, style):
                value = fixed(self.prepared(self.evaluate(source)), "a value in a string")
                value = (
                    {"r": repr, "s": str, "a": ascii}[chr(conversion)](value)
                    if conversion > 0
                    else value
                )
                return self.run(format, value, self.evaluate(style) if style else "")
        return self.heap.register(self._display(node))

    def _to_reduce(self, part: ast.Subscript) -> Any:
        value = self.item_to_reduce(self.evaluate(part.value), self.evaluate(part.slice))
        return self.readable(value, _Quoted(part))

    def _display(self, node: ast.expr) -> Any:
        match node:
            case ast.Tuple(parts):
                return tuple(self._spread(parts))
            case ast.List(parts):
                return self._spread(parts)
            case ast.Set(parts):
                return self.run(set, map(self.concrete_key, self._spread(parts)))
            case ast.Dict(keys, values):
                made: dict[Any, Any] = {}
                for key, value in zip(keys, values, strict=True):
                    if key is None:
                        made |= self._mapping(value)
                    else:
                        own = self.concrete_key(self.settled(self.evaluate(key)))
                        made[own] = self.evaluate(value)
                return made
            case ast.GeneratorExp(element, clauses):
                return self._generator(element, clauses)
            case ast.ListComp(element, clauses):
                return self.listed(self._generator(element, clauses))
            case ast.SetComp(element, clauses):
                members = self.listed(self._generator(element, clauses))
                return self.run(set, map(self.concrete_key, members))
            case ast.DictComp(key, value, clauses):
                return self.call(dict, [self._generator(ast.Tuple([key, value]), clauses)])
        raise RefusalError(f"`{ast.unparse(node)}` cannot be compiled")

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self.listed(self.evaluate(node.value))
            else:
                values.append(self.evaluate(node))
        return values

    def _mapping(self, node: ast.expr) -> dict[Any, Any]:
        value = self.settled(self.evaluate(node))
        require(isinstance(value, dict), f"`**` takes a dict, not {described(value)}")
        return dict(value)

    def _keywords(self, keywords: Sequence[ast.keyword]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for each in keywords:
            more = {each.arg: self.evaluate(each.value)} if each.arg else self._mapping(each.value)
            require(found.keys().isdisjoint(more), "a keyword is given twice")
            found |= more
        return found

    def _owner_of(self, name: str, frame: Frame | None) -> Frame | None:
        while frame and name not in frame.own_names:
            frame = frame.parent
        return frame

    def _look_up(self, name: str) -> Any:
        if owner := self._owner_of(name, self.frame):
            return owner.names.get(name, UNBOUND)
        function = self.frame.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        try:
            if name in cells:
                value = cells[name].cell_contents
            else:
                table = function.__globals__
                value = table[name] if name in table else vars(builtins)[name]
        except (KeyError, ValueError):
            raise RefusalError(f"`{name}` is not defined") from None
        return self.stand_ins.outside(value, name)

    def bind(self, name: str, value: Any, frame: Frame | None = None) -> None:
        owner = self._owner_of(name, frame or self.frame)
        if owner is None:
            raise RefusalError(
                f"`{name}` is a global or belongs to a closure, so it cannot be assigned; make it "
                "an attribute in `__init__`"
            )
        self.heap.store(owner.names, name, value)

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, value)
            case ast.Attribute(owner, name):
                self.set_attribute(self.evaluate(owner), name, value)
            case ast.Subscript(container, key):
                self.set_item(self.evaluate(container), self.evaluate(key), value)
            case ast.Tuple(targets) | ast.List(targets):
                for each, part in zip(targets, self._unpacked(targets, value), strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, part)

    def _unpacked(self, targets: Sequence[ast.expr], value: Any) -> Sequence[Any]:
        def split(whole: Any) -> tuple[Any, ...]:
            values = self.listed(whole)
            for n, each in enumerate(targets):
                if isinstance(each, ast.Starred) and len(values) >= len(targets) - 1:
                    end = len(values) - (len(targets) - 1 - n)
                    values[n:end] = [self.heap.register(values[n:end])]
            require(
                len(values) == len(targets),
                f"{len(values)} values cannot be unpacked into {len(targets)}",
            )
            return tuple(values)

        parts: Sequence[Any] = self.over([value], split)
        return parts

    def closure(self, tree: Definition) -> Closure:
        arguments = tree.args
        positional = [*arguments.posonlyargs, *arguments.args]
        pairs = [
            *zip(
                positional[len(positional) - len(arguments.defaults) :],
                arguments.defaults,
                strict=True,
            ),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        defaults = {each.arg: self.evaluate(default) for each, default in pairs if default}
        return Closure(tree, self.frame, defaults)

    def test(self, node: ast.expr) -> Node:
        """Its truth, for which the operands of `and` and `or` need not be alike."""
        if not isinstance(node, ast.BoolOp):
            return self.truth(self.evaluate(node))
        is_or, (first, *rest) = isinstance(node.op, ast.Or), node.values
        so_far = self.test(first)
        for operand in rest:
            so_far = self._and_then(so_far, functools.partial(self.test, operand), is_or=is_or)
        return so_far

    def _and_then(self, first: Node, second: Callable[[], Node], *, is_or: bool) -> Node:
        found: list[Node] = []
        self.branch(negation(first) if is_or else first, lambda: found.append(second()))
        if (known := self.decide(first)) is not None:
            return found[0] if found else self.truth(known)
        return (any_of if is_or else all_of)(first, *found)

    def _first_deciding(self, operands: Sequence[ast.expr], is_or: bool) -> Any:
        value = self.evaluate(operands[0])
        if not operands[1:]:
            return value
        decides = self.truth(value) if is_or else negation(self.truth(value))
        return self.branch(
            decides,
            lambda: self._if_true(value, is_or),
            lambda: self._first_deciding(operands[1:], is_or),
        )

    def _if_true(self, value: Any, is_true: bool) -> Any:
        """None cannot be what a true value is."""
        return self.without(value, None) if is_true else self.narrowed(value)

    def _compare(self, left: Any, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Any:
        right, op = self.evaluate(others[0]), ops[0]
        if isinstance(op, ast.Is | ast.IsNot):
            result = self.is_identical(left, right)
        elif isinstance(op, ast.In | ast.NotIn):
            result = self.over([right, left], self.contains)
        else:
            result = self.operate(OPERATORS[type(op)], left, right)
        if isinstance(op, ast.IsNot | ast.NotIn):
            result = as_bool(negation(self.truth(result)))
        if not ops[1:]:
            return result
        return self.branch(
            self.truth(result), lambda: self._compare(right, ops[1:], others[1:]), lambda: result
        )

    def _generator(self, element: ast.expr, clauses: list[ast.comprehension]) -> Generator:
        outer, names = self.frame, names_bound_in(*(each.target for each in clauses))
        first = self.evaluate(clauses[0].iter)
        frame = Frame(outer.function, outer.text, outer.name, names, outer, is_comprehension=True)
        return Generator(element, clauses, frame, first)

    def _inside(self, frame: Frame, run: Callable[[], Any]) -> Any:
        outer, self.frame = self.frame, frame
        try:
            return run()
        finally:
            self.frame = outer

    def generate(
        self,
        generator: Generator,
        take: Callable[[Any], None],
        until: Callable[[], Node] = lambda: FALSE,
    ) -> None:
        self.use_up(generator.cursor)
        clauses = generator.clauses

        def loop(n: int, source: Any) -> None:
            def turn(value: Any) -> None:
                self.assign(clauses[n].target, value)
                self.branch(until(), lambda: None, lambda: filtered(n, clauses[n].ifs))

            self.for_each(source, turn, key=self.frame.text.key_of(clauses[n].target))

        def filtered(n: int, tests: list[ast.expr]) -> None:
            if tests:
                self.branch(self.test(tests[0]), lambda: filtered(n, tests[1:]))
            elif n + 1 < len(clauses):
                loop(n + 1, self.evaluate(clauses[n + 1].iter))
            else:
                take(self.evaluate(generator.element))

        self._inside(generator.frame, lambda: loop(0, generator.first))

    def items_of_generator(self, generator: Generator) -> Items | None:
        clause, *others = generator.clauses
        if others or clause.ifs:
            return None
        self.use_up(generator.cursor)
        items = self.items_of(generator.first)

        def at(n: Any) -> Any:
            self.assign(clause.target, items.at(n))
            return self.evaluate(generator.element)

        return Items(
            items.count, lambda n: self._inside(generator.frame, lambda: at(n)), items.is_uniform
        )


class _Quoted:
    """An expression's text, which only an error needs."""

    def __init__(self, node: ast.expr) -> None:
        self._node = node

    def __str__(self) -> str:
        return f"`{ast.unparse(self._node)}`"
