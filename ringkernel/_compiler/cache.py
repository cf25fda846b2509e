"""Compiled code on disk. It is disposable: whatever cannot be read or written is compiled again."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from .._core import progress
from .._core.includes import find_headers
from .._core.options import has_flag, include_dirs
from .generate import Unit

MAX_ENTRIES = 2048

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_dir() -> Path:
    if chosen := os.environ.get("RINGKERNEL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ringkernel"


def cached(
    unit: Unit, toolchain: Sequence[str], own_folders: Sequence[Path], build: Callable[[], bytes]
) -> bytes:
    """What `build` returns, from disk if it can be.

    `toolchain` is the compiler and its flags, and `own_folders` are where that finds our headers.
    """
    key = _key(unit, toolchain, own_folders)

    def compile_it() -> bytes:
        with progress.step("compiling device code"):
            return build()

    # A header that was edited during the build must not be filed under its old contents.
    return remembered(key, compile_it, lambda: key == _key(unit, toolchain, own_folders))


def remembered(
    key: str | None, build: Callable[[], bytes], is_current: Callable[[], bool] = lambda: True
) -> bytes:
    """`key` is a SHA-256 in hexadecimal, or None for what is not to be kept."""
    if key is None:
        return build()
    path = cache_dir() / f"{key}.bin"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == _seal(key, entry[_DIGEST_BYTES:]):
            return entry[_DIGEST_BYTES:]
    binary = build()
    if is_current():
        with contextlib.suppress(OSError):
            _store(path, _seal(key, binary) + binary)
    return binary


def _seal(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def _store(path: Path, entry: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        written = Path(scratch, "entry")
        written.write_bytes(entry)
        written.replace(path)
    entries = list(path.parent.glob("[0-9a-f]" * 2 * _DIGEST_BYTES + ".bin"))
    if len(entries) > MAX_ENTRIES:
        for old in sorted(entries, key=os.path.getatime)[: len(entries) - MAX_ENTRIES * 3 // 4]:
            old.unlink(missing_ok=True)


def _key(unit: Unit, toolchain: Sequence[str], own_folders: Sequence[Path]) -> str | None:
    """None if the unit's includes cannot be told without running the preprocessor."""
    if has_flag(unit.options, "-include"):
        return None
    folders = (*own_folders, *unit.include_dirs, *include_dirs(unit.options))
    headers = find_headers(unit.text, folders)
    if headers.macros or not headers.is_readable:
        return None
    digest = hashlib.sha256(repr([*toolchain, unit.text]).encode())
    for path, text in (headers.own | headers.users).items():
        contents = text.encode(errors="surrogateescape")
        digest.update(os.fsencode(path) + hashlib.sha256(contents).digest())
    return digest.hexdigest()
