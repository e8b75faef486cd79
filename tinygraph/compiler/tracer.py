"""Listens to a function as it runs on tensors, and undoes afterwards what it did to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..core.data import Array, snapshot
from ..core.messages import describe, source_line, user_frame
from ..core.op import Op
from ..core.tensor import Number, Tensor, leaf, next_serial
from ..ops.shapes import stop_gradient
from .errors import Untraceable
from .placeholders import Placeholders

# The back ends know these ops, and those that are NumPy functions. Any other op is replaced by a
# trace of its forward function: that is how losses, activations and users' ops get compiled.
_BASIC = ("astype", "reshape", "getitem", "scatter", "item", "concatenate", "stack")


class Tracer:
    """Implements `core.mode.Tracer`."""

    def __init__(self, placeholders: bool) -> None:
        self.start = next_serial()  # older tensors belong to the outside world
        self.placeholders = Placeholders(placeholders)
        self.arguments: list[Tensor] = []
        self.checks: list[Tensor] = []
        self.abandoned = False
        self.inlining: list[Op] = []
        self.same_as: dict[int, tuple[Array, Tensor]] = {}  # a value's id: what computes it
        self.old_values: dict[Tensor, Array] = {}
        self.old_grads: dict[Tensor, Any] = {}
        self.grads_read: dict[Tensor, Tensor | None] = {}  # and the input that stands for each
        self.grads_written: dict[Tensor, None] = {}
        self.overwritten: dict[Tensor, tuple[int, str]] = {}  # by `+=`: when, and at which line

    def argument(self, x: Any) -> Tensor:
        """The tensor that stands for an array or a number passed to the function."""
        value = np.asarray(x).view()
        value.setflags(write=False)
        tensor = leaf(value if value.ndim else value[()], Tensor if hasattr(x, "dtype") else Number)
        self.arguments.append(tensor)
        return tensor

    def compute(self, op: Op, operands: Any, values: Any, settings: Any) -> Array:
        basic = type(op) is Op and (op.name in _BASIC or (op.like and op.name != "mean"))
        if not basic and op not in self.inlining and (body := self._inline(op, operands, settings)):
            return self._standing_for(body[0])
        with np.errstate(all="ignore"):
            return self.placeholders.compute(op, values, settings)

    def _inline(self, op: Op, operands: Any, settings: Any) -> tuple[Tensor] | None:
        checks = len(self.checks)
        self.inlining.append(op)
        try:
            body = op.forward(*map(_as_array_would_be, operands), **settings)
        except Exception:  # it needs real arrays; if it is at fault, it will raise again on those
            body = None
        finally:
            self.inlining.pop()
        # A user's op that branches on its values is better left whole than traced per branch.
        if type(body) is Tensor and (type(op) is Op or len(self.checks) == checks):
            return (body,)
        del self.checks[checks:]
        return None

    def _standing_for(self, tensor: Tensor) -> Array:
        """A value of its own, by which the recorder will find `tensor`."""
        value = self.placeholders.alias(tensor._value)
        self.same_as[id(value)] = (value, stop_gradient(tensor))
        return value

    def assign(self, leaf: Tensor, new: Any) -> None:
        if leaf.serial < self.start:
            self.old_values.setdefault(leaf, leaf._value)
        leaf._value = self._standing_for(new if isinstance(new, Tensor) else _constant(new))

    def read_grad(self, tensor: Tensor) -> None:
        if tensor.serial < self.start and tensor not in self.old_grads:
            self.old_grads[tensor] = tensor._grad
            if tensor._grad is not None:
                terms = tensor._grad if type(tensor._grad) is tuple else (tensor._grad,)
                tensor._grad = _constant(sum(t() if callable(t) else t for t in terms))
            self.grads_read[tensor] = tensor._grad

    def write_grad(self, tensor: Tensor) -> None:
        if tensor.serial < self.start:
            if tensor.op is not None:
                self.refuse(
                    f"backward() through {describe(tensor)}, which was computed outside,",
                    "compute it inside the function",
                )
            self.old_grads.setdefault(tensor, tensor._grad)
            self.grads_written[tensor] = None

    def update_in_place(self, tensor: Tensor) -> None:
        if tensor.shape and not tensor.requires_grad and tensor.serial > self.start:
            self.overwritten.setdefault(tensor, (next_serial(), _line()))

    def decide(self, tensor: Tensor, convert: Callable[[Any], Any]) -> Any:
        with np.errstate(all="ignore"):
            decision = convert(self.placeholders.real(tensor._value))
        seen = tensor.reshape(()).astype(type(decision))
        self.require(seen if decision is True else ~seen if decision is False else seen == decision)
        return decision

    def require(self, condition: Any) -> None:
        self.checks.append(condition)

    def abandon(self) -> None:
        self.abandoned = True

    def refuse(self, what: str, remedy: str) -> NoReturn:
        raise Untraceable(f"{what} cannot be replayed: {remedy}\n  {_line()}")

    def undo(self) -> None:
        for tensor, value in self.old_values.items():
            tensor._value = value
        for tensor, grad in self.old_grads.items():
            tensor._grad = grad


def _as_array_would_be(x: Any) -> Any:
    return x.detach() if type(x) is Tensor and x.requires_grad else x


def _constant(data: Any) -> Tensor:
    return leaf(snapshot(data))


def _line() -> str:
    frame = user_frame()
    return source_line(frame.f_code, frame.f_lasti)
