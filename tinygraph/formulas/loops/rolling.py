"""The listing of a derivation, with its loops rolled up."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...engine.node import Node
from ...graph.primitive import op_name
from ..algebra.terms import ZERO
from ..chain import Chain
from ..expressions import Builder
from ..output.listing import Listing
from ..output.statements import Assign
from ..output.terms import terms, total
from ..steps import Step
from .backward import Backward, Block, Variable
from .finding import Nest, find_nests, steps_for
from .forward import rolled_forward
from .naming import Namer

if TYPE_CHECKING:
    from ..derivation import Derivation


def rolled_listing(d: Derivation) -> Listing | None:
    """None if the graph has no loop whose turns read alike."""
    if d.numbers.masked or not d.numbers.order:
        return None
    nests = find_nests(d.numbers.order, d.graph.naming)
    backward = _derive(d, nests) if nests else None
    if backward and len(backward.rolled) < len(nests):  # the others keep their own steps
        inner = [y for x in nests if x not in backward.rolled for turn in x.inner for y in turn]
        nests = backward.rolled + inner
        backward = _derive(d, nests) if nests else None
    if not (backward and backward.rolled):
        return None

    # A line comes after the loops that are newer than its step's oldest use.
    ends = sorted(node.serial for node, _ in backward.blocks)
    oldest_use = {x: node.serial for node in reversed(d.numbers.order) for x in node.args}
    parts: list[Block] = [[] for _ in range(len(ends) + 1)]
    shown: list[list[Step]] = [[] for _ in parts]
    for step in d.shown:
        if step in backward.totals:
            uses = [x.serial + 0.5 if x.args else oldest_use.get(x, x.serial) for x in step.nodes]
            part = len(ends) - bisect.bisect_left(ends, min(uses))
            gradient = backward.algebra.add(backward.totals[step] or [ZERO])
            parts[part] += _line(step, backward.chain.write(gradient, step), d.graph.builder)
            shown[part].append(step)
    for lines, (_, block) in zip(parts, backward.blocks):
        lines += block

    namer = Namer(backward.steps, d.textbook.index_names)
    formulas = namer([x for part in parts for x in part])
    if d.graph.names.taken & {"range", "reversed"}:  # the user's names would hide Python's
        return None
    steps, sums_to_one = [x for part in shown for x in part], backward.algebra.sums_to_one
    outside = [x for x in d.steps if x.named and (x in backward.totals or not x.is_an_item)]
    shaped = {x.symbol.shape: x.symbol for x in outside[::-1] if x in backward.totals or x.is_data}
    forward = functools.partial(rolled_forward, backward, namer)
    return Listing(d, formulas, steps, [*sums_to_one], [*namer.remarks], shaped, forward)


def _derive(d: Derivation, nests: Sequence[Nest]) -> Backward:
    steps = steps_for(nests, d.graph, d.numbers)
    backward = Backward(Chain(steps, d.numbers), d.textbook.index_names)
    backward.derive(nests)
    return backward


def _line(step: Step, value: Node, builder: Builder) -> list[Assign]:
    """Where a loop has summed up part of the gradient under its name, the rest is added."""
    is_summed = lambda x: (
        isinstance(x, Variable) and x.is_outermost and x.role == "sum" and x.node in step.nodes
    )
    if is_summed(value) or value.name == step.gradient_symbol.name:
        return []
    parts = [*terms(value, lambda x: op_name(x) in ("add", "subtract"))]
    rest = [x for x in parts if x.negative or not is_summed(x.node)]
    if len(rest) != len(parts) - 1:
        return [Assign(step.gradient_symbol, value)]
    if rest[0].negative:
        rest = [x._replace(negative=not x.negative) for x in rest]
        return [Assign(step.gradient_symbol, total(builder, rest), "-=")]
    return [Assign(step.gradient_symbol, total(builder, rest), "+=")]
