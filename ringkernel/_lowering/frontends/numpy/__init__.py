"""The front end for plain NumPy classes."""

from . import rules
from .interpreter import lower

__all__ = ["lower", "rules"]
