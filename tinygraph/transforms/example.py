"""One example's run through a function, with notes on whether other examples can follow its graph.

The run is a real one: all the work is passed on to the interpreter that was running before. So if
the notes say no, it simply counts as the first turn of a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from contextvars import Context, copy_context
from typing import Any, TypeVar

import numpy as np

from ..common.trees import leaves
from ..engine.node import Node, next_serial
from ..engine.op import Array, Op, Settings
from ..engine.tensor import Tensor, gradients_flow
from ..engine.walk import Gradients
from ..frontend.interpreter import Eager, mode, running
from ..frontend.views import base_of
from ..graph.primitive import facts
from ..graph.rewrite import fold
from ..graph.routed import Routed
from ..ops.basic.indexing import getitem
from ..ops.operands import as_tensor
from ..safeguards.blame import is_finite
from ..safeguards.patterns import tensor as as_operand

T = TypeVar("T")
# How a node was computed: `mode.grad`, and the context that holds `np.errstate`. None for an input.
Step = tuple[bool, Context] | None
FINITE = "finite"  # what is expected of a gradient: after a NaN, the walk would go another way


class Example(Eager):
    """Calls `f(*inputs)`. A node varies if it depends on the inputs."""

    traces = True

    def __init__(self, f: Callable[..., object], inputs: Sequence[Array]) -> None:
        self.f, self.outer = f, (outer := mode.interpreter)
        # Whether `jit` is tracing this run.
        self.compiled: bool = outer.compiled if isinstance(outer, Example) else outer.traces
        self.tensor_for, self.node_of = outer.tensor_for, outer.node_of  # type: ignore[method-assign]
        self.in_memory, self.note_order = outer.in_memory, outer.note_order  # type: ignore[method-assign]
        tensors = [as_tensor(x) for x in inputs]
        self.inputs = [outer.node_of(x) for x in tensors]
        self.steps: dict[Node, Step] = dict.fromkeys(self.inputs)  # the nodes that vary, in order
        self.expected: list[tuple[Node, object]] = []  # what Python saw of a node
        self.typical = True  # an example that meets these expectations has the same graph
        self.valid = True  # the result is what a plain call would give
        self._outside: dict[int, tuple[Tensor, Node]] = {}  # older tensors that may be written to
        self._start = next_serial()
        try:
            with running(self):
                self.result = f(*tensors)
                self.outputs = [self.node_of(as_tensor(x)) for x in leaves(self.result)]
        except Exception:  # a plain call will tell whether that was the fault of the tensors
            self.valid = False
        self.typical &= self.valid and all(t._node is x for t, x in self._outside.values())

    def varies(self, x: object) -> bool:
        return isinstance(x, Tensor) and self.node_of(x) in self.steps

    def apply(self, op: Op, operands: Sequence[Array], settings: Settings) -> Tensor:
        for mask in operands[1:] if op is getitem else ():
            if self.varies(mask) and mask.dtype == bool:
                int(np.sum(mask))  # its count decides a shape
        try:
            tensor = self.outer.apply(op, operands, settings)
        except Exception:  # if f catches it, that is a decision
            self.typical = False
            raise
        node, steps = tensor._node, self.steps
        for x in node.args:
            if x in steps:
                steps[node] = mode.grad, copy_context()
                break
        if type(node) is Routed and any(x.serial < self._start for x in node.bypassed):
            self.typical = False  # the route looked behind the inputs, at this example alone
        return tensor

    def walk(  # type: ignore[override]
        self,
        order: Sequence[Node],
        seed: Array,
        targets: Collection[Node],
        record: bool = False,
        retain: Container[Node] | None = None,
        quiet: bool = False,
    ) -> Gradients:
        """The backward pass is recorded, so that it can be batched. The loop warns of a NaN."""
        record = record and mode.grad
        with gradients_flow(record):
            grads = self.outer.walk(order, seed, targets, True, retain, True)
            for g in map(grads.get, targets):
                if isinstance(g, Tensor):
                    self.expected.append((g.node, FINITE))
                    self.valid &= is_finite(g)
            if record and not self.compiled and any(facts(node).selects for node in order):
                for node in order:  # see `meets_cusp`
                    if cusps := facts(node).cusps:
                        at_cusp = np.any(cusps(*map(as_operand, (node, *node.args))))
                        self.require(~at_cusp)
        return grads

    # Decisions, which hold for other examples if those are checked

    def decide(self, tensor: Tensor, convert: Callable[[Array], T]) -> T:
        varies, typical = self.varies(tensor), self.typical
        self.typical &= not varies  # in case it raises
        outcome = self.outer.decide(tensor, convert)
        self.typical = typical
        if varies:
            self.expected.append((self.node_of(tensor), outcome))
        return outcome

    def require(self, condition: Array | np.bool) -> bool:
        if self.varies(condition):
            self.expected.append((self.node_of(condition), True))
        self.valid &= self.outer.require(condition)
        return True

    def discard(self, is_unused: Callable[[Node], bool]) -> None:
        self.expected = [pair for pair in self.expected if not is_unused(pair[0])]
        self.steps = {node: step for node, step in self.steps.items() if not is_unused(node)}
        self.outer.discard(is_unused)

    def withdraw(self) -> None:
        """A batch has taken this run's place, so an enclosing trace can do without it."""
        if self.outer.traces:
            known = dict.fromkeys(self.inputs, True)
            newer_args = lambda node: node.args if node.serial > self._start else ()
            any_of = lambda node, args: any(args)
            self.outer.discard(lambda node: fold([node], any_of, known, newer_args)[node])

    # What only a loop can do: numbers that leave the graph, and changes to the outside

    def _leaves_graph(self, tensor: Array) -> Eager:
        self.typical &= not self.varies(tensor)
        return self.outer

    def read(self, tensor: Tensor) -> Array:
        return self._leaves_graph(tensor).read(tensor)

    def export(self, tensor: Tensor, how: str) -> np.ndarray:
        return self._leaves_graph(tensor).export(tensor, how)

    def item(self, tensor: Tensor) -> object:
        return self._leaves_graph(tensor).item(tensor)

    def hash(self, tensor: Tensor) -> int:
        return self._leaves_graph(tensor).hash(tensor)

    def leaf(self, x: Array, shared: bool = True) -> Node:
        return self._leaves_graph(x).leaf(x, shared)

    def gradients(self, order: Sequence[Node], seed: Array | None) -> Gradients:
        self.typical = False
        with running(self.outer):
            return self.outer.gradients(order, seed)

    def own(self, tensor: Any) -> Any:
        base = base_of(tensor)
        if base._node.serial < self._start and base._node not in self.steps:
            self._outside.setdefault(id(base), (self.outer.own(base), self.node_of(base)))
        return self.outer.own(tensor)
