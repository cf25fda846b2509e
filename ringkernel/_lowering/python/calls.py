"""Calls of Python's, math's and NumPy's functions, and of the kernel's own."""

import abc
import ast
import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Hashable
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np

from ..._core.code import RefusalError, require
from ..._core.cpp_names import OPERATIONS
from ..._core.paths import page
from ..._core.types import SCALARS, DType, cpp_type, vector_of
from ..._core.uses import Uses
from . import numbers, places
from .expressions import Expressions
from .spread import LEADER, OWN_INDEX, Spread, Trait
from .values import (
    BOOL,
    FLOAT,
    INT,
    NEW_ARRAY,
    UNKNOWN,
    Expr,
    Items,
    Special,
    constant,
    convert,
    count,
    derived,
    number,
)

MAX_ARRAY_BYTES = 16 << 10
WRITE_IT_OUT = (
    f"write a loop or a helper function, or see {page('python-handlers')} for those that are"
)

_REDUCTIONS = ("reduce", "all_reduce", "block_reduce")
_USES = {
    **dict.fromkeys(("sync", *_REDUCTIONS), Uses.BARRIER),
    "give_way": Uses.GIVE_WAY | Uses.BARRIER,
    "instance": Uses.INSTANCE,
}
_WORDS = ("i4", "u4", "i8", "u8")
# Each one's name in CUDA, and the types that it takes.
_ATOMICS = {
    "atomic_add": ("Add", (*_WORDS, "f4", "f8")),
    "atomic_exchange": ("Exch", (*_WORDS, "f4")),
    "atomic_cas": ("CAS", _WORDS),
    **{f"atomic_{name}": (name.title(), _WORDS) for name in ("min", "max", "and", "or", "xor")},
}
_FROM_MATH: dict[Any, str] = {
    getattr(math, name): name
    for name in (*numbers.C_NAMES.values(), "erf", "erfc", "lgamma")
    if hasattr(math, name)
}
_ROUNDING: dict[Any, str] = {
    math.floor: "floor",
    math.ceil: "ceil",
    math.trunc: "trunc",
    round: "rint",
}
_FOLDED = (abs, bool, float, int, max, min, pow, *_ROUNDING, *_FROM_MATH)


class Calls(Expressions):
    # The statement's calls that change something, by a mark in their code. None may be lost.
    calls: dict[str, ast.Call]

    @abc.abstractmethod
    def helper(self, function: FunctionType, *arguments: Expr, **named: Expr) -> Expr: ...

    @abc.abstractmethod
    def check_write(self, place: Expr) -> None: ...

    def call(self, node: ast.Call) -> Expr:
        callee, acts = self.value(node.func), self.body.acts
        result = self._call(node, callee)
        is_own = isinstance(callee.known, Special) or callee.known is print
        self.body.acts += is_own and result.effects
        if self.body.acts == acts:
            return result
        mark = f"/*@{node.lineno}.{node.col_offset}.{node.end_col_offset}*/"
        self.calls[mark] = node
        return result.but(code=mark + result.code)

    def _call(self, node: ast.Call, callee: Expr) -> Expr:
        is_atomic = isinstance(callee.known, Special) and callee.known.method in _ATOMICS
        require(
            all(keyword.arg for keyword in node.keywords), "name each argument; ** cannot be used"
        )
        parts = [
            *(
                self.place(arg) if is_atomic and not n else self.value(arg)
                for n, arg in enumerate(node.args)
            ),
            *(self.value(keyword.value) for keyword in node.keywords),
        ]
        names, first = [keyword.arg for keyword in node.keywords], len(node.args)
        require(all(part.root != NEW_ARRAY for part in parts), "give this array a name first")
        run, known = self._find(callee), [part.known for part in parts]
        if callee.known in _FOLDED and not names and all(isinstance(k, str | Real) for k in known):
            with contextlib.suppress(ArithmeticError, TypeError, ValueError):
                return constant(callee.known(*known))

        def build(*given: Expr) -> Expr:
            named: dict[Any, Expr] = dict(zip(names, given[first:], strict=True))
            try:
                inspect.signature(run).bind(*given[:first], **named)
            except TypeError as error:
                raise RefusalError(f"{ast.unparse(node.func)}: {error}") from None
            return run(*given[:first], **named)

        # An atomic's first argument is a place, which must not be copied.
        if is_atomic and first:
            self.team.atomic(parts[0])
            self.add(self.body.doubles.write(parts[0].path))
            return self.in_order(parts[1:], functools.partial(build, parts[0]))
        return self.in_order(parts, build)

    def _find(self, callee: Expr) -> Callable[..., Expr]:
        function = callee.known
        require(callable(function) or isinstance(function, Special), f"{callee} cannot be called")
        if isinstance(function, Special):
            return self._special(function)
        if function is print:
            self.body.uses |= Uses.PRINTF
        require(isinstance(function, Hashable), f"{callee} is no function; call a plain `def`")
        if function is np.square:
            return lambda x: self.in_order([x], _square, once=True)
        if isinstance(function, np.ufunc):
            return functools.partial(_ufunc, function)
        if isinstance(function, type) and issubclass(function, np.generic):
            return lambda x: _cast(x, _dtype(callee))
        if function in _ROUNDING:
            return lambda x: _to_int(x, _ROUNDING[function])
        if function in _FROM_MATH:
            return functools.partial(_from_math, _FROM_MATH[function])
        known: dict[Any, Callable[..., Expr]] = {
            abs: lambda x: numbers.apply("absolute", x, by_python=True),
            pow: lambda x, y: self.operate(ast.Pow(), x, y),
            int: lambda x: _to_int(x, "trunc"),
            float: lambda x: _cast(x, FLOAT, weak=True),
            bool: lambda x: _cast(x, BOOL, weak=True),
            len: _length,
            print: _print,
            min: lambda a, b, *rest: _extreme("least", a, b, *rest),
            max: lambda a, b, *rest: _extreme("most", a, b, *rest),
            np.clip: lambda x, low, high: _ufunc(np.minimum, _ufunc(np.maximum, x, low), high),
            np.zeros: lambda shape, dtype=_DOUBLE: _array(shape, dtype, ""),
            np.empty: lambda shape, dtype=_DOUBLE: _array(shape, dtype, ""),
        }
        for test in (math.isnan, math.isinf, math.isfinite):
            known[test] = functools.partial(_classify, test.__name__)
        if function in known:
            return known[function]
        require(
            isinstance(function, FunctionType) and not str(function.__module__).startswith("numpy"),
            f"{getattr(function, '__name__', function)}() is not supported; {WRITE_IT_OUT}",
        )
        return functools.partial(self.helper, function)

    def _special(self, special: Special) -> Callable[..., Expr]:
        method = special.method
        if special.owner:
            return functools.partial(self._vector, method, special.owner)
        if special.name != "ctx":
            known = self.body.outlets[special.name]
            require(
                method in known,
                f"the actor's {special.name}s are {list(known)}, with no {method!r}",
            )
            post = functools.partial(self._post, special, known[method])
            return post if special.name == "send" else lambda value: post(value)
        methods = self._methods_of_ctx()
        require(method in methods, f"`ctx` has no {method!r} here; it has {', '.join(methods)}")
        self.body.uses |= (uses := _USES.get(method, Uses.NOTHING))
        self.body.may_fail |= method == "fail"
        if Uses.BARRIER in uses:
            self.team.meet(method)
        return methods[method]

    def _methods_of_ctx(self) -> dict[str, Callable[..., Expr]]:
        team = self.body.has_team
        rank = OWN_INDEX if team else Spread()
        leader = Spread(Trait.APART, sole=(True, LEADER)) if team else Spread()
        own_time = Spread(Trait.APART) if team else Spread()
        methods: dict[str, Callable[..., Expr]] = {
            "rank": lambda: count("ctx.rank()", varying=team, spread=rank),
            "size": lambda: count("ctx.size()"),
            "leader": lambda: Expr("ctx.leader()", BOOL, weak=True, varying=team, spread=leader),
            "now": lambda: Expr(
                "ctx.now()", INT, weak=True, varying=team, spread=own_time, effects=True
            ),
            "range": _range_outside_a_loop,
            "sync": lambda: _action("ctx.sync()"),
            "shared_array": lambda shape, dtype=_DOUBLE: _array(shape, dtype, "__shared__ "),
            **{name: functools.partial(self._reduce, name) for name in _REDUCTIONS},
            **{name: functools.partial(_atomic, name) for name in _ATOMICS},
        }
        if self.body.has_message:
            methods |= {
                "instance": lambda: count("ctx.instance()"),
                "clock": lambda: Expr("ctx.clock()", np.dtype("u8")),
                "resumed_at": lambda: Expr("ctx.resumed_at()", INT, weak=True),
                "fail": lambda code: _action(f"ctx.fail({_integer(code, 'a code', 'i4')})"),
                "give_way": lambda next_step: Expr(
                    f"ctx.give_way({_integer(next_step, 'a step')})", BOOL, weak=True, effects=True
                ),
            }
        return methods

    def _reduce(self, method: str, op: Expr, x: Expr) -> Expr:
        self.team.reduce(op.known, x)
        return _reduce(method, self.body.scope, op, x)

    def _holding(self, declared: str, dtype: DType, value: Expr, use: str) -> Expr:
        """Calls `use` on a variable that has been set to the value."""
        if value.is_number and value.effects and dtype.kind == "V":  # It fills an array.
            return self.in_order(
                [value], lambda x: self._holding(declared, dtype, x, use), once=True
            )
        name = self.body.fresh("value")
        lines = places.store(Expr(name, dtype), value, self.body.fresh)
        code = (
            f"[&] {{ {declared} {name}{{}}; {' '.join(lines)} return {use.replace('$', name)}; }}()"
        )
        return Expr(code, BOOL, weak=True, varying=self.body.has_team, effects=True)

    def _post(
        self, outlet: Special, dtype: DType, value: Expr, instance: Expr | None = None
    ) -> Expr:
        self.team.post(value)
        to = "" if instance is None else f", {_integer(instance, 'an instance')}"
        return self._holding(
            f"rk::{outlet.name}s::{outlet.method}", dtype, value, f"{outlet}(${to})"
        )

    def _vector(self, method: str, vector: Expr, *arguments: Expr) -> Expr:
        require(
            len(arguments) == (method != "clear"),
            f"{method} takes {int(method != 'clear')} arguments",
        )
        self.add(self.body.doubles.write(vector.path))
        if method == "append":
            self.check_write(vector)
            self.team.read(places.size_of(vector))
            self.team.write(places.size_of(vector), Expr(), is_increment=True)
            self.team.write(vector, self.team.read(arguments[0]), is_increment=True)
            element = vector_of(vector.type).dtype  # type: ignore[union-attr]
            declared = f"typename rk::py::ElementOf<decltype(&{vector.code}[0])>::Type"
            return self._holding(declared, element, arguments[0], f"{vector.code}.push_back($)")
        require(not vector.readonly, "this Vector is read-only; resize one in `reply` or `state`")
        self.team.write(places.size_of(vector), arguments[0] if arguments else Expr())
        return _action(
            f"{vector.code}.{method}({''.join(_integer(n, 'a length') for n in arguments)})"
        )


_DOUBLE = constant(np.float64)


def _action(code: str) -> Expr:
    return Expr(code, known=None, effects=True)


def _range_outside_a_loop(*_: Expr, **__: Expr) -> Expr:
    raise RefusalError("ctx.range() can only be looped over, as in `for i in ctx.range(n)`")


def _integer(value: Expr, what: str, dtype: str = "i8") -> str:
    return convert(places.whole_number(value, what), np.dtype(dtype))


def _dtype(given: Expr) -> DType:
    try:
        dtype: DType = np.dtype(given.known)
    except (TypeError, ValueError):
        dtype = np.dtype(object)
    require(
        dtype.isnative and dtype.str[1:] in SCALARS,
        f"{given} is no type of number; use one such as np.float32",
    )
    return dtype


def _cast(x: Expr, dtype: DType, *, weak: bool = False) -> Expr:
    code = convert(x, dtype)
    if x.known is not UNKNOWN and x.weak and dtype.kind != "c":
        with np.errstate(over="ignore"):
            return constant(dtype.type(x.known).item() if weak else dtype.type(x.known))
    return derived(code, dtype, x, weak=weak)


def _to_int(x: Expr, rounding: str) -> Expr:
    if number(x).type.kind != "f":
        return numbers.as_int(x)
    return derived(f"(long long){rounding}({convert(x, FLOAT)})", INT, x, weak=True)


def _ufunc(function: np.ufunc, *operands: Expr) -> Expr:
    name = function.__name__
    require(
        len(operands) == function.nin and function.nout == 1,
        f"np.{name} takes {function.nin} numbers and must give one",
    )
    if name.startswith("logical_"):
        name = {"logical_not": "invert"}.get(name, name.replace("logical", "bitwise"))
        operands = tuple(_cast(operand, BOOL) for operand in operands)
    if name in ("isnan", "isinf", "isfinite"):
        return _classify(name, *operands).but(weak=False)
    return numbers.apply(name, *operands, by_python=False)


def _square(x: Expr) -> Expr:
    if number(x).dtype == BOOL:  # NumPy multiplies bools as bools, and squares them as int8.
        x = _cast(x, np.dtype("i1"))
    return _ufunc(np.multiply, x, x)


def _classify(name: str, x: Expr) -> Expr:
    return derived(f"bool({name}({convert(x, FLOAT)}))", BOOL, x, weak=True)


def _from_math(name: str, *operands: Expr) -> Expr:
    wanted = 2 if name in ("pow", "atan2", "hypot", "copysign", "fmod") else 1
    require(len(operands) == wanted, f"math.{name} takes {wanted} here")
    code = f"{name}({', '.join(convert(operand, FLOAT) for operand in operands)})"
    return derived(code, FLOAT, *operands, weak=True)


def _print(*values: Expr) -> Expr:
    formats, arguments = [], []
    for value in values:
        if isinstance(value.known, str):
            text = value.known.replace("%", "%%").encode()
            formats.append(
                "".join(
                    chr(b) if 32 <= b < 127 and b not in b'"?\\' else f"\\{b:03o}" for b in text
                )
            )
        elif (dtype := number(value).type).kind == "b":
            formats.append("%s")
            arguments.append(f'{value.code} ? "True" : "False"')
        else:
            digits = np.finfo(dtype).precision + 1 if dtype.kind == "f" else 0
            formats.append({"i": "%lld", "u": "%llu", "f": f"%.{digits}g"}[dtype.kind])
            arguments.append(convert(value, np.dtype(f"{dtype.kind}8")))
    return _action(f'printf("{" ".join(formats)}\\n"{"".join(f", {each}" for each in arguments)})')


def _length(x: Expr) -> Expr:
    if isinstance(x.known, Items):
        return constant(len(x.known))
    require(shape := places.shape_of(x), f"{x} has no length")
    return shape[0]


def _extreme(name: str, *operands: Expr) -> Expr:
    return functools.reduce(functools.partial(numbers.extreme, name), operands)


def _array(shape: Expr, dtype: Expr, space: str) -> Expr:
    lengths = [each.known for each in (shape.known if isinstance(shape.known, Items) else [shape])]
    require(
        lengths and all(isinstance(n, int | np.integer) and n > 0 for n in lengths),
        "an array's shape must be constants above zero; make it as large as it can ever be",
    )
    element = _dtype(dtype)
    size = math.prod(map(int, lengths)) * element.itemsize
    require(
        size <= MAX_ARRAY_BYTES,
        f"this array takes {size:,} bytes, over {MAX_ARRAY_BYTES:,}; use `shared` or `state`",
    )
    extents = "".join(f"[{n}]" for n in lengths)
    code = f"{space}{cpp_type(element)} {{}}{extents}{'' if space else ' = {{}}'};"
    return Expr(code, np.dtype((element, tuple(lengths))), root=NEW_ARRAY, varying=not space)


def _reduce(method: str, scope: str, op: Expr, x: Expr) -> Expr:
    require(op.known in OPERATIONS, f"the operation must be one of {OPERATIONS}")
    dtype = number(x).type
    require(dtype.itemsize >= 4, f"a reduction takes 32 or 64 bits, not {x}; convert it first")
    code = f"ctx.{method}(rk::{op.known}, {convert(x, dtype)})"
    on_a_grid = {"reduce": Trait.UNSURE | Trait.FOR_LEADER, "block_reduce": Trait.UNSURE}
    spread = Spread(on_a_grid.get(method, Trait.NONE) if scope == "grid" else Trait.NONE)
    facts = {"varying": method == "reduce", "spread": spread, "among": x.among}
    return derived(code, dtype, weak=x.weak, effects=True, **facts)


def _atomic(method: str, place: Expr, *operands: Expr) -> Expr:
    name, dtypes = _ATOMICS[method]
    require(
        len(operands) == 1 + (name == "CAS"),
        f"ctx.{method} takes a place and {1 + (name == 'CAS')} more",
    )
    require(
        place.is_number
        and place.root
        and place.root != "local"
        and place.root != "array"
        and not place.readonly,
        "an atomic needs a field or an element of `state`, `reply`, a Tensor or shared memory",
    )
    dtype = place.type
    require(
        dtype in dtypes,
        f"ctx.{method} takes {[np.dtype(each).name for each in dtypes]}, not {place}",
    )
    # CUDA has signed 64-bit atomics only where the sign matters.
    word = np.dtype("u8") if dtype == INT and name not in ("Min", "Max") else dtype
    rest = ", ".join(f"({cpp_type(word)}){convert(operand, dtype)}" for operand in operands)
    code = f"({cpp_type(dtype)})atomic{name}(({cpp_type(word)}*)&{place.code}, {rest})"
    # As a rule each thread gets another value, such as a ticket.
    return Expr(code, dtype, varying=True, effects=True, spread=Spread(Trait.APART | Trait.WHOLE))
