"""Random numbers, each from a key and a counter of its own."""

import math
from collections.abc import Callable
from typing import Any

from ..graph import (
    FLOAT32,
    FLOAT64,
    INT32,
    Node,
    Shape,
    add,
    apply,
    broadcast_to,
    cast,
    constant,
    divide,
    iota,
    known,
    multiply,
    reduce,
    reshape,
    select,
    subtract,
    where,
    while_loop,
)
from .elementwise import both, square
from .indexing import take_along_axis
from .reductions import argmax

_TRIES = 10  # For a gamma variate. Each is rejected with a chance of less than 0.05.


class Stream:
    """`state` is two uint64, the key and the first counter that has not been used."""

    def __init__(self, state: Node) -> None:
        self._state, self._used = state, 0

    def following(self) -> Node:
        return add(self._state, multiply(iota(2, "u8"), self._used))

    def bits(self, shape: Shape) -> Node:
        """As uint64."""
        key, first = (select(self._state, 0, place) for place in range(2))
        counters = add(
            add(first, self._used) if self._used else first, iota(math.prod(shape), "u8")
        )
        self._used += counters.size
        return reshape(apply("threefry", key, counters), shape)

    def uniform(self, shape: Shape, dtype: Any = FLOAT64) -> Node:
        """From zero up to one, which never comes."""
        digits, whole = (24, INT32) if dtype == FLOAT32 else (53, "i8")
        kept = cast(apply("right_shift", self.bits(shape), 64 - digits), whole)
        return multiply(cast(kept, dtype), 2.0**-digits)

    def exponential(self, shape: Shape, dtype: Any = FLOAT64) -> Node:
        return _exponential(self.bits(shape), dtype)

    def normal(self, shape: Shape, dtype: Any = FLOAT64) -> Node:
        """By Box and Muller."""
        bits = self.bits(shape)
        turn = cast(cast(bits, INT32), dtype) if dtype == FLOAT32 else cast(self.bits(shape), dtype)
        angle = multiply(turn, math.tau * 2.0 ** (-8 * turn.dtype.itemsize))
        return multiply(apply("sqrt", multiply(_exponential(bits, dtype), 2)), apply("cos", angle))

    def below(self, shape: Shape, count: Node) -> Node:
        """As uint64, where a count of zero stands for 2**64. No value's chance is off by more than
        a part in 2**32."""
        bits, value = self.bits(shape), known(count)
        found = _high_product(bits, count)
        if value is None or (value > 2**32).any():
            low = multiply(bits, count)
            carries = apply("less", add(low, _high_product(self.bits(shape), count)), low)
            found = add(found, cast(carries, "u8"))
        return where(apply("equal", count, 0), bits, found)

    def log_gamma(self, shape: Shape, alpha: Node) -> Node:
        """The logarithm of a gamma variate, which itself may underflow. By Marsaglia and Tsang,
        for `alpha + 1`, and then scaled down."""
        tries, d = (_TRIES, *shape), add(alpha, 2 / 3)
        x = self.normal(tries)
        root = add(divide(x, apply("sqrt", multiply(d, 9))), 1)
        cube, log_cube = multiply(square(root), root), multiply(apply("log", root), 3)
        bound = add(multiply(square(x), 0.5), multiply(d, add(subtract(1, cube), log_cube)))
        is_kept = both(
            apply("less", 0, root), apply("less", 0, add(bound, self.exponential(tries)))
        )
        first = argmax(is_kept, 0, True)
        kept = select(take_along_axis(where(is_kept, log_cube, 0), first, 0), 0, 0)
        return subtract(add(apply("log", d), kept), divide(self.exponential(shape), alpha))

    def poisson(self, shape: Shape, mean: Node) -> Node:
        def log_chance(k: Node) -> Node:
            return subtract(subtract(_times_log(k, mean), mean), _log_factorial(k))

        return self._count(shape, apply("floor", mean), mean, log_chance)

    def binomial(self, shape: Shape, n: Node, p: Node) -> Node:
        def log_chance(k: Node) -> Node:
            rest = subtract(n, k)
            ways = subtract(subtract(_log_factorial(n), _log_factorial(k)), _log_factorial(rest))
            return add(ways, add(_times_log(k, p), _times_log(rest, subtract(1, p))))

        mode = apply("minimum", apply("floor", multiply(add(n, 1), p)), n)
        return self._count(shape, mode, multiply(multiply(n, p), subtract(1, p)), log_chance)

    def _count(
        self, shape: Shape, mode: Node, variance: Node, log_chance: Callable[[Node], Node]
    ) -> Node:
        """As a float. It takes the chance of each count from a uniform number until that is used
        up, going outward from the likeliest. What rounding leaves over goes to that one."""
        if not math.prod(shape):
            return broadcast_to(mode, shape)
        reach = add(multiply(apply("sqrt", reduce("maximum", variance)), 10), 20)

        def body(carried: list[Node]) -> list[Node]:
            _, offset, left, found = carried
            k = add(mode, offset)
            chance = apply("exp", log_chance(k))
            rest = subtract(left, where(apply("less", 0, chance), chance, 0))
            is_hit = both(apply("less_equal", 0, left), apply("less", rest, 0))
            is_open = reduce("maximum", apply("less_equal", 0, rest))
            following = subtract(cast(apply("less_equal", offset, 0), FLOAT64), offset)
            goes_on = both(is_open, apply("less", offset, reach))
            return [goes_on, following, rest, where(is_hit, k, found)]

        first = [constant(True), constant(0.0), self.uniform(shape), broadcast_to(mode, shape)]
        return while_loop(first, body)[-1]


def _log_factorial(k: Node) -> Node:
    """Infinite for a negative number."""
    return apply("lgamma", add(k, 1))


def _times_log(k: Node, x: Node) -> Node:
    return where(apply("equal", k, 0), 0, multiply(k, apply("log", x)))


def _exponential(bits: Node, dtype: Any) -> Node:
    """For float32 it takes only the high half."""
    bits = cast(apply("right_shift", bits, 32), "u4") if dtype == FLOAT32 else bits
    unit = 2.0 ** (-8 * bits.dtype.itemsize)
    return apply("absolute", apply("log", add(multiply(cast(bits, dtype), unit), unit / 2)))


def _high_product(a: Node, b: Node) -> Node:
    """`a * b >> 64`."""

    def halves(x: Node) -> tuple[Node, Node]:
        return apply("bitwise_and", x, 2**32 - 1), apply("right_shift", x, 32)

    (a_low, a_high), (b_low, b_high) = halves(a), halves(b)
    low, high = halves(add(multiply(a_high, b_low), halves(multiply(a_low, b_low))[1]))
    carry = halves(add(multiply(a_low, b_high), low))[1]
    return add(add(multiply(a_high, b_high), high), carry)
