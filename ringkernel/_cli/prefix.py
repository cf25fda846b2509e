"""Print the folder that has the C client's include/ and lib/, for pkg-config and CMake."""

import argparse
from pathlib import Path

from .. import _native

# In a checkout too, what is built lies beside the extension.
CLIENT = Path(_native.__file__).resolve().with_name("client")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pkg-config", action="store_true", help="print the folder for PKG_CONFIG_PATH instead"
    )


def run(arguments: argparse.Namespace) -> None:
    print(CLIENT / "lib" / "pkgconfig" if arguments.pkg_config else CLIENT)
