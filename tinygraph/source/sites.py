"""From a node's `place` to the piece of syntax that made it.

A place is `(code, offset)`: a code object and the instruction that was running. The same pair for
its caller, and for that one's, may follow. Python knows the lines and columns that each instruction
was compiled from, and those lead into the file's syntax tree.

The file may have been edited since it ran. So it is compiled again, and its text is used only for a
function whose names, constants and operators all stand where the running code has them.
"""

from __future__ import annotations

import ast
import dis
import functools
import itertools
import linecache
import os
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeAlias

Place: TypeAlias = tuple[Any, ...]  # code, offset, code, offset, ...

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
COMPREHENSIONS = ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
LONGEST_TEXT = 150  # nodes of syntax


class File:
    """The syntax tree of a script, a module or a notebook's cell."""

    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self.parent: dict[ast.AST, ast.AST] = {}
        self._ending_at: dict[tuple[int | None, int | None], list[ast.expr | ast.AugAssign]] = {}
        self._asserts: set[int] = set()  # their lines, which pytest compiles in its own way
        self._tokens: dict[tuple[str, int], set[tuple[int, Hashable]]] = {}
        for node in ast.walk(self.tree):
            self.parent.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, ast.expr | ast.AugAssign):
                self._ending_at.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
            elif isinstance(node, ast.Assert):
                self._asserts.update(range(node.lineno, (node.end_lineno or 0) + 1))

    @functools.cached_property
    def _codes(self) -> dict[tuple[str, int], list[CodeType]]:
        codes = defaultdict(list)
        found = [compile(self.tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
        for code in found:
            codes[_title(code)].append(code)
            found += [x for x in code.co_consts if isinstance(x, CodeType)]
        return codes

    def compiles_to(self, code: CodeType) -> bool:
        """IPython runs a cell statement by statement, so `code` may be a part of the whole."""
        if (title := _title(code)) not in self._tokens:
            self._tokens[title] = {x for new in self._codes[title] for x in _tokens(new)}
        return all(line in self._asserts for line, _ in set(_tokens(code)) - self._tokens[title])

    def syntax_at(self, code: CodeType, offset: int) -> ast.expr | ast.AugAssign | None:
        position = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None), None)
        if position is None or position[0] in self._asserts:
            return None
        line, end_line, column, end_column = position
        nodes = self._ending_at.get((end_line, end_column), [])
        found = [x for x in nodes if (x.lineno, x.col_offset) == (line, column)]
        # A method that is called on a line of its own starts there, and not at its object.
        found = found or [x for x in nodes if _attribute_line(x) == line != x.lineno]
        return found[-1] if found else None


def _attribute_line(node: ast.AST) -> int | None:
    attribute = node.func if isinstance(node, ast.Call) else node
    return attribute.end_lineno if isinstance(attribute, ast.Attribute) else None


def _title(code: CodeType) -> tuple[str, int]:
    is_module = code.co_name.startswith(("<module>", "<cell"))
    return ("", 0) if is_module else (code.co_name, code.co_firstlineno)


def _tokens(code: CodeType) -> Iterator[tuple[int, Hashable]]:
    """The parameters, names, constants and operators of the code, each with its line and place."""
    yield 0, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    latest: dict[int, str] = {}  # the last local variable on each line
    for instruction in dis.get_instructions(code):
        opcode, value, position = instruction.opcode, instruction.argval, instruction.positions
        # What pytest adds to a module takes up no text.
        if not (position and (line := position.lineno)) or position[::2] == position[1::2]:
            continue
        if opcode in dis.haslocal:
            # One instruction may take two of these, so their order stands for their place.
            for name in value if isinstance(value, tuple) else [value]:
                yield line, (latest.get(line), name)
                latest[line] = name
        elif opcode in dis.hasconst:
            constant = code.co_consts[instruction.arg or 0]
            if constant is not None and not isinstance(constant, CodeType):
                yield line, (position, constant)
        elif opcode in dis.hasname or opcode in dis.hasfree:
            yield line, (position, value)
        elif instruction.opname.startswith(("BINARY", "UNARY", "COMPARE", "LOAD_SMALL_INT")):
            yield line, (position, instruction.opname, value)


@functools.lru_cache(maxsize=256)
def parse(text: str) -> File:
    with warnings.catch_warnings(action="ignore"):  # the user has seen them once
        return File(text)


@functools.lru_cache(maxsize=1024)
def _file_of(code: CodeType, filename: str) -> File | None:
    for _ in range(2):  # what Python has cached of the file may be older than the code
        try:
            text = source_around(code)
            with warnings.catch_warnings(action="ignore"):
                if text and (file := parse(text)).compiles_to(code):
                    return file
        except (SyntaxError, ValueError, RecursionError):
            pass
        linecache.checkcache(filename)
    return None


def source_around(code: CodeType) -> str:
    """The text of the script, module or cell that holds the code; empty if it cannot be read."""
    lines = linecache.getlines(code.co_filename)
    return "".join(_code_block(lines, code) if code.co_filename.endswith(".md") else lines)


def _code_block(lines: list[str], code: CodeType) -> list[str]:
    """Of a Markdown page whose examples are run, the one that holds the code, at its own lines."""
    line = max(n or 0 for *_, n in code.co_lines())
    fences = [i for i, text in enumerate(lines, 1) if text.startswith("```")]
    start = max((i for i in fences if i < line), default=0)
    return ["\n"] * start + lines[start : min((i for i in fences if i > line), default=1) - 1]


@dataclass(eq=False)
class Site:
    """A piece of syntax, in one call of the function around it."""

    file: File
    syntax: ast.AST
    callers: Place = ()

    def at(self, syntax: ast.AST) -> Site:
        """Another piece of the same function, in the same call."""
        return Site(self.file, syntax, self.callers)

    @property
    def caller(self) -> Site | None:
        return site_of(self.callers)

    def ancestors(self) -> Iterator[ast.AST]:
        """The syntax itself and all that encloses it, up to its function or module."""
        node = self.syntax
        yield node
        while node in self.file.parent:
            is_default = isinstance(node, ast.arguments)  # which is computed outside the function
            yield (node := self.file.parent[node])
            if isinstance(node, FUNCTIONS | ast.Lambda) and not is_default:
                return

    def loops(self) -> Iterator[ast.For | ast.comprehension]:
        """The `for`s around it in its function, the innermost first."""
        for node in self.ancestors():
            loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
            yield from reversed(loops)

    @functools.cached_property
    def scope(self) -> ast.AST:
        return [*self.ancestors()][-1]

    @property
    def statement(self) -> ast.AST:
        """In a lambda, the lambda."""
        return next(x for x in self.ancestors() if isinstance(x, ast.stmt | ast.Lambda))

    @property
    def text(self) -> str:
        return text_of(self.syntax)


@functools.lru_cache(maxsize=4096)
def text_of(syntax: ast.AST) -> str:
    """Generated code may hold a sum of a thousand terms, which is too deep to write out."""
    is_long = next(itertools.islice(ast.walk(syntax), LONGEST_TEXT, None), None)
    return "…" if is_long else ast.unparse(syntax)


def site_of(place: Place | None) -> Site | None:
    """None if the source cannot be read, or is no longer what ran."""
    if not place or (code := place[0]).co_filename.startswith(PACKAGE):
        return None
    if not (found := _syntax_at(code, code.co_filename, place[1])):
        return None
    callers = place[2:]
    while code.co_name in COMPREHENSIONS and callers:  # its frame counts as its function's
        is_inside = any(x is code for x in callers[0].co_consts)
        code, callers = callers[0], callers[2:] if is_inside else ()
    return Site(*found, () if _title(code) == ("", 0) else callers)


@functools.lru_cache(maxsize=4096)
def _syntax_at(code: CodeType, filename: str, offset: int) -> tuple[File, ast.AST] | None:
    file = _file_of(code, filename)
    return (file, syntax) if file and (syntax := file.syntax_at(code, offset)) else None


_positions: dict[int, tuple[CodeType, list[Hashable]]] = {}  # by id, since code is slow to hash


def place_key(place: Place | None) -> Hashable:
    """Equal for the same place. The offset of a call changes as Python optimises it."""
    key: list[Hashable] = []
    for code, offset in zip(place[::2], place[1::2]) if place else ():
        if not (known := _positions.get(id(code))):
            if len(_positions) > 4096:
                _positions.clear()
            known = _positions[id(code)] = code, [*code.co_positions()]
        key += id(code), known[1][offset // 2]
    return tuple(key)


def line_number(code: CodeType, offset: int) -> int:
    return next((n for start, end, n in code.co_lines() if start <= offset < end), None) or 0
