"""Fourier transforms of any length. A complex array is a pair, and None is an imaginary zero.

`length` cuts the input or adds zeros to it. `scale` multiplies the result, and is by default one
for a forward transform and one over the length for an inverse one.

Inside, an array has its one or two parts along its last axis but one, so a pass is a single sum.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from ..._core.code import require
from ..._core.convert import Array
from ..graph import (
    FLOAT32,
    FLOAT64,
    INT64,
    Node,
    add,
    apply,
    cast,
    constant,
    contract,
    expand_dims,
    full,
    iota,
    known,
    moveaxis,
    multiply,
    reindex,
    reshape,
    select,
    slice_along,
    subtract,
    where,
)
from .elementwise import both, either
from .padding import pad
from .shapes import flip, stack, unfold

Pair: TypeAlias = tuple[Node, Node]

DIRECT = 32  # The longest transform that is one product with a table, unless its length is prime.
DIRECT_PRIME = 67
LARGEST_TABLE = 8192  # That is compiled into the code.
_RADIX = 8  # Of a pass whose table has the twiddle factors in it.
_LEAF = 16


def fft(
    real: Node,
    imag: Node | None,
    axis: int = -1,
    length: int | None = None,
    scale: float | None = None,
) -> Pair:
    z, length = _rows(real, imag, axis, length)
    spectrum = _transform(z, length, length, -1, 1 if scale is None else scale)
    return _pair(spectrum, axis, length if imag is None else None)


def ifft(
    real: Node,
    imag: Node | None,
    axis: int = -1,
    length: int | None = None,
    scale: float | None = None,
) -> Pair:
    z, length = _rows(real, imag, axis, length)
    signal = _transform(z, length, length, 1, 1 / length if scale is None else scale)
    return _pair(signal, axis, length if imag is None else None)


def rfft(x: Node, axis: int = -1, length: int | None = None, scale: float | None = None) -> Pair:
    """The first `length // 2 + 1` frequencies."""
    z, length = _rows(x, None, axis, length)
    spectrum = _transform(z, length, length // 2 + 1, -1, 1 if scale is None else scale)
    return _pair(spectrum, axis, length)


def irfft(
    real: Node,
    imag: Node | None,
    axis: int = -1,
    length: int | None = None,
    scale: float | None = None,
) -> Node:
    """`length` is the result's, and is even by default."""
    length = 2 * (moveaxis(real, axis, -1).shape[-1] - 1) if length is None else length
    require(length > 0, "a Fourier transform needs at least one element")
    # Each frequency stands for its mirror image too, unless it is its own.
    real = moveaxis(real, axis, -1)
    is_alone = _is_own_mirror(real.shape[-1], length)
    real = where(is_alone, real, add(real, real))
    if imag is not None:
        imag = moveaxis(imag, axis, -1)
        imag = where(is_alone, 0, add(imag, imag))
    z, _ = _rows(real, imag, -1, length // 2 + 1)
    signal = _transform(z, length, length, 1, 1 / length if scale is None else scale, parts=1)
    return moveaxis(select(signal, -2, 0), -1, axis)


def frames(x: Node, length: int, hop: int, window: Node | None = None) -> Node:
    """[..., time] as [..., frames, length], times the window. A shorter window is centered."""
    framed = unfold(x, -1, length, hop)
    if window is None:
        return framed
    spare = length - window.size
    return multiply(framed, pad(window, [(spare // 2, spare - spare // 2)]))


def _rows(real: Node, imag: Node | None, axis: int, length: int | None) -> tuple[Node, int]:
    require(real.ndim and real.dtype.kind == "f", "a Fourier transform takes an array of floats")
    parts = [moveaxis(part, axis, -1) for part in (real, imag) if part is not None]
    length = parts[0].shape[-1] if length is None else length
    require(length > 0 and parts[0].shape[-1], "a Fourier transform needs at least one element")
    return stack([slice_along(part, -1, 0, length) for part in parts], -2), length


def _pair(z: Node, axis: int, real_length: int | None) -> Pair:
    """What must be real, as the input was, is exactly so: a rounding error there would turn a
    phase of pi into -pi."""
    if real_length is not None:
        z = where(both(_is_part(1), _is_own_mirror(z.shape[-1], real_length)), 0, z)
    return moveaxis(select(z, -2, 0), -1, axis), moveaxis(select(z, -2, 1), -1, axis)


def _is_part(part: int) -> Node:
    return expand_dims(apply("equal", iota(2), part), 1)


def _is_own_mirror(count: int, length: int) -> Node:
    return either(apply("equal", iota(count), 0), apply("equal", multiply(iota(count), 2), length))


def _roots(powers: Node, length: int, sign: int, dtype: Any) -> Pair:
    """`exp(sign * 2j * pi * powers / length)`."""
    angles = multiply(cast(apply("remainder", powers, length), FLOAT64), sign * math.tau / length)
    cos, sin = (cast(apply(name, angles), dtype) for name in ("cos", "sin"))
    if powers.size > LARGEST_TABLE:
        return cos, sin
    return constant(known(cos)), constant(known(sin))


def _matrix(powers: Array, length: int, sign: int, scale: float, z: Node, parts: int) -> Node:
    """Roots of unity, as real numbers that multiply `z`: [*outputs, inputs] gives [parts, *outputs,
    parts of z, inputs]."""
    angles, given = powers % length * (sign * math.tau / length), z.shape[-2]
    planes = [-np.sin(angles), np.cos(angles), np.sin(angles)][2 - given : 1 + parts]
    moves = [{axis: 1} for axis in range(1 + powers.ndim)]
    moves.insert(-1, {0: -1})
    shape = (parts, *powers.shape[:-1], given, powers.shape[-1])
    return reindex(constant(scale * np.stack(planes), z.dtype), shape, moves, [given - 1])


def _times(z: Node, by: Pair) -> Node:
    cos, sin = (expand_dims(part, -2) for part in by)
    if z.shape[-2] == 1:
        return stack([select(multiply(z, part), -2, 0) for part in (cos, sin)], -2)
    return add(
        multiply(z, cos), multiply(flip(z, [-2]), where(_is_part(0), apply("negative", sin), sin))
    )


def _transform(z: Node, length: int, count: int, sign: int, scale: float, parts: int = 2) -> Node:
    """The first `count` results, along the last axis. Elements that the input lacks are zero."""
    *outer, _, given = z.shape
    if not z.size:
        return full((*outer, parts, count), 0, z.dtype)
    factors = [n for n in range(2, math.isqrt(length) + 1) if length % n == 0]
    radix = max((n for n in factors if n <= _RADIX), default=0)
    # Only a table of float32 can be held on the chip.
    has_room = radix and z.dtype == FLOAT32 and radix * count <= LARGEST_TABLE
    if given * count <= (_LEAF if has_room else DIRECT if factors else DIRECT_PRIME) ** 2:
        table = _matrix(np.outer(range(count), range(given)), length, sign, scale, z, parts)
        return contract(reshape(z, (*outer, 1, 1, *z.shape[-2:])), table, 2)
    if not factors:
        return slice_along(_by_chirps(z, length, count, sign, scale), -2, 0, parts)
    # Cooley and Tukey: element `j * second + m` goes into result `k + first * n`.
    if has_room:
        first = length // radix
        if first % radix == 0 and first > _LEAF:  # Once for two passes, which saves a copy.
            z = pad(z, [(0, -given % radix**2)])
    else:
        first = max((n for n in factors if n <= DIRECT), default=factors[0])
    second, rows = length // first, -(-count // first)
    inner = _transform(_columns(z, second), first, width := min(first, count), sign, 1)
    if has_room:
        inner = _swapped(inner)
        powers = np.outer(range(rows * width), range(second)).reshape(rows, width, second)
        table = _matrix(powers, length, sign, scale, inner, parts)
        results = contract(reshape(inner, (*outer, 1, 1, width, 2, second)), table, 2)
    else:
        turns = multiply(expand_dims(iota(second, INT64), 1), iota(width, INT64))
        turned = _swapped(_times(inner, _roots(turns, length, sign, z.dtype)))
        results = moveaxis(_transform(turned, second, rows, sign, scale, parts), -3, -1)
    return slice_along(reshape(results, (*outer, parts, -1)), -1, 0, count)


def _swapped(z: Node) -> Node:
    return moveaxis(moveaxis(z, -1, -3), -2, -1)


def _columns(z: Node, width: int) -> Node:
    """Of the last axis, as rows of that width with zeros to fill the last."""
    filled = pad(z, [(0, -z.shape[-1] % width)])
    return moveaxis(reshape(filled, (*z.shape[:-1], -1, width)), -1, -3)


def _by_chirps(z: Node, length: int, count: int, sign: int, scale: float) -> Node:
    """Bluestein's: as `2jk = j² + k² - (k - j)²`, it is a convolution, of any longer length."""
    given = z.shape[-1]
    size = 1 << (given + count - 2).bit_length()

    def chirp(places: Node, sign: int, dtype: Any = z.dtype) -> Pair:
        return _roots(multiply(places, places), 2 * length, sign, dtype)

    lags = iota(size, INT64)
    lags = where(apply("less", lags, count), lags, subtract(size, lags))
    response = cast(_transform(stack(chirp(lags, -sign, FLOAT64)), size, size, -1, 1), z.dtype)
    if size <= LARGEST_TABLE:
        response = constant(known(response))
    spectrum = _transform(_times(z, chirp(iota(given, INT64), sign)), size, size, -1, 1)
    sums = _transform(_times(spectrum, _pair(response, -1, None)), size, count, 1, scale / size)
    return _times(sums, chirp(iota(count, INT64), sign))
