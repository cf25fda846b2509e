"""Arrays and numbers that act as NumPy's do, and build a graph as they go."""

from .array import Kind, Traced, fixed
from .context import Memory, current_hooks, hooks
from .conversion import as_traced, has_traced, parts_as
from .integers import bounds_of, with_bounds
from .numbers import Parts, cast_parts
from .shadows import ask, kind_of, like, shadow
from .table import call, has_rule, name_of, rule

__all__ = [
    "Kind",
    "Memory",
    "Parts",
    "Traced",
    "as_traced",
    "ask",
    "bounds_of",
    "call",
    "cast_parts",
    "current_hooks",
    "fixed",
    "has_rule",
    "has_traced",
    "hooks",
    "kind_of",
    "like",
    "name_of",
    "parts_as",
    "rule",
    "shadow",
    "with_bounds",
]
