"""Translates a function to CUDA C++. docs/reference/python-handlers.md has the subset."""

from .functions import Setting, translate
from .source import read_function

__all__ = ["Setting", "read_function", "translate"]
