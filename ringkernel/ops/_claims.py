"""What the requests in flight are writing, over all kernels and launches of the process."""

import os
import threading
import weakref
from collections.abc import Sequence

from .._errors import MessageError
from .._native import Channel
from ._op import Bound

# A claim lapses with its last reference. The callback is not Python, so Ctrl-C cannot cut it short.
_claims: dict["weakref.ref[Claim]", None] = {}
_forget = _claims.pop
_lock = threading.RLock()


class Claim:
    """It is made only if no exclusive op of the chain writes what another claim's ops write."""

    __slots__ = ("__weakref__", "chain", "channel", "until")

    def __init__(self, chain: Sequence[Bound], channel: Channel | None) -> None:
        self.chain, self.channel = chain, channel
        # The extension sets this if the message outlasts the call that sends it.
        self.until: int | None = None
        with _lock:
            for bound in chain:
                if bound.program.is_exclusive and _claims:
                    _check_free(bound)
            _claims[weakref.ref(self, _forget)] = None

    def release(self) -> None:
        self.chain = ()

    def is_in_flight(self) -> bool:
        channel, until = self.channel, self.until
        if channel is None or until is None:
            return True
        return not (channel.ended or channel.wait_finished(until, 0))


def _check_free(bound: Bound) -> None:
    for claim in filter(None, [reference() for reference in list(_claims)]):
        for other in claim.chain:
            pairs = ((a, b) for a in bound.program.written for b in other.program.written)
            if any(a.overlaps(b) for a, b in pairs) and claim.is_in_flight():
                rival = other.program.name
                del claim  # Or the traceback would keep it.
                raise MessageError(
                    f"{bound.program.name}: a request in flight ({rival}) is writing its output; "
                    "wait for that one's reply, or chain the two in one request"
                )


def _forget_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for claim in filter(None, [reference() for reference in list(_claims)]):
        claim.release()


os.register_at_fork(after_in_child=_forget_in_child)
