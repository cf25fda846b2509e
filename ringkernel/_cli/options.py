"""The options that several commands have."""

import argparse
from pathlib import Path


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def add_file(parser: argparse.ArgumentParser, *, is_optional: bool = False) -> None:
    parser.add_argument(
        "file",
        type=Path,
        nargs="?" if is_optional else None,
        help="an actor, as `ringkernel compile` or `Actor.save` wrote it",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=["auto", "cuda", "cpu"])
    parser.add_argument("--device", type=int, default=0, help="the GPU's number")


def add_blocks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--blocks", type=positive, help="how many blocks the kernel takes")
