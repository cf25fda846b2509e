"""Translates a Python function to a body in CUDA C++. docs/python-handlers.md has the subset."""

from .functions import Setting, translate
from .source import read_function

__all__ = ["Setting", "read_function", "translate"]
