"""Lowers an ONNX model to a Program. walk.py visits its nodes, and rules/ lowers each op."""

from .model import lower
from .schemas import supported_ops

__all__ = ["lower", "supported_ops"]
