"""Values of the structs that the host shares with device code, as the headers lay them out."""

import struct
from typing import Any

import numpy as np

from .._native import LAYOUTS
from .convert import Array
from .types import fields_of


def pack(name: str, **fields: Any) -> Array:
    """A record with no axes. Every field must be given, and an array may be short of its room."""
    dtype = LAYOUTS[name]
    assert fields.keys() == set(dtype.names or ()), f"{name} has {dtype.names}"
    record = np.zeros((), dtype)
    for field, value in fields.items():
        if dtype[field].shape:
            record[field][: len(value)] = value
        else:
            record[field] = value
    return record


def struct_for(name: str, *fields: str) -> struct.Struct:
    """Quicker than `pack`. `fields` are all of them, in order, and an array is given as bytes."""
    dtype, codes, end = LAYOUTS[name], "", 0
    assert dtype.names == fields, f"{name} has {dtype.names}"
    for _, field, offset in fields_of(dtype):
        codes += f"{offset - end}x" + (f"{field.itemsize}s" if field.shape else field.char)
        end = offset + field.itemsize
    return struct.Struct(f"{codes}{dtype.itemsize - end}x")
