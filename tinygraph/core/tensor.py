"""The tensor: a value, and a record of the op and operands that made it."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import backward as backprop
from .data import Array, as_array, freeze, snapshot
from .dispatch import FUNCTIONS, NO_SETTINGS, ArrayLike
from .messages import describe, html_table
from .mode import mode
from .saving import reduce_tensor

if TYPE_CHECKING:
    from .op import Op

# Operands exist before their result, so sorting by serial number is a topological sort.
next_serial = itertools.count().__next__


class Stable(NamedTuple):
    """The same value by a route that cannot overflow. `ops/stable.py` lists the cases."""

    tensor: Tensor  # the gradient flows through this one ...
    skipped: tuple[Tensor, ...]  # ... and so passes these by


class Tensor(ArrayLike):
    """An array that remembers how it was computed. `Tensor(value)` copies `value`."""

    __slots__ = (
        "__weakref__", "_grad", "_value", "inputs", "name", "offset", "op", "operands", "origin",
        "requires_grad", "serial", "settings", "stable",
    )  # fmt: skip

    _value: Array  # never changed in place: an update puts a new array here
    _grad: Any  # None, the user's own array, or a tuple of terms to add up when it is first read
    op: Op | None  # None for a leaf
    operands: tuple[Any, ...]  # tensors and Python numbers
    inputs: tuple[Array, ...]  # the values that the operands had when the op ran
    settings: dict[str, Any]  # the op's keyword arguments, such as `axis`
    stable: Stable | None
    origin: Any  # the user's code that applied the op; for data, a weak reference to the original
    offset: int  # where in that code
    serial: int

    def __init__(self, value: Any, requires_grad: bool = False, name: str | None = None) -> None:
        if isinstance(value, Tensor) and value.requires_grad and mode.grad and not requires_grad:
            raise TypeError(
                f"Tensor(t) would cut {describe(value)} off from its gradient: use it as it is, "
                "or write t.detach()"
            )
        self._start(None, requires_grad, name)
        new = value if isinstance(value, Tensor) else as_array(value)
        if requires_grad and new.dtype.kind != "f":
            new = new.astype(np.float64)
        self._store(new)

    def _start(self, value: Array, requires_grad: bool = False, name: str | None = None) -> Tensor:
        """Become a leaf that holds `value` itself."""
        self._value, self.requires_grad, self.name = value, requires_grad, name
        self.op = self._grad = self.stable = self.origin = None
        self.operands = self.inputs = ()
        self.settings = NO_SETTINGS
        self.serial = next_serial()
        return self

    def _store(self, new: Array) -> None:
        if mode.tracer:
            mode.tracer.assign(self, new)
        else:
            self._value = new._value if isinstance(new, Tensor) else freeze(new.copy("K"))

    # The value

    @property
    def value(self) -> Any:
        """A read-only array. Assign to it to update a parameter; that clears `.grad`."""
        # Under `jit` an array would be frozen into the program, so a tensor stands in for it.
        return self.detach() if mode.tracer else self._array()

    @value.setter
    def value(self, new: Any) -> None:
        if self.op is not None:
            raise TypeError(f"{describe(self)} was computed by {self.op.name}: only a leaf is set")
        new = new if isinstance(new, Tensor) else as_array(new)
        if new.shape != self.shape:
            if new.shape:
                raise ValueError(f"cannot give {describe(self)} a value of shape {new.shape}")
            new = np.broadcast_to(new, self.shape)
        if new.dtype != self.dtype:
            new = new.astype(self.dtype, casting="same_kind")
        self._store(new)
        self.grad = None

    def _array(self) -> np.ndarray:
        array = np.asarray(self._value)
        array.setflags(write=False)
        return array

    shape = property(operator.attrgetter("_value.shape"))
    ndim = property(operator.attrgetter("_value.ndim"))
    size = property(operator.attrgetter("_value.size"))
    dtype = property(operator.attrgetter("_value.dtype"))

    def _update(self, op: Callable[..., Tensor], other: Any) -> Tensor:
        """`W -= step` updates a parameter. On any other tensor it means `W = W - step`."""
        if mode.tracer:
            mode.tracer.update_in_place(self)
        if self.op is not None or not self.requires_grad:
            return op(self, other)
        if mode.grad and (getattr(other, "requires_grad", False) or self.grad is None):
            raise TypeError(
                f"an in-place operator would overwrite the parameter {describe(self, 'given')}. To "
                "compute with it, write `h = h + x`. To update it, call backward() first, or "
                "use `with tg.no_grad():`"
            )
        self.value = op(self.value, other.value if isinstance(other, Tensor) else other)
        return self

    # The gradient

    @property
    def grad(self) -> Any:
        """What the last `backward()` found: an array of this shape and dtype, or None."""
        if mode.tracer:
            mode.tracer.read_grad(self)
        if type(self._grad) is tuple:
            self._grad = backprop.add_up(self._grad)
        return self._grad

    @grad.setter
    def grad(self, new: Any) -> None:
        if new is not None:
            new = new if isinstance(new, Tensor) else as_array(new)
            if new.shape != self.shape:
                raise ValueError(f"cannot give {describe(self)} a gradient of shape {new.shape}")
            new = new.astype(self.dtype)
        if mode.tracer:
            mode.tracer.write_grad(self)
        self._grad = new

    def backward(self, grad: Any = None, *, accumulate: bool = False) -> None:
        """Set `.grad` on every tensor between the parameters and this one.

        `grad` is the gradient that arrives here, needed unless this is a scalar. With
        `accumulate=True` the results are added to the old `.grad`, and do not replace it.
        """
        if not self.requires_grad:
            raise ValueError(
                f"{describe(self, 'this tensor')} depends on no parameter, so there is nothing to "
                "differentiate: make the weights with tg.parameter, and compute outside no_grad"
            )
        if grad is None and self.size != 1:
            raise ValueError(
                f"backward() needs a scalar, not {describe(self)}: reduce it with np.sum or "
                "np.mean, or pass the incoming gradient as backward(grad)"
            )
        backprop.set_grads(self, self._incoming(grad), accumulate)

    def local_gradients(self, g: Any) -> tuple[Any, ...]:
        """What the op's rule sends to each operand when `g` arrives; None for nothing."""
        return backprop.local_gradients(self, self._incoming(g))

    def _incoming(self, g: Any) -> Array:
        if g is None:
            return freeze(np.ones(self.shape, self.dtype)) if self.shape else self.dtype.type(1)
        g = g.value if isinstance(g, Tensor) else as_array(g)
        if g.shape != self.shape:
            raise ValueError(f"a gradient of shape {g.shape} does not fit {describe(self)}")
        return g.astype(self.dtype)

    def detach(self) -> Tensor:
        """The same value, through which no gradient flows."""
        return FUNCTIONS["stop_gradient"](self)

    # The graph

    def named(self, name: str) -> Tensor:
        """Name this tensor for formulas, pictures, reports and errors, and return it."""
        self.name = name
        return self

    def source(self) -> Any:
        """The plain array that this leaf was copied from as it entered an op, if it still lives."""
        return self.origin() if type(self.origin) is weakref.ref else None

    def operands_as_used(self) -> list[Any]:
        """The operands, with a stand-in at the old value for any leaf that was updated since."""
        operands = list(self.operands)
        for i, (operand, value) in enumerate(zip(self.operands, self.inputs)):
            if type(operand) is Tensor and operand._value is not value:
                old = operands[i] = operand.copy()
                old._value, old.inputs = value, (value,)
        return operands

    # Leaving the graph

    def _leave(self, how: str, instead: str) -> np.ndarray:
        if self.requires_grad and mode.grad:
            raise TypeError(
                f"{how} would cut {describe(self)} off from its gradient. For the numbers alone "
                f"use .value or .item(). To keep the gradient, {instead}, `X @ W` for X.dot(W), "
                "tg.array([a, b]) for a list of tensors, and t.at[i].set(v) for an assignment "
                "into an array"
            )
        if mode.tracer:
            remedy = (
                "keep it a tensor (see tg.array and t.at[i].set), and convert the result outside"
            )
            mode.tracer.refuse(how, remedy)
        return self._array()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        instead = "write np.dot(frame, W) for a pandas `frame @ W`"
        return np.array(self._leave("converting to an array", instead), dtype=dtype, copy=copy)

    def __float__(self) -> float:
        instead = 'leave float() out, and write f"{t:f}" for "%f" % t, np.exp(t) for math.exp(t)'
        return float(self._leave("converting to a float", instead).item())

    def item(self) -> Any:
        """The one entry, as a Python number."""
        return FUNCTIONS["item"](self) if mode.tracer else self._value.item()

    def tolist(self) -> Any:
        if mode.tracer:
            mode.tracer.refuse("tolist()", "keep it a tensor, and convert the result outside")
        return self._value.tolist()

    def _decide(self, convert: Callable[[Any], Any]) -> Any:
        return mode.tracer.decide(self, convert) if mode.tracer else convert(self._value)

    def __bool__(self) -> bool:
        return self._decide(bool)

    def __int__(self) -> int:
        return self._decide(int)

    def __index__(self) -> int:
        return self._decide(operator.index)

    def __format__(self, spec: str) -> str:
        if not spec:
            return repr(self)
        return format(self._shown().item() if self.size == 1 else self._shown(), spec)

    def __repr__(self) -> str:
        details = [np.array2string(self._shown(), separator=", ", prefix="Tensor(")]
        if self.name is not None:
            details.append(f"name={self.name!r}")
        if self.dtype != np.float64:
            details.append(f"dtype={self.dtype}")
        if self.op is not None:
            details.append(f"op={self.op.name}")
        elif self.requires_grad:
            details.append("requires_grad=True")
        return f"Tensor({', '.join(details)})"

    def _repr_html_(self) -> str:
        """In Jupyter: the shape too, and the gradient beside the value."""
        cells = {f"shape {self.shape}": repr(self)}
        if self._grad is not None:
            cells[".grad"] = np.array2string(self.grad, separator=", ")
        return html_table(cells)

    def _shown(self) -> np.ndarray:
        if mode.tracer:
            mode.tracer.refuse("printing a tensor", "return it, and print it outside")
        return self._array()

    __reduce__ = reduce_tensor


class Number(Tensor):
    """A Python number that `jit` keeps variable. Like the number, it leaves float32 as float32."""

    __slots__ = ()


def parameter(value: Any, name: str | None = None) -> Tensor:
    """A leaf that requires a gradient. Integers become float64; float32 stays float32."""
    return Tensor(value, requires_grad=True, name=name)


def leaf(value: Array, kind: type[Tensor] = Tensor) -> Tensor:
    """A leaf around a frozen value, without a copy."""
    return object.__new__(kind)._start(value)


def constant(data: Any) -> Tensor:
    """The leaf through which plain data enters the graph. `label` knows it by its source."""
    tensor = leaf(snapshot(data))
    if type(data).__weakrefoffset__:
        tensor.origin = weakref.ref(data)
    return tensor
