"""Runs an object's compiled methods on the evaluator, beside a copy of the object in NumPy."""

import collections
import copy
import dataclasses
import enum
import functools
import hashlib
import itertools
import linecache
import operator
import random
import textwrap
import time
from typing import Annotated

import numpy as np
import pytest

import ringkernel as rk
from ringkernel._lowering import graph as g
from ringkernel._lowering.frontends.numpy import lower
from ringkernel._lowering.frontends.numpy.interpreter.foreign import attributes_of

FAILURES = (ArithmeticError, AssertionError, LookupError, ValueError, RuntimeError, StopIteration)
INPUTS = [
    (np.array([0.5, -1.5, 2.0, 4.0, -3.0, 1.0]), 3),
    (np.array([-2.0, -1.0, -0.5, -4.0, -3.0, -6.0]), 0),
    (np.array([3.0, 1.0, 4.0, 1.5, 9.0, 2.5]), 5),
    (np.array([1.0, 7.0, -4.0, 0.0, 0.25, 2.0]), -2),
]
SUBJECT = """{}
class Subject:
    def __init__(self):
{}

    def run(self, x: array("f8", 6), k: int):
{}
"""


def array(*spec):
    """The annotation, as in `array("f4", 3)`."""
    return Annotated[np.ndarray, spec if spec[1:] else spec[0]]


def define(source, name="Subject", **names):
    """A class from its text, with lines that can be found as those of a notebook's cell can."""
    source = textwrap.dedent(source)
    file = f"<cell-{hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"__name__": __name__, "np": np, "rk": rk, "array": array, **names}
    exec(compile(source, file, "exec", dont_inherit=True), scope)
    return scope[name]


def _to_graph(value, node, is_complex):
    value = np.stack([np.real(value), np.imag(value)], -1) if is_complex else value
    return np.array(value, node.dtype).reshape(node.shape)


def _from_graph(value, is_complex):
    value = (
        np.ascontiguousarray(value).view(f"c{2 * value.itemsize}")[..., 0] if is_complex else value
    )
    return value[()]


class Evaluated:
    """What a kernel of the object would do."""

    def __init__(self, instance):
        self.methods = lower(instance)
        self._any = next(iter(self.methods.programs.values()))
        self._state = self._any.first_state()
        self.effects = collections.defaultdict(list)  # By name: (fields, instance).

    def nodes(self, method, kind):
        roots = self.methods.programs[method].roots()
        return [node for node in g.in_order(roots) if node.kind == kind]

    def snapshot(self):
        complexes = self._any.complexes
        return {
            name: _from_graph(x, ("state", name) in complexes) for name, x in self._state.items()
        }

    def update(self, name, value):
        assert name not in self.methods.fixed
        is_complex = ("state", name) in self._any.complexes
        self._state[name] = _to_graph(value, self._any.states[name].node, is_complex)

    def call(self, method, /, *args, **kwargs):
        program = self.methods.programs[method]
        parameters, result, defaults = program.signature
        values = dict(defaults) | dict(zip(dict(parameters), args, strict=False)) | kwargs
        given = {weight.node: weight.array for weight in program.weights.values()}
        given |= {each.node: self._state[name] for name, each in program.states.items()}
        pending = [(tree, values[name]) for name, tree in parameters]
        for tree, value in pending:
            if isinstance(tree, dict):
                pending += [(part, value[key]) for key, part in tree.items()]
            else:
                node = program.inputs[tree]
                given[node] = _to_graph(value, node, ("input", tree) in program.complexes)
        roots = [*program.checks, *program.roots()]
        found = dict(zip(roots, g.evaluate(roots, given), strict=True))
        self._state = {name: found[each.following] for name, each in program.states.items()}
        for effect in program.effects:
            for n in np.flatnonzero(found[effect.when]):
                instance = effect.instance and int(found[effect.instance][n])
                self.effects[effect.name].append(([found[x][n] for x in effect.fields], instance))

        def filled(tree):
            if isinstance(tree, dict):
                return {key: filled(part) for key, part in tree.items()}
            if isinstance(tree, tuple | list):
                return type(tree)(map(filled, tree))
            if tree is None:
                return None
            return _from_graph(found[program.outputs[tree]], ("output", tree) in program.complexes)

        return filled(result)


def assert_same(got, wanted, what="the result", *, tolerance=None, has_types=True):
    """A Python number may come back as any NumPy scalar."""
    options = {"tolerance": tolerance, "has_types": has_types}
    if wanted is None:
        assert got is None, what
    elif isinstance(wanted, dict):
        assert list(got) == list(wanted), what
        for key, each in wanted.items():
            assert_same(got[key], each, f"{what}[{key!r}]", **options)
    elif isinstance(wanted, tuple | list):
        assert isinstance(got, tuple if isinstance(wanted, tuple) else list), what
        for n, pair in enumerate(zip(got, wanted, strict=True)):
            assert_same(*pair, f"{what}[{n}]", **options)
    else:
        got, expected = np.asarray(got), np.asarray(wanted)
        assert got.shape == expected.shape, what
        if has_types and isinstance(wanted, np.ndarray | np.generic):
            assert got.dtype == expected.dtype, what
        if got.dtype.kind in "fc":
            types = [each.dtype for each in (got, expected) if each.dtype.kind in "fc"]
            room = tolerance or max(1e-4 if each.char in "fF" else 1e-9 for each in types)
            np.testing.assert_allclose(got, expected, rtol=room, atol=room, err_msg=what)
        else:
            np.testing.assert_array_equal(got, expected, err_msg=what)


def attribute_at(value, name):
    for key in name.split("."):
        if isinstance(value, dict):
            value = {str(own): each for own, each in value.items()}[key]
        else:
            value = value[int(key)] if key.isdigit() else getattr(value, key)
    return value


def twin_of(instance):
    """A deep copy in which views are still views."""
    copy.deepcopy(instance, seen := {})
    memo = {}
    for x in seen.get(id(seen), ()):
        if type(x) is np.ndarray and type(x.base) is np.ndarray and x.base.flags.forc and x.size:
            base = memo.setdefault(id(x.base), x.base.copy("K"))
            start = x.ctypes.data - x.base.ctypes.data
            memo[id(x)] = np.ndarray(x.shape, x.dtype, base, start, x.strides)
            memo[id(x)].flags.writeable = x.flags.writeable
    return copy.deepcopy(instance, memo)


class Twins:
    """`twins.f(x)` calls both, and compares their results, failures and attributes."""

    def __init__(self, instance, **options):
        self.real, self._options = twin_of(instance), options
        self.compiled = Evaluated(instance)

    def __getattr__(self, method):
        return lambda *args, **kwargs: self.call(method, *args, **kwargs)

    def call(self, method, /, *args, **kwargs):
        before = twin_of(self.real)
        try:
            with np.errstate(all="ignore"):
                wanted = getattr(self.real, method)(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        except FAILURES:
            self.real = before  # A message that fails changes nothing.
            with pytest.raises(rk.HandlerError) as failure:
                self.compiled.call(method, *args, **kwargs)
            return failure.value
        got = self.compiled.call(method, *args, **kwargs)
        assert_same(got, wanted, f"the result of {method}", **self._options)
        for name, value in self.compiled.snapshot().items():
            try:
                expected = attribute_at(self.real, name)
            except (AttributeError, KeyError):  # It is a model's, or its key is an object.
                continue
            if not isinstance(expected, np.random.Generator | str | enum.Enum):
                assert_same(value, expected, f"{name} after {method}", **self._options)
        for name, channel in attributes_of(self.real).items():
            if isinstance(channel, rk.Emit | rk.Outlet) and not channel.dtype.names:
                sent = [fields[0] for fields, _ in self.compiled.effects[name][-1024:]]
                assert_same(sent, list(channel.values), f"{name} after {method}", **self._options)
        return got


def refusal_of(instance):
    with pytest.raises(rk.CompileError) as refusal:
        lower(instance)
    return str(refusal.value)


def subject_of(start, body, outside=""):
    """An object whose `__init__` and `run(x, k)` have those bodies. `outside` comes before it."""

    def indented(text):
        return textwrap.indent(textwrap.dedent(text).strip("\n") or "pass", " " * 8)

    source = SUBJECT.format(textwrap.dedent(outside), indented(start), indented(body))
    modules = (collections, copy, dataclasses, enum, functools, itertools, operator, random, time)
    return define(source, **{each.__name__: each for each in modules})()


def agree(subject, **options):
    """Over several calls of `run`."""
    twins = Twins(subject, **options)
    for x, k in INPUTS * 2:
        twins.run(x, k)
    return twins
