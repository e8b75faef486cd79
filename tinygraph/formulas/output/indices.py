"""The numbers in an index, as the user wrote them: `a[:, H:2 * H]`, `x[i:i + K]`, `y_hat[o]`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Self

import numpy as np

from ...common.names import is_identifier
from ...engine.node import Node
from ...engine.op import Array
from ...graph.build import constant
from ...graph.primitive import OPS, op_name
from ...graph.routed import as_written, history
from ...ops.basic.indexing import ARRAY, Index, Indices
from ...source.sites import Site
from ...source.variables import definitions, loop_around
from ..algebra.one_hot import OneHot
from ..expressions import INTEGER, Symbol, evaluate
from ..steps import Steps

OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.USub: "negative"}


class Written(int):
    """An integer that prints as its text. If it `varies` in a loop, it has its first value."""

    text: str
    varies: bool

    def __new__(cls, number: int, text: str, varies: bool = False) -> Self:
        self = super().__new__(cls, number)
        self.text, self.varies = text, varies
        return self

    def __repr__(self) -> str:
        return self.text


def map_index(function: Callable[[int], object], index: Index) -> Index:
    """A copy of an index, with `function` applied to each of its integers."""
    each = lambda n: function(n) if isinstance(n, int) else n
    return tuple(
        slice(*map(each, (x.start, x.stop, x.step))) if isinstance(x, slice) else each(x)
        for x in index
    )


def integers(index: Index) -> list[int]:
    found: list[int] = []
    map_index(found.append, index)
    return found


def without_ellipsis(index: Index, ndim: int) -> Index:
    """The same index into an array of `ndim` axes, with a `:` for each that it leaves out."""
    at = index.index(...) if ... in index else len(index)
    left_out = ndim - sum(x is not None and x is not ... for x in index)
    return (*index[:at], *[slice(None)] * left_out, *index[at + 1 :])


def indices_of(node: Node) -> tuple[Index, ...]:
    if op_name(node) in ("getitem", "setitem"):
        return (node.settings["index"],)
    return node.settings["indices"] if op_name(node) == "scatter" else ()


def with_indices(node: Node, indices: list[Index]) -> dict[str, object]:
    """The node's settings, with these indices."""
    if "index" in node.settings:
        return {"index": indices[0]}
    old = node.settings["indices"]
    new = OneHot(indices, old.axis) if isinstance(old, OneHot) else Indices(indices)
    return {**node.settings, "indices": new}


class IndexNames:
    """Finds the source of an index, and gives its variables their values in the namespace."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self.names = steps, steps.names

    @functools.cached_property
    def _sites(self) -> dict[int, Site]:
        """By the identity of an index, which a rule hands on as it is."""
        naming, sites = self.steps.naming, {}
        for node in map(as_written, self.steps.nodes):
            if "index" in node.settings and node in naming.syntax.site:
                sites[id(node.settings["index"])] = naming.syntax.site[node]
        for node, graph in naming.operands.items():
            if "index" in graph.settings and len(history([graph])) < 4 and naming.syntax.uses[node]:
                sites[id(graph.settings["index"])] = naming.syntax.uses[node][0]
        return sites

    def sources(self, index: Index) -> list[Site | None]:
        """The syntax of each integer in an index."""
        site, count = self._sites.get(id(index)), len(integers(index))
        found = [*_integers_syntax(site.syntax, index)] if site else []
        return [site.at(x) for x in found] if site and len(found) == count else [None] * count

    def written(self, index: Index) -> Index:
        sources = iter(self.sources(index))

        def written(n: int) -> int:
            site = next(sources)
            return Written(n, site.text) if site and self.gives(site, np.asarray(n), {}) else n

        return map_index(written, index) if id(index) in self._sites else index

    def gives(self, site: Site, values: Array, counters: Mapping[str, Array]) -> bool:
        """Whether the expression has these values. One new variable in it is solved for."""
        variables = {x.id for x in ast.walk(site.syntax) if isinstance(x, ast.Name)}
        known = {x: self.names.values.get(x) for x in variables & self.names.taken} | dict(counters)
        unknown = [*(variables - known.keys())]
        if not variables or len(unknown) > 1 or not all(_is_fixed(site, x) for x in unknown):
            return False
        arrays = {name: a for name, x in known.items() if (a := np.asarray(x)).dtype.kind == "i"}
        try:
            formula = integer_formula(site.syntax)
            at = lambda n: evaluate(formula, arrays | dict.fromkeys(unknown, np.asarray(n)))
            base, slope = np.broadcast_arrays(values - at(0), at(1) - at(0))
            solution = int(base[slope != 0][0] // slope[slope != 0][0]) if unknown else 0
            if at(solution).ndim > values.ndim or not np.all(at(solution) == values):
                return False
        except (TypeError, LookupError, ValueError):
            return False
        for name in unknown:
            self.names.values[self.names.claim(name)] = solution
        return True


def _integers_syntax(syntax: ast.AST, index: Index) -> Iterator[ast.expr]:
    match syntax:
        case ast.Subscript(_, key) | ast.Call(ast.Attribute(ast.Subscript(_, key))):  # `.at[key]`
            items = key.elts if isinstance(key, ast.Tuple) else [key]
            for item, x in zip(items, index) if len(items) == len(index) else ():
                if isinstance(item, ast.Slice):
                    yield from filter(None, (item.lower, item.upper, item.step))
                elif isinstance(x, int):
                    yield item


def _is_fixed(site: Site, name: str) -> bool:
    """Whether a variable keeps one value."""
    owner, found = definitions(site, name)
    changes = any(x.in_loop_header or loop_around(owner.at(x.value)) for x in found)
    return is_identifier(name) and len(found) <= 1 and not changes


def integer_formula(syntax: ast.AST) -> Node:
    """Integer arithmetic, and look-ups such as `y[i]`. Anything else is a TypeError."""

    def apply(name: str, *operands: ast.expr, **settings: Index) -> Node:
        return Node(OPS[name], tuple(map(integer_formula, operands)), (), INTEGER, settings)

    match syntax:
        case ast.Constant(int(n)):
            return constant(n)
        case ast.Name(name):
            return Symbol(name, constant(0))
        case ast.UnaryOp(op, x) if type(op) in OPERATORS:
            return apply(OPERATORS[type(op)], x)
        case ast.BinOp(x, op, y) if type(op) in OPERATORS:
            return apply(OPERATORS[type(op)], x, y)
        case ast.Subscript(table, key):
            keys = key.elts if isinstance(key, ast.Tuple) else [key]
            return apply("getitem", table, *keys, index=(ARRAY,) * len(keys))
    raise TypeError
