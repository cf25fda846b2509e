"""`rk.compile`, and the actor that it makes."""

from .actor import Compiled, CompiledObject
from .compile import compile
from .conversion import Conversion

__all__ = ["Compiled", "CompiledObject", "Conversion", "compile"]
