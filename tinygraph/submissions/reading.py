"""A script or a notebook as a list of top-level statements. Nothing is run here."""

from __future__ import annotations
import __future__

import ast
import codecs
import functools
import io
import json
import linecache
import re
import textwrap
import tokenize
import warnings
from types import CodeType
from typing import NamedTuple

NOTEBOOKS = (".ipynb", ".ipynb.txt", ".ipynb.json")  # browsers add these endings
MAX_FILE_BYTES = 50_000_000  # of a notebook, which also holds its plots
MAX_CODE_BYTES = 1_000_000  # of a script, or of a notebook's code cells together
MAX_LINES = 20_000  # likewise
MAX_DEPTH = 200  # of expressions and blocks within each other
MAX_RETRIES = 100  # of parsing a script or a cell, each after setting aside what Python rejects

# What only IPython understands: `%time`, `!ls`, `files = !ls`, `np.sum?`, `pip install x`.
MAGIC = re.compile(r"\s*+(?:[%!?]|[\w, ]+=\s*[%!]|[\w.]+\?+\s*$|(?:pip|conda|cd|ls)\s+[^\s=(])")
SURELY_MAGIC = re.compile(r"[%!][A-Za-z]")  # at the very start of a line
TIMED = re.compile(r"^(\s*(?:[\w, ]+=\s*)?)%time\s+")  # its statement runs as usual
SKIPPED_CELL = re.compile(r"\s*%%(?!(time|capture|prun)\b)")  # the others define nothing
OLD_ITERATOR = re.compile(r"\.iter(items|keys|values)\(\)")  # of a dict in Python 2
OLD_PRINT = re.compile(r"^(\s*(?:(?:if|for|else)\b[^:]*:\s*)?)print\b(?!\s*=)")
HEADER = re.compile(r"\s*def +(\w+)")
DEFINES = re.compile(r"^(?:def|class) +(\w+)|^(\w+) *=(?!=)", re.MULTILINE)


class Unusable(Exception):
    """The file cannot be checked at all. The message says why."""


class Statement(NamedTuple):
    node: ast.stmt
    origin: str  # the file name that its code carries: "<submission>" or "<cell 3>"


class Broken(NamedTuple):
    """A function or a statement with a syntax error. It does no harm unless it is needed."""

    error: SyntaxError
    names: set[str]  # what it seems meant to define
    in_class: bool = False


def cells_of(name: str, content: bytes) -> dict[int, str]:
    """The code of a notebook by cell, or that of a script as cell 0. Raises Unusable."""
    if b"\0" in content:
        raise Unusable("it is binary or UTF-16: save it as UTF-8 text")
    text = _decoded(content)
    if name.lower().endswith(NOTEBOOKS):
        cells = _code_cells(text)
    else:
        try:
            encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
            cells = {0: _decoded(content, encoding)}
        except (SyntaxError, LookupError, ValueError) as error:
            raise Unusable(f"its coding line cannot be followed: {error}") from None
    cells = {n: re.sub(r"\r\n?", "\n", source) for n, source in cells.items()}
    if sum(map(len, cells.values())) > MAX_CODE_BYTES:
        raise Unusable(f"its code is larger than the limit of {MAX_CODE_BYTES // 10**6} MB")
    if sum(source.count("\n") + 1 for source in cells.values()) > MAX_LINES:
        raise Unusable(f"its code is longer than the limit of {MAX_LINES:,} lines")
    return cells


def read(cells: dict[int, str], origin: str = "<submission>") -> list[Statement | Broken]:
    """The statements that Python or Jupyter would run, in order."""
    return [
        item
        for n, source in cells.items()
        if not (n and SKIPPED_CELL.match(source))
        for item in _parse(textwrap.dedent(source), f"<cell {n}>" if n else origin)
    ]


@functools.lru_cache(4096)
def compiled(node: ast.stmt | ast.Module, origin: str) -> CodeType:
    tree = node if isinstance(node, ast.Module) else ast.Module([node], [])
    # Annotations stay unevaluated: they may name what was not imported.
    flags = __future__.annotations.compiler_flag
    return compile(ast.fix_missing_locations(tree), origin, "exec", flags, True)


def _decoded(content: bytes, encoding: str = "utf-8") -> str:
    """Bytes that do not fit the encoding are read as Western editors on Windows write them."""
    return content.decode(encoding, "tinygraph-cp1252").removeprefix("\ufeff")


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("tinygraph-cp1252", _as_cp1252)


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
    return code


def _parse(source: str, origin: str) -> list[Statement | Broken]:
    lines, broken = OLD_ITERATOR.sub(r".\1()", source).split("\n"), list[Broken]()
    # A line counts as magic only once Python rejects it: `% 2` may go on from the line before.
    for _ in range(MAX_RETRIES + 1):
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(lines), origin)
        except SyntaxError as error:
            error.filename, at = origin, min(error.lineno or 1, len(lines)) - 1
            if isinstance(error, IndentationError) and any("\t" in line for line in lines):
                lines = [line.expandtabs() for line in lines]  # as Python 2 read them
            elif _remove_magic(lines, at):
                for at, line in enumerate(lines):  # where there is one, there are often many
                    if SURELY_MAGIC.match(line) or re.match(r"""\s*print +["']""", line):
                        _remove_magic(lines, at)
            else:
                error.text = lines[at]
                broken.append(Broken(error, *_remove_block(lines, at)))
        except (RecursionError, MemoryError):  # how the parser says that its stack is full
            raise Unusable(f"its code is nested deeper than the limit of {MAX_DEPTH}") from None
        except ValueError as error:
            raise Unusable(f"its code is not text: {error}") from None
        else:
            _check_depth(tree)
            linecache.cache[origin] = (len(source), None, [f"{x}\n" for x in lines], origin)
            placed: list[tuple[int, Statement | Broken]] = [
                (b.error.lineno or 1, b) for b in broken
            ]
            placed += [(node.lineno, Statement(node, origin)) for node in tree.body]
            return [item for _, item in sorted(placed, key=lambda pair: pair[0])]
    raise Unusable(f"it has more than the limit of {MAX_RETRIES} lines that are not Python")


def _remove_magic(lines: list[str], at: int) -> bool:
    """Put `pass` in place of magic or of Python 2's print. Line numbers stay as they are."""
    if TIMED.match(lines[at]):
        lines[at] = TIMED.sub(r"\1", lines[at])
        return True
    printing = OLD_PRINT.match(lines[at])
    if not (printing or MAGIC.match(lines[at])):
        return False
    new = (printing[1] if printing else lines[at].removesuffix(lines[at].lstrip())) + "pass"
    text = lines[at]
    while at + 1 < len(lines) and (text.endswith("\\") or (printing and _is_open(text))):
        lines[at], new, at = new, "", at + 1
        text += lines[at]
    lines[at] = new
    return True


def _is_open(text: str) -> bool:
    code = re.sub(r"""(["']).*?\1""", "", text).partition("#")[0]
    return code.count("(") > code.count(")") and len(text) < 1000


def _remove_block(lines: list[str], at: int) -> tuple[set[str], bool]:
    """Blank the function, or else the top-level statement, around a line.

    Gives its names, and whether it is a method.
    """

    def depth(n: int) -> float:
        code = lines[n].lstrip()
        continues = not code or code.startswith(("#", ")", "]", "}"))
        return float("inf") if continues else len(lines[n]) - len(code)

    start = at
    for n in range(at, -1, -1):
        if depth(start) == 0 or HEADER.match(lines[start]):
            break
        start = n if depth(n) < depth(start) else start
    end = next((n for n in range(at + 1, len(lines)) if depth(n) <= depth(start)), len(lines))
    header, text = HEADER.match(lines[start]), "\n".join(lines[start:end])
    indent = lines[start].removesuffix(lines[start].lstrip())
    lines[start:end] = [f"{indent}pass" * bool(indent and header)] + [""] * (end - start - 1)
    names = {header[1]} if header else {a or b for a, b in DEFINES.findall(text)}
    return names, bool(header and indent)


def _check_depth(tree: ast.AST) -> None:
    level = [tree]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return
    raise Unusable(f"its code is nested deeper than the limit of {MAX_DEPTH}")
