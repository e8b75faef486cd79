"""The program: a graph without its intermediate values, between inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..engine.node import Node
from ..graph.build import is_constant, with_args
from ..graph.order import topological_order
from ..graph.rewrite import fold


@dataclass(frozen=True)
class Program:
    """`outputs` as a function of `inputs`."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    checks: tuple[Node, ...] = ()  # the program holds only if all these come out true
    may_raise: tuple[Node, ...] = ()  # steps that have to run even if nothing uses their result
    decisions: tuple[Node, ...] = ()  # comparisons and roundings, which a last digit can flip
    column_major: tuple[Node, ...] = ()  # the inputs that come in Fortran order

    @property
    def roots(self) -> tuple[Node, ...]:
        return *self.outputs, *self.checks, *self.may_raise

    @property
    def steps(self) -> list[Node]:
        return [node for node in topological_order(self.roots) if node.op]

    def mapped(self, new: Mapping[Node, Node]) -> Program:
        """The program of the `new` nodes, without the checks that have turned out to be true."""
        inputs, outputs = (tuple(new.get(x, x) for x in xs) for xs in (self.inputs, self.outputs))
        checks, *marked = (
            tuple(dict.fromkeys(new[x] for x in nodes if x in new))
            for nodes in (self.checks, self.may_raise, self.decisions, self.column_major)
        )
        checks = tuple(x for x in checks if not (is_constant(x) and x.value))
        return Program(inputs, outputs, checks, *marked)

    def fold(self, step: Callable[[Node, list[Node]], Node]) -> Program:
        """Each node is replaced with `step(node, the replacements of its arguments)`."""
        return self.mapped(fold(self.roots, step))

    def rewrite(self, rule: Callable[[Node], Node]) -> Program:
        return self.fold(lambda node, args: rule(with_args(node, args)))
