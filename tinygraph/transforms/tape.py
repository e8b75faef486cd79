"""One run of a function, recorded so that gradients can be pulled back through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.backward import gradients
from ..core.data import Array, as_array, snapshot
from ..core.graph import backward_order
from ..core.mode import mode
from ..core.tensor import Tensor, leaf, next_serial
from ..ops.activations import as_float
from ..ops.shapes import astype, identity
from .trees import tree_map

Argnums = int | Sequence[int]


class Tape:
    """Calls `f` with fresh tensors for the chosen arguments, which keeps nested derivatives apart.

    `arguments` holds those tensors, structured as the gradient will be; `output` is f's result.
    """

    def __init__(self, f: Callable[..., Any], argnums: Argnums, args: Any, kwargs: Any) -> None:
        self.variables: dict[Tensor, None] = {}
        self._orders: dict[Tensor, list[Tensor]] = {}
        args = list(args)
        positions = _positions(argnums, len(args))
        self.outer_grad, mode.grad = mode.grad, True
        mode.transforms += 1
        try:
            for i in positions:
                args[i] = tree_map(self._variable, args[i])
            # A copy of the containers, in case f changes those that it is given.
            chosen = [tree_map(lambda x: x, args[i]) for i in positions]
            self.arguments = tuple(chosen) if isinstance(argnums, Sequence) else chosen[0]
            self.start = next_serial()
            self.output = f(*args, **kwargs)
        finally:
            mode.grad = self.outer_grad
            mode.transforms -= 1

    def _variable(self, x: Any) -> Tensor:
        if isinstance(x, Tensor):
            fresh = (
                astype(x, dtype=np.dtype(float)) if type(x) is not Tensor else identity(as_float(x))
            )
        else:
            fresh = leaf(snapshot(as_float(x)))
            fresh.op = identity  # no parameter: `x += 1` makes a new tensor
        fresh.requires_grad = True
        self.variables[fresh] = None
        return fresh

    def _order(self, out: Tensor) -> list[Tensor]:
        if out not in self._orders:
            self._orders[out] = backward_order(out, since=self.start)
        return self._orders[out]

    def is_open(self, out: Any) -> bool:
        """Whether something outside this call may yet differentiate `out`, or `jit` replay it."""
        if not isinstance(out, Tensor):
            return False
        if mode.tracer:
            return True
        if not (out.requires_grad and mode.grad):
            return False
        for node in self._order(out):
            if node in self.variables:
                if node.operands and node.operands[0].requires_grad:
                    return True
            elif node.serial < self.start or node.op is None:
                return True
        return False

    def release(self, x: Any) -> Any:
        """A result for the caller: a tensor if it is open, else an array of the caller's own."""
        if not isinstance(x, Tensor):
            return x
        if not self.is_open(x):
            return np.array(x._value)
        return x if mode.grad else x.detach()

    def pull(self, out: Any, seed: Array) -> list[Array]:
        """The gradient for each variable when `seed` arrives at the output `out`."""
        grads = {}
        if isinstance(out, Tensor) and out.requires_grad:
            open_seed = isinstance(seed, Tensor) and (mode.tracer or seed.requires_grad & mode.grad)
            record = bool(open_seed) or self.is_open(out)
            seed = seed if open_seed else as_array(getattr(seed, "_value", seed))[()]
            if seed.dtype != out.dtype:
                seed = seed.astype(out.dtype)
            order = [t for t in self._order(out) if t.serial > self.start or t in self.variables]
            if order:
                grads = gradients(order, seed, self.variables, record, keep=self.variables)
        return [self._result(grads.get(x), x) for x in self.variables]

    def _result(self, g: Array, x: Tensor) -> Array:
        if g is None:
            return np.zeros(x.shape, x.dtype)
        return g if isinstance(g, Tensor) else np.array(g)


def _positions(argnums: Argnums, count: int) -> list[int]:
    chosen = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(-count <= i < count for i in chosen):
        raise TypeError(f"argnums={argnums}, but {count} arguments were passed by position")
    chosen = [i % count for i in chosen]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"argnums={argnums} names an argument twice")
    return chosen
