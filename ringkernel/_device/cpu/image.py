"""CUDA C++ for ordinary launches on the CPU backend. Blocks run one after another."""

import _thread
import ctypes
import dataclasses
import functools
import itertools
import math
import re
import threading
import time
import weakref
from collections.abc import Sequence

import numpy as np

from ... import _native
from ..._compiler import elf, host
from ..._compiler.generate import Unit
from ..._core.code import Binary, Code
from ..._core.deadline import Deadline
from ..._core.errors import CompileError, DeviceFaultError, LaunchError
from ..._core.layouts import pack
from ..._core.types import round_up
from ..._definitions.launch_config import LaunchConfig
from ..._native import WIRE
from ..image import Entry, Image
from ..queue import Queue
from . import loader

# A host compiler has no way to say this.
_DYNAMIC_SHARED = re.compile(
    r"extern\s+(?:__align__\s*\([^()]*\)\s*)?__shared__\s+(?:__align__\s*\([^()]*\)\s*)?"
    r"([^;\[]+?)\s*\b(\w+)\s*\[\s*\]\s*;"
)


class CpuImage(Image):
    def __init__(self, parts: Sequence[Code | Binary]) -> None:
        self._units = [_ordinary(unit) for unit in host.units_of(parts)]
        image = host.compile_library(*self._units, exports_all=True)
        self._symbols = {symbol.name: symbol for symbol in elf.symbols(image)}
        self._library = self._open(image)

    def _open(self, image: bytes) -> ctypes.CDLL:
        library, resource = loader.open_library(image)
        weakref.finalize(self, resource.free).atexit = False
        return library

    def _find(self, name: str, *, is_function: bool) -> elf.Symbol | None:
        symbol = self._symbols.get(name)
        found = symbol and symbol.is_function == is_function and hasattr(self._library, name)
        return symbol if found else None

    def variable(self, name: str) -> tuple[int, int, bool] | None:
        symbol = self._find(name, is_function=False)
        if not symbol:
            return None
        return (
            loader.address_of(self._library, name),
            symbol.size,
            symbol.section in (".data", ".bss"),
        )

    def function(self, name: str) -> Entry | None:
        if not self._find(name, is_function=True):
            return None
        # Only a compiler knows the parameters. The second library is used for nothing else.
        for index, unit in enumerate(self._units):
            units = list(self._units)
            units[index] = dataclasses.replace(unit, text=f"{unit.text}RK_DESCRIBE({name})\n")
            try:
                described = self._open(host.compile_library(*units))
            except CompileError:
                continue
            described.rk_sizes.restype = ctypes.POINTER(ctypes.c_uint)
            sizes = list(itertools.takewhile(bool, described.rk_sizes()))
            return Entry(sizes, functools.partial(self._start, name, described))
        return None

    def _start(
        self,
        name: str,
        described: ctypes.CDLL,
        queue: Queue,
        config: LaunchConfig,
        arguments: list[bytes],
    ) -> None:
        assert isinstance(queue, CpuQueue)
        loader.check_shared(config.shared_bytes)
        if (blocks := math.prod(config.grid)) >= 2**32:
            raise LaunchError(f"the CPU backend cannot run {blocks:,} blocks")
        slots = np.array(arguments, f"S{WIRE['Call.kArgumentBytes']}")
        call = pack(
            "Call",
            grid=config.grid,
            block=config.block,
            invoke=loader.address_of(described, "rk_invoke"),
            function=loader.address_of(self._library, name),
            arguments=slots.ctypes.data,
        )
        shape = blocks, round_up(math.prod(config.block), 32), config.shared_bytes
        queue.kept.append(slots)
        queue.launch(loader.address_of(self._library, "rk_enter"), shape, call.tobytes())


class CpuQueue(Queue):
    def __init__(self) -> None:
        self._finished = threading.Event()  # For the latest launch.
        self._finished.set()
        self._fault = 0
        self.kept: list[object] = []  # What its launches' parameters point at.

    def start_timing(self) -> None:
        self.seconds = 0.0

    def launch(self, routine: int, shape: tuple[int, int, int], parameter: bytes) -> None:
        earlier, finished = self._finished, threading.Event()
        copy = ctypes.create_string_buffer(parameter)

        def run() -> None:
            earlier.wait()
            at, seed = ctypes.addressof(copy), loader.seed()
            began = time.perf_counter()
            self._fault = self._fault or _native.cpu_launch(routine, shape, at, seed)
            if self.seconds is not None:
                self.seconds += time.perf_counter() - began
            finished.set()

        # Unlike Thread.start, this leaves no gap for Ctrl-C between the record and the launch.
        self._finished = finished
        _thread.start_new_thread(run, ())

    def wait(self, deadline: Deadline) -> bool:
        if not deadline.poll(lambda: self._finished.wait(deadline.remaining(0.05))):
            return False
        if self._fault:
            raise DeviceFaultError(loader.explain_fault(self._fault))
        return True


def _ordinary(unit: Unit) -> Unit:
    text = _DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)::rk::dynamic_shared();", unit.text)
    return dataclasses.replace(unit, text=f"#define RK_ORDINARY\n{text}")
