"""Item assignment and in-place operators, with NumPy's meaning.

A write never changes a node. It points the tensor that owns the entries at a new one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.data import value_of
from ..common.messages import describe, name_of, user_frame, user_place
from ..engine.node import Node
from ..engine.op import Array
from ..engine.tensor import Tensor, gradients_flow
from ..graph.build import joint_shape, placeholder
from ..graph.routed import as_written
from ..ops.arrays.assigning import At, fitted, setitem
from ..ops.basic.indexing import getitem, split_index
from ..ops.basic.shapes import stop_gradient
from ..ops.operands import as_tensor, cast, is_number, operand
from .interpreter import mode
from .pending import Pending, point
from .plain import Function
from .positions import locate
from .refusals import instruction_in
from .views import base_of, fixed_index, view_link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


class ReadOnly:
    """The `_link` of a tensor that stands for a read-only array, as `t.value` does under `jit`."""

    def node_of(self, tensor: Tensor) -> Node:
        return tensor._node


class Flat:
    """`t.flat`: the entries in one row, to read and to write."""

    def __init__(self, tensor: Array) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return self.tensor.size

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: int | slice | Array) -> Array:
        return self.tensor[self._index(key)]

    def __setitem__(self, key: int | slice | Array, values: ArrayLike) -> None:
        index, values = self._index(key), operand(values).ravel()
        shape = np.shape(index[0])  # too few values are repeated
        self.tensor[index] = values[np.arange(np.size(index[0])).reshape(shape) % values.size]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tensor, dtype).ravel()

    def _index(self, key: Any) -> tuple[np.ndarray, ...]:
        numbers = range(len(self)) if isinstance(key, int | slice) else np.arange(len(self))
        return np.unravel_index(np.asarray(numbers[key], np.intp), self.tensor.shape)


def _is_parameter(tensor: Tensor) -> bool:
    """A private tensor, as `record` makes them, is no parameter even if its node is one."""
    is_leaf = tensor._node.op is None and tensor._link is None
    return is_leaf and tensor._node.requires_grad and not hasattr(tensor, "_is_private")


def assign(tensor: Tensor, key: object, values: ArrayLike) -> None:
    """`tensor[key] = values`."""
    tensor = mode.interpreter.own(tensor)
    base = base_of(tensor)
    if isinstance(values, Tensor) and (view := view_link(values)) and view.base is base:
        if view.key is key and key is not None and view.parent is view_link(tensor):
            return  # Python ends `t[key] += u` with this, after `+=` has written through the view
        if instruction_in(user_frame()).callee[-1:] == ["shuffle"]:
            # NumPy would swap the rows as it swaps the items of a list, and so lose some.
            raise TypeError(
                "shuffle cannot move a tensor's rows: write `x = x[rng.permutation(len(x))]`"
            )
    if tensor._link is None and tensor._node.args and isinstance(tensor._node.value, np.generic):
        raise TypeError(f"{describe(tensor)} is a scalar, which does not support item assignment")
    if tensor.dtype.kind in "iu" and is_number(values):
        whole = math.trunc(values) if type(value_of(values)) is float else values  # type: ignore[arg-type]
        values = tensor.dtype.type(0) + whole  # as in NumPy, NaN and what does not fit are errors
    elif tensor.dtype.kind == "i" and isinstance(value_of(values), np.generic):
        _check_range(operand(values), tensor)
    values = operand(values)
    if _is_parameter(base):
        _check_update(base, _step_in(values, base))
    _write(tensor, key, values)


def _check_range(number: Array, tensor: Tensor) -> None:
    """One of NumPy's scalars, too, must not wrap around."""
    if not np.can_cast(number.dtype, tensor.dtype):
        limits = np.iinfo(tensor.dtype)
        if not mode.interpreter.require((limits.min - 1 < number) & (number < limits.max + 1)):
            raise OverflowError(
                f"{describe(tensor)} holds {tensor.dtype}, so {value_of(number)} does not fit"
            )


def update(tensor: Tensor, op: Function, other: Array) -> Array:
    """`tensor += other` and its relatives."""
    own = mode.interpreter.own(tensor)
    base = base_of(own)
    if _is_parameter(base):
        _check_update(base, other)
        new = op(own.value, other.value if isinstance(other, Tensor) else other)
        if own is base:
            set_value(own, new, is_fresh=True)
            return tensor
    elif own._link is None and type(own._node.value) is not np.ndarray:
        return op(own, other)  # a scalar cannot change, so Python binds the name to a new one
    else:
        new = op(own, other)
    check_fit(own, new, op.__name__)
    _write(own, ..., operand(new), is_fresh=True)
    return new if hasattr(new, "to_numpy") else tensor  # pandas takes over the name


def check_fit(tensor: Tensor, result: Array, function: str) -> None:
    """`+=` and `out=` keep the tensor's shape and dtype."""
    if joint_shape([result.shape, tensor.shape]) != tensor.shape:
        raise ValueError(
            f"{function}: a result of shape {result.shape} does not fit into {describe(tensor)}"
        )
    if not np.can_cast(result.dtype, tensor.dtype, "same_kind"):
        raise TypeError(
            f"{function}: {describe(tensor)} holds {tensor.dtype}, so it cannot take a "
            f"{result.dtype} result in place: write `a = a + b` for `a += b`"
        )


def set_value(tensor: Tensor, new: Array, is_fresh: bool = False) -> None:
    """Give a leaf other numbers. Its name stays, and its gradient goes.

    If `new` is fresh, nothing else uses it, so it needs no copy.
    """
    tensor = mode.interpreter.own(tensor)
    old = tensor.node
    if old.op is not None:
        name = (as_written(old).op or old.op).name
        raise TypeError(f"{describe(tensor)} was computed by {name}: only a leaf is set")
    new = operand(new)
    if new.shape != old.shape:
        if new.shape:
            raise ValueError(f"cannot give {describe(tensor)} a value of shape {new.shape}")
        new = np.full_like(tensor if isinstance(new, Tensor) else old.value, new)
    if new.dtype != old.dtype:
        new = new.astype(old.dtype, casting="same_kind")
    if type(old.value) is not np.ndarray:
        new = new[()]  # a scalar stays one
    elif not (is_fresh or isinstance(new, Tensor)):
        new = new.copy("K")
    node = mode.interpreter.leaf(new, shared=False)
    node.requires_grad, node.name, node.place = old.requires_grad, old.name, old.place
    point(tensor, node)


def refuse_new_shape(tensor: Tensor, shape: object) -> None:
    name = name_of(tensor) or "t"
    raise AttributeError(
        f"a tensor's shape cannot be set: write `{name} = {name}.reshape({shape})`"
    )


def _check_update(parameter: Tensor, step: object) -> None:
    """A parameter may change under `no_grad`, or after `backward()` by a step with no gradient."""
    if mode.grad and (getattr(step, "requires_grad", False) or parameter.grad is None):
        raise TypeError(
            f"this would overwrite the parameter {describe(parameter, 'given')}. To compute with "
            "it, write `h = h + x`, or change `h.copy()`. To update it, call backward() first, or "
            "use `with tg.no_grad():`"
        )


def _step_in(values: Array, parameter: Tensor) -> object:
    """Python runs `W[i] -= step` as `W[i] = W[i] - step`. Find that step, or else give `values`."""
    if isinstance(values, Tensor) and len(args := values.node.args) == 2:
        source = args[0]
        while source.op is not None and source.args and getattr(source.op, "view", False):
            source = source.args[0]
        if args[0].op is getitem and source is parameter.node:
            return args[1]
    return values


def _write(tensor: Tensor, key: object, values: Array, is_fresh: bool = False) -> None:
    """`tensor[key] = values`. For `is_fresh`, see `set_value`."""
    base = base_of(tensor)
    if isinstance(base._link, ReadOnly):
        raise ValueError("assignment destination is read-only")
    if getattr(values, "requires_grad", False):
        if tensor.dtype.kind != "f" and mode.grad:
            raise TypeError(
                f"{describe(tensor)} holds {tensor.dtype}, which would cut {describe(values)} off "
                "from its gradient: make it with dtype=float"
            )
        values = values if mode.grad else stop_gradient(values)
    values = cast(values, tensor.dtype)
    if tensor is not base:
        key, values = _in_the_base(tensor, key, values)

    if _is_parameter(base):
        with gradients_flow(False):
            set_value(base, At(base, key).set(values))
    elif key is ...:
        _replace(base, values, is_fresh)
    elif (index := fixed_index(*split_index(key), base)) is not None:
        selected = placeholder(base)[index].shape
        values = as_tensor(fitted(values, selected, base))
        # Only note the write, so that a loop does not copy the whole tensor at each turn.
        pending = base._link or Pending(base._node)
        pending.add(base, index, values.node, selected, user_place())
    else:
        with gradients_flow(mode.grad or base._node.requires_grad):
            _replace(base, At(base, key).set(values), is_fresh=True)


def _in_the_base(tensor: Tensor, key: object, values: Array) -> tuple[object, Array]:
    """For a write to a view, the key and the values of the same write to its base."""
    view, base = tensor._link, tensor._link.base
    if (index := fixed_index(*split_index(key), base)) is None:
        with gradients_flow(mode.grad or tensor.node.requires_grad):
            key, index, values = ..., (...,), At(tensor, key).set(values)
    if key is ... and view.index is not None and view.parent is None:
        return (... if view.key is ... else view.index), values
    positions = view.positions()
    if not positions.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if positions.size and view.is_copy:
        raise TypeError(
            f"whether {describe(tensor)} is a view depends on the memory order: write to a .copy()"
        )
    selection = locate(positions[index], base.shape)
    values = fitted(values, selection.shape, tensor)
    return selection.key or ..., selection.arranged(values, placeholder(base)[selection.key].shape)


def _replace(base: Tensor, values: Array, is_fresh: bool) -> None:
    """Write all the entries. The memory order stays, since it decides what is a view later."""
    values = as_tensor(fitted(values, base.shape, base))
    if values.shape != base.shape:
        values = np.broadcast_to(values, base.shape)
    old = base._link.before if base._link else base._node
    like, flags = np.asarray(old.value), np.asarray(value_of(values)).flags
    if not like.flags.forc and 0 not in like.strides:  # neither C nor Fortran order
        values = setitem(mode.interpreter.tensor_for(old).detach(), values, index=(...,))
    elif not (is_fresh and (flags.fnc if like.flags.fnc else flags.c_contiguous)):
        values = np.copy(values, "F" if like.flags.fnc else "C")
    point(base, as_tensor(values if base.shape else values[...]).node)
