"""One run of a function, recorded so that gradients can be pulled back through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.backward import gradients
from ..core.data import Array, snapshot
from ..core.graph import backward_order
from ..core.mode import mode
from ..core.tensor import Tensor, leaf, next_serial
from ..ops.activations import as_float
from ..ops.shapes import identity
from .trees import tree_map

Argnums = int | Sequence[int]


class Order(NamedTuple):
    own: list[Tensor]  # the backward order, as far as it lies within the call
    reaches_out: bool  # whether it goes on to a parameter, or to an enclosing transform


class Tape:
    """Calls `f` with fresh tensors for the chosen arguments, which keeps nested derivatives apart.

    `arguments` holds those tensors, structured as the gradient will be; `output` is f's result.
    """

    def __init__(self, f: Callable[..., Any], argnums: Argnums, args: Any, kwargs: Any) -> None:
        self.variables: dict[Tensor, None] = {}
        self._orders: dict[Tensor, Order] = {}
        args = list(args)
        several = type(argnums) is not int and isinstance(argnums, Sequence)
        positions = _positions(argnums, several, len(args))
        self.outer_grad, mode.grad = mode.grad, True
        mode.transforms += 1
        try:
            for i in positions:
                args[i] = tree_map(self._variable, args[i])
            # A copy of the containers, in case f changes those that it is given.
            chosen = [tree_map(lambda x: x, args[i]) for i in positions]
            self.arguments = tuple(chosen) if several else chosen[0]
            self.start = next_serial()
            warnings = mode.warnings
            self.output = f(*args, **kwargs)
            self.warned = mode.warnings > warnings  # by a derivative inside f
        finally:
            mode.grad = self.outer_grad
            mode.transforms -= 1

    def _variable(self, x: Any) -> Tensor:
        x = as_float(x)
        if isinstance(x, Tensor):
            fresh = identity(x)
        else:
            fresh = leaf(snapshot(x))
            fresh.op = identity  # no parameter: `x += 1` makes a new tensor
        fresh.requires_grad = True
        self.variables[fresh] = None
        return fresh

    def _order(self, out: Tensor) -> Order:
        if out not in self._orders:
            own, reaches_out = [], False
            for node in backward_order(out, since=self.start):
                if node in self.variables:
                    own.append(node)
                    reaches_out |= bool(node.operands) and node.operands[0].requires_grad
                elif node.serial > self.start:
                    own.append(node)
                    reaches_out |= node.op is None
                else:
                    reaches_out = True
            self._orders[out] = Order(own, reaches_out)
        return self._orders[out]

    def is_open(self, out: Any) -> bool:
        """Whether something outside this call may yet differentiate `out`, or `jit` replay it."""
        return is_live(out) and bool(mode.tracer or self._order(out).reaches_out)

    def release(self, x: Any) -> Any:
        """A result for the caller: a tensor if it is open, else an array of the caller's own."""
        if not isinstance(x, Tensor):
            return x
        if not self.is_open(x):
            return np.array(x._value)
        return x if mode.grad else x.detach()

    def pull(
        self, out: Any, seed: Array, record: bool | None = None, quiet: bool = False
    ) -> list[Array]:
        """The gradient for each variable when `seed` arrives at the output `out`.

        The pass is recorded if its results are open, unless `record` says otherwise. With `quiet`
        a NaN gives no warning, because the caller sees to that.
        """
        grads = {}
        if isinstance(out, Tensor) and out.requires_grad:
            live = is_live(seed)
            record = live or (self.is_open(out) if record is None else record)
            seed = seed if live else (seed._value if isinstance(seed, Tensor) else seed)[()]
            if seed.dtype != out.dtype:
                seed = seed.astype(out.dtype)
            if order := self._order(out).own:
                quiet = quiet or self.warned
                grads = gradients(order, seed, self.variables, record, self.variables, quiet)
        given = {id(seed)}
        return [_result(grads.get(x), x, given) for x in self.variables]


def is_live(x: Any) -> bool:
    """Whether `x` has to stay a tensor: it may be differentiated, or `jit` is tracing it."""
    return isinstance(x, Tensor) and bool(mode.tracer or (x.requires_grad and mode.grad))


def _result(g: Array, x: Tensor, given: set[int]) -> Array:
    """A gradient that is the caller's own. One that the backward pass just made needs no copy."""
    if g is None:
        return np.zeros(x.shape, x.dtype)
    if isinstance(g, Tensor):
        return g
    fresh = type(g) is np.ndarray and g.base is None and g.flags.writeable and id(g) not in given
    given.add(id(g))
    return g if fresh else np.array(g)


def _positions(argnums: Any, several: bool, count: int) -> list[int]:
    chosen: list[int] = []
    for i in argnums if several else (argnums,):
        if not -count <= i < count:
            raise TypeError(f"argnums={argnums}, but {count} arguments were passed by position")
        if i % count in chosen:
            raise ValueError(f"argnums={argnums} names an argument twice")
        chosen.append(i % count)
    return chosen
