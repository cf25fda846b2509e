"""`rk.compile`: picks the front end. None is imported before it is needed."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._core.errors import CompileError, MessageError
from .._lowering.graph import Program
from .actor import Compiled
from .carry import with_carry


def compile(
    model: Any, /, *examples: Any, carry: Mapping[Any, Any] | None = None, **keywords: Any
) -> Compiled:
    """An actor that answers as `model` would over the same sequence of calls.

    `model` is a `torch.nn.Module`, an `ExportedProgram`, or the path of a `.pt2` or `.onnx` file.
    There is an example for each input, by position or by name, and it fixes that input's shape and
    type. With `carry={input: output}`, that output of one call is that input of the next, and stays
    on the device. What cannot be followed is a CompileError, which lists all that it found.
    """
    if not isinstance(carry, Mapping | None):
        raise TypeError(
            f"`carry` must be a dict from inputs to outputs, not {type(carry).__name__}"
        )
    program = _lower(model, examples, keywords, carry or {})
    program = with_carry(program, carry) if carry else program
    try:
        return Compiled(program)
    except MessageError as error:
        raise CompileError(str(error)) from None


def _lower(
    model: Any, examples: tuple[Any, ...], keywords: dict[str, Any], carry: Mapping[Any, Any]
) -> Program:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if isinstance(model, str | os.PathLike):
        model = Path(model)
        model.stat()  # A missing file is an OSError, whatever is installed.
        packages = {{".pt2": "torch", ".onnx": "onnx"}.get(model.suffix.lower(), "")}
        if packages == {""}:
            raise CompileError(
                f"{model} is neither a .onnx nor a .pt2 file; for other files, load the module "
                "and give that"
            )
    if "torch" in packages:
        _require("torch")
        from .._lowering.frontends import torch

        return torch.lower(model, examples, keywords, carry)
    if "onnx" in packages or type(model).__name__ == "ModelProto":
        _require("onnx")
        from .._lowering.frontends import onnx

        return onnx.lower(model, examples, keywords)
    raise TypeError(
        "rk.compile takes a torch.nn.Module, an ExportedProgram, or the path of a .pt2 or .onnx "
        f"file, not {type(model).__name__}"
    )


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"this model needs the `{package}` extra, as in pip install 'ringkernel[{package}]'",
            name=package,
        )
