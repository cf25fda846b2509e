"""What a 64-bit ELF file, such as a cubin, says about itself."""

import re
import struct
from typing import NamedTuple

_SYMBOL_TABLE = 2  # SHT_SYMTAB
_FUNCTION = 2  # STT_FUNC
_WRITABLE = (".nv.global", ".nv.global.init")
# NVRTC gives storage to every constant: ringkernel's, CUDA's own, and string literals.
_CONSTANT = re.compile(
    r"\.|\$str|__unnamed_|__cudart_|_ZN(\d+_INTERNAL_\w+?_cu_[0-9a-f]{8})?"
    r"(2rk|\d+rk_|4cuda|18cooperative_groups|\d+__nv_)"
)


class Symbol(NamedTuple):
    name: str
    section: str
    size: int
    is_function: bool


def symbols(image: bytes) -> list[Symbol]:
    """Those that the file defines."""
    (table,) = struct.unpack_from("<Q", image, 0x28)
    stride, count, section_names = struct.unpack_from("<HHH", image, 0x3A)
    sections = [struct.unpack_from("<II16xQQI", image, table + i * stride) for i in range(count)]

    def text(section: int, offset: int) -> str:
        start = sections[section][2] + offset
        return image[start : image.index(0, start)].decode(errors="replace")

    return [
        Symbol(text(names, name), text(section_names, sections[home][0]), n, info % 16 == _FUNCTION)
        for _, kind, start, size, names in sections
        if kind == _SYMBOL_TABLE
        for name, info, home, n in struct.iter_unpack("<IBxH8xQ", image[start : start + size])
        if 0 < home < count
    ]


def own_variables(cubin: bytes) -> list[Symbol]:
    """What may be __device__ or static variables of the user's code."""
    return [s for s in symbols(cubin) if s.section in _WRITABLE and not _CONSTANT.match(s.name)]
