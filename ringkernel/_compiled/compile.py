"""`rk.compile`: picks the front end. None is imported before it is needed."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar, overload

from .._core.errors import CompileError, MessageError
from .._core.halves import HALVES, Half
from .._definitions.actor import Actor
from .._lowering.graph import Program
from .actor import Compiled, CompiledObject
from .carry import with_carry
from .conversion import with_weights_as
from .halves import with_plain_messages

T = TypeVar("T")
_Carry = Mapping[Any, Any] | None


# A type checker has to tell these from other objects where neither package is installed.
class _Module(Protocol):
    def named_parameters(self) -> Any: ...


class _ModelProto(Protocol):
    def SerializeToString(self) -> Any: ...


@overload
def compile(  # type: ignore[overload-overlap]
    model: str | os.PathLike[str] | _Module | _ModelProto,
    /,
    *examples: Any,
    carry: _Carry = None,
    weights_as: Half | None = None,
    **keywords: Any,
) -> Compiled[Any]: ...
@overload
def compile(instance: T, /) -> CompiledObject[T]: ...
def compile(
    model: Any,
    /,
    *examples: Any,
    carry: _Carry = None,
    weights_as: Half | None = None,
    **keywords: Any,
) -> Actor[Any]:
    """An actor that answers as `model` would over the same sequence of calls.

    `model` is a `torch.nn.Module`, an `ExportedProgram`, or the path of a `.pt2` or `.onnx` file.
    There is an example for each input, by position or by name, and it fixes that input's shape and
    type. With `carry={input: output}`, that output of one call is that input of the next, and stays
    on the device. `weights_as`, "float16" or "bfloat16", stores the large float32 weights in that
    type, and the actor's `conversion` then has the error.

    Any other object is taken to be written in NumPy. Its attributes become state, and its public
    methods become handlers, whose parameters have their types as annotations.

    What cannot be followed is a CompileError, which lists all that it found.
    """
    if not isinstance(carry, Mapping | None):
        raise TypeError(
            f"`carry` must be a dict from inputs to outputs, not {type(carry).__name__}"
        )
    if weights_as is not None and not (isinstance(weights_as, str) and weights_as in HALVES):
        raise ValueError(f'`weights_as` must be "float16" or "bfloat16", not {weights_as!r}')
    program = _lower(model, examples, keywords, carry or {})
    if program is None and weights_as:
        raise TypeError(
            f"`weights_as` is for models, and {type(model).__name__} is none: give it to the "
            "rk.compile of each model that the object holds"
        )
    try:
        if program is None:
            return _compile_object(model, bool(examples or keywords or carry))
        program, conversion = with_carry(program, carry) if carry else program, None
        if weights_as:
            program, conversion = with_weights_as(program, weights_as)
        return Compiled(with_plain_messages(program), conversion)
    except MessageError as error:
        raise CompileError(str(error)) from None


def _lower(
    model: Any, examples: tuple[Any, ...], keywords: dict[str, Any], carry: Mapping[Any, Any]
) -> Program | None:
    """None if it is no model."""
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
    return None


def _compile_object(instance: Any, has_more: bool) -> CompiledObject[Any]:
    kind = type(instance)
    if isinstance(instance, type):
        raise TypeError(f"rk.compile takes an object, as in {instance.__name__}(), not its class")
    if kind.__module__.partition(".")[0] in ("builtins", "numpy") or isinstance(instance, Actor):
        raise TypeError(
            "rk.compile takes an object of your own class, a torch.nn.Module, an ExportedProgram, "
            f"or the path of a .pt2 or .onnx file, not {kind.__name__}"
        )
    if has_more:
        raise TypeError(
            f"{kind.__name__} is no torch.nn.Module, so rk.compile takes no examples and no "
            "`carry` for it: annotate its methods' parameters, and keep its state in attributes"
        )
    from .._lowering.frontends import numpy

    methods = numpy.lower(instance)
    try:
        return CompiledObject(methods)
    except ValueError as error:  # It is past one of an actor's limits.
        raise CompileError(f"{kind.__name__} cannot be compiled: {error}") from None


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"this model needs the `{package}` extra, as in pip install 'ringkernel[{package}]'",
            name=package,
        )
