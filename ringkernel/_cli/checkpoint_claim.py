"""A server's claim to its checkpoint, which is kept in a file beside that."""

import fcntl
import os
from pathlib import Path
from typing import Self

from .._core import progress
from .._core.deadline import Deadline
from .._core.errors import CheckpointError
from .._kernel.autosave import check_autosave

PATIENCE = 60.0  # For a server that is stopping, and has yet to write its last checkpoint.


class CheckpointClaim:
    """The file is locked while a server uses the checkpoint. It has the digest of the actor's file,
    since the checkpoint's weights would replace those of any other actor."""

    def __init__(self, checkpoint: Path, actor_file: Path, digest: str) -> None:
        check_autosave(1, checkpoint, False)
        self._checkpoint, self._actor_file = checkpoint, actor_file
        self._path = Path(f"{checkpoint.resolve()}.actor")
        self._digest = f"{digest}\n".encode()

    def __enter__(self) -> Self:
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with progress.step(f"waiting for the server that uses {self._checkpoint} to stop"):
                if not Deadline(PATIENCE).poll(self._try_to_lock):
                    raise CheckpointError(f"another server uses the checkpoint {self._checkpoint}")
            if self._checkpoint.exists() and os.read(self._file, 256) not in (b"", self._digest):
                raise CheckpointError(
                    f"the checkpoint {self._checkpoint} is of another actor than "
                    f"{self._actor_file}, and would bring back that one's weights and attributes: "
                    f"remove it to start afresh, or remove {self._path} to restore it all the same"
                )
            os.pwrite(self._file, self._digest, 0)
            os.ftruncate(self._file, len(self._digest))
            os.fsync(self._file)
        except BaseException:
            os.close(self._file)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def _try_to_lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
