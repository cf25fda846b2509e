"""Names the ops that are lowered, for the docs."""

from .rules import COMPLEX, REAL, REWRITES


def supported_ops() -> list[str]:
    return sorted({*REAL, *COMPLEX, *REWRITES})
