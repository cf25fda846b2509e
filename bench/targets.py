"""Whether a figure meets its target."""

import math
from typing import Any

judged: list[dict[str, Any]] = []  # By this process, for its file of results.


def verdict(what: str, value: float, *, at_least: float = 0, at_most: float = math.inf) -> float:
    limit = f"at least {at_least}" if at_least else f"at most {at_most}"
    target = {
        "what": what,
        "value": value,
        "limit": limit,
        "met": bool(at_least <= value <= at_most),
    }
    judged.append(target)
    print(line_for(target))
    return value


def line_for(target: dict[str, Any]) -> str:
    outcome = "met" if target["met"] else "MISSED"
    return f"{outcome:6} {target['what']}: {target['value']:.4g} ({target['limit']})"
