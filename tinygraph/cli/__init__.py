"""The command line. Exit status 0 is success, 1 is wrong gradients, 2 is bad usage or input."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
from collections.abc import Sequence

from .. import __version__


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tinygraph", description="Print, draw and check the backward pass."
    )
    parser.add_argument("--version", action="version", version=f"tinygraph {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    # Each module here is a command, whose `add_parser` sets `run(args) -> int` as a default.
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}").add_parser(commands)
    args = parser.parse_args(argv)
    return args.run(args)
