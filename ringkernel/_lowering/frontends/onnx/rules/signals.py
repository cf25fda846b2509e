"""Fourier transforms. A complex number is a last axis of two, and a real one a last axis of one."""

import numpy as np

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..files import dtype_of
from ..op import Op, rule


def _parts(x: Node) -> tuple[Node, Node | None]:
    require(x.ndim > 1 and x.shape[-1] in (1, 2), "its input's last axis must have length 1 or 2")
    return g.select(x, -1, 0), g.select(x, -1, 1) if x.shape[-1] == 2 else None


def _forward(op: Op, real: Node, imag: Node | None, axis: int, length: int | None) -> Node:
    if not op["onesided"]:
        return arrays.stack(arrays.fft(real, imag, axis, length), -1)
    require(imag is None, "a one-sided transform takes real numbers")
    return arrays.stack(arrays.rfft(real, axis, length), -1)


@rule("DFT")
def _dft(op: Op, x: Node, dft_length: Node | None = None, axis: Node | None = None) -> Node:
    along = g.axis_in(op.number(axis, "axis") if axis else op.get("axis", -2), x.ndim)
    length = op.number(dft_length, "dft_length") if dft_length else None
    if not op["inverse"]:
        return _forward(op, *_parts(x), along, length)
    if op["onesided"]:
        return g.expand_dims(arrays.irfft(*_parts(x), along, length), -1)
    return arrays.stack(arrays.ifft(*_parts(x), along, length), -1)


@rule("STFT")
def _stft(
    op: Op, x: Node, step: Node, window: Node | None = None, frame_length: Node | None = None
) -> Node:
    real, imag = _parts(x if x.ndim == 3 else g.expand_dims(x, -1))
    hop = op.number(step, "frame_step")
    length = op.number(frame_length, "frame_length") if frame_length else (window or real).shape[-1]
    require(not window or window.shape == (length,), f"its window must have length {length}")
    real = arrays.frames(real, length, hop, window)
    return _forward(op, real, imag and arrays.frames(imag, length, hop, window), -1, length)


@rule("MelWeightMatrix")
def _mel_weights(op: Op, *settings: Node) -> Node:
    bands, length, rate, *hertz = (op.number(each, "settings") for each in settings)
    low, high = np.log1p(np.array(hertz) / 700)
    steps = np.linspace(low, high, bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(steps) // rate
    left, center, right = (g.constant(edges[n : n + bands]) for n in range(3))
    bins = g.expand_dims(g.iota(length // 2 + 1, g.FLOAT64), 1)
    side = g.where(g.apply("less", bins, center), left, right)
    slope = g.apply("maximum", g.divide(g.subtract(bins, side), g.subtract(center, side)), 0)
    slope = g.where(g.apply("equal", side, center), 0, slope)
    return g.cast(
        g.where(g.apply("equal", bins, center), 1, slope), dtype_of(op["output_datatype"])
    )
