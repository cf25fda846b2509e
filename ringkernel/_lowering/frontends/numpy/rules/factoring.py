"""Orthogonal factors of traced matrices along the last two axes, in double precision."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....arrays.linalg import MAX_ROWS
from ....graph import FLOAT64, INT32, Node
from ..traced import Traced, with_bounds

EPSILON = 2.0**-52
_SWEEPS = 40  # Ten are usual. The limit is for the values of a branch that is not taken.


def adjoint(a: Any) -> Any:
    return np.swapaxes(a, -1, -2).conj()


def _nodes(values: Sequence[Any]) -> list[Node]:
    return [part for each in values for part in each.parts]


def _values(nodes: Sequence[Node], models: Sequence[Any]) -> list[Any]:
    rest = iter(nodes)
    return [Traced.of(*(next(rest) for _ in each.parts)) for each in models]


def _places(length: int) -> Any:
    return Traced.of(g.iota(length))


def _index(node: Node, length: int) -> Any:
    return with_bounds(Traced.of(node), 0, length - 1)


def _identity(a: Any, rows: int, columns: int) -> Any:
    eye = g.broadcast_to(arrays.eye(rows, columns, FLOAT64), (*a.shape[:-2], rows, columns))
    return Traced.of(eye).astype(a.dtype)


def _squares(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def _scale(a: Any, axis: Any) -> Any:
    """What to divide by, so that squares neither overflow nor vanish."""
    largest = abs(a).max(axis, keepdims=True)
    return np.where(largest == 0, 1, largest)


def _require_small(a: Any) -> None:
    require(a.size, "an empty matrix cannot be factored")
    require(
        min(a.shape[-2:]) <= MAX_ROWS,
        f"a matrix of shape {list(a.shape[-2:])} is too large to factor, as the limit is "
        f"{MAX_ROWS}: if it does not change, factor it in `__init__`",
    )


def _normalized(a: Any) -> tuple[Any, Any]:
    """With a largest element of one, and the factor for each matrix as an array of one."""
    _require_small(a)
    scale = _scale(a, (-2, -1))
    scale = Traced.of(g.check(scale.node, arrays.isfinite(scale.node), "the matrix is not finite"))
    return a / scale, scale[..., 0]


def qr(a: Any, columns: int) -> tuple[Any, Any]:
    """That many columns of Q, and R with the shape of `a`. The reflections are LAPACK's, and so
    the signs are too."""
    _require_small(a)
    (m, n), count = a.shape[-2:], min(a.shape[-2:])
    rows = _places(m)[:, None]

    def reflected(x: Any, v: Any, tau: Any) -> Any:
        return x - tau * v * (adjoint(v) @ x)

    def clear(step: Node, carried: list[Node]) -> tuple[list[Node], list[Node]]:
        (r,), k = _values(carried, [a]), _index(step, count)
        x = np.where(rows < k, 0, r[..., k, None])
        x = x / _scale(x, -2)
        head = x[..., k, None, :]
        below = np.where(rows > k, _squares(x), 0).sum(-2, keepdims=True)
        is_done = (below == 0) & (head.imag == 0)
        beta = -np.copysign(np.sqrt(below + _squares(head)), head.real)
        v = np.where(rows == k, 1, np.where(is_done, 0, x / (head - beta)))
        tau = np.where(is_done, 0, (beta - head) / beta)
        return _nodes([reflected(r, v, np.conj(tau))]), _nodes([v, tau])

    last, stacked = g.loop(count, a.parts, clear)
    vs, taus = _values(stacked, [a, a])

    def build(step: Node, carried: list[Node]) -> tuple[list[Node], list[Node]]:
        (q,), k = _values(carried, [a]), _index(g.subtract(count - 1, step), count)
        return _nodes([reflected(q, vs[k], taus[k])]), []

    q = Traced.of(*g.loop(count, _identity(a, m, columns).parts, build)[0])
    return q, np.where(rows > _places(n), 0, Traced.of(*last))


class _Round:
    """Jacobi's rotations of disjoint pairs of columns. In `rounds` of them, all pairs meet."""

    def __init__(self, number: Node, n: int) -> None:
        rounds, own = self.rounds(n), g.iota(n)
        turn = g.apply("remainder", number, rounds)
        other = g.apply("remainder", g.subtract(g.add(turn, turn), own), rounds)
        if n % 2 == 0:
            other = g.where(g.apply("equal", other, own), n - 1, other)
            other = g.where(g.apply("equal", own, n - 1), turn, other)
        self.own, self.other = _places(n), _index(other, n)
        self.low, self.high = (_index(g.apply(f, own, other), n) for f in ("minimum", "maximum"))

    @staticmethod
    def rounds(n: int) -> int:
        return n - 1 + n % 2

    def aim(self, low: Any, high: Any, between: Any, tolerance: float, floor: float) -> None:
        """To clear `between` in the Hermitian matrix of each pair. Both of its columns must be
        given the very same numbers."""
        size, half = abs(between), (high - low) * 0.5
        is_large = size > tolerance * np.sqrt(abs(low * high)) + floor
        self.turns = is_large & (self.own != self.other)
        ratio = 1 / (half + np.copysign(np.sqrt(half * half + size * size), half))
        tangent = np.where(self.turns, between * ratio, 0)
        self.cosine = 1 / np.sqrt(1 + _squares(tangent))
        self.sine = self.cosine * np.where(self.own < self.other, -np.conj(tangent), tangent)

    def rotated(self, x: Any) -> Any:
        return x * self.cosine[..., None, :] + x[..., self.other] * self.sine[..., None, :]


def _converged(a: Any, rotate: Callable[[_Round, Any], Any]) -> tuple[Any, Any]:
    """`a` once no pair turns any more, and the product of the rotations."""
    n = a.shape[-1]
    first, rounds = [a, _identity(a, n, n)], _Round.rounds(n)

    def body(carried: list[Node]) -> list[Node]:
        (_, number, still), (x, v) = carried[:3], _values(carried[3:], first)
        x = rotate(pairs := _Round(number, n), x)
        still = g.where(pairs.turns.any().node, 0, g.add(still, 1))
        goes_on = arrays.both(
            g.apply("less", still, rounds), g.apply("less", number, _SWEEPS * rounds)
        )
        return [goes_on, g.add(number, 1), still, *_nodes([x, pairs.rotated(v)])]

    if n > 1:
        zero = g.constant(0, INT32)
        last = g.while_loop([g.constant(True), zero, zero, *_nodes(first)], body)
        first = _values(last[3:], first)
    return first[0], first[1]


def _by_order(order: Any, *matrices: Any) -> list[Any]:
    return [np.take_along_axis(each, order[..., None, :], -1) for each in matrices]


def _signs(v: Any) -> Any:
    """What makes the largest element of each column positive."""
    largest = np.take_along_axis(v, _squares(v).argmax(-2, keepdims=True), -2)
    return largest.conj() / abs(largest)


def eigh(a: Any) -> tuple[Any, Any]:
    """From the lower triangle: the eigenvalues in rising order, and their vectors as columns."""
    rows, columns = _places(a.shape[-1])[:, None], _places(a.shape[-1])
    a, scale = _normalized(
        np.where(rows == columns, a.real, np.where(rows > columns, a, adjoint(a)))
    )

    def rotate(pairs: _Round, x: Any) -> Any:
        low, high = pairs.low, pairs.high
        ends = x.real[..., low, low], x.real[..., high, high]
        pairs.aim(*ends, x[..., low, high], EPSILON, EPSILON / 256)
        is_cleared = (rows == pairs.other) & pairs.turns[..., None, :]
        return np.where(is_cleared, 0, pairs.rotated(adjoint(pairs.rotated(x))))

    x, v = _converged(a, rotate)
    values = np.diagonal(x.real, 0, -2, -1)
    (v,) = _by_order(order := np.argsort(values), v)
    return np.take_along_axis(values, order, -1) * scale, v * _signs(v)


def singular(a: Any) -> tuple[Any, Any, Any]:
    """Of a matrix that is not wide: U, the singular values in falling order, and V. A column of U
    means nothing if its value is negligible."""
    a, scale = _normalized(a)

    def rotate(pairs: _Round, x: Any) -> Any:
        low, high = x[..., pairs.low], x[..., pairs.high]
        sums = (each.sum(-2) for each in (_squares(low), _squares(high), low.conj() * high))
        pairs.aim(next(sums), next(sums), next(sums), EPSILON * math.sqrt(a.shape[-2]), 1e-60)
        return pairs.rotated(x)

    x, v = _converged(a, rotate)
    values = np.sqrt(_squares(x).sum(-2))
    x, v = _by_order(order := np.argsort(-values), x, v)
    values, signs = np.take_along_axis(values, order, -1), _signs(v)
    return x * signs / np.where(values == 0, 1, values)[..., None, :], values * scale, v * signs


def completed(u: Any, columns: int) -> Any:
    """That many orthonormal columns, which begin with those of `u` that mean something."""
    q, r = qr(u, columns)
    signs = np.where(np.diagonal(r.real, 0, -2, -1) < 0, -1.0, 1.0)
    signs = np.pad(signs, [*[(0, 0)] * (u.ndim - 2), (0, columns - u.shape[-1])], "edge")
    return q * signs[..., None, :]
