"""Memory: fields, elements and sizes, and the statements that store into it."""

import math
from collections.abc import Callable

import numpy as np

from ..._core.code import RefusalError, require
from ..._core.types import DType, fields_of, is_plain, tensor_of, vector_of
from .lines import Index
from .spread import OF_THE_INDEX, Spread, Trait
from .values import INT, UNKNOWN, Expr, Items, Special, constant, convert, count, derived, number


def part_of(whole: Expr, code: str, dtype: DType, *indices: Expr, field: str = "") -> Expr:
    part = derived(code, dtype, whole, *indices, root=whole.root, readonly=whole.readonly)
    traits = part.spread.traits  # What is at an index is not the index.
    part = part.but(
        path=(*whole.path, field) if field else whole.path,
        indices=(*whole.indices, *(Index(index.code, _spread_of(index)) for index in indices)),
        spread=Spread(
            traits & ~OF_THE_INDEX | (Trait.DATA if Trait.APART in traits else Trait.NONE)
        ),
    )
    if tensor := tensor_of(dtype):  # Its elements are not in whatever refers to them.
        return part.but(root="tensor", readonly=tensor.readonly)
    return part


def _spread_of(index: Expr) -> Spread:
    """A constant that counts from the end of a Vector or a Tensor could be any."""
    return Spread() if index.known is not UNKNOWN and index.known < 0 else index.threads


def size_of(vector: Expr) -> Expr:
    """A Vector's length as a place, for what is read and written. It has no code."""
    return part_of(vector, "", INT, field="(size)")


def shape_of(value: Expr) -> list[Expr]:
    """Empty unless it can be indexed."""
    if value.dtype is None:
        return []
    if tensor := tensor_of(value.dtype):
        return [count(f"{value.code}.shape({axis})", value) for axis in range(tensor.ndim)]
    if vector := vector_of(value.dtype):
        return [count(f"{value.code}.size()", value), *map(constant, vector.dtype.shape)]
    return [*map(constant, value.dtype.shape)]


def attribute(value: Expr, name: str) -> Expr:
    dtype, shape = value.type, shape_of(value)
    container = tensor_of(dtype) or vector_of(dtype)
    if shape and name == "shape":
        return Expr(known=Items(shape))
    if shape and name == "size":
        lengths = [length.known for length in shape]
        if UNKNOWN not in lengths:
            return constant(math.prod(lengths))
        return count(f"({' * '.join(length.code for length in shape)})", value)
    if (shape or value.is_number) and name in ("ndim", "dtype"):
        return constant(
            len(shape)
            if name == "ndim"
            else (container.dtype if container else value.among or dtype).base
        )
    if vector_of(dtype) and name in ("append", "resize", "clear"):
        return Expr(known=Special("Vector", name, value))
    if dtype.kind == "c" and name in ("real", "imag"):
        return part_of(
            value, f"{value.code}.{name}", np.dtype(f"f{dtype.itemsize // 2}"), field=name
        )
    fields = {} if container else {field: kind for field, kind, _ in fields_of(dtype)}
    advice = f"its fields are {list(fields)}" if fields else "write a loop, or use a function"
    require(name in fields, f"{value} has no {name!r}; {advice}")
    return part_of(value, f"{value.code}.{name}", fields[name], field=name)


def element(value: Expr, indices: list[Expr]) -> Expr:
    if len(indices) == 1 and isinstance(indices[0].known, str):
        return attribute(value, indices[0].known)
    dtype, shape = value.type, shape_of(value)
    tensor, vector = tensor_of(dtype), vector_of(dtype)
    require(
        len(indices) == len(shape) or (not tensor and 0 < len(indices) < len(shape)),
        f"{value} has {len(shape)} axes, and is given {len(indices)} indices; give one for each",
    )
    # A constant that counts from the end is the same index as one that does not.
    indices = [_from_start(index, length) for index, length in zip(indices, shape, strict=False)]
    codes = [_index(index, length) for index, length in zip(indices, shape, strict=False)]
    if tensor:
        return part_of(value, f"{value.code}({', '.join(codes)})", tensor.dtype, *indices)
    base = vector.dtype.base if vector else dtype.base
    rest = tuple(length.known for length in shape[len(indices) :])
    code = value.code + "".join(f"[{code}]" for code in codes)
    return part_of(
        value,
        code,
        np.dtype((base, rest)) if rest else base,
        *indices,
        field="(elements)" if vector else "",
    )


def whole_number(value: Expr, what: str) -> Expr:
    require(
        number(value).type.kind in "iu", f"{what} must be an integer, not {value}; use // or int()"
    )
    return value


def _from_start(index: Expr, length: Expr) -> Expr:
    if UNKNOWN in (whole_number(index, "an index").known, length.known):
        return index
    require(
        -length.known <= index.known < length.known,
        f"the index {index.known} is out of bounds for a length of {length.known}",
    )
    return constant(int(index.known) % length.known)


def _index(index: Expr, length: Expr) -> str:
    if UNKNOWN not in (index.known, length.known):
        return str(index.known)
    if index.natural or index.type.kind == "u":
        return convert(index, INT)
    require(not length.effects, "give this array a name before indexing it from its end")
    return f"rk::py::from_start({convert(index, INT)}, {length.code})"


def store(place: Expr, value: Expr, fresh: Callable[[str], str]) -> list[str]:
    """`fresh` makes a name for a variable. A number is stored in each element of an array."""
    dtype, shape = place.type, shape_of(place)
    require(not tensor_of(dtype), "a Tensor cannot be assigned; loop over its elements")
    if place.is_number:
        return [f"{place.code} = {convert(value, dtype)};"]
    if value.dtype == dtype and (is_plain(dtype) or vector_of(dtype)):
        return [f"rk::py::copy({place.code}, {value.code});"]
    if isinstance(items := value.known, Items):
        lines = []
        if vector := vector_of(dtype):
            lines.append(f"{place.code}.resize({len(items)});")
            require(len(items) <= vector.max_length, f"{place} is too short")
        else:
            wanted = shape[0].known if shape else len(dtype.names or ())
            require(len(items) == wanted, f"{place} takes {wanted} values, not {len(items)}")
        for n, item in enumerate(items):
            part = element(place, [constant(n if shape else (dtype.names or ())[n])])
            lines += store(part, item, fresh)
        return lines
    theirs = [length.known for length in shape_of(value)]
    if shape and (
        value.is_number or (UNKNOWN not in theirs and theirs == [n.known for n in shape])
    ):
        index = count(name := fresh("k"))
        inner = store(
            element(place, [index]), value if value.is_number else element(value, [index]), fresh
        )
        return [
            f"for (int {name} = 0; {name} < {shape[0].code}; ++{name}) {{",
            *(f"  {line}" for line in inner),
            "}",
        ]
    raise RefusalError(f"{value} cannot be stored in {place}; store its parts one by one")
