"""Random programs give what CPython gives for the same function on NumPy values."""

import contextlib
import itertools
import warnings

import numpy as np
import pytest
from helpers import define
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import ringkernel as rk

pytestmark = pytest.mark.skipif(np.__version__ < "2", reason="the rules of promotion are NumPy 2's")

CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
REQUEST = np.dtype([(code, code, 3) for code in CODES], align=True)
RESULTS = 60
REPLY = np.dtype([("whole", "i8", RESULTS), ("real", "f8", RESULTS)])
OPERATORS = [*"+-*/%&|^<>", "//", "<<", ">>", "<=", "==", "!=", ">="]


def requests(count):
    draw, values = np.random.default_rng(0), np.zeros(count, REQUEST)
    for code in CODES:
        if code[0] == "f":
            edges = [0, -0.0, np.inf, -np.inf, np.nan, 0.1, 1, -1, 2.5, 6e4, 1e-7]
        else:
            low, high = (0, 1) if code == "b1" else (np.iinfo(code).min, np.iinfo(code).max)
            edges = [low, high, high // 3, low // 5, 0, 1, *([-1] * (low < 0))]
        usual = draw.normal(0, 9, (count, 3))
        usual = (np.abs(usual) if code[0] in "ub" else usual).astype(code)
        values[code] = np.where(
            draw.random((count, 3)) < 0.3, draw.choice(np.array(edges, code), (count, 3)), usual
        )
    return values


REQUESTS = requests(40)


def by_cpython(function):
    replies = np.zeros(len(REQUESTS), REPLY)
    with warnings.catch_warnings(action="ignore"):
        for request, reply in zip(REQUESTS, replies, strict=True):
            function(request, reply)
    return replies


class Writer:
    def __init__(self, draw):
        self.draw, self.lines, self.names = draw, [], []
        self.variables = {"np": np, "request": REQUESTS[0]}

    def pick(self, *options):
        return self.draw.choice(options)

    def operand(self, depth):
        """One that NumPy has the operations for, even if a program never evaluates it."""
        while True:
            with (
                contextlib.suppress(TypeError, OverflowError),
                warnings.catch_warnings(action="ignore"),
            ):
                eval(text := self.any_operand(depth), self.variables)
                return text

    def any_operand(self, depth):
        if depth == 0 or self.draw.random() < 0.2:
            index = self.pick("0", "-1", "1", "int(request['u1'][0]) % 6 - 3")
            return self.pick(f"request['{self.pick(*CODES)}'][{index}]", *self.names[-1:])
        a, b = self.operand(depth - 1), self.operand(depth - 1)
        literal, cast = self.pick("0", "1", "3", "7", "70", "-2", "0.1", "2.5", "True"), self.cast()
        return self.pick(
            *[f"({a} {self.pick(*OPERATORS)} {b})"] * 8,
            *[
                f"({a} {self.pick(*OPERATORS)} {literal})",
                f"({literal} {self.pick(*OPERATORS)} {a})",
            ]
            * 2,
            f"({self.pick('-', '~', '+')}{a})",
            f"{self.pick('abs', 'np.sign', 'np.isnan', 'np.sqrt', 'np.rint')}({a})",
            f"np.{self.pick('minimum', 'maximum')}({a}, {b})",
            f"{self.pick('min', 'max')}({cast}({a}), {cast}({b}))",
            f"({cast}({a}) if {b} else {cast}({literal}))",
            f"({cast}({a}) {self.pick('and', 'or')} {cast}({b}))",
            f"np.bool_(not {a} or {b} < {literal} <= {a})",
            f"(request['{self.pick(*CODES[1:9])}'][2] ** {self.pick(0, 2, 5)})",
        )

    def cast(self):
        return self.pick("np.float16", "np.float32", "np.float64", "np.bool_")

    def statement(self, name):
        a, b, cast = self.operand(2), self.operand(1), self.cast()
        start, whole = f"{name} = {cast}({b})", f"request['{self.pick(*CODES[1:9])}']"
        return self.pick(
            *[[f"{name} = {a}"]] * 5,
            [f"{name} = {b}", f"{name} {self.pick(*'+-*/%')}= {a}"],
            [f"{name} = np.{np.dtype(self.pick(*CODES)).type.__name__}({whole}[1])"],
            [
                start,
                f"if {a}:",
                f"    {name} = {cast}({a})",
                f"elif {name} > 1:",
                f"    {name} = {name} * {name}",
            ],
            [
                f"{name} = 1",
                f"for i in range({self.pick('3', '-3, 2', '2, -4, -2')}):",
                f"    {name} = {name} {self.pick(*'+-*^')} {whole}[i]",
                f"    if {b}:",
                f"        {self.pick('break', 'continue')}",
                f"    {name} += 1",
            ],
            [
                start,
                "n = 0",
                f"while n < 4 and {name} < 100:",
                f"    {name}, n = {cast}({name} + {a}), n + 1",
            ],
            [
                f"{name}s = np.zeros(2, {cast})",
                f"{name}s[-1] = {a}",
                f"{name} = helper({name}s, 1)",
            ],
        )

    def text(self, lines):
        head = "def helper(array, at):\n    return array[at] if array[at] else array[0]\n"
        return head + "def body(request, reply):\n" + "".join(f"    {line}\n" for line in lines)

    def add_statement(self):
        """Keeps it if NumPy has the operations, and gives one type for every request."""
        name, number = f"v{len(self.names)}", len(self.names)
        lines, kinds = [*self.lines, *self.statement(name)], set()
        function = define(self.text([*lines, f"return {name}"]))
        try:
            by_cpython(lambda *given: kinds.add(type(function(*given))))
        except (TypeError, OverflowError, ValueError):
            return
        if len(kinds) == 1 and issubclass(kind := kinds.pop(), np.generic):
            field, cast = (
                ("real", "float64") if issubclass(kind, np.floating) else ("whole", "int64")
            )
            self.lines = [*lines, f"reply['{field}'][{number}] = np.{cast}({name})"]
            self.names.append(name)
            self.variables[name] = kind(1)


@settings(max_examples=10, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_a_random_program_agrees_with_cpython(runtime, draw):
    writer = Writer(draw)
    while len(writer.names) < RESULTS:
        writer.add_statement()
    function = define(writer.text(writer.lines))
    kernel = runtime.launch(rk.Actor({"run": rk.Handler(function, request=REQUEST, reply=REPLY)}))
    found, expected = kernel.map("run", REQUESTS), by_cpython(function)
    kernel.terminate()
    for number, field in itertools.product(range(RESULTS), REPLY.names):
        source = [line for line in writer.lines if f"v{number}" in line][:7]
        np.testing.assert_array_equal(
            found[field][:, number], expected[field][:, number], str(source)
        )


def test_the_lowest_int16_wraps_when_it_is_negated(runtime):
    forms = ["-x", "abs(x)", "0 - x", "x * -1", "x // -1", "~x + 1"]
    lines = ["def body(request, reply):", "    x = request['i2'][1]"]
    for number, form in enumerate(forms):
        lines.append(f"    reply['whole'][{number}] = np.int64({form})")
        lines.append(f"    reply['real'][{number}] = np.float64({form})")
    function = define("\n".join(lines) + "\n")
    kernel = runtime.launch(rk.Actor({"run": rk.Handler(function, request=REQUEST, reply=REPLY)}))
    given = np.zeros(2, REQUEST)
    given["i2"][:, 1] = [-32768, 7]
    found = kernel.map("run", given)
    kernel.terminate()
    for field in REPLY.names:
        assert found[field][:, : len(forms)].tolist() == [[-32768] * 6, [-7, 7, *[-7] * 4]]
