"""Item assignments that wait until the whole tensor is needed.

Nodes never change, so each `out[i] = v` would copy all of `out`, and a loop that fills it would
take quadratic time. Instead the tensor keeps a list of its writes. A read of a few entries goes
straight to the values that were written there, and only a read of the whole makes one new node.
"""

from __future__ import annotations

import math
from weakref import ref

import numpy as np

from ..common.data import value_of
from ..engine.node import Node, Shape
from ..engine.op import Array
from ..engine.tensor import Tensor, gradients_flow
from ..graph.build import variable
from ..ops.arrays.assigning import Keys, setitem, setitems
from ..ops.basic.indexing import Index
from ..ops.operands import as_tensor
from .interpreter import mode
from .positions import locate


def is_few(entries: int, size: int) -> bool:
    """Whether it is cheaper to handle so many entries alone than to copy the whole tensor."""
    return size > 4096 and size > 64 * entries


def point(tensor: Tensor, node: Node) -> None:
    """Make a new node the tensor's value."""
    tensor._node, tensor._link, node.tensor = node, None, ref(tensor)


class Pending:
    """The `_link` of a tensor with writes that are not yet in its node."""

    def __init__(self, before: Node) -> None:
        self.before = before
        self.writes: list[tuple[Index, Node, Shape]] = []  # where, what, and the shape selected
        # For each entry, the last write to it (-1 for none) and its position in that write.
        self._writer = self._offset = np.empty(0, np.intp)
        self._indexed = 0  # how many writes those two arrays know of

    def add(
        self, tensor: Tensor, index: Index, value: Node, selected: Shape, place: object
    ) -> None:
        self.writes.append((index, value, selected))
        note = variable(self.before)  # a node with no value, which tells views of the change
        note.requires_grad = tensor._node.requires_grad or value.requires_grad
        note.place = place
        tensor._node, tensor._link = note, self

    def node_of(self, tensor: Tensor) -> Node:
        """Carry out the writes."""
        # Of several writes to one place, only the last counts.
        last = {repr(index): k for k, (index, _, _) in enumerate(self.writes)}
        indices, values, _ = zip(*[self.writes[k] for k in sorted(last.values())])
        keys = Keys(indices)
        keys.shape = self.before.shape
        one_plain = len(keys) == 1 and not any(isinstance(item, list) for item in keys[0])
        op, settings = (setitem, {"index": keys[0]}) if one_plain else (setitems, {"keys": keys})
        with gradients_flow(mode.grad or tensor._node.requires_grad):
            node = mode.interpreter.apply(op, (self.before, *values), settings)._node
        node.place = tensor._node.place
        point(tensor, node)
        return node

    def read(self, positions: Array) -> Array | None:
        """The entries at these positions; None if carrying out the writes is cheaper."""
        steps = [abs(step) for step, n in zip(positions.strides, positions.shape) if n > 1]
        if not positions.size or steps != sorted(steps, reverse=True):  # this gives only C order
            return None
        self._index_writes()
        writers = self._writer.reshape(-1)[positions]
        first = writers.item(0)
        if not writers.ndim or (writers == first).all():
            entries = self._from(first, positions)
            if type(value_of(entries)) is np.ndarray and type(positions) is not np.ndarray:
                return entries[()]  # a scalar
            return np.copy(entries, "C")
        if not is_few(positions.size, self._writer.size):
            return None
        sources = sorted(set(writers.ravel().tolist()))
        if not is_few(8 * len(sources), self._writer.size):  # each source takes several ops
            return None
        out = as_tensor(np.zeros(positions.shape, self.before.dtype))
        for source in sources:
            where = np.nonzero(writers == source)
            out[where] = self._from(source, positions[where])
        return out

    def _from(self, source: int, positions: Array) -> Array:
        """Entries that all come from write number `source`; for -1, from before the writes."""
        tensor_for = mode.interpreter.tensor_for
        if source < 0:
            return locate(positions, self.before.shape).read(tensor_for(self.before))
        _, node, selected = self.writes[source]
        value = tensor_for(node)
        value = value if node.shape == selected else np.broadcast_to(value, selected)
        if not selected:
            return np.broadcast_to(value, positions.shape) if positions.ndim else value
        return locate(self._offset.reshape(-1)[positions], selected).read(value)

    def _index_writes(self) -> None:
        """Bring `_writer` and `_offset` up to date."""
        if not self._indexed:
            self._writer = np.full(self.before.shape, -1, np.intp)
            self._offset = np.zeros(self.before.shape, np.intp)
        for k in range(self._indexed, len(self.writes)):
            index, _, selected = self.writes[k]
            self._writer[index] = k
            self._offset[index] = (
                np.arange(math.prod(selected)).reshape(selected) if selected else 0
            )
        self._indexed = len(self.writes)
