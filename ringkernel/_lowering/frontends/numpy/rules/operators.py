"""Python's operators: its own meaning for its own numbers, and a ufunc for all else."""

import functools
import operator
from typing import Any

import numpy as np

from ....._core.code import require
from ..traced import Traced, call, fixed, has_traced, kind_of, rule
from .mirror import target_of
from .python_numbers import number, operate, to_bool
from .real_elements import negated

UFUNC_OF: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
    abs: np.absolute,
}
IN_PLACE = {
    getattr(operator, name): function
    for function in UFUNC_OF
    if hasattr(operator, name := f"i{function.__name__.rstrip('_')}")
}


def _is_python(operands: tuple[Any, ...]) -> bool:
    kinds = [each.python_type if isinstance(each, Traced) else type(each) for each in operands]
    # A float64 is a float, so Python's complex numbers take it before NumPy is asked.
    return kinds == [complex, np.float64] or all(kind_of(each) == "python" for each in operands)


def _operate(function: Any, /, *operands: Any, **out: Any) -> Any:
    ufunc = UFUNC_OF[function]
    has_array = any(isinstance(x, np.ndarray | Traced) and kind_of(x) == "array" for x in operands)
    if not has_array and any(isinstance(each, list | tuple | str) for each in operands):
        if function is operator.mul:
            counts = (fixed(x, "a count") if isinstance(x, Traced) else x for x in operands)
            return function(*counts)
        require(
            any(kind_of(each) == "scalar" for each in operands),
            "this operator does not take a list: make an array of it with np.array",
        )
    if not has_array and not has_traced(operands):
        return function(*operands)
    if _is_python(operands):
        return operate(function, ufunc.__name__, *operands)
    if ufunc is np.power and kind_of(operands[0]) == "array" and _is_two(operands[1]):
        return call(np.square, operands[:1], out)
    return call(ufunc, operands, out)


def _is_two(exponent: Any) -> bool:
    return type(exponent) is int and exponent == 2


def _in_place(function: Any, target: Any, other: Any, /) -> Any:
    if isinstance(target, Traced | np.ndarray) and kind_of(target) == "array":
        return _operate(function, target, other, out=target_of(target))
    require(not isinstance(target, list), "a list cannot be changed so: make an array of it")
    return _operate(function, target, other)


for _function in UFUNC_OF:
    rule(_function)(functools.partial(_operate, _function))
for _function, _plain in IN_PLACE.items():
    rule(_function)(functools.partial(_in_place, _plain))


@rule(divmod)
def _divmod(a: Any, b: Any, /) -> tuple[Any, Any]:
    return _operate(operator.floordiv, a, b), _operate(operator.mod, a, b)


@rule(pow)
def _pow(base: Any, exp: Any) -> Any:
    return _operate(operator.pow, base, exp)


@rule(operator.not_)
def _not(x: Any, /) -> Traced:
    return number(negated(to_bool(x)))


@rule(operator.contains)
def _contains(container: Any, value: Any, /) -> Traced:
    return number(to_bool(call(np.any, (call(np.equal, (container, value)),))))
