"""The graph. Each node holds a value, and points to the nodes that it was computed from."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from .op import Op, Settings

Shape = tuple[int, ...]
NO_SETTINGS: Settings = {}
next_serial = itertools.count().__next__


class Node:
    """`value` is the result of `op` on the values of `args`. A leaf has no `args`: it is an input.

    What a node computes never changes, and nothing writes into its value. That is why a gradient
    is always taken at the numbers that the forward pass used.
    """

    __slots__ = (
        "__weakref__", "args", "dtype", "grad", "handed_out", "name", "op", "place",
        "requires_grad", "serial", "settings", "shape", "tensor", "value",
    )  # fmt: skip

    weak = False  # see `Number`

    def __init__(
        self,
        op: Op | None,
        args: tuple[Node, ...],
        shape: Shape,
        dtype: np.dtype,
        settings: Settings = NO_SETTINGS,
        value: Any = None,
        requires_grad: bool = False,
    ) -> None:
        self.op = op
        self.args = args
        self.settings = settings
        self.value = value  # None where only the shape is known, as in a printed formula
        self.shape = shape
        self.dtype = dtype
        self.requires_grad = requires_grad  # whether it is a parameter, or depends on one
        self.serial = next_serial()  # an older node has a lower number

        # Notes that are added later.
        self.grad: Any = None  # from the last backward pass
        self.handed_out: Any = None  # the copy of `grad` that the user was given
        self.name: str | None = None
        self.place: Any = None  # where in the user's code the op was applied
        self.tensor: Any = None  # a weak reference to the tensor that was made for this node

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Number(Node):
    """A Python number. It is weak, as NumPy says: it takes on the dtype of the other operand."""

    __slots__ = ()
    weak = True
