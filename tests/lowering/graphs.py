"""Random programs with every kind of node, whose results do not hang on how floats are rounded.

Floats stay small. One that may have been rounded goes only into functions with a gentle slope, so
integers and bools are exact, and so is every choice that is made by them.
"""

import math
import random
from dataclasses import replace

import numpy as np

from ringkernel._core.halves import HALVES, to_bits
from ringkernel._core.signature import Signature
from ringkernel._lowering import arrays as a
from ringkernel._lowering import graph as g

LENGTHS = (1, 1, 2, 2, 3, 3, 4, 5, 8, 16, 17, 32, 45, 64, 130)
LONG = (256, 515, 2100)
MAX_SIZE = 2200
FLOATS = [np.dtype(name) for name in ("f4", "f4", "f4", "f4", "f8")]
INTEGERS = [np.dtype(name) for name in ("i1", "i2", "i4", "i4", "i8", "i8", "u1", "u2", "u4", "u8")]
TYPES = [*FLOATS * 4, *INTEGERS, g.BOOL, g.BOOL]
SLOTS = 5  # The input "slot" is an index into this many.

# Of a float from -1 to 1, or from 1 to 3.
NEAR_ZERO = ["exp", "exp2", "expm1", "sigmoid", "erf", "erfc", "sin", "cos", "tan", "arctan"]
NEAR_ZERO += ["sinh", "cosh", "tanh", "arcsinh"]
NEAR_ZERO_HALVED = ["arcsin", "arccos", "arctanh"]
POSITIVE = ["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "arccosh", "lgamma"]
ROUNDINGS = ["floor", "ceil", "trunc", "rint"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal"]
OF_BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum"]
DIVISIONS = ["floor_divide", "remainder", "fmod"]
_NOT_ROUNDED = {"maximum", "minimum", "negative", "absolute", "where", "cast", *ROUNDINGS}


def values_for(node, rng):
    if node.dtype.kind == "f":
        return np.asarray(rng.uniform(-2, 2, node.shape), node.dtype)
    if node.dtype.kind == "b":
        return np.asarray(rng.random(node.shape) < 0.5)
    limits = np.iinfo(node.dtype)
    anything = rng.integers(limits.min, limits.max, node.shape, node.dtype, endpoint=True)
    small = rng.integers(max(limits.min, -9), 10, node.shape, node.dtype)
    return np.where(rng.random(node.shape) < 0.1, anything, small)


def inputs_for(program, seed, *, strays=False):
    """With `strays`, the call fails if the program looks at its input "slot"."""
    rng = np.random.default_rng(seed)
    inputs = {name: values_for(node, rng) for name, node in program.inputs.items()}
    slot = rng.choice([SLOTS, -SLOTS - 1, 2**32]) if strays else rng.integers(-SLOTS, SLOTS)
    return inputs | {"slot": np.array(slot, "i8")}


def random_program(seed, count, has_halves=False):
    """Of about `count` operations."""
    return _Maker(seed, has_halves).program(count)


def random_methods(seed, count):
    """Three of about `count` operations each, over one state. Some loop on a condition."""
    return _Maker(seed).methods(count)


def program_of(inputs, results, weights=(), states=()):
    outputs = {f"y{n}": x for n, x in enumerate(results)}
    signature = Signature(tuple((name, name) for name in inputs), tuple(outputs))
    return g.Program(inputs, outputs, signature, dict(weights), dict(states))


class _Maker:
    def __init__(self, seed, has_halves=False):
        self.has_halves = has_halves
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.choose = self.random.choice
        self.inputs = {"slot": g.placeholder((), "i8")}
        self.weights, self.states = {}, {}
        self.pool, self.unused, self.steps = [], [], []
        self.rounded = set()  # Inputs and carried values that may differ in their last bits.

    def chance(self, probability):
        return self.random.random() < probability

    def program(self, count):
        self.pool.append(self.new_input(self.shape(), g.FLOAT32))
        for _ in range(self.choose([0, 1, 2, 3])):
            self.pool.append(self.new_state())
        self.grow(count)
        states = {
            name: g.State(x, first, self.next_state(x)) for name, (x, first) in self.states.items()
        }
        results = [*self.unused, *self.random.sample(self.pool, min(len(self.pool), 2))]
        return program_of(self.inputs, results, self.weights, states)

    def methods(self, count):
        states, programs, emits = [self.new_state() for _ in range(4)], {}, {}
        for name in ("first", "second", "third"):
            self.inputs = {"slot": g.placeholder((), "i8")}
            self.pool, self.unused = [*states, self.new_input(self.shape(), g.FLOAT32)], []
            with g.collecting_checks() as checks:
                self.grow(self.choose([1, count // 2]))
                self.pool += self.loop_on_a_condition() if self.chance(0.6) else []
                self.grow(self.choose([1, count // 2]))
                following = {
                    key: g.State(x, first, self.next_state(x) if key != "s0" else x)
                    for key, (x, first) in self.states.items()
                }
            emitted = self.like((3, *self.shape(64)), self.choose(TYPES))
            emits[name] = np.dtype((emitted.dtype, emitted.shape[1:]))
            effects = [g.Effect(name, self.exact((3,), g.BOOL), (emitted,))]
            program = program_of(self.inputs, [*self.unused, self.pool[-1]], (), following)
            programs[name] = replace(program, effects=effects, checks=[checks.passed])
        whole = {name: replace(each, weights=self.weights) for name, each in programs.items()}
        return g.Methods(whole, emits)

    def loop_on_a_condition(self):
        turns = g.apply("remainder", self.inputs["slot"], 4)
        first, outer = [self.any() for _ in range(self.choose([1, 2]))], (self.pool, self.unused)

        def body(carried):
            _, left, *values = carried
            self.pool, self.unused = [*self.pool, *values], list(values)
            self.grow(self.choose([1, 3]))
            following = [self.next_carried(x, values) for x in values]
            return [g.apply("less", 1, left), g.subtract(left, 1), *following]

        last = g.while_loop([g.apply("less", 0, turns), turns, *first], body)[2:]
        self.pool, self.unused = outer[0], outer[1] + last
        return last

    def grow(self, count):
        makers = [self.map, self.product] * 3 + [self.view, self.reduction] * 2
        makers += [self.concatenation, self.gather, self.scatter, self.layer]
        for _ in range(count):
            nests = len(self.steps) < 2 and self.chance(0.2 if self.steps else 0.05)
            for x in self.loop() if nests else [self.choose(makers)()]:
                x = x if x.size <= MAX_SIZE else self.shrunk(x)
                self.pool.append(x)
                self.unused.append(x)

    def shrunk(self, x):
        while x.size > MAX_SIZE:
            x = g.slice_along(x, x.shape.index(max(x.shape)), 1, None, 2)
        return x

    def shape(self, most=MAX_SIZE):
        while True:
            lengths = LENGTHS + LONG * self.chance(0.2)
            shape = tuple(
                self.choose(lengths) for _ in range(self.choose([0, 1, 1, 2, 2, 2, 3, 4]))
            )
            if math.prod(shape) <= most:
                return shape

    def new_input(self, shape, dtype):
        x = self.inputs[f"x{len(self.inputs)}"] = g.placeholder(shape, dtype)
        return x

    def new_weight(self, shape, dtype):
        x = g.placeholder(shape, dtype)
        if self.has_halves and dtype == g.FLOAT32:
            bits, half = g.placeholder(shape, "u2"), self.choose(HALVES)
            array = to_bits(half, values_for(x, self.rng))
            self.weights[f"w{len(self.weights)}"] = g.Weight(bits, array, half=half)
            return g.widen(bits, half)
        self.weights[f"w{len(self.weights)}"] = g.Weight(x, values_for(x, self.rng))
        return x

    def new_state(self):
        shape = self.shape() if self.chance(0.6) else (SLOTS, *self.shape(MAX_SIZE // SLOTS))
        x = g.placeholder(shape, self.choose(TYPES))
        first = values_for(x, self.rng) if self.chance(0.6) else np.zeros(shape, x.dtype)
        self.states[f"s{len(self.states)}"] = x, first
        self.rounded.add(x)
        return x

    def next_state(self, x):
        if x.ndim and self.chance(0.5):
            following = self.scatter(x)
            # As a cache is read once it has been written.
            self.unused += [self.product(following)] if self.chance(0.6) else []
            return following
        if x.ndim and self.chance(0.3):
            new = self.like((1, *x.shape[1:]), x.dtype)
            return g.concatenate([g.slice_along(x, 0, 1), new], 0)
        return x if self.chance(0.1) else self.like(x.shape, x.dtype)

    def is_exact(self, x):
        def rounds(node):
            if node.kind in ("map", "reduce", "scatter"):
                return node.detail is not None and node.detail not in _NOT_ROUNDED
            return node.kind in ("contract", "carried", "result") or node in self.rounded

        return not any(map(rounds, g.in_order([x], lambda node: node.dtype.kind != "f")))

    def any(self, dtype=None):
        """A node made so far, most often one that nothing uses yet."""
        fits = [x for x in self.unused if dtype is None or x.dtype.kind == dtype.kind]
        x = self.choose(fits if fits and self.chance(0.7) else self.pool[-self.choose([4, 99]) :])
        if dtype is not None and dtype.kind != "f" and not self.is_exact(x):
            return self.exact(x.shape, dtype)
        self.unused = [each for each in self.unused if each is not x]
        return x if dtype is None else self.converted(x, dtype)

    def exact(self, shape, dtype):
        fits = [x for x in self.pool if self.is_exact(x)]
        if len(self.inputs) < 4 and math.prod(shape) <= MAX_SIZE and self.chance(0.5):
            return self.new_input(shape, dtype)
        return self.fitted(self.converted(self.choose(fits), dtype), shape)

    def converted(self, x, dtype):
        if x.dtype.kind == "f" and dtype.kind != "f":
            return g.apply("less", x, 0) if dtype == g.BOOL else g.cast(g.cast(x, "i2"), dtype)
        if x.dtype.kind in "iu" and dtype.kind == "f":
            return a.clip(g.cast(g.apply("fmod", x, 3), dtype), -2, 2)
        return g.cast(x, dtype)

    def like(self, shape, dtype):
        way = self.random.random()
        if way < 0.2:
            return self.new_weight(shape, dtype)
        if way < 0.27 and math.prod(shape) < 300:
            return g.constant(values_for(g.placeholder(shape, dtype), self.rng))
        if way < 0.32 and shape:
            return self.fitted(self.converted(g.iota(shape[-1]), dtype), shape)
        return self.fitted(self.any(dtype), shape)

    def fitted(self, x, shape):
        """Some view of `x` with that shape."""
        if x.size == math.prod(shape):
            return g.reshape(x, shape)
        strides, room, plain = [0] * len(shape), x.size - 1, 1
        for axis in self.order(len(shape)) if self.chance(0.3) else reversed(range(len(shape))):
            strides[axis] = min(plain, room // max(shape[axis] - 1, 1))
            room, plain = room - strides[axis] * (shape[axis] - 1), plain * shape[axis]
        return g.as_strided(x, shape, strides, self.choose([0, room, self.random.randint(0, room)]))

    def order(self, ndim):
        return self.random.sample(range(ndim), ndim)

    def with_an_axis(self, x):
        x = x if x.ndim else g.reshape(x, (1,))
        return x, self.random.randrange(x.ndim)

    def view(self, x=None):
        x, axis = self.with_an_axis(x or self.any())
        length = x.shape[axis]
        cut, factor = self.random.randrange(length), math.gcd(x.size, self.choose([2, 6, 40, 136]))
        x = self.choose(
            [
                lambda: g.transpose(x, self.order(x.ndim)),
                lambda: g.reshape(x, self.choose([(-1,), (factor, -1), (-1, 1, factor)])),
                lambda: g.slice_along(x, axis, cut, None, self.choose([1, 1, 2, 3, -1, -2])),
                lambda: g.select(x, axis, cut),
                lambda: a.unfold(x, axis, min(cut + 1, 3), self.choose([1, 2])),
                lambda: a.repeat(x, self.choose([2, 3]), axis),
                lambda: g.broadcast_to(x, (self.choose([2, 3]), *x.shape)),
                lambda: a.diagonal(x, 0, axis, axis - 1) if x.ndim > 1 else a.flip(x, [0]),
                lambda: self.fitted(x, self.shape()),
            ]
        )()
        return self.view(x) if x.ndim < 5 and x.size <= MAX_SIZE and self.chance(0.4) else x

    def beside(self, x, dtype=None):
        """It broadcasts to the shape of `x`."""
        shape = [1 if self.chance(0.2) else length for length in x.shape]
        return self.like(tuple(shape[self.chance(0.2) :]), dtype or x.dtype)

    def map(self):
        x = self.any()
        if self.chance(0.12):
            return g.where(self.beside(x, g.BOOL), x, self.beside(x))
        if self.chance(0.25) and self.is_exact(x):
            if self.chance(0.5):
                return self.converted(x, self.choose(TYPES))
            return g.apply(self.choose(COMPARISONS), x, self.exact(x.shape, x.dtype))
        if x.dtype.kind == "f":
            return self.map_of_floats(x)
        if self.chance(0.2):
            names = ["invert"] if x.dtype == g.BOOL else ["invert", "negative", "absolute"]
            return g.apply(self.choose(names), x)
        if x.dtype == g.BOOL:
            return g.apply(self.choose(OF_BITS), x, self.beside(x))
        names = ["add", "subtract", "multiply", "power", "left_shift", "right_shift"]
        return g.apply(self.choose(names + OF_BITS + DIVISIONS), x, self.beside(x))

    def map_of_floats(self, x):
        if self.chance(0.4) and self.is_exact(x):
            name = self.choose([*ROUNDINGS, *DIVISIONS, "copysign"])
            if name == "copysign":
                return g.apply(name, self.beside(x), g.subtract(x, 0.3))
            return g.apply(name, x, *[self.choose([0.75, -1.5])] * (name in DIVISIONS))
        if self.chance(0.5):
            name = self.choose(["add", "subtract", "multiply", "maximum", "minimum"])
            return self.tamed(g.apply(name, x, self.beside(x)))
        name = self.choose([*NEAR_ZERO, *NEAR_ZERO_HALVED, *POSITIVE, "divide", "power", "arctan2"])
        if self.chance(0.15):
            return g.apply(self.choose(["negative", "absolute"]), x)
        small = a.clip(x, -1, 1)
        if name in NEAR_ZERO + NEAR_ZERO_HALVED:
            return g.apply(name, small if name in NEAR_ZERO else g.multiply(small, 0.5))
        if name in POSITIVE:
            return g.apply(name, g.add(small, 2.25))
        operands = g.add(small, 2), a.clip(self.beside(x), -1, 1)
        return g.apply(name, *(operands if name == "power" else reversed(operands)))

    def tamed(self, x, terms=1):
        if x.dtype.kind != "f":
            return x
        x = a.scaled(x, terms**-0.5 / 2)
        return self.choose([lambda: g.apply("tanh", x), lambda: a.clip(x, -2, 2)])()

    def reduction(self):
        x = self.any()
        axes = [axis for axis in range(x.ndim) if self.chance(0.4)] or [-1]
        name = self.choose(
            ["maximum", "minimum", "multiply", "add", "add"][: 2 if x.dtype == g.BOOL else 5]
        )
        terms = a.count_of(x, axes)
        if name == "multiply" and x.dtype.kind == "f":
            x = g.add(g.multiply(x, 0.25 / terms), 1)
        result = g.reduce(name, x, axes, self.chance(0.5))
        return self.tamed(result, terms) if name in ("add", "multiply") else result

    def product(self, x=None):
        x = x or self.any(self.choose(FLOATS) if self.chance(0.7) else None)
        x, _ = self.with_an_axis(g.cast(x, "i4") if x.dtype == g.BOOL else x)
        width = self.choose([n for n in (*LENGTHS, 256) if n * x.size <= 40 * MAX_SIZE])
        if self.chance(0.6):
            shape = self.choose([(width, x.shape[-1]), (x.shape[-1], width)])
            weight = self.new_weight(shape, x.dtype)
            weight = weight if shape[1] == x.shape[-1] else g.transpose(weight, [1, 0])
            bias = self.new_weight((width,), x.dtype) if self.chance(0.5) else None
            return self.tamed(a.linear(x, weight, bias), x.shape[-1])
        axes = self.random.randint(1, x.ndim)
        kept = [self.choose([1, length]) for length in x.shape[:-axes]]
        other = self.like((*kept, width, *x.shape[-axes:]), x.dtype)
        pair = self.random.sample([g.expand_dims(x, -axes - 1), other], 2)
        return self.tamed(g.contract(*pair, axes), math.prod(x.shape[-axes:]))

    def layer(self):
        x, axis = self.with_an_axis(self.any(g.FLOAT32))
        way = self.choose(["softmax", "norm", "gates", "convolution"])
        if way == "softmax":
            return a.softmax(x, axis)
        if way == "norm":
            return a.clip(a.layer_norm(x, [axis], None, None, 0.5), -2, 2)
        if way == "gates":
            size = self.choose([3, 16, 45])
            rows = g.reshape(g.slice_along(x, -1, 0, 130), (-1, min(x.shape[-1], 130)))
            weight = self.new_weight((2 * size, rows.shape[1]), x.dtype)
            sums = a.linear(g.slice_along(rows, 0, 0, 8), g.multiply(weight, rows.shape[1] ** -0.5))
            gate, new = a.split(sums, [size, size], -1)
            return g.multiply(g.apply("sigmoid", gate), g.apply("tanh", new))
        groups, rank = self.choose([1, 1, 4]), self.choose([1, 2])
        image = self.fitted(x, (1, 4, *(self.choose([3, 8, 17]) for _ in range(rank))))
        weight = self.new_weight((self.choose([4, 12]), 4 // groups, *[3] * rank), x.dtype)
        options = {"strides": [self.choose([1, 2])] * rank, "pads": [(1, self.chance(0.5))] * rank}
        return self.tamed(a.convolution(image, weight, groups=groups, **options), 4 * 3**rank)

    def concatenation(self):
        x, axis = self.with_an_axis(self.any())
        lengths = [self.choose([1, 3, min(x.shape[axis], 17)]) for _ in range(self.choose([1, 2]))]
        shapes = [(*x.shape[:axis], length, *x.shape[axis + 1 :]) for length in lengths]
        parts = [x, *(x if self.chance(0.1) else self.like(shape, x.dtype) for shape in shapes)]
        return g.concatenate(self.random.sample(parts, len(parts)), axis)

    def index(self, shape, length):
        """From `-length` to `length`, unless "slot" strays."""
        if length >= SLOTS and self.chance(0.4):
            return g.broadcast_to(g.checked_index(self.inputs["slot"], SLOTS, wraps=True), shape)
        index = g.apply("remainder", self.like(shape, self.choose([g.INT32, g.INT64])), length)
        return g.subtract(index, length) if self.chance(0.3) else index

    def gather(self):
        x, axis = self.with_an_axis(self.any())
        if self.chance(0.3):
            x = self.new_weight((self.choose([5, 130]), self.choose(LENGTHS)), g.FLOAT32)
            return a.take(x, self.index(self.shape(16), x.shape[0]))
        if self.chance(0.5):
            return a.take(x, self.index(self.shape(4), x.shape[axis]), axis)
        return a.take_along_axis(x, self.index(x.shape, x.shape[axis]), axis)

    def scatter(self, x=None):
        x, axis = self.with_an_axis(x or self.any())
        axis = 0 if x.shape[0] == SLOTS else axis
        count = self.choose(
            [n for n in (1, 1, 3, 17) if n * x.size <= 4 * MAX_SIZE * x.shape[axis]]
        )
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        combine = self.choose([None, None, "add", "multiply", "maximum", "minimum"])
        values = self.like(shape, x.dtype)
        if x.dtype.kind == "f" and combine in ("add", "multiply"):
            values = g.add(g.multiply(values, 0.1 / count), combine == "multiply")
        if self.chance(0.5):
            return a.put_along(
                x, self.index((count,), x.shape[axis]), values, axis, combine, wraps=True
            )
        return a.scatter_along_axis(x, self.index(shape, x.shape[axis]), values, axis, combine)

    def loop(self):
        turns, first = (
            self.choose([2, 3, 4, 5]),
            [self.any() for _ in range(self.choose([0, 1, 1, 2, 3]))],
        )
        sequence = self.like((turns, *self.shape(MAX_SIZE // turns)), self.choose(TYPES))
        outer = self.pool, self.unused

        def body(step, carried):
            self.steps.append(step)
            seen = g.at_step(sequence, self.choose([step, g.subtract(turns - 1, step)]))
            self.pool, self.unused = [*self.pool, step, seen, *carried], [seen, *carried]
            if self.chance(0.4):
                following, self.unused = self.element_by_element(carried, sequence, step)
            else:
                self.grow(self.choose([1, 3, 5]))
                following = [self.next_carried(x, carried) for x in carried]
            self.steps.pop()
            return following, self.unused or [self.pool[-1]]

        last, stacked = g.loop(turns, first, body)
        self.pool, self.unused = outer
        return [x for x in last + stacked if self.chance(0.9)]

    def element_by_element(self, carried, sequence, step):
        """The next values, and some to stack."""
        following = []
        for x in carried:
            seen = g.at_step(self.fitted(sequence, (sequence.shape[0], *x.shape)), step)
            if self.chance(0.3):
                slot = g.add(self.inputs["slot"], g.cast(g.apply("minimum", step, 0), "i8"))
                seen = a.take(self.new_weight((SLOTS, *x.shape), x.dtype), slot)
            others = [y for y in carried if y.size in (1, x.size)]
            for y in (seen, self.choose(others), self.new_weight(x.shape, x.dtype)):
                if x.dtype.kind == "f" or y.dtype.kind != "f":
                    y = g.reshape(self.converted(y, x.dtype), x.shape if y.size > 1 else ())
                    x = self.tamed(g.apply("bitwise_xor" if x.dtype == g.BOOL else "add", x, y))
            following.append(x)
        return following, [x for x in (*carried, *following) if self.chance(0.3)]

    def next_carried(self, x, carried):
        if self.chance(0.15):
            return self.choose([y for y in carried if (y.shape, y.dtype) == (x.shape, x.dtype)])
        if x.ndim and self.chance(0.2):
            return self.scatter(x)
        new = self.like(x.shape, x.dtype)
        return self.tamed(g.add(x, new)) if x.dtype != g.BOOL and self.chance(0.5) else new
