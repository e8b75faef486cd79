"""All that the source says of one graph."""

from __future__ import annotations

from ...common.names import Position
from ...engine.node import Node
from ...graph.routed import history
from .known import Known
from .numbering import numbered
from .operands import Operands
from .row_sums import with_row_sums
from .syntax import Syntax
from .variables import Variables


class Naming:
    """The names in the graph of `root`. It is worked out on request, and changes no node.

    With `row_sums`, they are the names in a copy that has one op for each `sum(t)` of Python's.
    """

    def __init__(self, root: Node, row_sums: bool = False) -> None:
        recorded = history([root])
        self.copies = with_row_sums(recorded) if row_sums else {}
        self.nodes = history([self.copies[root]]) if self.copies else recorded
        self.syntax, known = Syntax(self.nodes), Known(recorded)
        variables = Variables(self.syntax, known)
        self._names = numbered(variables)
        operands = Operands(variables, self._names, known)
        self.operands = operands.graphs  # for the node of `1 - Y`, that as a small graph
        self.were_read = operands.were_read  # their syntax
        # All that a value is called: "W", "self.W", and a helper's name for it.
        self.spellings = {x: variables.spellings[first] for x, first in variables.first.items()}

    def __call__(self, node: Node) -> str | None:
        """`.named` and `label` outrank the source."""
        if node.name is not None and not (isinstance(node.name, Position) and node in self._names):
            return str(node.name)
        return None if node in self.operands else self._names.get(node)
