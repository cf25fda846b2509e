"""The frame of an actor's file, which every later release must read.

docs/internals/formats.md has the format.
"""

import contextlib
import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .atomic import replace_file
from .code import RefusalError
from .convert import Array
from .errors import ActorFileError, RingKernelError
from .spelling import MAX_USES, from_json, to_json
from .types import round_up

VERSION = 1
_MAGIC = b"\x89rk actor\r\n\x1a\n\0\0\0"  # A transfer as text changes it.
_HEAD = struct.Struct(f"<{len(_MAGIC)}sQQQ")  # The format, the description's bytes and the data's.
_ALIGNMENT = 64
_DIGEST_BYTES = hashlib.sha256().digest_size

# How a file that was given by mistake starts, and what to do with it.
_OTHER_FILES = {
    b"\x89ringkernel": "it is a checkpoint, which `launch` takes as `restore`",
    b"\x80": "it looks like a pickle; unpickle the actor, and call its `save`",
    b"\x08": "it looks like an ONNX model, which `ringkernel compile` or `rk.compile` takes",
    b"PK": "it is a zip archive; if it is a .pt2, `ringkernel compile` or `rk.compile` takes it",
    b"version https://git-lfs": "it is a pointer of Git LFS, so fetch the file itself",
    b"\x89rk actor": "its start is damaged, as by a transfer in text mode",
}


def write(file: str | os.PathLike[str], description: dict[str, Any]) -> None:
    pieces: list[Any] = []
    end = 0

    def store(data: Array) -> list[int]:
        nonlocal end
        at = round_up(end, _ALIGNMENT)
        pieces.extend([bytes(at - end), data.data])
        end = at + data.nbytes
        return [at, data.nbytes]

    text = to_json(description, store)
    text = text.ljust(round_up(_HEAD.size + len(text), _ALIGNMENT) - _HEAD.size)

    def write_to(out: BinaryIO) -> None:
        digest = hashlib.sha256()
        for piece in (_HEAD.pack(_MAGIC, VERSION, len(text), end), text, *pieces):
            digest.update(piece)
            out.write(piece)
        out.write(digest.digest())

    if (path := Path(file).resolve()).exists() and not path.is_file():
        raise ActorFileError(f"the actor would replace {file}, which is not a plain file")
    replace_file(path, write_to, given_as=file)


@contextlib.contextmanager
def reading(file: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """Gives its description and its SHA-256. What goes wrong in making an actor of the description
    is blamed on the file."""
    text, data, sha256 = _checked_parts(name := os.fspath(file))
    allowance = MAX_USES * len(data)

    def fetch(place: list[int]) -> Array:
        nonlocal allowance
        at, size = place
        if min(at, size) < 0 or at + size > len(data):
            raise ValueError(f"an array claims {size:,} bytes, and the file has {len(data):,}")
        if (allowance := allowance - size) < 0:
            raise ValueError(f"its arrays claim over {MAX_USES} times its {len(data):,} bytes")
        return data[at : at + size]

    try:
        yield from_json(text, fetch), sha256
    except (
        *(ArithmeticError, AssertionError, AttributeError, LookupError, MemoryError),
        *(RecursionError, RefusalError, RingKernelError, StopIteration, TypeError, ValueError),
    ) as error:
        reason = f"{type(error).__name__}: {error}"[:300]
        raise ActorFileError(f"{name} is damaged: its description is wrong ({reason})") from None


def _checked_parts(name: str) -> tuple[bytes, Array, str]:
    if not stat.S_ISREG(os.stat(name).st_mode):
        raise ActorFileError(f"{name} is not a plain file")
    with open(name, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        text_bytes = _check_head(name, file.read(_HEAD.size), size)
        try:
            whole = np.empty(size, "u1")
        except MemoryError:
            raise ActorFileError(f"{name} has {size:,} bytes, which is more than memory") from None
        file.seek(0)
        is_whole = file.readinto(whole.data) == size
    whole.flags.writeable = False
    body, digest = whole[:-_DIGEST_BYTES], whole[-_DIGEST_BYTES:].tobytes()
    hashed = hashlib.sha256(body.data)
    if not is_whole or hashed.digest() != digest:
        raise ActorFileError(f"{name} is damaged: its checksum does not match")
    hashed.update(digest)
    parts = body[_HEAD.size :]
    return parts[:text_bytes].tobytes(), parts[text_bytes:], hashed.hexdigest()


def _check_head(name: str, head: bytes, size: int) -> int:
    """Nothing else is read before this, since the wrong file may be of any size."""
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        hints = (hint for start, hint in _OTHER_FILES.items() if head.startswith(start))
        raise ActorFileError(
            f"{name} is not an actor's file: {next(hints, 'it was not written by `Actor.save`')}"
        )
    if len(head) < _HEAD.size:
        raise ActorFileError(f"{name} is cut short: it has only {size:,} bytes")
    _, version, text_bytes, data_bytes = _HEAD.unpack(head)
    if version != VERSION:
        raise ActorFileError(
            f"{name} has format {version:,}, and this release reads up to {VERSION}: upgrade "
            "ringkernel, unless the file is damaged"
        )
    if (claimed := _HEAD.size + text_bytes + data_bytes + _DIGEST_BYTES) != size:
        raise ActorFileError(
            f"{name} is damaged or cut short: it claims {claimed:,} bytes, and has {size:,}"
        )
    return int(text_bytes)
