"""A classifier's labels. Those that are strings can only be picked, and passed on to an output."""

from typing import Any

import numpy as np
import onnx

from ....._core.code import require
from .... import graph as g
from ....graph import Node
from ..op import RULES, Op, rule
from ..values import NO_STRINGS, Classes, Labels

_RESHAPING = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def classes_of(op: Op) -> list[Any]:
    lists = [op.get(f"classlabels_{kind}") for kind in ("ints", "int64s", "strings")]
    given: list[list[Any]] = list(filter(None, lists))
    require(len(given) == 1, "it must have one list of class labels")
    return given[0]


def labels_at(op: Op, places: Node) -> Node | Labels:
    classes, places = classes_of(op), g.cast(places, g.INT64)
    if isinstance(classes[0], str):
        return Labels(places)
    if classes == list(range(len(classes))):
        return places
    return g.gather(op.table("labels", np.array(classes, g.INT64)), g.cast(places, g.INT32))


def with_labels(op: Op, first: Any, *others: Any) -> Labels:
    """Any op that is given strings."""
    require(not any(isinstance(each, Classes | Labels) for each in others), NO_STRINGS)
    if isinstance(first, Classes):
        picks = op.name in ("ArrayFeatureExtractor", "Gather")
        require(picks and len(first.shape) == 1, NO_STRINGS)
        return Labels(RULES[op.name](op, g.iota(first.shape[0], g.INT64), *others))
    if op.name == "Cast" and op["to"] == onnx.TensorProto.STRING:
        return Labels(first.places)
    require(op.name in _RESHAPING, f"{NO_STRINGS}, but for labels that go to an output")
    return Labels(RULES[op.name](op, first.places, *others))


@rule("ZipMap")
def _zip_map(op: Op, scores: Node) -> Node:
    """A reply has no maps, so the scores stay in the order of the classes."""
    if not op.attributes:  # So skl2onnx writes it for a forest with several outputs.
        return scores
    count = len(classes_of(op))
    require(
        scores.ndim in (1, 2) and scores.shape[-1] == count,
        f"it has {count} labels for scores of shape {list(scores.shape)}",
    )
    return g.reshape(scores, (scores.size // count, count))
