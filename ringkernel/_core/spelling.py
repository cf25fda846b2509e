"""Plain data, types and arrays as JSON. Actor files hold this, so every spelling here must stay.

What JSON lacks is an object with one key, which starts with "$". docs/internals/formats.md has all.
"""

import collections
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .convert import Array
from .types import DType, Tensor, Vector, fields_of, public, resolve

MAX_USES = 256  # Of one stored array. Each of an object's methods names all of its arrays.


def to_json(value: Any, store: Callable[[Array], Any]) -> bytes:
    """`store` takes the bytes of an array, and gives what stands for them."""
    stored: dict[int, tuple[Any, Any]] = {}  # It keeps the arrays, so that no id is used again.
    uses = collections.Counter[int]()

    def of_array(array: Any) -> list[Any]:
        if uses[id(array)] % MAX_USES == 0:
            plain = np.asarray(array, dtype := resolve(array.dtype, "an array"), order="C")
            place = store(plain.reshape(-1).view("u1"))
            stored[id(array)] = array, [spelled(dtype), list(array.shape), place]
        uses[id(array)] += 1
        return list(stored[id(array)][1])

    def spelled(x: Any) -> Any:
        if isinstance(x, np.ndarray | np.generic) and not isinstance(x, str):
            return {"$array" if isinstance(x, np.ndarray) else "$scalar": of_array(x)}
        if x is None or isinstance(x, int | str):
            return x
        if isinstance(x, list):
            return list(map(spelled, x))
        if isinstance(x, tuple):
            return {"$tuple": list(map(spelled, x))}
        if isinstance(x, dict):
            if all(isinstance(key, str) and not key.startswith("$") for key in x):
                return {key: spelled(part) for key, part in x.items()}
            return {"$dict": [[spelled(key), spelled(part)] for key, part in x.items()]}
        if isinstance(x, float):
            return x if math.isfinite(x) else {"$float": repr(x)}
        if isinstance(x, complex):
            return {"$complex": [spelled(x.real), spelled(x.imag)]}
        if isinstance(x, np.dtype):
            return {"$type": spelled(_spec_of(x))}
        if isinstance(x, Vector):
            return {"$vector": [spelled(x.dtype), x.max_length]}
        if isinstance(x, Tensor):
            return {"$tensor": [spelled(x.dtype), x.ndim, x.readonly]}
        raise TypeError(f"a {type(x).__name__} cannot be stored")

    return json.dumps(spelled(value), separators=(",", ":")).encode()


def from_json(text: bytes, fetch: Callable[[Any], Any]) -> Any:
    """`fetch` gives the bytes that were stored. Arrays are views of them."""

    def array(parts: list[Any]) -> Array:
        dtype, shape, place = parts
        found = np.frombuffer(fetch(place), dtype)
        if min(shape, default=0) < 0 or math.prod(shape) != found.size:
            raise ValueError(f"an array of {found.size:,} elements claims the shape {shape}")
        return found.reshape(shape)

    readers: dict[str, Callable[[Any], Any]] = {
        "$array": array,
        "$scalar": lambda parts: array(parts)[()],
        "$tuple": tuple,
        "$dict": dict,
        "$float": float,
        "$complex": lambda parts: complex(*parts),
        "$type": lambda spec: resolve(spec, "a type"),
        "$vector": lambda parts: Vector(*parts),
        "$tensor": lambda parts: Tensor(parts[0], parts[1], readonly=parts[2]),
    }

    def read(found: dict[str, Any]) -> Any:
        tag = next(iter(found), "")
        return readers[tag](found[tag]) if tag.startswith("$") else found

    return json.loads(text, object_hook=read)


def _spec_of(dtype: DType) -> Any:
    """What `resolve` makes it from."""
    if (container := public(dtype)) is not dtype:
        return container
    if dtype.shape:
        return _spec_of(dtype.base), list(dtype.shape)
    return [[name, _spec_of(field)] for name, field, _ in fields_of(dtype)] or dtype.name
