"""Errors, types, conversion, and pieces of code."""
