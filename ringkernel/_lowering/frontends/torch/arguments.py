"""Names the arrays in a model's arguments and in its result."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch

from ...._core.code import RefusalError, require
from ...._core.signature import Tree
from .values import Tensor, dtype_of

NUMBERS = (bool, int, float)


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return None


def _changed(value: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """The same structure, with `change(name, leaf)` for each leaf."""
    if (parts := _parts(value)) is None:
        return change(name, value)
    parts = {key: _changed(part, f"{name}.{key}", change) for key, part in parts.items()}
    if isinstance(value, Mapping):
        return parts
    if not isinstance(value, tuple | list):
        return dataclasses.replace(value, **parts)
    return getattr(value, "_make", type(value))(parts.values())


def _names(module: Any, count: int, keywords: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """For the examples that come by position, and of all parameters in their order."""
    forward = getattr(module, "_orig_mod", module).forward
    if hasattr(forward, "schema"):
        order = [each.name for each in forward.schema.arguments[1:]]
        return [*order, *(f"input{n}" for n in range(len(order), count))][:count], order
    signature = inspect.signature(forward)
    try:
        bound = signature.bind(*range(count), **keywords)
    except TypeError as error:
        raise RefusalError(f"the examples do not fit `forward{signature}`: {error}") from None
    names: list[str] = []
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            names += [f"{name}{n}" for n in range(len(value))]
        elif len(names) < count:
            names.append(name)
    return names, list(signature.parameters)


class Arguments:
    """The examples. Their leaves are tensors on the CPU, Python's numbers, and anything else."""

    def __init__(self, module: Any, examples: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        self._by_position, order = _names(module, len(examples), keywords)
        later = sorted(keywords, key=lambda name: [*order, name].index(name))
        self._given = dict(zip(self._by_position, examples, strict=True))
        self._given |= {name: keywords[name] for name in later}
        self._by_name = list(keywords)
        self.leaves: dict[str, Any] = {}
        self._numpys_floats: list[str] = []
        for name, example in self._given.items():
            _changed(example, name, self._add)

    def _add(self, name: str, leaf: Any) -> Any:
        require(name not in self.leaves, f"two inputs would have the name {name!r}")
        value = leaf
        if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.name == "bfloat16":
            value = torch.from_numpy(np.array(leaf, "f4", order="C")).bfloat16()
        elif isinstance(leaf, np.ndarray | np.generic):
            require(leaf.dtype.kind in "biufc", f"the input {name!r} is {leaf.dtype}, not numbers")
            value = torch.from_numpy(np.array(leaf, leaf.dtype.newbyteorder("="), order="C"))
            self._numpys_floats += [name] * value.is_floating_point()
        if isinstance(value, torch.Tensor):
            _require_real(value, f"the input {name!r}")
            value = value.detach().cpu().contiguous()
        self.leaves[name] = value
        return leaf

    def narrow(self, dtypes: Collection[Any]) -> bool:
        """Takes NumPy's floats for those of the parameters, whose types these are: float64 is only
        its default, and it has no bfloat16. False if that changes nothing."""
        floats = {each for each in dtypes if each.is_floating_point}
        if torch.float64 in floats:
            return False
        dtype = next(iter(floats)) if len(floats) == 1 else torch.float32
        wide = (torch.float64, torch.float32) if dtype == torch.bfloat16 else (torch.float64,)
        names = [name for name in self._numpys_floats if self.leaves[name].dtype in wide]
        self.leaves |= {name: self.leaves[name].to(dtype) for name in names}
        return bool(names)

    def call(self, module: Any, inputs: Mapping[str, Any]) -> Any:
        """With these in place of the examples that have their names."""
        args, kwargs = self.with_inputs(inputs)
        return module(*args, **kwargs)

    def with_inputs(self, inputs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = {name: _changed(example, name, inputs.get) for name, example in self._given.items()}
        args = tuple(given[name] for name in self._by_position)
        return args, {name: given[name] for name in self._by_name}

    def parameters(self, inputs: Mapping[str, Any]) -> tuple[tuple[str, Tree], ...]:
        """Of the signature. What is not among `inputs` is fixed, and cannot be passed."""
        trees = {name: _tree(example, name, inputs) for name, example in self._given.items()}
        return tuple(_unfixed(trees, self._given).items())


def _unfixed(trees: Mapping[Any, Tree], examples: Mapping[Any, Any]) -> dict[Any, Tree]:
    """None keeps its place, since a call that passes anything else there is refused."""
    return {key: tree for key, tree in trees.items() if tree is not None or examples[key] is None}


def _tree(value: Any, name: str, inputs: Mapping[str, Any]) -> Tree:
    if (parts := _parts(value)) is None:
        return name if name in inputs else None
    trees = {key: _tree(part, f"{name}.{key}", inputs) for key, part in parts.items()}
    if not (kept := _unfixed(trees, parts)):
        return None
    if isinstance(value, tuple | list):
        return list(kept.values()) if isinstance(value, list) else tuple(kept.values())
    require(all(isinstance(key, str) for key in kept), f"the keys of {name!r} must be strings")
    return kept


def _require_real(tensor: Tensor, what: str) -> None:
    require(
        not tensor.is_complex(),
        f"{what} is complex. Pass its parts, with `torch.view_as_real` and `view_as_complex`",
    )
    require(tensor.layout == torch.strided, f"{what} is sparse. Use a dense tensor")
    try:
        dtype_of(tensor.dtype)
    except RefusalError as error:
        raise RefusalError(f"{what}: {error}") from None


def named_outputs(result: Any) -> tuple[dict[str, Any], Tree]:
    """Tensors and numbers by name, in order, and where each lies in the result."""
    outputs: dict[str, Any] = {}

    def visit(value: Any, name: str) -> Tree:
        if value is None:
            return None
        if (parts := _parts(value)) is None:
            name = name or f"output{len(outputs)}"
            require(name not in outputs, f"two outputs would have the name {name!r}")
            require(
                isinstance(value, (torch.Tensor, np.ndarray, np.generic, *NUMBERS)),
                f"the output {name!r} is a {type(value).__name__}. Return tensors, alone or in"
                " tuples, lists and dicts",
            )
            if isinstance(value, torch.Tensor):
                _require_real(value, f"the output {name!r}")
            outputs[name] = value
            return name
        prefix = f"{name}." if name else ""
        if not isinstance(value, tuple | list):
            require(all(isinstance(key, str) for key in parts), "a result's keys must be strings")
            return {key: visit(part, prefix + key) for key, part in parts.items()}
        fields = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        trees = [
            visit(part, prefix + fields[n] if fields else name and f"{prefix}{n}")
            for n, part in parts.items()
        ]
        return trees if isinstance(value, list) else tuple(trees)

    return outputs, visit(result, "")
