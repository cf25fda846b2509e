"""GPU code for ordinary launches, loaded and launched by cuda.core.

What this adds is the company of resident kernels. CUDA loads a module, and each function in it, on
first use, and that waits for an idle GPU. So those first uses are made here, during a pause.
"""

import functools
import math
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._compiler.link import core, link, object_code
from ..._core.code import Binary, Code
from ..._core.errors import BackendUnavailableError, CompileError, LaunchError
from ..._definitions.launch_config import LaunchConfig
from ..image import Entry, Image
from ..queue import Queue
from ..resource_cache import Resource
from .context import CudaContext
from .driver import api, function_attribute
from .queue import CudaQueue

_CARRIERS = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}


class CudaImage(Image):
    def __init__(self, backend: CudaContext, parts: Sequence[Code | Binary], debug: bool) -> None:
        self._backend = backend
        binary = parts[0]
        if len(parts) > 1 or not isinstance(binary, Binary) or binary.kind in ("ptx", "object"):
            binary, self.log = link(
                parts, backend.device.architecture, debug=debug, acts_as=backend.device.acts_as
            )
        # cuda.core unloads the code with the last of these objects, which also needs an idle GPU.
        self._objects: dict[str | None, Any] = {None: object_code(binary)}
        spent = Resource(None, 0, len(binary.data), self._objects.clear)
        weakref.finalize(self, _shelve, backend, spent, os.getpid()).atexit = False
        with backend.loading():
            try:
                self._module = self._objects[None].get_module()
            except Exception as error:  # cuda.core does not export its error's type.
                said = f"{binary.name} cannot be loaded on {backend.device.name}: {error}"
                raise CompileError(said, str(error)) from None

    def function(self, name: str) -> Entry | None:
        with self._backend.loading():
            failed, function = api().cuModuleGetFunction(self._module, name.encode())
            if failed == api().CUresult.CUDA_ERROR_NOT_FOUND:
                return None
            self._objects[name] = self._objects[None].get_kernel(name)
            self._backend.make_room_for_stacks(function)
            room = self._backend.allow_all_shared(function)
            limits = function_attribute(function, "MAX_THREADS_PER_BLOCK"), room
            sizes = _parameter_sizes(self._objects[name])
        return Entry(sizes, functools.partial(self._start, name, *limits))

    def variable(self, name: str) -> tuple[int, int, bool] | None:
        with self._backend.loading():
            failed, address, size = api().cuModuleGetGlobal(self._module, name.encode())
        return None if failed else (int(address), size, True)

    def _start(
        self,
        name: str,
        threads: int,
        shared: int,
        queue: Queue,
        config: LaunchConfig,
        arguments: list[bytes],
    ) -> None:
        assert isinstance(queue, CudaQueue)
        if math.prod(config.block) > threads or config.shared_bytes > shared:
            raise LaunchError(
                f"a block of it can have {threads:,} threads and {shared:,} bytes of dynamic "
                f"shared memory, not {math.prod(config.block):,} and {config.shared_bytes:,}"
            )
        backend = self._backend
        shape = core().LaunchConfig(
            grid=config.grid, block=config.block, shmem_size=config.shared_bytes
        )
        values = [np.frombuffer(data, _CARRIERS[len(data)])[0] for data in arguments]
        with backend.driver():
            try:
                stream = core().Stream.from_handle(queue.stream)
                core().launch(stream, shape, self._objects[name], *values)
            except Exception as error:
                backend.is_done("cuStreamQuery", queue.stream)  # Raises if CUDA has faulted.
                raise LaunchError(str(error)) from None


def _parameter_sizes(kernel: Any) -> list[int]:
    try:
        return [parameter.size for parameter in kernel.arguments_info]
    except NotImplementedError:
        raise BackendUnavailableError(
            "a function's arguments are checked before it is launched, and only a driver for "
            "CUDA 12.4 or later can tell their sizes: update the NVIDIA driver"
        ) from None


def _shelve(backend: CudaContext, resource: Resource, process: int) -> None:
    if os.getpid() == process:
        backend.shelve(resource)
