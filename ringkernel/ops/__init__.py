"""Ops on device arrays. Each function makes an `Op`, for a `Worker` or for `launch`."""

from ._attention import attention, flash_attention, flash_attention_backward
from ._elementwise import add, gelu, multiply, relu, sigmoid
from ._gemm import gemm
from ._launch import launch
from ._op import Op
from ._rows import batch_norm, layer_norm, max, rms_norm, softmax, sum
from ._worker import Worker

__all__ = [
    "Op",
    "Worker",
    "add",
    "attention",
    "batch_norm",
    "flash_attention",
    "flash_attention_backward",
    "gelu",
    "gemm",
    "launch",
    "layer_norm",
    "max",
    "multiply",
    "relu",
    "rms_norm",
    "sigmoid",
    "softmax",
    "sum",
]
