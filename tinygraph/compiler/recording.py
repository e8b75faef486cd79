"""Traces a function, and turns the graph that it leaves into a program."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.data import Array, same_bits
from ..core.messages import source_line
from ..core.mode import mode
from ..core.tensor import Number, Tensor
from ..program.ir import Node, Program, constant, in_order
from ..program.simplify import kind, settings_key, simplify
from ..transforms.trees import leaves, tree_map
from .errors import Untraceable
from .signature import NONE_VARY, Signature, flatten
from .tracer import Tracer
from .updates import refuse_shared_updates

_PLAIN = (bool, int, float, complex, str, bytes, np.dtype)


@dataclass
class Recording:
    """A program, and how its inputs and outputs are tied to the world."""

    program: Program
    arguments: list[Node]
    values_in: dict[Tensor, Node]  # outside tensors whose value is read at each call
    grads_in: dict[Tensor, Node | None]  # ... whose `.grad` is read; None if there was none
    values_out: dict[Tensor, Node]
    grads_out: dict[Tensor, Node | None]
    result: Any  # what the function returned, with a node in place of each array
    keeps_graph: bool  # the caller may yet differentiate the result by a tensor that it passed
    column_major: set[Node]  # the inputs that came in Fortran order
    approximate: bool  # placeholders hid some values, so a NaN may have gone unnoticed


def record(
    f: Callable[..., Any], signature: Signature, call: Any, placeholders: bool
) -> Recording | None:
    """Run `f` on tensors, leaving every outside tensor as it was. None if the run is no model."""
    tracer = Tracer(placeholders)
    args, kwargs = signature.with_variables(call, tracer.argument)
    passed, before = flatten((args, kwargs)), NONE_VARY.key((args, kwargs))
    mode.tracer = tracer
    mode.transforms += 1
    try:
        result = f(*args, **kwargs)
        if tracer.refusal:  # the function caught it, and went on in a way of its own
            raise tracer.refusal
        if NONE_VARY.key((args, kwargs)) != before:
            raise Untraceable(
                "it changes a list or dict that it was passed: return the new values instead"
            )
        return None if tracer.abandoned else _finish(tracer, result, passed)
    finally:
        mode.tracer = None
        mode.transforms -= 1
        tracer.undo()


def _finish(tracer: Tracer, result: Any, passed: list[Any]) -> Recording:
    grads = {tensor: tensor.grad for tensor in tracer.grads_written}
    ends = [*leaves(result), *grads.values(), *tracer.checks]
    refuse_shared_updates(tracer, [x for x in ends if isinstance(x, Tensor)])

    nodes = _Nodes(tracer)
    marked = tree_map(
        lambda x: x if isinstance(x, _PLAIN) and not _is_numpy(x) else nodes(x), result
    )
    values_out = {tensor: nodes(tensor) for tensor in tracer.old_values}
    grads_out = {tensor: None if g is None else nodes(g) for tensor, g in grads.items()}
    checks = tuple(map(nodes, tracer.checks))
    nodes.refuse_dropped_errors()
    outputs = [x for x in leaves((marked, values_out, grads_out)) if isinstance(x, Node)]
    program = simplify(Program(tuple(nodes.inputs), tuple(outputs), checks))

    simpler = dict(zip(outputs, program.outputs))
    marked, values_out, grads_out = tree_map(
        lambda x: simpler[x] if isinstance(x, Node) else x, (marked, values_out, grads_out)
    )
    keeps_graph = (
        not (values_out or grads_out)
        and any(isinstance(x, Tensor) and x.requires_grad for x in passed)
        and any(isinstance(x, Tensor) and x.requires_grad for x in leaves(result))
    )
    return Recording(
        program,
        nodes.arguments,
        nodes.values_in,
        nodes.grads_in,
        values_out,
        grads_out,
        marked,
        keeps_graph,
        nodes.column_major,
        bool(tracer.placeholders),
    )


def _is_numpy(x: Any) -> bool:
    return isinstance(x, np.generic | np.ndarray)


class _Nodes:
    """Gives the node for a tensor. A leaf may hold several values in turn, so both are the key."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.known: dict[tuple[Tensor, int], Node] = {}
        self.inputs: list[Node] = []
        self.column_major: set[Node] = set()
        self.values_in: dict[Tensor, Node] = {}
        self._old_grads = set(tracer.grads_read.values())
        self.arguments = [self._input(t, t._value) for t in tracer.arguments]
        self.grads_in = {
            tensor: None if g is None else self._input(g, g._value)
            for tensor, g in tracer.grads_read.items()
        }

    def _input(self, tensor: Tensor, value: Array) -> Node:
        node = Node(None, (), value.shape, value.dtype, weak=type(tensor) is Number)
        carried = tensor in self.tracer.old_values or tensor in self._old_grads
        if value.flags.fnc and not carried:
            self.column_major.add(node)
        self.inputs.append(node)
        self.known[_key(tensor, value)] = node
        return node

    def __call__(self, x: Any) -> Node:
        if _is_numpy(x) and x.dtype.kind in "biuf":
            return constant(np.array(x))
        if not isinstance(x, Tensor):
            raise Untraceable(
                f"it returns a {type(x).__name__}: return arrays, or dicts, lists or tuples of them"
            )
        stack = [(x, x._value)]
        while stack:
            tensor, value = stack[-1]
            if _key(tensor, value) not in self.known:
                sources = self._sources(tensor, value)
                missing = [
                    s for s in sources if isinstance(s[0], Tensor) and _key(*s) not in self.known
                ]
                if missing:
                    stack += missing
                    continue
                self.known[_key(tensor, value)] = self._node(tensor, value, sources)
            stack.pop()
        return self.known[_key(x, x._value)]

    def refuse_dropped_errors(self) -> None:
        """An op whose result is unused is left out, so it could not raise into an `except`."""
        used = {id(tensor._value) for tensor, _ in self.known}
        for value, origin in self.tracer.tried:
            if id(value) not in used:
                raise Untraceable(
                    "it may catch the error of a computation whose result it does not use: put "
                    f"the `try` outside\n  {source_line(*origin)}"
                )

    def _stand_in(self, tensor: Tensor, value: Array) -> Tensor | None:
        """The tensor whose computation replaces this one's."""
        if tensor.stable and tensor.serial > self.tracer.start:
            if any(skipped.serial < self.tracer.start for skipped in tensor.stable.skipped):
                raise Untraceable(
                    "it takes the logarithm of an activation that was computed outside: compute "
                    f"that inside the function\n  {source_line(tensor.origin, tensor.offset)}"
                )
            return tensor.stable.tensor
        # An op that passes a value on untouched, such as `identity`, still leads to its operand.
        if id(value) in self.tracer.same_as and not any(value is x for x in tensor.inputs):
            return self.tracer.same_as[id(value)][1]
        return None

    def _sources(self, tensor: Tensor, value: Array) -> list[tuple[Any, Array]]:
        if (other := self._stand_in(tensor, value)) is not None:
            return [(other, other._value)]
        return (
            list(zip(tensor.operands, tensor.inputs)) if tensor.serial > self.tracer.start else []
        )

    def _node(self, tensor: Tensor, value: Array, sources: list[tuple[Any, Array]]) -> Node:
        args = [
            self.known[_key(*s)] if isinstance(s[0], Tensor) else constant(s[0]) for s in sources
        ]
        if self._stand_in(tensor, value) is not None:
            return args[0]
        if args:
            weak = type(tensor) is Number
            return Node(
                tensor.op, tuple(args), tensor.shape, tensor.dtype, tensor.settings, None, weak
            )
        if tensor.serial < self.tracer.start and tensor.op is None:
            self.values_in[tensor] = self._input(tensor, value)
            return self.values_in[tensor]
        return constant(value)


def _key(tensor: Tensor, value: Array) -> tuple[Tensor, int]:
    return tensor, id(value) if tensor.op is None and type(tensor) is Tensor else 0


def same_program(a: Program, b: Program) -> bool:
    """Whether two traces agree. A random draw or a clock shows as a constant that differs."""
    first, second = (in_order((*p.outputs, *p.checks)) for p in (a, b))
    twin = dict(zip(first, second))
    return len(first) == len(second) and all(
        (x.shape, x.dtype, x.is_constant, kind(x)) == (y.shape, y.dtype, y.is_constant, kind(y))
        and tuple(map(twin.get, x.args)) == y.args
        and (not x.is_constant or same_bits(np.asarray(x.value), np.asarray(y.value)))
        and _comparable(x.settings) == _comparable(y.settings)
        for x, y in twin.items()
    )


def _comparable(settings: Any) -> Any:
    return settings_key({key: value for key, value in settings.items() if not callable(value)})
