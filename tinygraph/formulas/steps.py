"""The forward pass as steps: the tensors that have a name, with the rest folded into formulas."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.data import Array, same_bits, snapshot
from ..core.graph import history
from ..core.tensor import Tensor, leaf
from ..program.ir import Node, in_order
from .expressions import Builder, Symbol, built_in, call
from .names import RESERVED, Names, is_identifier
from .relatives import Recipe, find_relative


@dataclass(eq=False, repr=False)
class Step:
    """A tensor that formulas call by name. `Derivation` fills in the last three fields."""

    tensors: list[Tensor]  # several where one array entered the graph several times
    name: str  # as typed, or generated
    named: bool
    value: Array  # as the graph used it
    symbol: Symbol = field(init=False)
    gradient_symbol: Symbol = field(init=False)
    key: str = ""  # of its gradient: "dZ2"
    forward: Node | None = None  # as written; None for a leaf
    by_symbol: Mapping[Node, Step] = field(default_factory=dict)  # the steps of the whole graph
    gradient: Node | None = None
    scaled: bool = False  # the formula gives m times the true gradient
    grad: Array = None  # the true gradient, as the engine computes it

    @property
    def tensor(self) -> Tensor:
        return self.tensors[0]

    @property
    def is_parameter(self) -> bool:
        return self.tensor.requires_grad and not self.tensor.operands

    @property
    def is_data(self) -> bool:
        return not self.tensor.requires_grad and not self.tensor.operands

    @functools.cached_property
    def inputs(self) -> list[Step]:
        """The steps that the forward formula reads."""
        nodes = in_order([self.forward]) if self.forward else []
        return [self.by_symbol[node] for node in nodes if node in self.by_symbol]

    def __repr__(self) -> str:
        return f"<step {self.name}>"


class Steps:
    """The steps of the graph of `root`, in forward order.

    With `every_op` nothing is folded. `names` gives names to further tensors, or other names.
    """

    def __init__(
        self, root: Tensor, every_op: bool = False, names: Mapping[Tensor, str] | None = None
    ) -> None:
        self.root, self.builder, self.names = root, Builder(), Names()
        self.tensors = history([root], stable=True)
        self.step_of: dict[Tensor, Step] = {}
        self.related: dict[Tensor, tuple[Step, Recipe]] = {}  # 1 - Y, to the step of Y
        self.updated: list[Step] = []  # leaves whose value has changed since they were used
        self._steps: list[Step] = []
        self._leaves: dict[tuple[Tensor, int], Node] = {}
        self._all_double = all(t.dtype.kind != "f" or t.dtype == float for t in self.tensors)

        written = history([root]) if any(t.stable for t in self.tensors) else self.tensors
        self._choose(written, every_op, names or {})
        self._name()

        # `routed` follows the stable routes, and so gives the tensor's value to the last bit.
        self.routed: dict[Tensor, Node] = {}
        self.definitions: dict[Symbol, Node] = {}
        for t in self.tensors:
            if t.operands:
                node = self.routed[t.stable.tensor] if t.stable else self._apply(t, self.routed)
                if t in self.step_of:
                    self.definitions[self.step_of[t].symbol], node = node, self.step_of[t].symbol
                self.routed[t] = node
        self._write_forward(written)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def _choose(self, written: list[Tensor], every_op: bool, names: Mapping[Tensor, str]) -> None:
        first_used: dict[Tensor, Array] = {self.root: self.root._value}
        for t in written:
            for x, value in zip(t.operands, t.inputs):
                if isinstance(x, Tensor):
                    first_used.setdefault(x, value)

        data: dict[Any, Step] = {}
        unnamed_data = []
        for t in written:
            name = names.get(t, t.name)
            value = first_used[t]
            if t.operands or t.requires_grad or t is self.root:
                if name is not None or every_op or not t.operands or t is self.root:
                    self.step_of[t] = self._add(t, name, value)
            elif name is not None:
                self._add_data(data, str(name), t, name, value)
            elif value.ndim:
                unnamed_data.append((t, value))

        by_size: dict[int, list[tuple[Any, Array]]] = {}
        for step in data.values():
            by_size.setdefault(step.value.size, []).append((step, step.value))
        for t, value in unnamed_data:
            # `label` leaves word of named arrays, which may never have entered the graph as such.
            outside = t.settings.get("relatives", {})
            outside = [((k, v), v) for k, v in outside.items() if v.dtype.kind in "biuf"]
            match = find_relative(value, by_size.get(value.size, ()))
            match = match or find_relative(value, outside)
            if match and t not in names:
                owner, recipe = match
                if not isinstance(owner, Step):
                    name, array = owner[0], snapshot(owner[1])
                    owner = self._add_data(data, name, leaf(array), name, array)
                    by_size.setdefault(value.size, []).append((owner, owner.value))
                self.related[t] = owner, recipe
            elif every_op or not _is_uniform(value):
                source = t.source()
                self._add_data(data, id(value if source is None else source), t, None, value)
        # Data that was found late is still a leaf, and belongs before what reads it.
        place = {owner: t.serial for t, (owner, _) in reversed(self.related.items())}
        self._steps.sort(key=lambda s: min(s.tensor.serial, place.get(s, s.tensor.serial)))

    def _add(self, t: Tensor, name: Any, value: Array) -> Step:
        step = Step([t], "" if name is None else str(name), name is not None, value)
        self._steps.append(step)
        if value is not t._value and not same_bits(value, t._value):
            self.updated.append(step)
        return step

    def _add_data(
        self, data: dict[Any, Step], key: Any, t: Tensor, name: Any, value: Array
    ) -> Step:
        step = data.get(key)
        if step and (step.value is value or same_bits(step.value, value)):
            step.tensors.append(t)
        else:
            step = data[key] = self._add(t, name, value)
        self.step_of[t] = step
        return step

    def _name(self) -> None:
        """Names that can stay as typed come first, and `dX` goes to the gradient of X."""
        names = self.names
        first: dict[str, Step] = {}
        for step in self._steps:
            if step.named:
                first.setdefault(step.name, step)
        gradients = {f"d{name}" for name, step in first.items() if step.tensor.requires_grad}
        plain = {
            step: names.claim(name)
            for name, step in first.items()
            if is_identifier(name) and name not in gradients and name not in RESERVED
        }
        kept = {step: names.claim(f"d{name}") for step, name in plain.items()}
        keys = {f"d{name}" for name in first}
        for step in self._steps:
            if step in plain:
                name = plain[step]
            elif step.named or step.tensor is self.root:
                name = names.claim(step.name if step.named else "J")
            else:
                name = names.numbered("p" if step.is_parameter else "data" if step.is_data else "t")
            step.name = step.name if step.named else name
            gradient = kept.get(step) or names.claim(f"d{name}")
            step.key = f"d{step.name}"
            if first.get(step.name) is not step:
                step.key = gradient
                while step.key in keys:
                    step.key += "_"
                keys.add(step.key)
            step.symbol = Symbol(
                name, step.value, step.name if first.get(step.name) is step else name
            )
            step.gradient_symbol = Symbol(gradient, step.value, step.key)
            if step.value.dtype.kind != "f":
                step.gradient_symbol.dtype = np.dtype(float)
            names.values[name] = step.value

    def _write_forward(self, written: list[Tensor]) -> None:
        by_symbol: dict[Node, Step] = {step.symbol: step for step in self._steps}
        nodes: dict[Tensor, Node] = {}
        for t in written:
            if t.operands:
                nodes[t] = self._apply(t, nodes)
                if step := self.step_of.get(t):
                    step.forward, nodes[t] = nodes[t], step.symbol
                    step.by_symbol = by_symbol

    def _apply(self, t: Tensor, nodes: dict[Tensor, Node]) -> Node:
        args = [
            nodes[x] if isinstance(x, Tensor) and x.operands else self.leaf(x, value)
            for x, value in zip(t.operands, t.inputs)
        ]
        assert t.op is not None
        if built_in(t.op) == "identity":
            return args[0]
        return self.builder.make(t.op, self.builder.as_given(t, args), t.shape, t.dtype, t.settings)

    def leaf(self, x: Any, value: Array) -> Node:
        """The expression for a number or a leaf, as it was when its value was `value`."""
        if not isinstance(x, Tensor):
            return self.builder.number(x)
        step = self.step_of.get(x)
        if step and step.value is value:
            return step.symbol
        if (x, id(value)) not in self._leaves:
            self._leaves[x, id(value)] = self._new_leaf(x, step, np.asarray(value)[()])
        return self._leaves[x, id(value)]

    def _new_leaf(self, x: Tensor, step: Step | None, value: Array) -> Node:
        if step and same_bits(step.value, value):
            return step.symbol
        if x in self.related:
            owner, recipe = self.related[x]
            return self._shared(recipe(call, owner.symbol))
        if not step and (not value.ndim or _is_uniform(value)):
            number = value.flat[0]
            number = float(number) if self._all_double and value.dtype == float else number
            return self.builder.broadcast(self.builder.number(number), value.shape)
        name = self.names.claim(step.symbol.name) if step else self.names.numbered("data")
        self.names.values[name] = value
        return Symbol(name, value)

    def _shared(self, node: Node) -> Node:
        if node.is_constant:
            return self.builder.number(node.value)
        if not node.op:
            return node
        args = [self._shared(arg) for arg in node.args]
        return self.builder.make(node.op, args, node.shape, node.dtype, node.settings)


def _is_uniform(value: Array) -> bool:
    return value.dtype.kind == "f" and value.size > 0 and bool((value == value.flat[0]).all())
