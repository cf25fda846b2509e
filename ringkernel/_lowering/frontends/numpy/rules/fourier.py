"""`np.fft`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import arrays
from .... import graph as g
from ..traced import Parts, Traced, as_traced, ask, cast_parts, fixed, like, rule
from ..traced.numbers import part_type


def _along(name: str, z: Parts, length: int | None, axis: int, norm: str | None) -> Parts:
    """The transform of that name in `np.fft`."""
    if length is None or length == -1:
        is_half = name in ("irfft", "hfft") and length is None
        length = 2 * (z[0].shape[axis] - 1) if is_half else z[0].shape[axis]
    is_scaled = (norm == "forward") != name.startswith("i")
    scale = length**-0.5 if norm == "ortho" else 1 / length if is_scaled else 1
    real, imag = z[0], z[1] if z[1:] else None
    if name in ("irfft", "hfft"):
        imag = g.apply("negative", imag) if imag and name == "hfft" else imag
        return (arrays.irfft(real, imag, axis, length, scale),)
    if name in ("rfft", "ihfft"):
        real, imag = arrays.rfft(real, axis, length, scale)
        return real, g.apply("negative", imag) if name == "ihfft" else imag
    return (arrays.fft if name == "fft" else arrays.ifft)(real, imag, axis, length, scale)


def _floats(a: Traced, model: Any) -> Parts:
    return tuple(cast_parts((part,), part_type(model.dtype))[0] for part in a.parts)


def _of_one_axis(name: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Traced:
    a, options = as_traced(a), fixed((n, axis, norm), "the length or the axis of a transform")
    model = ask(getattr(np.fft, name), a, *options)
    return like(model, _along(name, _floats(a, model), *options))


def _of_axes(
    name: str, usual: Sequence[int] | None, a: Any, s: Any = None, axes: Any = ..., norm: Any = None
) -> Traced:
    a = as_traced(a)
    s, axes, norm = fixed((s, usual if axes is ... else axes, norm), "the axes of a transform")
    model = ask(getattr(np.fft, f"{name}n"), a, s, axes, norm)
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is None:
        s = [a.shape[axis] for axis in axes]
        s[-1:] = [None] if name == "irfft" else s[-1:]
    s = [a.shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True)]
    # Only the last axis is the real one. It goes first, or last on the way back.
    steps = list(zip([*[name.replace("r", "")] * (len(s) - 1), name], s, axes, strict=False))
    z = _floats(a, model)
    for each, length, axis in steps if name == "irfft" else reversed(steps):
        z = _along(each, z, length, axis, norm)
    return like(model, z)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    rule(getattr(np.fft, _name))(functools.partial(_of_one_axis, _name))
for _name in ("fft", "ifft", "rfft", "irfft"):
    rule(getattr(np.fft, f"{_name}2"))(functools.partial(_of_axes, _name, (-2, -1)))
    rule(getattr(np.fft, f"{_name}n"))(functools.partial(_of_axes, _name, None))


def _shifted(function: Callable[..., Any], sign: int, x: Any, axes: Any = None) -> Traced:
    x, axes = as_traced(x), fixed(axes, "an axis")
    model, parts = ask(function, x, axes), x.parts
    for axis in range(x.ndim) if axes is None else np.atleast_1d(axes).tolist():
        parts = tuple(arrays.roll(part, sign * (x.shape[axis] // 2), axis) for part in parts)
    return like(model, parts)


rule(np.fft.fftshift)(functools.partial(_shifted, np.fft.fftshift, 1))
rule(np.fft.ifftshift)(functools.partial(_shifted, np.fft.ifftshift, -1))


def _frequencies(function: Callable[..., Any], n: Any, d: Any = 1.0) -> Any:
    n = fixed(n, "the length of a transform")
    return as_traced(np.rint(ask(function, n) * n).astype(int)) * (1.0 / (n * d))


rule(np.fft.fftfreq)(functools.partial(_frequencies, np.fft.fftfreq))
rule(np.fft.rfftfreq)(functools.partial(_frequencies, np.fft.rfftfreq))
