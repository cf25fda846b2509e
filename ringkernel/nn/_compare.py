"""Checks over several calls that a module's trace answers as the module does."""

import contextlib
import copy
from typing import Any

import torch
import torch.fx

from .._core.errors import CompileError
from ._torch_layers import RECURRENT


class _Ignored:
    """In place of the hidden state that a module is given."""

    def __getitem__(self, _: object) -> "_Ignored":
        return self

    def detach(self) -> "_Ignored":
        return self


class _AsNetwork(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a trace. Each recurrent layer starts from what it left, if `carries`, or from zeroes."""

    def __init__(self, traced: Any, carries: bool) -> None:
        super().__init__(traced)
        self._carries = carries
        self._states: dict[Any, Any] = {}

    def run_node(self, node: Any) -> Any:
        layer = self.module.get_submodule(node.target) if node.op == "call_module" else None
        if type(layer) not in RECURRENT:
            return super().run_node(node)
        assert layer is not None
        arguments, named = self.fetch_args_kwargs_from_env(node)
        result = layer([*arguments, named.get("input")][0], self._states.get(node))
        if self._carries:
            self._states[node] = copy.deepcopy(
                result[1] if isinstance(layer, torch.nn.RNNBase) else result
            )
        return result


def compare(reference: Any, traced: Any, xs: Any, name: str) -> list[str]:
    """Raises if they differ, and returns the doubts that remain. It changes their weights."""
    before, expected = _numbers_in(reference), []
    # One that must be given hidden state may not take None for it, and then cannot be checked.
    with contextlib.suppress(*[Exception] * bool(reference.extras)):
        expected = _answers(reference, xs)
    if not expected:
        return []
    if not _agrees(expected[:1], traced, xs[:1]):
        raise CompileError(
            f"{name} answers otherwise than its trace: it may draw random numbers, or choose its "
            "path by something that torch.fx cannot see, such as the type of its input"
        )
    if not _agrees(expected, traced, xs):
        raise CompileError(
            f"{name} answers otherwise than its trace from the second call on: it keeps state "
            "where torch.fx cannot see it, such as in a plain attribute"
        )
    doubts = [
        f"changes `{key}` at every call, and a network keeps the value that it has now"
        for key, value in _numbers_in(reference).items()
        if before.get(key, value) != value
    ]
    if _agrees(_answers(reference, xs[:1]), traced, xs[:1]):  # Or else it has carried state.
        # The trace shares these, but not what was worked out from them while it was made.
        for tensor in (*reference.parameters(), *reference.buffers()):
            if tensor.is_floating_point():
                tensor.data = 0.75 * tensor.data + 0.125
        if not _agrees(_answers(reference, xs[:1]), traced, xs[:1]):
            doubts.append("uses a weight in a way that torch.fx cannot see, so `update` misses it")
    return doubts


def _numbers_in(caller: Any) -> dict[str, float]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, part in caller.module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, int | float) and value == value
    }


def _first(result: Any) -> Any:
    return _first(result[0]) if isinstance(result, tuple | list) else result.clone()


def _answers(reference: Any, xs: Any) -> list[Any]:
    return [_first(reference(x.clone(), [None] * reference.extras)) for x in xs]


def _agrees(expected: list[Any], traced: Any, xs: Any) -> bool:
    def is_close(a: Any, b: Any) -> bool:
        return bool(a.shape == b.shape and torch.allclose(a, b, 1e-4, 1e-6, True))

    for carries in (False, True):
        runner = _AsNetwork(traced, carries)
        if all(map(is_close, expected, (_first(runner.run(x.clone(), _Ignored())) for x in xs))):
            return True
    return False
