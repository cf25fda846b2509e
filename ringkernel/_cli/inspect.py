"""Show the handlers and types of an actor's file, and its schedule on this machine."""

import argparse
import textwrap
import warnings
from typing import Any

from .._compiler.plan import plan_launch
from .._core.errors import LaunchError
from .._device.select import select_backend
from .._loading import load
from . import options, summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    options.add_device(parser)
    options.add_blocks(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    actor = load(arguments.file)
    with warnings.catch_warnings(action="ignore"):  # The report names the device.
        backend = select_backend(arguments.backend, arguments.device)
    report = summary.of(actor, arguments.file) | {"device": backend.describe()["name"]}
    try:
        plan = plan_launch(actor, limits=backend.limits, blocks=arguments.blocks)
    except LaunchError as error:
        return report | {"blocks": None, "threads": None, "schedule": str(error)}
    return report | {
        "blocks": plan.blocks,
        "threads": plan.threads,
        "schedule": plan.definition.explanation,
    }


def describe(report: dict[str, Any]) -> str:
    blocks = report["blocks"]
    shape = blocks and f"{blocks} block{'s' * (blocks > 1)} of {report['threads']} threads"
    return (
        f"{summary.describe(report)}\n"
        f"Schedule on {report['device']}: {shape or 'it cannot be launched as it is'}\n"
        + textwrap.indent(report["schedule"], "  ")
    ).rstrip()
