"""`tinygraph check`: the backward pass of one learner, or of a whole class."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DESCRIPTION = """\
Check hand-written backward passes against the automatic gradients, and name the first
wrong line and its cause. Each file defines

    def backward_propagation(parameters, cache, X, Y):    # returns {"dW1": ..., "db1": ...}

WARNING: this RUNS THE CODE in the files, with your rights. Each file gets its own process
and a time limit, but that is no sandbox. Check files that you do not trust in a container
or a virtual machine.
"""
EPILOG = "Exit status: 0 if all files are right, 1 if any is not, 2 if none could be checked."
SUFFIXES = (".py", ".ipynb")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="check hand-written backward passes (runs the files' code)",
        description=DESCRIPTION,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="a .py or .ipynb file, or a folder of them")
    add("--layers", nargs="+", metavar="N", help="layer sizes, inputs first (default: 3,4,1)")
    add("--activations", nargs="+", metavar="NAME", help="one a layer (default: tanh,...,sigmoid)")
    add("--l2", type=float, default=0.0, metavar="LAMBDA", help="the L2 penalty (default: 0)")
    add("--function", default="backward_propagation", metavar="NAME", help="(default: %(default)s)")
    add("--hint", action="store_true", help="say where the mistake is, but not the right formula")
    add("--timeout", type=float, default=10, metavar="SECONDS", help="per file (default: 10)")
    add(
        "--jobs", type=int, default=min(os.cpu_count() or 1, 8), metavar="N", help="files at a time"
    )
    add("--json", action="store_true", help="print the results as JSON")
    add("--csv", nargs="?", const="-", metavar="OUT.csv", help="print them as CSV, or write them")
    parser.set_defaults(run=run, refuse=parser.error)


def run(args: argparse.Namespace) -> int:
    from ..network.model import Network
    from ..submissions.results import as_csv, as_json, as_text
    from ..submissions.running import Task, check_files

    layers, activations = _list(args.layers, args.files), _list(args.activations, args.files)
    # In `--csv ada.py`, the file is one to check, and must never be written over.
    if args.csv not in (None, "-") and not args.csv.lower().endswith(".csv"):
        args.files.append(args.csv)
        args.csv = "-"
    if args.json and args.csv == "-":
        args.refuse("--json and --csv cannot both print: write the CSV with --csv OUT.csv")
    if not (0 < args.timeout < 1e6 and args.jobs > 0):
        args.refuse("--timeout and --jobs must be positive")
    if not all(n.isdecimal() for n in layers):
        args.refuse(f"--layers takes whole numbers, such as 3,4,1, not {','.join(layers)}")
    if not layers and len(activations) not in (0, 2):
        args.refuse("give --layers too: the default network has two layers")
    try:
        net = Network([int(n) for n in layers] or [3, 4, 1], activations or None, l2=args.l2)
        paths = list(dict.fromkeys(path for name in args.files for path in _files(Path(name))))
    except (ValueError, MemoryError) as error:
        args.refuse(str(error))
    if not paths:
        args.refuse("there is no .py or .ipynb file to check")

    results = check_files(paths, Task(net, args.function, args.timeout, args.hint), args.jobs)
    text = (as_json if args.json else as_csv if args.csv == "-" else as_text)(results)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    if args.csv not in (None, "-"):
        try:  # without the BOM, Excel misreads names that are not ASCII
            Path(args.csv).write_text(as_csv(results) + "\n", encoding="utf-8-sig")
        except OSError as error:
            args.refuse(f"cannot write {args.csv}: {error.strerror}")
    statuses = {result.status for result in results}
    return 0 if statuses == {"ok"} else 2 if statuses == {"unusable"} else 1


def _list(words: list[str] | None, files: list[str]) -> list[str]:
    """`3,4,1` or `3 4 1`. Files that follow the list are handed back to `files`."""
    items: list[str] = []
    for word in words or ():
        if items and (
            word.lower().endswith(SUFFIXES) or (os.path.isdir(word) and not word.isdecimal())
        ):
            files.append(word)
        else:
            items += word.replace(",", " ").split()
    return items


def _files(path: Path) -> Iterator[Path]:
    if not os.path.exists(path):
        raise ValueError(f"there is no file or folder {path}")
    if not path.is_dir():
        yield path
        return
    for folder, folders, names in os.walk(path):
        # Copies and litter: .ipynb_checkpoints, .venv, __MACOSX, __pycache__, ._name.py
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith((".", "__")):
                yield Path(folder, name)
