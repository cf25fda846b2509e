"""Prints what a kernel's bodies print. cuda_src/ringkernel/wire/console.h has the format."""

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

from .._core.layouts import pack
from .._device.buffers import Pool
from .._native import LAYOUTS

LOOK_SECONDS = 0.005

_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(\.\*|\.\d*)?(hh|h|ll|l|z|t|j|L|)([diouxXcspfFeEgGaA%])"
)
_BITS = {"hh": 8, "h": 16, "": 32}


class Console:
    def __init__(self, name: str, pool: Pool, address: int) -> None:
        """`address` is that of the kernel's wire::Console. It prints for as long as it is kept."""
        self._name, self._lock = name, threading.RLock()
        self._memory = pool.scratch.zeros(LAYOUTS["ConsoleRing"].itemsize, "u1", True)
        self._ring = np.asarray(self._memory).view(LAYOUTS["ConsoleRing"])[0]
        self._dropped = 0
        pool.backend.write(
            address, pack("Console", ring=self._memory._address, claimed=0, dropped=0)
        )
        watch = functools.partial(_watch, weakref.ref(self))
        threading.Thread(target=watch, name=f"ringkernel {name} console", daemon=True).start()

    def flush(self) -> None:
        with self._lock:
            ring, texts = self._ring, []
            slots, first = ring["slots"], int(ring["read"])
            for read in range(first, first + len(slots)):
                if (slot := slots[read % len(slots)])["number"] != read + 1:
                    break
                texts.append(render(slot["text"][: slot["length"]].tobytes()))
                ring["read"] = read + 1
            if (dropped := int(ring["dropped"]) - self._dropped) > 0:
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
    return text + "[cut short]\n" * (len(data) >= LAYOUTS["ConsoleSlot"]["text"].itemsize)
