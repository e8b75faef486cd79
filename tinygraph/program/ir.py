"""The program: a graph without its intermediate values, as a list of nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.op import Op


@dataclass(eq=False, slots=True)
class Node:
    """A step, which applies `op` to `args`; or, without an op, a constant or an input."""

    op: Op | None
    args: tuple[Node, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    settings: Mapping[str, Any] = field(default_factory=dict)
    value: Any = None  # of a constant: an array, a NumPy scalar or a Python number
    weak: bool = False  # a Python number, which takes on the dtype of what it meets

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_args(self, args: Iterable[Node]) -> Node:
        args = tuple(args)
        if args == self.args:
            return self
        return Node(self.op, args, self.shape, self.dtype, self.settings, None, self.weak)


def constant(value: Any) -> Node:
    weak = type(value) in (bool, int, float)
    return Node(None, (), np.shape(value), np.result_type(value), value=value, weak=weak)


def in_order(results: Iterable[Node], given: Iterable[Node] = ()) -> list[Node]:
    """All that `results` need besides what is `given`, each node after its arguments."""
    done = dict.fromkeys(given)
    skip = len(done)
    stack = [(node, False) for node in reversed(list(results))]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(done)[skip:]


@dataclass(frozen=True)
class Program:
    """`outputs` as a function of `inputs`. It holds only if all its `checks` come out true."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    checks: tuple[Node, ...] = ()

    @property
    def steps(self) -> list[Node]:
        return [node for node in in_order((*self.outputs, *self.checks)) if node.op]

    def rewrite(self, rule: Callable[[Node], Node]) -> Program:
        """Apply `rule` to each node, whose arguments have been rewritten already."""
        new: dict[Node, Node] = {}
        for node in in_order((*self.outputs, *self.checks)):
            new[node] = rule(node.with_args(new[arg] for arg in node.args))
        checks = dict.fromkeys(new[node] for node in self.checks)
        return Program(self.inputs, tuple(new[node] for node in self.outputs), tuple(checks))
