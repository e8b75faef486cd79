"""`tg.Tensor`: the engine's tensor, with the operators, methods and conversions of an array."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.allocator import keep_freed_memory
from ..common.data import as_array
from ..common.libraries import IN_LIBRARY
from ..common.messages import describe, user_frame, user_place
from ..common.nesting import is_recorded, nesting, within_record
from ..engine import tensor as engine
from ..engine.node import NO_SETTINGS, Node, Shape
from ..engine.op import Array, Op
from ..engine.walk import unbroadcast
from ..graph.routed import as_written, written_args
from ..ops.arrays.assigning import At
from ..ops.basic.arithmetic import multiply
from ..ops.basic.shapes import stop_gradient
from ..ops.operands import as_tensor, operand
from ..safeguards.masks import dense_vjp
from ..safeguards.patterns import tensor as as_operand
from . import dispatch, saving, views, writes
from .dispatch import arithmetic, binary, equality, method, shift, unary
from .interpreter import Eager, incoming, mode
from .pending import point
from .plain import has_gradient
from .refusals import cut, instruction_in
from .writes import Flat

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

_SEQUENCES = {list, tuple, str}


class Tensor(engine.Tensor):
    """An array that remembers how it was computed. `Tensor(value)` copies `value`."""

    __slots__ = ("_is_private", "_positions")  # for `writes.py` and `views.py`; mostly not set
    _is_private: bool

    def __init__(
        self, value: ArrayLike, requires_grad: bool = False, name: str | None = None
    ) -> None:
        if isinstance(value, Tensor) and value.requires_grad and mode.grad:
            call = "tg.parameter(t)" if requires_grad else "Tensor(t)"
            raise TypeError(
                f"{call} would cut {describe(value)} off from its gradient: use it as it is, "
                "or pass t.value"
            )
        new = operand(value) if isinstance(value, Tensor) else as_array(value)
        if requires_grad and new.dtype.kind != "f":
            new = new.astype(np.float64)
        if not new.ndim and (requires_grad or type(value) is not np.ndarray):
            new = new[()]  # a scalar, which is quicker than an array of no axes
        elif not isinstance(new, Tensor):
            new = new.copy("K")
        node = mode.interpreter.leaf(new, shared=False)
        node.requires_grad, node.name, node.place = requires_grad, name, user_place()
        point(self, node)

    # The value and the gradient

    shape = property(operator.attrgetter("_node.shape"), writes.refuse_new_shape)
    ndim = property(lambda self: len(self._node.shape))
    size = property(operator.attrgetter("_node.size"))
    itemsize = property(operator.attrgetter("dtype.itemsize"))
    nbytes = property(lambda self: self.size * self.itemsize)

    value = engine.Tensor.value.setter(writes.set_value)  # type: ignore[attr-defined]

    def _set_grad(self, new: Array | None) -> None:
        if new is not None:
            new = operand(new)
            if new.shape != self.shape:
                raise ValueError(f"cannot give {describe(self)} a gradient of shape {new.shape}")
            new = new.astype(self.dtype)
        node = self.node
        node.grad = node.handed_out = new

    grad = engine.Tensor.grad.setter(_set_grad)  # type: ignore[attr-defined]

    @property
    def requires_grad(self) -> bool:
        """Whether it is a parameter, or depends on one."""
        return (self.node if isinstance(self._link, views.View) else self._node).requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if requires_grad and self.dtype.kind != "f":
            raise TypeError(
                f"{describe(self)} holds {self.dtype}, which cannot hold a gradient: make a "
                "parameter of it with tg.parameter(t)"
            )
        self.node.requires_grad = requires_grad

    def detach(self) -> Tensor:
        """The same value, through which no gradient flows.

        After `backward()` it drops the history too, so `h = h.detach()` frees the earlier steps.
        """
        is_done = any(x.args and x.grad is not None for x in (self.node, *self.node.args))
        with engine.gradients_flow(mode.grad and not is_done):
            return stop_gradient(self)

    # The graph

    @property
    def name(self) -> str | None:
        return self.node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self.node.name = name

    def named(self, name: str) -> Tensor:
        """Name this tensor for formulas, pictures, reports and errors, and return it."""
        self.name = name
        return self

    @property
    def op(self) -> Op | None:
        """The op that made it; None for a leaf."""
        return as_written(self.node).op

    @property
    def operands(self) -> tuple[Tensor | float, ...]:
        """The tensors and Python numbers that the op was applied to."""
        return tuple(x.value if x.weak else tensor_of(x) for x in written_args(self.node))

    @np.errstate(all="ignore")
    def local_gradients(self, g: Array) -> tuple[Array | None, ...]:
        """What the op's rule sends to each operand when `g` arrives; None for nothing."""
        node = as_written(self.node)
        get = as_operand if nesting.tracing else operator.attrgetter("value")
        g, out, operands = incoming(node, g), get(self.node), [*map(get, node.args)]

        def part(i: int, x: Node) -> Array | None:
            op = node.op
            if not (op and op.differentiable and x.dtype.kind == "f"):
                return None
            if x.weak and not op.variadic_rule and i >= len(op.rules):
                return None
            if (sent := dense_vjp(node)(i, g, out, operands)) is None:
                return None
            sent = unbroadcast(sent, x)
            return sent.detach() if isinstance(sent, Tensor) else np.array(sent)

        return tuple(part(i, x) for i, x in enumerate(node.args))

    # NumPy's spellings

    def _class(self) -> type:
        """To a recorded function it is the array or number that it stands for, as in a `match`."""
        if not is_recorded(sys._getframe(1)):
            return type(self)
        return np.ndarray if self.shape else type(self.node.value)

    __class__ = property(_class, vars(object)["__class__"].__set__)

    __array_ufunc__ = dispatch.array_ufunc
    __array_function__ = dispatch.array_function
    __pandas_priority__ = 10_000  # so that `frame * t` comes here, and gets a clear error
    __getitem__ = views.index_into
    __setitem__ = writes.assign

    __add__, __radd__, __iadd__ = arithmetic(np.add)
    __sub__, __rsub__, __isub__ = arithmetic(np.subtract)
    __imul__ = arithmetic(np.multiply)[2]
    __matmul__, __rmatmul__, __imatmul__ = arithmetic(np.matmul)
    __truediv__, __rtruediv__, __itruediv__ = arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = arithmetic(np.power)
    __and__, __rand__, __iand__ = arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = shift(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = shift(np.right_shift)
    __lt__, __le__ = binary(np.less), binary(np.less_equal)
    __gt__, __ge__ = binary(np.greater), binary(np.greater_equal)
    __eq__, __ne__ = equality(np.equal, False), equality(np.not_equal, True)
    __neg__, __pos__ = unary(np.negative), unary(np.positive)
    __abs__, __invert__ = unary(np.absolute), unary(np.invert)

    sum, mean, prod = method(np.sum), method(np.mean), method(np.prod)
    max, min, std, var = method(np.max), method(np.min), method(np.std), method(np.var)
    all, any, nonzero = method(np.all), method(np.any), method(np.nonzero)
    argmax, argmin, argsort = method(np.argmax), method(np.argmin), method(np.argsort)
    cumsum, cumprod, round = method(np.cumsum), method(np.cumprod), method(np.round)
    dot, trace, diagonal = method(np.dot), method(np.trace), method(np.diagonal)
    ravel, squeeze, swapaxes = method(np.ravel), method(np.squeeze), method(np.swapaxes)
    repeat, take, choose = method(np.repeat), method(np.take), method(np.choose)
    argpartition, searchsorted = method(np.argpartition), method(np.searchsorted)
    put, real = method(np.put), property(method(np.real))
    imag = property(method(np.zeros_like))
    flat = property(Flat, lambda self, values: Flat(self).__setitem__(slice(None), values))
    T = property(views.transposed)
    mT = property(method(np.matrix_transpose))
    at = property(At, doc="`t.at[index].set(v)` and `.add(v)` give a changed copy.")

    def __mul__(self, other: Array) -> Array:
        if type(other) in _SEQUENCES and self._is_a_count():
            return other * int(self)
        return mode.interpreter.apply(multiply, (self, other), NO_SETTINGS)

    def __rmul__(self, other: Array) -> Array:
        if type(other) in _SEQUENCES and self._is_a_count():
            return other * int(self)
        return mode.interpreter.apply(multiply, (other, self), NO_SETTINGS)

    def _is_a_count(self) -> bool:
        """A list times one of NumPy's integers is repeated, as by one of Python's."""
        return not self.shape and isinstance(self.node.value, int | np.integer)

    @property
    def strides(self) -> tuple[int, ...]:
        mode.interpreter.note_order()
        positions = views.positions_of(mode.interpreter.own(self))
        return tuple(step // positions.itemsize * self.itemsize for step in positions.strides)

    def view(self, *kinds: object) -> Array:
        if any(kind is not np.ndarray for kind in kinds):
            raise TypeError("a tensor cannot be viewed as another type: convert it with .astype")
        return self[...]

    def copy(self, order: str = "C") -> Array:
        return np.copy(self, order)  # type: ignore[call-overload]

    def astype(
        self, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", subok: bool = True,
        copy: bool = True,
    ) -> Array:  # fmt: skip
        new = _astype(self, dtype, casting=casting, copy=copy)
        return new if order == "K" else Tensor.copy(as_tensor(new), order)

    def conjugate(self) -> Array:
        return self  # as NumPy does for real numbers

    conj = conjugate

    def compress(self, condition: ArrayLike, axis: int | None = None) -> Array:
        return self.take(np.flatnonzero(condition), axis)

    def flatten(self, order: str = "C") -> Array:
        return views.unshared(self.ravel(order))

    def clip(
        self, min: Array | None = None, max: Array | None = None, out: Array | None = None
    ) -> Array:
        return np.clip(self, min, max, out=out)

    def reshape(self, *shape: int | Shape, **kwargs: object) -> Array:
        return _reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: int | Shape) -> Array:
        return _transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def fill(self, value: ArrayLike) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **options: Any) -> None:
        self[...] = np.sort(self, axis, **options)

    def partition(self, kth: int, axis: int = -1) -> None:
        self[...] = np.partition(self, kth, axis)

    def __divmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Array) -> tuple[Array, Array]:
        return other // self, other % self

    def __floor__(self) -> int:
        return mode.interpreter.integer(np.floor(self))

    def __ceil__(self) -> int:
        return mode.interpreter.integer(np.ceil(self))

    def __trunc__(self) -> int:
        return mode.interpreter.integer(self)

    def is_integer(self) -> bool:
        return bool(self % 1 == 0)

    def __round__(self, digits: int | None = None) -> int | Array:
        if digits is not None:
            return self.round(digits)
        return mode.interpreter.integer(np.rint(self) if self.dtype.kind == "f" else self.round())

    def __contains__(self, x: object) -> bool:
        return bool(np.any(self == x))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length, and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __hash__(self) -> int:
        if self.shape or IN_LIBRARY[sys._getframe(1).f_code.co_filename]:
            return object.__hash__(self)
        if has_gradient(self) and within_record():
            raise TypeError(
                f"{describe(self)} has a gradient, so its value cannot be a key of a dict or set: "
                "convert it with int()"
            )
        return mode.interpreter.hash(self)

    # Leaving the graph

    def _leave(self, how: str) -> np.ndarray:
        if has_gradient(self):
            raise cut(self, how)
        return mode.interpreter.export(self, how)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._leave("converting to an array"), dtype=dtype, copy=copy)

    def __float__(self) -> float:
        if has_gradient(self) and instruction_in(sys._getframe(1)).operation != "%":  # "%f" % t
            raise cut(self, "converting to a float")
        return float(mode.interpreter.export(self, "converting to a float").item())

    def tobytes(self, order: str = "C") -> bytes:
        return self._leave("tobytes()").tobytes(order)  # type: ignore[arg-type]

    def item(self, *index: int) -> Any:
        """The one entry, or the one at `index`, as a Python number."""
        entry = self[index] if index[1:] else self.ravel()[index] if index else self
        if entry.size == 1 and self.requires_grad and is_recorded(sys._getframe(1)):
            return entry.reshape(())[()]  # code that was written for NumPy means no cut by it
        return mode.interpreter.item(as_tensor(entry))

    def tolist(self) -> Any:
        """Nested lists of numbers; of scalar tensors, if a gradient flows through them."""
        if has_gradient(self):
            return [row.tolist() for row in self] if self.shape else self.copy()
        return mode.interpreter.export(self, "tolist()").tolist()

    def __bool__(self) -> bool:
        return mode.interpreter.decide(self, bool)

    def __int__(self) -> int:
        return mode.interpreter.decide(self, int)

    def __index__(self) -> int:
        return mode.interpreter.decide(self, operator.index)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        array = mode.interpreter.export(self, "printing a tensor")
        return format(array.item() if self.size == 1 else array, spec)

    def __str__(self) -> str:
        """A recorded function may make a key of it, as in `"W" + str(layer)`."""
        if has_gradient(self) or not is_recorded(user_frame()):
            return repr(self)
        if not self.shape and self.dtype.kind in "iu":
            return str(int(self))
        return str(mode.interpreter.export(self, "printing a tensor"))

    def __repr__(self) -> str:
        array = mode.interpreter.export(self, "printing a tensor")
        details = [np.array2string(array, separator=", ", prefix="Tensor(")]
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
        from html import escape

        cells = {f"shape {self.shape}": repr(self)}
        if self.grad is not None:
            cells[".grad"] = np.array2string(self.grad, separator=", ")
        left = "style='text-align:left'"
        head = "".join(f"<th {left}>{key}</th>" for key in cells)
        row = "".join(f"<td {left}><pre>{escape(x)}</pre></td>" for x in cells.values())
        return f"<table><tr>{head}</tr><tr>{row}</tr></table>"

    __copy__ = saving.copy
    __deepcopy__ = saving.deep_copy
    __reduce__ = saving.reduce


_astype, _reshape, _transpose = method(np.astype), method(np.reshape), method(np.transpose)


def parameter(value: ArrayLike, name: str | None = None) -> Tensor:
    """A leaf that requires a gradient. Integers become float64; float32 stays float32."""
    return Tensor(value, requires_grad=True, name=name)


def tensor_of(node: Node) -> Tensor:
    """The user's own tensor for a node, if that still stands for it; else a new one."""
    tensor = node.tensor and node.tensor()
    if tensor is not None and (tensor._node is node or not (node.op or tensor._node.op)):
        return tensor  # a leaf that was updated since is still the same variable
    node.tensor = None
    return mode.interpreter.tensor_for(node)


Eager.tensor_type = Tensor
engine.Mode.interpreter = Eager()
keep_freed_memory()
