"""All that a finished profile knows."""

from typing import NamedTuple

from ..._core.convert import Array
from .timeline import Timeline


class Result(NamedTuple):
    seconds: float
    timeline: Timeline
    launches: Array
    copies: Array
    spans: Array
    allocations: Array
    leaks: Array
    peak_bytes: dict[str, int]
    dropped: dict[str, int]
