"""What the requests in flight are writing, over all kernels and launches of the process."""

from collections.abc import Sequence

from .._core.errors import MessageError
from .._native import Channel, Claim
from ._op import Bound


def claim(chain: Sequence[Bound], channel: Channel | None) -> Claim:
    """Refused if an exclusive op of the chain writes what an earlier claim's ops are writing."""
    made = Claim(chain, channel)
    try:
        for bound in chain:
            if bound.program.is_exclusive:
                for other in made.earlier():
                    _check_apart(bound, *other)
    except BaseException:
        made.release()  # The traceback keeps it alive.
        raise
    return made


def _check_apart(
    bound: Bound, others: Sequence[Bound], channel: Channel | None, until: int
) -> None:
    for other in others:
        pairs = ((a, b) for a in bound.program.written for b in other.program.written)
        if other.pool.process != bound.pool.process or not any(a.overlaps(b) for a, b in pairs):
            continue
        if not (channel and until and channel.wait_finished(until, 0)):
            raise MessageError(
                f"{bound.program.name}: a request in flight ({other.program.name}) is writing its "
                "output; wait for that one's reply, or chain the two in one request"
            )
