"""Resources kept for reuse. Freeing one waits for the GPU to be idle, so it is done seldom."""

import ctypes
import fcntl
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

MAX_SPARE_BYTES = 256 << 20
MAX_SPARES = 64

# Linux's own numbers. A Python built against an old glibc, as conda's is, has none of these names.
_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SEAL, _F_SEAL_SHRINK = 1033, 1, 2

_SHARED = mmap.MAP_SHARED | mmap.MAP_POPULATE
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


@dataclass(eq=False)
class Resource:
    key: Hashable  # Resources with the same key can stand in for each other; None for never.
    handle: int
    size: int
    free: Callable[[], None]
    mapping: mmap.mmap | None = None
    file: int | None = None  # That of the mapping, where it is kept open.
    reused: bool = False
    initial: Sequence[tuple[int, memoryview]] = ()  # The address and first value of each variable.

    @property
    def host_address(self) -> int:
        assert self.mapping is not None
        return int(np.frombuffer(self.mapping, "u1").ctypes.data)


class ResourceCache:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler or a finaliser may come in meanwhile.
        self._spares: list[Resource] = []

    def take(self, key: Hashable) -> Resource | None:
        with self._lock:
            for index, spare in enumerate(self._spares):
                if key is not None and spare.key == key:
                    spare.reused = True
                    return self._spares.pop(index)
        return None

    def put(self, resource: Resource) -> None:
        with self._lock:
            self._spares.append(resource)

    def is_overfull(self) -> bool:
        return len(self._spares) > MAX_SPARES or self.bytes() > MAX_SPARE_BYTES

    def bytes(self) -> int:
        with self._lock:
            return sum(spare.size for spare in self._spares)

    def __len__(self) -> int:
        return len(self._spares)

    def free_all(self) -> None:
        self._free(lambda _: True)

    def free_spent(self) -> None:
        """Frees what can never be used again."""
        self._free(lambda spare: spare.key is None)

    def _free(self, is_chosen: Callable[[Resource], bool]) -> None:
        with self._lock:
            chosen = [spare for spare in self._spares if is_chosen(spare)]
            for spare in chosen:
                self._spares.remove(spare)
        for spare in chosen:
            spare.free()


def check_host_has(size: int) -> None:
    if size > (total := os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE):
        raise MemoryError(f"{size:,} bytes were asked for, and the host has {total:,}")


def new_file(size: int) -> int:
    """Zeroed memory that another process could map too, and none can make shorter."""
    check_host_has(size)
    file: int = _libc.memfd_create(b"ringkernel", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if file < 0:
        raise OSError(error := ctypes.get_errno(), os.strerror(error))
    try:
        os.ftruncate(file, size)
        fcntl.fcntl(file, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_SEAL)
    except BaseException:
        os.close(file)
        raise
    return file


def map_file(file: int, size: int, *, forks: bool = False) -> mmap.mmap:
    """Takes the file over. Only with `forks` does a forked child get the pages."""
    try:
        mapping = mmap.mmap(file, size, flags=_SHARED)
    finally:
        os.close(file)
    if not forks:
        _mappings.add(mapping)
        mapping.madvise(mmap.MADV_DONTFORK)
    return mapping


def new_mapping(kind: str, size: int, file: int | None) -> tuple[mmap.mmap, int]:
    """The memory of a file, or else zeroed memory, and its address."""
    if file is not None or kind == "region":
        mapping = map_file(new_file(size) if file is None else file, size)
    else:  # A buffer forks, since a child may have inherited a NumPy view of it.
        check_host_has(size)
        mapping = mmap.mmap(-1, size, flags=_SHARED)
    return mapping, np.frombuffer(mapping, "u1").ctypes.data


def _never_unmap() -> None:
    """A forked child has the objects and not their pages. Its own memory may come to lie there."""
    for mapping in _mappings:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(mapping))


os.register_at_fork(after_in_child=_never_unmap)
