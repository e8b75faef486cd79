"""The warning for a NaN or an infinity that really arises: which op made it, and at which line."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np

from ..common.data import value_of
from ..common.messages import NumericalWarning, describe, source_line, warn
from ..common.nesting import nesting
from ..engine.node import Node
from ..engine.op import Array
from ..graph.order import topological_order
from ..graph.routed import as_written, history, written_args

# For a node that a recorded rule made: the node whose rule it was. A later pass blames that one.
_made_for: weakref.WeakKeyDictionary[Node, Node] = weakref.WeakKeyDictionary()


def is_finite(x: Node | Array) -> bool:
    return bool(np.isfinite(x.value if isinstance(x, Node) else value_of(x)).all())


def note_rule(part: Node, node: Node, since: int) -> None:
    """The rule of `node` has recorded `part`, which is not finite."""
    for made in topological_order([part], keep=lambda x: x.serial > since):
        if made.serial > since and not is_finite(made):
            _made_for[made] = node


def blame(root: Node, suspects: Sequence[tuple[Node, Node]], spoiled: Sequence[Node]) -> None:
    """Warn once. A suspect is a (result, operand) where a finite gradient turned into another."""
    nodes, downstream = history([root], routes=True), set(spoiled)
    for node in nodes:
        if not downstream.isdisjoint(node.args):
            downstream.add(node)
    node = next((result for result, x in suspects if x in downstream), root)
    # If the forward pass already held a NaN or an infinity, the fault lies where that began.
    while earlier := [x for x in written_args(node) if not x.weak and not is_finite(x)]:
        node = earlier[0]
    while node in _made_for:
        node = _made_for[node]
    if (op := as_written(node).op) is None or not node.args:
        cause = f"it comes from {describe(node, 'an input')}"
    else:
        what = "derivative" if is_finite(node) else "value"
        # An op on a stable route has no place of its own, but the route's end has.
        place = next((x.place for x in (node, *nodes) if x.place and x.serial >= node.serial), None)
        cause = f"it first arises in the {what} of {op.name}, which made {describe(node)}"
        cause += f" at {source_line(*place)}" if place else ""
    nesting.warnings += 1
    target = describe(spoiled[0], "an input")
    warn(f"the gradient for {target} holds NaN or infinity: {cause}", NumericalWarning)
