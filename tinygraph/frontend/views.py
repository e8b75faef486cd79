"""Views: slices, transposes and reshapes that show later writes to their base, as in NumPy.

A view is an ordinary result that also remembers two things: its base, which is the tensor that owns
the entries, and the function that made it, such as `lambda x: x[0]`. If the base has changed when
the view is next used, the view is read again.

Whether a reshape gives a view or a copy depends on the memory order. So each such function is also
tried on an array, and NumPy decides.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any
from weakref import ref

import numpy as np

from ..common.nesting import nesting
from ..engine.node import Node
from ..engine.op import Array
from ..engine.tensor import Tensor, gradients_flow
from ..ops.basic.indexing import Index, getitem, join_index, split_index
from ..ops.basic.shapes import transpose
from ..ops.operands import as_tensor
from .decisions import note_decision
from .interpreter import mode
from .pending import Pending, is_few
from .positions import locate, numbered, without_arrays

ViewFunction = Callable[[Array], Array]


@dataclass(eq=False, slots=True)
class View:
    """The `_link` of a tensor that is a view."""

    base: Tensor  # the tensor that owns the entries
    parent: View | None  # if it is a view of a view
    function: ViewFunction  # makes it from its parent or, if it has none, from the base
    seen: Node | None  # the base's node when this view was last read
    grad: bool  # False if it was made under `no_grad`
    key: object = None  # if it was made by indexing: the very object between the brackets,
    index: Index | None = None  # and the same with the numbers that it held then
    takes_tensors: bool = True  # whether the function does
    _positions: Any = None
    is_copy: bool = False  # under `jit`, a supposed view may turn out later to be a copy

    def node_of(self, tensor: Tensor) -> Node:
        """The view's node, read again if the base has changed."""
        if self.seen is not self.base._node:
            if self.positions().size and self.is_copy:
                tensor._link = None
                return tensor._node
            with gradients_flow(self.grad):
                node = as_tensor(self._read()).node
            node.name, node.tensor = tensor._node.name, ref(tensor)
            node.place = tensor._node.place or node.place
            tensor._node, self.seen = node, self.base._node
        return tensor._node

    def _read(self) -> Array:
        base, positions = self.base, self.positions()
        if isinstance(base._link, Pending):
            if (entries := base._link.read(positions)) is not None:
                return entries
            base._link.node_of(base)
        if not self.parent:
            entries = self.function(base)
        elif selection := without_arrays(positions, base.shape):
            entries = selection.read(base)
        elif is_few(positions.size, base.size) or not all(x.takes_tensors for x in self._chain()):
            entries = locate(positions, base.shape).read(base)
        else:  # the user's own steps are quicker than an array of indices, and read better
            entries = base
            for view in reversed([*self._chain()]):
                entries = view.function(entries)
        return np.copy(entries) if entries is base else entries

    def _chain(self) -> Iterator[View]:
        """This view, its parent, and so on. Views may nest too deeply for recursion."""
        view: View | None = self
        while view:
            yield view
            view = view.parent

    def positions(self) -> Array:
        """Which entries of the base it shows."""
        if self._positions is None:
            unknown = itertools.takewhile(lambda view: view._positions is None, self._chain())
            for view in reversed([*unknown]):
                parent = view.parent
                above = parent._positions if parent else positions_of(self.base)
                view._positions = view.function(above)
                view.is_copy = not _is_view(view._positions, above) or bool(
                    parent and parent.is_copy
                )
        return self._positions


def view_link(tensor: Tensor) -> View | None:
    return tensor._link if isinstance(tensor._link, View) else None


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that owns the entries."""
    return tensor._link.base if isinstance(tensor._link, View) else tensor


def positions_of(tensor: Any) -> Array:
    """Which entries of its base a tensor shows."""
    if view := view_link(tensor):
        return view.positions()
    if not hasattr(tensor, "_positions"):
        node = tensor._link.before if isinstance(tensor._link, Pending) else tensor._node
        tensor._positions = numbered(mode.interpreter.in_memory(node))
    return tensor._positions


def fixed_index(index: Index, arrays: list[Array], base: Tensor) -> Index | None:
    """The index with plain numbers in it, if it can be used without copying all of `base`.

    An array in an index is normally an operand, so that formulas and compiled code follow its
    changes. It is fixed only where a loop would otherwise copy a large tensor at every turn.
    """
    if not arrays:
        return index
    if nesting.tracing or not all(is_few(x.size, base._node.size) for x in arrays):
        return None
    values = [x.node.value if isinstance(x, Tensor) else x for x in arrays]
    if any(x.dtype.kind not in "iu" or not x.size for x in values):
        return None
    for x, value in zip(arrays, values):
        note_decision(mode.interpreter.node_of(x), value.copy())
    return join_index(index, [x.tolist() for x in values])


def _needs_positions(tensor: Tensor) -> bool:
    """Whether views of it have to be worked out from its positions, and not from its array.

    That is so once its base was written to: the array may be out of date, or in another order.
    """
    if view := view_link(tensor):
        return view._positions is not None or view.seen is not view.base._node
    return isinstance(tensor._link, Pending)


def _is_view(x: object, of: Array) -> bool:
    return type(x) is np.ndarray and np.may_share_memory(x, of)


def _link(
    result: Tensor,
    source: Tensor,
    function: ViewFunction,
    key: object = None,
    index: Index | None = None,
) -> Tensor:
    """Make `result` a view of `source`. If its node has no value, it is read when it is used."""
    parent = view_link(source)
    base = parent.base if parent else source
    seen = None if result._node.value is None else base._node
    grad = mode.grad and (not parent or parent.grad)
    result._link = View(base, parent, function, seen, grad, key, index)
    return result


def _unread_view(source: Tensor, positions: Array, *how: Any) -> Tensor:
    """A view of these positions. `how` is as for `_link`."""
    result = mode.interpreter.tensor_for(Node(None, (), positions.shape, source.dtype))
    _link(result, source, *how)._link._positions = positions
    return result


def index_into(tensor: Tensor, key: object) -> Array:
    """`tensor[key]`."""
    tensor = mode.interpreter.own(tensor)
    index, arrays = split_index(key)
    joined = join_index(index, arrays) if arrays else index
    if tensor._link is not None and _needs_positions(tensor):
        base = base_of(tensor)
        fixed = fixed_index(index, arrays, base) if isinstance(base._link, Pending) else None
        if fixed is not None:
            positions = (whole := positions_of(tensor))[fixed]
            if _gives_view(arrays) and _is_view(positions, whole):
                return _unread_view(tensor, positions, itemgetter(joined), key, joined)
            with gradients_flow(mode.grad and (tensor is base or tensor._link.grad)):
                if (result := base._link.read(positions)) is not None:
                    return result
    result = getitem(tensor, *arrays, index=index)
    is_array = type(result._node.value) is type(tensor._node.value) is np.ndarray  # no scalars
    if is_array and (not arrays or _gives_view(arrays)):
        _link(result, tensor, itemgetter(joined), key, joined)
    return result


def _gives_view(arrays: list[Array]) -> bool:
    """An index with arrays in it gives a copy, unless each is a tensor that holds one integer."""
    values = [x._node.value if isinstance(x, Tensor) else x for x in arrays]
    return all(isinstance(x, int | np.integer) and not isinstance(x, bool) for x in values)


def view_of(tensor: Tensor, function: ViewFunction, compute: Callable[[], Any]) -> Array:
    """`compute()`, which does to the tensor what NumPy's `function` does to an array."""
    tensor = mode.interpreter.own(tensor)
    if tensor._link is not None and _needs_positions(tensor):
        positions = function(whole := positions_of(tensor))
        if _is_view(positions, whole):
            return _unread_view(tensor, positions, function)
        return unshared(compute(), tensor)
    result = compute()
    result = result.copy("K") if result is tensor else result
    if (array := mode.interpreter.in_memory(tensor._node, compute_it=False)) is not None:
        if not _is_view(viewed := function(array), array):
            return unshared(result)
        result.node.value = viewed  # the same numbers, in NumPy's own memory order
    return _link(result, tensor, function)


def view_by_positions(tensor: Array, function: ViewFunction) -> Array:
    """For a `function` that always gives a view, but works only on arrays."""
    whole = as_tensor(tensor[...])  # a view of a view is read by its positions
    result = _unread_view(whole, function(positions_of(whole)), function)
    result._link.takes_tensors = False
    return result


def transposed(tensor: Tensor) -> Array:
    """`tensor.T`. It is so common that it skips the tests of `view_of` where it can."""
    if tensor._link is not None or nesting.tracing or len(tensor.shape) != 2:
        return np.transpose(tensor)
    result = mode.interpreter.apply(transpose, (tensor,), {"axes": (1, 0)})
    return _link(result, tensor, np.transpose)


def unshared(result: Array, *operands: object) -> Array:
    """Where NumPy gives a new array, make sure that `result` is no view and no operand."""
    if isinstance(result, Tensor):
        if any(result is x for x in operands) or not np.asarray(result.node.value).flags.forc:
            return np.copy(result, "C")
        result._link = None
    return result
