"""A checkpoint as a file, which every later release must read. See docs/internals/formats.md."""

import errno
import functools
import hashlib
import io
import itertools
import json
import os
import struct
import threading
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from .._core.atomic import replace_file
from .._core.convert import Array
from .._core.errors import CheckpointError

File: TypeAlias = str | os.PathLike[str] | BinaryIO

VERSION = 1
_MAGIC = b"\x89ringkernel\r\n\x1a\n\0"  # A transfer as text changes it.
_HEAD = struct.Struct(f"<{len(_MAGIC)}sII")
_DIGEST_BYTES = hashlib.sha256().digest_size
_READ_BYTES = 16 << 20

_serials = itertools.count()
_lock = threading.RLock()
_latest: "weakref.WeakValueDictionary[Path, _Latest]" = weakref.WeakValueDictionary()


class Stretch(NamedTuple):
    """Memory that one or more Tensors of the state refer to."""

    data: Array
    mapped: bool


@dataclass(frozen=True)
class Checkpoint:
    state_type: str
    layout: str  # What the state's bytes mean, where its type does not say.
    handled: int
    # A row for each instance. A Tensor's address is 1 + its offset in the stretches, end to end.
    state: Array
    stretches: list[Stretch]
    name: str = "the checkpoint"
    serial: int = field(default_factory=_serials.__next__, compare=False)  # Later ones have higher.


def check_file(file: object, method: str) -> None:
    if not isinstance(file, str | os.PathLike) and not hasattr(file, method):
        raise TypeError(f"a checkpoint is a path or a binary file, not {type(file).__name__}")


def save(checkpoint: Checkpoint, file: File) -> None:
    Destination(file).save(checkpoint)


class _Latest:
    """Which checkpoint a path has, for as long as any is on its way there."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.serial = -1


class Destination:
    """Make it before taking the checkpoint. A path then never goes back to an earlier one."""

    def __init__(self, file: File) -> None:
        self._file = file
        if isinstance(file, str | os.PathLike):
            self._path = Path(file).resolve()
            with _lock:
                self._latest = _latest.setdefault(self._path, _Latest())

    def save(self, checkpoint: Checkpoint) -> None:
        if not isinstance(file := self._file, str | os.PathLike):
            return _write(checkpoint, file)
        if self._path.exists() and not self._path.is_file():
            raise CheckpointError(f"a checkpoint would replace {file}, which is not a plain file")
        return replace_file(
            self._path,
            functools.partial(_write, checkpoint),
            functools.partial(self._commit, checkpoint),
            given_as=file,
        )

    def _commit(self, checkpoint: Checkpoint, draft: Path, path: Path) -> None:
        with self._latest.lock:
            if checkpoint.serial >= self._latest.serial:
                draft.replace(path)
                self._latest.serial = checkpoint.serial


def _write(checkpoint: Checkpoint, out: BinaryIO) -> None:
    description = {
        "state_type": checkpoint.state_type,
        "layout": checkpoint.layout,
        "handled": checkpoint.handled,
        "instances": checkpoint.state.shape[0],
        "state_bytes": checkpoint.state.shape[1],
        "stretches": [
            {"bytes": data.nbytes, "mapped": mapped} for data, mapped in checkpoint.stretches
        ],
    }
    text = json.dumps(description).encode()
    head = _HEAD.pack(_MAGIC, VERSION, len(text)) + text
    arrays = [checkpoint.state.reshape(-1), *(data for data, _ in checkpoint.stretches)]
    digest = hashlib.sha256()
    for part in [memoryview(head), *(array.data for array in arrays)]:
        digest.update(part)
        _write_all(out, part)
    _write_all(out, memoryview(digest.digest()))
    if hasattr(out, "flush"):  # A full disk may not show until then.
        out.flush()


def _write_all(out: BinaryIO, data: memoryview) -> None:
    while data:  # A file with no buffer may take only a part.
        count = out.write(data)
        if count is None and not isinstance(out, io.RawIOBase):
            return  # It is of a kind that does not count.
        if not count:
            raise BlockingIOError(errno.EAGAIN, "the file took only part of the checkpoint")
        data = data[count:]


def load(file: File) -> Checkpoint:
    check_file(file, "read")
    if not isinstance(file, str | os.PathLike):
        return _read(file, f"the checkpoint in {getattr(file, 'name', 'this file')}")
    with open(file, "rb") as opened:
        return _read(opened, f"the checkpoint {file}")


def _read(file: BinaryIO, name: str) -> Checkpoint:
    data = bytearray()
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{name} must be opened in binary mode")
    # Its start comes first, since the wrong file may be of any size.
    while more := file.read(_READ_BYTES if len(data) >= len(_MAGIC) else len(_MAGIC)):
        data += more
        if not _MAGIC.startswith(data[: len(_MAGIC)]):
            raise CheckpointError(
                f"{name} is no checkpoint of ringkernel's, or its start is damaged"
            )
    body = memoryview(data)[:-_DIGEST_BYTES]
    if len(body) < _HEAD.size or hashlib.sha256(body).digest() != data[-_DIGEST_BYTES:]:
        raise CheckpointError(f"{name} is damaged or cut short: its checksum does not match")
    _, version, length = _HEAD.unpack_from(body)
    if version != VERSION:
        raise CheckpointError(
            f"{name} has format {version}, and this release reads up to {VERSION}: upgrade it"
        )
    try:
        rest = body[_HEAD.size :]
        return _parse(json.loads(bytes(rest[:length])), np.frombuffer(rest[length:], "u1"), name)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise CheckpointError(f"{name} is damaged: its description is wrong ({error})") from None


def _parse(description: Any, data: Array, name: str) -> Checkpoint:
    shape, stretches = (description["instances"], description["state_bytes"]), []
    sizes = [shape[0] * shape[1], *(stretch["bytes"] for stretch in description["stretches"])]
    if min(sizes) < 0 or shape[0] < 1 or sum(sizes) != len(data):
        raise ValueError("the sizes do not add up")
    state, *rest = np.split(data, np.cumsum(sizes)[:-1])
    for part, stretch in zip(rest, description["stretches"], strict=True):
        stretches.append(Stretch(part, bool(stretch["mapped"])))
    facts = str(description["state_type"]), str(description["layout"]), int(description["handled"])
    return Checkpoint(*facts, state.reshape(shape), stretches, name)


def _forget_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _latest.clear()


os.register_at_fork(after_in_child=_forget_in_child)
