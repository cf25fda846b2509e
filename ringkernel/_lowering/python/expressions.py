"""Expressions, other than calls."""

import abc
import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._core.code import RefusalError, require
from ..._core.types import DType, cpp_type, vector_of
from . import numbers, places
from .body import Body, Deferred, Unusable
from .lines import Arms, Indented, Where
from .source import Source
from .spread import DIFFERS, Guard, Spread, negation_of, of_operation, truth_of
from .team import Team
from .unsupported import unsupported
from .values import (
    BOOL,
    FLOAT,
    NEW_ARRAY,
    UNKNOWN,
    Expr,
    Items,
    Special,
    constant,
    convert,
    derived,
    join,
    literal,
    number,
)

MAX_TABLE_BYTES = 64 << 10
_LINKS_IN_A_LINE = 16

_OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
}


class Expressions(abc.ABC):
    def __init__(self, source: Source, body: Body, guard: Guard) -> None:
        self.source, self.body = source, body
        self.variables: dict[str, Expr] = {}
        self.lines: list[Any] = []
        self.is_guarded = False  # Whether some threads may not be here.
        self.in_hand: list[Expr] = []  # The arrays that it has named, and has yet to use.
        self.statement: ast.stmt = source.tree  # The one that is being translated.
        self.team = Team(body.scope, guard, body.own_arrays, self.add, self.where)

    def add(self, line: Any) -> None:
        self.lines.append(line)

    def where(self) -> Where:
        return self.source.where(self.statement)

    @abc.abstractmethod
    def call(self, node: ast.Call) -> Expr: ...

    def value(self, node: ast.expr) -> Expr:
        """A number in memory is read. An array is only referred to."""
        first, found = len(self.in_hand), self.place(node)
        del self.in_hand[first if found.is_number else len(self.in_hand) :]
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript) or found.dtype is None:
            return found
        if vector_of(found.dtype):
            self.team.read(places.size_of(found))
        return self.team.read(found) if found.is_number else found

    def place(self, node: ast.expr) -> Expr:
        """Likewise, but what it names is not read."""
        if (found := self._find_place(node)).root and not found.is_number:
            self.in_hand.append(found)
        return found

    def _find_place(self, node: ast.expr) -> Expr:
        with self.source.blaming(node):
            match node:
                case ast.Constant():
                    return constant(node.value)
                case ast.Name():
                    return self.named(node.id)
                case ast.Tuple() | ast.List():
                    return Expr(known=Items([self.value(item) for item in node.elts]))
                case ast.Attribute():
                    owner = self.value if node.attr in ("size", "shape") else self.place
                    return self._attribute(owner(node.value), node.attr)
                case ast.Subscript():
                    return self._subscript(self.place(node.value), node.slice)
                case ast.UnaryOp(op=ast.Not()):
                    test = self.test(node.operand)
                    if test.known is not UNKNOWN:
                        return constant(not test.known)
                    return test.but(code=f"(!{test.code})", spread=negation_of(test.spread))
                case ast.UnaryOp():
                    return self.operate(node.op, self.value(node.operand))
                case ast.BinOp():
                    return self._chain(node)
                case ast.Compare():
                    return self._compare(self.value(node.left), node.ops, node.comparators)
                case ast.BoolOp():
                    return self._either(isinstance(node.op, ast.Or), node.values)
                case ast.IfExp():
                    return self._choose(self.test(node.test), node.body, node.orelse)
                case ast.Call():
                    return self.call(node)
            raise unsupported(node)

    def test(self, node: ast.expr) -> Expr:
        """Its truth, as a Python bool."""
        if not isinstance(node, ast.BoolOp):
            with self.source.blaming(node):
                return _truth(self.value(node))
        is_or, tests = isinstance(node.op, ast.Or), list[Expr]()
        was_guarded, so_far = self.is_guarded, Expr()
        for operand in node.values:
            with self._only_if(so_far, not is_or) if tests else contextlib.nullcontext():
                test = self.test(operand)
            if test.known is (not is_or):
                continue
            tests.append(test)
            so_far = derived("", BOOL, so_far, test)
            # One part of an `and` that holds for one thread alone is enough.
            soles = (each.spread.sole for each in tests)
            sole = next((each for each in soles if each and each[0] != is_or), None)
            so_far = so_far.but(spread=Spread(so_far.spread.traits, sole=sole))
            self.is_guarded |= test.varying
            if test.known is is_or:
                break
        self.is_guarded = was_guarded
        if len(tests) <= 1:
            return tests[0] if tests else constant(not is_or)
        code = (" || " if is_or else " && ").join(test.code for test in tests)
        return so_far.but(code=f"({code})", weak=True)

    @contextlib.contextmanager
    def _only_if(self, test: Expr, outcome: bool) -> Iterator[None]:
        """For a part of an expression that is worked out only if the test has that outcome."""
        outer, guard = self.lines, self.team.scoped
        self.lines, self.team.scoped = Indented(), guard.under(test.threads, outcome)
        yield
        if self.lines:
            outer.append(arms := Arms([self.lines, Indented()]))
            arms.may_split = bool(test.threads.traits & DIFFERS)
        self.lines, self.team.scoped = outer, guard

    def _chain(self, last: ast.BinOp) -> Expr:
        """Such as a + b - c. It may be too long for recursion, here or in a C++ compiler."""
        links = [last]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        value, lines, effects = self.value(links[-1].left), [], False
        for done, link in enumerate(reversed(links)):
            if done and done % _LINKS_IN_A_LINE == 0 and value.known is UNKNOWN:
                name, effects = self.body.fresh("sum"), effects or value.effects
                lines.append(f"const {cpp_type(value.type)} {name} = {value.code};")
                value = value.but(code=name, effects=False)
            with self.source.blaming(link):
                value = self.operate(link.op, value, self.value(link.right))
        if not lines:
            return value
        code = f"[&]() -> {cpp_type(value.type)} {{ {' '.join(lines)} return {value.code}; }}()"
        return value.but(code=code, effects=effects or value.effects)

    def in_order(
        self, parts: Sequence[Expr], build: Callable[..., Expr], *, once: bool = False
    ) -> Expr:
        """C++ takes operands in any order. With `once`, `build` may also use each several times."""
        if not once and (len(parts) < 2 or not any(part.effects for part in parts)):
            return build(*parts)
        lines, named = [], []
        for part in parts:
            if part.dtype is not None and part.known is UNKNOWN:
                name = self.body.fresh("operand")
                lines.append(
                    f"{cpp_type(part.dtype) if part.is_number else 'auto&'} {name} = {part.code};"
                )
                part = part.but(code=name, effects=False)
            named.append(part)
        result = build(*named)
        if not lines:
            return result
        returns = (
            f" -> {cpp_type(result.type)}"
            if result.is_number and not result.root
            else " -> decltype(auto)"
        )
        code = f"[&](){returns} {{ {' '.join(lines)} return ({result.code}); }}()"
        return result.but(code=code, effects=result.effects or any(part.effects for part in parts))

    def operate(self, symbol: ast.AST, *operands: Expr) -> Expr:
        if type(symbol) not in _OPERATORS:
            raise unsupported(symbol)
        name, function = _OPERATORS[type(symbol)]
        known = [operand.known for operand in operands]
        if not any(each is UNKNOWN or isinstance(each, Items | Special) for each in known):
            with (
                contextlib.suppress(ArithmeticError, TypeError, ValueError),
                np.errstate(all="ignore"),
            ):
                return self._captured(function(*known), name)
        if (
            name == "power"
            and all(o.weak for o in operands)
            and known[1] is not UNKNOWN
            and known[1] < 0
        ):
            operands = operands[0], constant(float(known[1]))
        if (
            name == "power"
            and operands[1].weak
            and known[1] == 2
            and number(operands[0]).type.kind == "f"
        ):
            return self.in_order(operands[:1], lambda x: self.operate(ast.Mult(), x, x), once=True)
        result = self.in_order(operands, functools.partial(numbers.apply, name, by_python=True))
        spreads, count = [operand.threads for operand in operands], self.team.scoped.count
        return result.but(spread=of_operation(name, spreads, result.spread.traits, count))

    def named(self, name: str) -> Expr:
        if name not in self.source.local_names:
            return self._captured(self.source.captured(name), name)
        require(name in self.variables, f"{name!r} is read before it is assigned")
        if isinstance(unusable := (value := self.variables[name]).known, Unusable):
            raise RefusalError(f"{name!r} {unusable.reason}")
        value = value.known.take() if isinstance(value.known, Deferred) else value
        if not value.is_number:
            self.add(self.body.doubles.read(value.path))
        # By the time that this is used, the variable may have changed.
        return constant(value.known) if value.is_number and value.known is not UNKNOWN else value

    def _captured(self, given: Any, name: str) -> Expr:
        if type(given) in (tuple, list):
            return Expr(known=Items(self._captured(each, name) for each in given))
        if not isinstance(given, np.ndarray):
            return constant(given)
        require(
            given.dtype.kind in "biuf"
            and given.itemsize <= 8
            and 0 < given.nbytes <= MAX_TABLE_BYTES,
            f"a captured array has up to 64 KiB of real numbers; put {name!r} in the state",
        )
        dtype = np.dtype(f"{given.dtype.kind}{given.itemsize}")
        if not given.ndim:
            return constant(dtype.type(given))
        require(dtype != "f2", f"a captured array cannot be float16; put {name!r} in the state")
        key = dtype, given.shape, given.tobytes()
        if key not in self.body.tables:
            table, extents = self.body.fresh(name), "".join(f"[{n}]" for n in given.shape)
            elements = ", ".join(_static(each, dtype) for each in given.flat)
            self.body.head.append(
                f"static const {cpp_type(dtype)} {table}{extents} = {{{elements}}};"
            )
            self.body.tables[key] = Expr(
                table, np.dtype((dtype, given.shape)), root="array", readonly=True
            )
        return self.body.tables[key]

    def _attribute(self, owner: Expr, name: str) -> Expr:
        if isinstance(owner.known, Special) and not owner.known.method:
            return Expr(known=Special(owner.known.name, name))
        if owner.dtype is not None:
            return places.attribute(owner, name)
        require(
            not isinstance(owner.known, Items) and hasattr(owner.known, name),
            f"{owner} has no {name!r}",
        )
        return self._captured(getattr(owner.known, name), name)

    def _subscript(self, whole: Expr, index: ast.expr) -> Expr:
        require(whole.root != NEW_ARRAY, "give this array a name first")
        if _is_all(index):
            require(places.shape_of(whole), f"{whole} is not an array")
            return whole
        while isinstance(index, ast.Tuple) and len(index.elts) > 1 and _is_all(index.elts[-1]):
            index = ast.copy_location(ast.Tuple(index.elts[:-1]), index)
        given = self.value(index)
        if whole.dtype is not None:
            indices = given.known if isinstance(given.known, Items) else [given]
            if vector_of(whole.dtype) and indices and not indices[0].natural:
                self.team.read(places.size_of(whole))  # It may count from the end.
            return self.in_order(
                [whole, *indices], lambda array, *at: places.element(array, list(at))
            )
        require(
            given.known is not UNKNOWN,
            f"{whole} can only be indexed by a constant; capture an np.array in its place",
        )
        items = whole.known if isinstance(whole.known, Items) else ()
        require(not any(item.effects for item in items), "give this tuple a name first")
        try:
            found = whole.known[given.known]
        except (LookupError, TypeError) as error:
            raise RefusalError(f"{whole} has no such item ({error})") from None
        return found if isinstance(whole.known, Items) else self._captured(found, "table")

    def _compare(self, left: Expr, symbols: list[ast.cmpop], others: list[ast.expr]) -> Expr:
        right = self.value(others[0])
        if len(symbols) == 1:
            if isinstance(symbols[0], ast.Is | ast.IsNot) and right.known is None:
                return constant((left.known is None) == isinstance(symbols[0], ast.Is))
            return self.operate(symbols[0], left, right)

        def chain(left: Expr, right: Expr) -> Expr:
            first = self.operate(symbols[0], left, right)
            if first.known is not UNKNOWN:
                return self._compare(right, symbols[1:], others[1:]) if first.known else first
            with self._only_if(first, True):
                both = first, self._compare(right, symbols[1:], others[1:])
            weak = both[0].weak and both[1].weak
            return derived(f"({both[0].code} && {both[1].code})", BOOL, *both, weak=weak)

        return self.in_order([left, right], chain, once=True)

    def _either(self, is_or: bool, nodes: list[ast.expr]) -> Expr:
        first = self.value(nodes[0])
        if len(nodes) == 1 or _truth(first).known is is_or:
            return first
        if first.known is not UNKNOWN:
            return self._either(is_or, nodes[1:])
        with self._only_if(_truth(first), not is_or):
            rest = self._either(is_or, nodes[1:])

        def build(first: Expr) -> Expr:
            return _select(_truth(first), *((first, rest) if is_or else (rest, first)))

        return self.in_order([first], build, once=True)

    def _choose(self, test: Expr, yes: ast.expr, no: ast.expr) -> Expr:
        if test.known is not UNKNOWN:
            return self.value(yes if test.known else no)
        with self._only_if(test, True):
            first = self.value(yes)
        with self._only_if(test, False):
            return _select(test, first, self.value(no))


def _is_all(index: ast.expr) -> bool:
    return isinstance(index, ast.Slice) and not (index.lower or index.upper or index.step)


def _static(element: Any, dtype: DType) -> str:
    """NVRTC's INFINITY and NAN are calls, which cannot initialise a table."""
    if dtype.kind != "f" or np.isfinite(element):
        return literal(element, dtype)
    return f"({cpp_type(dtype)})({literal(np.nan_to_num(np.sign(element)), FLOAT)} / 0.0)"


def _truth(value: Expr) -> Expr:
    if value.known is not UNKNOWN:
        return constant(bool(value.known))
    return derived(
        convert(number(value), BOOL), BOOL, value, weak=True, spread=truth_of(value.spread)
    )


def _select(test: Expr, yes: Expr, no: Expr) -> Expr:
    joined = join(number(yes), number(no))
    require(joined, f"this is either {yes} or {no}; convert one to the other's type")
    assert joined
    code = f"({test.code} ? {convert(yes, joined.type)} : {convert(no, joined.type)})"
    return derived(
        code, joined.type, test, yes, no, weak=joined.weak, span=joined.span, among=joined.among
    )
