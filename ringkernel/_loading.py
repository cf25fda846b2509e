"""`rk.load`."""

import os
from typing import Any

from ._compiled import Compiled, CompiledObject
from ._core import actor_file
from ._definitions.actor import Actor
from ._definitions.stencil import Stencil
from .nn import Network
from .ops import Worker

_CLASSES: tuple[type[Actor[Any]], ...] = Actor, Compiled, CompiledObject, Network, Stencil, Worker
_KINDS = {each._KIND: each for each in _CLASSES}


def load(path: str | os.PathLike[str]) -> Actor[Any]:
    """The actor that `Actor.save` wrote. The file holds code, so load only what you trust."""
    return load_with_digest(path)[0]


def load_with_digest(path: str | os.PathLike[str]) -> tuple[Actor[Any], str]:
    """The SHA-256 is of the very bytes that were loaded, whatever is at `path` by now."""
    with actor_file.reading(path) as (description, sha256):
        return _KINDS[description["kind"]]._from_file(description["actor"]), sha256
