"""Branches and loops on run-time values do what they do in Python."""

import dataclasses
import functools
import itertools
import operator

import numpy as np
import pytest
from object_helpers import INPUTS, Evaluated, Twins, array, define

import ringkernel as rk
from ringkernel._lowering.frontends.numpy.interpreter import loops, rolling

BODIES = {
    "early return": """
        if k > 3:
            self.count += 1
            return x * 2, 1
        elif k < 0:
            return -x, 2
        self.total += x
        return self.total, 3
    """,
    "and, or, not": "return (k and x[0]), (k or 7), not k, 0 < k <= 3 < x[3], k in (0, 5)",
    "a test guards an index": "return x[k + 2] if 0 <= k + 2 < 6 and x[k + 2] > 0 else 0.0",
    "a stray index": "self.count += 1; return x[k + 2]",
    "assert and raise": """
        self.count += 1
        assert k != 0, "no zero"
        if x[0] > 2:
            raise ValueError(f"{x[0]} is too much")
        return self.count
    """,
    "None on some paths": """
        def positive(v):
            if v > 0:
                return v
        found = positive(x[0])
        if found is None:
            return -1.0
        return found + (positive(x[1]) or 10)
    """,
    "a name bound under the same test": """
        if k > 2:
            y = x * 2
        else:
            unused = "text"
        return y if k > 2 else x
    """,
    "strings and functions by path": """
        mode = "up" if k > 2 else "down" if k else "still"
        f = np.sin if mode == "up" else (lambda v: v + 1)
        return f(x), {"up": 1, "down": 2, "still": 3}[mode]
    """,
    "either of two arrays is written": """
        target = self.total if k > 0 else self.other
        target[1:] += x[1:]
        self.total[0] += 1
        return target
    """,
    "a swap on one path": """
        if k > 0:
            self.total, self.other = self.other, self.total
        self.total += x
    """,
    "a number or an array": """
        y = 0.0
        if k > 0:
            y = x * 2
        return y + x
    """,
    "an int that is chosen over a byte does not wrap": """
        pixel, total = np.uint8(abs(k) * 50), 0
        for v in np.abs(x * 25).astype("u1"):
            total += int(max(60, min(v, 100)) * 3)
        return total, int(min(pixel, 100) * 3), int(max([pixel, 1]) - 2)
    """,
    "while": """
        turns, n = 0, abs(k) + 5
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            turns += 1
        return turns
    """,
    "while with break and else": """
        i = 0
        while i < k:
            if x[i] > 3:
                break
            i += 1
        else:
            i = -1
        return i
    """,
    "while True": """
        guess = 1.0
        while True:
            better = (guess + abs(x[0]) / guess) / 2
            if abs(better - guess) < 1e-12:
                found = better
                break
            guess = better
        return found
    """,
    "a while that is not reached": """
        if k > 0:
            while k != 1:
                k -= 1
        return k
    """,
    "a while that runs off an array": """
        i = 0
        while x[i] > 0:
            i += 1
        return i
    """,
    "a while after a failed assert": """
        assert k >= 0
        while k != 0:
            k -= 1
        return k
    """,
    "return from nested loops": """
        for i in range(6):
            for j in range(i):
                if x[i] + x[j] > 4:
                    self.count += i
                    return i, j
        return -1, -1
    """,
    "for with else": """
        for i, v in enumerate(x):
            if v < 0:
                continue
            if v > 3:
                found = i
                break
        else:
            found = -1
        return found
    """,
    "run-time ranges": """
        total = 0
        for i in range(k, 8, 3):
            total += i
        for i in reversed(range(k)):
            total = total * 2 + i
        for i in range(9, -4, k or -4):
            total -= i
        return total
    """,
    "no check in a loop of no turns": """
        for i in range(k - 4):
            self.total[0] += x[k - 20 + 20 * (k > 4)]
    """,
    "zip": """
        for i, (a, b) in enumerate(zip(x, reversed(self.total)), 1):
            self.other[i - 1] = a * i + b
            self.total[i % 6] += 1
    """,
    "a list is filled": """
        rows, y = [x], x
        for i in range(9):
            y = y * 0.5 + i
            rows.append(y)
        return np.stack(rows), np.array([v * k for v in x]), rows[3]
    """,
    "a list is read while it is filled": """
        values = [x[0]]
        for v in x:
            values.append(values[-1] * 0.5 + v)
        return values
    """,
    "an appended array is written": """
        rows, y = [], x * 1
        for i in range(5):
            y += 1
            rows.append(y)
        return np.array(rows)
    """,
    "the best so far": """
        best = None
        for v in x:
            if v > 0 and (best is None or v < best):
                best = v
        return -1.0 if best is None else best
    """,
    "the turn before": """
        before, total = None, 0.0
        for i in range(6):
            if i > 0:
                total += x[i] * before
            before = x[i]
        return total
    """,
    "two buffers take turns": """
        old, new = x * 1, np.zeros(6)
        for _ in range(k + 2):
            new[1:-1] = old[:-2] + old[2:]
            old, new = new, old
        return old
    """,
    "a name is an attribute in the first turn only": """
        y = self.total
        for i in range(5):
            y += x
            y = y * 2
        return y
    """,
    "shapes change with each turn": """
        y, n = x, 1
        while n < 8:
            y, n = np.concatenate([y, y[:n]]), n * 2
        for i in range(5):
            y = y[i:]
        return y, np.zeros(n)
    """,
    "a loop counts": """
        n = 0
        for v in x:
            self.total += v
            n += 1
        return np.ones(n)
    """,
    "containers are carried": """
        sums, point, pair = {"a": 0.0, "b": x}, Point(0.0, 1.0), [1, 2]
        for v in x:
            sums["a"] += v
            sums["b"] = sums["b"] * v
            point = Point(point.y, point.x + v)
            pair = [pair[1], pair[0] + k]
        return sums, point.x, pair
    """,
    "a run-time index into a list": """
        table = [x[0], 2, 3.5]
        table[k % 3] = 9
        return table, (10, 20, 30, 40)[k], {0: 1.0, 3: 2.0, -2: x[1]}[k]
    """,
    "generators": """
        return (
            sum(v * v for v in x if v > 0),
            any(v > 8 for v in x),
            all(x[i] < 0 for i in range(k + 6)),
            max((v for v in x if v < 0), default=0.0),
            min(range(6), key=lambda i: abs(x[i] - k)),
            next((i for i in range(6) if x[i] > 1), -1),
            [a * b for a in (1, 2) for b in x[:2]],
            {name: (last := v) for name, v in zip("ab", x)},
            last,
        )
    """,
    "library loops": """
        pairs = [a - b for a, b in itertools.pairwise(x)]
        first, *rest = sorted(pairs, reverse=True)
        return first, rest, functools.reduce(lambda a, b: a * 2 + b, map(abs, x))
    """,
    "tuples are compared": """
        pairs = [(abs(round(v)), n) for n, v in enumerate(x[:3])]
        return max(pairs), sorted(pairs), (k, 1) <= (3, 1, 0), min(pairs, key=itemgetter(1))
    """,
    "any stops early": """
        def is_large(v):
            self.count += 1
            return v > 1
        return any(map(is_large, x))
    """,
    "indices of an array": """
        for (i, j), v in np.ndenumerate(x.reshape(2, 3)):
            self.total[i + j] += v
        return sum(i * j * k for i, j in np.ndindex(9, 11))
    """,
    "integers that one type cannot hold": """
        y = np.int32(k) if k > 0 else 100_000
        z = 2**53 + 1 if k > 0 else 0.5
        return int(y * 100_000), z % 2, (True if k else 5) is True
    """,
    "a window is cut short by an end": """
        for i in range(40):
            self.total[i % 6] += x[i % 6 : i % 6 + 3].mean()
        return np.sum(x[k - 1 : k + 2]), x.reshape(2, 3)[1, k : k + 2].sum()
    """,
    "match": """
        match k:
            case 0 | 5:
                return 1
            case n if n < 0:
                return n
        with np.errstate(divide="ignore"):
            return 7
    """,
    "closures": """
        total = 0.0
        def add(v, scale=k):
            nonlocal total
            if v > 0:
                total += v * scale
        for v in x:
            add(v)
        return total
    """,
}


@dataclasses.dataclass
class Point:
    x: float
    y: float


def subject_with(body):
    source = f"""
class Subject:
  def __init__(self):
    self.count, self.total, self.other = 0, np.zeros(6), np.ones(6)

  def run(self, x: array("f8", 6), k: int):
        {body}
"""
    names = {"itertools": itertools, "functools": functools, "itemgetter": operator.itemgetter}
    return define(source, Point=Point, **names)()


@pytest.fixture(params=["as it chooses", "never unrolled for speed"])
def _unrolling(request, monkeypatch):
    if request.param != "as it chooses":
        monkeypatch.setattr(rolling, "CHEAP_OPERATIONS", 0)
        monkeypatch.setattr(loops, "FEW_TURNS", 1)


@pytest.mark.usefixtures("_unrolling")
@pytest.mark.parametrize("name", BODIES)
def test_a_method_does_what_it_does_in_python(name):
    twins = Twins(subject_with(BODIES[name]))
    for x, k in INPUTS:
        twins.run(x, k)


def test_a_failure_names_its_line_and_its_text():
    compiled = Evaluated(subject_with(BODIES["assert and raise"]))
    with pytest.raises(rk.HandlerError, match=r"`k != 0` fails: no zero at <cell-\w+>:9$"):
        compiled.call("run", *INPUTS[1])
    with pytest.raises(rk.HandlerError, match=r"ValueError: \{x\[0\]\} is too much at .*:11$"):
        compiled.call("run", *INPUTS[2])


class Rollout:
    def __init__(self):
        self.plan = np.linspace(0, 1, 300, dtype="f4")

    def cost(self, start: array("f4", 2), gains: array("f4", 8)):
        x, v = start
        costs = []
        for t in range(300):
            push = self.plan[t] * gains
            x, v = x + 0.01 * v, v + 0.01 * push
            costs.append(x * push)
        return np.array(costs)


def test_a_long_loop_is_one_loop_with_no_check_and_nothing_idle():
    twins = Twins(Rollout())
    twins.cost(np.float32([1, 2]), np.arange(8, dtype="f4"))
    (loop,) = twins.compiled.nodes("cost", "loop")
    assert loop.detail[1:] == (298, 2)
    assert not twins.compiled.nodes("cost", "check")
    assert all(len(each.inputs) <= 3 for each in twins.compiled.nodes("cost", "concatenate"))


class Log:
    def __init__(self):
        self.rows, self.count = np.zeros((4096, 4)), 0

    def add(self, row: array("f8", 4)):
        if row[0] < 0:
            self.rows[0, 0] = -1
        elif row[0] > 0:
            self.rows[self.count % 4096] = row
            self.count += 1


def test_a_guarded_write_to_a_large_array_touches_only_its_elements():
    twins = Twins(Log())
    for first in (1, 0, -1, 2):
        twins.add(np.full(4, float(first)))
    assert all(each.size <= 4 for each in twins.compiled.nodes("add", "map"))
