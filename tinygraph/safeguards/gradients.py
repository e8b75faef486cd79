"""The backward pass with its safeguards: a second walk after a NaN, and what routes bypass."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from typing import Any

import numpy as np

from ..common.data import value_of
from ..common.nesting import nesting
from ..engine.node import Node
from ..engine.op import Array, Op, Settings
from ..engine.tensor import gradients_flow
from ..engine.walk import Deferred, Gradients, operands_of, send, unbroadcast, walk
from ..graph.primitive import Primitive
from ..graph.routed import Routed, as_written
from ..ops.operands import as_tensor
from .blame import blame, is_finite
from .masks import Masks, meets_cusp
from .patterns import tensor

_value = operator.attrgetter("value")


def _record(node: Node, i: int, g: Array) -> Array | None:
    """The engine's `send`, with the rule run on tensors."""
    assert node.op is not None
    part = node.op.vjp(i, g, tensor(node), operands_of(node, tensor), node.settings)
    x = node.args[i]
    if part is None or (part.shape == x.shape and part.dtype == x.dtype):
        return part
    return unbroadcast(part, x)


@np.errstate(all="ignore")
def checked_walk(
    order: Sequence[Node],
    seed: Array,
    targets: Collection[Node],
    record: bool = False,
    retain: Container[Node] | None = None,
    quiet: bool = False,
    masks: Masks | None = None,
) -> Gradients:
    """`walk`, and once more with masks if a NaN or an infinity reaches one of the `targets`.

    If one is still there, that is a warning, unless `quiet`. With `record`, the rules run on
    tensors, so the gradients have a graph of their own. `masks` applies the rules, if it is given.
    """
    first = as_tensor(seed) if nesting.tracing else seed  # what follows from it is then traced
    grads = walk(order, first, masks.send if masks else _record if record else send, retain)
    finite = True
    for target in targets:
        if (g := grads.get(target)) is not None:
            g = (value_of(g) if record else g).ravel("K")
            finite &= math.isfinite(g.dot(g))  # the quickest test; huge entries fail it too
    if finite and not (record and meets_cusp(order)):
        return grads

    masks = masks or Masks(tensor if record else _value)
    masks.start(order[-1], seed)
    grads = walk(order, seed, masks.send, retain)
    spoiled = [x for x in targets if grads.get(x) is not None and not is_finite(grads[x])]
    if spoiled and not quiet:
        blame(order[-1], masks.suspects, spoiled)
    return grads


def computed(g: Any) -> Array:
    return g.compute() if isinstance(g, Deferred) else g


class Term(Deferred):
    """One path's share of the gradient of a node that a stable route bypasses.

    The loss sends `A2 - Y` straight to `Z2`, yet `A2.grad` has to be right. It is seldom read and
    may overflow, so it is computed on demand. Entries whose incoming gradient is 0 give 0, even
    through an infinite slope, unless `textbook` is set. A term holds arrays and no nodes, since the
    node holds the term and a cycle would delay freeing them.
    """

    def __init__(
        self, op: Op, i: int, g: Array | Term, out: Array, operands: list[Array], settings: Settings
    ) -> None:
        self.op, self.i, self.g, self.rest = op, i, g, (out, operands, settings)

    @np.errstate(all="ignore")
    def compute(self, textbook: bool = False) -> Any:
        g = self.g.compute(textbook) if isinstance(self.g, Term) else self.g
        part = computed(self.op.vjp(self.i, g, *self.rest))
        if isinstance(self.op, Primitive) and self.op.elementwise and not textbook:
            part = np.where(g == 0, 0, part)
        return unbroadcast(part, self.rest[1][self.i])


def bypassed_terms(node: Routed, g: Array, record: bool = False) -> Iterator[tuple[Node, Term]]:
    """The chain rule along the ops as written, as far as the route bypasses them."""
    get: Callable[[Node], Array] = tensor if record else _value
    paths: list[tuple[Node, Array | Term]] = [(node, g)]
    bypassed = set(node.bypassed)
    for result, incoming in paths:
        written = as_written(result)
        op, args = written.op, written.args
        if op and op.differentiable and not bypassed.isdisjoint(args):
            out, operands = get(result), [*map(get, args)]
            for i, x in enumerate(args):
                if x in bypassed:
                    paths.append(
                        (x, term := Term(op, i, incoming, out, operands, written.settings))
                    )
                    yield x, term


class Sum(Deferred):
    """Gradients that are added up when the total is read."""

    def __init__(self, first: Array | Deferred | None) -> None:
        self.terms = [] if first is None else [first]

    def __add__(self, other: Array | Deferred) -> Sum:
        self.terms.append(other)
        return self

    def compute(self) -> Array:
        with gradients_flow(False):
            return self.total()

    def total(self) -> Array:
        return functools.reduce(operator.add, map(computed, self.terms))


def add_bypassed(grads: Gradients, routes: Sequence[Node], record: bool = False) -> None:
    """Complete `grads` with what the nodes that these routes bypass would have got."""
    flowing = [(node, grads[node]) for node in routes if grads.get(node) is not None]
    for node, g in flowing:
        assert isinstance(node, Routed)
        for x, term in bypassed_terms(node, g, record):
            if x.requires_grad or x in grads:
                if type(total := grads.get(x)) is not Sum:
                    total = grads[x] = Sum(total)
                total.terms.append(term)
