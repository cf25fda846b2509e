"""Objects in processes of their own, so that a crash or a hang in one costs the others nothing."""

import contextlib
import multiprocessing
import sys
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_PATIENCE = 150  # Seconds.


class WorkerError(Exception):
    """The first line says what went wrong, and the rest is the traceback."""


class Worker:
    """A fork of this process, which must not have used a GPU or started a thread."""

    def __init__(self, served: object) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=self._serve, args=(served, far_end))
        self._process.start()
        far_end.close()

    def _serve(self, served: object, pipe: Connection) -> None:
        self._pipe.close()
        with contextlib.suppress(EOFError):
            while True:
                method, arguments = pipe.recv()
                try:
                    pipe.send((None, getattr(served, method)(*arguments)))
                except Exception as error:
                    words = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                    pipe.send((f"{words}\n{traceback.format_exc()}", None))

    def ask(self, method: str, *arguments: Any, patience: float) -> Any:
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(patience):
                self.end()
                raise WorkerError(f"`{method}` did not return within {patience:g} s")
            error, result = self._pipe.recv()
        except (EOFError, OSError):
            raise WorkerError("its process has ended") from None
        if error:
            raise WorkerError(error)
        return result

    def end(self) -> None:
        self._pipe.close()
        self._process.kill()


def apart(name: str, measure: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """What it returns in a process of its own, so that this one stays fit to fork, or a failure."""

    def printing() -> dict[str, Any]:
        found = measure(*arguments)
        sys.stdout.flush()
        return found

    sys.stdout.flush()
    worker = Worker(SimpleNamespace(measure=printing))
    try:
        return dict(worker.ask("measure", patience=_PATIENCE))
    except WorkerError as error:
        print(f"{name} FAILED: {error}")
        return {"failure": str(error)}
    finally:
        worker.end()


def for_each(items: Iterable[_Item], work: Callable[[_Item], object], *, at_once: int) -> None:
    with ThreadPoolExecutor(max(1, at_once)) as pool:
        list(pool.map(work, items))
