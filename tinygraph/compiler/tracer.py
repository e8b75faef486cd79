"""Listens to a function as it runs on tensors, and undoes afterwards what it did to them."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ..core.data import Array, snapshot
from ..core.messages import LIBRARY, describe, source_line, user_frame
from ..core.mode import mode
from ..core.op import Op
from ..core.tensor import Number, Tensor, leaf, next_serial
from ..ops.shapes import stop_gradient
from .errors import Untraceable
from .families import REDUCING, VIEWS
from .libraries import is_library
from .mentions import mentions
from .placeholders import Placeholders

# The back ends know these ops, and those that are NumPy functions. Any other op is replaced by a
# trace of its forward function: that is how losses, activations and users' ops get compiled.
_BASIC = ("astype", "reshape", "getitem", "scatter", "item", "concatenate", "stack")
_TOTAL = (*_BASIC, *VIEWS, *REDUCING, "matmul")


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
        self.overwritten: dict[Tensor, tuple[int, Any]] = {}  # by `+=`: when, and at which line
        self.tried: list[tuple[Array, Any]] = []  # results of ops that could raise in a `try`
        self.refusal: Untraceable | None = None
        self._from_parameters: set[Tensor] = set()
        self._arrays: set[Tensor] = set()  # arguments that `+=` would change, even if 0-d

    def argument(self, x: Any) -> Tensor:
        """The tensor that stands for an array or a number passed to the function."""
        value = np.asarray(x).view()
        value.setflags(write=False)
        tensor = leaf(value if value.ndim else value[()], Tensor if hasattr(x, "dtype") else Number)
        self.arguments.append(tensor)
        if type(x) is np.ndarray:
            self._arrays.add(tensor)
        return tensor

    def compute(self, op: Op, operands: Any, values: Any, settings: Any) -> Array:
        if op.name == "invert" and type(values[0]) is bool:  # which Python takes for an integer
            self.refuse("`~` on a Python boolean", "write `not`")
        basic = type(op) is Op and (op.name in _BASIC or (op.like and op.name != "mean"))
        if not basic and op not in self.inlining and (body := self._inline(op, operands, settings)):
            return self._standing_for(body[0])
        with self._errors_depend_on_values():
            value = self.placeholders.compute(op, values, settings)
        if not self.inlining and _may_raise(op, values) and _within_try():
            self.tried.append((value, _origin()))
        return value

    @contextlib.contextmanager
    def _errors_depend_on_values(self) -> Iterator[None]:
        """If the function catches such an error, it has made a decision that no check records."""
        try:
            with np.errstate(all="ignore"):
                yield
        except Exception:
            self.abandoned |= not self.inlining
            raise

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
        leaf._value = self._standing_for(self.constant(new))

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
        if sys._getframe(3).f_code.co_filename.startswith(LIBRARY[0]):  # `_update`, `+=`, its user
            return  # tinygraph's own code knows that it holds a tensor
        grads = (owner._grad for owner in self.old_grads)
        mutable = tensor.shape or tensor in self._arrays or any(tensor is g for g in grads)
        if mutable and tensor.serial > self.start and not self._is_tensor_anyway(tensor):
            self.overwritten.setdefault(tensor, (next_serial(), _origin()))

    def _is_tensor_anyway(self, tensor: Tensor) -> bool:
        """In the plain function too? There a result of `tg.grad` is an array, bar parameters."""
        if mode.transforms > 1 or not tensor.requires_grad:
            return tensor.requires_grad
        found = {tensor: None}
        for x in (queue := [tensor]):
            if x.op is None or x in self._from_parameters:
                self._from_parameters.add(tensor)
                return True
            new = [y for y in x.operands if getattr(y, "requires_grad", False) and y not in found]
            found.update(dict.fromkeys(new))
            queue += new
        return False

    def decide(self, tensor: Tensor, convert: Callable[[Any], Any]) -> Any:
        with self._errors_depend_on_values():
            decision = convert(self.placeholders.real(tensor._value))
        seen = tensor.reshape(()).astype(type(decision))
        self.require(seen if decision is True else ~seen if decision is False else seen == decision)
        return decision

    def require(self, condition: Any) -> None:
        self.checks.append(condition)

    def constant(self, data: Any) -> Tensor:
        return data if isinstance(data, Tensor) else _constant(data)

    def abandon(self) -> None:
        self.abandoned = True

    def refuse(self, what: str, remedy: str) -> NoReturn:
        error = Untraceable(f"{what} cannot be replayed: {remedy}\n  {source_line(*_origin())}")
        if not self.inlining:
            self.refusal = self.refusal or error
        raise error

    def undo(self) -> None:
        for tensor, value in self.old_values.items():
            tensor._value = value
        for tensor, grad in self.old_grads.items():
            tensor._grad = grad


def _may_raise(op: Op, values: Any) -> bool:
    """Whether other values, of the same shapes and dtypes, might make the op raise."""
    if op.name == "getitem":
        return len(values) > 1
    if op.name in ("divide", "floor_divide", "remainder", "power"):
        return not any(hasattr(x, "dtype") for x in values)
    return type(op) is not Op or not (op.elementwise or op.name in _TOTAL)


def _within_try() -> bool:
    """Whether the traced function, or one that it called, has an `except` and is under way."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != f"{__package__}.recording":
        if not is_library(frame.f_globals) and mentions(frame.f_code).handles_errors:
            return True
        frame = frame.f_back
    return False


def _as_array_would_be(x: Any) -> Any:
    return x.detach() if type(x) is Tensor and x.requires_grad else x


def _constant(data: Any) -> Tensor:
    return leaf(snapshot(data))


def _origin() -> tuple[Any, int]:
    frame = user_frame()
    return frame.f_code, frame.f_lasti
