"""The command line. Exit status 0 is success, 1 is wrong gradients, 2 is bad usage or input."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from .. import __version__

# Each is a module with `add_parser(commands)`, which sets `run(args) -> int` as a default.
COMMANDS: tuple[str, ...] = ()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tinygraph", description="Print, draw and check the backward pass."
    )
    parser.add_argument("--version", action="version", version=f"tinygraph {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name in COMMANDS:
        __import__(f"{__name__}.{name}", fromlist=["add_parser"]).add_parser(commands)
    args = parser.parse_args(argv)
    return args.run(args)
