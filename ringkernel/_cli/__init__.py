"""The `ringkernel` command. Each of its commands is a module with `add_arguments` and `run`.

One that has `describe` gives a report, which is printed as text or as JSON.
"""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .. import __version__
from .._core import progress
from .._core.errors import RingKernelError
from . import compile, doctor, header, inspect, ping, prefix, serve
from .ticker import Ticker


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ringkernel", description="Persistent CUDA kernels.")
    parser.add_argument("--version", action="version", version=f"ringkernel {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (doctor, compile, inspect, ping, serve, header, prefix):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(module=module, json=False)
        module.add_arguments(command)
        if hasattr(module, "describe"):
            command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`. Python would try again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status


def _run(arguments: argparse.Namespace) -> int:
    try:
        with progress.watched_by(Ticker(sys.stderr).step), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            report = arguments.module.run(arguments)
    except BrokenPipeError:
        raise
    except (ImportError, MemoryError, OSError, RingKernelError, ValueError) as error:
        if arguments.json:
            print(json.dumps({"ok": False, "error": _reason(error)}))
        print(f"ringkernel: {_reason(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    if report is None:
        return 0
    print(json.dumps(report, indent=2) if arguments.json else arguments.module.describe(report))
    return 0 if report["ok"] else 1


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return "\n".join([str(error) or type(error).__name__, *getattr(error, "__notes__", ())])


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"ringkernel: warning: {message}", file=sys.stderr)
