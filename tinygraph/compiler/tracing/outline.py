"""Compares two traces of one call. A random draw or a clock shows as a leaf that differs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ...common.data import same_bits
from ...engine.node import Node
from ...engine.op import Array
from ...engine.walk import Gradients
from ...frontend.tensor import Tensor
from ...graph.build import constant, settings_key, with_value
from ...graph.order import topological_order
from ...graph.primitive import Primitive
from ...ops.basic.shapes import identity

if TYPE_CHECKING:
    from .interpreter import Tracer


@dataclass
class BackwardPasses:
    """Built-in rules give the same backward pass for the same forward pass.

    So the second trace takes the first one's gradients, and both outlines leave the pass out.
    """

    earlier: list[list[Array | None]] | None = None  # the first trace's `found`
    found: list[list[Array | None]] = field(default_factory=list)  # the gradients of each pass
    roots: list[Node] = field(default_factory=list)  # what each pass started from
    gradients: set[Node] = field(default_factory=set)
    checks: set[Node] = field(default_factory=set)  # those that the rules have made

    def walk(
        self,
        tracer: Tracer,
        order: Sequence[Node],
        seed: Array,
        targets: Collection[Node],
        run: Callable[[], Gradients],
    ) -> Gradients:
        self.roots += order[-1], tracer.node_of(seed)
        if self.earlier is None:
            count = len(tracer.checks)
            grads = run()
            self.checks.update(tracer.checks[count:])
        else:
            values = self.earlier[len(self.found)]
            known = lambda x: tracer.tensor_for(with_value(identity, (constant(x),), {}, x))
            tensors = {id(x): known(x) for x in values if x is not None}
            grads = dict.fromkeys(order) | {x: tensors.get(id(g)) for x, g in zip(targets, values)}
        nodes = [g.node if isinstance(g := grads.get(x), Tensor) else None for x in targets]
        self.found.append([node.value if node else None for node in nodes])
        self.gradients.update(filter(None, nodes))
        return grads


def outline(tracer: Tracer, roots: list[Node]) -> list[object]:
    """Equal for graphs that compute the same."""
    skipped = tracer.passes or BackwardPasses()
    args_of = lambda node: () if node in skipped.gradients else tracer.sources(node)
    roots = [x for x in roots if x not in skipped.checks] + skipped.roots
    order = topological_order(roots, args_of=args_of)
    position = {node: i for i, node in enumerate(order)}.__getitem__
    words: list[object] = []
    for node in order:
        if args := args_of(node):
            op, settings = node.op if type(node.op) is Primitive else None, node.settings
            key = settings and settings_key({k: x for k, x in settings.items() if not callable(x)})
            words += op, node.shape, node.dtype, key, *map(position, args)
        else:
            words.append(repr(node.value) if node.weak else _Bits(np.asarray(node.value)))
    return words


@dataclass(eq=False)
class _Bits:
    array: np.ndarray

    def __eq__(self, other: object) -> bool:
        a = self.array
        return isinstance(other, _Bits) and (a is other.array or same_bits(a, other.array))
