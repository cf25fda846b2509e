"""A kernel's state, with the arrays that it refers to, off the device and back on to one."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._core.convert import Array
from .._core.deadline import Deadline
from .._core.errors import CheckpointError
from .._core.types import UNIT, DType, Tensor, describe, fields_of, tensors_in
from .._definitions.definition import Definition
from .._device.borrow import BorrowedArray
from .._device.buffers import Buffer, Pool, Storage
from .checkpoint_file import Checkpoint, Stretch
from .lifecycle import Lifecycle
from .memory import StateArrays
from .state import Contents, while_still


class Reference(NamedTuple):
    """One Tensor of one instance."""

    key: tuple[str, int]  # In StateArrays.
    tensor: Tensor
    words: Array  # Its address and shape, in place.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.words[1:].tolist())

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.tensor.dtype.itemsize


def references_in(definition: Definition, state: Array) -> Iterator[Reference]:
    for name, field, offset in [] if definition.state is None else fields_of(definition.state):
        for at, tensor in tensors_in(field, offset).items():
            words = state[:, at : at + 8 + 8 * tensor.ndim].view("u8")
            yield from (Reference((name, n), tensor, row) for n, row in enumerate(words))


def _state_type(definition: Definition) -> str:
    return "nothing" if definition.state is None else describe(definition.state)


def take(life: Lifecycle, timeout: float | None, *, after_earlier: bool = True) -> Checkpoint:
    """Under a supervisor, the kernel goes back to the latest of these if its device is lost."""

    def capture() -> Checkpoint:
        definition, state = life.plan.definition, _read_state(life)
        stretches = _gather(life, list(references_in(definition, state)))
        taken = Checkpoint(
            _state_type(definition),
            definition.state_format.layout,
            life.counts().handled,
            state,
            stretches,
        )
        life.remember(taken)
        return taken

    return while_still(life, Deadline(timeout), "checkpoint", capture, after_earlier=after_earlier)


def carry(life: Lifecycle, pool: Pool) -> tuple[Array, StateArrays]:
    """A still kernel's state for another device. Arrays in host memory stay as they are."""
    state, moving = _read_state(life), []
    arrays = life.memory.arrays()
    borrowed: StateArrays = {}
    for reference in references_in(life.plan.definition, state):
        lent = _array_for(life, arrays, reference) if reference.nbytes else None
        if lent and isinstance(lent.keeper, Storage) and lent.keeper.in_host:
            borrowed.setdefault(reference.key, []).append(lent)
        else:
            moving.append(reference)
    _scatter(moving, _gather(life, moving), pool, borrowed, life.about())
    return state, borrowed


def _read_state(life: Lifecycle) -> Array:
    state, instances = life.plan.definition.state, life.plan.instances
    size = 0 if state is None else state.itemsize
    data = life.memory.read(life.plan.offsets["state"], instances * size)
    return np.frombuffer(data, "u1").reshape(instances, size)


def _gather(life: Lifecycle, references: list[Reference]) -> list[Stretch]:
    """Tensors that share memory get one stretch, so that they share it again when restored."""
    spans: list[tuple[int, int, bool, list[Reference]]] = []
    arrays = life.memory.arrays()
    for reference in sorted(references, key=lambda each: int(each.words[0])):
        if not reference.nbytes:
            reference.words[0] = 0
            continue
        start, array = int(reference.words[0]), _array_for(life, arrays, reference).array
        end, members = start + reference.nbytes, [reference]
        if spans and start < spans[-1][1]:
            start, earlier_end, _, members = spans.pop()
            members.append(reference)
            end = max(end, earlier_end)
        spans.append((start, end, isinstance(array, Buffer) and array.mapped, members))

    stretches, offset = [], 0
    for start, end, mapped, members in spans:
        lead = start % UNIT  # Keeps each Tensor as well aligned as it was.
        data = np.frombuffer(life.backend.read(start, end - start), "u1")
        stretches.append(Stretch(np.pad(data, (lead, 0)) if lead else data, mapped))
        for member in members:
            member.words[0] = 1 + offset + lead + int(member.words[0]) - start
        offset += lead + len(data)
    return stretches


def _array_for(life: Lifecycle, arrays: list[StateArrays], reference: Reference) -> BorrowedArray:
    view = reference.words.tobytes()
    for borrowed in arrays:
        for lent in borrowed.get(reference.key, ()):
            if lent.view == view:
                return lent
    raise CheckpointError(
        f"{life.about()}: a handler has overwritten a Tensor in the field {reference.key[0]!r}"
    )


def check_fits(checkpoint: Checkpoint, definition: Definition, instances: int | None) -> None:
    name, (count, size) = checkpoint.name, checkpoint.state.shape
    if checkpoint.state_type != (wanted := _state_type(definition)):
        raise CheckpointError(
            f"{name} holds a state of {checkpoint.state_type}, and this actor's is {wanted}"
        )
    if checkpoint.layout != definition.state_format.layout:
        raise CheckpointError(
            f"{name} holds {checkpoint.layout or 'a plain state'}, and this actor has "
            f"{definition.state_format.layout or 'a plain state'}"
        )
    if instances not in (None, count):
        raise CheckpointError(f"{name} holds {count:,} instances, not {instances}")
    if size != (0 if definition.state is None else definition.state.itemsize):
        raise CheckpointError(f"{name} is damaged: {size:,} bytes are no {wanted}")


def unpack(checkpoint: Checkpoint, definition: Definition, pool: Pool) -> Contents:
    contents = Contents([(0, state := checkpoint.state.copy())], {})
    references = references_in(definition, state)
    _scatter(references, checkpoint.stretches, pool, contents.borrowed, checkpoint.name)
    return contents


def _scatter(
    references: Iterable[Reference],
    stretches: list[Stretch],
    pool: Pool,
    borrowed: StateArrays,
    name: str,
) -> None:
    """Undoes `_gather`. Each stretch gets a buffer of its own."""
    starts = [0, *itertools.accumulate(len(data) for data, _ in stretches)]
    buffers = [pool.array(data, "u1", mapped) for data, mapped in stretches]
    made: dict[tuple[bytes, DType], BorrowedArray] = {}
    for reference in references:
        if not reference.nbytes:
            reference.words[0] = 0
            continue
        offset, dtype = int(reference.words[0]) - 1, reference.tensor.dtype
        index = bisect.bisect_right(starts, offset) - 1
        at = offset - starts[index]
        if (
            not 0 <= index < len(buffers)
            or at + reference.nbytes > buffers[index].nbytes
            or at % dtype.alignment
        ):
            raise CheckpointError(f"{name} is damaged: a Tensor lies outside its memory")
        reference.words[0] = buffers[index]._address + at
        if (key := (reference.words.tobytes(), dtype)) not in made:
            part = buffers[index]._part(at, dtype, reference.shape)
            made[key] = BorrowedArray(part._view, dtype, False, part, part._storage)
        borrowed.setdefault(reference.key, []).append(made[key])
