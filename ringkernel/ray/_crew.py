"""A runtime's workers: starting them, and finding a place for the shards of one that is lost."""

import contextlib
import os
import threading
from typing import Any, Literal

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from .._core.deadline import Deadline
from .._core.errors import BackendUnavailableError, KernelTerminatedError
from .._kernel.restarts import Policy
from . import _connection
from ._future import Errands
from ._link import Link
from ._shard import remaining
from ._worker import Worker

_START_PATIENCE, _REPLACEMENT_PATIENCE = 60.0, 30.0


def resource_of(backend: str) -> str:
    """Each worker takes one of this from Ray."""
    return "GPU" if backend == "cuda" else "CPU"


class Crew:
    def __init__(self, backend: Literal["cuda", "cpu"], count: int, policy: Policy) -> None:
        self.backend, self.policy = backend, policy
        self.lock = threading.Lock()
        self.settled = threading.Condition(self.lock)
        self.is_closed = False
        self.process = os.getpid()
        self._connection = _connection.current()
        self._class = ray.remote(Worker)
        self.links = [Link(self, *worker) for worker in self._start_all(count)]
        self.errands = Errands()
        for link in self.links:
            link.thread.start()

    def check_local(self, about: str) -> None:
        if os.getpid() != self.process:
            raise KernelTerminatedError(
                f"{about} belongs to the process that this one was forked from"
            )

    def is_connected(self) -> bool:
        with contextlib.suppress(Exception):  # Ray may be halfway through starting or ending.
            return _connection.current() == self._connection
        return False

    def kill(self, actor: Any) -> None:
        """Never raises: a link's thread must live to fail its orders."""
        if self.is_connected():
            with contextlib.suppress(Exception):
                ray.kill(actor)

    def _start(self) -> Any:
        # If Ray restarted or retried, it would repeat messages, and on a worker with no state.
        return self._class.options(
            num_cpus=int(self.backend == "cpu"),
            num_gpus=int(self.backend == "cuda"),
            scheduling_strategy="SPREAD",
            max_restarts=0,
            max_task_retries=0,
            enable_task_events=False,
        ).remote(self.backend, self.policy.stall_timeout)

    def _start_all(self, count: int) -> list[tuple[Any, str]]:
        actors = [self._start() for _ in range(count)]
        try:
            names = ray.get([actor.greet.remote() for actor in actors], timeout=_START_PATIENCE)
        except BaseException as error:
            for actor in actors:
                ray.kill(actor)
            if isinstance(error, GetTimeoutError):
                raise BackendUnavailableError(
                    f"Ray did not start {count} workers within {_START_PATIENCE:g} s: each needs a "
                    f"free {resource_of(self.backend)}; ask for fewer with `workers`"
                ) from None
            if isinstance(error, RayError):
                cause = error.cause if isinstance(error, RayTaskError) else error
                raise BackendUnavailableError(f"a worker cannot start: {cause}") from None
            raise
        return list(zip(actors, names, strict=True))

    def least_loaded(self) -> list[Link]:
        """With the lock."""
        return sorted(self.links, key=lambda link: (link.is_down, len(link.shards)))

    def replace(self, link: Link, cause: str) -> tuple[Any, str] | None:
        """A new worker for the link. If the cluster has no room, the others take its shards."""
        deadline, actor, greeting = Deadline(_REPLACEMENT_PATIENCE), None, None
        while self.is_connected() and remaining(deadline) and not self.is_closed:
            try:
                room = ray.cluster_resources().get(resource_of(self.backend), 0)
                with self.lock:
                    if room < len(self.links):
                        self.links.remove(link)  # At once, so that another that is down has room.
                        break
                if actor is None:
                    actor = self._start()
                    greeting = actor.greet.remote()
                return actor, ray.get(greeting, timeout=0.1)
            except GetTimeoutError:
                continue
            except RayTaskError:  # Its device does not work.
                break
            except RayError:  # Ray may have put it on the node that is dying.
                actor = None
        if actor is not None:
            self.kill(actor)
        self._retire(link, cause)
        return None

    def _retire(self, link: Link, cause: str) -> None:
        with self.lock:
            self.links = [other for other in self.links if other is not link]
            for shard in list(link.shards):
                if self.links:
                    link.shards.remove(shard)
                    shard.link = self.least_loaded()[0]
                    shard.link.shards.add(shard)
                    shard.link.wake.notify()
                else:
                    shard.spread.end(f"{cause}, and no other worker is left")
            while self.links and link.outbox:
                order = link.outbox.popleft()
                order.shard.link.outbox.append(order)
            orders = link.abandon(None)
        for order in orders:
            order.deliver()

    def close(self) -> None:
        """Its kernels have been ended."""
        with self.lock:
            self.is_closed, links = True, list(self.links)
            for link in links:
                link.wake.notify()
        for link in links:
            link.thread.join()
        for link in links:  # One that was down may have passed orders to one before it.
            with self.lock:
                orders = link.abandon(None)
            for order in orders:
                order.deliver()
        self.errands.close()
