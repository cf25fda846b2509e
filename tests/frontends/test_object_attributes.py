"""Containers, nested objects and Python's numbers as attributes, and the ways to write a class."""

import abc
import collections
import dataclasses
import enum
import functools
import zlib

import numpy as np
import pytest
from object_helpers import INPUTS, Evaluated, Twins, agree, array, define, refusal_of, subject_of

import ringkernel as rk

MODE = "class Mode(enum.Enum):\n    OFF, LOW, HIGH = 5, 7, 9"
CASES = {
    "a list as a queue": ("self.l = [0.0] * 3", "self.l.append(x[0]); return self.l.pop(0)"),
    "a full deque": (
        "self.q = collections.deque([np.zeros(6) for _ in range(3)], maxlen=3)",
        "self.q.append(x); return np.mean(self.q, 0), sum(self.q)",
    ),
    "a long history of integers takes floats": (
        "self.l = [0] * 100",
        "self.l = self.l[1:] + [x[0]]; self.l = self.l[-1:] + self.l[:-1] if k < 0 else self.l",
    ),
    "a dict's views see changes": (
        "self.d = {'a': 0.0, 'b': 1.0}",
        """
        values = self.d.values()
        for key, value in self.d.items():
            self.d["b"] += value + x[0]
        return list(values), len(values), "a" in self.d.keys()
        """,
    ),
    "get with a run-time key": ("self.d = {0: 1.5, 3: 2.5}", "return self.d.get(k, -1.0)"),
    "a tuple": ("self.t = (0, np.zeros(6))", "n, y = self.t; self.t = n + 1, y + x"),
    "an integer becomes a float": ("self.n = 0", "self.n += k / 2; return self.n // 1"),
    "a Python float keeps float32": (
        "self.g, self.y = 0.5, np.ones(6, 'f4')",
        "self.g *= 0.9; self.y = self.y * self.g; return self.y",
    ),
    "a NumPy float does not": (
        "self.g, self.y = np.float64(0.5), np.ones(6, 'f4')",
        "return self.y * self.g",
    ),
    "Python's division fails": ("self.n = 0", "self.n += 1; return 1 / k, 7 // k"),
    "a narrow integer or Python's": (
        "self.u = np.uint8([200, 3])",
        "y = self.u[0] if k > 0 else 200; return int(y + 100)",
    ),
    "a narrow integer or Python's, in a loop": (
        "self.u = np.arange(100, 200, dtype='u1')",
        """
        best = 150
        for v in self.u:
            if v > best and k > 0:
                best = v
        return int(best + 120)
        """,
    ),
    "NumPy's bool or Python's": ("", "y = x[0] > 0 if k > 0 else True; return int(y + y), int(~y)"),
    "a flag": ("self.on = False", "was = self.on; self.on = x[0] > 0; return not was"),
    "a string is the state of a machine": (
        "self.mode, self.n = 'idle', 0",
        """
        if self.mode == "idle":
            self.mode = "busy" if k > 0 else self.mode
        elif self.mode in ("busy", "never"):
            self.mode, self.n = "done", self.n + 1
        elif self.mode.startswith("d"):
            self.mode = "idle"
        return len(self.mode), {"idle": 0, "busy": 1, "done": 2}[self.mode]
        """,
    ),
    "an Enum is the state of a machine": (
        "self.mode = Mode.LOW",
        """
        for v in np.tile(x, 20):
            if self.mode is Mode.OFF and v > 1:
                self.mode = Mode.HIGH
            elif v < 0:
                self.mode = Mode.OFF if self.mode == Mode.LOW else Mode.LOW
        return self.mode.value
        """,
        MODE,
    ),
    "an IntEnum": (
        "self.mode = Mode.LOW",
        """
        was, self.mode = self.mode, Mode.OFF if k else Mode.LOW
        return was is Mode.LOW, self.mode.value
        """,
        MODE.replace("Enum", "IntEnum"),
    ),
    "an IntEnum widens an array": (
        "self.u = np.uint8([250, 3])",
        "return self.u + Mode.HIGH, k + Mode.HIGH",
        MODE.replace("Enum", "IntEnum"),
    ),
    "objects as a dict's keys": (
        "self.part = Part(); self.gains = {self.part: 2.0}",
        "self.part.n += k; return sum(part.n * gain for part, gain in self.gains.items())",
        "class Part:\n    def __init__(self):\n        self.n = 0",
    ),
    "a subclass's operator comes first": (
        "self.a, self.b = A(), B()",
        "return self.a + self.b",
        "class A:\n    __add__ = lambda *_: 1\nclass B(A):\n    __radd__ = lambda *_: 2",
    ),
    "two generators draw from one source": (
        "self.a = np.random.default_rng(0); self.b = np.random.Generator(self.a.bit_generator)",
        "return self.a.random() == self.b.random()",
    ),
    "methods are compared": ("self.f = self.run", "return self.f == self.run"),
    "an object is replaced": (
        "self.p = Point(0.0, 1.0)",
        "self.p = dataclasses.replace(self.p, x=x[0]) if k else Point(self.p.y, self.p.x)",
        "@dataclasses.dataclass(frozen=True)\nclass Point:\n    x: float\n    y: float",
    ),
    "a part refers to its owner": (
        "self.n, self.part = 0, Part(self)",
        "self.part.owner.n += k; return self.n",
        "class Part:\n    def __init__(self, owner):\n        self.owner = owner",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_attribute_acts_as_it_does_in_python(name):
    agree(subject_of(*CASES[name]))


def test_state_holds_a_number_for_a_string_or_an_enum():
    body = "self.a, self.b = ('on', Mode.HIGH) if k else ('off', Mode.OFF)"
    compiled = Evaluated(subject_of("self.a, self.b = 'off', Mode.LOW", body, MODE))
    assert compiled.snapshot() == {"a": zlib.crc32(b"off"), "b": 7}
    compiled.call("run", *INPUTS[0])
    assert compiled.snapshot() == {"a": zlib.crc32(b"on"), "b": 9}
    compiled.update("b", 8)
    with pytest.raises(rk.HandlerError, match="`b` stands for none of its values"):
        compiled.call("run", *INPUTS[0])


def test_the_oldest_of_a_long_history_is_not_rounded():
    twins = Twins(subject_of("self.l = [0] * 70", "self.l = [x[0]] + self.l[:-1]"))
    assert {each.dtype for each in twins.compiled.snapshot().values()} == {np.dtype("f8")}


def counted(method):
    @functools.wraps(method)
    def wrapper(self, *args, **kwargs):
        self.calls += 1
        return method(self, *args, **kwargs)

    return wrapper


class Base(abc.ABC):
    __slots__ = ("__hidden", "calls")
    scale = 2.0

    def __init__(self):
        self.calls, self.__hidden = 0, 1.0

    @property
    def level(self):
        return self.__hidden

    @level.setter
    def level(self, value):
        self.__hidden = min(float(value), 3.0)

    @abc.abstractmethod
    def _shape(self, x): ...

    def step(self, x: array("f8", 6), gain: float = 1.0):
        self.level += x[0]
        return self._shape(x) * gain * self.scale


class Doubling:
    def step(self, x, gain=1.0):
        return super().step(x, gain=2 * gain)


class Derived(Doubling, Base):
    scale, total = 3.0, 0.0

    @counted
    def step(self, x: array("f8", 6), *, gain: float = 0.5):
        self.total += self.level
        return super().step(x, gain) + self._half(self._scale())

    def _shape(self, x):
        return x * self.level

    @staticmethod
    def _half(value):
        return value / 2

    @classmethod
    def _scale(cls):
        return cls.scale


def test_bases_properties_slots_and_decorators_are_followed():
    twins = Twins(Derived())
    for x, k in INPUTS:
        twins.step(x)
        twins.step(x, gain=k)
    assert twins.compiled.snapshot().keys() == {"calls", "_Base__hidden", "total"}


Sample = collections.namedtuple("Sample", ["low", "high"])


@dataclasses.dataclass(slots=True)
class Vector:
    x: float = 0.0
    y: float = 0.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vector(scale * self.x, scale * self.y)


class Side(enum.Enum):
    LEFT, RIGHT = "l", "r"


@dataclasses.dataclass
class Walker:
    at: Vector = dataclasses.field(default_factory=Vector)
    seen: Sample = dataclasses.field(default_factory=lambda: Sample(0.0, 0.0))
    side = Side.LEFT

    def walk(self, far: float):
        self.at += far * Vector(1.0, -1.0 if self.side is Side.LEFT else 1.0)
        self.side = Side.RIGHT if far > 0 else Side.LEFT
        self.seen = self.seen._replace(high=max(self.seen.high, self.at.y))
        return self.seen


def test_dataclasses_named_tuples_and_operators_are_followed():
    twins = Twins(Walker())
    for far in (1.0, 3.0, -2.0, 0.5):
        twins.walk(far)
    assert twins.compiled.snapshot()["seen.1"] == 2


class Gear(enum.IntEnum):
    LOW = 2


Goal, GOAL = array({"x": "f4"}), {"x": 1}


class Driven:
    def drive(self, gear: int = Gear.LOW, push: array("f4", 2) = (1, 2), to: Goal = GOAL):
        return int(gear) * np.float32(push) + to["x"]


def test_a_default_is_kept_as_a_plain_value():
    twins = Twins(Driven())
    twins.drive()
    defaults = dict(twins.compiled.methods.programs["drive"].signature.defaults)
    assert [type(each) for each in defaults.values()] == [int, np.ndarray, dict]


def test_a_read_only_view_of_a_dict_sees_its_changes():
    start = "import types; self.d = {0: 0}; self.view = types.MappingProxyType(self.d)"
    compiled = Evaluated(subject_of(start, "self.d[0] += k; return self.view[0]"))
    assert [compiled.call("run", *INPUTS[0]) for _ in range(2)] == [3, 6]


LEAKY = """
    import torch
    class Leaky(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("level", torch.zeros(6))
        def forward(self, x):
            return self.level.mul_(0.5).add_(x) * 2
"""


def test_a_models_state_moves_only_on_the_paths_that_call_it():
    pytest.importorskip("torch")
    body = """
        total = np.zeros(6)
        for i in range(50):
            if x[i % 6] > 0:
                total += self.model(x)
        while k > 3:
            total, k = total + self.same(total), k - 1
        if k < 0:
            self.model.reset()
        return total
    """
    start = "self.model = self.same = rk.compile(Leaky(), np.zeros(6, 'f4'))"
    agree(subject_of(start, body, LEAKY), tolerance=1e-5)
    assert "rk.compile(" in refusal_of(subject_of("self.f = Leaky()", "return self.f(x)", LEAKY))


def test_a_class_from_a_notebook_cell_may_use_lambdas_and_another_cell():
    helper = define("def twice(f, x):\n    return f(f(x))", "twice")
    cell = """
        SQUARE = lambda v: v * v
        class Subject:
            def __init__(self):
                self.__shift = lambda v: v + 1
            def run(self, x: array("f8", 6), k: int):
                return twice(SQUARE, x), twice(self.__shift, k)
    """
    agree(define(cell, twice=helper)())
