"""Plain operands as the user wrote them: `1 - Y`, `3 * Y`, `reg`, `1 / np.sqrt(d_k)`.

NumPy or Python computed these before they met a tensor, so the graph has only their values. Their
text is worked through again here, on tensors, which records it as a small graph. That is used if it
gives the recorded value.
"""

from __future__ import annotations

import ast
import bisect
import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from ...common.data import NUMBERS, Data, same_bits
from ...engine.node import NO_SETTINGS, Node
from ...engine.tensor import Tensor, gradients_flow
from ...frontend.decisions import explaining
from ...frontend.interpreter import Eager, mode, running
from ...graph.primitive import facts, op_name
from ...graph.rewrite import compute
from ...graph.routed import as_written, history
from ...source.sites import Site
from ...source.variables import base_of, called_name, counter, sources
from ..algebra.terms import in_range
from .interpreter import Plain, meaning
from .known import Known
from .syntax import is_module
from .variables import Variables, aliases, best_name, plain_name

STEPS = 150  # for one operand, over all the values that are tried for its variables
FAILURES = 4  # in a row, after which a text in a loop is given up
MOST_ENTRIES = 10**7  # more than the graph has, in what a wrong guess may compute

MISFITS = TypeError, ValueError, LookupError, ArithmeticError, AttributeError  # of a wrong guess

Within = tuple[ast.AST, ...]  # the definitions that are being followed, as in `x = 2 * x`


class Operands:
    """`graphs` has the plain operands that could be read, each as a graph.

    Its leaves are named data of the user's graph, `Plain`s and numbers.
    """

    def __init__(self, variables: Variables, names: Mapping[Node, str], known: Known) -> None:
        self.syntax = syntax = variables.syntax
        self.variables, self.names, self.known = variables, names, known
        self.graphs: dict[Node, Node] = {}
        self.were_read: set[ast.AST] = set()
        self._spelled: dict[Hashable, list[Node]] = defaultdict(list)
        self._limit = MOST_ENTRIES + max(node.size for node in syntax.nodes)
        for node in syntax.nodes:
            for use in dict.fromkeys(syntax.uses[node]):
                self._spelled[use.scope, use.text].append(node)
            spellings = variables.spellings.get(variables.first.get(node, node), [])
            for name in {*spellings, node.name} - {None}:
                self._spelled[name].append(node)

        self._runs = Counter(use for node in syntax.nodes for use in syntax.uses[node])
        self._turns: Counter[Site] = Counter()
        self._failures: Counter[Site] = Counter()
        self._numbers: dict[Hashable, Node] = {}
        with running(Eager()), explaining(), gradients_flow(True), np.errstate(all="ignore"):
            for node in syntax.nodes:
                is_plain = node.name is None and (node.weak or isinstance(node, Data))
                if is_plain and (graph := self._graph_of(node)):
                    self.graphs[node] = graph
        self._drop_changing_numbers()

    def _graph_of(self, node: Node) -> Node | None:
        uses = self.syntax.uses[node]
        if node in self.names and not any(_is_indexed(use) for use in uses):
            return None
        if not uses and isinstance(node, Data):  # any part of the call may be it
            parts = [x for user in self.syntax.users[node] for x in self.syntax.loose_parts(user)]
            uses = [x for x in parts if not plain_name(x)]
        for use in uses:
            self._turns[use] += 1
            key = use, None if node.shape else repr(node.value)
            if key in self._numbers:
                return self._numbers[key]
            graph = self._read(use, node) if self._failures[use] < FAILURES else None
            self._failures[use] = 0 if graph else self._failures[use] + 1
            if graph:
                self.were_read.add(use.syntax)
                if not any(x.shape for x in history([graph])):  # Y[0] and Y[1] may just be equal
                    self._numbers[key] = graph
                return graph
        return None

    def _read(self, use: Site, node: Node) -> Node | None:
        self._operand, self._use, self._steps = node, use, STEPS
        for value in self._values(use):
            if isinstance(value, Tensor) and _gives(value.node, node):
                is_only_a_name = node.shape and not value.node.args and base_of(use.syntax)
                if not is_only_a_name and self._can_be_written(value.node):
                    return value.node
        return None

    def _drop_changing_numbers(self) -> None:
        """A name such as `t` in `t * dt` stands for another number at each turn."""
        numbers = {
            graph: [x for x in history([graph]) if isinstance(x, Plain) and x.name and not x.shape]
            for graph in set(self.graphs.values())
        }
        distinct = {(x.name, float(x.value)) for xs in numbers.values() for x in xs}
        values = Counter(name for name, _ in distinct)
        is_fixed = lambda x: values[x.name] == 1 and x.name not in self.variables.values_of
        self.graphs = {x: g for x, g in self.graphs.items() if all(map(is_fixed, numbers[g]))}

    # The search. It yields each value that an expression may have, the likeliest first.

    def _values(self, site: Site, within: Within = ()) -> Iterator[object]:
        self._steps -= 1
        if self._steps < 0:
            return
        if base_of(site.syntax) and not is_module(site):
            yield from self._variable(site, within)
        if found := meaning(site, self._limit):
            parts, function = found
            for values in self._each([site.at(x) for x in parts], within):
                with contextlib.suppress(*MISFITS):
                    yield function(*values)

    def _each(self, sites: Sequence[Site], within: Within) -> Iterator[tuple[object, ...]]:
        if not sites:
            yield ()
            return
        for first in self._values(sites[0], within):
            for rest in self._each(sites[1:], within):
                yield first, *rest

    def _variable(self, site: Site, within: Within) -> Iterator[object]:
        if loop := counter(site):  # its value is known if every turn is in the graph
            if self._runs[self._use] in self._lengths(*loop, within):
                yield loop[0] + self._turns[self._use] - 1
            return
        name = best_name(site)
        for node in self._nearest((site.scope, site.text)):
            if node.weak or not (node.shape or node.tensor):
                yield from [_named(node.value, name, site)] if name else ()
            elif node is not self._operand:
                yield self._stand_in(node)
        if not name:
            return
        for source, _ in sources(site):
            inside = (*within, source.syntax)
            for value in () if source.syntax in within else self._values(source, inside):
                if type(value) in NUMBERS:
                    yield _named(value, name, site)
                elif isinstance(value, Tensor) and value.shape and not value.node.args:
                    yield value
                elif isinstance(value, Tensor) and self._can_be_written(made := value.node):
                    yield _named(made.value if made.shape else made.value.item(), name, site)
        for alias in filter(None, dict.fromkeys([name, plain_name(site)])):
            yield from (self._stand_in(x) for x in self._nearest(alias) if x is not self._operand)
            for value in itertools.islice(self.known.values(alias), 4):
                is_array = type(value) is np.ndarray or isinstance(value, np.generic)
                if type(value) in NUMBERS or (is_array and np.asarray(value).dtype.kind in "biuf"):
                    yield _named(value, name, site)

    def _lengths(self, start: int, call: Site, within: Within) -> Iterator[int]:
        """How many turns a `range` or an `enumerate` may have."""
        assert isinstance(call.syntax, ast.Call)
        is_range = called_name(call.syntax) == "range"
        for value in self._values(call.at(call.syntax.args[-1 if is_range else 0]), within):
            if isinstance(value, Tensor) and value.shape:
                yield value.shape[0]
            elif is_range and isinstance(value, Tensor | int):
                yield int(value) - start
            elif isinstance(value, tuple):
                yield len(value)

    def _nearest(self, key: Hashable) -> list[Node]:
        """Of the nodes that are spelled so, the next before and after the operand."""
        nodes, age = self._spelled.get(key, []), self._operand.serial
        i = bisect.bisect_left(nodes, age, key=lambda x: x.serial)
        return sorted(nodes[max(i - 1, 0) : i + 2], key=lambda x: abs(x.serial - age))

    def _stand_in(self, node: Node) -> Tensor:
        """Named data stands for itself. Of any other node, an operand can only use the shape."""
        if node.args or not (node.name or node in self.names):
            node = Node(None, (), node.shape, node.dtype, NO_SETTINGS, node.value, True)
        return mode.interpreter.tensor_for(node)

    def _can_be_written(self, graph: Node) -> bool:
        """Whether its leaves are named data and ordinary numbers, with one value for a name."""
        values: dict[str, np.ndarray] = {}
        for x in [x for x in history([graph]) if not x.args]:
            name = x.name or self.names.get(x)
            if x.requires_grad or (x.shape and not name):
                return False
            if name and not same_bits(values.setdefault(name, x.value), x.value):
                return False
            if isinstance(x, Plain) and not (x.shape or (x.dtype != bool and in_range(x.value))):
                return False
        return True


def _named(value: object, name: str, variable: Site) -> Tensor:
    is_size = any(_measures(alias.syntax) for alias, _ in aliases(variable))
    return mode.interpreter.tensor_for(Plain(value, name, variable, is_size))


def _measures(syntax: ast.AST) -> bool:
    """Whether it is the likes of `X.shape[1]`, `len(y)` or `float(y.size)`."""
    match syntax:
        case ast.Subscript(ast.Attribute(attr="shape")) | ast.Attribute(attr="size"):
            return True
        case ast.Call(ast.Name(name), [inner]):
            return name == "len" or (name in ("float", "int") and _measures(inner))
    return False


def _is_indexed(use: Site) -> bool:
    """`X[0]` is a name of its own only if X is a list."""
    return isinstance(use.syntax, ast.Subscript) and not plain_name(use)


def _gives(graph: Node, operand: Node) -> bool:
    """Whether it has the recorded value, and no integer in it has wrapped around."""
    if graph.shape != operand.shape or (graph.dtype == bool) != (operand.dtype == bool):
        return False
    rounding = 4 * float(np.finfo(operand.dtype).eps) if operand.dtype.kind == "f" else 0
    if not np.allclose(graph.value, operand.value, rounding, 0, equal_nan=True):
        return False
    for node in map(as_written, history([graph])):
        if node.dtype.kind != "f" and is_arithmetic(node):
            real = compute(node, [np.asarray(x.value, float) for x in node.args])
            if not np.array_equal(real, node.value):
                return False
    return True


def is_arithmetic(node: Node) -> bool:
    """Whether formulas may treat the op's integers as real numbers."""
    is_operator = facts(node).symbol in ("+", "-", "*", "**")
    return is_operator or op_name(node) in ("negative", "transpose", "reshape")
