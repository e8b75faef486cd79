"""Bottom-up passes over a graph: rewriting it, and evaluating it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from ..engine.node import Node
from .build import with_args
from .order import topological_order

T = TypeVar("T")


def fold(
    roots: Iterable[Node],
    step: Callable[[Node, list[T]], T],
    done: dict[Node, T] | None = None,
    args_of: Callable[[Node], Sequence[Node]] = attrgetter("args"),
) -> dict[Node, T]:
    """`step(node, the results for its arguments)` for every node, arguments first.

    The results are added to `done`. The pass stops at nodes that are in there already.
    """
    results = {} if done is None else done
    is_new = lambda node: node not in results
    for node in topological_order(filter(is_new, roots), is_new, args_of):
        results[node] = step(node, [results[x] for x in args_of(node)])
    return results


def rewrite(
    roots: Sequence[Node], rule: Callable[[Node], Node], done: dict[Node, Node] | None = None
) -> list[Node]:
    """The `roots`, with `rule` applied to each node once its arguments have been rewritten."""
    new = fold(roots, lambda node, args: rule(with_args(node, args)), done)
    return [new[root] for root in roots]


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """A copy of `root` with some of its nodes replaced."""
    return rewrite([root], lambda node: node, dict(replacements))[0]


def compute(node: Node, operands: Sequence[Any]) -> Any:
    """The node's op on these values. A leaf gives its own."""
    return node.op.forward(*operands, **node.settings) if node.op and node.args else node.value


def evaluate(
    root: Node, values: dict[Node, Any], step: Callable[[Node, list[Any]], Any] = compute
) -> Any:
    """The value of `root`, given the `values` of some nodes. It adds those that it computes."""
    return fold([root], step, values)[root]
