"""`rk.compile`, and the actor that it makes."""

from .actor import Compiled
from .compile import compile

__all__ = ["Compiled", "compile"]
