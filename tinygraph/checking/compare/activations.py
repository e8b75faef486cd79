"""A forward pass's activation functions, and edits of their derivatives."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...engine.node import Node
from ...engine.op import Array
from ...formulas.expressions import Symbol
from ...graph.build import constant, is_constant
from ...graph.order import topological_order
from ...graph.primitive import facts, op_name
from ...graph.rewrite import fold, substitute
from ...graph.routed import Routed
from .edits import (
    COMPARISONS,
    HARMLESS,
    STANDS_FOR,
    Edit,
    could_replace,
    is_op,
    make,
    replaced,
    splits,
)
from .lines import Lines

KINK = "takes another slope at a kink, which is as good"


@dataclass(eq=False)
class Activation:
    """a = g(z), entry by entry; or a softmax, for which people write a slope all the same."""

    z: Node
    a: Node  # the name of the result, if it has one; else `formula`
    formula: Node
    lines: Lines
    is_softmax: bool = False

    @functools.cached_property
    def slope(self) -> Array | None:
        """g'(z). Entry by entry, an op's rule carries a slope forwards as well as backwards."""
        at = self.lines.evaluate(self.z)
        if self.is_softmax or at is None or at.dtype.kind != "f":
            return None

        def step(node: Node, slopes: list[Array | None]) -> Array | None:
            op, (out, *operands) = facts(node), map(self.lines.evaluate, (node, *node.args))
            parts = [
                rule(slope, out, *operands, **node.settings)
                for slope, rule in zip(slopes, op.rules)
                if slope is not None and rule
            ]
            return sum(parts[1:], parts[0]) if parts else None

        start: dict[Node, Array | None] = {self.z: np.ones_like(at)}
        return fold([self.formula], step, start)[self.formula]


def find_activations(lines: Lines) -> list[Activation]:
    """Every function of one array that is applied entry by entry: built in, a user's own op, or
    written out."""
    found = []
    for step, forward in lines.forward.items():
        if not step.node.requires_grad:
            continue
        source: dict[Node, Node] = {}  # the one array that a node is an entrywise function of
        for node in topological_order([forward]):
            arrays = {source.get(x, x) for x in _arrays(node, lines)}
            entrywise = facts(node).elementwise or not facts(node).built_in
            if entrywise and len(arrays) == 1 and (z := arrays.pop()).shape == node.shape:
                source[node] = z
        if op_name(step.node.args[0] if isinstance(step.node, Routed) else step.node) == "softmax":
            found.append(Activation(forward.args[0], step.symbol, forward, lines, is_softmax=True))
        inner = {arg for node in source for arg in node.args}
        for node, whole in source.items():
            # A whole chain of such ops counts as one function, and so does each op in it.
            operands = set(_arrays(node, lines))
            starts = [whole] * (node not in inner) + [*operands] * (len(operands) == 1)
            for z in dict.fromkeys(starts):
                between = topological_order([node], (source.keys() - {z}).__contains__)
                if any(_bends(x, lines) for x in between):
                    result = step.symbol if node is forward else node
                    found.append(Activation(z, result, node, lines))
    return found


def _arrays(node: Node, lines: Lines) -> list[Node]:
    """The operands, without fixed numbers."""
    return [x for x in node.args if x.shape or not lines.is_fixed(x)]


def _bends(node: Node, lines: Lines) -> bool:
    """Whether the op does more than to scale and shift."""
    arrays = _arrays(node, lines)
    if op_name(node) == "multiply":
        return len(arrays) == 2
    return node.args[1] in arrays if op_name(node) == "divide" else not facts(node).linear


def _logistic(a: Node) -> Node:
    return make("multiply", a, make("subtract", 1, a))


def _hyperbolic(a: Node) -> Node:
    return make("subtract", 1, make("power", a, 2))


def _usual_slopes(z: Node, a: Node) -> list[Node]:
    """What people write for the derivative of a = g(z)."""
    positive, rest = make("greater", z, 0), make("subtract", 1, a)
    slopes = [_logistic(a), _logistic(make("sigmoid", z))]
    slopes += [_hyperbolic(a), _hyperbolic(make("tanh", z))]
    slopes += [positive, make("greater_equal", z, 0), make("greater", a, 0)]
    slopes += [make("where", positive, 1, leak) for leak in (0.01, 0.1, 0.001, 0.2)]
    return [*slopes, rest, make("power", rest, 2), make("power", a, 2), a]


def slope_edits(
    root: Node, lines: Lines, arrays: Sequence[Node], activations: Sequence[Activation]
) -> Iterator[Edit]:
    """The derivative of an activation left out, replaced, or applied once too often."""
    nodes = dict.fromkeys(topological_order([root]))
    read = [g for g in activations if g.a in nodes or g.z in nodes]
    for node in nodes:
        alike = [g for g in read if g.a.shape == node.shape]
        for slope, rest in _slope_and_rest(node) if alike else ():
            if lines.reads_gradient(slope) or slope.shape != node.shape:
                continue
            value = lines.evaluate(slope)
            for g in (g for g in alike if _close(value, g.slope)):
                yield Edit("derivative", "the derivative {old} is left out", node, rest, [slope])
                for cause, new in _other_slopes(slope, g, arrays, activations):
                    yield Edit(cause, STANDS_FOR, node, make("multiply", rest, new), [slope, new])

        # The loss has cancelled the derivative, as in A2 - Y, but it is applied all the same.
        for g in alike if node is root or is_op(node, "subtract", "add") else ():
            for slope in _logistic(g.a), _hyperbolic(g.a), make("greater", g.z, 0):
                what = "the derivative {old} is one too many"
                yield Edit("derivative", what, node, make("multiply", node, slope), [slope])

    # Whatever its spelling, leaving the derivative out hands the gradient straight on.
    for g in read:
        step = lines.by_symbol.get(g.a.name or "")
        if step and step.gradient_symbol in nodes and g.a.shape == root.shape:
            what = "the derivative of {old} is left out"
            yield Edit("derivative", what, root, step.gradient_symbol, [g.formula])


def _close(a: Array | None, b: Array | None) -> bool:
    return a is not None and b is not None and bool((abs(a - b) <= 1e-7 + 1e-5 * abs(b)).all())


def _slope_and_rest(node: Node) -> Iterator[tuple[Node, Node]]:
    """Each way to read the node as `slope * rest`."""
    if is_op(node, "multiply", "divide"):
        yield from splits(node)
    elif is_op(node, "where") and is_constant(node.args[2]) and not np.any(node.args[2].value):
        yield node.args[0], node.args[1]


def _other_slopes(
    slope: Node, g: Activation, arrays: Sequence[Node], activations: Sequence[Activation]
) -> Iterator[tuple[str, Node]]:
    """What may stand in the place of g's slope, each with its cause."""
    for new in *_usual_slopes(g.z, g.a), make("multiply", slope, slope):
        yield "derivative", new
    yield "exponent", make("sqrt", slope)
    yield "operand", substitute(slope, {g.a: g.z})
    for z in dict.fromkeys([g.a, *arrays]):
        if could_replace(z, g.z):  # 1 - tanh(A1)**2, or g'(Z2) for g'(Z1)
            yield "operand", replaced(slope, {g.a: replaced(g.formula, {g.z: z}), g.z: z})
    for h in activations:
        at_hand = h.a in arrays or not isinstance(h.a, Symbol)
        if h is not g and at_hand and could_replace(h.z, g.z):
            yield "operand", _logistic(h.a)
            yield "operand", _hyperbolic(h.a)


def kink_edits(root: Node, lines: Lines) -> Iterator[Edit]:
    """At exact ties, the slope from the one side, and from the other."""
    strict: dict[Node, Node] = {}
    inclusive: dict[Node, Node] = {}
    nodes = topological_order([root])
    for node in (x for x in nodes if is_op(x, *COMPARISONS) and not lines.is_fixed(x)):
        if (ties := lines.evaluate(make("equal", *node.args))) is not None and ties.any():
            name = facts(node).name.removesuffix("_equal")
            strict[node] = make(name, *node.args)
            inclusive[node] = make(f"{name}_equal", *node.args)
            # np.maximum gives each side half of a tie, by a term that has to go as well.
            for tie in nodes:
                if is_op(tie, "equal") and set(tie.args) == set(node.args):
                    strict[tie] = inclusive[tie] = constant(False)
    for choice in filter(None, [strict, inclusive]):
        yield Edit(HARMLESS, KINK, root, substitute(root, choice))
