"""A node that is written one way and computed another. `safeguards/routes.py` makes these."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

from ..engine.node import Node
from .order import topological_order
from .primitive import OPS, Primitive

routed = OPS["routed"] = Primitive(
    lambda x: x, "routed", elementwise=True, keeps_value=True, view=True, basic=True
)
routed.defvjp(lambda g, out, x: g)


class Routed(Node):
    """Its one argument is the stable route, which gives its value and carries its gradient.

    So the walk and the compiler need to know nothing of routes. Only what shows the graph to the
    user looks at `written`.
    """

    __slots__ = ("bypassed", "written")
    written: Node  # the op and the arguments that the user wrote
    bypassed: tuple[Node, ...]  # the nodes behind `written` that the route goes around


def as_written(node: Node) -> Node:
    return node.written if isinstance(node, Routed) else node


def written_args(node: Node) -> tuple[Node, ...]:
    return node.written.args if isinstance(node, Routed) else node.args


def all_args(node: Node) -> tuple[Node, ...]:
    return node.written.args + node.args if isinstance(node, Routed) else node.args


def history(roots: Iterable[Node], routes: bool = False) -> list[Node]:
    """The graph as the user wrote it, oldest node first; with `routes`, the stable routes too."""
    order = topological_order(roots, args_of=all_args if routes else written_args)
    return sorted(order, key=attrgetter("serial"))
