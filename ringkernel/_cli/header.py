"""Write C structs for the messages of an actor's file."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._core.atomic import replace_file
from .._core.cpp_names import check_cpp_name, is_cpp_name
from .._core.errors import MessageError
from .._core.signature import leaves
from .._core.types import DType, describe_or_none, fields_of, has_vectors, vector_of
from .._definitions.actor import Actor
from .._definitions.handler import Handler
from .._loading import load
from . import options, summary

# Each with the axes that it adds, and a remark.
_SCALARS = {
    "bool": ("bool", "", ""),
    **{f"{u}int{n}": (f"{u}int{n}_t", "", "") for u in ("", "u") for n in (8, 16, 32, 64)},
    "float16": ("uint16_t", "", "The bits of a float16."),
    "float32": ("float", "", ""),
    "float64": ("double", "", ""),
    "complex64": ("float", "[2]", "Real, then imaginary."),
    "complex128": ("double", "[2]", "Real, then imaginary."),
}
# C's own keywords and types, and macros that a field could be named as, this header's included.
_TAKEN = re.compile(
    r"restrict|typeof_unqual|linux|unix|i386|errno|std(in|out|err)|complex|imaginary|noreturn"
    r"|u?int\d+_t|I|NULL|EOF|NAN|INFINITY"
    r"|(U?INT\w*|SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT)_(MIN|MAX|WIDTH)|\w+_(TYPES|MESSAGES_H)"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    parser.add_argument("-o", "--output", type=Path, help="by default, standard output")
    parser.add_argument("--name", help="what its names start with; by default the file's name")


def run(arguments: argparse.Namespace) -> None:
    file, output = arguments.file, arguments.output
    stem = re.sub(r"[^A-Za-z0-9]+", "_", file.stem).strip("_")[:60]
    prefix = arguments.name or (stem if is_cpp_name(f"{stem}_x") else f"actor_{stem}")
    check_cpp_name(f"{prefix}_request", "a struct")
    text = header_for(load(file), prefix)
    if output is None:
        sys.stdout.write(text)
    elif output.exists() and (output.samefile(file) or not output.is_file()):
        raise ValueError(f"the header would replace {output}: give another file with -o")
    else:
        replace_file(output.resolve(), lambda out: out.write(text.encode()), given_as=output)


def header_for(actor: Actor[Any], prefix: str) -> str:
    if all(handler._refers_to_arrays() for handler in actor.handlers.values()):
        raise MessageError("this actor has no handler that another process could call")
    lines = [
        "/* An actor's messages, for ringkernel.h. `ringkernel header` wrote this. */",
        f"#ifndef {prefix}_MESSAGES_H",
        f"#define {prefix}_MESSAGES_H",
        "",
        "#include <stdbool.h>",
        "#include <stdint.h>",
    ]
    for name, handler in actor.handlers.items():
        if handler._refers_to_arrays():
            lines += ["", f'/* "{name}" is not served: its request refers to device memory. */']
        else:
            lines += ["", *_of_handler(name, handler, f"{prefix}_{name}")]
    return "\n".join([*lines, "", "#endif", ""])


def _of_handler(name: str, handler: Handler, stem: str) -> Iterator[str]:
    request, reply, signature = handler._request, handler._reply, handler._signature
    defaults = [f"{key!a} is {value}" for key, value in summary.defaults_of(handler).items()]
    remark = f" C has no defaults; in Python {', '.join(defaults)}." * bool(defaults)
    yield f'/* The handler "{name}".{re.sub(r"[*/?]", "_", remark)} */'
    yield f'#define {stem}_TYPES "{describe_or_none(request)} -> {describe_or_none(reply)}"'
    inputs = leaves([tree for _, tree in signature.parameters]) if signature else []
    for role, dtype, field in (("request", request, inputs[:1]), ("reply", reply, [])):
        if dtype is None:
            continue
        fields = fields_of(dtype) or [(next(iter(field), "value"), dtype, 0)]
        struct = f"{stem}_{role}"
        yield f"typedef struct {struct} {{"
        yield from _members(dtype, fields)
        yield f"}} {struct};"
        yield f"typedef char {struct}_check[sizeof({struct}) == {dtype.itemsize} ? 1 : -1];"


def _members(record: DType, fields: list[tuple[str, DType, int]]) -> Iterator[str]:
    """C99 cannot align a Vector to 16 bytes, so a struct with one has its gaps written out."""
    end, names = 0, _c_names(name for name, _, _ in fields)
    vector, has_gaps = vector_of(record), has_vectors(record)
    for name, dtype, at in fields:
        if has_gaps and at > end:
            yield f"  uint8_t rk_gap_{end}[{at - end}];"
        is_length = vector and name == "length"
        remark = "How many of `data` are in use." if is_length else ""
        yield from (f"  {line}" for line in _declaration(names[name], dtype, remark))
        end = at + dtype.itemsize
    if has_gaps and record.itemsize > end:
        yield f"  uint8_t rk_gap_{end}[{record.itemsize - end}];"


def _declaration(name: str, dtype: DType, remark: str) -> list[str]:
    axes, base = "".join(f"[{length}]" for length in dtype.shape), dtype.base
    if base.names:
        return ["struct {", *_members(base, fields_of(base)), f"}} {name}{axes};"]
    spelled, more_axes, own_remark = _SCALARS[base.name]
    remark = remark or own_remark
    return [f"{spelled} {name}{axes}{more_axes};" + f" /* {remark} */" * bool(remark)]


def _c_names(names: Iterable[str]) -> dict[str, str]:
    spelled = {name: name for name in names}
    for name in filter(_TAKEN.fullmatch, list(spelled)):
        other = f"{name}_"
        while other in spelled:
            other += "_"
        spelled[name] = other
    return spelled
