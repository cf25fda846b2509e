"""What cannot be followed is a CompileError that shows the line and says what to do."""

import re

import pytest
from object_helpers import Evaluated, agree, define, refusal_of, subject_of

from ringkernel._lowering.frontends.numpy.interpreter import members, paths

A = "self.a = np.zeros(6)"
MODE = "mode = 'up' if k else 'down'; "
POINT = "@dataclasses.dataclass(frozen=True)\nclass Point:\n    x: int"
# The remedy, then the bodies of `__init__` and `run`, then what comes before the class.
CASES = {
    "a size from the data": ("keep the largest size", "", "return np.zeros(k)"),
    "a slice from the data": ("mask", "", "return x[:k]"),
    "a selection is returned": ("mask|np.where", "", "return x[x > 0]"),
    "a size from an attribute": (
        "`n`, which a",
        "self.n = 1",
        "self.n += 1; return np.ones(self.n)",
    ),
    "results that differ": ("same structure", "", "return x if k else x[:2]"),
    "a list's length from the data": ("largest size", "", "return [v for v in x if v > 0]"),
    "a shape changes": (r"np.zeros\(\(12,\)", A, "self.a = np.append(self.a, x)"),
    "a type changes": ("np.float32", "self.a = np.zeros(6, 'f4')", "self.a = self.a + x"),
    "a number becomes an array": ("start it as", "self.a = 0", "self.a += x"),
    "a float32 array meets float64": (
        "type; keep the other operands float32",
        "self.a = np.zeros(4, 'f4')",
        "self.a = self.a + np.ones(4) * x[0]",
    ),
    "an int32 meets int64": (
        "type; keep the other operands int32",
        "self.a = np.int32(0)",
        "self.a = self.a + np.argmax(x)",
    ),
    "integers become floats": (
        "type; start it as",
        "self.a = np.ones(4, 'i4')",
        "self.a = self.a / 2",
    ),
    "Python's integer becomes a narrow one": ("np.uint8", "self.n = 0", "self.n = np.uint8(x[0])"),
    "a narrow integer becomes Python's": ("np.uint8", "self.n = np.uint8(0)", "self.n = 200"),
    "None becomes an array": ("keep a flag", "self.a = None", "self.a = x"),
    "a string becomes a number": ("another attribute", "self.a = 'none'", "self.a = k"),
    "a string grows": ("keep a number", "self.a = ''", "self.a += 'x'"),
    "a new attribute": ("in `__init__`", "", "self.late = x"),
    "a list grows": ("with a count", "self.l = []", "self.l.append(k)"),
    "a deque fills": ("full length", "self.q = collections.deque(maxlen=3)", "self.q.append(k)"),
    "a deque loses its limit": (
        "`maxlen`",
        "self.q = collections.deque([0], maxlen=1)",
        "self.q.append(k); self.q = collections.deque([self.q[-1]])",
    ),
    "keys change their order": (
        "assign to its entries",
        "self.d = {'a': 0, 'b': 1}",
        "key = next(iter(self.d)); self.d[key] = self.d.pop(key) + k",
    ),
    "a set changes": ("an array", "self.s = {1}", "self.s.add(2)"),
    "bytes change": ("use an array", "self.b = bytearray(2)", "self.b += b'1'"),
    "a Counter changes": ("constant", "self.c = collections.Counter('a')", "self.c += self.c"),
    "a Counter is updated": ("__init__", "self.c = collections.Counter()", "self.c.update('a')"),
    "a list in a Counter": ("an attribute", "", "G[0].pop()", "G = collections.Counter({0: [1]})"),
    "float16 changes": ("use an array", "self.h = np.zeros(2, 'f2')", "self.h += 1"),
    "float16 is filled": ("read-only", "self.h = np.zeros(2, 'f2')", "self.h.fill(1)"),
    "a global": ("an attribute", "", "global N; N += 1", "N = 0"),
    "a global array": ("an attribute", "", "G[0] += 1", "G = np.zeros(2)"),
    "a global list": ("an attribute", "", "G.append(k)", "G = []"),
    "a global under an attribute": (
        "copy",
        "self.a = G",
        "self.a += x; return G",
        "G = np.zeros(6)",
    ),
    "a global iterator": ("no iterator", "", "return next(G)", "G = itertools.count()"),
    "a class attribute": ("through `self`", "Subject.n = 0", "type(self).n += 1"),
    "a class's array": ("an attribute|copy", "Subject.a = np.zeros(6)", "self.a += x"),
    "a default": ("an attribute", "", "f(k)", "def f(k, seen=[]): seen.append(k)"),
    "a closure": (
        "an attribute",
        "n = 0\ndef count():\n    nonlocal n; n += 1\nself.count = count",
        "self.count()",
    ),
    "the clock": ("pass the time", "", "return time.time()"),
    "NumPy's global generator": ("default_rng", "", "return np.random.rand(3)"),
    "Python's generator": ("default_rng", "", "return random.random()"),
    "a new generator": ("default_rng", "", "return np.random.default_rng().normal()"),
    "a global generator": ("default_rng", "", "return G.normal()", "G = np.random.default_rng()"),
    "a RandomState": ("default_rng", "self.r = np.random.RandomState(0)", "return self.r.rand()"),
    "a property that is not followed": (
        "read it in `__init__`",
        "self.c = Clock()",
        "return self.c.now",
        "class Clock(dict):\n    now = property(lambda self: time.time())",
    ),
    "__getattribute__": (
        "use a `property`",
        "self.p = Part(); self.p.n = 1",
        "return self.p.n",
        "class Part:\n    def __getattribute__(self, name):\n        return 2",
    ),
    "an attribute hides the method": ("another name", "self.run = abs", "return k"),
    "a library's view": ("copy", A + "; self.f = self.a.flat", "self.a += x; return self.f[0]"),
    "a library's object holds an attribute": (
        "copy",
        "self.a = np.ones(2); self.p = np.poly1d(self.a)",
        "self.a += 1; return self.p(2.0)",
    ),
    "a metaclass": (
        "make it in `__init__`",
        "",
        "return Part()",
        "class Meta(type):\n    __call__ = lambda cls: 1\nclass Part(metaclass=Meta): pass",
    ),
    "a cached list": ("a copy", "", "f().append(k)", "@functools.cache\ndef f(): return []"),
    "an iterator is sliced": ("a `list`", "", "return list(itertools.islice(map(abs, x), 2))"),
    "print": ("rk.Emit", "", "print(k)"),
    "try": ("with `if`", "", "try:\n    return 1 / k\nexcept ZeroDivisionError:\n    return 0.0"),
    "yield": ("use a list", "", "yield k"),
    "recursion on the data": ("a loop", "", "return k and self.run(x, k - 1)"),
    "a NumPy bool is True": ("test it alone", "", "return (x[0] > 0) is True"),
    "a choice is counted": ("test that value", "", MODE + "return [mode].count('up')"),
    "a choice is part of a key": ("test that value", "", MODE + "return (mode, 1) in {('up', 1)}"),
    "a choice is in a dict": ("test that value", "", MODE + "return {1: mode} == {1: 'up'}"),
    "an object is a key": ("use a number", "", "return Point(1) in G", POINT + "\nG = {Point(1)}"),
    "objects are counted": ("its attributes", "", "return [Point(1)].count(Point(1))", POINT),
    "a list grows under enumerate": (
        "changes its size",
        "",
        "l = [1]\nfor n, v in enumerate(l):\n    l += [v] * (n == 0)\n    k += 1\nreturn k",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_refusal_has_a_line_and_a_remedy(name):
    remedy, *parts = CASES[name]
    refusal = refusal_of(subject_of(*parts))
    assert re.search(remedy, refusal), refusal
    assert re.search(r"<cell-\w+>:\d+", refusal), refusal


def test_a_refused_write_leaves_the_users_value_alone():
    subject = subject_of("self.h = np.zeros(2, 'f2')", "self.h.fill(1); self.h += 1")
    refusal_of(subject)
    assert not subject.h.any()


def test_one_error_lists_every_problem_and_none_that_follow_from_them():
    cell = """\
        class Subject:
            def __init__(self):
                self.a = np.zeros(3)
            def one(self, k: int):
                y = np.zeros(k)
                print(k)
                return y.sum() + 1
            def two(self, x: array("f8", 4)):
                self.a = x
            def three(self, x):
                return x
    """
    refusal = refusal_of(define(cell)())
    assert re.findall(r"<cell-\w+>:(\d+)", refusal) == ["5", "6", "9", "10"]
    assert "y = np.zeros(k)" in refusal


def test_a_class_with_no_source_is_refused():
    scope = {"__name__": __name__}
    exec("class Subject:\n    def run(self, k: int):\n        return k", scope)
    assert "source" in refusal_of(scope["Subject"]())


def test_a_class_with_only_a_call_is_told_to_name_it():
    subject = define("class Subject:\n    def __call__(self, k: int):\n        return k")()
    assert "`__call__` is no handler" in refusal_of(subject)


def test_a_fault_of_the_compiler_is_a_refusal_too(monkeypatch):
    monkeypatch.setattr(members.Members, "item", lambda *_: [][0])
    refusal = refusal_of(subject_of("", "return x[0]"))
    assert "IndexError" in refusal
    assert "return x[0]" in refusal


@pytest.fixture
def work(monkeypatch):
    """What the interpreter spends, in steps."""
    spent, spend = [], paths.Paths.spend

    def counted(self, work):
        spent.append(work)
        spend(self, work)

    monkeypatch.setattr(paths.Paths, "spend", counted)
    return spent


LONG = {
    "for": "for i in range(10**9):\n    self.a += x * i",
    "while": "i = 0\nwhile i < 10**9:\n    self.a += x * i\n    i += 1",
    "nested": "for i in range(999):\n  for j in range(999):\n    for _ in x:\n      self.a += j",
    "a list in each turn": "for i in range(10**9):\n  l = []\n  l.append(x)\n  self.a += l[0]",
    "products": "w = np.full((120, 120), k)\nfor _ in range(30):\n  w[0] = w @ w[0]\nreturn w",
    "sum": "return sum(i * k for i in range(10**8))",
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_loop_is_not_unrolled(name, work):
    assert Evaluated(subject_of(A, LONG[name])).nodes("run", "loop")
    assert sum(work) < 10_000


TOO_MUCH = {
    "many shapes": "for i in range(999):\n  for j in range(99):\n    k += np.eye(i, j).sum()",
    "turns over a list": "for v in [1, 2.0] * 400_000:\n    k += v",
    "a growing array": "for i in range(10**6):\n    x = np.append(x, i)",
    "a growing array, until the data says": "while True:\n  x = np.append(x, k)\n  if x[k]: break",
    "no end": "while True:\n    k += 1",
    "a long list": "return list(range(10**8))",
    "a long repeat": "return [0] * 10**10",
    "a large power": "return 10**10**10",
    "many combinations": "return list(itertools.permutations(range(20)))",
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_early(name, work):
    assert "<cell-" in refusal_of(subject_of("", TOO_MUCH[name]))
    assert sum(work) < 15_000


@pytest.mark.parametrize(
    ("start", "remedy"),
    [
        ("self.l = [np.zeros(2) for _ in range(100_000)]", "into one array"),
        ("import weakref; self.owner = weakref.proxy(self)", "the object itself"),
        ("self.l = None\nfor _ in range(2000):\n    self.l = [self.l]", "nested more than"),
    ],
)
def test_an_object_whose_parts_cannot_be_listed_is_refused(start, remedy):
    assert remedy in refusal_of(subject_of(start, "return k"))


def test_a_while_that_turns_out_long_may_still_index_a_list():
    body = """
        i, rows = 0, [x, x * 2]
        while i < 2 or i < k:
            x, i = x + rows[i % 2], i + 1
        return x
    """
    agree(subject_of("", body))


def test_print_is_refused_as_such_when_a_library_has_replaced_it(monkeypatch):
    monkeypatch.setattr("builtins.print", lambda *_: None)
    assert "print cannot run on the device" in refusal_of(subject_of("", "print(x)"))
