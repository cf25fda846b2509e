"""Follows the syntax of an object's methods, with traced arrays in place of its attributes.

The interpreter is one class in layers, each on the one before: paths.py, operations.py,
members.py, loops.py, calls.py, expressions.py and statements.py. methods.py runs it for each public
method.
"""

from .methods import lower

__all__ = ["lower"]
