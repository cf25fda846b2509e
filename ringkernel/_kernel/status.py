"""What a kernel reports of itself."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .._compiler.plan import Sync

State = Literal["active", "deactivated", "stalled", "restarting", "faulted", "terminated"]


@dataclass(frozen=True)
class Status:
    """A kernel at one moment."""

    state: State
    mode: Literal["persistent", "event"]
    mode_reason: str
    resident: bool  # On the device now, as against parked or between two leases.
    queued: int  # Accepted and not finished.
    handled: int  # Finished by the kernel, the failed ones too.
    failed: int  # Failed by their handler, or still queued when the kernel ended.
    dropped: int  # Emitted values that found their ring full, and values sent with no route.
    launches: int
    sync: Sync  # How its blocks wait for each other.
    device: int
    restarts: int  # Times that it has lost its device, and gone back to a checkpoint.
    lost: int  # Handled messages that those checkpoints lacked.
    # Programs make a Status of the fields above to compare with, so these take no part in that.
    handover: Literal["overlapped", "in turn"] = field(default="in turn", compare=False)
    handover_reason: str = field(default="", compare=False)
    longest_away: float = field(default=0.0, compare=False)  # Between two leases, in seconds.


class Counts(NamedTuple):
    """As in Status."""

    queued: int
    handled: int
    failed: int
    dropped: int
    launches: int
