"""Job and Phase: a handler that the whole grid runs in stages, with reductions between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core.code import Code, Source, read_code
from .._core.cpp_names import OPERATIONS, by_name, check_cpp_name, check_identifier
from .._core.errors import MessageError
from .._core.types import DType, describe, resolve
from .._native import WIRE
from .handler import Handler

MAX_PHASES, MAX_TOTALS = WIRE["kMaxPhases"], WIRE["kMaxTotals"]
_REDUCIBLE = ("i4", "i8", "u4", "u8", "f4", "f8")


@dataclass(frozen=True, init=False, repr=False)
class Phase:
    """One stage of a Job. Every thread of the grid runs `body`.

    `reduces` maps names to (operation, dtype). A thread combines its share into `part.NAME`, and
    later phases read `total.NAME`. While the C++ expression `until` is false after this phase, the
    job goes back to the phase named `repeat_from`, by default this one.
    """

    _body: Code
    _reduces: tuple[tuple[str, str, DType], ...]
    _until: Code | None
    _repeat_from: str | None

    def __init__(
        self,
        body: Source,
        *,
        reduces: Mapping[str, tuple[str, Any]] | None = None,
        until: str | None = None,
        repeat_from: str | None = None,
    ) -> None:
        if repeat_from is not None and until is None:
            raise ValueError("a phase with `repeat_from` needs `until`")
        reduces = by_name(reduces or {}, "reduces")
        vars(self).update(
            _body=read_code(body, "a phase's body"),
            _reduces=tuple(_reduction(name, how) for name, how in reduces.items()),
            _until=None if until is None else read_code(until, "until"),
            _repeat_from=repeat_from,
        )

    def __repr__(self) -> str:
        totals = ", ".join(f"{operation} {name}" for name, operation, _ in self._reduces)
        return f"<Phase that reduces {totals or 'nothing'}>"


def _reduction(name: str, how: Any) -> tuple[str, str, DType]:
    check_cpp_name(name, "a reduction")
    if not isinstance(how, tuple | list) or len(how) != 2 or how[0] not in OPERATIONS:
        raise ValueError(
            f"the reduction {name!r} must be (operation, dtype) with one of {list(OPERATIONS)}, "
            f"not {how!r}"
        )
    dtype = resolve(how[1], f"the reduction {name!r}")
    if dtype not in _REDUCIBLE:
        raise MessageError(
            f"the reduction {name!r} must be of 32- or 64-bit integers or floats, "
            f"not {describe(dtype)}"
        )
    return name, how[0], dtype


@dataclass(frozen=True, init=False, repr=False)
class Job(Handler):
    """A handler of grid scope that runs `phases` in order, each a Phase or just its body."""

    _phases: tuple[tuple[str, Phase], ...]

    def __init__(
        self, phases: Mapping[str, Phase | Source], *, request: Any = None, reply: Any = None
    ) -> None:
        super().__init__("", request=request, reply=reply, scope="grid")
        if not 1 <= len(by_name(phases, "phases")) <= MAX_PHASES:
            raise ValueError(f"a job has from 1 to {MAX_PHASES} phases, not {len(phases)}")
        vars(self)["_phases"] = tuple(
            (check_identifier(name, "a phase"), phase if isinstance(phase, Phase) else Phase(phase))
            for name, phase in phases.items()
        )
        for index, (name, phase) in enumerate(self._phases):
            if phase._repeat_from not in (None, *list(phases)[: index + 1]):
                raise ValueError(
                    f"phase {name!r} repeats from {phase._repeat_from!r}, which is neither itself "
                    "nor an earlier phase"
                )
        names = [name for name, _ in self._totals()]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"two phases have a reduction named {repeated[0]!r}")
        if len(names) > MAX_TOTALS:
            raise ValueError(f"a job has at most {MAX_TOTALS} reductions, not {len(names)}")

    @property
    def body(self) -> str:
        """The code of its phases in turn, for reading."""
        lines = []
        for name, phase in self._phases:
            lines += [f"// Phase {name}", phase._body.text]
            if phase._until:
                lines += [f"// Again from {phase._repeat_from or name}, until", phase._until.text]
        return "\n".join(lines)

    def _totals(self) -> list[tuple[str, DType]]:
        return [(name, dtype) for _, phase in self._phases for name, _, dtype in phase._reduces]

    def _totals_type(self) -> DType | None:
        return resolve(self._totals(), "a job's totals") if self._totals() else None

    def _dtypes(self) -> list[DType | None]:
        return [*super()._dtypes(), self._totals_type()]

    def _bodies(self) -> list[Code]:
        return [code for _, phase in self._phases for code in (phase._body, phase._until) if code]

    def __repr__(self) -> str:
        return f"<Job with phases {[name for name, _ in self._phases]}>"
