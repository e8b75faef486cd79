"""What the current thread is doing: whether gradients flow, and whether `jit` is tracing."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

if TYPE_CHECKING:
    from .tensor import Tensor


class Tracer(Protocol):
    """Hears of everything that a function does with tensors while `jit` traces it."""

    inlining: Any  # true while an op's own forward function is being traced

    def compute(self, op: Any, operands: Any, values: Any, settings: Any) -> Any:
        """The value of an op. For large arrays it may be a placeholder of the right shape."""

    def assign(self, leaf: Tensor, new: Any) -> None:
        """Give `leaf` the value of `new`, which may itself be computed by the function."""

    def read_grad(self, tensor: Tensor) -> None:
        """`tensor.grad` is about to be read."""

    def write_grad(self, tensor: Tensor) -> None:
        """`tensor.grad` is about to be set."""

    def update_in_place(self, tensor: Tensor) -> None:
        """`+=` or one of its relatives is about to be applied to `tensor`."""

    def decide(self, tensor: Tensor, convert: Any) -> Any:
        """`convert(value)`, on which Python will act: a replay holds only while it is the same."""

    def require(self, condition: Tensor) -> None:
        """A replay holds only if `condition` is true."""

    def constant(self, data: Any) -> Tensor:
        """`data` as a tensor, so that what is computed from it is traced, not stored."""

    def abandon(self) -> None:
        """This run is no model for later ones."""

    def refuse(self, what: str, remedy: str) -> NoReturn:
        """Raise the error for something that a replay could not repeat."""


class Mode(threading.local):
    grad = True
    tracer: Tracer | None = None
    transforms = 0  # how many calls of `grad` and its relatives, or traces, are under way
    warnings = 0  # how many NumericalWarnings were given: nested derivatives share one


mode = Mode()


@contextmanager
def gradients_flow(enabled: bool) -> Iterator[None]:
    before, mode.grad = mode.grad, enabled
    try:
        yield
    finally:
        mode.grad = before


def no_grad() -> AbstractContextManager[None]:
    """Inside `with no_grad():`, results require no gradient. Other threads are unaffected."""
    return gradients_flow(False)
