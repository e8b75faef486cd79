"""From the formulas of each turn of a loop to one template for them all."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Self

import numpy as np

from ...engine.node import Node
from ...engine.op import Array
from ...graph.build import settings_key
from ...graph.primitive import op_name
from ...graph.rewrite import fold
from ...ops.basic.indexing import Index
from ...source.sites import Site
from ..expressions import Symbol
from ..output.indices import IndexNames, indices_of, integers, map_index, with_indices


class Varying(int):
    """An integer of an index. `table` has an axis for each of the innermost loops around it."""

    table: Array
    source: Site | None

    def __new__(cls, table: Array, source: Site | None) -> Self:
        self = super().__new__(cls, table.flat[0])
        self.table, self.source = table, source
        return self


class Varied(Symbol):
    """A leaf that is another one in each turn. `table` holds them all."""

    __slots__ = ("table",)

    def __init__(self, table: Array) -> None:
        super().__init__("", table.flat[-1])
        self.table = table


def varying_in(node: Node) -> list[Varying]:
    return [n for index in indices_of(node) for n in integers(index) if isinstance(n, Varying)]


class Templates:
    """Formulas have one form if they differ only in their indices, and in leaves of one `kind`."""

    def __init__(self, kind: Callable[[Node], Hashable], index_names: IndexNames) -> None:
        self.kind, self.index_names = kind, index_names
        self._forms: dict[Hashable, int] = {}
        self._form_of: dict[Node, int] = {}
        self._merged: dict[int, dict[Node, Node]] = {}

    def form(self, root: Node) -> int:
        return fold([root], self._form, self._form_of)[root]

    def _form(self, node: Node, args: list[int]) -> int:
        if not args:
            return self._forms.setdefault(self.kind(node), len(self._forms))
        settings = node.settings
        if blank := [map_index(lambda n: 0, index) for index in indices_of(node)]:
            settings = with_indices(node, blank)
        elif op_name(node) == "reshape" and max(node.shape, default=1) == node.size:
            settings = {"ndim": len(node.shape)}  # a row or a column, in layers of any width
        if op_name(node) == "scatter" and op_name(values := node.args[0]) == "broadcast_to":
            args[0] = ~self._form_of[values.args[0]]  # `dx[:t] += g` does not show the length t
        return self._forms.setdefault((node.op, *args, settings_key(settings)), len(self._forms))

    def merged(self, turns: Sequence[Node], depth: int = 0) -> Node:
        """One formula for these, which have the same form. It lies `depth` loops further in."""
        args_of = lambda xs: () if len(set(xs)) == 1 else [*zip(*[x.args for x in xs])]
        step = lambda column, args: self._node(column, args, depth)
        done, root = self._merged.setdefault(depth, {}), tuple(turns)
        return fold([root], step, done, args_of)[root]  # type: ignore[list-item, index, arg-type]

    def _node(self, column: tuple[Node, ...], args: list[Node], depth: int) -> Node:
        last = column[-1]
        if len(set(column)) == 1:
            return last
        if not args:
            return Varied(_stacked([getattr(x, "table", x) for x in column], depth))
        indices = [self._index(xs, depth) for xs in zip(*map(indices_of, column))]
        settings = with_indices(last, indices) if indices else last.settings
        return Node(last.op, tuple(args), last.shape, last.dtype, settings)

    def _index(self, column: tuple[Index, ...], depth: int) -> Index:
        merged: list[int] = []
        sources = self.index_names.sources(column[-1])
        for numbers, source in zip(zip(*map(integers, column)), sources):
            table = _stacked([getattr(n, "table", n) for n in numbers], depth).astype(int)
            merged.append(Varying(table, getattr(numbers[-1], "source", source)))
        remaining = iter(merged)
        return map_index(lambda n: next(remaining), column[-1])


def _stacked(tables: Sequence[object], depth: int) -> Array:
    """Along a new first axis."""
    if not depth:
        return np.fromiter(tables, object, len(tables))
    return np.stack(np.broadcast_arrays(*[np.array(x, object, ndmin=depth) for x in tables]))
