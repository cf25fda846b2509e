"""`rk.compile`, and the actor that it makes."""

from .actor import Compiled, CompiledObject
from .compile import compile

__all__ = ["Compiled", "CompiledObject", "compile"]
