"""The statements of a file that some functions need: their imports, helpers and constants.

Everything else, such as loading data, training and plotting, is never run.
"""

from __future__ import annotations

import ast
import bisect
import builtins
import contextlib
import copy
import dis
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType

from .reading import Broken, Statement, Unusable, compiled

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
AT_ONCE = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")  # these run where they stand
BLOCKS = (ast.If, ast.Try, ast.With, ast.For)
MUTATORS = {"append", "extend", "insert", "update", "setdefault"}
BUILDS = re.compile(
    "add|init|build|compile|use|set|load|config"
)  # methods that put a network together
# `from numpy import *` replaces built-ins such as `sum`, so it matters even if no name is missing.
SHADOWING = {"numpy", "pylab", "math"}
MAX_REFERENCES = 100_000


@dataclass(eq=False)
class Piece:
    """A simple statement or a definition, inside the blocks that it stands in."""

    item: Statement | Broken
    binds: set[str]
    bare: ast.stmt | None = None  # the statement without its blocks
    replaces: bool = False  # it is sure to bind its names anew, so earlier values do not matter
    star: str | None = None  # the module of `from module import *`

    @functools.cached_property
    def reads(self) -> tuple[set[str], set[str]]:
        """The names that it reads as it runs, and those that its functions read when called."""
        found: tuple[set[str], set[str]] = set(), set()
        if isinstance(self.item, Statement):
            with contextlib.suppress(SyntaxError):  # it is raised again if the piece is run
                _collect_reads(compiled(*self.item), *found)
        return found


def pieces_of(items: Sequence[Statement | Broken]) -> list[Piece]:
    pieces = [piece for item in items for piece in _pieces(item)]
    declared = {
        piece.bare.name: _globals_set(piece.bare)
        for piece in pieces
        if isinstance(piece.bare, ast.FunctionDef)
    }
    for piece in pieces:  # a call such as setup() sets what the function declares global
        if isinstance(piece.bare, ast.Expr):
            piece.binds.update(*[declared.get(name, ()) for name in piece.reads[0]])
    return pieces


def needed_for(
    names: Iterable[str], pieces: Sequence[Piece], given: Container[str] = (), called: bool = True
) -> list[Piece]:
    """What has to run, in order, for `names` to be what they are after the last piece.

    Nothing is run for the `given` names, nor, unless `called`, for the bodies of functions.
    """
    binders = defaultdict(list)
    for position, piece in enumerate(pieces):
        for bound in piece.binds:
            binders[bound].append(position)

    end = len(pieces)
    chosen, missing, asked, wanted = set(), set(), set(), [(name, end) for name in names]
    while wanted:
        if (request := wanted.pop()) in asked or request[0] in given:
            continue
        asked.add(request)
        if len(asked) > MAX_REFERENCES:
            raise Unusable(
                f"it needs more than the limit of {MAX_REFERENCES:,} top-level references"
            )
        variable, when = request
        positions = binders[variable]
        if not positions:
            missing.add(variable)
        if before := bisect.bisect_left(positions, when):
            position = positions[before - 1]
            piece = pieces[position]
            chosen.add(position)
            now, later = piece.reads
            wanted += [(read, position) for read in now]
            wanted += [(read, time) for read in later for time in (when, end) if called]
            if not piece.replaces:
                wanted.append((variable, position))

    unknown = missing - set(dir(builtins))
    for position, piece in enumerate(pieces):
        if piece.star and (unknown or piece.star in SHADOWING):
            chosen.add(position)
    return [pieces[position] for position in sorted(chosen)]


def _pieces(item: Statement | Broken) -> Iterator[Piece]:
    if isinstance(item, Broken):
        yield Piece(item, set() if item.in_class else item.names, replaces=True)
        return
    for node, inner in _simple_statements(item.node):
        piece = Piece(Statement(node, item.origin), _binds(inner), inner)
        if node is inner and isinstance(node, (*DEFINITIONS, ast.Assign, ast.AnnAssign)):
            piece.replaces = not piece.binds & piece.reads[0]
        if isinstance(inner, ast.ImportFrom) and inner.names[0].name == "*":
            piece.star = inner.module
        yield piece


def _simple_statements(node: ast.stmt) -> Iterator[tuple[ast.stmt, ast.stmt]]:
    """Each statement twice: within a copy of its blocks that holds nothing else, and bare."""
    if isinstance(node, ast.Import | ast.ImportFrom):  # one name that is absent spoils no other
        for alias in node.names:
            single = copy.copy(node)
            single.names = [alias]
            yield single, single
    elif isinstance(node, ast.Try):
        # A piece that fails is passed over anyway, so a fallback runs first and is overridden.
        fallbacks = [inner for handler in node.handlers for inner in handler.body]
        for inner in (*fallbacks, *node.body, *node.orelse, *node.finalbody):
            for wrapped, bare in _simple_statements(inner):
                yield ast.copy_location(ast.If(ast.Constant(True), [wrapped], []), node), bare
    elif isinstance(node, BLOCKS):
        for part in ("body", "orelse"):
            for inner in getattr(node, part, ()):
                for wrapped, bare in _simple_statements(inner):
                    block = copy.copy(node)
                    block.body = [ast.copy_location(ast.Pass(), node)]
                    if hasattr(block, "orelse"):
                        block.orelse = []
                    setattr(block, part, [wrapped])
                    yield block, bare
    else:  # a while loop stays whole: without its other statements it might never end
        yield node, node


def _binds(node: ast.stmt) -> set[str]:
    """The names that a statement sets, or whose objects it changes."""
    if isinstance(node, DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, ast.While):
        return set().union(
            *[_binds(x) for x in ast.walk(node) if isinstance(x, ast.stmt) and x is not node]
        )
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = list(node.targets)
    elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
        targets = [node.target]
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        method = node.value.func
        if isinstance(method, ast.Attribute) and (
            method.attr in MUTATORS or BUILDS.match(method.attr)
        ):
            targets = [method.value]
    names = set()
    for target in targets:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            targets += target.elts
        elif isinstance(target, ast.Subscript | ast.Attribute | ast.Starred):
            targets.append(target.value)
    return names - {"np"} if isinstance(node, ast.Expr) else names


def _globals_set(function: ast.FunctionDef) -> set[str]:
    inside = list(ast.walk(function))
    stored = {n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored & {name for n in inside if isinstance(n, ast.Global) for name in n.names}


def _collect_reads(code: CodeType, now: set[str], later: set[str]) -> None:
    """Add the global names that `code` reads. Python's compiler has told them from the locals."""
    own = {"__annotations__", "__conditional_annotations__"}
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":  # such as a loop's counter, or a class's attribute
            own.add(step.argval)
        elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in own:
            now.add(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            is_function = inner.co_flags & inspect.CO_NEWLOCALS and inner.co_name not in AT_ONCE
            _collect_reads(inner, later if is_function else now, later)
