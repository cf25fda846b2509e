"""One Status from those of a kernel's shards, and the draining that watches it."""

import concurrent.futures
import dataclasses

from .._core.deadline import Deadline
from .._kernel.status import State, Status
from ._future import Future
from ._protocol import STATUS
from ._shard import Order, Spread

_PATIENCE = 1.0
_ENDING_PATIENCE = 5.0
_MOMENT = 0.1  # What a worker still gets once time has run out.


def status_of(spread: Spread, patience: float = _PATIENCE) -> Status:
    """It waits for no message, and for no worker that is slow to answer."""
    crew, futures = spread.crew, []
    crew.check_local(spread.about)
    with crew.lock:
        for shard in spread.shards:
            if shard.is_up and not spread.is_ended:
                shard.put(order := Order(shard, STATUS))
                futures.append(order.watch(Future(spread.about, crew.errands, None)))
                shard.link.wake.notify()
    silent = concurrent.futures.wait(futures, patience).not_done
    with crew.lock:
        shards = spread.shards
        seen = [shard.seen for shard in shards if shard.seen]
        state: State = "active"
        if spread.is_ended:
            state = "faulted" if spread.fault else "terminated"
        elif not all(shard.is_up for shard in shards):
            state = "restarting"
        elif silent or any(each.state != "active" for each in seen):
            state = "stalled"
        slowest = min(seen or [spread.first_status], key=lambda s: s.handover == "overlapped")
        return dataclasses.replace(
            spread.first_status,
            state=state,
            resident=not spread.is_ended and any(each.resident for each in seen),
            queued=sum(shard.queued for shard in shards),
            handled=sum(shard.handled for shard in shards),
            failed=sum(shard.failed for shard in shards),
            dropped=sum(s.dropped for s in seen) + sum(s.earlier_dropped for s in shards),
            launches=sum(s.launches for s in seen) + sum(s.earlier_launches for s in shards),
            restarts=sum(shard.restarts for shard in shards),
            lost=sum(shard.lost for shard in shards),
            handover=slowest.handover,
            handover_reason=slowest.handover_reason,
            longest_away=max((each.longest_away for each in seen), default=0.0),
        )


def terminate(spread: Spread, drain: bool, timeout: float | None) -> None:
    """If it is interrupted while it drains, the kernel goes on as it was."""
    crew, deadline = spread.crew, Deadline(timeout)
    grace = max(_MOMENT, deadline.remaining(_ENDING_PATIENCE))
    crew.check_local(spread.about)
    with crew.lock:
        spread.closers += 1
        crew.settled.notify_all()
    try:
        drained = not drain or _drain(spread, deadline)
        with crew.lock:
            spread.is_terminated = True
            spread.end()
            if not crew.settled.wait_for(spread.is_gone, grace if drained else _MOMENT):
                for shard in spread.shards:
                    shard.link.dismiss(shard)
    finally:
        with crew.lock:
            spread.closers -= 1


def _drain(spread: Spread, deadline: Deadline) -> bool:
    """False if the deadline, which each finished message renews, has passed."""
    progress = None
    while True:
        with spread.crew.lock:
            if spread.crew.settled.wait_for(spread.is_idle, deadline.remaining(_MOMENT)):
                return True
        # A worker's own count moves in the middle of a chunk too.
        status_of(spread, max(_MOMENT, deadline.remaining(_PATIENCE)))
        before, progress = progress, [(s.handled, s.seen and s.seen.handled) for s in spread.shards]
        if before not in (None, progress):
            deadline = Deadline(deadline.timeout)
        elif deadline.remaining() == 0:
            return False
