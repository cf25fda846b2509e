"""Kernels on several machines, with Ray. docs/reference/cluster.md is the manual."""

import importlib.util as _util

if _util.find_spec("ray") is None:
    raise ModuleNotFoundError(
        "ringkernel.ray needs Ray: install the `ray` extra, as in pip install 'ringkernel[ray]'",
        name="ray",
    )

from ._kernel import Instance, Kernel
from ._runtime import Runtime

__all__ = ["Instance", "Kernel", "Runtime"]
