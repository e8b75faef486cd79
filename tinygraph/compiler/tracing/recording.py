"""Traces a function, and turns the graph that it leaves into a program."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from ...common.messages import describe
from ...common.nesting import nesting
from ...common.trees import leaves, tree_map
from ...engine.node import Node, Number
from ...frontend.interpreter import running
from ...frontend.tensor import Tensor
from ...graph.build import constant, variable
from ...graph.order import topological_order
from ...ops.basic.shapes import identity
from ...ops.operands import as_tensor
from ...program.ir import Program
from ...program.simplify import simplifier
from ..errors import Untraceable
from .arguments import NONE_VARY, Call, Signature, is_subclassed
from .interpreter import LARGE, Tracer

Function = Callable[..., object]

_PLAIN = (bool, int, float, complex, str, bytes, np.dtype)


def run_traced(f: Function, signature: Signature, call: Call, tracer: Tracer) -> Graph | None:
    """Run `f` on tensors, leaving every outside tensor as it was. None if it was abandoned."""
    args, kwargs = signature.with_variables(call, tracer.argument)
    before, backwards = NONE_VARY.key((args, kwargs)), nesting.backwards
    nesting.transforms += 1
    try:
        with running(tracer):
            result = f(*args, **kwargs)
            tracer.signals.check()  # the function may have caught these two errors, and gone on
            if tracer.refusal:
                raise tracer.refusal
            if NONE_VARY.key((args, kwargs)) != before:
                raise Untraceable(
                    "it changes a list or dict that it was passed: return the new values instead"
                )
            ran_backward = nesting.backwards != backwards
            return None if tracer.abandoned else Graph(tracer, result, ran_backward)
    finally:
        nesting.transforms -= 1
        nesting.backwards = backwards


class Graph:
    """What one run of the function has left."""

    def __init__(self, tracer: Tracer, result: object, ran_backward: bool) -> None:
        for node, tensor in tracer.arguments.items():
            if tensor.node is not node:
                remedy = "write `a = a + b` for `a += b`, and return the new array"
                tracer.refuse("a write to an argument", remedy, tensor.node.place)
        self.tracer, self.result = tracer, tree_map(_returned, result, is_leaf=is_subclassed)
        self.values, self.grads = _effects(tracer)
        nodes_in = lambda *trees: tuple(x for x in leaves(trees) if isinstance(x, Node))
        self.keeps_graph = not ran_backward and any(x.requires_grad for x in nodes_in(self.result))
        self.ends = nodes_in(self.result, self.values, self.grads)
        self.roots = [*self.ends, *tracer.checks, *tracer.may_raise]


def _simplified(tracer: Tracer, nodes: set[Node], inputs: list[Node]) -> dict[Node, Node]:
    """The program's node for each of the trace's. They are made in its order, to show its loops."""
    bodies, simplify, new = tracer.bodies, simplifier(), {x: variable(x) for x in inputs}
    for node in sorted(nodes, key=attrgetter("serial")):
        if node in bodies:
            new[node] = new[bodies[node]]
        elif node.args:
            kind, args = Number if node.weak else Node, tuple([new[x] for x in node.args])
            new[node] = simplify(kind(node.op, args, node.shape, node.dtype, node.settings))
        elif node not in new:
            new[node] = simplify(constant(node.value))
    return new


class Recording:
    """A program, and how its inputs and outputs are tied to the world."""

    def __init__(self, graph: Graph) -> None:
        tracer = graph.tracer
        used = set(topological_order(graph.roots, args_of=tracer.sources))
        values = {s.outside: s.input for s in tracer.shadows if s.input in used}
        grads = {s.outside: s.old_grad for s in tracer.shadows if s.grad_was_read}
        old_grads = [*filter(None, grads.values())]
        inputs = [*tracer.arguments, *old_grads, *values.values()]
        new = _simplified(tracer, used, inputs)
        renewed = lambda tree: tree_map(lambda x: new[x] if isinstance(x, Node) else x, tree)

        # What the program itself writes comes back in C order.
        updated = {*old_grads, *map(values.get, graph.values)}
        column_major = [x for x in inputs if np.asarray(x.value).flags.fnc and x not in updated]
        marked = tracer.checks, tracer.may_raise, tracer.decisions, column_major
        self.program = Program(tuple(inputs), graph.ends, *map(tuple, marked)).mapped(new)
        self.arguments = [new[x] for x in tracer.arguments]
        self.result: object = renewed(graph.result)  # with a node in place of each array
        self.keeps_graph = graph.keeps_graph  # the caller may yet differentiate the result

        # The outside tensors whose value or `.grad` it reads, and those that it sets.
        self.values_in: dict[Tensor, Node] = renewed(values)
        self.grads_in: dict[Tensor, Node | None] = renewed(grads)
        self.values_out: dict[Tensor, Node] = renewed(graph.values)
        self.grads_out: dict[Tensor, Node | None] = renewed(graph.grads)
        written = tracer.written()
        copied = {x.args[0] for x in written if x.op is identity and x.args}
        self.grads_written = [t for t, grad in grads.items() if grad in copied]  # in place

        # Whether a write shows through a reshape depends on the memory order.
        written = written if tracer.has_views else []
        self.depends_on_order = bool(written) or tracer.saw_order
        self.skipped_values = bool(tracer.placeholders)  # so a NaN may have gone unnoticed
        is_large = any(x.size > LARGE for x in {*written} - {s.input for s in tracer.shadows})
        self.guessed_order = self.skipped_values and is_large  # so the program is of no use


def _returned(x: object) -> object:
    """A node for an array in the result. A plain number or text stays as it is."""
    if isinstance(x, Tensor):
        return x.node
    if isinstance(x, np.generic | np.ndarray) and x.dtype.kind in "biuf":
        return constant(np.array(x))
    if not isinstance(x, _PLAIN):
        raise Untraceable(
            f"it returns a {type(x).__name__}: return arrays, or dicts, lists or tuples of them"
        )
    return x


def _effects(tracer: Tracer) -> tuple[dict[Tensor, Node], dict[Tensor, Node | None]]:
    """The new values and the new gradients of outside tensors."""
    values, grads = {}, {}
    for shadow in tracer.shadows:
        node, outside = shadow.tensor.node, shadow.outside
        if not node.op and node.requires_grad != outside.requires_grad:
            raise Untraceable(f"it sets requires_grad of {describe(outside)}: do that outside")
        if node is not shadow.input:
            if node.requires_grad and (node.op or shadow.original.op):
                what = f"a write that leaves a gradient in {describe(outside)}"
                tracer.refuse(what, "make that tensor inside the function", node.place)
            values[outside] = node
        if node.grad is not shadow:
            grad = None if (g := shadow.tensor.grad) is None else as_tensor(g).node
            is_old = grad and grad.op is identity and grad.args == (shadow.old_grad,)
            if is_old and outside not in values:
                continue  # it was only read
            if shadow.original.op and shadow.original.requires_grad:
                raise Untraceable(
                    f"backward() goes through {describe(outside)}, which was computed outside: "
                    "compute it inside the function"
                )
            grads[outside] = grad
    return values, grads
