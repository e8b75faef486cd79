"""Python's `sum(t)` records `0 + t[0] + t[1] + ...`. Formulas read that as `np.sum(t, axis=0)`."""

from __future__ import annotations

import ast

import numpy as np

from ...engine.node import Node, next_serial
from ...engine.op import Op, Settings
from ...engine.tensor import gradients_flow, mode
from ...graph.order import topological_order
from ...graph.primitive import OPS, facts, op_name
from ...graph.routed import as_written
from ...source.sites import place_key, site_of


@np.errstate(all="ignore")
def with_row_sums(nodes: list[Node]) -> dict[Node, Node]:
    """A new node for each such sum, and for all that follows from one. `nodes` is oldest first.

    The ops are applied again, so that a softmax that was written with `sum` is known as one.
    """
    new: dict[Node, Node] = {}
    summed: dict[Node, Node] = {}
    for node in nodes:
        written = as_written(node)
        if whole := _summed_over_rows(node):
            whole = summed[whole] if whole in summed and _is_argument(whole, node) else whole
            summed[node] = whole
            settings = {"axis": tuple(range(len(whole.shape) - len(node.shape))), "keepdims": False}
            new[node] = _in_place_of(node, OPS["sum"], [new.get(whole, whole)], settings)
        elif any(x in new for x in written.args):
            if not op_name(written):
                return {}  # a user's op may give another result each time
            args = [new.get(x, x) for x in written.args]
            new[node] = _in_place_of(node, facts(written), args, written.settings)
    return new


def _summed_over_rows(total: Node) -> Node | None:
    """t, if one call has made all of `0 + t[0] + ... + t[-1]`."""
    if op_name(total) != "add" or op_name(total.args[1]) != "getitem" or total.dtype.kind != "f":
        return None
    whole, partial = total.args[1].args[0], total
    for i in reversed(range(whole.shape[0] if whole.shape else 0)):
        if op_name(partial) != "add" or op_name(row := partial.args[1]) != "getitem":
            return None
        is_row = row.args == (whole,) and row.settings["index"] == (i,)
        places = {place_key(x.place) for x in (row, partial, total)}
        if not (is_row and len(places) == 1 and row.requires_grad == whole.requires_grad):
            return None
        partial = partial.args[0]
    return whole if partial.weak and partial.value == 0 and total.dtype == whole.dtype else None


def _is_argument(inner: Node, outer: Node) -> bool:
    """Whether the source has `sum(sum(t))`, so that no variable holds the inner sum."""
    part, call = site_of(inner.place), site_of(outer.place)
    return bool(part and call and part.syntax in ast.iter_child_nodes(call.syntax))


def _in_place_of(old: Node, op: Op, args: list[Node], settings: Settings) -> Node:
    """`op(*args)`, with the name, the place in the source and the age of `old`."""
    start = next_serial()
    with gradients_flow(True):
        new = mode.interpreter.apply(op, args, settings).node
    # The nodes of a stable route have to be just older than their result.
    for k, x in enumerate(topological_order([new], keep=lambda x: x.serial > start), 2):
        x.serial = old.serial - 1 / k  # type: ignore[assignment]
    new.name, new.place, new.serial, new.tensor = old.name, old.place, old.serial, old.tensor
    new.requires_grad = old.requires_grad
    return new
