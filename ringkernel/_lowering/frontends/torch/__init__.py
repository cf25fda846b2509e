"""From a PyTorch module or an exported program to a Program.

A copy of the model runs on the examples, and the tracer lowers each ATen op as PyTorch dispatches
it. These are the ops that `torch.export` records, but exporting a small model and making its graph
functional takes over 3 s in a new process, and this takes a tenth of one. Export is tried only for
Python that reads a tensor's values, which some libraries skip while they are exported.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...._core.code import RefusalError, require
from ...graph import Program
from .arguments import Arguments
from .exported import opened
from .following import follow
from .lines import current_line
from .modes import noting_padded_encoders
from .problems import Problem, RefusedError
from .rules import COMPLEX, REAL, REWRITES
from .values import array_of, mapped

__all__ = ["lower", "supported_ops"]


def lower(
    model: Any, examples: tuple[Any, ...], keywords: dict[str, Any], carry: Mapping[Any, Any]
) -> Program:
    """`model` is a module, an ExportedProgram or a `.pt2` file. `carry` is not applied."""
    title = model.name if isinstance(model, Path) else type(model).__name__
    try:
        if not isinstance(model, torch.nn.Module):
            model, examples, keywords = opened(model, examples, keywords)
        _require_weights(model)
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.device("cpu"),
            noting_padded_encoders() as padded,
        ):
            arguments = Arguments(model, examples, keywords)
            try:
                recording = follow(model, arguments)
            except RefusedError:
                if not arguments.narrow({each.dtype for each in model.parameters()}):
                    raise
                recording = follow(model, arguments)
        program, changed_inputs = recording.program, recording.changed_inputs
        _require_clear_positions(arguments, program, carry)
    except RefusalError as error:
        raise RefusedError([Problem(str(error), current_line())]).for_the_user(title) from None
    except RefusedError as refused:
        raise refused.for_the_user(title) from refused.__cause__
    if padded:
        warnings.warn(
            f"{title} has a TransformerEncoder with a padding mask. A kernel works out the padded"
            " positions, where PyTorch under `no_grad` gives zeroes. If they matter, make it with"
            " enable_nested_tensor=False",
            stacklevel=4,
        )
    for place, name in enumerate(program.inputs):
        if name in changed_inputs and name not in carry and place not in carry:
            warnings.warn(
                f"{title} changes its input {name!r} in place, and a kernel leaves the caller's"
                " array as it is. If the next call needs the change, return it and use `carry=`",
                stacklevel=4,
            )
    given = mapped(array_of, {name: arguments.leaves[name] for name in program.inputs})
    return replace(program, examples={name: np.asarray(x) for name, x in given.items()})


def supported_ops() -> list[str]:
    """The ATen ops that have a lowering of their own. So, without one, do all views, the in-place
    and `out=` forms of these, and all that PyTorch decomposes into them."""
    return sorted({*REAL, *COMPLEX, *REWRITES})


def _require_weights(module: Any) -> None:
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        require(
            not torch.nn.parameter.is_lazy(tensor) and not tensor.is_meta,
            f"{name!r} has no values yet. Load the weights, or call a lazy module once",
        )


def _require_clear_positions(
    arguments: Arguments, program: Program, carry: Mapping[Any, Any]
) -> None:
    """A fixed argument leaves the signature, which moves all that come after it."""
    given = [name for name, leaf in arguments.leaves.items() if leaf is not None]
    for place, fixed in enumerate(given):
        for key in carry if fixed not in program.inputs else ():
            require(
                not isinstance(key, int) or 0 <= key < place,
                f"{fixed!r} is fixed, so give `carry` the name of input {key}, not its position",
            )
