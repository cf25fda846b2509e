"""From an actor and the options of a launch to the size of everything."""

import functools
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from .. import _native
from .._core.errors import LaunchError
from .._core.types import UNIT, DType, has_vectors, round_up
from .._core.uses import Uses
from .._definitions.actor import Actor
from .._definitions.definition import Definition, DeviceLimits, Target, Usage
from .._definitions.handler import Handler
from .._definitions.job import Job
from .._native import LAYOUTS, WIRE
from .batch_handlers import RUNNERS, runners_for

Sync: TypeAlias = Literal["cooperative", "software", "launches"]

DEFAULT_LEASE = 0.01
DEFAULT_IDLE = 0.1
MIN_LEASE = 1e-4
WARP = 32
MAX_THREADS = 1024
MAX_CAPACITY = 1 << 16
MAX_INSTANCES = 1 << 16
CONCURRENT_BLOCKS = 32  # Enough to fill the bus.
MAX_SLOTS_BYTES = 256 << 20
STAMP_BITS = WIRE["kStampBits"]

_MIB = 1 << 20
# What a slot keeps for a type that may be too long for any slot.
_SHORT_VECTOR_BYTES = 256 + UNIT


@dataclass(frozen=True)
class Plan:
    actor: Actor
    definition: Definition  # The actor, specialised for this launch.
    ptx: str | None
    threads: int
    blocks: int
    capacity: int
    instances: int
    clock: bool
    checked: bool
    # The hidden handler that runs each handler's batches.
    runners: dict[str, str]
    persistent: bool
    sync: Sync
    lease: float | None
    idle: float | None
    overlap: bool
    inline_request_bytes: int
    inline_reply_bytes: int
    has_reply_buffers: bool
    geometry: bytes
    region_bytes: int
    # The kernel's one allocation of device memory, and the offset of each part of it.
    memory_bytes: int
    offsets: dict[str, int]
    # Where each job's memory is, counted from the resume state, and its size.
    jobs: dict[str, tuple[int, int]]
    scratch_at: int  # Counted likewise.
    # The checks of code that was replaced. They keep their numbers, which clients and replies have.
    earlier_checks: tuple[str, ...] = ()

    @functools.cached_property
    def handlers(self) -> dict[str, Handler]:
        """The actor's and the hidden ones, in the order of their tags."""
        return _all_handlers(self.definition, self.runners)

    def tag_of(self, name: str) -> int:
        return list(self.handlers).index(name)

    @functools.cached_property
    def own_handlers(self) -> dict[str, Handler]:
        """Those that users can call."""
        return dict(self.definition.handlers)

    @functools.cached_property
    def usage(self) -> Usage:
        return self.definition.usage()

    def runner_of(self, name: str) -> str | None:
        """A message in a batch cannot give way, so a handler that may gets them one by one."""
        return None if Uses.GIVE_WAY in self.usage.by_handler[name] else self.runners.get(name)

    @property
    def why_in_turn(self) -> str | None:
        """Why no lease of it may overlap the last, however much room there is."""
        reasons = {
            "overlap=False was asked for": not self.overlap,
            "it is event-driven": not self.persistent,
            "with lease=None it has nothing to hand over": self.lease is None,
            "it is written in PTX": bool(self.ptx),
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def shared_bytes(self) -> int:
        return 0 if self.definition.shared is None else self.definition.shared.itemsize

    @property
    def scratch_room(self) -> int:
        return self.offsets["console"] - self.offsets["resume_state"] - self.scratch_at

    @property
    def send_bytes(self) -> int:
        return _largest(dtype for _, dtype in self.definition.sends)


def _all_handlers(definition: Definition, runners: dict[str, str]) -> dict[str, Handler]:
    hidden = {name: runner for name, runner in RUNNERS.items() if name in runners.values()}
    return {**dict(definition.handlers), **hidden}


def plan_launch(
    actor: Actor,
    *,
    ptx: str | None = None,
    persistent: bool = True,
    sync: Sync = "cooperative",
    threads: int | None = None,
    blocks: int | None = None,
    limits: DeviceLimits = DeviceLimits(),  # noqa: B008
    capacity: int | None = None,
    instances: int = 1,
    clock: bool = False,
    checked: bool = False,
    lease: float | None = DEFAULT_LEASE,
    idle: float | None = DEFAULT_IDLE,
    overlap: bool = True,
) -> Plan:
    if threads is not None and (threads := _whole(threads, "threads", WARP, MAX_THREADS)) % WARP:
        raise LaunchError(f"threads must be a multiple of {WARP}, not {threads}")
    blocks = None if blocks is None else _whole(blocks, "blocks", 1, 1 << 16)
    instances, clock = _whole(instances, "instances", 1, MAX_INSTANCES), bool(clock)
    definition = actor._specialise(Target(limits, threads, blocks, instances))
    if ptx and (instances > 1 or clock):
        raise LaunchError("the PTX ring kernel has one instance and no clock")
    check_hooks(definition, instances)
    # The messages of a batch could not each have a stamp of their own, or be failed by a check.
    has_batches = definition.has_batches and not (clock or checked)
    runners = {} if not has_batches else runners_for(definition, may_spread=sync != "launches")
    handlers, everyone = (
        dict(definition.handlers).values(),
        _all_handlers(definition, runners).values(),
    )
    requests = [h._request for h in everyone if h._request is not None]
    replies = [h._reply for h in everyone if h._reply is not None]
    largest_request, largest_reply = _largest(requests), _largest(replies)
    largest_emit = _largest(dtype for _, dtype in definition.emits)
    inline_request, inline_reply = _inline_bytes(requests), _inline_bytes(replies)

    if threads is None:
        threads = definition.threads
    if threads is None:
        alone = all(h.scope == "thread" and not h.concurrent for h in handlers)
        alone &= not (definition.resume or definition.suspend)
        threads = (
            WARP if ptx or (alone and max(largest_request, largest_reply) <= 4 * WARP) else 256
        )
    if blocks is None:
        blocks = definition.blocks or _default_blocks(definition, limits.grid_blocks)
    if ptx and (threads, blocks) != (WARP, 1):
        raise LaunchError(f"the PTX ring kernel runs on one block of {WARP} threads")

    if sync == "launches" and not can_launch_each_phase(definition):
        raise LaunchError(
            "sync='launches' needs an actor with a Job, and with no other handler of grid scope, "
            "no `resume` and no `suspend`"
        )

    # A cell is half header.
    slot_bytes = 2 * (inline_request + inline_reply) + 256
    arena_limit = 8 * _MIB if capacity is None else 64 * _MIB
    if capacity is None:
        capacity = min(1024, 1 << int(math.log2(5 * _MIB / slot_bytes)))
    capacity = _whole(capacity, "capacity", 1, min(MAX_CAPACITY, MAX_SLOTS_BYTES // slot_bytes))

    outside = round_up(largest_request, 128) if largest_request > inline_request else 0
    has_reply_buffers = largest_reply > inline_reply
    geometry, region_bytes = _native.lay_out(
        capacity=capacity,
        stamp_bits=STAMP_BITS,
        inline_request_bytes=inline_request,
        inline_reply_bytes=inline_reply,
        has_instances=instances > 1,
        has_clock=clock,
        request_arena_bytes=min(capacity * outside, arena_limit),
        reply_buffer_count=_power_of_two(_MIB // largest_reply, 2, 16) if has_reply_buffers else 0,
        largest_reply_bytes=largest_reply,
        emit_capacity=_power_of_two(4 * _MIB // largest_emit, 8, 16384) if largest_emit else 0,
        largest_emit_bytes=largest_emit,
    )

    jobs = {}
    head_bytes = WIRE["kBoardAt"] + WIRE["kBoardBytes"] + blocks * WIRE["kBoardBytesPerBlock"]
    for name, handler in definition.handlers:
        if isinstance(handler, Job):
            jobs[name] = (
                round_up(head_bytes, 256),
                WIRE["kJobBytes"] + blocks * WIRE["kJobBytesPerBlock"],
            )
            head_bytes = sum(jobs[name])
    scratch_at = round_up(head_bytes, 256)

    offsets, end = {}, 0
    for part, size in {
        "resume_state": scratch_at + definition.scratch_bytes,
        "console": LAYOUTS["Console"].itemsize,
        "request_staging": 2 * largest_request,  # Message::stage may need room for two copies.
        "reply_staging": largest_reply,
        "state": 0 if definition.state is None else instances * definition.state.itemsize,
    }.items():
        offsets[part] = end
        end = round_up(end + size + UNIT, 256)

    lease, idle = seconds_or_none(lease, "lease", MIN_LEASE), seconds_or_none(idle, "idle", 0)
    return Plan(
        actor=actor,
        definition=definition,
        ptx=ptx,
        threads=threads,
        blocks=blocks,
        capacity=capacity,
        instances=instances,
        clock=clock,
        checked=bool(checked),
        runners=runners,
        persistent=persistent,
        sync=sync,
        lease=0 if sync == "launches" else lease,
        idle=idle if persistent else 0,
        overlap=bool(overlap),
        inline_request_bytes=inline_request,
        inline_reply_bytes=inline_reply,
        has_reply_buffers=has_reply_buffers,
        geometry=geometry,
        region_bytes=region_bytes,
        memory_bytes=end,
        offsets=offsets,
        jobs=jobs,
        scratch_at=scratch_at,
    )


def _default_blocks(definition: Definition, grid_blocks: int) -> int:
    handlers, blocks = dict(definition.handlers).values(), 1
    if any(handler.scope == "grid" for handler in handlers):
        blocks = grid_blocks
    elif any(handler.concurrent for handler in handlers):
        blocks = min(CONCURRENT_BLOCKS, grid_blocks)
    if blocks > 1 and definition.suspend:
        raise LaunchError(
            f"it would get {blocks} blocks, and each would run `suspend` with a cache of its own: "
            "if the body allows for that, say so by giving `blocks`"
        )
    return blocks


def check_hooks(definition: Definition, instances: int) -> None:
    if instances > 1 and definition.suspend:
        raise LaunchError("instances share the on-chip caches, so there can be no `suspend`")


def can_launch_each_phase(definition: Definition) -> bool:
    """Whether it can run with one launch a phase, in which no block can wait for another."""
    on_grid = [isinstance(h, Job) for h in dict(definition.handlers).values() if h.scope == "grid"]
    return bool(on_grid) and all(on_grid) and not (definition.resume or definition.suspend)


def nanoseconds(seconds: float | None) -> int:
    return WIRE["kNever"] if seconds is None else round(seconds * 1e9)


def _largest(dtypes: Iterable[DType]) -> int:
    return max((dtype.itemsize for dtype in dtypes), default=0)


def _inline_bytes(dtypes: list[DType]) -> int:
    """The longest payload that a slot holds."""

    def wanted(dtype: DType) -> int:
        if dtype.itemsize <= WIRE["kMaxInlineBytes"]:
            return dtype.itemsize
        return _SHORT_VECTOR_BYTES if has_vectors(dtype) else 0

    return max(map(wanted, dtypes), default=0)


def _power_of_two(near: int, low: int, high: int) -> int:
    return 1 << min(max(near, low), high).bit_length() - 1


def _whole(value: Any, name: str, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise LaunchError(f"{name} must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        raise LaunchError(f"{name} must be from {low} to {high:,}, not {int(value):,}")
    return int(value)


def seconds_or_none(value: Any, name: str, low: float) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) >= low:
        raise LaunchError(f"{name} must be None or at least {low:g} seconds, not {value!r}")
    return float(value) if float(value) < 1e9 else None
