"""Tells the user's code, which is followed, from a library's, which is run or refused."""

import builtins
import contextlib
import enum
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..traced import name_of

_LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "ringkernel", "torch", "onnx", "onnxruntime", "jax", "cupy", "numba"),
    *("pandas", "matplotlib", "sklearn"),
}
_PURE = ("numpy", "scipy", "math", "cmath", "operator", "_operator", "statistics", "fractions")
_IMPURE_PARTS = ("io", "datasets", "_npyio_impl", "_ufunc_config", "testing", "ctypeslib")
_IMPURE_NAMES = {
    *("fromfile", "tofile", "dump", "memmap", "set_printoptions", "info", "datetime64"),
    *("setflags", "delitem", "iconcat", "call", "methodcaller"),
}
_DRAWS = ("rvs", "random", "integers", "sample", "resample")
_RANDOM_PARAMETERS = {"seed", "rng", "random_state"}
_PURE_BUILTINS = {
    *("abs", "bool", "complex", "divmod", "float", "int", "pow", "round"),
    *("ascii", "bin", "bytes", "chr", "format", "hex", "oct", "ord", "repr", "str"),
    *("frozenset", "issubclass", "len", "set", "slice", "sorted"),
}
_VALUES = (str, bytes, int, float, complex, range, frozenset, slice)
_HEAP_TYPE = 1 << 9


def module_of(thing: Any) -> str:
    owner = getattr(thing, "__self__", None)
    if isinstance(thing, np.ufunc) or isinstance(owner, np.ufunc):
        return "numpy"
    if owner is not None and not isinstance(owner, types.ModuleType):
        return (owner if isinstance(owner, type) else type(owner)).__module__
    if isinstance(thing, types.FunctionType):  # `functools.wraps` changes `__module__`.
        return str(thing.__globals__.get("__name__") or thing.__module__)
    return str(getattr(thing, "__module__", None) or type(thing).__module__)


def is_library(thing: Any) -> bool:
    """Of a function or a class."""
    if thing is print:  # Libraries such as Ray put their own in its place.
        return True
    name = module_of(thing).partition(".")[0]
    if name not in sys.stdlib_module_names:
        return name in _LIBRARIES
    # The user may have a module of the same name as one of Python's.
    file = getattr(sys.modules.get(name), "__file__", None)
    return not file or file.startswith(sys.base_prefix) or file.endswith(".so")


def is_generated(function: Any) -> bool:
    """As a dataclass's `__init__` is, which has no source."""
    return isinstance(function, types.FunctionType) and function.__code__.co_filename == "<string>"


def is_users_class(cls: type) -> bool:
    """Whether all that its objects hold is in their attributes."""
    if cls is types.SimpleNamespace:
        return True
    bases = (each for each in cls.__mro__ if each not in (object, types.SimpleNamespace))
    return (
        not is_library(cls)
        and not issubclass(cls, enum.Enum | type)
        and all(each.__flags__ & _HEAP_TYPE and not _holds_more(each) for each in bases)
    )


def _holds_more(base: type) -> bool:
    return is_library(base) and base.__module__ not in ("abc", "typing", "collections.abc")


def impurity_of(function: Any) -> str | None:
    """Why it cannot be run once, when compiling, in place of in every call."""
    module, own = module_of(function), getattr(function, "__name__", "")
    root, name = module.partition(".")[0], name_of(function)
    if "random" in module or root == "secrets" or own in _DRAWS or _takes_a_seed(function):
        return (
            f"{name} would draw its numbers only once; make `self.random = "
            "np.random.default_rng()` in `__init__`, and draw from that"
        )
    if root in ("time", "datetime"):
        return f"{name} would read the clock only once; pass the time as an argument"
    if function is print or root in ("logging", "warnings"):
        name = "print" if function is print else name
        return f"{name} cannot run on the device; return the value, or give it to an `rk.Emit`"
    is_of_value = isinstance(getattr(function, "__self__", None), _VALUES)
    is_builtin = own in _PURE_BUILTINS and function is getattr(builtins, own)
    is_enum = isinstance(function, enum.EnumMeta)
    is_pure = root in _PURE and own not in _IMPURE_NAMES and not own.startswith(("save", "load"))
    if is_of_value or is_builtin or is_enum:
        return None
    if is_pure and set(module.split(".")).isdisjoint(_IMPURE_PARTS):
        return None
    if root == "torch" or any(x.__module__.startswith("torch.") for x in type(function).__mro__):
        return "a PyTorch module cannot be called as it is; keep `rk.compile(module, example)`"
    return f"{name} cannot be compiled; call it in `__init__`, or pass its result as an argument"


def _takes_a_seed(function: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return not _RANDOM_PARAMETERS.isdisjoint(inspect.signature(function).parameters)
    return False


def attributes_of(value: Any) -> dict[str, Any]:
    """Those of the object itself, in slots too. None of its code runs."""
    found = {}
    for cls in reversed(type(value).__mro__):
        for name, member in vars(cls).items():
            if isinstance(member, types.MemberDescriptorType) and not name.endswith("__"):
                with contextlib.suppress(AttributeError):
                    found[name] = member.__get__(value)
    with contextlib.suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    return found


def arrays_in(value: Any, depth: int = 2) -> Iterator[Any]:
    """Those that a library's object reads, as far as can be told."""
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, np.flatiter):
        yield value.base
    elif isinstance(value, memoryview):
        yield from arrays_in(value.obj, depth)
    elif depth and not isinstance(value, type | types.ModuleType):
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
        for each in [owner, *attributes_of(value).values()]:
            yield from arrays_in(each, depth - 1)


def class_member(cls: type, name: str, missing: Any, after: type | None = None) -> Any:
    order = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next((vars(each)[name] for each in order if name in vars(each)), missing)
