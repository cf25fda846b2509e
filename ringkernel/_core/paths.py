"""Where the device code and the manual are: in the package, or beside it in a checkout."""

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


def page(name: str) -> Path:
    """Of the manual's reference, for an error to cite."""
    return _ROOT / "docs" / "reference" / f"{name}.md"
