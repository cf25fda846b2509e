"""The checkpoint of a kernel from those of its shards, and the other way round."""

import dataclasses
import io

import numpy as np

from .._definitions.actor import Actor
from .._kernel.checkpoint_file import Checkpoint, Stretch, save
from .._kernel.checkpoints import references_in


def part_of(whole: Checkpoint, instances: range) -> Checkpoint:
    return dataclasses.replace(whole, state=whole.state[instances.start : instances.stop])


def joined(parts: list[Checkpoint], actor: Actor, handled: int) -> Checkpoint:
    states = [part.state.copy() for part in parts]
    stretches: list[Stretch] = []
    for part, state in zip(parts, states, strict=True):
        offset = sum(len(stretch.data) for stretch in stretches)
        for reference in references_in(actor._definition, state):
            if reference.nbytes:
                reference.words[0] += offset
        stretches += part.stretches
    state = np.concatenate(states)
    return dataclasses.replace(parts[0], handled=handled, state=state, stretches=stretches)


def as_file(checkpoint: Checkpoint) -> io.BytesIO:
    file = io.BytesIO()
    save(checkpoint, file)
    file.seek(0)
    return file
