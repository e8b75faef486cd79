"""One run of a function, recorded so that gradients can be pulled back through it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..common.data import FLOAT, value_of
from ..common.nesting import nesting
from ..common.trees import tree_map
from ..engine.node import NO_SETTINGS, Node, next_serial
from ..engine.op import Array
from ..engine.walk import backward_order
from ..frontend.interpreter import mode
from ..frontend.plain import Function, has_gradient
from ..frontend.tensor import Tensor
from ..frontend.views import unshared
from ..ops.basic.shapes import identity
from ..ops.operands import as_float, as_tensor
from ..safeguards import growth

Positions = int | tuple[int, ...]  # of the arguments to differentiate by


class Tape:
    """Calls `f` with fresh tensors for the chosen arguments, which keeps nested derivatives apart.

    `variables` are their nodes, `arguments` is the same in the structure that the gradient will
    have, and `output` is f's result.
    """

    def __init__(
        self,
        f: Function,
        argnums: Positions,
        args: Iterable[object],
        kwargs: Mapping[str, object],
    ) -> None:
        self.variables: dict[Node, None] = {}
        self._orders: dict[Node, tuple[list[Node], bool]] = {}
        self._has_history = False  # whether an argument was computed from parameters
        self._began = next_serial()
        args, chosen = list(args), []
        outer_grad, mode.grad = mode.grad, True
        nesting.transforms += 1
        try:
            for i in _positions(argnums, len(args)):
                chosen.append(nodes := tree_map(self._variable, args[i]))
                args[i] = tree_map(mode.interpreter.tensor_for, nodes)  # f may change these
            self.arguments = chosen[0] if type(argnums) is int else tuple(chosen)
            if self._has_history and outer_grad and nesting.transforms == 1:
                growth.check_grad(list(self.variables))
            self._called = next_serial()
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
            self._has_history |= node.requires_grad and bool(node.args[0].args)
        else:  # it has an op, so it is no parameter, and `x += 1` is recorded
            value = x.copy("K") if x.ndim or type(given) is np.ndarray else x[()]
            node = Node(identity, (), value.shape, value.dtype, NO_SETTINGS, value)
        node.requires_grad = True
        self.variables[node] = None
        return node

    def _order(self, out: Tensor) -> tuple[list[Node], bool]:
        """The graph of an output as far as it lies within the call, and whether there is more."""
        if (root := out.node) not in self._orders:
            called, variables = self._called, self.variables
            nodes = backward_order(root, since=self._began) if root.requires_grad else []
            own = [x for x in nodes if (x.op and x.serial > called) or x in variables]
            self._orders[root] = own, len(own) < len(nodes)
        return self._orders[root]

    def is_open(self, out: object) -> bool:
        """Whether the caller may differentiate `out` again.

        That is so if it depends on a parameter, or on the variable of an enclosing transform.
        """
        return isinstance(out, Tensor) and mode.grad and self._order(out)[1]

    def release(self, x: object) -> object:
        """A result for the caller: a tensor if it is open, else an array of the caller's own."""
        if not isinstance(x, Tensor) or self.is_open(x):
            return x
        return x.detach() if nesting.tracing else np.array(x.node.value)

    def pull(self, out: object, seed: Any, record: bool | None = None, quiet: bool = False) -> Any:
        """The gradient by the `arguments` when `seed` arrives at the output `out`.

        The pass is recorded if its results are open, unless `record` says otherwise. With `quiet`
        a NaN gives no warning, because the caller sees to that.
        """
        grads = {}
        order, is_open = self._order(out) if isinstance(out, Tensor) else ([], False)
        if order:
            record = is_open and mode.grad if record is None else record
            if has_gradient(seed):
                record = True
            elif not nesting.tracing:
                seed = value_of(seed)[()]
            if seed.dtype != order[-1].dtype:
                seed = seed.astype(order[-1].dtype)
            variables, quiet = self.variables, quiet or self.warned
            grads = mode.interpreter.walk(order, seed, variables, record, variables, quiet)
        given = {id(seed)}

        def gradient(x: Node) -> Array:
            """It is the caller's own. One that the backward pass just made needs no copy."""
            if (g := grads.get(x)) is None:
                g = np.zeros(x.shape, x.dtype)
                return as_tensor(g) if nesting.tracing else g
            shared = id(g) in given
            given.add(id(g))
            if type(g) is np.ndarray and g.base is None and not shared:
                return g
            if not isinstance(g, Tensor):
                return np.array(g)
            return g.copy("K") if shared or not g.node.args else unshared(g)

        return tree_map(gradient, self.arguments)


def _positions(argnums: Positions, count: int) -> list[int]:
    chosen: list[int] = []
    for i in (argnums,) if isinstance(argnums, int) else argnums:
        if not -count <= i < count:
            raise TypeError(f"argnums={argnums}, but {count} arguments were passed by position")
        if i % count in chosen:
            raise ValueError(f"argnums={argnums} names an argument twice")
        chosen.append(i % count)
    return chosen
