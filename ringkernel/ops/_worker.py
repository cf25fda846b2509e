"""Worker: the actor that runs ops as messages."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from .._core.errors import LaunchError, MessageError
from .._core.paths import CUDA_SRC
from .._core.types import Vector, resolve
from .._definitions.actor import LibraryActor
from .._definitions.definition import Definition, Target
from .._definitions.handler import Handler
from .._kernel.lifecycle import Lifecycle
from .._native import Claim
from ._claims import claim
from ._op import Op, as_payload, ready
from ._program import Program
from ._routines import ROUTINES, STATIC_BYTES, THREADS, Routine

MAX_CHAIN = 32
MAX_WORDS = 512
WORKSPACE_BYTES = 88 << 10  # Enough for all but float32 flash attention's widest backward pass.

_FOLDER = CUDA_SRC / "ops"
_ALL_OPS = frozenset(routine.op for routine in ROUTINES)


class _Run(Handler):
    def _encoder(self, life: Lifecycle, what: str) -> Callable[[Any, float | None], Any]:
        channel, worker = life.channel, life.plan.actor
        if not isinstance(worker, Worker):
            raise LaunchError(f"{what} belongs to a Worker, and cannot be part of another actor")
        room, names = life.plan.shared_bytes, worker._ops

        def check(program: Program) -> None:
            if program.name not in names:
                raise MessageError(
                    f"{what}: this worker has {sorted(names)}, and no {program.name}"
                )
            program.check_room(program.workspace, room, "a worker")

        def encode(ops: Any, timeout: float | None) -> tuple[bytes, Claim]:
            if type(ops) is Op:
                program = (bound := ops._ready(life.pool, timeout)).program
                if program.name not in names or program.workspace > room:
                    check(program)
                return bound.words.payload, (claim if program.is_exclusive else Claim)(
                    [bound], channel
                )
            chain = ready(ops, life.pool, timeout, what)
            steps = b"".join([bound.words.steps for bound in chain])
            _check_length(len(chain), len(steps) // 8, what)
            for bound in chain:
                check(bound.program)
            return as_payload(steps), claim(chain, channel)

        return encode

    def _writes_arrays(self) -> bool:
        return True


def _check_length(ops: int, words: int, what: str) -> None:
    if ops > MAX_CHAIN or words > MAX_WORDS:
        raise MessageError(
            f"{what}: a message holds up to {MAX_CHAIN} ops with {MAX_WORDS} words of arguments, "
            f"not {ops} with {words}"
        )


def _run(scope: Any) -> Handler:
    request, reply = Vector("u8", MAX_WORDS), Vector("f4", MAX_CHAIN)
    return _Run(_FOLDER / "run.cu", request=request, reply=reply, scope=scope)


@dataclass(frozen=True, init=False, repr=False)
class Worker(LibraryActor):
    """An actor whose handler "run" takes an Op, or a list of them to run in order.

    The reply is an array with the result of each `sum` or `max` that has no `out`. `functions` are
    those of `rk.ops` and `rk.blas` that it is to run: all by default, and fewer compile sooner. It
    has one block unless the launch gives `blocks`.
    """

    _ops: frozenset[str]
    _KIND: ClassVar[str] = "worker"

    def __init__(self, *functions: Callable[..., Op]) -> None:
        for function in functions:
            is_own = getattr(function, "__module__", "").startswith("ringkernel.")
            if not is_own or getattr(function, "__name__", None) not in _ALL_OPS:
                raise TypeError(f"a Worker takes functions such as rk.ops.add, not {function!r}")
        vars(self)["_ops"] = frozenset(function.__name__ for function in functions) or _ALL_OPS
        self._build()

    def _build(self) -> None:
        super().__init__({"run": _run("block")}, preamble=_FOLDER / "worker.cuh")

    def _upgrade(self, attributes: dict[str, Any], stored: Definition) -> dict[str, Any]:
        return attributes

    def _to_file(self) -> dict[str, Any]:
        return {"ops": sorted(self._ops)}

    @classmethod
    def _from_file(cls, data: dict[str, Any]) -> "Worker":
        if not set() < (ops := frozenset(data["ops"])) <= _ALL_OPS:
            raise ValueError(f"a worker has no ops {sorted(ops)}")
        (worker := cls.__new__(cls)).__setstate__({"_ops": ops})
        return worker

    def _specialise(self, target: Target) -> Definition:
        if target.threads not in (None, THREADS):
            raise LaunchError(f"a worker's blocks have {THREADS} threads, not {target.threads}")
        size = min(WORKSPACE_BYTES, target.limits.shared_bytes - STATIC_BYTES)

        def code(routine: Routine) -> str:
            routine = routine.stand_in or routine
            return (
                routine.code
                if routine.op in self._ops and routine.least_bytes <= size
                else "left_out"
            )

        return replace(
            self._definition,
            handlers=(("run", _run("grid" if (target.blocks or 1) > 1 else "block")),),
            shared=resolve(("u1", size), "shared"),
            threads=THREADS,
            facts=(("the worker", f"for {sorted(self._ops)}"),),
        ).with_defines({"RK_WORKSPACE_BYTES": size, "RK_ROUTINES": ", ".join(map(code, ROUTINES))})

    def __repr__(self) -> str:
        return f"<Worker for {', '.join(sorted(self._ops))}>"
