"""What a graph took from its data in plain Python, outside any op.

`weights = 3 * Y`, `scores[i, y[i]]` and `if Y.sum() > 0:` leave numbers, settings and choices in
the graph that hold for this Y only. The source shows which variables each of them may come from.
The search goes by names and not by the order of statements, so it may find too many.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import enum
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import NamedTuple

from ...common.messages import user_frame
from ...source.sites import Site, parse, place_key, text_of
from ...source.variables import (
    LOOPS,
    argument,
    base_of,
    block_of,
    called_name,
    definitions,
    parameters,
)
from .naming import Naming
from .syntax import is_module

UNKNOWN = "<unknown>"  # a variable whose origin the source does not show
TENSOR = "<tensor>"  # any computed tensor or parameter
_READS = ("value", "item", "grad", "tolist")
_SIZES = ("shape", "size", "ndim", "dtype")
_TAKE_SIZES = ("len", "isinstance", "zeros_like", "ones_like", "empty_like", "shape", "size")


class Taken(enum.Enum):
    """What an expression takes from a variable."""

    VALUE = enum.auto()
    NUMBERS = enum.auto()  # a tensor's, as by `.value`
    SHAPE = enum.auto()


class Sources(NamedTuple):
    """Variables as they are written, and the two marks above."""

    values: set[str]
    shapes: set[str]


class Dependence:
    def __init__(self, naming: Naming) -> None:
        self._history: list[str] = user_frame().f_globals.get("_ih", [])  # IPython's
        self._tensor_names: set[str] = set()
        self.sites: list[Site] = []  # where ops ran, and the calls around them
        for site in dict.fromkeys(naming.syntax.site.values()):
            caller: Site | None = site
            while caller:
                self.sites.append(caller)
                caller = caller.caller
        self._tensor_syntax = {site.syntax for site in self.sites}
        for node in naming.nodes:
            if node.args or node.requires_grad:
                self._tensor_names.update(naming.spellings.get(node, ()), [node.name or ""])

    def of(
        self, expressions: Iterable[Site], seen: set[Hashable], inputs: Container[str]
    ) -> Sources:
        """The variables that these may be computed from.

        It skips what is `seen`, and adds to that. The origin of the `inputs` need not be known.
        """
        sources = Sources(set(), set())
        waiting = [(site, Taken.VALUE) for site in expressions]
        while waiting:
            site, taken = waiting.pop()
            if (key := (site.syntax, place_key(site.callers), taken)) in seen:
                continue
            seen.add(key)
            syntax, found = site.syntax, sources.shapes if taken is Taken.SHAPE else sources.values
            text = site.text if base_of(syntax) else None
            if syntax in self._tensor_syntax or text in self._tensor_names:
                found.update([] if taken is Taken.VALUE else [TENSOR])
            elif _is_path(syntax):
                earlier = [*self._earlier(site)]
                paths = _prefixes(syntax)
                is_unknown = None in earlier and not any(x in inputs for x in paths)
                found.update(paths, [UNKNOWN] if is_unknown else [])
                waiting += [(x, taken) for x in earlier if x]
            elif not _is_a_test_for_none(syntax):
                found.update([text] if text else [])
                if _is_a_size(syntax):
                    taken = Taken.SHAPE
                elif getattr(syntax, "attr", None) in _READS and taken is Taken.VALUE:
                    taken = Taken.NUMBERS
                waiting += [(site.at(x), taken) for x in _children(syntax)]
        return sources

    def _earlier(self, variable: Site) -> Iterator[Site | None]:
        """What a variable is made from, and on what condition. None for an unknown origin."""
        base = base_of(variable.syntax)
        if not base or is_module(variable) or base not in variable.file.parent:
            return
        owner, found = definitions(variable, base.id)
        scopes, paths = [(owner, found)], _prefixes(variable.syntax)
        if isinstance(owner.scope, ast.Module):
            scopes += [definitions(cell, base.id) for cell in self._cells(base.id)]
        for scope, changes in scopes:
            for target, value, *_ in changes:
                own = _prefixes(target)
                if not own or own[0] in paths or paths[0] in own:
                    yield scope.at(value)
                    yield from conditions(scope.at(value))
                    if isinstance(target, ast.Subscript):
                        yield scope.at(target.slice)
        if base.id in parameters(owner.scope):
            yield argument(owner, base.id)
        elif not (any(changes for _, changes in scopes) or hasattr(builtins, base.id)):
            yield None

    def _cells(self, name: str) -> Iterator[Site]:
        """The cells of the notebook that mention a name."""
        for text in dict.fromkeys(text for text in self._history if name in text):
            with contextlib.suppress(SyntaxError, ValueError):
                file = parse(text)
                yield Site(file, file.tree)


def conditions(site: Site) -> Iterator[Site]:
    """The tests and the loops that decide whether, and how often, an expression runs."""
    for loop in site.loops():
        yield from map(site.at, getattr(loop, "ifs", []))
        if called_name(loop.iter) == "range":
            yield site.at(loop.iter)
    for node in site.ancestors():
        if isinstance(node, ast.If | ast.While | ast.IfExp):
            yield site.at(node.test)
        if isinstance(node, ast.stmt) and node is not site.scope:
            block = block_of(site.file, node)
            in_loop = isinstance(site.file.parent[node], LOOPS)
            for other in block if in_loop else block[: block.index(node)]:
                if isinstance(other, ast.If) and any(map(_leaves_early, ast.walk(other))):
                    yield site.at(other.test)


def _leaves_early(node: ast.AST) -> bool:
    return isinstance(node, ast.Return | ast.Break | ast.Continue)


def _children(syntax: ast.AST) -> list[ast.AST]:
    """Of a function, what it reads from outside."""
    if isinstance(syntax, ast.FunctionDef | ast.ClassDef | ast.Lambda):
        names = [x for x in ast.walk(syntax) if isinstance(x, ast.Name)]
        own = {x.id for x in names if isinstance(x.ctx, ast.Store)}
        own |= {x.arg for x in ast.walk(syntax) if isinstance(x, ast.arg)}
        reads = [x for x in ast.walk(syntax) if getattr(x, "attr", None) in _READS]
        return [*[x for x in names if x.id not in own], *reads]
    kinds = ast.expr | ast.keyword | ast.comprehension
    return [x for x in ast.iter_child_nodes(syntax) if isinstance(x, kinds)]


def _is_path(syntax: ast.AST) -> bool:
    """Whether it is the likes of `Y`, `self.Y` or `Y.mean`."""
    while isinstance(syntax, ast.Attribute) and syntax.attr not in (*_READS, *_SIZES):
        syntax = syntax.value
    return isinstance(syntax, ast.Name)


def _prefixes(syntax: ast.AST) -> list[str]:
    """`self.Y.T`, `self.Y` and `self`. An item counts as its whole container."""
    while isinstance(syntax, ast.Subscript):
        syntax = syntax.value
    if isinstance(syntax, ast.Attribute):
        return [text_of(syntax), *_prefixes(syntax.value)]
    return [syntax.id] if isinstance(syntax, ast.Name) else []


def _is_a_size(syntax: ast.AST) -> bool:
    if isinstance(syntax, ast.Attribute):
        return syntax.attr in _SIZES and text_of(syntax.value) != "self"
    return called_name(syntax) in _TAKE_SIZES


def _is_a_test_for_none(syntax: ast.AST) -> bool:
    return isinstance(syntax, ast.Compare) and isinstance(syntax.ops[0], ast.Is | ast.IsNot)
