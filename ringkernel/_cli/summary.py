"""What an actor's file holds, as a report."""

import math
import textwrap
from pathlib import Path
from typing import Any

from .._core.signature import in_full
from .._core.types import describe_or_none, fields_of, tensor_of
from .._definitions.actor import Actor
from .._definitions.handler import Handler

_WIDTH = 100


def of(actor: Actor[Any], file: Path) -> dict[str, Any]:
    definition, weights = actor._definition, getattr(actor, "weights", {})
    state = [] if definition.state is None else fields_of(definition.state)
    conversion = getattr(actor, "conversion", None)
    return {
        "ok": True,
        "file": str(file),
        "bytes": file.stat().st_size,
        "kind": actor._KIND,
        "handlers": {name: _of_handler(handler) for name, handler in definition.handlers},
        # The library packs the weights into a Tensor of the state.
        "state": {
            name: describe_or_none(dtype)
            for name, dtype, _ in state
            if not (hasattr(actor, "weights") and tensor_of(dtype))
        },
        "emits": {name: describe_or_none(dtype) for name, dtype in definition.emits},
        "sends": {name: describe_or_none(dtype) for name, dtype in definition.sends},
        "weights": {name: list(shape) for name, shape in weights.items()},
        "conversion": conversion and str(conversion),
    }


def _of_handler(handler: Handler) -> dict[str, Any]:
    signature = handler._signature
    return {
        "request": describe_or_none(handler._request),
        "reply": describe_or_none(handler._reply),
        "parameters": signature and [name for name, _ in signature.parameters],
        "defaults": defaults_of(handler),
    }


def defaults_of(handler: Handler) -> dict[str, str]:
    defaults = handler._signature.defaults if handler._signature else ()
    return {name: textwrap.shorten(in_full(x), 60, placeholder=" ...") for name, x in defaults}


def describe(report: dict[str, Any]) -> str:
    weights = report["weights"]
    count = sum(map(math.prod, weights.values()))
    sections = {
        "Handlers": [_call_of(name, handler) for name, handler in report["handlers"].items()],
        **{
            title: [f"{name}: {dtype}" for name, dtype in report[title.lower()].items()]
            for title in ("State", "Emits", "Sends")
        },
        "Weights": [f"{count:,} in {len(weights):,} array{'s' * (len(weights) > 1)}"] * bool(count)
        + [report["conversion"]] * bool(report["conversion"]),
    }
    lines = [f"{report['file']}: {report['kind']}, {report['bytes']:,} bytes"]
    for title, rows in sections.items():
        lines += [title] * bool(rows)
        lines += [
            textwrap.fill(row, _WIDTH, initial_indent="  ", subsequent_indent=" " * 6)
            for row in rows
        ]
    return "\n".join(lines)


def _call_of(name: str, handler: dict[str, Any]) -> str:
    defaults, types = handler["defaults"], f"{handler['request']} -> {handler['reply']}"
    if not handler["parameters"]:
        return f"{name}: {types}"
    parameters = (f"{x}={defaults[x]}" if x in defaults else x for x in handler["parameters"])
    return f"{name}({', '.join(parameters)}): {types}"
