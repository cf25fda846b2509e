"""The routines of cuda_src/ops that the host can ask for."""

from typing import NamedTuple

import numpy as np

from .._core.types import DType, cpp_type
from .._native import WIRE, flash_workspace, gemm_workspace

THREADS = WIRE["kTileThreads"]
# What one routine keeps in static shared memory at the most, and what a worker does.
_OWN_STATIC_BYTES, STATIC_BYTES = 9 << 10, 20 << 10


class Routine(NamedTuple):
    tag: int  # Its place in ROUTINES.
    op: str  # The name of the function that needs it.
    code: str
    least_bytes: int  # Of workspace. The code asserts that this is enough.
    best_bytes: int
    together: int  # How many blocks a multiprocessor should have the registers for.
    stand_in: "Routine | None"  # What a worker runs in its place, for the same results.

    def room_in_a_launch(self, shared_bytes: int) -> int:
        """For its workspace. A routine that works on tiles keeps nothing else in shared memory."""
        return shared_bytes - (0 if self.least_bytes else _OWN_STATIC_BYTES)


ROUTINES: list[Routine] = []
_BY_KEY: dict[tuple[object, ...], Routine] = {}


def find(name: str, dtype: DType, *variant: object) -> Routine:
    return _BY_KEY[name, dtype.itemsize, *variant]


def _add(
    op: str,
    name: str,
    itemsize: int,
    *variant: object,
    workspace: tuple[int, int] = (0, 0),
    together: int = 4,
    stand_in: Routine | None = None,
) -> Routine:
    arguments = ["P", cpp_type(np.dtype(f"f{itemsize}")), *(str(v).lower() for v in variant)]
    code = f"{name}<{', '.join(arguments)}>"
    routine = Routine(len(ROUTINES), op, code, *workspace, together, stand_in)
    ROUTINES.append(_BY_KEY.setdefault((name, itemsize, *variant), routine))
    return routine


def _add_all(itemsize: int) -> None:
    for function in ("relu", "sigmoid", "gelu", "gelu_tanh"):
        _add(function.removesuffix("_tanh"), "unary", itemsize, function)
    for op, operation in (("add", "sum_t"), ("multiply", "product_t")):
        _add(op, "binary", itemsize, operation)
        _add(op, "with_number", itemsize, operation)
    for op in ("sum", "max"):
        _add(op, "reduce", itemsize, f"{op}_t")
    _add("softmax", "softmax", itemsize)
    _add("layer_norm", "norm", itemsize, True)
    _add("rms_norm", "norm", itemsize, False)
    _add("batch_norm", "channel_moments", itemsize)
    _add("batch_norm", "batch_norm", itemsize)
    _add("gemm", "gemm_plain", itemsize)
    small = _add("gemm", "gemm_tiled", itemsize, 64, workspace=gemm_workspace(64), together=2)
    large = gemm_workspace(128)
    _add("gemm", "gemm_tiled", itemsize, 128, workspace=large, together=2, stand_in=small)
    _add("attention", "attention", itemsize, together=2)
    _add("flash_attention_backward", "flash_dots", itemsize)
    for size in (64, 128):
        room = flash_workspace(size * itemsize, False)
        _add(
            "flash_attention",
            "flash_forward",
            itemsize,
            size,
            workspace=room,
            together=4 // itemsize,
        )
        op, room = "flash_attention_backward", flash_workspace(size * itemsize, True)
        for for_keys in (False, True):
            _add(op, "flash_backward", itemsize, size, for_keys, workspace=room, together=1)


def _add_blas(itemsize: int) -> None:
    for across in (False, True):
        _add("gemv", "gemv", itemsize, across, together=2)
    _add("ger", "ger", itemsize)


for _itemsize in (4, 2):
    _add_all(_itemsize)
for _itemsize in (4, 8):
    _add_blas(_itemsize)
