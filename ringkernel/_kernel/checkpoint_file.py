"""A checkpoint as a file. docs/recovery.md has the format, which every later release must read."""

import contextlib
import hashlib
import json
import os
import secrets
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from .._core.convert import Array
from .._core.errors import CheckpointError

File: TypeAlias = str | os.PathLike[str] | BinaryIO

VERSION = 1
_MAGIC = b"\x89ringkernel\r\n\x1a\n\0"  # A transfer as text changes it.
_HEAD = struct.Struct(f"<{len(_MAGIC)}sII")
_DIGEST_BYTES = hashlib.sha256().digest_size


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


def check_file(file: object, method: str) -> None:
    if not isinstance(file, str | os.PathLike) and not hasattr(file, method):
        raise TypeError(f"a checkpoint is a path or a binary file, not {type(file).__name__}")


def save(checkpoint: Checkpoint, file: File) -> None:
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
    with _writing(file) as out:
        for part in [memoryview(head), *(array.data for array in arrays)]:
            digest.update(part)
            _write_all(out, part)
        _write_all(out, memoryview(digest.digest()))


def _write_all(out: BinaryIO, data: memoryview) -> None:
    while data:  # A file with no buffer may take only a part.
        data = data[out.write(data) or len(data) :]


@contextlib.contextmanager
def _writing(file: File) -> Iterator[BinaryIO]:
    """A path has its old contents until it has all of the new, even across a loss of power."""
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    path = Path(file).resolve()
    if path.exists() and not path.is_file():
        raise CheckpointError(f"a checkpoint would replace {file}, which is not a plain file")
    draft = path.with_name(f".ringkernel-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as out:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield out
            out.flush()
            os.fsync(out.fileno())
        draft.replace(path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(file)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def load(file: File) -> Checkpoint:
    check_file(file, "read")
    if isinstance(file, str | os.PathLike):
        name, data = f"the checkpoint {file}", Path(file).read_bytes()
    else:
        name, data = f"the checkpoint in {getattr(file, 'name', 'this file')}", file.read()
    if not isinstance(data, bytes):
        raise TypeError(f"{name} must be opened in binary mode")
    if not data.startswith(_MAGIC[: len(data)]):
        raise CheckpointError(f"{name} is no checkpoint of ringkernel's, or its start is damaged")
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
