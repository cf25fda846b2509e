"""The floats of two bytes, as their bits in uint16. NumPy has only one of them."""

from typing import Literal, TypeAlias

import numpy as np

from .convert import Array

Half: TypeAlias = Literal["float16", "bfloat16"]
HALVES: tuple[Half, ...] = ("float16", "bfloat16")


def to_bits(half: Half, x: Array) -> Array:
    """Of float32, rounded to the nearest, and to the even one of two."""
    if half == "float16":
        with np.errstate(over="ignore"):
            return np.asarray(x, "f2").view("u2")
    bits = np.asarray(x, "f4").view("u4")
    with np.errstate(over="ignore"):  # Only a NaN's bits can wrap.
        nearest = (bits + np.uint32(0x7FFF) + (bits >> np.uint32(16) & np.uint32(1))) >> 16
    return np.where(np.isnan(x), 0x7FFF, nearest).astype("u2")


def from_bits(half: Half, bits: Array) -> Array:
    """As float32, which holds every one of them."""
    if half == "float16":
        return np.asarray(bits).view("f2").astype("f4")
    return np.asarray(np.left_shift(bits, 16, dtype="u4")).view("f4")
