"""The `ringkernel` command."""

import argparse
import json
import sys
from collections.abc import Sequence

from .._core.errors import RingKernelError
from . import doctor, ping


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def _rate(text: str) -> float:
    if not 1e-3 <= float(text) <= 1e9:
        raise argparse.ArgumentTypeError(f"must be from 0.001 to 1e9 a second, not {text!r}")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ringkernel", description="Persistent CUDA kernels.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in (("doctor", doctor), ("ping", ping)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(module=module)
        command.add_argument("--backend", choices=["auto", "cuda", "cpu"])
        command.add_argument("--device", type=int, default=0)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        if module is ping:
            command.add_argument("--mode", choices=["auto", "persistent", "event"], default="auto")
            command.add_argument("--count", type=_positive, default=10_000, help="round trips")
            command.add_argument("--size", type=_positive, default=64, help="bytes each way")
            command.add_argument(
                "--rate", type=_rate, help="round trips a second, each timed from when it is due"
            )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        report = arguments.module.run(arguments)
    except (RingKernelError, ValueError) as error:
        if arguments.json:
            print(json.dumps({"ok": False, "error": str(error)}))
        print(f"ringkernel: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(json.dumps(report, indent=2) if arguments.json else arguments.module.describe(report))
    return 0 if report["ok"] else 1
