"""One run of a function, recorded so that gradients can be pulled back through it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..common.data import FLOAT, snapshot, value_of
from ..common.nesting import nesting
from ..common.trees import tree_map
from ..engine.node import NO_SETTINGS, Node, next_serial
from ..engine.op import Array
from ..engine.walk import backward_order
from ..frontend.interpreter import mode
from ..frontend.tensor import Tensor
from ..frontend.views import unshared
from ..ops.basic.shapes import identity
from ..ops.operands import as_float, as_tensor
from ..safeguards import growth

Argnums = int | Sequence[int]


class Order(NamedTuple):
    own: list[Node]  # the graph of an output, as far as it lies within the call
    depends_on_outside: bool  # on a parameter, or on the variable of an enclosing transform


class Tape:
    """Calls `f` with fresh tensors for the chosen arguments, which keeps nested derivatives apart.

    `variables` are their nodes, `arguments` is the same in the structure that the gradient will
    have, and `output` is f's result.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        argnums: Argnums,
        args: Iterable[object],
        kwargs: Mapping[str, object],
    ) -> None:
        self.variables: dict[Node, None] = {}
        self._orders: dict[Node, Order] = {}
        args = list(args)
        several = type(argnums) is not int and isinstance(argnums, Sequence)
        positions = _positions(argnums, several, len(args))
        self._began = next_serial()
        outer_grad, mode.grad = mode.grad, True
        nesting.transforms += 1
        try:
            chosen = [tree_map(self._variable, args[i]) for i in positions]
            self.arguments = tuple(chosen) if several else chosen[0]
            for i, nodes in zip(positions, chosen):  # f may change these tensors and containers
                args[i] = tree_map(mode.interpreter.tensor_for, nodes)
            if nesting.transforms == 1 and outer_grad and any(map(_is_computed, self.variables)):
                growth.check_grad(list(self.variables))
            self.start = next_serial()
            warnings = nesting.warnings
            self.output = f(*args, **kwargs)
            self.warned = nesting.warnings > warnings  # by a derivative inside f
        finally:
            mode.grad = outer_grad
            nesting.transforms -= 1

    def _variable(self, given: object) -> Node:
        x = given if type(given) is np.ndarray and given.dtype is FLOAT else as_float(given)
        if isinstance(x, Tensor):
            node = identity(x).node
            node.tensor = None
        else:  # it has an op, so it is no parameter, and `x += 1` is recorded
            value = snapshot(x) if x.ndim else x.copy() if type(given) is np.ndarray else x[()]
            node = Node(identity, (), value.shape, value.dtype, NO_SETTINGS, value)
        node.requires_grad = True
        self.variables[node] = None
        return node

    def _order(self, out: Node) -> Order:
        if out not in self._orders:
            start, variables = self.start, self.variables
            nodes = backward_order(out, since=self._began) if out.requires_grad else []
            own = [x for x in nodes if (x.op and x.serial > start) or x in variables]
            self._orders[out] = Order(own, len(own) < len(nodes))
        return self._orders[out]

    def is_open(self, out: object) -> bool:
        """Whether `out` depends on the outside, so that the caller may differentiate it again."""
        return isinstance(out, Tensor) and mode.grad and self._order(out.node).depends_on_outside

    def release(self, x: object) -> object:
        """A result for the caller: a tensor if it is open, else an array of the caller's own."""
        if not isinstance(x, Tensor) or self.is_open(x):
            return x
        return x.detach() if nesting.tracing else np.array(x.node.value)

    def pull(
        self, out: object, seed: Any, record: bool | None = None, quiet: bool = False
    ) -> list[Array]:
        """The gradient for each variable when `seed` arrives at the output `out`.

        The pass is recorded if its results are open, unless `record` says otherwise. With `quiet`
        a NaN gives no warning, because the caller sees to that.
        """
        grads = {}
        if isinstance(out, Tensor) and (order := self._order(out.node).own):
            live = is_live(seed)
            record = live or (self.is_open(out) if record is None else record)
            if not (live or nesting.tracing):
                seed = value_of(seed)[()]
            if seed.dtype != out.dtype:
                seed = seed.astype(out.dtype)
            variables, quiet = self.variables, quiet or self.warned
            grads = mode.interpreter.walk(order, seed, variables, record, variables, quiet)
        given = {id(seed)}
        return [_result(grads.get(x), x, given) for x in self.variables]


def _is_computed(variable: Node) -> bool:
    return bool(variable.args) and variable.args[0].requires_grad and bool(variable.args[0].args)


def is_live(x: object) -> bool:
    """Whether `x` has to stay a tensor, because it may yet be differentiated."""
    return isinstance(x, Tensor) and x.requires_grad and mode.grad


def _result(g: Array | None, x: Node, given: set[int]) -> Array:
    """A gradient that is the caller's own. One that the backward pass just made needs no copy."""
    if g is None:
        g = np.zeros(x.shape, x.dtype)
        return as_tensor(g) if nesting.tracing else g
    shared = id(g) in given
    given.add(id(g))
    if isinstance(g, Tensor):
        return g.copy("K") if shared or not g.node.args else unshared(g)
    return g if type(g) is np.ndarray and g.base is None and not shared else np.array(g)


def _positions(argnums: Any, several: bool, count: int) -> list[int]:
    chosen: list[int] = []
    for i in argnums if several else (argnums,):
        if not -count <= i < count:
            raise TypeError(f"argnums={argnums}, but {count} arguments were passed by position")
        if i % count in chosen:
            raise ValueError(f"argnums={argnums} names an argument twice")
        chosen.append(i % count)
    return chosen
