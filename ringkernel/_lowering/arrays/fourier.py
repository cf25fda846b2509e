"""Fourier transforms of any length. A complex array is a pair, and None is an imaginary zero.

`length` cuts the input or adds zeros to it. `scale` multiplies the result, and is by default one
for a forward transform and one over the length for an inverse one.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from ..._core.code import require
from ..graph import (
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
    reshape,
    slice_along,
    subtract,
    where,
)
from .elementwise import either
from .padding import pad
from .shapes import unfold

Pair: TypeAlias = tuple[Node, Node]

DIRECT = 32  # The longest transform that is one product with a table, unless its length is prime.
DIRECT_PRIME = 67
LARGEST_TABLE = 8192  # That is compiled into the code.


def fft(
    real: Node,
    imag: Node | None,
    axis: int = -1,
    length: int | None = None,
    scale: float | None = None,
) -> Pair:
    rows, length = _rows(real, imag, axis, length)
    spectrum = _transform(*rows, length, length, -1, 1 if scale is None else scale)
    return _moved(_exactly_real(spectrum, length) if imag is None else spectrum, -1, axis)


def ifft(
    real: Node,
    imag: Node | None,
    axis: int = -1,
    length: int | None = None,
    scale: float | None = None,
) -> Pair:
    rows, length = _rows(real, imag, axis, length)
    signal = _transform(*rows, length, length, 1, 1 / length if scale is None else scale)
    return _moved(_exactly_real(signal, length) if imag is None else signal, -1, axis)


def rfft(x: Node, axis: int = -1, length: int | None = None, scale: float | None = None) -> Pair:
    """The first `length // 2 + 1` frequencies."""
    rows, length = _rows(x, None, axis, length)
    spectrum = _transform(*rows, length, length // 2 + 1, -1, 1 if scale is None else scale)
    return _moved(_exactly_real(spectrum, length), -1, axis)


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
    (real, imag), _ = _rows(real, imag, axis, length // 2 + 1)
    # Each frequency stands for its mirror image too, unless it is its own.
    is_alone = _is_own_mirror(real.shape[-1], length)
    real = where(is_alone, real, add(real, real))
    imag = None if imag is None else where(is_alone, 0, add(imag, imag))
    signal, _ = _transform(real, imag, length, length, 1, 1 / length if scale is None else scale)
    return moveaxis(signal, -1, axis)


def frames(x: Node, length: int, hop: int, window: Node | None = None) -> Node:
    """[..., time] as [..., frames, length], times the window. A shorter window is centered."""
    framed = unfold(x, -1, length, hop)
    if window is None:
        return framed
    spare = length - window.size
    return multiply(framed, pad(window, [(spare // 2, spare - spare // 2)]))


def _rows(
    real: Node, imag: Node | None, axis: int, length: int | None
) -> tuple[tuple[Node, Node | None], int]:
    require(real.ndim and real.dtype.kind == "f", "a Fourier transform takes an array of floats")
    real = moveaxis(real, axis, -1)
    length = real.shape[-1] if length is None else length
    require(length > 0 and real.shape[-1], "a Fourier transform needs at least one element")
    imag = None if imag is None else slice_along(moveaxis(imag, axis, -1), -1, 0, length)
    return (slice_along(real, -1, 0, length), imag), length


def _moved(z: Pair, source: int, target: int) -> Pair:
    return moveaxis(z[0], source, target), moveaxis(z[1], source, target)


def _is_own_mirror(count: int, length: int) -> Node:
    return either(apply("equal", iota(count), 0), apply("equal", multiply(iota(count), 2), length))


def _exactly_real(z: Pair, length: int) -> Pair:
    """Where a real input's must be: a rounding error there would turn a phase of pi into -pi."""
    return z[0], where(_is_own_mirror(z[1].shape[-1], length), 0, z[1])


def _roots(powers: Node, length: int, sign: int, dtype: Any, scale: float = 1) -> Pair:
    """`scale * exp(sign * 2j * pi * powers / length)`."""
    angles = multiply(cast(apply("remainder", powers, length), FLOAT64), sign * math.tau / length)
    cos, sin = (cast(multiply(apply(name, angles), scale), dtype) for name in ("cos", "sin"))
    if powers.size > LARGEST_TABLE:
        return cos, sin
    return constant(known(cos)), constant(known(sin))


def _products(rows: int, columns: int) -> Node:
    return multiply(expand_dims(iota(rows, INT64), 1), iota(columns, INT64))


def _times(real: Node, imag: Node | None, by: Pair, product: Any = multiply) -> Pair:
    if imag is None:
        return product(real, by[0]), product(real, by[1])
    return (
        subtract(product(real, by[0]), product(imag, by[1])),
        add(product(real, by[1]), product(imag, by[0])),
    )


def _transform(
    real: Node, imag: Node | None, length: int, count: int, sign: int, scale: float
) -> Pair:
    """The first `count` results, along the last axis. Elements that the input lacks are zero."""
    *outer, given = real.shape
    if not real.size:
        return full((*outer, count), 0, real.dtype), full((*outer, count), 0, real.dtype)
    factors = [n for n in range(2, math.isqrt(length) + 1) if length % n == 0]
    if given * count <= (DIRECT if factors else DIRECT_PRIME) ** 2:
        table = _roots(_products(count, given), length, sign, real.dtype, scale)
        imag = None if imag is None else expand_dims(imag, -2)
        return _times(expand_dims(real, -2), imag, table, contract)
    if not factors:
        return _by_chirps(real, imag, length, count, sign, scale)
    # Cooley and Tukey: element `j * second + m` goes into result `k + first * n`.
    first = max((n for n in factors if n <= DIRECT), default=factors[0])
    second = length // first
    imag = None if imag is None else _columns(imag, second)
    inner = _transform(_columns(real, second), imag, first, min(first, count), sign, 1)
    twiddles = _roots(_products(second, min(first, count)), length, sign, real.dtype)
    turned = _moved(_times(*inner, twiddles), -1, -2)
    results = _moved(_transform(*turned, second, -(-count // first), sign, scale), -1, -2)
    real, imag = (slice_along(reshape(part, (*outer, -1)), -1, 0, count) for part in results)
    return real, imag


def _columns(x: Node, width: int) -> Node:
    """Of the last axis, as rows of that width with zeros to fill the last."""
    filled = pad(x, [(0, -x.shape[-1] % width)])
    return moveaxis(reshape(filled, (*x.shape[:-1], -1, width)), -1, -2)


def _by_chirps(
    real: Node, imag: Node | None, length: int, count: int, sign: int, scale: float
) -> Pair:
    """Bluestein's: as `2jk = j² + k² - (k - j)²`, it is a convolution, of any longer length."""
    given = real.shape[-1]
    size = 1 << (given + count - 2).bit_length()

    def chirp(places: Node, sign: int, dtype: Any = real.dtype) -> Pair:
        return _roots(multiply(places, places), 2 * length, sign, dtype)

    lags = iota(size, INT64)
    lags = where(apply("less", lags, count), lags, subtract(size, lags))
    response = _transform(*chirp(lags, -sign, FLOAT64), size, size, -1, 1)
    parts = [cast(part, real.dtype) for part in response]
    if size <= LARGEST_TABLE:
        parts = [constant(np.asarray(known(part))) for part in parts]
    spectrum = _transform(*_times(real, imag, chirp(iota(given, INT64), sign)), size, size, -1, 1)
    sums = _transform(*_times(*spectrum, (parts[0], parts[1])), size, count, 1, scale / size)
    return _times(*sums, chirp(iota(count, INT64), sign))
