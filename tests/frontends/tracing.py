"""Runs a piece of code twice, in NumPy and on traced arrays, and compares all that it leaves."""

import builtins
import cmath
import math
import types
import warnings

import numpy as np

from ringkernel import HandlerError
from ringkernel._lowering import graph as g
from ringkernel._lowering.frontends.numpy import rules, traced  # noqa: F401
from ringkernel._lowering.frontends.numpy.rules.picked import Picked
from ringkernel._lowering.frontends.numpy.traced import Traced


class ByRules:
    """A module or a function whose calls go to the rules, as the interpreter would send them."""

    def __init__(self, thing):
        self.thing = thing

    def __getattr__(self, name):
        found = getattr(self.thing, name)
        is_wrapped = isinstance(found, types.ModuleType) or traced.has_rule(found)
        return ByRules(found) if is_wrapped or found is np.r_ or found is np.c_ else found

    def __call__(self, *args, **kwargs):
        options = {name: unwrapped(each) for name, each in kwargs.items()}
        return traced.call(self.thing, [unwrapped(each) for each in args], options)

    def __getitem__(self, index):
        return traced.call(type(self.thing).__getitem__, (self.thing, index))

    @property
    def dtype(self):
        return np.dtype(self.thing)


def unwrapped(value):
    return value.thing if isinstance(value, ByRules) else value


PLAIN = {"np": np, "math": math, "cmath": cmath}
RULED = {name: ByRules(module) for name, module in PLAIN.items()}
RULED |= {name: ByRules(each) for name, each in vars(builtins).items() if traced.has_rule(each)}


def run(code, names):
    """The value of the last of its statements, which semicolons part."""
    *statements, last = code.split("; ")
    exec("\n".join(statements), names)
    return eval(last, names)


def trace(code, inputs):
    """Its result, the inputs as it leaves them, its checks, and the values of the placeholders."""
    names, given = {}, {}
    for name, value in inputs.items():
        array = np.asarray(value)
        sides = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        nodes = [g.placeholder(side.shape, side.dtype) for side in sides]
        given |= dict(zip(nodes, sides, strict=True))
        names[name] = Traced.of(*nodes, kind=traced.kind_of(value))
    with g.collecting_checks() as checks:
        result = run(code, scope := RULED | names)
    return result, [scope[name] for name in inputs], checks.passed, given


def value_of(x, given):
    if isinstance(x, tuple | list):
        return type(x)(value_of(each, given) for each in x)
    if isinstance(x, Picked):
        return value_of(x.whole, given).compress(g.evaluate([x.choice.mask], given)[0], x.axis)
    if not isinstance(x, Traced):
        return x
    real, *imaginary = g.evaluate(x.parts, given)
    array = real.astype(x.dtype)
    if imaginary:
        array.imag = imaginary[0]
    return array if x.kind == "array" else array[()] if x.kind == "scalar" else array.item()


def assert_same(got, wanted):
    assert type(got) is type(wanted) or np.dtype(type(got)) == np.dtype(type(wanted)) != object, (
        got,
        wanted,
    )
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
        return
    assert isinstance(got, np.generic) == isinstance(wanted, np.generic), (got, wanted)
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind in "fc":
        tolerance = 200 * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, wanted)


def in_numpy(code, inputs):
    names = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in inputs.items()}
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        result = run(code, scope := PLAIN | names)
    return result, [scope[name] for name in inputs]


def on_graph(code, inputs):
    result, left, passed, given = trace(code, inputs)
    g.evaluate([passed], given)
    return value_of((result, left), given)


def compare(code, inputs):
    """If NumPy raises, the message must fail."""
    try:
        wanted = in_numpy(code, inputs)
    except (ArithmeticError, IndexError, ValueError) as error:
        try:
            on_graph(code, inputs)
        except HandlerError:
            return
        raise AssertionError(f"NumPy raises {error!r}") from None
    assert_same(on_graph(code, inputs), wanted)
