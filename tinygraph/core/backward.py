"""Backpropagation: visit the graph from the result back, and apply each op's rule."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .data import Array
from .graph import backward_order, warn_if_growing
from .mode import mode, no_grad
from .partial import Partial
from .singular import CarefulPass, meets_cusp

if TYPE_CHECKING:
    from .tensor import Tensor

Gradients = dict["Tensor", Array]


def walk(
    order: list[Tensor],
    seed: Array,
    record: bool = False,
    keep: Collection[Tensor] | None = None,
    careful: CarefulPass | None = None,
) -> Gradients:
    """The chain rule. `order` lists tensors from the result back; `seed` arrives at the first.

    With `record` the rules run on tensors, so the gradients have a graph of their own. Gradients
    not in `keep` are dropped once used. A tensor that nothing reaches maps to None.
    """
    grads: Gradients = dict.fromkeys(order)
    grads[order[0]] = seed
    for node in order:
        g = grads[node]
        if g is None:
            continue
        if type(g) is Partial:
            g = grads[node] = g.dense()
        if node.op is None:
            continue
        if keep is not None and node not in keep:
            grads[node] = None

        out, inputs = (node, node.operands_as_used()) if record else (node._value, node.inputs)
        send = careful.sender(node) if careful else node.op.gradient
        stable = node.stable
        i = -1  # quicker than `enumerate`
        for operand in (stable.tensor,) if stable else node.operands:
            i += 1
            if operand in grads:
                part = g if stable else send(i, g, out, inputs, node.settings)
                if part is not None:
                    total = grads[operand]  # what other paths have brought
                    if total is not None:
                        part = part + total if type(part) is Partial else total + part
                    grads[operand] = part
    return grads


@np.errstate(all="ignore")
def gradients(
    order: list[Tensor],
    seed: Array,
    targets: Iterable[Tensor],
    record: bool = False,
    keep: Collection[Tensor] | None = None,
    quiet: bool = False,
) -> Gradients:
    """`walk`, and once more with care if a NaN or an infinity reaches one of the `targets`.

    If one is still there, that is a warning, unless `quiet`.
    """
    grads = walk(order, mode.tracer.constant(seed) if mode.tracer else seed, record, keep)
    if not all_finite(map(grads.get, targets)) or (record and meets_cusp(order)):
        careful = CarefulPass(order[0], seed)
        grads = walk(order, seed, record, keep, careful)
        spoiled = [t for t in targets if not all_finite([grads.get(t)], exactly=True)]
        if spoiled and mode.tracer:
            mode.tracer.abandon()
        elif spoiled and not quiet:
            careful.blame(spoiled)
    if mode.tracer:
        for g in map(grads.get, targets):
            if g is not None and hasattr(g, "operands"):
                mode.tracer.require(np.isfinite(g).all())
    return grads


def all_finite(grads: Iterable[Array], exactly: bool = False) -> bool:
    """A sum of squares is the quickest test; it also fails on huge entries, unless `exactly`."""
    for g in grads:
        g = getattr(g, "_value", g)
        if g is not None and not (
            np.isfinite(g).all() if exactly else math.isfinite(np.vdot(g, g))
        ):
            return False
    return True


def set_grads(root: Tensor, seed: Array, accumulate: bool) -> None:
    """`Tensor.backward`."""
    order = backward_order(root)
    leaves = [node for node in order if not node.operands]
    tracer = mode.tracer
    if tracer:
        with no_grad():
            grads = gradients(order, seed, leaves, record=True)
    else:
        grads = gradients(order, seed, leaves)
        warn_if_growing(order)

    # `.grad` is a tuple of terms until it is read; then they are added into an array of its own.
    extra = [pair for pair in skipped_terms(grads, bool(tracer)) if pair[0].requires_grad]
    for node, _ in extra:
        grads.setdefault(node)
    if accumulate:
        extra += [(node, node.grad.copy()) for node in grads if node.grad is not None]
    if tracer:
        for node in grads:
            tracer.write_grad(node)
    for node, g in grads.items():
        node._grad = (np.zeros(node.shape, node.dtype) if g is None else g,)
    for node, term in extra:
        node._grad += (term,)


def skipped_terms(
    grads: Gradients, record: bool = False, textbook: bool = False
) -> Iterator[tuple[Tensor, Callable[[], Array]]]:
    """What the tensors that a stable route passes by would have got, as functions to call.

    The loss sends `A2 - Y` straight to `Z2`, yet `A2.grad` has to be right. It is seldom read and
    may overflow, so it is put off. The functions hold values, not tensors, and so make no cycle.
    A term of weight zero is left out, except in `textbook` formulas.
    """

    for node, g in grads.items():
        if node.stable and g is not None:
            skipped = set(node.stable.skipped)
            paths = [(node, g)]
            for result, incoming in paths:
                out, inputs = _arguments(result, record)
                for i, operand in enumerate(result.operands):
                    if operand in skipped:
                        step = (result.op, i, incoming, out, inputs, result.settings, textbook)
                        paths.append((operand, functools.partial(_term, *step)))
                        yield paths[-1]


def _arguments(node: Tensor, record: bool) -> tuple[Array, Any]:
    """What a rule is called with: tensors to record it, else the arrays."""
    return (node, node.operands_as_used()) if record else (node._value, node.inputs)


@np.errstate(all="ignore")
def _term(op: Any, i: int, g: Any, out: Array, inputs: Any, settings: Any, textbook: bool) -> Any:
    g = g() if callable(g) else g
    part = op.apply_rule(i, g, out, inputs, settings)
    if op.elementwise and not textbook:
        part = np.where(g == 0, 0, part)
    return op.fit(part, inputs[i], out)


def add_up(terms: tuple[Any, ...]) -> Array:
    """The sum of gradient terms, in an array that shares memory with nothing."""
    total: Array = None
    for term in terms:
        term = term() if callable(term) else term
        total = term if total is None else total + term
    return total.detach() if hasattr(total, "operands") else np.array(total)


@np.errstate(all="ignore")
def local_gradients(node: Tensor, g: Array) -> tuple[Any, ...]:
    """`Tensor.local_gradients`."""
    out, inputs = _arguments(node, record=bool(mode.tracer))
    parts = []
    for i, x in enumerate(inputs):
        x = np.float64(x) if isinstance(x, int | float) and not isinstance(x, np.generic) else x
        part = None
        if node.op and node.op.differentiable and x.dtype.kind == "f":
            if node.op.variadic_rule or i < len(node.op.rules) or hasattr(inputs[i], "dtype"):
                part = node.op.apply_rule(i, g, out, inputs, node.settings)
            part = None if part is None else add_up((node.op.fit(part, x, out),))
        parts.append(part)
    return tuple(parts)
