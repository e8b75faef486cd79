"""A gradient that is zero outside a few entries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .data import Array


class Partial:
    """What the rule of an index returns. Adding these up only joins their lists of pieces.

    So a loop over the n entries of a vector costs O(n) in the backward pass, where n arrays of
    zeros would cost O(n²). `assemble(shape, pieces)` makes the array, once, when it is needed.
    """

    __slots__ = ("assemble", "dtype", "pieces", "rest", "shape")

    def __init__(self, x: Array, piece: Any, assemble: Callable[..., Array]) -> None:
        self.shape, self.dtype = x.shape, x.dtype
        self.pieces, self.assemble = [piece], assemble
        self.rest: Array = None  # the sum of the ordinary gradients that were added

    def __add__(self, other: Any) -> Partial:
        if isinstance(other, Partial):
            other.pieces += self.pieces
            return other + self.rest
        if other is not None:
            self.rest = other if self.rest is None else self.rest + other
        return self

    def dense(self) -> Array:
        total = self.assemble(self.shape, self.pieces)
        return total if self.rest is None else self.rest + total
