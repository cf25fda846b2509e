"""All that a backend needs of a plan to load it. Unlike an actor, it holds no class of a user's."""

from dataclasses import dataclass, field
from typing import Self

from .._compiler.generate import Unit, generate
from .._compiler.plan import Plan, Sync
from .._core.code import Binary, Code


@dataclass(frozen=True)
class LoadSpec:
    code: Unit | str  # A str is PTX.
    link: tuple[Code | Binary, ...]
    threads: int
    blocks: int
    shared_bytes: int
    persistent: bool
    sync: Sync
    lease: float | None
    may_overlap: bool
    # By target. A kernel that moves keeps its code, whatever has become of the files it included.
    images: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> Self:
        code, shape = plan.ptx or generate(plan), (plan.threads, plan.blocks, plan.shared_bytes)
        leases = plan.lease, plan.why_in_turn is None
        return cls(code, plan.definition.link, *shape, plan.persistent, plan.sync, *leases)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.blocks, self.threads, self.shared_bytes
