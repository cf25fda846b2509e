"""What a body and its helpers share, and what stands for a variable that has no plain value."""

import collections
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._core.types import DType
from ..._core.uses import Uses
from .doubles import Doubles
from .team import OwnArrays
from .values import Expr


@dataclass(frozen=True)
class Unusable:
    """In place of a variable's value, where that is in doubt."""

    reason: str


@dataclass(frozen=True)
class Deferred:
    """In place of a value that has a cost, which is paid only if the variable is read."""

    take: Callable[[], Expr]
    otherwise: Unusable  # Once control has left the block that made it.


@dataclass
class Body:
    """What a body and its helpers share."""

    scope: str
    has_message: bool
    outlets: Mapping[str, Mapping[str, DType]]  # Those of "emit" and of "send".
    head: list[Any] = field(default_factory=list)  # Tables and helpers, each before its first use.
    tables: dict[object, Expr] = field(default_factory=dict)
    helpers: dict[object, Any] = field(default_factory=dict)
    callers: list[object] = field(default_factory=list)
    is_in_share: bool = False  # Whether a loop that several threads share out is being translated.
    uses: Uses = Uses.NOTHING
    own_arrays: OwnArrays = field(default_factory=OwnArrays)
    arrays: list[str] = field(default_factory=list)  # The local ones, as they are made.
    doubles: Doubles = field(default_factory=Doubles)
    may_fail: bool = False  # Whether ctx.fail has been called.
    acts: int = 0  # Counts the writes and the calls that change something.
    replaced: list[tuple[str, ...]] = field(default_factory=list)  # The paths of such fields.
    _names: collections.Counter[str] = field(default_factory=collections.Counter)

    @property
    def has_team(self) -> bool:
        """Whether several threads run it."""
        return self.scope != "thread"

    def fresh(self, stem: str) -> str:
        """Its underscore keeps it apart from C++'s keywords and functions."""
        stem = re.sub(r"\W|^_+", "", stem, flags=re.ASCII).lower().lstrip("0123456789") or "x"
        self._names[stem] += 1
        return f"{stem}_{self._names[stem] - 1 or ''}"
