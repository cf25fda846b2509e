# ruff: noqa: E501
"""Pieces of code, one on each line, that must mean on traced arrays what they mean in NumPy."""

import numpy as np

_random = np.random.default_rng(0)


def _normal(*shape):
    return _random.standard_normal(shape)


INPUTS = {
    "v": _normal(6).astype("f4"),
    "w": _normal(6),
    "m": _normal(3, 4),
    "q": _normal(4, 4).astype("f4"),
    "t": _normal(2, 3, 4).astype("f4"),
    "big": _normal(40, 64).astype("f4"),
    "z": (_normal(6) + 1j * _normal(6)).astype("c8"),
    "zm": _normal(4, 4) + 1j * _normal(4, 4),
    "odd": np.array([0.0, np.nan, np.inf, -np.inf, -2.5, 1e300]),
    "ints": np.array([3, -1, 0, 3, 5, -6]),
    "small": np.array([3, 200, 0, 7, 255, 1], "u1"),
    "i4": np.array([[2, 0, 1], [1, 1, 2]], "i4"),
    "b": np.array([True, False, True, True, False, False]),
    "s": np.float32(1.5),
    "n": np.int32(2),
    "x": 0.75,
    "y": -2.5,
    "i": 2,
    "j": -1,
    "k": 7,
    "zero": 0,
    "huge": 2**62,
    "c": 1 - 2j,
    "yes": True,
}

OPERATORS = """
v + w, v * x, x * v, v - s, w / n, ints / i, small + i, small * s, i4 * x, b + b, b * 2, -v, +v, ~b
v // x, w % y, ints // i, ints % j, divmod(w, x), divmod(ints, 4), ints << i, ints >> 1, ints & 3
v ** 2, v ** 3, w ** -1, w ** -2, abs(w) ** 0.5, abs(w) ** x, 2 ** v, ints ** 2, ints ** i, b ** 2
ints ** j
small + huge
small < 300, small == -1, small > k, small < huge, small.astype("u8") > ints, ints <= small.astype("u8")
small.astype("u8") >= j, small.astype("u8") * 0xFFFFFFFFFFFFFFFF, ints != small.astype("u8")
s + 1, s * x, n / 2, n + i, n * x, s > x, s + w[0], np.sin(x), np.add(x, i), np.exp(i), c * w[0], w[0] * c
v += w; v *= 2; v -= s; v /= x; v **= 2; ints //= 2; ints %= 3; b |= v > 0; small += 100; q @= q; 0
r = s; r += 1; u = x; u *= v; r, u
np.add(v, 1, out=w, where=b), np.multiply(v, v, v), np.add(ints, ints, dtype="f4"), np.sqrt(ints)
np.multiply(w, 3, out=ints, casting="unsafe"), np.modf(odd), np.divmod(w, 0.3)
np.maximum(odd, w), np.fmax(odd, w), np.fmin(w, odd), np.sign(odd), np.signbit(odd), np.hypot(odd, odd[::-1])
np.cbrt(odd), np.heaviside(odd, 0.5), np.logaddexp(odd, w), np.logaddexp2(v, w), np.isfinite(odd)
np.logical_and(v, ints), np.logical_not(odd), np.logical_xor(b, x), np.floor(ints), np.reciprocal(v)
np.ldexp(v, ints), np.bitwise_count(ints), np.unpackbits(small, count=13), np.packbits(m > 0, 1, "little")
np.gcd(ints, 12), np.lcm(ints, i), np.deg2rad(v), np.degrees(ints), np.float_power(v, 2), np.fmod(ints, 4)
np.add.outer(v, ints), np.subtract.outer(x, v), np.maximum.reduce(t), np.maximum.accumulate(m, 1)
np.bitwise_xor.reduce(ints), np.logaddexp.reduce(m, 1), np.logical_or.accumulate(b), np.fmax.accumulate(odd)
np.add.at(v, ints, 1); np.maximum.at(m, (i4[0], i4[1]), v[:3]); np.subtract.at(small, ints, 3); 0
np.add.at(z, ints, z[::-1].copy()); np.multiply.at(q, i4[1], x); np.add.at(w, i, 2); 0
np.angle(z.real.astype("c8") * y), np.angle((v + 0j) / y), np.angle(-(v + 0j) + x), np.angle(x / (v + 0j)), z @ v
z + v, z * z, z / z[::-1], z / x, 1 / z, z * 1j, z - c, abs(z), z.conj(), -z, z == z[0], np.angle(z)
np.exp(z), np.exp(1j * v), np.log(z), np.sqrt(z), z ** 2, z ** 3, z ** -2, z ** 0.3, 2 ** z, np.sign(z)
np.sin(z), np.cos(z), np.tanh(z), np.tan(z), np.sinh(z), np.cosh(z), np.log10(z), np.isnan(z), z.round(1)
r = z.real; r += 1; z.imag[1:] = v[1:]; zm.T.imag = 2; r, v.real, v.imag, z[0].imag, c.real, c.conjugate()
z.sum(), z.mean(), z.var(), z.prod(), z.cumsum(), z.cumprod(), zm @ zm, zm @ m.T, np.vdot(z, z), z.astype(bool)
np.einsum("ij,jk,k", zm, q, zm[0]), np.outer(z, v), np.where(b, z, 0), np.array([c, x, z[0]]), z.any()
"""

PYTHON = """
i / k, k // i, k % j, y // x, y % x, i ** k, i ** -1, x ** y, y ** 2, y ** i, -i, ~i, abs(y), i << k, k >> 1
yes + yes, yes & yes, yes * x, -yes, i == x, i < k, yes / i, divmod(k, j), pow(x, 2), c * c, c / x, abs(c), c ** 2
i / zero
x % zero
x / (y + 2.5)
zero ** -1
i << j
int(y), int(s), int(n), float(i), float(s), bool(x), bool(zero), complex(x, i), complex(s), int(yes)
int(odd[1])
int(odd[2])
round(y), round(s), round(k), round(x, 1), round(x / 5, 1), round(x * 3.5666666666666664, 2), round(s, 1)
max(x, y), min(i, k, j), max(v), min(ints), max(odd), min(odd[1:]), max(s, v[0]), max(n, 0), max([x, y, 0.5])
sum(v), sum(m), sum([x, i, s]), sum(b), sum(small), any(b), all(b), all([x, i]), len(m), math.prod([i, k])
math.sqrt(x), math.exp(s), math.log(k), math.log(k, 2), math.sin(y), math.atan2(y, x), math.hypot(x, y, i)
math.floor(y), math.ceil(s), math.trunc(k), math.isnan(odd[1]), math.copysign(x, y), math.erf(x), math.pow(x, i)
math.acosh(k), math.fmod(y, x), math.modf(y), math.gcd(k, 21), math.dist(v, w), math.isclose(x, 0.75), x.is_integer()
cmath.exp(c), cmath.phase(c), cmath.sqrt(y), cmath.rect(x, y), math.radians(k), math.tanh(x)
math.sqrt(y)
math.log(zero)
math.exp(huge)
math.acos(y)
math.floor(odd[1])
v[0].item(), ints.item(2), m.item(1, 2), i4.tolist(), z[:1].item(), b.tolist(), [0] * 2
"""

INDEXING = """
m[1], m[1, 2], m[:, 1], m[::-1, 1::2], m[..., None], m[None, -1], m[1, 2, ...], t[..., 0], m[5:], m[()]
m[i], m[i, j], m[:, n], t[j, :, i], t[j][i][n], v[i : i + 3], v[i - 1 : i + 3 : 2], v[j - 3 : j - 1]
big[i * 4 : (i + 1) * 4], big[k, n : n + 8], big[k % 5 : k % 5 + 2, ::-1], w[np.argmax(v)], s[()], s[None]
v[k]
m[j - 3]
v[ints * 2]
v[ints], m[i4], m[:, i4], m[i4, i4], t[0, :, i4[0]], t[:, i4[0], i], t[[0, 1], :, [1, 2]], t[i - 1, ..., [1]]
v[[0, 2, 4]], v[[1, 0, j]], m[[True, False, True]], m[np.ix_([0, 2], [1, 3])], m[np.arange(3), i4[0]], v[[]]
r = m[i]; r += 1; r[j] = 7; m[:, i] *= 2; r, m[i][::2]
r = m[ints[2:3]]; r += 1; u = m[np.array(1)]; u += 1; e = m[0, 0]; m[0] = 0; e
v[1:] = v[:-1]; v[0] = x; w[::-1] = w; m[1:, 1:3] = 5; t[:, 1] = q[:2]; q[::2, ::2] = q[1::2, 1::2]; 0
v[1:] += v[:-1]; q += q.T; m[1:, 1:3] += m[:2, :2]; t[..., 1:3] = [x, y]; w[None] = v[None, None]; 0
big[k] = 1; big[i, j] += 2; big[3:5, i : i + 4] = q[:2]; big[0, 0] = 3; big[ints] += 1; big[:, 1] = 0; 0
v[ints] = w; w[ints] += 1; m[i4[0], i4[1]] = x; q[:, i4[1]] = m.T; t[0, :, i4[1]] = q[:3, :3]; 0
r = (big[0] * 9).astype(int) % 3; w[r] = big[1]; np.add.at(m, (r, r), big[2]); np.minimum.at(ints, r, r); np.add.at(b, r, True); 0
ints[0] = y; small[i] = 3.9; b[1] = x; i4[:] = 2.5; z[i] = x; ints[1:3] = v[:2] * 3; 0
small[0] = j; 0
ints[0] = odd[1]; 0
r = np.zeros((2, 3)); r[0, 1] = x; r[1, 2] = r[0, 1] * s; r[0, 1] += 1; r[i - 1, 0] = 4; r, r[0, 1], r[0, 0]
r = np.empty(6); r[:2] = v[:2]; r[2:5] = w[:3]; r[5] = 1; r[1:3] = v[4:]; r
r = q.ravel(); r[5] = 1; u = q.T.ravel(); u[1] = 9; e = (q.T * 2); e.reshape(-1)[0] = 5; e.T.reshape(-1)[1] = 6; r, u, e
r = q.flatten(); r[0] = 1; u = np.asarray(v); u[0] = 2; e = np.array(w); e[0] = 3; m.astype("f8", copy=False)[0] = 4; r, e
r = np.einsum("ii->i", q); r += 1; np.split(v, 2)[1][:] = 0; np.flip(m, 1)[0] = w[:4]; np.rot90(t)[0] = 1; r
m.flat[5] = 1; q.T.flat[ints] = [1, 2]; t.flat[::5] = x; m.flat[i], q.flat[1:4], list(v.flat), len(q.flat)
np.take(m, i4), np.take(m, ints, 1, mode="wrap"), m.take(k, 0, mode="clip"), np.take_along_axis(m[:2], i4, 1)
np.put(v, ints, w); np.put_along_axis(q[:2], i4, x, 1); np.putmask(w, b, [1, 2]); np.copyto(m, x, where=m > 0); 0
np.unravel_index(m.argmax(), m.shape), np.ravel_multi_index(tuple(i4), (3, 3)), np.choose(i4, [x, s, v[:3]])
v.fill(x); np.fill_diagonal(q, w[:4]); np.fill_diagonal(m, 0); 0
"""

MASKS = """
v[b] = 0; w[w > 0] += x; m[m < 0] *= -1; q[b[:4]] = w[:4]; t[:, b[:3]] = 1; ints[~b] = small[~b] * 2; 0
v[v > 0] = np.sqrt(v[v > 0]) + w[v > 0]; m[b[:3], 1] = 5; t[0, :, b[:4]] = v[:3]; w[b] = [1, 2, 3]; 0
w[b] = [1, 2]; 0
v[b].sum(), v[b].mean(), v[b].max(), ints[b].min(), w[b].std(), len(v[b]), m[m > 0].size, q[b[:4]].mean(0)
v[v > 9].sum(), v[v > 9].mean(), len(v[v > 9]), v[v > 9].max(initial=0), b[v > 9].all(), q[b[:4]].sum(1)
v[v > 9].max()
m[:, i:].argmax(), v[b].argmax(), w[~b].argmin(), v[b][1], v[b][j], np.flatnonzero(b)[-1], np.where(v > 0)[0], np.nonzero(m > 0)
v[b][3]
np.flatnonzero(ints == 5).item(), w[ints == 0].item()
w[b].item()
v[np.where(b)], v[np.flatnonzero(b)].sum(), m[np.nonzero(m > 0)], v[b][v[b] > 0], v[b].cumsum(), max(v[b]), sum(w[b])
w[np.where(b)] = 3; r = v[b]; r += 1; r[0] = 5; r[r > 2] = 0; r
v[:i], v[i:], v[:j], v[i:k], v[-i:], v[:k].sum(), m[:, :i].mean(1), q[:i] @ w[:4], v[:i] @ w[:i], q[:i].T @ q[:i]
r = v[:i]; r += 1; v[0] = 4; w[i:] = 0; m[:i, 1] = q[:i, 0]; big[k : k + i, 0] = v[:i]; t[0, :i][j] = 1; r, r[j]
v[:i] + w[: i + 1]
np.concatenate([v[i:], v[:i]]), np.concatenate((q[j:], q[:j])), np.concatenate([v[b], w]), np.linalg.norm(q[:i], axis=1)
np.where(v[b] > 0, v[b], 0), np.clip(v[:i], 0, 1), v[b].astype(int), np.count_nonzero(v[b] > 0), np.ptp(w[i:])
np.median(v[b]), np.median(ints[:i]), np.median(odd[:i]), np.percentile(w[i:], [20, 50]), np.median(q[i:], axis=0)
np.sort(v[b]), v[i:].argsort(), np.argsort(ints[b])[:2], np.diff(v[i:]), np.diff(w[b]), np.bincount(i4[0, :i], minlength=4)
v[i:][:2], v[:k][-i:], v[b][1:], w[i:][::-1], w[b][::-1][0], v[b][[1, 0]], w[b][np.argsort(v[b])], q[b[:4]][:, 1], q[:i].shape
v[i:] + w[:4], w[:3] * v[b], np.average(v[b], weights=w[b]), np.argwhere(m > 0), np.flatnonzero(v[i:] > 0), np.extract(b, v)
v[b] = w[~b]; w[:4] = v[i:]; w[:3] += v[b]; ints[np.flatnonzero(b) + 1] = small[b]; m[np.nonzero(m > 0)] = 0; v[i:][1:3] = 0; 0
w[:3] = v[i:]; 0
np.stack([v[b], w[b]]), np.stack([v[:i], w[4:]], 1), np.column_stack([w[b], np.ones(len(w[b]))]), np.vstack([v[b], w[:3]]).T, np.hstack([x, v[b]])
np.append(v[:i], x), np.append(q[:i], m, 0), np.vstack([q[:i], w[:4]]), q[i:].ravel(), m[:, :i].flatten(), np.flip(m[:, i:]), np.roll(w[b], j)
np.stack([v[b], w[:i]])
np.cov(big[:k, :3].T), np.cov(v[b], w[b], ddof=0), np.corrcoef(big[k:, :2], rowvar=False), np.cov(w[i:]), np.cov(m, aweights=small[:4])
np.cov(v, aweights=w)
np.histogram(w[b], 3), np.histogram(small[i:], 4, (0, 256)), np.histogram(w[w > 9], 2), np.histogram(w[b], [-1, 0, 2], weights=w[~b])
np.trapezoid(v[b], w[b]), np.trapezoid(w[i:], dx=x), w[b].cumprod(), np.maximum.accumulate(m[i - 1 :]), np.minimum.accumulate(ints[~b]), np.polyval(v, w[b])
np.searchsorted(np.sort(w)[:i], v), np.searchsorted([0, 1], w[b]), np.interp(w[b], [0, 1], [x, y]), np.isin(ints[b], [3]), np.nan_to_num(odd[:i])
r = np.flatnonzero(b[:4]); m[:, r] += 1; q[1:, r] = x; np.add.at(w, ints[b], 1); np.maximum.at(q, (r, r * 0), v[b]); t[:, 1:, r], m[:, r].sum(1)
np.unique(ints), np.unique(i4, True, True, True), np.unique(np.r_[odd, odd], return_counts=True), np.unique(ints[b], True, return_counts=True), np.unique(w[w > 9])
np.union1d(ints, i4), np.intersect1d(ints, small[b]), np.setdiff1d(np.arange(6), np.flatnonzero(b)), np.setdiff1d(ints[i:], [3])
np.bincount(small).argmax(), np.bincount(i4[0], w[:3]), np.bincount(abs(ints)[b]), len(np.bincount(small[w > 9]))
np.arange(len(v[b])), np.arange(1, min(k, 9)) @ w, np.zeros((i % 3, 2), int), np.full(b.sum(), x), np.arange(min(j, 4)), np.ones(shape=k % 7)
np.zeros(min(j, 4))
r = big[max(i - 3, 0) : i + 2, j:]; r.mean(), r.max(), r.argmax(), np.median(r), r.size, r.shape, (r > 0).sum(), (r * r + x).flatten(), t[:i, 1, i:].std()
big[:i, k:] = x; q[i:, :i] += 1; t[:i, :i] = w[:4]; m[:i, i:] = m[:i, i:] * 2; r = q[:i, :j]; r *= r; ints.reshape(2, 3)[:i, :i] = y; 0
w[i::2], w[i::-1], w[:i:-1], w[j:i:-2], w[k:j - 6:-3], m[1, i::2], t[0, :, j::-2], w[i % 2 :: 2], w[1 + i % 2 : 5 : 2] + 1, w[4:j:-1], w[j - 9 :: -1]
w[i + 2 : i - 1 : -1], big[k : k - 5 : -2, 0], w[j - 1 : j - 3 : -1], big[0, k % 4 :: 4].reshape(4, 4)
w[i::2] = 0; v[i::-1] += w[:3]; m[1, i::-2] = [x, y]; r = q[j::-2]; q += 1; r
np.nanmax(odd[b]), np.nanmin(odd[:i]), np.nanmin(ints[b]), np.nanmedian(odd[:i]), np.average(w[b], weights=[1, 2, 3]), np.linalg.norm(w[b], 1)
np.outer(w[b], v), np.vdot(z[b], z[b]), np.inner(w[b], w[:3]), np.einsum("ij,ik->jk", q[:i], m[:i]), np.einsum("i,ji->ji", w[:i], m[:, i:])
w[b].reshape(-1, 1), w[:i, None].reshape((1, -1)), np.take(m, np.flatnonzero(b[:4]), 1), np.take(w[b], [1, 0]), np.delete(w, np.flatnonzero(b))
r = w[b]; r.sort(); v[i:].sort(); r, np.partition(w[i:], 1)[1], np.argpartition(w[i:], 0)[0], np.allclose(w[b], 0), np.diff(w[b], 2), np.diff(v[:i], prepend=x)
np.partition(w[:i], 2)
np.interp(np.arange(-1, 7), np.flatnonzero(b), w[b]), np.interp(v[b], np.arange(len(w[:i])), w[:i], right=9), np.fft.rfft(w[i:], 8), np.fft.fft(z[b], 2)
r = np.flatnonzero(b)[:4]; np.pad(r, (0, 4 - len(r)), constant_values=-1), np.pad(w[:i], (8 - len(w[:i]), 1), constant_values=x)
r = w[b]; np.pad(r, (0, 2 - len(r)))
"""

FUNCTIONS = """
t.sum(), t.sum((0, 2), keepdims=True), small.sum(), b.sum(), b.mean(), ints.prod(), v.sum(dtype="f8"), s.sum()
m.max(1), t.min((0, 1)), odd.max(), v.max(initial=x), v.sum(where=b), v.min(where=b, initial=9), np.ptp(m, 0), b.max()
t.argmax(), t.argmin(1, keepdims=True), odd.argmax(), b.argmax(), m.any(0), np.all(t, 1), np.count_nonzero(ints)
t.mean(1), t.var((0, 1), ddof=1), ints.std(), v.mean(where=b), v.var(where=b), np.mean([x, y, s]), v[:0].sum()
np.nansum(odd[:2]), np.nanmax(odd), np.nanmin(odd[1:2]), np.nanmean(odd[[0, 1, 4]]), np.nanstd(odd[[0, 1, 4]], ddof=1)
np.nanargmax(odd), np.nanargmin(odd), np.nancumsum(odd), np.nanprod(odd[1:2]), m.sum(0, out=w[:4]), np.max(x)
np.nanargmax(odd[1:2])
np.average(m), np.average(m, 1, w[:4]), np.average(v, weights=small, returned=True), np.average(m, 0, returned=True)
np.average(v, weights=w * 0)
np.cov(m), np.cov(m, rowvar=False), np.cov(v, w, bias=True), np.cov(v), np.corrcoef(v, w), np.corrcoef(m)
np.isclose(odd, odd), np.isclose(v, v + 1e-6, equal_nan=True), np.allclose(ints, ints), np.array_equal(v, w), np.array_equal(v, m)
t.cumsum(), t.cumsum(1), small.cumprod(), b.cumsum(), big.cumsum(1), np.diff(m), np.diff(v, 2, prepend=x), np.diff(b)
np.gradient(v), np.gradient(m, x), np.gradient(w, np.arange(6) ** 2, edge_order=2), np.gradient(ints, edge_order=2)
np.trapezoid(m), np.trapezoid(v, w), np.trapezoid(t, dx=x, axis=1), np.unwrap(w * 5), np.unwrap(m * 300, axis=0, period=360)
np.where(b, v, 0), np.where(b, x, i), np.where(ints, small, 1), np.where(yes, x, y), np.select([b, v > 0], [v, x], 2)
np.clip(v, -x, x), v.clip(0), v.clip(max=w), np.clip(small, j, 300), np.clip(x, 0, 1), np.clip(ints, 0.5, 2), np.clip(v, 0, 1, out=v)
v.round(), np.round(w, 2), np.round(w * 100, -1), np.round(ints * 7, -1), ints.round(), np.fix(w), np.round(x, 1)
np.nan_to_num(odd), np.nan_to_num(odd, nan=x, posinf=1), np.nan_to_num(odd, copy=False), np.sinc(v), np.sinc(ints), np.sinc(x)
np.polyval(v, w), np.polyval([1, 2, 3], v), np.polyval(v, x), np.vander(v, 3), np.isin(ints, [3, k]), np.angle(v), np.isposinf(odd)
m @ q, v @ w, t @ q, t @ w[:4], i4 @ i4.T, b @ b, np.dot(t, q), np.dot(v, x), m.dot(w[:4]), np.inner(m, q), np.outer(v, ints)
np.einsum("ij,kj->ik", m, q), np.einsum("...i->...", t), np.einsum("ii", q), np.tensordot(t, m), np.tensordot(t, q, ([2], [0]))
np.kron(m, q), np.kron(v, m), np.cross(v[:3], w[:3]), np.cross(m, m[::-1], axis=0), np.trace(q, 1), np.vecdot(m, q[0])
np.diag(v), np.diag(v, 1), np.diag(v, -2), np.diag(m, 1), np.diagflat(i4), t.diagonal(0, 1, 2), np.tril(m), np.triu(t, 1), np.tril(v)
t.T, t.mT, t.transpose(1, 0, 2), t.reshape(6, -1), t.reshape((4, 6), order="F"), t.swapaxes(0, 1), np.moveaxis(t, 0, -1)
m[None].squeeze(), np.expand_dims(v, (0, 2)), np.broadcast_to(v, (2, 6)), np.atleast_2d(v), np.atleast_1d(x), s.reshape(1), s.T
np.lib.stride_tricks.sliding_window_view(v, 3), np.broadcast_arrays(v, x), np.array_split(m, 3, 1), np.shape(m), np.ndim(x)
np.concatenate([v, w]), np.concatenate([m, q]), np.concatenate([m, q], None), np.concatenate(t, 1), np.concatenate([[x], v])
np.stack([v, w], 1), np.stack([x, s]), np.vstack([v, w]), np.hstack([m, m]), np.hstack([x, v]), np.dstack([m, m]), np.column_stack([v, w])
np.block([[q, m.T], [m, np.eye(3)]]), np.block([x, v]), np.append(v, x), np.append(m, q, 0), np.r_[x, v, 0:3], np.c_[v, w], np.r_[0.5, v]
np.insert(v, 2, x), np.insert(m, [0, 2], w[:4], 0), np.delete(v, [1, -1]), np.delete(m, 1, 1), np.delete(m, j, 0), np.resize(v, (2, 5))
np.roll(v, 2), np.roll(m, -1, 1), np.roll(m, i), np.roll(t, (j, k), (1, 2)), np.tile(v, (2, 2)), m.repeat(2, 0), np.repeat(v[:2], [1, 3])
np.pad(m, 1), np.pad(v, (2, 0), constant_values=x), np.pad(m, ((1, 2), (0, 5)), "reflect"), np.pad(v, 2, "edge"), np.pad(v, 7, "wrap")
np.array([[x, 0], [s, i]]), np.array([i, 1, yes]), np.array([v, w]), np.array([x, y], "f4"), np.array(x), np.array(v, ndmin=2)
np.array(list(big[0])), np.array([[x, y], v[:2]]), np.asarray(ints, float), np.float32(x), np.int64(y), np.uint8(k), np.float64(v)
np.uint8(j)
np.zeros(3), np.ones((2, 2), int), np.full(3, x), np.full((2, 6), v), np.zeros_like(v), np.ones_like(x), np.full_like(ints, y)
np.arange(5), np.arange(1, 2, 0.25), np.arange(9, 0, -2, "f4"), np.arange(i, i + 3), np.eye(3, 4, 1), np.identity(2), np.hanning(4)
q[np.triu_indices_from(q, 1)], np.fromiter((x, y), float), np.polyval([x], v)
np.linspace(0, 1, 5), np.linspace(x, y, 4), np.linspace(v, s, 3, False), np.linspace(x, k, 4, retstep=True), np.meshgrid(v, w[:2])
np.insert(v, i, x), np.insert(v, j, [x, y]), np.insert(m, n, w[:3], 1), np.insert(m, k, 0), np.insert(v, k - 1, 1), np.insert(v, small[0], 1)
np.insert(v, k, x)
np.apply_along_axis(lambda r: r[:2] * r.sum(), 1, t), np.apply_along_axis(lambda r, p: r @ p, 0, m, w[:3]), np.apply_along_axis(lambda r: np.outer(r, r), 0, m)
np.piecewise(v, [v < 0, v > 0.5], [lambda r: -r, x, lambda r: r * r]), np.piecewise(ints, ints > 0, [2.5]), np.piecewise(m, [m > 0], [np.sqrt])
np.polyder(v), np.polyder(ints, 2), np.polynomial.polynomial.polyval(w, [1, 2, 3]), k.bit_length(), j.bit_count(), huge.bit_length(), zero.bit_length()
np.add.reduceat(v, [0, 2, 5]), np.maximum.reduceat(m, [2, 1], 1), np.add.reduceat(small, np.arange(0, 6, 2)), np.apply_along_axis(np.linalg.norm, -1, t)
[math.remainder(e / 2, 1) for e in ints.tolist()], math.remainder(y * 9, math.tau), math.remainder(x, math.inf), cmath.polar(c)
math.remainder(x, zero)
np.polynomial.polynomial.polyfit(ints, w, 1), np.fromfunction(lambda r, u: r * x + u, (2, 3)), [m[r] for r in np.ndindex(2, 2)]
z.view("f4"), m.view(complex), zm.view(float), small.view("i2"), ints.view("u2"), i4.view("u4"), n.view("u4"), v[2:].view("c8"), 2 ** -(k % 9)
"""

FACTORS = """
tuple(np.linalg.qr(m)), tuple(np.linalg.qr(m.T)), tuple(np.linalg.qr(m.T, "complete")), np.linalg.qr(t, "r"), tuple(np.linalg.qr(zm))
tuple(np.linalg.qr(np.triu(q))), tuple(np.linalg.qr(m * 0)), tuple(np.linalg.qr(i4[:, :1])), np.linalg.qr(m * 1e-200)[0]
np.linalg.eigvalsh(q), np.linalg.eigvalsh(zm, "U"), np.linalg.eigvalsh(t[..., :3]), abs(np.linalg.eigh(zm)[1]), np.linalg.eigvalsh(m[:1, :1])
e, u = np.linalg.eigh(np.outer(w, w) + np.eye(6)); e, u * e @ u.T, u.T @ u, np.linalg.eigvalsh(q * 0), np.linalg.eigvalsh(m[:2, :2] * 1e200)
u, e, r = np.linalg.svd(m); e, u * e @ r[:3], r @ r.T, abs(u), np.linalg.svdvals(t), np.linalg.svd(zm, compute_uv=False)
u, e, r = np.linalg.svd(zm[:, :3], full_matrices=False); u * e @ r, u.conj().T @ u, abs(r)
u, e, r = np.linalg.svd(np.outer(ints, ints[:4])); u[:, :4] * e @ r, u.T @ u, r @ r.T, abs(np.linalg.det(np.linalg.svd(m * 0)[2]))
np.linalg.pinv(m), np.linalg.pinv(zm[:, :2]), np.linalg.pinv(t), np.linalg.pinv(np.outer(ints, ints)), np.linalg.pinv(m, x), np.linalg.pinv(m * 0)
np.linalg.svd(odd.reshape(2, 3))
np.linalg.cond(m), np.linalg.cond(q * 0), np.linalg.matrix_rank(np.outer(w, w)), np.linalg.matrix_rank(t), np.linalg.norm(m, 2), np.linalg.norm(t, "nuc", (2, 0))
np.linalg.lstsq(m.T, w[:4]), np.linalg.lstsq(m, i4.T, rcond=None), np.linalg.lstsq(np.outer(ints, [1, 2]), w), np.linalg.lstsq(q[:, :2], q, -1)
np.polyfit(np.arange(6), w, 2), np.polyfit(v, w, 1, w=small), np.polyfit(w[:3], m, 1), np.polyfit(v, v * v, 1), np.polyfit([0, 1], [x, y], 1)
np.polyfit(w[b], ints[b], 1), np.polyfit(w[i:], m.T, 1), np.linalg.lstsq(m.T[: i + 1, :2], w[: i + 1]), np.linalg.lstsq(m.T[:i], w[:i])
"""

CORNERS = """
np.sum(t, axis=-1, where=q[0] > 0, initial=1), np.mean(t, (0, -1), keepdims=True), np.std(t, -2, None, None, 1), np.prod(m[:0], 0), np.all(m[:0])
np.take_along_axis(m, np.argsort(m, 1), 1), np.take_along_axis(m, m.argmax(0)[None], 0), np.take_along_axis(t, np.zeros((1, 1, 2), int), -1), np.take_along_axis(v[None], ints[None], 1)
np.take_along_axis(m[:1], i4, 1), np.take(v, i), np.take(m, 1, -1), np.take([1, 2, 3], i), np.take(v, b)
np.roll(m, (1, 2)), np.roll(m, 1, (0, 1)), np.roll(v, ints[:1]), np.roll(s, 1), np.roll(m, i4[0, :2], (0, 0)), np.roll(v, -k), np.roll(v, small[1])
np.tile(s, 3), np.tile(m, 2), np.tile(v, (2, 1, 1)), np.repeat(s, 2), np.repeat(m, 2), np.repeat(m, [1, 0, 2], -2), np.repeat(m, [2], 1)
np.pad(m, ((1,), (2,)), constant_values=((1, 2), (3, 4))), np.pad(m, (1, 2), constant_values=(5, y)), np.pad(ints, 1, constant_values=2.7), np.pad(t, 3, "symmetric"), np.pad(z, 1)
np.einsum("i,i", b, b), np.einsum("bij,jk->bik", t, q, optimize=True), np.einsum("i,j", ints, v), np.einsum("ij->", i4), np.einsum("i,->i", v, x), np.einsum("ij,ij->i", m, m[:1])
np.diff(m, axis=0, append=m[:1]), np.diff(small), np.diff(v, 0), np.diff(v, 7), np.diff(small, prepend=0), np.gradient(m, axis=1), np.gradient(m, 2, x), np.gradient(small)
np.cumsum(m, -1, "f4"), np.cumprod(m, 0), np.add.accumulate(b), np.multiply.reduce(small), np.add.reduce(m, None), np.minimum.accumulate(odd), np.logical_and.reduce([b, v > 0])
np.clip(ints, small, 100), np.clip(v, None, None), np.clip(b, 0, 1), np.clip(i, 0, 1), np.clip(n, x, k), np.clip(small, -5, None), np.clip(small.astype("u8"), 1, 5), np.clip(i4, -huge, huge)
np.linspace(x, y, 1), np.linspace(x, k, 5, dtype=int), np.linspace(0, s, 3), np.linspace(c, 1, 3), np.arange(3.0), np.arange(stop=3), np.arange(2, dtype=bool), np.arange(0)
np.full((2, 2), yes), np.full(2, s, int), np.ones(()), np.zeros((2, 3), order="F").T.ravel(), np.zeros_like(m, shape=2), np.zeros_like([x, i]), np.eye(3, k=-5), np.eye(2, dtype="c8")
np.hstack(m), np.vstack([x, y]), np.stack([m, m], -1), np.concatenate([ints, v], dtype="f8"), np.concatenate([v[:0], w[:1], [x]]), np.append([], v), np.column_stack([m, v[:3]]), np.hstack([small, 300])
np.insert(m, 1, x, 1), np.insert(v, [1, 1], [x, y]), np.insert(v, slice(0, 2), 0), np.delete(m, slice(1, 3)), np.delete(v, i), np.delete(v, [True] * 3 + [False] * 3), np.insert(m, [1], m[:, :1], 1)
np.select([b], [1]), np.where(b[:, None], v, w), np.where(b, [1, 2, 3, 4, 5, 6], 0.5), np.where(x > 0, v, 0), np.where(b, True, 2)
np.dot(x, y), np.dot(m, t.swapaxes(1, 2)), np.inner(x, v), np.outer(m, v), np.kron(x, v), np.cross([x, y, 0], [0, 1, s]), np.cross(m[:, :3], v[:3]), np.trace(t), np.tensordot(v, w, 0), np.matvec(m, w[:4]), np.vecmat(z[:4], zm), np.vecdot(z, z)
np.isclose(x, y), np.isclose(ints, 3), np.isclose(z, z), np.isclose(v, 1.5, atol=x), np.array_equal([x], [x]), np.array_equal(odd, odd, True), np.isclose(small, small[::-1], atol=10), np.isclose(b, b)
np.round(s), np.round(n), np.around(v, 3), np.round(i), np.sinc(0), np.sinc(v * 0), np.angle(x), np.angle(c, deg=True), np.angle(ints), np.real(x), np.imag(i), np.conj(x), np.abs(c)
np.cov(m, m), np.cov(m.T, m.T, rowvar=False), np.cov(v, ddof=0), np.cov(z), np.corrcoef(m, rowvar=False), np.cov(m[:1], rowvar=False), np.corrcoef(v), np.average(t, (0, 1), m[:2, :3]), np.average(ints, weights=small)
np.meshgrid(v, w, ints[:2], indexing="ij", sparse=True), np.meshgrid(v), np.meshgrid(m, x), np.atleast_3d(v, x), np.squeeze(s), np.flip(s), np.ravel(x), np.reshape([x, y], (2, 1)), np.split(v, [1, 4]), np.unstack(m)
m[i, ...], m[..., j], m[np.int8(1)], m[range(2)], m[(0, 1),], m[[[0], [1]], [1, 2]], m[small[2]], m[:, [True, False, True, False]], t[i4[0] % 2, None, i4[1]], t[..., i4[0], i], t[:, 0, None, i4[0]]
v[n:n + 2], v[n:4], v[np.int64(1):i + 2], v[2 * i:2 * i + 2], v[i + 1 - 1:i + 3], v[small[0]:small[0] + 2], v[i:i], v[k - 7:k - 2:3], big[k:k + 3, i:i + 2].T.copy(), v[-i - 2:-i]
"""

CASES = [
    line
    for lines in (OPERATORS, PYTHON, INDEXING, MASKS, FUNCTIONS, FACTORS, CORNERS)
    for line in lines.strip().splitlines()
]
