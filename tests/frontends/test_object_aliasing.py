"""Names are references and views share memory, within a call and from one call to the next."""

import numpy as np
import pytest
from object_helpers import Twins, agree, array, refusal_of, subject_of

PAIR = "self.a, self.b = np.arange(6.0), np.ones(6)"
ROWS = "self.rows = [np.zeros(6) for _ in range(3)]"
FOLLOWED = {
    "a name for an attribute": (PAIR, "y = self.a; y += x; y = y + 1; y += x; return y"),
    "the value before": (PAIR, "old = self.a; self.a = self.a + x; return old"),
    "an element is a copy": (PAIR, "v, w = self.a[0], self.a[:1]; self.a += 1; return v, w"),
    "a fancy index is a copy": (PAIR, "y = self.a[[0, 1]]; y += 1; self.a[[0, 0]] += 1; return y"),
    "rows are not swapped by a tuple": (
        "self.m = np.arange(6.0).reshape(2, 3)",
        "self.m[0], self.m[1] = self.m[1], self.m[0]; self.m[0] += k",
    ),
    "a shift overlaps itself": (PAIR, "self.a[1:] = self.a[:-1]; self.a += self.a[::-1] + x"),
    "out": (PAIR, "y = np.add(self.a, x, out=self.b); y *= 2; return self.b"),
    "asarray is no copy": (PAIR, "np.asarray(self.a)[0] += 1; np.array(self.a)[1] += 1"),
    "one array under two attributes": ("self.a = self.b = np.zeros(6)", "self.a += x"),
    "attributes that are views": (
        "self.all = np.zeros(12); self.p, self.v = self.all[:6], self.all[6:]",
        "self.v += x; self.p += self.v; return self.all",
    ),
    "a list of one array": ("self.rows = [np.zeros(6)] * 3", "self.rows[1] += x"),
    "an argument is kept": (PAIR, "y = x - self.a; self.a = x; x *= 2; return y"),
    "shared but never written": (PAIR, "self.b = self.a; self.a = self.a + x; return self.b"),
    "buffers are swapped": (PAIR, "self.b[:] = self.a + x; self.a, self.b = self.b, self.a"),
    "the right side writes to the left": (
        PAIR,
        """
        def bump():
            self.a[0] += 1
            return x
        return self.a + bump(), self.a[0] + bump()
        """,
    ),
    "a view outlives a branch": (
        PAIR,
        """
        y = self.a[1:4] if k > 0 else self.b[::2]
        self.a += x
        y *= 2
        return y
        """,
    ),
    "a row at a run-time index": (
        "self.m = np.zeros((3, 6))",
        "row, other = self.m[k % 3], self.m[0]; k += 1; row += x; return other",
    ),
    "rows of a loop are views": (
        "self.m = np.zeros((40, 6))",
        """
        for row in self.m:
            row += x
            x = x * 0.5
        """,
    ),
    "rows of either of two arrays": (
        "self.a, self.b = np.zeros((2, 3)), np.ones((2, 3), int)",
        "for row in self.a if k > 0 else self.b:\n    row += 1",
    ),
    "either of two lists changes under a loop": (
        "self.a, self.b = [0.0, 1.0], [2.0, 3.0]",
        "l = self.a if k > 0 else self.b\nfor v in l:\n    l[1] += 1\n    k += v\nreturn k",
    ),
    "either of two lengths": (PAIR, "for v in x[:2] if k > 0 else x:\n    self.a += v"),
    "the rows that a loop made are written": (
        "self.m = np.zeros((70, 6))",
        "rows = [row[1:] * 1 if k else row[1:] for row in self.m]; rows[2] += 1; return rows[:3]",
    ),
    "a list's array at a run-time index": (ROWS, "self.rows[k % 3] += x; return self.rows[0]"),
    "a list's array is replaced at a run-time index": (
        ROWS,
        "self.rows[k % 3] = self.rows[k % 3] + x; self.rows[0][1] += 1",
    ),
    "a dict's array at a run-time key": (
        "self.d = {0: np.zeros(6), 1: np.ones(6)}",
        "self.d[k % 2] *= x",
    ),
    "a list under two names": (
        "self.a = self.b = [0.0, 1.0]",
        "y = self.a; y[0] += x[0]; z = y + []; z[1] = 5.0; return self.b",
    ),
    "copies, shallow and deep": (
        ROWS,
        "a, b = copy.copy(self.rows), copy.deepcopy(self.rows); a[0] += x; b[1] += x; return a, b",
    ),
    "a transposed attribute": (
        "self.m = np.arange(6.0).reshape(2, 3).T",
        "self.m.ravel()[0] += 1; self.m.T.ravel()[1] += k",
    ),
    "is": (PAIR, "y = self.a; return y is self.a, y is self.b, y is None"),
}
REFUSED = {
    "two attributes become one array": (PAIR, "self.a += self.b; self.b[0] = 1; self.b = self.a"),
    "an attribute becomes a view": (PAIR, "self.b[0] += 1; self.b = self.a[::-1]"),
    "only sometimes": (PAIR, "self.a += x; self.b = self.a if k else self.b"),
    "views are parted": (
        "self.a = np.zeros(6); self.b = self.a[:]",
        "self.b += x; self.a = self.a + 1",
    ),
    "two lists become one": ("self.a, self.b = [0], [1]", "self.a[0] += 1; self.b = self.a"),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_write_is_seen_wherever_numpy_would_show_it(name):
    agree(subject_of(*FOLLOWED[name]))


@pytest.mark.parametrize("name", REFUSED)
def test_sharing_that_varies_between_calls_is_refused_with_a_remedy(name):
    assert "copy" in refusal_of(subject_of(*REFUSED[name]))


def test_is_cannot_be_asked_of_attributes_that_a_call_may_join():
    subject = subject_of(PAIR, "same = self.a is self.b; self.b = self.a; return same")
    assert "`is` cannot be followed" in refusal_of(subject)


class Saver:
    def __init__(self):
        self.now, self.saved = np.zeros(3), np.zeros(3)

    def add(self, x: array("f8", 3)):
        self.now += x

    def save(self):
        self.saved = self.now


class CarefulSaver(Saver):
    def save(self):
        self.saved = self.now.copy()


def test_one_method_shares_an_array_that_another_writes():
    refusal = refusal_of(Saver())
    assert "self.now += x" in refusal
    assert "both `now` and `saved`" in refusal
    twins = Twins(CarefulSaver())
    for _ in range(2):
        twins.add(np.ones(3))
        twins.save()


def test_compiling_leaves_the_object_as_it_was():
    subject = subject_of(f"{PAIR}; self.l = [1, 2]", "self.a += x; self.l.reverse()")
    agree(subject)
    assert (subject.a.tolist(), subject.l) == ([0, 1, 2, 3, 4, 5], [1, 2])
