"""Number: one of Python's numbers that changes from call to call, as `.item()` gives."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from .values import Tensor, mapped, tensors_in

_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64}


class Number(torch.Tensor):  # type: ignore[misc]
    """A tensor, so that it is traced. Among numbers it computes as Python does: in 64 bits, and
    never in place."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _kind_of(self)  # For `isinstance`.

    def __hash__(self) -> int:
        return hash(self.tolist())  # A read, or a dict would miss it and say nothing.


def _kind_of(value: Any) -> type:
    if not isinstance(value, torch.Tensor):
        return next(kind for kind in _WIDEST if isinstance(value, kind))
    return float if value.dtype.is_floating_point else bool if value.dtype == torch.bool else int


def _recast(tensor: Tensor, kind: type) -> Tensor:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return tensor.as_subclass(kind)


def as_number(tensor: Tensor) -> Tensor:
    return _recast(tensor.reshape(()).to(_WIDEST[_kind_of(tensor)], copy=True), Number)


def number_for(value: float) -> Tensor:
    return _recast(torch.tensor(value, dtype=_WIDEST[_kind_of(value)]), Number)


def of_the_same_kind(made: Tensor, original: Tensor) -> Tensor:
    return _recast(made, Number) if type(original) is Number else made


def as_tensors(args: Any, kwargs: dict[str, Any], keeps_width: bool) -> tuple[Any, Any]:
    """A call's arguments without Numbers. A float takes the type of the tensors beside it."""
    tensors = tensors_in([args, kwargs])
    others = [x.dtype for x in tensors if type(x) is not Number]
    if len(others) == len(tensors):
        return args, kwargs
    is_wide = keeps_width or torch.float64 in (*others, kwargs.get("dtype"))

    def plain(x: Tensor) -> Tensor:
        if type(x) is not Number:
            return x
        x = _recast(x, torch.Tensor)
        return x.to(torch.get_default_dtype()) if x.is_floating_point() and not is_wide else x

    return mapped(plain, args), mapped(plain, kwargs)


def _method(name: str, least: type, is_reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(*operands: Any) -> Any:
        operands = operands[::-1] if is_reflected else operands
        if not all(isinstance(x, bool | int | float) for x in operands):
            if not all(isinstance(x, torch.Tensor) for x in operands):
                return NotImplemented
            return function(*as_tensors(operands, {}, keeps_width=False)[0])
        dtype = _WIDEST[max(least, *map(_kind_of, operands), key=list(_WIDEST).index)]
        plain = as_tensors(operands, {}, keeps_width=True)[0]
        return _recast(function(*(torch.as_tensor(x, dtype=dtype) for x in plain)), Number)

    return method


for _least, _names in (
    (bool, "and or xor"),
    (int, "add sub mul floordiv mod pow lshift rshift"),
    (float, "truediv"),
):
    for _name in _names.split():
        setattr(Number, f"__{_name}__", _method(_name, _least))
        setattr(Number, f"__i{_name}__", _method(_name, _least))
        setattr(Number, f"__r{_name}__", _method(_name, _least, is_reflected=True))
for _name in ("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Number, f"__{_name}__", _method(_name, int))
