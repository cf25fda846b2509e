"""Random numbers, each from a key and a counter of its own."""

import math
from typing import Any

from ..graph import (
    FLOAT32,
    FLOAT64,
    INT32,
    Node,
    Shape,
    add,
    apply,
    cast,
    divide,
    iota,
    known,
    multiply,
    reshape,
    select,
    subtract,
    where,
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
