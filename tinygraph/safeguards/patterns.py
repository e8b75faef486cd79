"""A small matcher that finds a spelling, such as `1 + exp(z)`, at the end of a graph.

A pattern is one of these:

    "z"                     a variable; where it stands twice, both must be computed alike
    1                       that number; 1 may also be an array of ones
    (add, 1, (exp, "z"))    an op and the patterns of its operands
    ("a", pattern)          the pattern, with the whole of it as the variable a
    (table, "z")            whatever a `Table` matches, with the table's result as z
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..common.data import same_bits, source_of
from ..common.nesting import nesting
from ..engine.node import NO_SETTINGS, Node
from ..engine.op import Op, Settings
from ..engine.tensor import mode
from ..graph.build import settings_key
from ..graph.primitive import Primitive, facts, op_name
from ..graph.routed import Routed, as_written, routed
from ..ops.basic.shapes import identity
from ..ops.course import add
from ..ops.operands import cast

DEPTH = 6  # how many steps back a table is applied to its own result, or two nodes are compared
LARGE = 1024  # entries

Route = tuple[Node, list[Node]]  # the same value computed another way, and the nodes it bypasses


class Row(NamedTuple):
    operands: tuple[Any, ...]  # a pattern for each
    build: Callable[..., Any]  # (**variables, **settings of the matched ops) -> a tensor


@dataclass(eq=False)
class Table:
    """The ways to write f(z). A match gives z. Through an index, `f(z)[i]` gives `z[i]`."""

    op: Op | None  # f itself, if it is an op
    rows: list[Row]


@functools.lru_cache(4096)
def candidates(table: Table, first: Op | None, last: Op | None) -> list[Row]:
    """The rows that may match operands that these ops made. None stands for a leaf."""

    def may_fit(pattern: object, op: Op | None) -> bool:
        if type(pattern) is not tuple:
            return type(pattern) is str or op is None
        return op is not None and (type(pattern[0]) is not Primitive or op in (pattern[0], routed))

    return [row for row in table.rows if all(map(may_fit, row.operands, (first, last)))]


def route(
    table: Table, args: Sequence[Node], settings: Settings = NO_SETTINGS, depth: int = DEPTH
) -> Route | None:
    """The result of the first row that matches `args`, of which there are one or two."""
    for patterns, build in candidates(table, args[0].op, args[-1].op):
        match = _Match(depth, settings)
        for pattern, x in zip(patterns, args):
            if not match.fits(pattern, x):
                break
        else:
            if found := match.finish(build):
                return found
    return None


def tensor(node: Node) -> Any:
    """The node as an operand: a tensor on it, or the fixed Python number that it is."""
    is_fixed = node.weak and node.tensor is None  # under `jit`, a number may vary
    return node.value if is_fixed else mode.interpreter.tensor_for(node)


def _detached_like(outer: Node, node: Node) -> Node:
    """If `outer` was made under `no_grad`, a route around it must not carry a gradient either."""
    return tensor(node).detach().node if node.requires_grad and not outer.requires_grad else node


class _Match:
    __slots__ = ("bypassed", "captured", "depth", "ones", "settings", "variables")

    def __init__(self, depth: int, settings: Settings) -> None:
        self.depth, self.settings = depth, settings
        self.variables: list[tuple[str, Node]] = []
        self.captured: dict[str, Node] = {}
        self.bypassed: list[Node] = []
        self.ones: list[Node] = []

    def fits(self, pattern: Any, node: Node, cut: Node | None = None) -> bool:
        """`cut` is a node between this one and the result that passes no gradient, if any."""
        if type(pattern) is str:
            self.variables.append((pattern, _detached_like(cut, node) if cut else node))
            return True
        if type(pattern) is not tuple:
            if pattern == 1 and not (node.weak or node.args or node.requires_grad):
                self.ones.append(node)  # their values are looked at last, if all else matches
                return True
            return node.weak and not node.args and bool(tensor(node) == pattern)

        op = pattern[0]
        if type(op) is str:
            self.captured[op] = node
            return self.fits(pattern[1], node, cut)
        if node.weak or node.dtype.kind != "f":
            return False
        spelled = node
        if isinstance(node, Routed):  # it stands for its route as well as for what was written
            safe = node.args[0]
            spelled = safe if safe.op is getattr(op, "op", op) else node.written
        if type(op) is Table and spelled.op is not op.op:
            found = _match_table(op, node, self.depth)
            self.bypassed += found[1] if found else ()
            return found is not None and self.fits(pattern[1], found[0], cut)
        if type(op) is not Table and spelled.op is not op:
            return False

        self.bypassed.append(node)
        if isinstance(node, Routed) and spelled is not node.written:
            self.bypassed += node.bypassed
        if spelled.settings:
            self.settings = {**self.settings, **spelled.settings}
        cut = cut or (None if node.requires_grad else node)
        args = spelled.args
        if len(pattern) == 2:
            x = args[0]
            if x.dtype != node.dtype and type(pattern[1]) is str:  # as for the exp of integers
                x = cast(tensor(x), node.dtype).node
            return len(args) == 1 and self.fits(pattern[1], x, cut)
        x, y = args[::-1] if op is add and pattern[1] == 1 and args[0].args else args  # x + 1
        return self.fits(pattern[1], x, cut) and self.fits(pattern[2], y, cut)

    def finish(self, build: Callable[..., Any]) -> Route | None:
        nodes, bypassed = self.captured.copy(), self.bypassed
        for name, node in self.variables:
            if name in nodes:
                if not (same := _same_computation(nodes[name], node, DEPTH)):
                    return None
                node = same[0]
                bypassed += same[1]
            elif node in bypassed and node not in self.captured.values():
                return None  # to use a node and also bypass it would count its `.grad` twice
            nodes[name] = node
        variables = {name: tensor(node) for name, node in nodes.items()}
        for one in self.ones:  # an array of ones passes on its shape and its dtype
            if not np.all(tensor(one) == 1):
                return None
            z = cast(variables["z"], np.result_type(variables["z"].dtype, one.dtype))
            shape = np.broadcast_shapes(z.shape, one.shape)
            variables["z"] = z if z.shape == shape else np.broadcast_to(z, shape)
        result = build(**variables, **self.settings)
        return None if result is None else (result._node, bypassed)


_large_matches: WeakKeyDictionary[Node, dict[tuple[Table, bool], Route]] = WeakKeyDictionary()


def _match_once(table: Table, node: Node, depth: int) -> Route | None:
    """A loop over `log(p[i])` must not compute the log of all of p at each turn."""
    if node.size <= LARGE:
        return _match_table(table, node, depth)
    known, key = _large_matches.setdefault(node, {}), (table, mode.grad)
    if key not in known:
        if not (found := _match_table(table, node, depth)):
            return None
        known[key] = found[0], [x for x in found[1] if x is not node]  # so that it can be freed
    result, bypassed = known[key]
    return result, [node, *bypassed]


def _match_table(table: Table, node: Node, depth: int) -> Route | None:
    if not depth or not node.args:
        return None
    if found := route(table, [node], depth=depth - 1):
        return found
    if not (moved := facts(node).moves):
        return None
    args, bypassed = list(node.args), [node]
    for i in range(len(args))[moved]:
        if args[i].dtype.kind != "f" or not (found := _match_once(table, args[i], depth - 1)):
            return None
        args[i] = found[0]
        bypassed += found[1]
    return _detached_like(node, _reapply(node, args)), bypassed


def _reapply(node: Node, args: Sequence[Node]) -> Node:
    """The same op on other arguments."""
    return mode.interpreter.apply(facts(node), args, node.settings).node


def _same_computation(a: Node, b: Node, depth: int) -> Route | None:
    """One node for both, if `a` and `b` are the same or apply the same ops to the same leaves.

    Two distinct nodes are replaced by a fresh copy, so that each of them counts as bypassed.
    """
    if a is b:
        return a, []
    first, second = as_written(a), as_written(b)
    if first.op is not second.op or a.requires_grad != b.requires_grad or a.weak != b.weak:
        return None
    if not a.args:
        return (a, []) if _same_leaf(a, b) else None
    # `identity` is where `grad` starts, and a user's op may give another result each time.
    if not depth or first.op is identity or not op_name(first) or a.dtype.kind != "f":
        return None
    if len(first.args) != len(second.args):
        return None
    if settings_key(first.settings) != settings_key(second.settings):
        return None
    args, bypassed = [], [a, b]
    for x, y in zip(first.args, second.args):
        if not (same := _same_computation(x, y, depth - 1)):
            return None
        args.append(same[0])
        bypassed += same[1]
    return _detached_like(a, _reapply(first, args)), bypassed


def _same_leaf(a: Node, b: Node) -> bool:
    if a.weak:
        return bool(tensor(a) == tensor(b))
    # The same array entered the graph twice; or `no_grad` dropped the history, so compare values.
    one_array = source_of(a) is source_of(b) is not None
    told_by_value = not (mode.grad or nesting.tracing)
    return not a.requires_grad and (one_array or told_by_value) and same_bits(a.value, b.value)
