"""The names that pickles know classes by. They stay, wherever the code moves.

A public class is pickled under its public name. The first release used its private modules' names,
so those still lead to the classes.
"""

import sys
import types

from . import nn, ops
from ._compiled import Compiled, CompiledObject, Conversion
from ._core.code import Binary, Code
from ._core.types import Tensor, Vector
from ._definitions.actor import Actor
from ._definitions.handler import Handler
from ._definitions.job import Job, Phase
from ._definitions.launch_config import LaunchConfig
from ._definitions.stencil import Stencil
from ._device.buffers import MemoryUsage
from ._kernel.state import PhaseTime
from ._kernel.status import Status
from ._runtime.links import DeadLetter

_OF_THE_FIRST_RELEASE: dict[str, list[type]] = {
    "_buffers": [MemoryUsage],
    "_code": [Binary, Code],
    "_definitions": [Actor, Handler],
    "_jobs": [Job, Phase],
    "_lanes": [DeadLetter],
    "_launch_config": [LaunchConfig],
    "_lifecycle": [Status],
    "_state": [PhaseTime],
    "_stencil": [Stencil],
    "_types": [Tensor, Vector],
}
_PRIVATE = (Binary, Code, PhaseTime)


def pin_names() -> None:
    for stem, classes in _OF_THE_FIRST_RELEASE.items():
        name = f"ringkernel.{stem}"
        module = sys.modules.setdefault(name, types.ModuleType(name))
        for kind in classes:
            setattr(module, kind.__name__, kind)
            kind.__module__ = name if kind in _PRIVATE else "ringkernel"
    Compiled.__module__ = CompiledObject.__module__ = Conversion.__module__ = "ringkernel"
    nn.Network.__module__, ops.Worker.__module__ = nn.__name__, ops.__name__
