"""Writes classes of array statements, views, branches and loops. All is in integers, so exact."""

import numpy as np

HEAD = """
class Part:
    def __init__(self):
        self.v, self.k = np.arange(4), 1

    def push(self, x, k):
        if k % 3 == 0:
            return self.v
        self.v += x
        self.k = (self.k + k) % 11
        return self.v * 2

def bump(x, k):
    if k > 2:
        x[k % 4] += 1
        return x
    return x - k

class Subject:
    def __init__(self):
        self.p, self.q = np.array([3, 1, 4, 1]), np.array([2, 7, 1, 8])
        self.m, self.big = np.arange(12).reshape(3, 4), np.arange(4096)
        self.n, self.limit, self.mode = 0, 3, "idle"
        self.parts = [Part(), Part()]
        self.pair = [np.ones(4, int), np.zeros(4, int)]
        self.out = rk.Emit("i8")
"""
SHARING = ["", "", "", "self.q = self.p", "self.q = self.m[1]", "self.pair[1] = self.p[::-1]"]
ARRAYS, ATTRIBUTES = ("a", "b", "c"), ("self.p", "self.q", "self.pair[0]", "self.parts[1].v")
MODES = ("'idle'", "'busy'", "'done'")
RESULT = "return a + 0, b, c, i, j"


class Writer:
    def __init__(self, random):
        self.random, self.counters, self.names = random, [], 0
        self.aliasing = random.choice([0.05, 0.2, 0.5])
        self.helper = None

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def number(self, depth=2):
        plain = self.pick("i", "j", "k", "self.n", "self.limit", "2", *self.counters * 2)
        if not depth:
            return plain
        return self.pick(
            plain,
            lambda: f"int({self.place()}[{self.index()}] % 7)",
            lambda: f"({self.number(depth - 1)} + {self.number(depth - 1)}) % 9",
            lambda: f"int({self.array(0)}.sum() % 5)",
            lambda: f"({self.number(0)} if {self.test(0)} else {self.number(0)})",
            lambda: f"int(self.big[{self.number(0)}] % 6)",
            lambda: f"({self.number(0)} and {self.number(0)})",
        )

    def index(self):
        return self.pick("0", "-1", "2", lambda: f"{self.number(0)} % 4")

    def test(self, depth=1):
        simple = f"{self.number(depth)} {self.pick('<', '>', '==', '!=')} {self.number(0)}"
        if not depth:
            return simple
        return self.pick(
            simple,
            lambda: f"{self.number(1)} % 2",
            lambda: f"({self.test(0)} {self.pick('and', 'or', 'and not')} {self.test(0)})",
            lambda: f"self.mode == {self.pick(*MODES)}",
            lambda: f"1 < {self.number(0)} <= {self.number(1)}",
        )

    def place(self):
        """An array that exists already, or a view of one."""
        return self.pick(
            *ARRAYS * 2,
            *ATTRIBUTES,
            lambda: f"self.m[{self.number(0)} % 3]",
            lambda: f"{self.pick(*ARRAYS, *ATTRIBUTES)}[::-1]",
            lambda: self.pick("self.m[1]", "self.big[2:6]", f"self.pair[{self.number(0)} % 2]"),
        )

    def array(self, depth=1):
        if not depth:
            return self.place()
        if self.random.random() < self.aliasing:
            return self.pick(
                self.place,
                self.place,
                lambda: f"({self.place()} if {self.test(0)} else {self.place()})",
                lambda: f"bump({self.place()}, {self.number(0)})",
                lambda: f"self.parts[{self.number(0)} % 2].push({self.place()}, {self.number(0)})",
            )
        return self.pick(
            lambda: f"({self.place()} + {self.place()}) % 13",
            lambda: f"{self.place()} - {self.number(1)}",
            lambda: f"{self.place()}.copy()",
            lambda: f"np.roll({self.place()}, 1)",
        )

    def simple(self):
        operator = self.pick("+=", "-=", "^=")
        return self.pick(
            lambda: f"{self.pick(*ARRAYS)} = {self.array()}",
            lambda: f"{self.pick(*ARRAYS)} = {self.array()}",
            lambda: f"{self.pick(*ATTRIBUTES)} = {self.array()}",
            lambda: f"{self.pick(*ARRAYS, *ATTRIBUTES)} {operator} {self.pick(self.array, '1')}",
            lambda: f"{self.place()}[{self.index()}] {self.pick('=', operator)} {self.number()}",
            lambda: f"{self.place()}[1:] = {self.place()}[:-1]",
            lambda: f"self.big[{self.number(0)}] {self.pick('=', operator)} {self.number()}",
            lambda: f"{self.pick('i', 'j', 'self.n')} = {self.number()}",
            lambda: f"self.mode = {self.pick(*MODES)}",
            lambda: "{0}, {1} = {1}, {0}".format(*self.random.sample(ARRAYS + ATTRIBUTES[:2], 2)),
            lambda: self.pick(
                f"assert {self.test(0)} or {self.test(0)} or k < 5",
                f"j = int({self.place()}[{self.number(0)} - 4] % 5)",
                f"i = sum(int(e) for e in {self.place()} if e > {self.number(0)}) % 7",
                f"a = np.array([{self.number(0)} + e for e in {self.place()}])",
                f"b, i = self._help({self.place()}, {self.number(0)})" if self.helper else "pass",
                f"self.out({self.number(1)})" if not self.names else "pass",
            ),
        )

    def block(self, depth, exits, most=3):
        return [
            f"    {line}"
            for _ in range(self.random.randint(1, most))
            for line in self.statement(depth, exits)
        ]

    def statement(self, depth, exits):
        kind = self.random.random()
        if not depth or kind < 0.55:
            return [self.simple()]
        if kind < 0.78:
            lines = [f"if {self.test()}:", *self.block(depth - 1, exits)]
            lines += [f"    {self.pick(*exits)}"] * (self.random.random() < 0.45)
            return lines + (["else:", *self.block(depth - 1, exits)] if kind < 0.65 else [])
        return self.loop(depth, exits)

    def loop(self, depth, exits):
        t, before, after = self.fresh("t"), [], []
        head = self.pick(
            [f"for {t} in range({self.random.randint(4, 6)}):"],
            [f"for {t} in range(7, 0, -2):"],
            [f"for {t} in range({self.number(0)} % 3, {self.number(1)} % 5):"],
            [f"for {t}, {self.pick(*ARRAYS)} in enumerate(self.m):"],
            [f"{t} = 0", f"while {t} < {self.number(0)} % 5:", f"    {t} += 1"],
            [f"{t} = 0", "while True:", f"    {t} += 1", f"    if {t} > k % 4: break"],
        )
        self.counters.append(t)
        if "range(7" in head[0] and self.random.random() < 0.5:
            rows = self.fresh("rows")
            before, after = [f"{rows} = []"], [f"c = np.stack({rows}).sum(0)"]
            body = [*self.block(depth - 1, exits[:1]), f"    {rows}.append({self.array()})"]
        else:
            body = self.block(depth - 1, (exits[0], "break", "continue"))
        self.counters.pop()
        otherwise = ["else:", *self.block(0, exits, 1)] if self.random.random() < 0.2 else []
        return [*before, *head, *body, *otherwise, *after]

    def method(self, head, first, result, depth):
        self.names = 0
        lines = [head, f"    {first}", *self.block(depth, (result,), 4), f"    {result}"]
        return [f"    {line}" for line in lines]


def random_class(random, depth=3):
    """Its text. Its methods are `one` and `two`."""
    writer = Writer(random)
    lines = [HEAD, f"        {random.choice(SHARING)}"]
    first = "b, c, i, j = a + 1, a * 2, 0, k"
    lines += writer.method("def _help(self, a, k):", first, "return b, i", 1)
    writer.helper = "_help"
    for name, own_depth in (("one", depth), ("two", 1)):
        head = f'def {name}(self, a: array("i8", 4), k: int):'
        lines += writer.method(head, first, RESULT, own_depth)
    return "\n".join(lines) + "\n"


def random_calls(seed, count):
    random = np.random.default_rng(seed)
    for _ in range(count):
        name = random.choice(["one", "one", "two"])
        yield str(name), random.integers(0, 9, 4), int(random.integers(0, 7))
