"""Problem: one reason to refuse a model. All of them make one error."""

from collections.abc import Iterable
from typing import NamedTuple

from ...._core.errors import CompileError
from ...._core.paths import page
from .lines import shown


class Problem(NamedTuple):
    text: str
    line: str
    export_may_help: bool = False  # Libraries skip such Python while they are exported.


class RefusedError(Exception):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))

    def for_the_user(self, model: str) -> CompileError:
        lines: dict[str, list[str]] = {}
        for problem in self.problems:
            lines.setdefault(problem.text, []).append(problem.line)
        listed = [
            f"- {text.rstrip('.')}." + "".join(f"\n    {shown(line)}" for line in places if line)
            for text, places in lines.items()
        ]
        if any(text.endswith("` is not supported") for text in lines):
            listed.append(f"{page('model-ops')} lists the ops that are supported.")
        return CompileError("\n".join([f"{model} cannot be compiled:", *listed]))
