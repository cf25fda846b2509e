"""An ExportedProgram as a module, which can be traced like any other."""

import contextlib
import inspect
import io
import logging
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ...._core.code import RefusalError, require
from .arguments import Arguments
from .attributes import copy_of
from .values import Tensor


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def run_node(self, node: Any) -> Any:
        """lines.py finds this frame, and in it the line that made `node`."""
        return super().run_node(node)


def _runnable(program: Any) -> Any:
    with _quietly():
        module = program.module()
    original, graph = type(module).forward, module.graph

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(self, *args, **kwargs).args[1:]
        interpreter = _Interpreter(self, graph=graph)
        interpreter.extra_traceback = False
        return interpreter.run(*given)

    signature = forward.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    module.forward = types.MethodType(forward, module)
    return module


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Export prints whole graphs when it fails, and warns of its own internals."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _blank(value: Any) -> Tensor:
    if not isinstance(value, torch.Tensor):
        return value
    require(
        all(isinstance(length, int) for length in value.shape),
        "its shapes are dynamic. Pass an example for each input, to fix them",
    )
    return torch.zeros(tuple(value.shape), dtype=value.dtype)


def _own_examples(program: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if program.example_inputs is None:
        specs, nodes = program.graph_signature.input_specs, program.graph.nodes
        flat = [
            _blank(node.meta["val"])
            for spec, node in zip(specs, nodes, strict=False)
            if spec.kind.name == "USER_INPUT"
        ]
        examples, keywords = program.call_spec.in_spec.unflatten(flat)
        return tuple(examples), keywords
    examples, keywords = program.example_inputs
    return tuple(examples), dict(keywords or {})


def opened(
    model: Any, examples: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """From an ExportedProgram or its file: a module, and the examples for it."""
    if isinstance(model, Path):
        with model.open("rb") as file, _quietly():
            try:
                model = torch.export.load(file)
            except Exception as error:
                raise RefusalError(f"`torch.export.load` cannot read it: {error}") from error
    if not examples and not keywords:
        examples, keywords = _own_examples(model)
    return _runnable(model), examples, keywords


def through_export(module: Any, arguments: Arguments) -> Any:
    """As `torch.export` sees the module, or None if it cannot."""
    try:
        with _quietly(), torch.random.fork_rng(devices=[]):
            args, kwargs = arguments.with_inputs(arguments.leaves)
            return _runnable(torch.export.export(copy_of(module), args, kwargs, strict=False))
    except Exception:
        return None
