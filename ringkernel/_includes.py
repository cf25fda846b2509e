"""Finds the headers that code includes, without running the preprocessor."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_INCLUDE = re.compile(rb'(?:#\s*include\b|__has_include\s*\()\s*(?:["<]([^">\n]+)[">])?')


class Headers(NamedTuple):
    contents: dict[Path, bytes]
    is_complete: bool  # False if a macro names one, or one cannot be read.


def find_headers(text: str, folders: Sequence[Path]) -> Headers:
    """Every file that could be meant, at any depth and under any #if."""
    contents: dict[Path, bytes] = {}
    pending: list[tuple[bytes, tuple[Path, ...]]] = [(text.encode(), ())]
    is_complete = True
    while pending:
        including, beside = pending.pop()
        for name in _INCLUDE.findall(including):
            if not name:
                is_complete = False
                continue
            # A root stands for no folder.
            for folder in (*beside, *folders, Path("/")):
                path = (folder / os.fsdecode(name)).resolve()
                try:
                    if path not in contents and path.is_file():
                        contents[path] = path.read_bytes()
                        pending.append((contents[path], (path.parent,)))
                except OSError:
                    is_complete = False
    return Headers(contents, is_complete)
