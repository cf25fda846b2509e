"""A hand-written actor as the data of its file: its constructor's arguments, with no path."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.code import Binary, Code
from .._core.errors import ActorFileError
from .._core.includes import follow_macros
from .._core.options import include_dirs, without_include_dirs
from .._core.paths import CUDA_SRC
from .built_in_handlers import BUILT_IN_HANDLERS
from .definition import Definition
from .handler import Handler
from .job import Job, Phase


def to_data(definition: Definition) -> dict[str, Any]:
    linked = [part for part in definition.link if isinstance(part, Code)]
    refuse_own_files(definition, [*definition.pieces(), *linked])
    return {
        "handlers": {name: _handler_to_data(name, each) for name, each in definition.handlers},
        "state": definition.state,
        "emits": dict(definition.emits),
        "sends": dict(definition.sends),
        "preamble": [code.text for code in definition.preamble],
        "shared": definition.shared,
        "local": definition.local,
        "resume": _body_to_data(definition.resume),
        "suspend": _body_to_data(definition.suspend),
        "defines": dict(definition.defines),
        "options": without_include_dirs(definition.options),
        "link": [
            np.frombuffer(part.data, "u1") if isinstance(part, Binary) else part.text
            for part in definition.link
        ],
    }


def arguments_in(data: dict[str, Any]) -> dict[str, Any]:
    """Those of Actor."""
    plain = ("state", "emits", "sends", "shared", "local", "defines", "options")
    return {name: data[name] for name in plain} | {
        "handlers": {name: _handler(each) for name, each in data["handlers"].items()},
        "preamble": [code_of(text) for text in data["preamble"]],
        "resume": _body(data["resume"]),
        "suspend": _body(data["suspend"]),
        "link": [part if isinstance(part, str) else part.tobytes() for part in data["link"]],
    }


def code_of(text: object, is_translated: bool = False) -> Any:
    if not isinstance(text, str):
        raise TypeError(f"code is text, not {type(text).__name__}")
    return Code(text, is_translated=is_translated)


def refuse_own_files(definition: Definition, pieces: Sequence[Code]) -> None:
    """A body that was given as a Path has been read. A header is read only when it compiles."""
    text = "\n".join([*definition.directives(), *(code.text for code in pieces)])
    beside = [code.path.parent for code in pieces if code.path]
    folders = (*beside, *definition.include_dirs, *include_dirs(definition.options), Path())
    headers, unknown = follow_macros(text, folders)
    if unknown:
        raise _depends_on([f"whichever header the macro {min(unknown)} names"])
    if headers.users or not headers.is_readable:
        raise _depends_on(map(str, headers.users or ["a header that cannot be read"]))


def _depends_on(files: Iterable[str]) -> ActorFileError:
    return ActorFileError(
        f"this actor cannot be saved, because it includes {', '.join(files)}: give that in "
        "`preamble` instead, as a Path, and its text is saved with the actor"
    )


def _body_to_data(code: Code | None) -> dict[str, Any] | None:
    return None if code is None else {"code": code.text, "translated": code.is_translated}


def _body(data: dict[str, Any] | None) -> Any:
    return None if data is None else code_of(data["code"], bool(data["translated"]))


def _handler_to_data(name: str, handler: Handler) -> dict[str, Any]:
    for known, built_in in BUILT_IN_HANDLERS.items():
        if handler == built_in:
            return {"built_in": known}
    path = handler._body.path
    if (path and path.is_relative_to(CUDA_SRC)) or handler.body.startswith("rk::graph::"):
        raise ActorFileError(
            f"this actor cannot be saved, because its handler {name!r} was taken from one that the "
            "library made: save that actor itself"
        )
    types = {"request": handler._request, "reply": handler._reply}
    if isinstance(handler, Job):
        return types | {"phases": {key: _phase_to_data(each) for key, each in handler._phases}}
    return types | {
        "body": _body_to_data(handler._body),
        "scope": handler.scope,
        "concurrent": handler.concurrent,
        "sends": dict(handler.sends),
    }


def _phase_to_data(phase: Phase) -> dict[str, Any]:
    return {
        "body": phase._body.text,
        "reduces": {name: [operation, dtype] for name, operation, dtype in phase._reduces},
        "until": phase._until and phase._until.text,
        "repeat_from": phase._repeat_from,
    }


def _handler(data: dict[str, Any]) -> Handler:
    if "built_in" in data:
        return BUILT_IN_HANDLERS[data["built_in"]]
    if "phases" in data:
        return Job(**data | {"phases": {key: _phase(x) for key, x in data["phases"].items()}})
    return Handler(**data | {"body": _body(data["body"])})


def _phase(data: dict[str, Any]) -> Phase:
    until: Any = None if data["until"] is None else code_of(data["until"])
    body, reduces = code_of(data["body"]), data["reduces"]
    return Phase(body, reduces=reduces, until=until, repeat_from=data["repeat_from"])
