"""A script or a notebook as a list of top-level statements. Nothing is run here."""

from __future__ import annotations

import ast
import json
import linecache
import re
import textwrap
import warnings
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 50_000_000  # of a notebook, which also holds its plots
MAX_CODE_BYTES = 1_000_000  # of a script, or of a notebook's code cells together
MAX_LINES = 20_000  # likewise
MAX_DEPTH = 200  # of expressions and blocks within each other
MAX_RETRIES = 100  # of parsing a script or a cell, each after removing magic

# What only IPython understands: `%time`, `!ls`, `files = !ls`, `np.sum?`, `pip install x`.
MAGIC = re.compile(r"\s*+(?:[%!?]|[\w, ]+=\s*[%!]|[\w.]+\?+\s*$|(?:pip|conda|cd|ls)\s+[^\s=(])")
SURELY_MAGIC = re.compile(r"[%!][A-Za-z]")  # at the very start of a line
DEFINES = re.compile(r"^[ \t]*(?:def|class) +(\w+)|^(\w+) *=(?!=)", re.MULTILINE)


class Unusable(Exception):
    """The file cannot be checked at all. The message says why."""


class Statement(NamedTuple):
    node: ast.stmt
    origin: str  # the file name that its code carries: "<submission>" or "<cell 3>"


class BrokenCell(NamedTuple):
    """A cell with a syntax error. As in Jupyter, it does no harm unless it is needed."""

    error: SyntaxError
    names: set[str]  # what it seems meant to define


def read(path: Path) -> list[Statement | BrokenCell]:
    """The statements of `path`, in order. Raises Unusable, or for a script SyntaxError."""
    notebook = path.suffix.lower() == ".ipynb"
    text = _text(path, MAX_FILE_BYTES if notebook else MAX_CODE_BYTES)
    cells = _code_cells(text) if notebook else {0: text}
    if sum(source.count("\n") + 1 for source in cells.values()) > MAX_LINES:
        raise Unusable(f"its code is longer than the limit of {MAX_LINES:,} lines")
    if not notebook:
        return list(_parse(text, "<submission>"))
    items: list[Statement | BrokenCell] = []
    for number, source in cells.items():
        try:
            items += _parse(textwrap.dedent(source), f"<cell {number}>")
        except SyntaxError as error:
            items.append(BrokenCell(error, {a or b for a, b in DEFINES.findall(source)}))
    return items


def _text(path: Path, limit: int) -> str:
    try:
        if not path.is_file():
            raise Unusable("it is not a regular file" if path.exists() else "there is no such file")
        if path.stat().st_size > limit:
            raise Unusable(f"it is larger than the limit of {limit // 10**6} MB")
        # Bytes of another encoding stand in comments and messages, where they change no result.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise Unusable(f"it cannot be read: {error.strerror}") from None
    if "\0" in text:
        raise Unusable("it is binary or UTF-16: save it as UTF-8 text")
    return text


def _code_cells(text: str) -> dict[int, str]:
    """By their place in the notebook, counted from 1 with the text cells."""
    try:
        cells = enumerate(json.loads(text)["cells"], start=1)
        code = {n: "".join(cell["source"]) for n, cell in cells if cell["cell_type"] == "code"}
    except (RecursionError, MemoryError):
        raise Unusable("it is no notebook: its JSON is nested too deeply, or too large") from None
    except ValueError as error:
        raise Unusable(f"it is no notebook: its JSON is broken ({error})") from None
    except (KeyError, TypeError):
        raise Unusable("it is no notebook of format 4: save it again from Jupyter") from None
    if sum(map(len, code.values())) > MAX_CODE_BYTES:
        raise Unusable(f"its code is larger than the limit of {MAX_CODE_BYTES // 10**6} MB")
    return {n: re.sub(r"\r\n?", "\n", source) for n, source in code.items()}


def _parse(source: str, origin: str) -> list[Statement]:
    lines = source.split("\n")
    linecache.cache[origin] = (len(source), None, [f"{line}\n" for line in lines], origin)
    # A line counts as magic only once Python rejects it: `% 2` may go on from the line before.
    for _ in range(MAX_RETRIES + 1):
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(lines), origin)
        except SyntaxError as error:
            error.filename = origin
            if not _remove_magic(lines, (error.lineno or 1) - 1):
                raise
            for at, line in enumerate(lines):  # where there is one, there are often many
                if SURELY_MAGIC.match(line):
                    _remove_magic(lines, at)
        except (RecursionError, MemoryError):  # how the parser says that its stack is full
            raise Unusable(f"its code is nested deeper than the limit of {MAX_DEPTH}") from None
        except ValueError as error:
            raise Unusable(f"its code is not text: {error}") from None
        else:
            _check_depth(tree)
            return [Statement(node, origin) for node in tree.body]
    raise Unusable(f"it has more than the limit of {MAX_RETRIES} indented % and ! lines")


def _remove_magic(lines: list[str], at: int) -> bool:
    """Put `pass` in place of the line, if it is magic. Line numbers stay as they are."""
    if not (0 <= at < len(lines) and MAGIC.match(lines[at])):
        return False
    new = lines[at].removesuffix(lines[at].lstrip()) + "pass"
    while lines[at].endswith("\\") and at + 1 < len(lines):
        lines[at], new, at = new, "", at + 1
    lines[at] = new
    return True


def _check_depth(tree: ast.AST) -> None:
    level = [tree]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return
    raise Unusable(f"its code is nested deeper than the limit of {MAX_DEPTH}")
