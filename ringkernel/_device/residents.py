"""The kernels that share one device, and how they all step aside."""

import contextvars
import threading
import time
import weakref
from collections.abc import Callable, Iterable

from .._core.deadline import Deadline
from .._core.errors import KernelTimeoutError
from .._native import Channel, Holds
from .room import Arrangement, Resident, arrange


def wait_until_away(channel: Channel, deadline: Deadline) -> bool:
    """Waits until a held or ended kernel has left and its stream is empty."""
    return channel.wait_gone(deadline.remaining()) and deadline.poll(channel.is_quiet)


class Pause(Holds):
    by_user = False  # The backend's own pauses are brief; a user's may not be.
    began = 0.0


# Those that this thread or task has asked for. It would wait for ever for one of them to end.
_own_pauses = contextvars.ContextVar[tuple[weakref.ref[Pause], ...]]("own_pauses", default=())


def _alive(pauses: Iterable[weakref.ref[Pause]]) -> list[Pause]:
    return [pause for each in pauses if (pause := each()) is not None]


class Residents:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may come in while it is held.
        self._residents: list[Resident] = []
        self._channels: list[Channel] = []  # Shared with the pauses.
        # A WeakSet runs Python when a pause is freed, and a Ctrl-C that came then would be dropped.
        self._pauses: set[weakref.ref[Pause]] = set()
        self._multiprocessors = 0
        self.arrangement = Arrangement({}, False)

    def all(self) -> list[Resident]:
        return list(self._residents)

    def add(
        self, resident: Resident, multiprocessors: int, admit: Callable[[list[Resident]], None]
    ) -> None:
        """`admit` sees the present residents, and raises to refuse the new one.

        It takes the place of any with the same channel.
        """
        with self._lock:
            admit(self._residents)
            self._multiprocessors = multiprocessors
            by_channel = {each.channel: each for each in (*self._residents, resident)}
            self._keep(list(by_channel.values()))
            for pause in _alive(self._pauses.copy()):
                pause.catch_up()

    def remove(self, channel: Channel) -> None:
        with self._lock:
            self._keep([each for each in self._residents if each.channel is not channel])

    def _keep(self, residents: list[Resident]) -> None:
        self._residents = residents
        self._channels[:] = [resident.channel for resident in residents]
        self.arrangement = arrangement = arrange(residents, self._multiprocessors)
        for channel, reason in arrangement.why_in_turn.items():
            channel.arrange(reason is None, arrangement.is_crowded)

    def paused(self, timeout: float | None, *, by_user: bool = False) -> Pause:
        """No kernel is on the device inside this, including any that is launched meanwhile."""

        def wait() -> None:
            deadline = Deadline(timeout)
            for resident in self.all():
                if not wait_until_away(resident.channel, deadline):
                    raise KernelTimeoutError(
                        f"kernel {resident.name!r} did not leave the device within {timeout:g} s: "
                        "one of its handlers has not returned"
                    )

        pause = Pause(self._channels, wait, urgent=True)
        pause.by_user, pause.began = by_user, time.monotonic()
        if by_user:
            _own_pauses.set(tuple(map(weakref.ref, [*_alive(_own_pauses.get()), pause])))
        with self._lock:
            self._pauses.add(weakref.ref(pause, self._pauses.discard))
        return pause

    def are_paused_by_user(self, *, longer_than: float = 0) -> bool:
        """The caller's own pause is longer than any time."""
        own, before = _alive(_own_pauses.get()), time.monotonic() - longer_than
        pauses = [pause for pause in _alive(self._pauses.copy()) if pause.entered and pause.by_user]
        return any(pause.began <= before or pause in own for pause in pauses)
