"""Traces a function, and turns the graph that it leaves into a program."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.data import Array, same_bits
from ..core.graph import history
from ..core.mode import mode
from ..core.tensor import Number, Tensor
from ..program.ir import Node, Program, constant, in_order
from ..program.simplify import kind, settings_key, simplify
from ..transforms.trees import leaves, tree_map
from .errors import Untraceable
from .signature import Signature
from .tracer import Tracer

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
    f: Callable[..., Any], signature: Signature, args: Any, kwargs: Any, placeholders: bool
) -> Recording | None:
    """Run `f` on tensors, leaving every outside tensor as it was. None if the run is no model."""
    tracer = Tracer(placeholders)
    args, kwargs = signature.with_variables((args, kwargs), tracer.argument)
    passed = leaves((args, kwargs))
    mode.tracer = tracer
    mode.transforms += 1
    try:
        result = f(*args, **kwargs)
        if list(map(id, leaves((args, kwargs)))) != list(map(id, passed)):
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
    _refuse_shared_updates(tracer, [x for x in ends if isinstance(x, Tensor)])

    nodes = _Nodes(tracer)
    marked = tree_map(
        lambda x: x if isinstance(x, _PLAIN) and not _is_numpy(x) else nodes(x), result
    )
    values_out = {tensor: nodes(tensor) for tensor in tracer.old_values}
    grads_out = {tensor: None if g is None else nodes(g) for tensor, g in grads.items()}
    checks = tuple(map(nodes, tracer.checks))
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
        self.arguments = [self._input(t, t._value) for t in tracer.arguments]
        self.grads_in = {
            tensor: None if g is None else self._input(g, g._value)
            for tensor, g in tracer.grads_read.items()
        }

    def _input(self, tensor: Tensor, value: Array) -> Node:
        node = Node(None, (), value.shape, value.dtype, weak=type(tensor) is Number)
        if value.flags.fnc and tensor not in self.tracer.old_values:
            self.column_major.add(node)
        self.inputs.append(node)
        self.known[_key(tensor, value)] = node
        return node

    def __call__(self, x: Any) -> Node:
        if _is_numpy(x) and x.dtype.kind in "biuf":
            return constant(np.array(x))
        if not isinstance(x, Tensor):
            raise Untraceable(
                f"it returns a {type(x).__name__}: return arrays, or dicts, lists and tuples of them"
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

    def _stand_in(self, tensor: Tensor, value: Array) -> Tensor | None:
        """The tensor whose computation replaces this one's."""
        if tensor.stable and tensor.serial > self.tracer.start:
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


def _refuse_shared_updates(tracer: Tracer, ends: list[Tensor]) -> None:
    """On an array, `a += 1` shows through every other name for it; on a tensor it does not."""
    if not tracer.overwritten:
        return
    is_view = lambda t: t.op and t.op.name in ("transpose", "reshape", "getitem")
    changed: dict[Tensor, tuple[int, str]] = {}
    for tensor, when in tracer.overwritten.items():
        changed[tensor] = when
        while is_view(tensor):
            tensor = tensor.operands[0]
            changed[tensor] = when
    seen_later = [
        t for t in (*tracer.arguments, *tracer.grads_read.values(), *ends) if t in changed
    ]
    updates = set()
    for node in history([*ends, *[tensor for _, tensor in tracer.same_as.values()]]):
        for x in {x for x in node.operands if isinstance(x, Tensor) and x in changed}:
            if node.serial > changed[x][0]:
                seen_later += [x] if x in updates or x not in tracer.overwritten else []
                updates.add(x)  # the first use is the update itself
            elif is_view(node):
                changed.setdefault(node, changed[x])
    seen_later += [t for t in ends if t in changed]
    if seen_later:
        raise Untraceable(
            "it changes in place an array that is also seen elsewhere: write `a = a + b` for "
            f"`a += b`, and return the new array\n  {changed[seen_later[0]][1]}"
        )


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
