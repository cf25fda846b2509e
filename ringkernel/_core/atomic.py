"""Replaces a file all at once."""

import atexit
import contextlib
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_drafts: set[Path] = set()


def replace_file(
    path: Path,
    write: Callable[[BinaryIO], object],
    commit: Callable[[Path, Path], object] = os.replace,
    *,
    given_as: str | os.PathLike[str],
) -> None:
    """The path has its old contents until it has all of the new, even if the power fails.

    `commit` moves the finished draft to the path, which must be resolved. Errors name it as it was
    `given_as`.
    """
    _drafts.add(draft := path.with_name(f".ringkernel-{secrets.token_hex(8)}.tmp"))
    try:
        with draft.open("xb") as out:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            write(out)
            out.flush()
            os.fsync(out.fileno())
        commit(draft, path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:  # It would name the draft.
        raise type(error)(error.errno, error.strerror, os.fspath(given_as)) from None
    finally:
        _remove(draft)


def _remove(draft: Path) -> None:
    with contextlib.suppress(OSError):
        draft.unlink()
    _drafts.discard(draft)


@atexit.register
def _remove_drafts() -> None:
    """Those of daemon threads, which end with the process."""
    for draft in list(_drafts):
        _remove(draft)


os.register_at_fork(after_in_child=_drafts.clear)
