"""Where the device code is: inside the package when installed, beside it in a checkout."""

import functools
from pathlib import Path
from string import Template

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "cuda_src").is_dir() else _PACKAGE.parent

CUDA_SRC = _ROOT / "cuda_src"
PTX = _ROOT / "ptx"


@functools.cache
def template(name: str) -> Template:
    return Template((CUDA_SRC / name).read_text(encoding="utf-8"))
