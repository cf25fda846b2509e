"""The thread that takes a kernel's checkpoints at intervals."""

import numbers
import os
import threading
from pathlib import Path
from typing import Any

from .._core.deadline import Deadline
from .._core.errors import LaunchError, RingKernelError
from . import checkpoints
from .checkpoint_file import Destination
from .lifecycle import Lifecycle
from .recipient import log


def check_autosave(every: Any, path: Any, is_supervised: bool) -> None:
    if every is None:
        if path is not None:
            raise LaunchError("checkpoint_to needs checkpoint_every")
        return
    if isinstance(every, bool) or not isinstance(every, numbers.Real) or not float(every) > 0:
        raise LaunchError(f"checkpoint_every must be None or over 0 seconds, not {every!r}")
    if path is None and not is_supervised:
        raise LaunchError("checkpoint_every needs checkpoint_to, or isolation='process'")
    if path is None:
        return
    if not isinstance(path, str | os.PathLike):
        raise LaunchError(f"checkpoint_to must be a path, not {path!r}")
    if Path(path).is_dir() or not os.access(Path(path).resolve().parent, os.W_OK):
        why = "it is a folder" if Path(path).is_dir() else "its folder is missing or read-only"
        raise LaunchError(f"no checkpoint can be written to {path}: {why}")


def start_autosave(life: Lifecycle, every: float, to: str | os.PathLike[str] | None) -> None:
    path = None if to is None else Path(to).resolve()
    saving = threading.Lock()

    def finish_saving() -> None:
        """Once `terminate` has returned, the path is the user's to read, move or remove."""
        with saving:
            pass

    def run() -> None:
        saved = None
        while not Deadline(every).poll(lambda: life.channel.ended):
            counts = life.counts()
            now = counts.queued, counts.handled, life.changes()
            # Others may write the arrays in a state, so only one without any is known to be still.
            if now == saved and not life.memory.has_arrays:
                continue
            try:
                destination = path and Destination(path)
                checkpoint = checkpoints.take(life, None, after_earlier=False)
                with saving:
                    if destination and not life.terminated:
                        destination.save(checkpoint)
                saved = None if counts.queued else now
            except (MemoryError, OSError, RingKernelError) as error:
                if not life.channel.ended:
                    log.warning("%s has missed a checkpoint: %s", life.about(), error)

    life.at_end(finish_saving)
    threading.Thread(target=run, name=f"ringkernel {life.name} checkpoints", daemon=True).start()
