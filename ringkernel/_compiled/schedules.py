"""Schedules graphs and writes their code, unless the compile cache has the result."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._compiler.cache import remembered
from .._core import progress
from .._core.paths import template
from .._core.uses import scan
from .._lowering.emit import Written, write
from .._lowering.graph import Node, in_order
from .._lowering.graph.loops import renumbered
from .._lowering.schedule import Boundary, Buffer, Room, schedule
from .._lowering.schedule.explain import explain


class Scheduled(NamedTuple):
    written: Written
    uses: int  # Those of its code, which takes long to search.
    blocks: int
    problems: dict[str, list[str]]  # By handler.
    is_spread: bool
    cycles: float  # Of the longest message.
    explanation: str


def scheduled(boundary: Boundary, room: Room, blocks: int | None) -> Scheduled:
    def build() -> bytes:
        with progress.step("scheduling"):
            return json.dumps(_work_out(boundary, room, blocks)).encode()

    written, *rest = json.loads(remembered(_key(boundary, room, blocks), build))
    return Scheduled(Written(*written), *rest)


def _work_out(boundary: Boundary, room: Room, blocks: int | None) -> Scheduled:
    result = schedule(boundary, room, blocks)
    homes, methods = {buffer.home for buffer in boundary.weights.values()}, result.methods
    written = write(result, has_weights=boundary.has_reset or "weights" in homes)
    return Scheduled(
        written,
        scan(written.code, ()).uses.value,
        result.blocks,
        {name: method.problems for name, method in methods.items()},
        any(method.plan.is_spread for method in methods.values()),
        float(max(method.cycles for method in methods.values())),
        explain(result),
    )


def _key(*given: object) -> str:
    """Of all that the scheduler is given. That has the weights' places, and not their values."""
    roots = dict[Node, int]()

    def plain(part: Any) -> Any:
        if isinstance(part, Node):
            return "node", roots.setdefault(part, len(roots))
        if isinstance(part, Buffer):
            return "buffer", plain(vars(part))
        if isinstance(part, Mapping):
            return plain(list(part.items()))
        return list(map(plain, part)) if isinstance(part, tuple | list) else part

    digest = hashlib.sha256(repr((_STAMP, plain(given))).encode())
    numbers = {node: number for number, node in enumerate(in_order(roots))}
    steps = sorted({node.detail for node in numbers if node.kind in ("step", "carried")})
    loops = {old: new for new, old in enumerate(steps)}
    lines: list[Any] = [[numbers[root] for root in roots]]
    for node in numbers:
        if (kind := node.kind) == "constant":
            digest.update(node.detail.tobytes())
        detail = None if kind == "constant" else renumbered(kind, node.detail, loops)
        inputs = [numbers[each] for each in node.inputs]
        lines.append((kind, inputs, node.shape, node.dtype.str, detail, node.where))
    digest.update(repr(lines).encode())
    return digest.hexdigest()


def _compiler_stamp() -> str:
    """Changes with the code that schedules and writes, and with the NumPy that folds constants."""
    package, digest = Path(__file__).parents[1], hashlib.sha256(Path(__file__).read_bytes())
    for folder in ("_core", *(f"_lowering/{x}" for x in ("emit", "graph", "passes", "schedule"))):
        for name in sorted(os.listdir(package / folder)):
            digest.update((package / folder / name).read_bytes() if name.endswith(".py") else b"")
    texts = (template(f"graph/{name}.cu.in").template for name in ("graph", "method"))
    return repr((digest.hexdigest(), *texts, np.__version__))


_STAMP = _compiler_stamp()  # Now, since an upgrade may replace the files while this code runs.
