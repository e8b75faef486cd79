"""The one search of a graph, for all that reads it from the inputs to the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from ..engine.node import Node

needs_grad = attrgetter("requires_grad")


def topological_order(
    roots: Iterable[Node],
    keep: Callable[[Node], object] | None = None,
    args_of: Callable[[Node], Sequence[Node]] = attrgetter("args"),
) -> list[Node]:
    """The `roots` and all that they were computed from, each node after its arguments.

    An argument for which `keep` is false is left out, with all that is reached only through it.
    The search is this one, but with a stack of its own, since recursion would limit the depth:

        def visit(node):
            if node not in seen:
                seen.add(node)
                for x in filter(keep, node.args):
                    visit(x)
                order.append(node)
    """
    order, seen = [], set()
    path: list[Node] = []  # from a root down to the node that is being searched
    unsearched = [iter(roots)]  # the roots, then the remaining arguments of each node on the path
    while unsearched:
        for node in unsearched[-1]:
            # The path is empty for a root, and a root is always kept.
            if node not in seen and (not path or keep is None or keep(node)):
                seen.add(node)
                path.append(node)
                unsearched.append(iter(args_of(node)))
                break
        else:  # all its arguments are in the order, so the node may follow
            unsearched.pop()
            if path:
                order.append(path.pop())
    return order
