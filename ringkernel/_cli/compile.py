"""Make an actor's file of a .onnx or .pt2 model."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from .._compiled import compile
from .._core import progress
from .._core.convert import Array
from .._core.errors import CompileError
from .._core.halves import HALVES
from .._core.types import scalar_type
from . import summary

_TYPE = re.compile(r"(\w+)\[([\d,\s]*)\]")
_HOW = "as in --example 'INPUT=float32[1,48]' for zeroes, or --example INPUT=FILE.npy"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .onnx or .pt2 file")
    parser.add_argument("-o", "--output", type=Path, help="by default the model's name, with .rk")
    parser.add_argument(
        "--example",
        action="append",
        default=[],
        type=_pair,
        metavar="INPUT=VALUE",
        help=f"fixes an input's shape, and is the first value of one that is carried: {_HOW}",
    )
    parser.add_argument(
        "--carry",
        action="append",
        default=[],
        type=_pair,
        metavar="INPUT=OUTPUT",
        help="that output of one call is that input of the next; each is a name or a position",
    )
    parser.add_argument("--weights-as", choices=HALVES, help="store large weights in two bytes")


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"must have a name on each side of '=', not {text!r}")
    return name, value


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    model, output = arguments.model, arguments.output or arguments.model.with_suffix(".rk")
    if model.suffix.lower() not in (".onnx", ".pt2"):
        raise ValueError(
            f"{model} is neither a .onnx nor a .pt2 file. For a PyTorch module or a NumPy class, "
            "write rk.compile(...).save(FILE) in Python"
        )
    if output.exists() and output.samefile(model):
        raise ValueError(f"{output} is the model itself: give another file with -o")
    if output.is_dir() or not os.access(output.resolve().parent, os.W_OK):
        raise ValueError(f"no file can be written at {output}")
    examples = {name: _example(text) for name, text in _once(arguments.example, "example").items()}
    if taken := sorted(examples.keys() & {"carry", "weights_as"}):
        raise ValueError(f"an example of {taken[0]!r} cannot be given here: use rk.compile")
    carry = {_place(a): _place(b) for a, b in _once(arguments.carry, "carry").items()}
    try:
        with progress.step(f"compiling {model.name}"):
            actor = compile(model, carry=carry, weights_as=arguments.weights_as, **examples)
    except CompileError as error:
        if "give an example" in str(error):
            error.add_note(f"Give each such input, with a number for each named axis, {_HOW}")
        raise
    with progress.step(f"writing {output.name}"):
        actor.save(output)
    return summary.of(actor, output)


def _once(pairs: list[tuple[str, str]], option: str) -> dict[str, str]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"--{option} is given twice for one input")
    return found


def _place(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _example(text: str) -> Array:
    if found := _TYPE.fullmatch(text):
        shape = [int(length) for length in re.findall(r"\d+", found[2])]
        return np.zeros(shape, scalar_type(found[1], f"the example {text}"))
    if not text.lower().endswith(".npy"):
        raise ValueError(f"{text!r} is no example: give one {_HOW}")
    try:
        return np.array(np.lib.format.open_memmap(text, "r"))
    except ValueError as error:
        raise ValueError(f"{text} is not an array that np.save wrote: {error}") from None


describe = summary.describe
