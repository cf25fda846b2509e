"""Persistent CUDA kernels that Python calls in microseconds.

`compile` makes an actor of a NumPy class's object, a PyTorch module or an ONNX file, and `Actor`
makes one by hand. `Runtime.launch` gives its `Kernel`, whose `methods` send messages to it.
`Actor.save` writes an actor to one file, and `load` reads it.
"""

import pkgutil as _pkgutil
import typing as _typing

# In a checkout this folder hides the installed package, which has the compiled extension.
__path__ = _pkgutil.extend_path(__path__, __name__)

from . import _pickles, blas, nn, ops
from ._compiled import Compiled, CompiledObject, Conversion, compile
from ._compiler.nvrtc import compile_ptx
from ._core.effects import Emit, Outlet
from ._core.errors import (
    ActorFileError,
    BackendUnavailableError,
    CheckpointError,
    CompileError,
    DeviceFaultError,
    HandlerError,
    KernelTerminatedError,
    KernelTimeoutError,
    LaunchError,
    MessageError,
    QueueFullError,
    RingKernelError,
)
from ._core.types import Tensor, Vector
from ._definitions.actor import Actor
from ._definitions.builtins import RING_KERNEL_PTX_TEMPLATE
from ._definitions.handler import Handler
from ._definitions.job import Job, Phase
from ._definitions.launch_config import LaunchConfig
from ._definitions.stencil import Stencil
from ._device.buffers import Buffer, MemoryUsage
from ._device.cuda.driver import cuda_device_count, is_cuda_available
from ._device.modules import Module
from ._kernel.kernel import Instance, Kernel
from ._kernel.serving import Client, Server, connect
from ._kernel.status import Status
from ._kernel.timers import Periodic
from ._loading import load
from ._runtime.links import DeadLetter
from ._runtime.profile import Profile, Timer
from ._runtime.runtime import Runtime

_pickles.pin_names()

__version__ = "0.1.0"

__all__ = [
    "RING_KERNEL_PTX_TEMPLATE",
    "Actor",
    "ActorFileError",
    "BackendUnavailableError",
    "Buffer",
    "CheckpointError",
    "Client",
    "CompileError",
    "Compiled",
    "CompiledObject",
    "Conversion",
    "DeadLetter",
    "DeviceFaultError",
    "Emit",
    "Handler",
    "HandlerError",
    "Instance",
    "Job",
    "Kernel",
    "KernelTerminatedError",
    "KernelTimeoutError",
    "LaunchConfig",
    "LaunchError",
    "MemoryUsage",
    "MessageError",
    "Module",
    "Outlet",
    "Periodic",
    "Phase",
    "Profile",
    "QueueFullError",
    "RingKernelError",
    "Runtime",
    "Server",
    "Status",
    "Stencil",
    "Tensor",
    "Timer",
    "Vector",
    "blas",
    "compile",
    "compile_ptx",
    "connect",
    "cuda_device_count",
    "is_cuda_available",
    "load",
    "nn",
    "ops",
]

if not _typing.TYPE_CHECKING:  # A type checker would take every name for one of the module's.

    def __getattr__(name):
        message = f"module {__name__!r} has no attribute {name!r}"
        if name in ("prometheus", "ray"):
            message += f" until `import {__name__}.{name}`, which needs the `{name}` extra"
        raise AttributeError(message)
