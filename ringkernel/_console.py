"""Prints what a kernel's bodies print. cuda_src/ringkernel/console.cuh has the format."""

import contextlib
import functools
import re
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ._buffers import Pool
from ._plan import CONSOLE_SLOT_BYTES, CONSOLE_SLOTS

LOOK_SECONDS = 0.005

_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(\.\*|\.\d*)?(hh|h|ll|l|z|t|j|L|)([diouxXcspfFeEgGaA%])"
)
_BITS = {"hh": 8, "h": 16, "": 32}


class Console:
    def __init__(self, name: str, pool: Pool, address: int) -> None:
        """`address` is that of the kernel's rk::Console. It prints for as long as it is kept."""
        self._name, self._lock = name, threading.RLock()
        self._ring = pool.scratch.zeros((1 + CONSOLE_SLOTS, CONSOLE_SLOT_BYTES // 8), "u8", True)
        self._slots = np.asarray(self._ring)
        self._dropped = 0
        pool.backend.write(address, np.array([self._ring._address], "u8"))
        watch = functools.partial(_watch, weakref.ref(self))
        threading.Thread(target=watch, name=f"ringkernel {name} console", daemon=True).start()

    def flush(self) -> None:
        with self._lock:
            counts, texts = self._slots[0], []
            for read in range(int(counts[0]), int(counts[0]) + CONSOLE_SLOTS):
                if (slot := self._slots[1 + read % CONSOLE_SLOTS])[0] != read + 1:
                    break
                texts.append(render(slot[2:].tobytes()[: int(slot[1])]))
                counts[0] = read + 1
            if (dropped := int(counts[1]) - self._dropped) > 0:
                texts.append(
                    f"[kernel {self._name!r} printed too fast; calls dropped: {dropped}]\n"
                )
                self._dropped += dropped
            if texts:
                with contextlib.suppress(OSError, ValueError):  # Nobody is listening.
                    print("".join(texts), end="", flush=True)


def _watch(reference: Callable[[], Console | None]) -> None:
    while console := reference():
        console.flush()
        del console
        time.sleep(LOOK_SECONDS)


def _arguments(data: bytes) -> Iterator[Any]:
    while data:
        if data[:1] == b"s":
            text, _, data = data[1:].partition(b"\0")
            yield text.decode(errors="replace")
        elif len(data) < 9:
            return
        else:
            yield struct.unpack_from(chr(data[0]), data, 1)[0]
            data = data[9:]


def render(data: bytes) -> str:
    """As C would print it. A conversion whose argument is missing or unfit stays as it is."""
    arguments = _arguments(data)

    def convert(found: re.Match[str]) -> str:
        flags, width, precision, size, kind = found.groups("")
        if kind == "%":
            return "%"
        try:
            width = str(next(arguments)) if width == "*" else width
            precision = f".{next(arguments)}" if precision == ".*" else precision
            value = next(arguments)
            if kind in "diouxXcp":
                bits = {"c": 8, "p": 64}.get(kind) or _BITS.get(size, 64)
                half = (kind in "di") << (bits - 1)
                value = ((value + half) & (1 << bits) - 1) - half
            if kind in "paA":
                kind, precision, value = "s", "", hex(value) if kind == "p" else value.hex()
            return str(f"%{flags}{width}{precision}{kind}" % value)
        except (AttributeError, OverflowError, StopIteration, TypeError, ValueError):
            return found[0]

    text = _CONVERSION.sub(convert, next(arguments))
    return text + "[cut short]\n" * (len(data) >= CONSOLE_SLOT_BYTES - 16)
